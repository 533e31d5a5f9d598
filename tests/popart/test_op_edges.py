"""Ops at the edges of their attributes and types, and where PopART reads ONNX its own way."""

import json

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from popart_programs import GRADIENT, SUM, construct, normal, prepared, run

import popart

X = normal(3, 5)


def outcome(build, x=X, *, opset=10, train=True):
    """The result of `build(ops, x, constant)`, and the gradient of its sum."""
    builder = popart.Builder(opsets={"ai.onnx": opset, "ai.graphcore": 1})
    constant = lambda value, dtype="int64": builder.aiOnnx.constant(np.array(value, dtype))
    y = build(builder.aiOnnx, builder.addInputTensor(popart.TensorInfo(x), "x"), constant)
    anchors = [y, GRADIENT + "x"] if train else [y]
    loss = builder.aiGraphcore.identityloss([y], SUM) if train else None
    found = run(prepared(builder, anchors, loss), {"x": x})
    return [found[name] for name in anchors]


@pytest.mark.parametrize("keepdims", [0, 1])
@pytest.mark.parametrize("method, expected", [("reducesum", X), ("reducel1", abs(X))])
def test_an_empty_list_of_axes_reduces_nothing(method, expected, keepdims):
    (y,) = outcome(lambda ops, x, _: getattr(ops, method)([x], [], keepdims), train=False)
    assert_array_equal(y, expected, strict=True)


@pytest.mark.parametrize("opset", [10, 11])
def test_resize_picks_the_neighbours_that_pytorch_does(opset):
    def build(ops, x, constant):
        scales = constant([1, 0.7], "f4")
        if opset == 10:
            return ops.resize([x, scales])
        return ops.resize([x, constant([], "f4"), scales], nearest_mode="pytorch")

    y, gradient = outcome(build, opset=opset)
    assert_array_equal(y, X[:, :3], strict=True)
    assert_array_equal(gradient, [[1, 1, 1, 0, 0]] * 3)


@pytest.mark.parametrize(
    "build",
    [
        lambda ops, x, c: ops.gather([x, c([])]),
        lambda ops, x, c: ops.slice([ops.exp([x]), c([7]), c([9])]),
        lambda ops, x, c: ops.pow([x, c(0, "f4")]),
        lambda ops, x, c: ops.gemm([c(X, "f4"), c(np.eye(5), "f4"), x], beta=0.0),
    ],
)
def test_an_input_that_makes_no_difference_has_a_gradient_of_zeros(build):
    assert_array_equal(outcome(build)[1], np.zeros_like(X), strict=True)


def test_a_detached_input_has_no_gradient():
    builder = popart.Builder()
    y = builder.aiGraphcore.detach([builder.addInputTensor("FLOAT", [3], "x")])
    with pytest.raises(popart.popart_exception, match=r"^Anchor tensor `Gradient___x' not in"):
        construct(builder, [y, GRADIENT + "x"], builder.aiGraphcore.l1loss([y], 1.0))


@pytest.mark.parametrize("opset", [6, 9, 11])
def test_halves_keep_their_type_in_both_passes(opset):
    half = X.astype("f2")
    y, gradient = outcome(lambda ops, x, _: ops.reducel2([x], [1]), half, opset=opset)
    norms = np.linalg.norm(half.astype("f8"), axis=1, keepdims=True)
    assert_allclose(y, norms.astype("f2"), 1e-3, strict=True)
    assert_allclose(gradient, (half / norms).astype("f2"), 1e-3, strict=True)


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "u4"])
def test_integers_keep_their_type(dtype):
    values = (abs(X) * 9).astype(dtype)
    build = lambda ops, x, _: ops.reducemax([ops.clip([ops.add([x, x])], max=17.0)], [0], 0)
    (y,) = outcome(build, values, train=False)
    assert_array_equal(y, np.minimum(2 * values, 17).max(0), strict=True)


