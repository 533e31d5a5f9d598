"""The ai.graphcore ops against NumPy, and their gradients against finite differences."""

import json
import math

import numpy as np
import onnx
import oracle
import pytest
from graphcore_nodes import A, B, X, Y, Z, build, gradients, imported, ints, run
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper

from benday.dialects import graph
from benday.dialects.interpreter import Interpreter
from benday.support.errors import BendayError
from benday.support.printing import print_tensor

random = np.random.default_rng(1)


def with_window(x, change):
    y = x.copy()
    y[1:3, 2:5] = change(y[1:3, 2:5])
    return y


WINDOW, AT, PART = {"axes": [0, 1], "sizes": [2, 3]}, ints(1, 2), Y[:2, :3]
CUBIC = math.sqrt(2 / math.pi) * (X + 0.044715 * X**3)
DIFFERENTIABLE = [
    ("Scale", [X], {"scale": 1.5}, 1.5 * X),
    ("Gelu", [X], {}, 0.5 * X * (1 + np.tanh(CUBIC))),
    ("GeluErf", [X], {}, 0.5 * X * (1 + np.vectorize(math.erf)(X / math.sqrt(2)))),
    ("Swish", [X], {}, X / (1 + np.exp(-X))),
    ("Expm1", [X], {}, np.expm1(X)),
    ("Log1p", [abs(X)], {}, np.log1p(abs(X))),
    ("Atan2", [X, Y[0]], {}, np.arctan2(X, Y[0])),
    ("Round", [X * 4], {}, np.round(X * 4)),
    ("Reshape", [Z], {"shape": [0, -1, 5]}, Z.reshape(2, 18, 5)),
    ("Slice", [X], {"starts": [1, -3], "ends": [9, -1]}, X[1:, -3:-1]),
    ("Reverse", [Z], {"dimensions": [3, 1]}, Z[:, ::-1, :, ::-1]),
    ("Subsample", [X], {"strides": [2, 3]}, X[::2, ::3]),
    (
        "DepthToSpace",
        [Z[:, :4]],
        {"blocksize": 2, "mode": "CRD"},
        Z[:, :4].reshape(2, 2, 2, 3, 5).transpose(0, 3, 1, 4, 2).reshape(2, 1, 6, 10),
    ),
    ("TensorRemap", [X], {"remap_type": 1}, X),
    ("PrintTensor", [X], {}, X),
    ("IdentityLoss", [X], {"reduction": "Sum"}, X.sum()),
    ("IdentityLoss", [X], {"reduction": "Mean"}, X.mean()),
    ("L1", [X], {"lambda": 0.25, "reduction": "Mean"}, abs(X).mean() / 4),
    ("L1", [X], {"lambda": 0.25, "reduction": "None"}, abs(X) / 4),
    ("Nll", [abs(X), ints(4, 0, 2)], {}, -np.log(abs(X[[0, 1, 2], [4, 0, 2]])).mean()),
    ("Nll", [abs(X), ints(4, -9, 2)], {"ignoreIndex": -9}, -np.log(abs(X[[0, 2], [4, 2]])).mean()),
    ("Nll", [abs(X), ints(1, 1, 1)], {"ignoreIndex": 1}, np.float64(0)),
    (
        "Nll",
        [X, ints(4, 0, 2)],
        {"inputIsLogProbability": 1, "reduction": "None"},
        -X[[0, 1, 2], [4, 0, 2]],
    ),
    ("DynamicSlice", [X, AT], WINDOW, X[1:3, 2:5]),
    ("DynamicSlice", [X, ints(4)], {"axes": [1], "sizes": [2]}, X[:, [4, 0]]),
    ("DynamicUpdate", [X, AT, PART], WINDOW, with_window(X, lambda _: PART)),
    ("DynamicAdd", [X, AT, PART], WINDOW, with_window(X, lambda old: old + PART)),
    ("DynamicZero", [X, AT], WINDOW, with_window(X, lambda _: 0)),
    ("GroupedGather", [X, ints(4, -1, 0)], {"axis": 1}, X[:, [4, -1, 0]]),
    (
        "GroupedGather",
        [Z, ints([2, 0], [1, 1])],
        {"axis": 2, "group_size": 2},
        np.stack([Z[0][:, [2, 0]], Z[1][:, [1, 1]]]),
    ),
    ("Sort", [X], {"axis": 0, "descending": 1}, np.sort(X, 0)[::-1]),
    (
        "ReduceMedian",
        [Z],
        {"axes": [1, 3], "keepdims": 0},
        np.quantile(Z, 0.5, (1, 3), method="lower"),
    ),
]
HALVES = np.array([-2.5, -1.5, -0.5, 0.49999997, 0.5, 1.5, 2.5], np.float32)
IMAGE = random.integers(0, 256, (2, 5, 3), np.uint8)
OTHERS = [
    ("Detach", [X], {}, X),
    ("Nop", [X], {}, X),
    ("Fmod", [A, B], {}, np.fmod(A, B)),
    ("Fmod", [X, Y], {}, np.fmod(X, Y)),
    ("Remainder", [A, B], {}, np.mod(A, B)),
    ("Remainder", [X, Y], {}, np.mod(X, Y)),
    ("Round", [HALVES], {}, np.array([-3, -2, -1, 0, 1, 2, 3], np.float32)),
    ("NearbyInt", [HALVES], {}, np.rint(HALVES)),
    ("ScaledAdd", [X, Y], {"scale0": 2.0, "scale1": -0.5}, 2 * X - Y / 2),
    ("ScaledAdd", [X, Y, np.array(3.0), np.array(4.0)], {}, 3 * X + 4 * Y),
    ("IncrementMod", [A], {"increment": 2.0, "modulus": 4.0}, np.fmod(A + 2, 4)),
    ("BitwiseNot", [A], {}, ~A),
    ("BitwiseAnd", [A, B], {}, A & B),
    ("BitwiseOr", [A, B], {}, A | B),
    ("BitwiseXor", [A, B], {}, A ^ B),
    ("BitwiseXnor", [A, B], {}, ~(A ^ B)),
    ("Init", [], {"shape": [3, 2], "data_type": 12}, np.zeros((3, 2), np.float16)),
    ("Bucketize", [A, ints(-7, 0, 0, 6, 11)], {}, ints(5, 0, 3, 1)),
    ("Bucketize", [A, ints(-7, 0, 0, 6, 11)], {"right": 1}, ints(5, 1, 3, 3)),
    (
        "NormalizeImage",
        [IMAGE, np.float16([1, 2, 3]), np.float16([4, 2, 1])],
        {"scale": 0.5},
        np.pad((IMAGE / 2 - [1, 2, 3]) * [4, 2, 1], [(0, 0), (0, 0), (0, 1)]).astype(np.float16),
    ),
    ("SequenceSlice", [A, B, ints(2, 1), ints(1, 0), ints(0, 3)], {}, ints(-7, 5, -2, 12)),
    ("SequenceSlice", [A, B, ints(1), ints(2), ints(1)], {"zeroUnused": 1}, ints(0, 5, 0, 0)),
]


