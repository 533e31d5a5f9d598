"""Gradients cross quantised codes as they cross PyTorch's `fake_quantize`, or are refused."""

import numpy as np
import oracle
import pytest
from layers import assert_close, node, subgraph
from one_node import sample
from onnx import TensorProto

import benday

X = sample(2, 3, 5, 7)
SCALE, ZERO = np.float32(0.02), np.uint8(100)
"""The range is -2 to 3.1, so values are clipped at both ends."""
WEIGHTS = {
    "scale": SCALE,
    "zero": ZERO,
    "low": np.uint8(30),
    "high": np.uint8(200),
    "shape": [6, 35],
    "ids": [2, 0, 2],
    "pads": [0, 0, 1, 0, 0, 0, 0, 2],
    "factors": np.array([1, 1, 2, 2], "f4"),
    "twice": 2,
    "flag": True,
    "table": sample(256),
}
QUANTIZE = node("QuantizeLinear", "x scale zero", "a")
DEQUANTIZE = node("DequantizeLinear", "b scale zero", "y")
STEP = {"i": ("i8", []), "go": ("?", [])}
CODES = {"c": ("u1", X.shape)}


def gradient(nodes, x, dy, **weights):
    model = oracle.make_model(nodes, {"x": x}, ["y"], WEIGHTS | weights, opset=21)
    return oracle.gradients(model, {"x": x}, [dy])["x"]


def branch(*nodes):
    body = subgraph({}, nodes[-1].output[0], *nodes)
    positive = [node("ReduceMax", "x", "peak", keepdims=0), node("Greater", "peak scale", "on")]
    return [*positive, node("If", "on", "b", then_branch=body, else_branch=body)]


def bounded(torch, x):
    """The codes 30 to 200, with a margin for the rounding of their values."""
    return torch.where((x > -1.41) & (x < 2.01), x, x.detach())


BETWEEN = {
    "nothing": ([node("Identity", "a", "b")], lambda torch, x: x),
    "clip": ([node("Clip", "a low high", "b")], bounded),
    "views": (
        [node("Reshape", "a shape", "t"), node("Transpose", "t", "b")],
        lambda torch, x: x.reshape(6, 35).T,
    ),
    "max pool": (
        [node("MaxPool", "a", "b", kernel_shape=[2, 2], pads=[1] * 4)],
        lambda torch, x: torch.nn.functional.max_pool2d(x, 2, 1, 1),
    ),
    "maximum": ([node("ReduceMax", "a", "b")], lambda torch, x: x.amax().reshape(1, 1, 1, 1)),
    "gather": ([node("Gather", "a ids", "b", axis=1)], lambda torch, x: x[:, [2, 0, 2]]),
    "concat": ([node("Concat", "a a", "b", axis=2)], lambda torch, x: torch.cat([x, x], 2)),
    "pad": (
        [node("Pad", "a pads zero", "b")],
        lambda torch, x: torch.nn.functional.pad(x, (0, 2, 1, 0)),
    ),
    "resize": (
        [node("Resize", "a - factors", "b", mode="linear")],
        lambda torch, x: torch.nn.functional.interpolate(x, scale_factor=2, mode="bilinear"),
    ),
    "out of a branch": (branch(node("QuantizeLinear", "x scale zero", "c")), lambda torch, x: x),
    "through a branch": (
        branch(node("Transpose", "a", "c")),
        lambda torch, x: x.permute(3, 2, 1, 0),
    ),
}


@pytest.mark.parametrize("name", BETWEEN)
def test_ops_on_the_codes(name):
    torch, (nodes, function) = pytest.importorskip("torch"), BETWEEN[name]
    x = torch.tensor(X, requires_grad=True)
    y = function(torch, torch.fake_quantize_per_tensor_affine(x, SCALE, ZERO, 0, 255))
    y.backward(torch.tensor(dy := sample(*y.shape, seed=1)))
    assert_close(gradient([QUANTIZE, *nodes, DEQUANTIZE], X, dy), x.grad.numpy())