@pytest.mark.parametrize("opset", [13, 18, onnx.defs.onnx_opset_version()])
def test_a_model_of_a_later_opset_can_be_extended_and_trained(opset):
    graph = onnx.parser.parse_graph(
        "g (float[3, 5] x) => (float[2, 5] y) <int64[2] rows = {2, 0}> { y = Gather(x, rows) }"
    )
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", opset)])
    builder = popart.Builder(model.SerializeToString())
    loss = builder.aiGraphcore.identityloss(builder.aiOnnx.split(["y"], 2)[:1], SUM)
    found = run(prepared(builder, [GRADIENT + "x"], loss), {"x": X})
    assert_array_equal(found[GRADIENT + "x"], [[0] * 5, [0] * 5, [1] * 5])


def test_the_serialised_ir_lists_subgraphs():
    builder = popart.Builder()
    x, callee = builder.addInputTensor("FLOAT", [3]), builder.createSubgraphBuilder()
    callee.setGraphName("callee")
    callee.addOutputTensor(callee.aiOnnx.neg([callee.addUntypedInputTensor()]))
    ir = json.loads(construct(builder, builder.aiGraphcore.call([x], 1, callee))._serializeIr())
    types = {name: [op["type"] for op in ops] for name, ops in ir.items()}
    assert types == {"maingraph": ["Call"], "callee": ["Neg"]}


def test_a_program_may_give_a_node_attributes_of_its_own():
    builder = popart.Builder()
    x = builder.addInputTensor("FLOAT", [1, 3, 5])
    pooled = builder.aiOnnx.averagepool([x], [1])
    y = builder.aiGraphcore.scale([pooled], 2.0)
    for name in pooled, y:
        builder.addNodeAttribute("layer", 7, {name})
    assert_array_equal(run(prepared(builder, [y]), {x: X})[y], 2 * X[None])


def test_the_builder_counts_axes_from_the_end_before_opset_11():
    builder = popart.Builder()
    y = builder.aiOnnx.squeeze([builder.addInputTensor("FLOAT", [2, 1, 3, 1])], [-1])
    assert builder.getTensorShape(builder.aiOnnx.unsqueeze([y], [-2])) == [2, 1, 1, 3]


@pytest.mark.parametrize(
    "build, message",
    [
        (lambda ops, x, c: ops.softmax([x], 3), "^Axis 3 is out of acceptable range"),
        (lambda ops, x, c: ops.flatten([x], -3), "^Axis -3 is out of acceptable range"),
        (lambda ops, x, c: ops.unsqueeze([x], [0, 4]), r"^Axis 4 .* range \[-4, 3\]"),
        (lambda ops, x, c: ops.cumsum([x, c(2)]), r"^Axis 2 .* range \[-2, 1\]"),
        (lambda ops, x, c: ops.slice([x, c([0]), c([1]), c([2])]), r"^Axis 2 .* range \[-2, 1\]"),
        (lambda ops, x, c: ops.gemm([x, x]), "contracting dimensions unequal"),
        (lambda ops, x, c: ops.gemm([x, x, x], transB=1), r"frames \[3, 3\] and \[3, 5\] are"),
        (lambda ops, x, c: ops.prelu([x, c([1, 2], "f4")]), "^np broadcasting failed on"),
    ],
)
def test_axes_and_shapes_are_refused_in_the_same_words_for_every_op(build, message):
    with pytest.raises(popart.popart_exception, match=message):
        outcome(build, opset=11, train=False)


def test_instance_normalisation_is_accurate_near_zero():
    x = normal(2, 3, 50) + 9
    build = lambda ops, x, c: ops.instancenormalization([x, c([2] * 3, "f4"), c([1] * 3, "f4")])
    (y,), wide = outcome(build, x, train=False), x.astype("f8")
    centred = wide - wide.mean(2, keepdims=True)
    expected = 2 * centred / np.sqrt(wide.var(2, keepdims=True) + 1e-5) + 1
    assert_allclose(y, expected.astype("f4"), 1e-6, 1e-8, strict=True)


def test_every_op_rounds_its_half_result():
    x = np.array([3, 300], "float16")
    (y,) = outcome(lambda ops, x, c: ops.sqrt([ops.pow([x, c(2, "float16")])]), x, train=False)
    assert_array_equal(y, np.sqrt(np.float16([9, 65504])))