def cases(table):
    return pytest.mark.parametrize(
        "op, inputs, attributes, expected", table, ids=[c[0] for c in table]
    )


@cases(DIFFERENTIABLE + OTHERS)
def test_values(op, inputs, attributes, expected):
    assert_allclose(run(op, inputs, **attributes), expected, 1e-6, 1e-12, strict=True)


@cases(DIFFERENTIABLE)
def test_gradients(op, inputs, attributes, expected):
    oracle.check_gradients(*build(op, inputs, **attributes))


@cases(DIFFERENTIABLE)
def test_half_precision(op, inputs, attributes, expected):
    halves = [x.astype(np.float16) if x.dtype == np.float64 else x for x in inputs]
    found = run(op, halves, **attributes)
    assert found.dtype == np.float16
    assert_allclose(found, expected, 5e-3, 5e-3)


@pytest.mark.parametrize("op, inputs", [("Detach", [X]), ("Nop", [X]), ("ScaledAdd", [X, Y])])
def test_ops_without_a_gradient(op, inputs):
    assert not np.any(gradients(op, inputs, Y))


def test_gradients_that_are_not_the_derivative():
    assert_array_equal(gradients("Fmod", [X, Y], Y), [Y, 0 * Y])
    passed, part = gradients("DynamicUpdate", [X, AT, PART], Y, **WINDOW, noOverlap=1)
    assert_array_equal(passed, Y)
    assert_array_equal(part, Y[1:3, 2:5])


