import numpy as np
import oracle
import pytest
from layers import assert_close, like_reference, like_runtime, node, unit
from one_node import build, compute, sample
from onnx.helper import make_node
from onnx.reference import ReferenceEvaluator

from benday.dialects.interpreter import Interpreter
from benday.frontend.importer import Importer
from benday.frontend.mode import ImportMode
from benday.frontend.network import Network
from benday.support.errors import ModelError

X = sample(3, 4, 5, 2)


def parameters(*shape):
    return [*(unit(*shape, seed=seed) for seed in range(3)), sample(*shape, low=0.5)]


@pytest.mark.parametrize("opset", [7, 9, 14, 15])
@pytest.mark.parametrize("shape", [(3, 4), (3, 4, 5), (2, 4, 3, 2, 3), (0, 4, 5)])
def test_batch_norm_in_inference(shape, opset):
    like_runtime("BatchNormalization", sample(*shape), *parameters(4), epsilon=0.1, opset=opset)


def test_batch_norm_with_statistics_for_each_position():
    like_runtime("BatchNormalization", X, *parameters(4, 5, 2), spatial=0, opset=7)


def test_batch_norm_in_training():
    like_runtime("BatchNormalization", X, *parameters(4), training_mode=1, momentum=0.7, outputs=3)


@pytest.mark.parametrize(
    ("old", "training"),
    [
        ({"opset": 6, "is_test": 1}, 0),
        ({"opset": 6, "outputs": 5}, 1),
        ({"opset": 9, "outputs": 5}, 1),
    ],
)
def test_old_ways_to_choose_the_mode(old, training):
    inputs = "BatchNormalization", X, *parameters(4)
    new = build(*inputs, opset=15, training_mode=training, outputs=1 + 2 * training)
    expected = [*oracle.onnx_runtime(*new), X.mean((0, 2, 3)), X.var((0, 2, 3))]
    for pair in zip(oracle.run(*build(*inputs, **old)), expected, strict=False):
        assert_close(*pair)


def test_running_statistics_keep_their_own_type():
    outputs = compute(
        "BatchNormalization", X.astype("f2"), *parameters(4), training_mode=1, outputs=3
    )
    assert [y.dtype.name for y in outputs] == ["float16", "float32", "float32"]


@pytest.mark.parametrize("evaluating", [False, True])
def test_only_training_assigns_the_statistics(evaluating):
    weights = dict(zip(["x", "scale", "bias", "mean", "var"], [X, *parameters(4)], strict=True))
    norm = node("BatchNormalization", " ".join(weights), "y", training_mode=1, momentum=0.5)
    network = Network(oracle.make_model([norm], {}, ["y"], weights))
    importer = Importer(network, {}, ImportMode(stateful=True, evaluating=evaluating))
    with importer.building():
        importer.load(["y"])
    interpreter = Interpreter(weights)
    interpreter.run(importer.module)
    assert set(interpreter.assigned) == (set() if evaluating else {"mean", "var"})
    if not evaluating:
        assert_close(interpreter.assigned["var"], (weights["var"] + X.var((0, 2, 3))) / 2)


def test_batch_norm_refuses_parameters_of_the_wrong_size():
    with pytest.raises(ModelError, match=r"must be \[4\]"):
        compute("BatchNormalization", X, *parameters(5))


@pytest.mark.parametrize("axis", [0, 2, -1])
def test_layer_norm(axis):
    scale, bias = parameters(*X.shape[axis:])[:2]
    like_runtime("LayerNormalization", X, scale, bias, axis=axis, outputs=3)
    like_runtime("RMSNormalization", X, scale, axis=axis, opset=23)


def test_layer_norm_of_rows_with_a_large_mean():
    x = unit(3, 37) + np.float32(3000)
    wide = x.astype("f8")
    expected = (wide - wide.mean(1, keepdims=True)) / np.sqrt(wide.var(1, keepdims=True) + 1e-5)
    found = compute("LayerNormalization", x, np.ones(37, "f4"))
    np.testing.assert_allclose(found, expected, atol=5e-3)


def test_half_layer_norm_gives_float32_statistics():
    outputs = compute("LayerNormalization", X.astype("f2"), unit(2, dtype="f2"), outputs=3)
    assert [y.dtype.name for y in outputs] == ["float16", "float32", "float32"]


def test_group_norm_scales_groups_and_later_channels():
    scale, bias = parameters(2)[:2]
    by_channel = build(
        "GroupNormalization", X, scale.repeat(2), bias.repeat(2), num_groups=2, opset=21
    )
    (expected,) = oracle.onnx_runtime(*by_channel)
    assert_close(oracle.run(*by_channel)[0], expected)
    assert_close(compute("GroupNormalization", X, scale, bias, num_groups=2, opset=18), expected)


@pytest.mark.parametrize("shape", [(2, 4, 7), (2, 4, 3, 2, 3)])
def test_instance_norm(shape):
    like_runtime("InstanceNormalization", sample(*shape), *parameters(4)[:2])


def test_local_response_norm_with_an_even_size():
    squares = np.pad(X * X, [(0, 0), (0, 1), (0, 0), (0, 0)])
    expected = X / (2 + 0.25 * (squares[:, :-1] + squares[:, 1:])) ** 0.75
    assert_close(compute("LRN", X, size=2, alpha=0.5, bias=2.0), expected)


@pytest.mark.parametrize("p", [1, 2])
def test_lp_normalization_leaves_zeros_alone(p):
    like_runtime("LpNormalization", np.concatenate([X, 0 * X]), p=p, axis=1)


def test_mean_variance_normalization():
    like_reference("MeanVarianceNormalization", X, axes=[1, 2])


def test_group_norm_as_pytorch_exports_it():
    weights = {"rows": np.int64([0, 2, -1]), "gain": unit(2, dtype="f8"), "shift": np.ones(2)}
    nodes = [
        make_node("Reshape", ["x", "rows"], ["grouped"]),
        make_node("InstanceNormalization", ["grouped", "gain", "shift"], ["normalised"]),
        make_node("Shape", ["x"], ["shape"]),
        make_node("Reshape", ["normalised", "shape"], ["y"]),
    ]
    model = oracle.make_model(nodes, {"x": ("f8", ["n", 6, "h", "w"])}, ["y"], weights)
    feed = {"x": sample(3, 6, 5, 7, dtype="f8") + 100}
    assert_close(*oracle.run(model, feed), *ReferenceEvaluator(model).run(None, feed))
    oracle.check_gradients(model, feed)
