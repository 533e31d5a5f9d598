"""Every `aiOnnx` op on numeric tensors, against ONNX Runtime and its finite differences."""

import math

import numpy as np
import onnx
import oracle
import pytest
from popart_programs import check_op, ints, normal, prepared, run

import popart
from popart.builder.onnx_ops import schemas


def spaced(*shape, low=-2.0, high=2.0, seed=0):
    """Values that lie apart from each other, and from the kinks at round numbers."""
    grid = low + (np.arange(math.prod(shape)) + 0.3) * (high - low) / math.prod(shape)
    return np.random.default_rng(seed).permutation(grid).reshape(shape).astype("f4")


class Fixed:
    """An input that is a Constant node."""

    def __init__(self, value, dtype="int64"):
        self.array = np.array(value, dtype)


X, Y, ROW = spaced(3, 5), spaced(3, 5, low=-1.9, high=2.1, seed=1), spaced(5, low=0.5)
UNIT, POSITIVE = spaced(3, 5, low=-0.9, high=0.9), spaced(3, 5, low=1.2, high=3)
IMAGE, FILTERS, PAIR = spaced(2, 2, 5, 3), normal(4, 2, 3, 2), spaced(2, low=0.5)
TRUTHS, BYTES = X > 0, (spaced(3, 5, low=0, high=200)).astype("u1")
INDEX, SCALE, ZERO = ints([2, 0, 1], [0, 1, 2]), Fixed(0.05, "f4"), Fixed(100, "u1")
BYTE_IMAGE = (IMAGE * 50 + 100).astype("u1")
SPECIAL = np.float32([1, np.nan, np.inf, -np.inf])
DOUBLED, WINDOW = Fixed([1, 1, 2, 2], "f4"), {"kernel_shape": [2, 2]}


def recurrent(gates):
    return [normal(3, 2, 5), normal(1, gates * 3, 5) / 2, normal(1, gates * 3, 3) / 2]


UNARY = """Abs Atan Asinh Ceil Cos Cosh Elu Erf Exp Flatten Floor HardSigmoid Identity LeakyRelu
    LogSoftmax LpNormalization Neg Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softmax Softplus
    Softsign Tanh ThresholdedRelu Transpose Shape Size ArgMax ArgMin"""
REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare"
CASES = {
    **{name: ([X], {}) for name in UNARY.split()},
    **{name: ([UNIT], {}) for name in ("Acos", "Asin", "Atanh", "Tan")},
    **{name: ([POSITIVE], {}) for name in ("Acosh", "Log", "Reciprocal", "Sqrt")},
    **{name: ([POSITIVE, ROW], {}) for name in ("Add", "Sub", "Mul", "Div", "Pow")},
    **{name: ([X, Y], {}) for name in ("Max", "Min", "Mean", "Sum", "Less", "Greater")},
    **{name: ([TRUTHS, Y > 0], {}) for name in ("And", "Or", "Xor")},
    **{f"Reduce{x}": ([POSITIVE], {"axes": [1], "keepdims": 0}) for x in REDUCTIONS.split()},
    **{f"Global{x}Pool": ([IMAGE], {}) for x in ("Average", "Lp", "Max")},
    **{name: ([SPECIAL], {}) for name in ("IsInf", "IsNaN")},
    "AveragePool": ([IMAGE], WINDOW | {"pads": [1, 0, 0, 1], "strides": [2, 1]}),
    "BatchNormalization": ([IMAGE, PAIR, PAIR, PAIR, PAIR], {"num_outputs": 1}),
    "BitShift": ([BYTES, BYTES % 4], {"direction": "RIGHT"}),
    "Cast": ([X], {"to": "INT32"}),
    "Clip:10": ([X], {"min": -1.0, "max": 0.5}),
    "Clip:11": ([X, Fixed(-1, "f4"), Fixed(0.5, "f4")], {}),
    "Compress": ([X, Fixed([1, 0, 1], "bool")], {"axis": 0}),
    "Concat": ([X, Y], {"axis": 1}),
    "Constant": (None, {"value": X}),
    "ConstantOfShape": ([Fixed([3, 2])], {"value": np.float32([1.5])}),
    "Conv": ([IMAGE, FILTERS, normal(4)], {"pads": [1, 0, 1, 1], "strides": [2, 1]}),
    "ConvInteger": ([BYTE_IMAGE, BYTE_IMAGE[:, :, :2, :2].copy()], {}),
    "ConvTranspose": ([IMAGE, normal(2, 3, 2, 2)], {"strides": [2, 1]}),
    "CumSum": ([X, Fixed(1, "i4")], {"reverse": 1}),
    "DepthToSpace": ([spaced(1, 8, 3, 2)], {"blocksize": 2}),
    "DequantizeLinear": ([BYTES, SCALE, ZERO], {}),
    "Det": ([normal(2, 3, 3)], {}),
    "Dropout": ([X], {"num_outputs": 1, "ratio": 0.0}),
    "DynamicQuantizeLinear": ([X], {}),
    "Equal": ([INDEX, ints(0, 0, 2)], {}),
    "Expand": ([ROW, Fixed([3, 1])], {}),
    "EyeLike": ([X], {"k": 1}),
    "GRU": (recurrent(3), {"num_outputs": 2, "hidden_size": 3}),
    "Gather": ([X, INDEX], {"axis": 1}),
    "GatherElements": ([X[:2].copy(), INDEX], {"axis": 1}),
    "GatherND": ([X, Fixed([[2, 4], [0, 1]])], {}),
    "Gemm": ([X, Y, normal(3)], {"alpha": 0.5, "beta": 2.0, "transB": 1}),
    "Hardmax": ([X], {}),
    "InstanceNormalization": ([IMAGE, PAIR, PAIR], {}),
    "LRN": ([IMAGE], {"size": 3, "alpha": 0.5}),
    "LSTM": (recurrent(4), {"num_outputs": 3, "hidden_size": 3}),
    "LpPool": ([IMAGE], WINDOW),
    "MatMul": ([normal(2, 4, 3), X], {}),
    "MatMulInteger": ([BYTES, BYTES.T.copy()], {}),
    "MaxPool": ([IMAGE], WINDOW | {"num_outputs": 1, "strides": [2, 1]}),
    "MaxRoiPool": ([IMAGE, Fixed([[1, 0, 0, 2, 3]], "f4")], {"pooled_shape": [2, 2]}),
    "MaxUnpool": ([spaced(1, 1, 1, 2), Fixed([[[[4, 3]]]])], WINDOW | {"strides": [2, 2]}),
    "MeanVarianceNormalization": ([IMAGE], {}),
    "Mod": ([INDEX * 5 - 7, ints(3, -4, 2)], {}),
    "NonZero": ([Fixed(TRUTHS, "bool")], {}),
    "Not": ([TRUTHS], {}),
    "OneHot": ([INDEX, Fixed(4, "f4"), np.float32([3, 7])], {}),
    "PRelu": ([X, ROW], {}),
    "Pad:10": ([X], {"pads": [1, 0, 0, 2], "mode": "reflect"}),
    "Pad:11": ([X, Fixed([1, 0, 0, 2]), Fixed(3, "f4")], {}),
    "QLinearConv": (
        [
            BYTE_IMAGE,
            SCALE,
            ZERO,
            BYTE_IMAGE[:, :, :2, :2].copy(),
            SCALE,
            ZERO,
            Fixed(1, "f4"),
            ZERO,
        ],
        {},
    ),
    "QLinearMatMul": ([BYTES, SCALE, ZERO, BYTES.T.copy(), SCALE, ZERO, Fixed(1, "f4"), ZERO], {}),
    "QuantizeLinear": ([X, SCALE, ZERO], {}),
    "RNN": (recurrent(1), {"num_outputs": 2, "hidden_size": 3}),
    "Range": ([Fixed(n, "i4") for n in (9, 0, -2)], {}),
    "Reshape": ([X, Fixed([5, -1])], {}),
    "Resize:10": ([IMAGE, DOUBLED], {}),
    "Resize:11": ([IMAGE, Fixed([], "f4"), DOUBLED], {"mode": "linear"}),
    "ReverseSequence": ([X, Fixed([1, 3, 2, 3, 1])], {}),
    "RoiAlign": ([IMAGE, Fixed([[0, 0, 2, 3]], "f4"), Fixed([1])], {"sampling_ratio": 2}),
    "Scatter": ([X, INDEX, normal(2, 3)], {"axis": 1}),
    "ScatterElements": ([X, INDEX, normal(2, 3)], {"axis": 1}),
    "ScatterND": ([X, Fixed([[2], [0]]), normal(2, 5)], {}),
    "Slice": ([X, *map(Fixed, ([4], [0], [1], [-2]))], {}),
    "SpaceToDepth": ([spaced(1, 3, 4, 2)], {"blocksize": 2}),
    "Split": ([X], {"num_outputs": 2, "axis": 1, "split": [2, 3]}),
    "Squeeze": ([spaced(3, 1, 5)], {"axes": [1]}),
    "TfIdfVectorizer": (
        [INDEX],
        {"max_gram_length": 1, "max_skip_count": 0, "min_gram_length": 1, "mode": "TF"}
        | {"ngram_counts": [0], "ngram_indexes": [0, 1], "pool_int64s": [2, 5]},
    ),
    "Tile": ([X, Fixed([2, 3])], {}),
    "TopK": ([X, Fixed([2])], {}),
    "Unique": ([Fixed([3, 1, 3, 2], "f4")], {"num_outputs": 1}),
    "Unsqueeze": ([X], {"axes": [0, 2]}),
    "Upsample": ([IMAGE, DOUBLED], {}),
    "Where": ([TRUTHS, X, ROW], {}),
}
WITHOUT_GRADIENT = {"BatchNormalization", "EyeLike", "Hardmax"}
LAST_IN_RUNTIME = {"Upsample": 9, "Scatter": 10}
"""ONNX Runtime refuses a deprecated op."""
CONTROL = ["If", "Loop", "Scan"]
RANDOM = ["Multinomial", *(f"Random{x}{y}" for x in ("Normal", "Uniform") for y in ("", "Like"))]


