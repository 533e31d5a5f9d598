"""Half types stay float32 between ops, and round at results and at an explicit Cast."""

import ml_dtypes
import numpy as np
import oracle
import pytest
from layers import node, subgraph
from one_node import assert_same, sample
from onnx import TensorProto, helper

import benday

X = sample(3, 7, dtype="f2", low=300, high=900)
"""The squares of these are beyond float16."""
MATRIX, STEP = ("f2", X.shape), {"i": ("i8", []), "go": ("?", [])}
WEIGHTS = {
    "shape": [7, 3],
    "same": [3, 7],
    "order": [0, 1, 2],
    "places": np.arange(3)[:, None],
    "zero": [0],
    "three": [3],
    "pads": [0, 0, 0, 0],
    "twice": 2,
    "identity": np.eye(7, dtype="f2"),
    "ones": np.ones(7, "f2"),
    "zeros": np.zeros(7, "f2"),
}
COPY = subgraph({}, "copy", node("Identity", "a", "copy"))
MOVES = {
    "nothing": [node("Identity", "a", "b")],
    "views": [node("Reshape", "a shape", "t"), node("Reshape", "t same", "b")],
    "transposes": [node("Transpose", "a", "t"), node("Transpose", "t", "b")],
    "where": [node("Equal", "x x", "all"), node("Where", "all a x", "b")],
    "concat": [node("Concat", "a x", "t", axis=0), node("Slice", "t zero three", "b")],
    "gather": [node("Gather", "a order", "b")],
    "scatter": [node("ScatterND", "x places a", "b")],
    "pad": [node("Pad", "a pads", "b")],
    "matmul": [node("MatMul", "a identity", "b")],
    "batch norm": [node("BatchNormalization", "a ones zeros zeros ones", "b", epsilon=0.0)],
    "function": [node("Copy", "a", "b", domain="local")],
    "branch": [node("If", "flag", "b", then_branch=COPY, else_branch=COPY)],
    "loop": [
        node(
            "Loop",
            "twice - a",
            "b",
            body=subgraph(STEP | {"c": MATRIX}, "go d", node("Neg", "c", "d")),
        )
    ],
    "scan": [
        node(
            "Scan",
            "a",
            "b",
            num_scan_inputs=1,
            body=subgraph({"row": ("f2", [7])}, "d", node("Abs", "row", "d")),
        )
    ],
}


def model_of(nodes, feed, outputs, **weights):
    model = oracle.make_model(nodes, feed, outputs, WEIGHTS | weights)
    model.opset_import.append(helper.make_opsetid("local", 1))
    body = [node("Neg", "p", "q"), node("Neg", "q", "r")]
    model.functions.append(
        helper.make_function("local", "Copy", ["p"], ["r"], body, model.opset_import[:1])
    )
    return model


@pytest.mark.parametrize("move", MOVES)
def test_a_value_beyond_the_range_passes(move):
    feed = {"x": X, "flag": np.array(True)}
    nodes = [node("Mul", "x x", "a"), *MOVES[move], node("Sqrt", "b", "y")]
    y, b = oracle.run(model_of(nodes, feed, ["y", "b"]), feed)
    assert_same(y, X)
    assert_same(b, np.full_like(X, np.inf))


@pytest.mark.parametrize("move", [*MOVES, "cast"])
def test_a_gradient_below_the_range_passes(move):
    """Where it crosses the move, the gradient is 2^-28, which float16 rounds to zero."""
    cast = [
        node("Cast", "a", "t", to=TensorProto.FLOAT),
        node("Cast", "t", "b", to=TensorProto.FLOAT16),
    ]
    nodes = [node("Mul", "w large", "a"), *MOVES.get(move, cast)]
    nodes += [node("Mul", "b small", "c"), node("Mul", "c small", "y")]
    nodes += [node("ReduceSum", "y", "loss", keepdims=0)]
    feed, w = {"x": X, "flag": np.array(True)}, sample(3, 7, dtype="f2", low=1, high=2)
    scales = {"large": np.float16(2**14), "small": np.float16(2**-14)}
    model, options = model_of(nodes, feed, ["loss"], w=w, **scales), benday.Options(loss_scale=1.0)
    found = benday.TrainingSession(model, "loss", trainable=["w"], options=options).gradients(feed)
    np.testing.assert_array_equal(found["w"], np.full_like(w, 2**-14))


def test_the_gradients_of_a_table_are_summed_before_they_are_rounded():
    """In float16, 2048 + 1 is 2048."""
    nodes = [node("Gather", "w ids", "rows"), node("ReduceSum", "rows", "loss", keepdims=0)]
    feed = {"ids": np.zeros(3000, "i8")}
    model = oracle.make_model(nodes, feed, ["loss"], {"w": X / 1000})
    options = benday.Options(loss_scale=1.0)
    found = benday.TrainingSession(model, "loss", trainable=["w"], options=options).gradients(feed)
    np.testing.assert_array_equal(found["w"][:, 0], [3000, 0, 0])


def test_constants_fold_without_rounding():
    lowest = helper.make_tensor("", TensorProto.FLOAT16, [7], [-65504] * 7)
    nodes = [node("Constant", "", "mask", value=lowest), node("Add", "mask mask", "masks")]
    nodes += [node("Add", "x masks", "scores"), node("Softmax", "scores", "y")]
    feed = {"x": sample(3, 7, dtype="i1").astype("f2")}
    weights = np.exp(feed["x"].astype("f8"))
    (y,) = oracle.run(oracle.make_model(nodes, feed, ["y"]), feed)
    assert_same(y, (weights / weights.sum(1, keepdims=True)).astype("f2"))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("op_type", ["Cast", "CastLike"])
def test_a_cast_rounds(op_type, dtype):
    to = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    cast = node("Cast", "x", "h", to=to) if op_type == "Cast" else node("CastLike", "x like", "h")
    nodes = [cast, node("Mul", "h h", "square"), node("Cast", "square", "y", to=TensorProto.FLOAT)]
    feed = {"x": sample(5, 7)}
    (y,) = oracle.run(oracle.make_model(nodes, feed, ["y"], {"like": np.ones(1, dtype)}), feed)
    np.testing.assert_array_equal(y, feed["x"].astype(dtype).astype("f4") ** 2)


def test_the_precision_option_narrows_the_operands_of_a_half_model():
    feed = {"x": X}
    nodes = [node("Mul", "x x", "a"), *MOVES["matmul"], node("Sqrt", "b", "y")]
    options = benday.Options(precision="bfloat16")
    (y,) = benday.InferenceSession(model_of(nodes, feed, ["y"]), options=options).run(None, feed)
    squares = (X.astype("f4") ** 2).astype(ml_dtypes.bfloat16)
    np.testing.assert_array_equal(y, np.sqrt(squares.astype("f4")).astype("f2"))
