"""Every `aiGraphcore` op, against NumPy and its finite differences."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from popart_programs import GRADIENT, SUM, check_op, ints, normal, prepared, read, run

import popart

X, Y, Z = normal(3, 5), normal(3, 5, seed=1), normal(2, 4, 3, 5)
A, B, AT, PART = ints(12, -7, 5, 0), ints(10, 3, -2, 9), ints(1, 2, dtype="u4"), normal(2, 3)
LABELS, GAIN, WINDOW = ints(4, 0, 2), normal(4), ([0, 1], [2, 3])
LOG_P = np.log(np.random.default_rng(0).dirichlet([2, 2], (2, 1))).astype("f4")
"""Two steps of one sequence, over a blank and one label."""


def windowed(x, new):
    y = x.copy()
    y[1:3, 2:5] = new
    return y


def normalised(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def channels(y, scale, bias):
    return y * scale[:, None, None] + bias[:, None, None]


def group_norm(x, scale, bias):
    groups = x.reshape(4, -1)
    y = channels(normalised(groups, 1).reshape(x.shape), scale, bias)
    return [y, groups.mean(1), (groups.var(1) + 1e-5) ** -0.5]


def batch_norm(x, scale, bias, mean, variance):
    batch = x.mean((0, 2, 3)), x.var((0, 2, 3), ddof=1)
    running = (0.9 * old + 0.1 * new for old, new in zip((mean, variance), batch, strict=True))
    return [channels(normalised(x, (0, 2, 3)), scale, bias), *running, *batch]


def lstm(x, weights, biases, state):
    (h, c), history = state, []
    for row in x:
        sums = np.concatenate([row, h], 1) @ weights + biases[:, None]
        forget, admit, _, show = 1 / (1 + np.exp(-sums))
        c = forget * c + admit * np.tanh(sums[2])
        history.append(h := show * np.tanh(c))
    return [np.array(history), c]


def one_label(scores):
    """The probability of the paths that spell one label: all but two blanks."""
    p = np.exp(scores[:, 0])
    return p[0, 1] * p[1].sum() + p[0, 0] * p[1, 1]


def tanh_gelu(x):
    return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def median(x):
    return [np.median(x, 1), np.argsort(x, 1)[:, 2]]


def linear_basis(points, *_):
    whole, part = np.divmod(points * 3, 1)
    return [np.hstack([1 - part, part]), np.hstack([whole, whole + 1]).astype("i4")]


# By method: its inputs, its other arguments, the reference, and how many inputs have a gradient.
CASES = {
    "atan2": ([X, Y], (), np.arctan2, 2),
    "batchnormalization": ([Z, GAIN, GAIN, GAIN, abs(GAIN)], (5,), batch_norm, 3),
    "bitwiseand": ([A, B], (), np.bitwise_and, 0),
    "bitwisenot": ([A], (), np.invert, 0),
    "bitwiseor": ([A, B], (), np.bitwise_or, 0),
    "bitwisexnor": ([A, B], (), lambda a, b: ~(a ^ b), 0),
    "bitwisexor": ([A, B], (), np.bitwise_xor, 0),
    "bucketize": ([X, np.sort(GAIN)], (), lambda x, edges: np.searchsorted(edges, x), 0),
    "ctcbeamsearchdecoder": (
        [LOG_P, ints(2, dtype="u4")],
        (),
        lambda p, _: [np.log([[one_label(p)]]), np.uint32([[1]]), np.uint32([[[1, 0]]])],
        0,
    ),
    "ctcloss": (
        [LOG_P, ints([1], dtype="u4"), ints(2, dtype="u4"), ints(1, dtype="u4")],
        (),
        lambda p, *_: -np.log(one_label(p)),
        1,
    ),
    "depthtospace": (
        [Z],
        (2, "CRD"),
        lambda x: x.reshape(2, 2, 2, 3, 5).transpose(0, 3, 1, 4, 2).reshape(2, 1, 6, 10),
        1,
    ),
    "detach": ([X], (), lambda x: x, 0),
    "dynamicadd": ([X, AT, PART], WINDOW, lambda x, _, s: windowed(x, x[1:, 2:] + s), 3),
    "dynamicslice": ([X, AT], WINDOW, lambda x, _: x[1:, 2:], 1),
    "dynamicupdate": ([X, AT, PART], WINDOW, lambda x, _, s: windowed(x, s), 3),
    "dynamiczero": ([X, AT], WINDOW, lambda x, _: windowed(x, 0), 1),
    "expm1": ([X], (), np.expm1, 1),
    "fmod": ([X, abs(Y) + 0.3], (), np.fmod, 1),
    "gelu": ([X], (), tanh_gelu, 1),
    "geluerf": ([X], (), lambda x: x / 2 * (1 + np.vectorize(math.erf)(x / math.sqrt(2))), 1),
    "groupedgather": (
        [X, ints([4, 0], [1, 1], [2, 3])],
        (1, 3),
        lambda x, index: np.take_along_axis(x, index, 1),
        1,
    ),
    "groupedscatterreduce": (
        [X, (Y > 0).astype("i4")],
        (2, 1, popart.ScatterReduction.Sum, 3),
        lambda x, index: np.einsum("gi,gik->gk", x, np.eye(2)[index]),
        1,
    ),
    "groupnormalization": ([Z, GAIN, GAIN], (2,), group_norm, 3),
    "identityloss": ([X], (), np.mean, 1),
    "incrementmod": ([A], (2, 4), lambda a: np.fmod(a + 2, 4), 0),
    "l1loss": ([X], (0.25, SUM), lambda x: abs(x).sum() / 4, 1),
    "log1p": ([abs(X)], (), np.log1p, 1),
    "lstm": ([normal(3, 2, 5), normal(4, 8, 3), normal(4, 3), normal(2, 2, 3)], (), lstm, 4),
    "nearbyint": ([X], (), np.rint, 1),
    "nllloss": ([abs(X) + 0.1, LABELS], (), lambda p, y: -np.log(p[range(3), y]).mean(), 1),
    "nop": ([X], (), lambda x: x, 0),
    "normalize_image": (
        [X.T.copy(), GAIN[:3].copy(), GAIN[1:].copy()],
        (0.5,),
        lambda x, offsets, scales: np.pad((x / 2 - offsets) * scales, [(0, 0), (0, 1)]),
        0,
    ),
    "printtensor": ([X], (), lambda x: x, 1),
    "reducemedian": ([X], ([1], 0), median, 1),
    "remainder": ([A, B], (), np.mod, 0),
    "reverse": ([X], ([1],), lambda x: x[:, ::-1], 1),
    "round": ([X], (), np.round, 1),
    "scale": ([X], (1.5,), lambda x: 1.5 * x, 1),
    "scaledadd": ([X, Y], (2.0, -0.5), lambda a, b: 2 * a - b / 2, 0),
    "scatterreduce": ([X, ints(3, 0, 3, 1, 0)], (4,), lambda x, index: x @ np.eye(4)[index], 1),
    "sequenceslice": (
        [X, Y, *(ints(n, dtype="u4") for n in (2, 1, 0))],
        (),
        lambda x, y, *_: np.vstack([x[1:], y[2:]]),
        0,
    ),
    "shapeddropout": ([X], ([3, 1], 0.0), lambda x: x, 1),
    "slice": ([X], ([4], [1], [1]), lambda x: x[:, 1:4], 1),
    "sort": ([X], (), lambda x: [np.sort(x), np.argsort(x)], 1),
    "splinebasis": ([np.float32([[0.1], [0.8]]), ints(4), np.uint8([1])], (1,), linear_basis, 0),
    "splineweighting": (
        [X, normal(4, 5, 2), PART.T.copy(), ints([0, 1], [3, 3], [2, 0])],
        (),
        lambda x, w, basis, index: np.einsum("es,ei,esio->eo", basis, x, w[index]),
        0,
    ),
    "subsample": ([X], ([2, 3],), lambda x: x[::2, ::3], 1),
    "swish": ([X], (), lambda x: x / (1 + np.exp(-x)), 1),
    "tensorremap": ([X], (), lambda x: x, 1),
}


def check(build, inputs, reference, differentiable):
    builder = popart.Builder()
    feed = {builder.addInputTensor(popart.TensorInfo(x)): x for x in inputs}
    as_list = lambda result: result if isinstance(result, list) else [result]
    wide = lambda feed: [x.astype("f8") if x.dtype == "f4" else x for x in feed.values()]
    varied = [name for name in list(feed)[:differentiable] if feed[name].dtype == "f4"]
    outputs, expect = as_list(build(builder, list(feed))), lambda x: as_list(reference(*wide(x)))
    check_op(builder, feed, outputs, expect, varied=varied, slopes=1e-3)


@pytest.mark.parametrize("method", CASES)
def test_values_types_and_gradients(method):
    inputs, arguments, reference, differentiable = CASES[method]
    build = lambda builder, ids: getattr(builder.aiGraphcore, method)(ids, *arguments)
    check(build, inputs, reference, differentiable)


def test_every_op_has_a_test():
    methods = {name for name in dir(popart.Builder().aiGraphcore) if not name.startswith("_")}
    own_tests = {name.removeprefix("test_") for name in globals()}
    assert methods - {"version"} <= CASES.keys() | own_tests


def test_reshape():
    check(lambda b, ids: b.aiGraphcore.reshape(ids[0], [5, -1]), [X], lambda x: x.reshape(5, 3), 1)


def test_init():
    zeros = lambda b, _: b.aiGraphcore.init([3, 2], popart.DataType.FLOAT16, popart.InitType.Zero)
    check(zeros, [], lambda: np.zeros((3, 2), "f2"), 0)


def test_multiconv():
    product = lambda x, w: np.einsum("nchw,oc->nohw", x, w[..., 0, 0])
    build = lambda b, ids: b.aiGraphcore.multiconv([ids, ids], strides=[[1, 1], [2, 2]])
    check(build, [Z, normal(3, 4, 1, 1)], lambda x, w: [y := product(x, w), y[..., ::2, ::2]], 2)


def exponential(builder):
    inner = builder.createSubgraphBuilder()
    inner.addOutputTensor(inner.aiOnnx.exp([inner.addUntypedInputTensor()]))
    return inner


def test_call():
    check(lambda b, ids: b.aiGraphcore.call(ids, 1, exponential(b)), [X], np.exp, 1)


def test_packedDataBlock():
    build = lambda b, ids: b.aiGraphcore.packedDataBlock(ids, [2], 3, 1, exponential(b))
    places = [ints(*pair, dtype="u4") for pair in ([0, 1], [1, 2], [2, 0], [1, 2])]
    check(build, [X, *places], lambda x, *_: np.exp(x[[1, 2, 0]]), 1)


def test_copyvarupdate():
    builder = popart.Builder()
    w, x = builder.addInitializedInputTensor(X), builder.addInputTensor(popart.TensorInfo(Y))
    y = builder.aiGraphcore.copyvarupdate([w, builder.aiOnnx.add([w, x])])
    session = prepared(builder, [y], batches=2, constantWeights=False)
    assert_allclose(run(session, {x: np.stack([Y, Y])})[y], [X + Y, X + Y + Y])
    assert_allclose(read(session, w), X + Y + Y)


def test_abort():
    builder = popart.Builder()
    x = builder.addInputTensor("FLOAT", [])
    builder.aiGraphcore.abort([x])
    session = prepared(builder, [y := builder.aiOnnx.exp([x])])
    assert run(session, {x: np.float32([0])})[y] == 1
    with pytest.raises(popart.poplar_runtime_error, match=r"^Abort Program"):
        run(session, {x: np.float32([2])})


def collective(method, **settings):
    builder = popart.Builder()
    x = builder.addInputTensor("FLOAT", [3, 5])
    y = getattr(builder.aiGraphcore, method)([x], **settings)
    return run(prepared(builder, [y], replicas=4), {x: Z[0]})[y]


def test_replicatedallreduce():
    pairs = popart.CommGroup(popart.CommGroupType.Orthogonal, 2)
    expected = Z[0] + Z[0, [2, 3, 0, 1]]
    assert_allclose(collective("replicatedallreduce", commGroup=pairs), expected)


def test_replicatedreducescatter():
    expected = np.append(Z[0].sum(0), 0).reshape(4, 4)
    assert_allclose(collective("replicatedreducescatter"), expected, 1e-5)


@pytest.mark.parametrize("op", ["detach", "nop"])
def test_weights_behind_an_op_without_a_gradient_stay(op):
    builder = popart.Builder()
    w, v = map(builder.addInitializedInputTensor, (X, Y))
    y = builder.aiOnnx.mul([getattr(builder.aiGraphcore, op)([w]), v])
    loss = builder.aiGraphcore.identityloss([y], SUM)
    session = prepared(builder, [GRADIENT + v], loss, popart.ConstSGD(0.1, weight_decay=0.5))
    assert_array_equal(run(session, {})[GRADIENT + v], X)
    assert_array_equal(read(session, w), X)