def case_of(name, opset):
    return CASES.get(f"{name}:{opset}", CASES.get(name))


def new_in(opset):
    """Opset 11 repeats only the ops that it changes."""
    changed = (name for name, x in schemas(opset).items() if opset == 10 or x.since_version == 11)
    return [(name, opset) for name in sorted(changed) if case_of(name, opset)]


def builder_at(opset):
    return popart.Builder(opsets={"ai.onnx": opset, "ai.graphcore": 1})


def runtime_on(builder, outputs, opset):
    model = onnx.load_from_string(builder.getModelProto())
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
    model.opset_import[0].version = opset
    return lambda feed: oracle.onnx_runtime(model, feed)


@pytest.mark.parametrize("opset", [10, 11])
def test_every_op_has_a_case(opset):
    left = {name for name in schemas(opset) if not case_of(name, opset)} - {*CONTROL, *RANDOM}
    left.remove("NonMaxSuppression")
    assert left == {op.type for op in popart.getUnsupportedOperations(opset)}
    assert all("Sequence" in name or "String" in name for name in left)


@pytest.mark.parametrize("name, opset", new_in(10) + new_in(11))
def test_values_types_and_gradients(name, opset):
    (inputs, attributes), builder, feed = case_of(name, opset), builder_at(opset), {}

    def declare(x):
        if isinstance(x, Fixed):
            return builder.aiOnnx.constant(x.array)
        feed[id := builder.addInputTensor(popart.TensorInfo(x))] = x
        return id

    method = ("logical_" if name in ("And", "Or", "Xor", "Not") else "") + name.lower()
    args = [] if inputs is None else [list(map(declare, inputs))]
    result = getattr(builder.aiOnnx, method)(*args, **attributes)
    outputs = [result] if isinstance(result, str) else result
    reference = runtime_on(builder, outputs, LAST_IN_RUNTIME.get(name, opset))
    check_op(builder, feed, outputs, reference, varied=[] if name in WITHOUT_GRADIENT else None)


