"""The code for Arm links, and each kernel of it computes what ONNX Runtime does."""

import numpy as np
import pytest
from one_node import assert_same, build, sample
from onnx import TensorProto
from onnx.helper import make_node
from oracle import make_model, onnx_runtime
from other_targets import run_on

from benday.passes.graph import winograd_cost
from benday.support.errors import InputError


def small(*shape, seed=0):
    """Terms for long sums, whose rounding errors then stay within the usual tolerance."""
    return sample(*shape, low=-0.25, high=0.25, seed=seed)


def compare(model, feed, target="neon"):
    for found, expected in zip(run_on(target, model, feed), onnx_runtime(model, feed), strict=True):
        assert_same(found, expected)


def names(kernels):
    return {op.name for op in kernels}


def test_loops(kernels):
    feed = {"x": sample(13, 37), "i": sample(11, dtype="int64"), "d": sample(19, dtype="float64")}
    unary = ["Exp", "Tanh", "Erf", "Sigmoid", "Sin", "Atan", "Round", "Softmax", "ArgMax"]
    nodes = [
        *(make_node(op, ["x"], [op]) for op in unary),
        make_node("LayerNormalization", ["x", "scale"], ["normalised"]),
        make_node("ReduceMax", ["x"], ["largest"], axes=[0]),
        make_node("Transpose", ["x"], ["transposed"]),
        make_node("Gather", ["x", "i"], ["gathered"], axis=1),
        make_node("Exp", ["d"], ["double"]),
    ]
    outputs = [node.output[0] for node in nodes]
    compare(make_model(nodes, feed, outputs, {"scale": sample(37)}), feed)
    assert names(kernels) == {"tile.loop"}


def test_a_bad_index_fails_the_call():
    with pytest.raises(InputError, match="ind"):
        run_on("neon", *build("Gather", sample(5, 3), np.int64([1, 5])))


def test_float16_casts():
    edges = [0, -0.0, 6e-8, 2e-8, 1 + 2**-11, 1 + 3 * 2**-11, 65519, 65520, -np.inf, np.nan]
    feed = {"x": np.float32([*edges, *sample(27)]), "h": np.arange(3, 2**16, 7, "u2").view("f2")}
    nodes = [
        make_node("Cast", ["x"], ["narrow"], to=TensorProto.FLOAT16),
        make_node("Cast", ["h"], ["wide"], to=TensorProto.FLOAT),
    ]
    model = make_model(nodes, feed, ["narrow", "wide"])
    for found, expected in zip(run_on("neon", model, feed), onnx_runtime(model, feed), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("target", ["neon", "neoverse-n1", "baseline"])
def test_products(target, kernels):
    """Two weights have one shape, so they share the code that packs them."""
    feed = {"x": small(23, 37), "row": small(1, 37), "fed": small(37, 7)}
    weights = {"w": small(37, 45), "v": small(37, 45, seed=1), "bias": small(45)}
    nodes = [
        make_node("Gemm", ["x", "w", "bias"], ["sum"]),
        make_node("Relu", ["sum"], ["a"]),
        make_node("MatMul", ["row", "v"], ["b"]),
        make_node("MatMul", ["x", "fed"], ["c"]),
    ]
    compare(make_model(nodes, feed, ["a", "b", "c"], weights), feed, target)
    assert "tile.contract" in names(kernels)


def test_a_direct_convolution(kernels):
    feed = {"x": small(2, 5, 13, 11)}
    node = make_node("Conv", ["x", "w"], ["y"], strides=[2, 1], pads=[1, 0, 2, 1])
    compare(make_model([node], feed, ["y"], {"w": small(19, 5, 3, 2)}), feed)
    assert "tile.contract" in names(kernels)


@pytest.mark.parametrize(
    "shape, outputs, side", [((2, 19, 23, 31), 21, 4), ((1, 47, 10, 9), 33, 2)]
)
def test_winograd(shape, outputs, side, kernels, monkeypatch):
    monkeypatch.setattr(winograd_cost, "FEWEST_PRODUCTS", 0)
    feed, node = {"x": sample(*shape)}, make_node("Conv", ["x", "w"], ["y"], pads=[1] * 4)
    model = make_model([node], feed, ["y"], {"w": sample(outputs, shape[1], 3, 3)})
    (found,), (expected,) = run_on("neon", model, feed), onnx_runtime(model, feed)
    assert [op.side.data for op in kernels if op.name == "tile.winograd"] == [side]
    assert np.abs(found - expected).max() < 5e-6 * expected.max()


@pytest.mark.parametrize("queries", [1, 43])
def test_attention(queries, kernels):
    i, j = np.ogrid[:queries, :53]
    feed = {"q": small(3, queries, 19), "k": sample(3, 19, 53), "v": small(3, 53, 21)}
    feed["mask"] = np.where(j <= i + 9, 0, -np.inf).astype("f4")
    nodes = [
        make_node("MatMul", ["q", "k"], ["scores"]),
        make_node("Add", ["scores", "mask"], ["masked"]),
        make_node("Softmax", ["masked"], ["weights"]),
        make_node("MatMul", ["weights", "v"], ["y"]),
    ]
    compare(make_model(nodes, feed, ["y"]), feed)
    assert "tile.attention" in names(kernels)


def test_sorting(kernels):
    compare(*build("TopK", sample(5, 77).round(), [41], opset=21, outputs=2))
    assert "tile.sort" in names(kernels)