@pytest.mark.parametrize(
    "dtype, floor, divisor", [(np.float32, 1e-7, 1e-10), (np.float16, 6.104e-5, 6.104e-5)]
)
def test_nll_floors_the_probability(dtype, floor, divisor):
    inputs = [np.array([[0, 1]], dtype), ints(0)]
    assert_allclose(run("Nll", inputs), -math.log(floor), 1e-3)
    assert_allclose(gradients("Nll", inputs, 1.0)[0], [[-1 / divisor, 0]], 1e-3)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_nll_after_softmax_has_an_unclipped_gradient(dtype):
    softmax = helper.make_node("Softmax", ["logits"], ["p"])
    model, feed = build("Nll", ["p", ints(0, 7)], before=[softmax], ignoreIndex=7)
    feed["logits"] = np.array([[-90, 0], [1, 2]], dtype)
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    model.graph.input.append(helper.make_tensor_value_info("logits", element, [2, 2]))
    assert_allclose(oracle.gradients(model, feed, [1.0])["logits"], [[-1, 1], [0, 0]])


def test_indices_of_sort_and_median():
    assert_array_equal(run("Sort", [X], 2)[1], np.argsort(X).astype(np.int32), strict=True)
    values, indices = run("ReduceMedian", [X], 2)
    assert values.shape == indices.shape == (1, 1) and indices.dtype == np.int32
    assert X.flat[indices.item()] == values.item() == np.median(X)


@pytest.mark.parametrize("strided", [0, 1])
def test_group_normalization(strided):
    scale, bias = random.normal(size=(2, 6))
    group = np.arange(6) % 2 if strided else np.arange(6) // 3
    mean, variance = (
        np.stack([moment(Z[:, group == g], (1, 2, 3)) for g in range(2)], 1)
        for moment in (np.mean, np.var)
    )
    inverse = (variance + 0.25) ** -0.5
    y = (Z - mean[:, group, None, None]) * (inverse[:, group] * scale)[..., None, None]
    attributes = {"num_groups": 2, "epsilon": 0.25, "strided": strided}
    found = run("GroupNormalization", [Z, scale, bias], 3, **attributes)
    for ours, theirs in zip(found, [y + bias[:, None, None], mean.flat, inverse.flat], strict=True):
        assert_allclose(ours, theirs)
    oracle.check_gradients(*build("GroupNormalization", [Z, scale, bias], **attributes))


def test_batch_normalization_is_unbiased():
    ones, axes = np.ones(6), (0, 2, 3)
    y, _, running, _, batch = run("BatchNormalization", [Z, *[ones] * 4], 5, momentum=0.5)
    centred = Z - Z.mean(axes, keepdims=True)
    assert_allclose(y, centred / np.sqrt(Z.var(axes, keepdims=True) + 1e-5) + 1)
    assert_allclose([batch, running * 2 - 1], [Z.var(axes, ddof=1)] * 2)


@pytest.mark.parametrize("whole", [0, 1])
def test_lstm(whole):
    x, w, b, state = (random.normal(size=s) for s in [(3, 2, 5), (4, 8, 3), (4, 3), (2, 2, 3)])
    (h, c), history = state, []
    for row in x:
        sums = np.concatenate([row, h], 1) @ w + b[:, None]
        forget, admit, _, show = 1 / (1 + np.exp(-sums))
        c = forget * c + admit * np.tanh(sums[2])
        history.append(h := show * np.tanh(c))
    model, feed = build("LSTM", [x, w, b, state], 2, output_full_sequence=whole)
    outputs, last = oracle.run(model, feed)
    assert_allclose(outputs, history if whole else h)
    assert_allclose(last, c)
    oracle.check_gradients(model, feed)