def test_a_shape_that_depends_on_data_is_refused():
    builder = builder_at(11)
    inputs = [builder.addInputTensor("FLOAT", shape) for shape in ([1, 3, 4], [1, 1, 3])]
    y = builder.aiOnnx.nonmaxsuppression([*inputs, builder.aiOnnx.constant(np.array([3]))])
    with pytest.raises(popart.popart_exception, match=r"^Need the value of the ai.onnx.NonMax"):
        prepared(builder, [y])


def body(builder, opset, *inputs):
    inner = builder.createSubgraphBuilder()
    inner.aiOnnxOpsetVersion(opset)
    return inner, [inner.addInputTensor(*given) for given in inputs]


@pytest.mark.parametrize("opset", [10, 11])
@pytest.mark.parametrize("name", CONTROL)
def test_control_flow(name, opset):
    builder = builder_at(opset)
    ops, feed = builder.aiOnnx, {"x": UNIT, "row": ROW, "which": np.array(False)}
    x, row, which = (builder.addInputTensor(popart.TensorInfo(v), k) for k, v in feed.items())
    if name == "If":
        branches = [body(builder, opset)[0] for _ in range(2)]
        for branch, op in zip(branches, ("mul", "add"), strict=True):
            branch.addOutputTensor(getattr(branch.aiOnnx, op)([x, row]))
        outputs, expect = ops.logical_if([which], 1, *branches), lambda x, row: [x * row]
    elif name == "Loop":
        inner, (_, going, y) = body(builder, opset, ("INT64", []), ("BOOL", []), ("FLOAT", [3, 5]))
        inner.addOutputTensor(going)
        inner.addOutputTensor(inner.aiOnnx.mul([y, row]))
        start = [ops.constant(np.array(3)), ops.constant(np.array(True)), x]
        outputs, expect = ops.loop(start, 1, inner), lambda x, row: [x * row**3]
    else:
        inner, given = body(builder, opset, ("FLOAT", [5]), ("FLOAT", [5]))
        inner.addOutputTensor(inner.aiOnnx.mul(given))
        outputs, expect = ops.scan([row, x], 1, inner, 1), lambda x, row: [row * x.prod(0)]
    check_op(builder, feed, outputs, lambda feed: expect(feed["x"], feed["row"]))


def test_a_training_session_can_feed_a_trip_count():
    builder = builder_at(11)
    count, x = builder.addInputTensor("INT32", []), builder.addInputTensor("FLOAT", [5])
    inner, (_, going, y) = body(builder, 11, ("INT64", []), ("BOOL", []), ("FLOAT", [5]))
    inner.addOutputTensor(going)
    inner.addOutputTensor(inner.aiOnnx.add([y, x]))
    (y,) = builder.aiOnnx.loop([count, builder.aiOnnx.constant(np.array(True)), x], 1, inner)
    product = builder.aiOnnx.mul([y, builder.addInitializedInputTensor(ROW, "w")])
    loss = builder.aiGraphcore.identityloss([product])
    found = run(prepared(builder, ["Gradient___w"], loss), {count: ints(4), x: ROW})
    np.testing.assert_allclose(found["Gradient___w"], ROW, 1e-6)


@pytest.mark.parametrize("name", RANDOM)
def test_random_ops_have_their_distributions(name):
    builder, shape = builder_at(11), [61, 67]
    like = builder.addInputTensor("FLOAT", shape)
    method = getattr(builder.aiOnnx, name.lower())
    if name == "Multinomial":
        y, moments = method([like], sample_size=67), (33, math.sqrt((67**2 - 1) / 12))
    else:
        y = method([like]) if name.endswith("Like") else method(shape)
        moments = (0, 1) if "Normal" in name else (0.5, math.sqrt(1 / 12))
    session = prepared(builder, [y])
    session.setRandomSeed(1)
    found = run(session, {like: np.zeros(shape, "f4")})[y]
    assert found.shape == (61, 67) and found.dtype == ("i4" if name == "Multinomial" else "f4")
    np.testing.assert_allclose([found.mean(), found.std()], moments, atol=0.06 * moments[1])
