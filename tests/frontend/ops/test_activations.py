import numpy as np
import pytest
from one_node import assert_same, compute, matches_reference, matches_runtime, sample

from benday.support.dtypes import HALVES
from benday.support.errors import ModelError

WIDE = np.array([-200, -20, -3, -0.5, -1e-3, 0, 1e-3, 0.5, 1, 3, 20, 200], "f4")
ACTIVATIONS = [
    ("Relu", {}),
    ("Sigmoid", {}),
    ("LeakyRelu", {"alpha": 1.5}),
    ("ThresholdedRelu", {"alpha": 0.5}),
    ("Elu", {"alpha": 0.7}),
    ("Selu", {}),
    ("Celu", {"alpha": 2.0}),
    ("HardSigmoid", {"alpha": 0.3, "beta": 0.4}),
    ("HardSwish", {}),
    ("Softplus", {}),
    ("Softsign", {}),
    ("Mish", {}),
    ("Gelu", {}),
    ("Gelu", {"approximate": "tanh"}),
    ("Shrink", {"bias": 0.25, "lambd": 1.0}),
]


@pytest.mark.parametrize("op, attributes", ACTIVATIONS)
def test_activations_over_a_wide_range(op, attributes):
    matches_runtime(op, WIDE, **attributes)


@pytest.mark.parametrize("dtype", HALVES, ids=str)
@pytest.mark.parametrize("op", ["Mish", "Gelu", "LogSoftmax"])
def test_halves_are_computed_in_float32(op, dtype):
    x = sample(3, 11, dtype=dtype)
    assert_same(compute(op, x), compute(op, x.astype("f4")).astype(dtype))


@pytest.mark.parametrize("axis", [None, 0, 1, -1])
@pytest.mark.parametrize("opset", [11, 13])
@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax", "Hardmax"])
def test_the_axis_changed_its_meaning_in_opset_13(op, opset, axis):
    matches_runtime(op, sample(2, 3, 5), opset=opset, axis=axis)


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax", "Hardmax"])
def test_ties_masks_and_empty_rows(op):
    matches_runtime(op, np.array([[2, 2, -1], [-np.inf, 1000, 1000], [0, 0, 0]], "f4"))
    assert compute(op, sample(3, 0)).shape == (3, 0)


def test_log_softmax_keeps_the_digits_of_a_near_certainty():
    found = compute("LogSoftmax", np.array([0, -30], "f4"))
    np.testing.assert_allclose(found, [-np.exp(-30), -30], rtol=1e-5)


def test_a_slope_vector_meant_channels_before_opset_7():
    x, slope = sample(2, 3, 3), sample(3)
    assert_same(compute("PRelu", x, slope, opset=6), np.where(x > 0, x, x * slope[:, None]))
    matches_runtime("PRelu", x, slope, opset=7)


def test_activations_on_integers():
    x = sample(3, 7, dtype="i4")
    matches_reference("Relu", x)
    matches_reference("PRelu", x, sample(7, dtype="i4"))
    matches_runtime("Shrink", x, bias=1.5, lambd=1.5)


def test_a_gate_does_not_broadcast():
    with pytest.raises(ModelError, match="one shape"):
        compute("SwiGLU", sample(2, 3), sample(3))