def test_multiconv():
    images, filters, bias = Z.astype("f4"), Z[:, :3, :2, :2].astype("f4"), X[0, :2].astype("f4")
    line, taps = np.float32([[[1, 2, 3]]]), np.float32([[[1, 10]]])
    inputs = [images, filters, bias, line, taps, None]
    geometry = {"strides": [1, 2, 1], "pads": [1, 0, 0, 1, 0, 0], "inDilations": [1, 1, 2]}
    geometry |= {"outPads": [0, 0, 0, 0, 1, 0], "numConvs": 2}
    first, second = run("MultiConv", inputs, 2, **geometry)
    conv = helper.make_node("Conv", [*"xwb"], ["y"], strides=[1, 2], pads=[1, 0, 0, 1], group=2)
    feed = {"x": images, "w": filters, "b": bias}
    (expected,) = oracle.onnx_runtime(oracle.make_model([conv], feed, ["y"]), feed)
    assert_allclose(first, expected, 1e-5, 1e-5)
    assert_array_equal(second, [[[0, 1, 20, 2, 30]]])
    wide = [None if x is None else x.astype("f8") for x in inputs]
    oracle.check_gradients(*build("MultiConv", wide, 2, **geometry))


def test_multiconv_has_partials_for_each_convolution():
    x = Z.astype(np.float16)
    marks = {"__partials_type": ["HALF", "float"]}
    module = imported(*build("MultiConv", [x, x, None, x, x], 2, **marks))
    found = [op.partials.data for op in module.ops if isinstance(op, graph.ConvolutionOp)]
    assert found == ["half", "float"]


def test_shaped_dropout():
    model, feed = build("ShapedDropout", [np.ones((400, 3))], shape=[400, 1], ratio=0.75)
    assert_array_equal(oracle.run(model, feed)[0], 1)
    y = Interpreter(feed).run(imported(model, feed, stateful=True))["y0"]
    assert set(y.flat) == {0, 4} and (y == y[:, :1]).all() and 70 < np.count_nonzero(y[:, 0]) < 130


@pytest.mark.parametrize("initial", [None, Y[:, :4]])
@pytest.mark.parametrize("index", [ints(3, 0, 3, 1, 0), random.integers(0, 3, (3, 5))])
@pytest.mark.parametrize("reduction", ["sum", "max", "min", "mul"])
def test_scatter_reduce(reduction, index, initial):
    combine = {"sum": sum, "max": max, "min": min, "mul": math.prod}[reduction]
    expected = np.full((3, 4), float(reduction == "mul"))
    for row, column in np.ndindex(3, 4):
        terms = [*X[row, np.broadcast_to(index, X.shape)[row] == column]]
        if terms := terms + ([] if initial is None else [initial[row, column]]):
            expected[row, column] = combine(terms)
    model, feed = build("ScatterReduce", [X, index, initial], axis_size=4, reduction=reduction)
    assert_allclose(oracle.run(model, feed)[0], expected)
    oracle.check_gradients(model, feed)


def test_scatter_reduce_ties_corners_and_groups():
    tied = [np.array([2.0, 2, 1]), ints(0, 0, 0)]
    assert_array_equal(
        gradients("ScatterReduce", tied, 3.0, axis_size=1, reduction="max"), [[3, 3, 0]]
    )
    options = {"axis_size": 2, "reduction": "none", "enable_index_broadcast": 0}
    corner = run("ScatterReduce", [X, ints([1, 0])], **options)
    assert_array_equal(corner, [X[0, 1::-1]])
    index = ints([0, 0, 1], [1, 1, 1])
    grouped = run("ScatterReduce", [Z[:, 0], index], axis_size=2, axis=1, group_size=2)
    assert_allclose(grouped, np.einsum("gik,gic->gkc", np.eye(2)[index], Z[:, 0]))


def subgraph(op, *inputs):
    node, untyped = helper.make_node(op, inputs, ["out"]), onnx.ValueInfoProto
    return helper.make_graph([node], "inner", [untyped(name=inputs[0])], [untyped(name="out")])


def test_call():
    model, feed = build("Call", [X], callee=subgraph("Mul", "a", "x0"), num_outputs=1)
    assert_allclose(oracle.run(model, feed)[0], X * X)
    oracle.check_gradients(model, feed)


def test_packed_data_block():
    data, lengths = Z[0, :, 0], ints(1, 2, 2, 1)
    inputs = [data, ints(0, 1, 3, 5), lengths, ints(6, 0, 2, 4), lengths]
    options = {"maxSequenceLengths": [2], "resultSize": 7, "callbackBatchSize": 2}
    model, feed = build("PackedDataBlock", inputs, callback=subgraph("Exp", "a"), **options)
    assert_allclose(
        oracle.run(model, feed)[0], np.insert(np.exp(data[[1, 2, 3, 4, 5, 0]]), 5, 0, 0)
    )
    oracle.check_gradients(model, feed)


