"""The gradient of every differentiable op that is not a layer, against finite differences."""

from typing import NamedTuple

import numpy as np
import oracle
import pytest
from one_node import build, sample


class Case(NamedTuple):
    op_type: str
    inputs: tuple
    settings: dict


def case(op_type, *inputs, **settings):
    return Case(op_type, inputs, settings)


def real(*shape, low=-2, high=2, seed=0):
    return sample(*shape, dtype="f8", low=low, high=high, seed=seed)


X, CUBE, POSITIVE = real(3, 5), real(2, 3, 5), real(3, 5, low=0.5, high=2, seed=1)
ROWS = np.array([[2, 0, -1, 1, 2], [2, 1, 0, 1, -3]])
UNARY = """
    Abs Neg Sign Floor Ceil Round Exp Expm1 Erf Sin Cos Atan Sinh Cosh Tanh Asinh Identity Relu
    Sigmoid LeakyRelu ThresholdedRelu Elu Selu Celu HardSigmoid HardSwish Softplus Softsign Mish
    Swish Gelu Shrink Softmax LogSoftmax Transpose Flatten Trilu LogCumSumExp
"""
REDUCTIONS = ["Sum", "Prod", "Max", "Min", "Mean", "SumSquare", "L1", "L2", "LogSumExp"]
SCATTERS = ["add", "mul", "max", "min", "mean"]
STEP = np.array(0.1), 3, X, real(3, 5, seed=2)
UPDATE = {"domain": "ai.onnx.preview.training", "outputs": 2, "norm_coefficient": 0.25}

CASES = [
    *(case(op, 2 * X) for op in UNARY.split()),
    *(case(op, POSITIVE) for op in ["Sqrt", "Log", "Log1p", "Reciprocal", "ReduceLogSum"]),
    *(case(op, X / 2.5) for op in ["Tan", "Asin", "Acos", "Atanh"]),
    *(case(op, real(2, 1, 5), POSITIVE) for op in ["Add", "Sub", "Mul", "Div", "Mod"]),
    *(case(op, X, real(5), real(3, 1)) for op in ["Sum", "Mean", "Max", "Min"]),
    *(case(op, X, POSITIVE) for op in ["SwiGLU", "GeGLU"]),
    *(case(f"Reduce{kind}", CUBE, [0, 2], keepdims=0) for kind in REDUCTIONS),
    *(case("Pow", X, np.float64(exponent)) for exponent in [2, 3, -1, 11]),
    *(case("Pad", X, [2, -1, 1, 3], mode=mode) for mode in ["edge", "reflect", "wrap"]),
    *(case("ScatterElements", X, ROWS, real(2, 5), reduction=how) for how in SCATTERS),
    *(case("ScatterND", X, [[1], [-2], [0]], POSITIVE, reduction=how) for how in SCATTERS),
    case("Acosh", POSITIVE + 1),
    case("Add", CUBE, real(3), opset=6, broadcast=1, axis=1),
    case("Mod", X, POSITIVE, fmod=1),
    case("Pow", POSITIVE, real(5)),
    case("Clip", X, np.array(-0.5), np.array(1.0)),
    case("Where", X > 0, real(5), real(3, 1)),
    case("Cast", X, to=11),
    case("CastLike", X, np.float64(0)),
    case("PRelu", CUBE, real(3, 1)),
    case("Gelu", X, approximate="tanh"),
    case("Softmax", CUBE, opset=11),
    case("LogSoftmax", CUBE, axis=1),
    case("Range", np.array(0.3), np.float64(4), np.array(0.7)),
    case("OneHot", ROWS, 3, real(2)),
    case("Reshape", CUBE, [0, -1]),
    case("Squeeze", real(3, 1)),
    case("Unsqueeze", X, [1]),
    case("Expand", real(3, 1), [2, 3, 3]),
    case("Tile", X, [2, 3]),
    case("Concat", X, real(3, 0), real(3, 2), axis=1),
    case("Split", X, [1, 4], axis=1, outputs=2),
    case("Slice", CUBE, [-1, 1], [-9, 3], [2, 1], [-2, 1]),
    case("Pad", X, [2, -1, 1, 3], np.array(0.5)),
    case("CenterCropPad", X, [6, 2]),
    case("DepthToSpace", real(1, 8, 2, 3), blocksize=2),
    case("SpaceToDepth", real(1, 3, 2, 4), blocksize=2),
    case("ReverseSequence", CUBE, np.array([2, 1, 2])),
    case("Gather", CUBE, ROWS, axis=1),
    case("GatherElements", X, ROWS),
    case("GatherND", CUBE, ROWS[..., None], batch_dims=1),
    case("Scatter", X, ROWS[:1], real(1, 5), opset=10),
    case("ScatterElements", X, ROWS[:1, :3], real(1, 3)),
    case("ScatterND", X, [[2], [0]], real(2, 5)),
    case("TensorScatter", CUBE, real(2, 2, 5), np.array([2, 0]), mode="circular"),
    case("Compress", X, np.array([True, False, True]), axis=0),
    case("Unique", X),
    case("CumSum", CUBE, 1, exclusive=1, reverse=1),
    case("CumProd", CUBE, 2),
    case("CumProd", np.array([2.0, 0, 3, 0, 5]), 0),
    case("ReduceProd", np.array([[2.0, 0, 3], [0, 0, 5]]), [1]),
    case("TopK", X, [1], outputs=2),
    case("TopK", X, [2], axis=0, largest=0, outputs=2),
    case("MatMul", real(2, 1, 3, 5), real(3, 5, 2)),
    case("MatMul", real(3), CUBE),
    case("Gemm", X, real(2, 3), real(2), transA=1, transB=1, alpha=0.5, beta=2.0),
    case("GroupedMatMul", real(2, 3), real(3, 3, 5), ROWS % 3, X),
    case("Einsum", real(3, 3, 2), CUBE, real(5), equation="iij,jik,k->ki"),
    case("DequantizeLinear", sample(3, 5, dtype="i1"), real(3, 3), block_size=2),
    case("Momentum", *STEP, X, alpha=0.9, beta=0.5, mode="nesterov", **UPDATE),
    case("Adagrad", *STEP, POSITIVE, decay_factor=0.2, **UPDATE),
    case("Adam", *STEP, X, POSITIVE, **UPDATE),
    case("Det", real(2, 4, 4)),
    case("Det", np.array([[0.0, 1, 2], [0, 3, 5], [0, 7, 1]])),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.op_type)