def test_the_lowest_code_keeps_its_gradient_from_the_padding():
    pool = node("MaxPool", "a", "b", kernel_shape=[3], pads=[2, 0], strides=[3])
    found = gradient([QUANTIZE, pool, DEQUANTIZE], np.full((1, 1, 1), -2, "f4"), np.array(5))
    assert_close(found, np.full((1, 1, 1), 5, "f4"))


def test_codes_that_a_loop_reads():
    body = subgraph(STEP, "go row", node("DequantizeLinear", "a scale zero", "row"))
    found = gradient([QUANTIZE, node("Loop", "twice -", "y", body=body)], X / 4, np.array(1))
    assert_close(found, np.full_like(X, 2))


@pytest.mark.parametrize("dtype", ["f4", "f2"])
@pytest.mark.parametrize(("shape", "block"), [((5,), 0), ((2, 3, 3, 7), 2)])
def test_a_scale_for_each_row_or_block(shape, block, dtype):
    scale, zero = sample(*shape, low=0.01, high=0.03, dtype=dtype), sample(*shape, dtype="i1")
    nodes = [
        node("QuantizeLinear", "x scale zero", "b", axis=2, block_size=block),
        node("DequantizeLinear", "b scale zero", "y", axis=2, block_size=block),
    ]
    spread = lambda a: a.repeat(block, 2)[:, :, :5] if block else a[:, None]
    x, dy = X.astype(dtype), sample(*X.shape, dtype=dtype, seed=1)
    codes = np.round(x.astype("f4") / spread(scale)) + spread(zero)
    expected = np.where((codes >= -128) & (codes <= 127), dy, 0)
    assert 0.2 < (expected == 0).mean() < 0.8
    assert_close(gradient(nodes, x, dy, scale=scale, zero=zero), expected)


PRODUCTS = {"MatMul": ((7, 3), (2, 3, 5, 3)), "Conv": ((4, 3, 2, 3), (2, 4, 4, 5))}


@pytest.mark.parametrize("op_type", PRODUCTS)
@pytest.mark.parametrize("form", ["dynamic", "static"])
def test_an_integer_product_has_the_gradient_of_the_float_one(form, op_type):
    shape, result = PRODUCTS[op_type]
    w, dy, x = sample(*shape, dtype="u1", high=255), sample(*result, seed=1), X / 4
    dynamic = [
        node("DynamicQuantizeLinear", "x", "a step middle"),
        node(f"{op_type}Integer", "a w middle zero", "sums"),
        node("Cast", "sums", "floats", to=TensorProto.FLOAT),
        node("Mul", "step scale", "both"),
        node("Mul", "floats both", "y"),
    ]
    static = [
        QUANTIZE,
        node(f"QLinear{op_type}", "a scale zero w scale zero coarse zero", "b"),
        node("DequantizeLinear", "b coarse zero", "y"),
    ]
    found = gradient(dynamic if form == "dynamic" else static, x, dy, w=w, coarse=np.float32(0.5))
    floats = (w.astype("f4") - ZERO) * SCALE
    assert_close(found, gradient([node(op_type, "x w", "y")], x, dy, w=floats))


REFUSED = {
    "BitwiseXor": [node("BitwiseXor", "a low", "b"), DEQUANTIZE],
    "Div": [node("Div", "a low", "b"), DEQUANTIZE],
    "Gather": [node("Cast", "a", "i", to=TensorProto.INT64), node("Gather", "table i", "y")],
    "Loop": [
        node(
            "Loop", "twice - a", "b", body=subgraph(STEP | CODES, "go d", node("Max", "c low", "d"))
        ),
        DEQUANTIZE,
    ],
}


@pytest.mark.parametrize("op_type", REFUSED)
def test_what_it_cannot_cross_is_refused_by_name(op_type):
    with pytest.raises(benday.UnsupportedError, match=rf"\({op_type}\).*quantised"):
        gradient([QUANTIZE, *REFUSED[op_type]], X, np.array(1))


def test_a_plain_cast_to_integers_has_no_gradient():
    nodes = [node("Cast", "x", "b", to=TensorProto.UINT8), DEQUANTIZE]
    assert not gradient(nodes, abs(X), np.array(1)).any()