def test_copy_var_update_assigns():
    model, feed = build("CopyVarUpdate", ["w", Y], weights={"w": X})
    interpreter = Interpreter(feed | {"w": X})
    assert_array_equal(interpreter.run(imported(model, feed, stateful=True))["y0"], Y)
    assert_array_equal(interpreter.assigned["w"], Y)


@pytest.mark.parametrize("condition", [[], [np.array(2.0)]])
def test_abort(condition):
    def attempt(inputs):
        model, feed = build(
            "Abort", inputs, 0, before=[helper.make_node("Neg", ["w"], ["n"])], weights={"w": X}
        )
        model.graph.output.add(name="n")
        return oracle.run(model, feed)[0]

    assert_array_equal(attempt([np.array(0.0)]), -X)
    with pytest.raises(BendayError, match="Abort Program"):
        attempt(condition)


def test_printing(capfd):
    module = imported(*build("PrintTensor", [X], digits=3, separator=44, openBracket=123))
    forward, backward = (op.argument.data for op in module.walk() if isinstance(op, graph.ReportOp))
    assert json.loads(backward)["title"] == "Gradient___x0"
    print_tensor(forward, np.float16([1.5, 12]), ints(1, 2), np.array(1e-6))
    assert capfd.readouterr().err == "x0: {1.5,12.0]\nx0: {1,2]\nx0: 1.00e-06\n"


class Replica(Interpreter):
    """One of several replicas, whose all-gather is of their inputs."""

    def __init__(self, inputs, index):
        super().__init__({"x0": inputs[index]})
        self.inputs, self.index = inputs, index

    def results(self, op, operands):
        if isinstance(op, graph.AllGatherOp):
            return [self.inputs]
        return [self.index] if isinstance(op, graph.ReplicaOp) else super().results(op, operands)


@pytest.mark.parametrize(
    "group, members", [([0, 0], [0, 1, 2, 3]), ([1, 2], [2, 3]), ([2, 2], [1, 3]), ([3, 0], [3])]
)
@pytest.mark.parametrize("operator, reduce", [(0, np.sum), (1, np.mean), (2, np.prod), (4, np.max)])
def test_collectives(group, members, operator, reduce):
    inputs, marks = Z[0, :4], {"__collectiveCommGroup": group, "__collectiveOperator": operator}
    module = lambda op: imported(*build(op, [inputs[0]], **marks), replicas=4)
    expected = reduce(inputs[members], 0)
    assert_allclose(Replica(inputs, 3).run(module("ReplicatedAllReduce"))["y0"], expected)
    last = np.append(expected, [0] * (-15 % len(members))).reshape(len(members), -1)[-1]
    assert_allclose(Replica(inputs, 3).run(module("ReplicatedReduceScatter"))["y0"], last)


@pytest.mark.parametrize(
    "op, inputs, attributes, message",
    [
        ("L1", [np.array(1.0)], {}, "rank-0"),
        ("Nll", [X, A], {}, r"The label tensor \(.*\) must have shape"),
        ("Reverse", [X], {"dimensions": [2]}, "invalid dimension '2'"),
        ("Reverse", [X], {"dimensions": [1, 1]}, "Dimension 1 appears multiple times"),
        ("ShapedDropout", [X], {"shape": [2]}, "incompatible input tensor and dropout shape"),
        ("ShapedDropout", [X], {"shape": [5], "ratio": 1.0}, "ratio value 1 is not valid"),
        ("ScatterReduce", [Z, np.zeros((2, 6), int)], {"axis_size": 2, "axis": 1}, "Partial broad"),
        ("ScatterReduce", [A, B], {"axis_size": 2}, "out of range"),
        ("SequenceSlice", [A, B, ints(3), ints(2), ints(0)], {}, "out of range"),
        ("BitwiseNot", [X], {}, "takes integers"),
    ],
)
def test_bad_nodes(op, inputs, attributes, message):
    with pytest.raises(BendayError, match=message):
        run(op, inputs, **attributes)
