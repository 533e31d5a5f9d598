import numpy as np
import pytest
from contrib import Weight, agrees
from one_node import sample

TYPES = pytest.mark.parametrize("dtype", ["u1", "i1"])


def codes(*shape, dtype="u1", seed=0):
    limits = np.iinfo(dtype)
    return sample(*shape, dtype=dtype, low=limits.min, high=limits.max, seed=seed)


def weights(*shape):
    """Of seven bits, with which ONNX Runtime's products are exact on every processor."""
    return Weight(sample(*shape, dtype="i1", low=-63, high=63))


def grid(scale, zero, dtype="u1"):
    return Weight(np.float32(scale)), Weight(np.array(zero, dtype))


COLUMN_SCALES = Weight(sample(7, low=1, high=2) / 100)
COLUMN_ZEROS = Weight(sample(7, dtype="i1"))


def test_dynamic_quantize_matmul():
    inputs = sample(2, 3, 19), weights(19, 7), COLUMN_SCALES, COLUMN_ZEROS, sample(7)
    agrees("DynamicQuantizeMatMul", *inputs)


def test_matmul_integer_to_float():
    scale, zero = grid(0.02, 117)
    inputs = codes(2, 3, 19), weights(19, 7), scale, COLUMN_SCALES, zero, COLUMN_ZEROS, sample(7)
    agrees("MatMulIntegerToFloat", *inputs)


@pytest.mark.parametrize("result", [(), grid(0.3, 101)])
def test_quantised_gemm(result):
    right = weights(7, 19), COLUMN_SCALES, COLUMN_ZEROS
    inputs = codes(19, 5), *grid(0.02, 117), *right, 300 * sample(7, dtype="i4"), *result
    agrees("QGemm", *inputs, alpha=0.7, transA=1, transB=1)


@pytest.mark.parametrize(("direction", "count"), [("forward", 1), ("bidirectional", 2)])
@pytest.mark.parametrize("columns", [(), (20,)])
def test_dynamically_quantised_lstm(direction, count, columns):
    scales = (
        Weight(sample(count, *columns, low=1, high=2) / 200),
        Weight(np.zeros((count, *columns), "i1")),
    )
    layer = weights(count, 7, 20), weights(count, 5, 20), sample(count, 40) / 8
    inputs = sample(4, 3, 7), *layer, None, sample(count, 3, 5) / 4, None, None, *scales, *scales
    agrees("DynamicQuantizeLSTM", *inputs, hidden_size=5, direction=direction, outputs=3)


@TYPES
@pytest.mark.parametrize("op_type", ["QLinearAdd", "QLinearMul"])
def test_two_operands(op_type, dtype):
    a, b = codes(3, 5, 7, dtype=dtype), codes(5, 1, dtype=dtype)
    agrees(op_type, a, *grid(0.031, 9, dtype), b, *grid(0.013, 40, dtype), *grid(0.057, 16, dtype))


@TYPES
@pytest.mark.parametrize(
    ("op_type", "scale", "settings"),
    [
        ("QLinearSigmoid", 1 / 256, {}),
        ("QLinearLeakyRelu", 0.041, {"alpha": 0.2}),
        ("QLinearSoftmax", 1 / 256, {"opset": 13, "axis": 1}),
        ("QLinearSoftmax", 1 / 256, {"opset": 11, "axis": 2}),
        ("QLinearAveragePool", 0.023, {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1]}),
        ("QLinearAveragePool", 0.023, {"kernel_shape": [3, 2], "channels_last": 1}),
        ("QLinearGlobalAveragePool", 0.023, {}),
        ("QLinearGlobalAveragePool", 0.023, {"channels_last": 1}),
    ],
)
def test_one_operand(op_type, scale, settings, dtype):
    x = codes(2, 5, 7, 3, dtype=dtype)
    agrees(op_type, x, *grid(0.031, 90, dtype), *grid(scale, 6, dtype), **settings)


def test_concat_and_where():
    a, b = (codes(3, 5), *grid(0.031, 90)), (codes(3, 5, seed=1), *grid(0.013, 7))
    agrees("QLinearConcat", *grid(0.023, 30), *a, *b, axis=1)
    agrees("QLinearWhere", sample(3, 5, dtype="?"), *a, *b, *grid(0.023, 30))


def test_sixteen_bit_codes():
    agrees("QuantizeLinear", sample(3, 5), *grid(2**-12, 9, "i2"))
    agrees("DequantizeLinear", codes(3, 5, dtype="u2"), *grid(2**-12, 9, "u2"))
