import numpy as np
import oracle
import pytest
from layers import like_runtime
from one_node import build, compute, sample
from xdsl.context import Context

from benday.dialects import functions, step
from benday.dialects.interpreter import Interpreter
from benday.dialects.tensor import constant
from benday.frontend.ops.losses import cross_entropy
from benday.passes.graph.differentiate import Differentiate
from benday.support.errors import InputError, ModelError

LOSSES = ["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"]


@pytest.mark.parametrize("weights", [None, sample(5, low=0.1)])
@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
@pytest.mark.parametrize("op_type", LOSSES)
def test_loss_with_ignored_labels(op_type, reduction, weights):
    labels = sample(3, 7, dtype="int64", low=-1)
    like_runtime(op_type, sample(3, 5, 7), labels, weights, ignore_index=-1, reduction=reduction)


def test_infinite_logits_and_ignored_rows_make_no_nan():
    logits = np.array([[0, -np.inf, 0], [-np.inf] * 3, [np.nan, 1, 2]])
    labels = np.array([2, 9, 9], "int32")
    model, feed = build("SoftmaxCrossEntropyLoss", logits, labels, ignore_index=9)
    np.testing.assert_allclose(oracle.run(model, feed)[0], np.log(2))
    gradient = oracle.gradients(model, feed, [np.array(1.0)])["x0"]
    np.testing.assert_allclose(gradient, [[0.5, 0, -0.5], [0, 0, 0], [0, 0, 0]])


def test_a_loss_near_zero_keeps_its_precision():
    loss = compute("SoftmaxCrossEntropyLoss", np.array([[30, 0]], "float32"), np.array([0]))
    np.testing.assert_allclose(loss, np.exp(-30), rtol=1e-5)


def test_label_smoothing():
    logits, labels = sample(4, 5, dtype="f8"), np.array([3, 0, -100, 4])

    def finish(importer):
        x = importer.load(["x0"])[0]
        losses, _ = cross_entropy(
            x, constant(labels), axis=-1, ignore_index=-100, label_smoothing=0.2
        )
        step.output("losses", losses)
        step.output("gradient", functions.gradients(losses.sum(), [x], constant(1.0))[0])

    module, arrays = oracle.import_graph(*build("Identity", logits), finish)
    Differentiate().apply(Context(), module)
    results = Interpreter(arrays).run(module)
    counts = labels[:, None] >= 0
    targets = 0.8 * (labels[:, None] == np.arange(5)) + 0.04
    odds = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    np.testing.assert_allclose(results["losses"], -(counts * targets * np.log(odds)).sum(1))
    np.testing.assert_allclose(results["gradient"], counts * (odds - targets))


@pytest.mark.parametrize("label", [-1, 5, 2**32])
@pytest.mark.parametrize("op_type", LOSSES)
def test_a_label_out_of_range_is_refused(op_type, label):
    with pytest.raises(InputError, match="outside 0 to 4"):
        compute(op_type, sample(2, 5), np.array([0, label]))


def test_labels_are_not_broadcast():
    with pytest.raises(ModelError, match=r"shape \[2\]"):
        compute("SoftmaxCrossEntropyLoss", sample(2, 5), np.array([0]))