def test_gradient(case):
    oracle.check_gradients(*build(case.op_type, *case.inputs, **case.settings))


@pytest.mark.parametrize(
    "case, expected",
    [
        (case("Clip", np.array([-2.0, -1, 1, 2]), np.float64(-1), np.float64(1)), [0, 1, 1, 0]),
        (case("Softplus", np.array([-900.0, 0, 900])), [0, 0.5, 1]),
        (case("Mish", np.array([-900.0, 0, 900])), [0, 0.6, 1]),
        (case("Elu", np.array([-900.0, 0, 900])), [0, 1, 1]),
        (case("Celu", np.array([-900.0, 0, 900])), [0, 1, 1]),
        (case("LeakyRelu", np.array([0.0]), alpha=0.25), [0.25]),
        (case("HardSigmoid", np.array([-2.0, 0, 2]), alpha=0.25), [0, 0.25, 0]),
        (case("Pow", np.array([0.0, -2]), np.float64(2)), [0, -4]),
        (case("Mod", np.array([4.0, -4]), np.float64(2)), [1, 1]),
        (case("ReduceL2", np.zeros(2)), [0, 0]),
        (case("ReduceMax", np.array([1.0, 0, 1])), [0.5, 0, 0.5]),
        (case("ReduceLogSumExp", np.array([-np.inf, 900, 900])), [0, 0.5, 0.5]),
        (case("LogCumSumExp", np.array([-np.inf, -np.inf, 3])), [0, 0, 1]),
        (case("LogSoftmax", np.array([-np.inf, 0, 0])), [1, -0.5, -0.5]),
    ],
    ids=lambda value: getattr(value, "op_type", ""),
)
def test_gradient_at_an_edge(case, expected):
    model, feed = build(case.op_type, *case.inputs, **case.settings)
    seeds = [np.ones_like(y) for y in oracle.run(model, feed)]
    np.testing.assert_allclose(oracle.gradients(model, feed, seeds)["x0"], expected, atol=1e-12)
