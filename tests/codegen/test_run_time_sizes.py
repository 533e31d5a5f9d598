"""Each kernel is compiled once, and then runs at many sizes against plain NumPy in float64."""

import itertools

import numpy as np
import pytest
from any_size import AnySizeFunction
from compiling import graph_of, interpret_graph
from numpy.lib.stride_tricks import sliding_window_view

from benday.dialects import functions as f
from benday.dialects import scope
from benday.dialects.control_flow import for_loop
from benday.dialects.tensor import constant
from benday.passes.graph import winograd_cost
from benday.support.dims import minimum, symbol

batch, m, n, k, height, width = map(symbol, ["batch", "m", "n", "k", "height", "width"])
ONE = constant(1, "f4")


def assert_close(found, expected, tolerance=1e-5):
    for number, (y, wanted) in enumerate(zip(found, expected, strict=True)):
        assert y.shape == wanted.shape
        bound = tolerance * np.abs(wanted).max(initial=1)
        np.testing.assert_allclose(y, wanted, 0, bound, equal_nan=False, err_msg=f"y{number}")


def wide(arrays):
    return {name: x.astype("f8") for name, x in arrays.items()}


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("f4")


def names_of(kernels):
    return [op.name for op in kernels]


def attend(q, k, v, dy, bias=None):
    """On [batch, position, head, feature], with the gradients of q, k and v."""
    scores = q.swap_axes(1, 2) @ k.transpose([0, 2, 3, 1]) / 3
    y = (f.softmax(scores if bias is None else scores + bias, -1) @ v.swap_axes(1, 2)).swap_axes(
        1, 2
    )
    return [y, *f.gradients((y * dy).sum(), [q, k, v], ONE)]


def attended(q, k, v, dy, bias=0):
    scores = np.einsum("bmhd,bnhd->bhmn", q, k) / 3 + bias
    weights = np.exp(scores - scores.max(-1, keepdims=True, initial=-np.inf))
    weights /= weights.sum(-1, keepdims=True)
    d_weights = np.einsum("bmhe,bnhe->bhmn", dy, v)
    d_scores = weights * (d_weights - (weights * d_weights).sum(-1, keepdims=True)) / 3
    return [
        np.einsum("bhmn,bnhe->bmhe", weights, v),
        np.einsum("bhmn,bnhd->bmhd", d_scores, k),
        np.einsum("bhmn,bmhd->bnhd", d_scores, q),
        np.einsum("bhmn,bmhe->bnhe", weights, dy),
    ]


MASKS = {
    "none": None,
    "causal": ((m, n), lambda i, j: j <= i + max(j.size - i.size, 0)),
    "padding": ((batch, 1, 1, n), lambda b, _, __, j: j <= j.size // (b + 2)),
}
ATTENTION_SIZES = [
    *[(1, 1, 1), (2, 1, 700), (1, 1, 17), (3, 5, 1), (1, 2, 3), (2, 83, 141), (1, 7, 1100)],
    *[(1, 37, 64), (1, 36, 65), (1, 150, 15), (0, 4, 9), (2, 0, 9), (0, 0, 0)],
]


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("d, e", [(19, 70), (32, 16)])
def test_attention_and_its_gradients(mask, d, e, targets, kernels):
    shapes = {"q": (m, 3, d), "k": (n, 3, d), "v": (n, 3, e), "dy": (m, 3, e)}
    shapes = {name: (batch, *shape) for name, shape in shapes.items()}
    if MASKS[mask]:
        shapes["bias"], keeps = MASKS[mask]
    number = list(MASKS).index(mask)
    settings = {"target": targets[number], "tiles": 1 + (number + d) % 3}
    program = AnySizeFunction(attend, shapes, {"batch": 2, "m": 9, "n": 12}, **settings)
    assert names_of(kernels).count("tile.attention") == 2
    for sizes in (dict(zip(["batch", "m", "n"], x, strict=True)) for x in ATTENTION_SIZES):
        arrays = program.sample(**sizes)
        if (bias := arrays.get("bias")) is not None:
            bias[
                ~np.broadcast_to(keeps(*np.indices(bias.shape, sparse=True)), bias.shape)
            ] = -np.inf
        assert_close(program(arrays, **sizes), attended(**wide(arrays)))


def convolve(x, w, pads):
    geometry = {"strides": (1, 1), "dilations": (1, 1), "before": pads[0], "after": pads[1]}
    return f.convolve(x.unsqueeze(3), w.unsqueeze(2), **geometry).squeeze(3)


def windows(x, pads):
    """One more row and column, whose windows are dropped, let an image be empty."""
    padded = np.pad(
        x, [(0, 0), *((low, high + 1) for low, high in zip(*pads, strict=True)), (0, 0)]
    )
    return sliding_window_view(padded, (3, 3), (1, 2))[:, :-1, :-1]


IMAGES = [
    dict(zip(["batch", "height", "width"], sizes, strict=True))
    for sizes in [
        *[(1, 1, 1), (3, 1, 1), (1, 1, 30), (2, 21, 1), (1, 4, 4), (1, 5, 3), (2, 23, 31)],
        *[(9, 8, 6), (1, 50, 47), (0, 5, 5), (2, 0, 5), (2, 5, 0)],
    ]
]
SAME = (1, 1), (1, 1)


@pytest.mark.parametrize(
    "inputs, outputs, pads, tiles", [(19, 21, SAME, 3), (32, 150, ((0, 2), (2, 0)), 2)]
)
def test_winograd(inputs, outputs, pads, tiles, target, kernels):
    weights = {"w": normal(3, 3, inputs, outputs), "bias": normal(outputs)}
    layer = lambda x, w, bias: f.relu(convolve(x, w, pads) + bias)
    shapes = {"x": (batch, height, width, inputs)}
    program = AnySizeFunction(layer, shapes, IMAGES[6], weights, target=target, tiles=tiles)
    assert "tile.winograd" in names_of(kernels)
    for sizes in IMAGES:
        arrays = program.sample(**sizes)
        y = np.einsum(
            "nhwcij,ijco->nhwo", windows(wide(arrays)["x"], pads), weights["w"], optimize=True
        )
        assert_close(program(arrays, **sizes), [np.maximum(y + weights["bias"], 0)])


@pytest.mark.parametrize("inputs, outputs, tiles", [(19, 21, 3), (33, 70, 2)])
@pytest.mark.parametrize("is_direct", [False, True])
def test_the_gradients_of_a_convolution(
    inputs, outputs, tiles, is_direct, target, kernels, monkeypatch
):
    if is_direct:
        monkeypatch.setattr(winograd_cost, "FEWEST_CHANNELS", 1000)
    function = lambda x, w, dy: f.gradients((convolve(x, w, SAME) * dy).sum(), [x, w], ONE)
    shapes = {"x": (batch, height, width, inputs), "dy": (batch, height, width, outputs)}
    shapes["w"] = 3, 3, inputs, outputs
    program = AnySizeFunction(function, shapes, IMAGES[6], target=target, tiles=tiles)
    assert ("tile.winograd_gradient" in names_of(kernels)) != is_direct
    for sizes in IMAGES:
        x, dy, w = wide(arrays := program.sample(**sizes)).values()
        dx = np.einsum("nhwoij,ijco->nhwc", windows(dy, SAME), w[::-1, ::-1], optimize=True)
        dw = np.einsum("nhwcij,nhwo->ijco", windows(x, SAME), dy, optimize=True)
        assert_close(program(arrays, **sizes), [dx, dw])


@pytest.mark.parametrize("depth, columns, tiles", [(384, 200, 2), (1100, 67, 3), (70, 5, 1)])
def test_any_number_of_rows_times_packed_weights(depth, columns, tiles, target, kernels):
    weights = {"w": normal(depth, columns), "bias": normal(columns)}
    layer = lambda x, w, bias: f.relu(x @ w + bias)
    program = AnySizeFunction(
        layer, {"x": (m, depth)}, {"m": 9}, weights, target=target, tiles=tiles
    )
    assert [bool(op.packed.data) for op in kernels if op.name == "tile.contract"] == [True]
    for rows in *range(41), 127, 128, 129, 300, 777:
        arrays = program.sample(m=rows)
        y = wide(arrays)["x"] @ weights["w"] + weights["bias"]
        assert_close(program(arrays, m=rows), [np.maximum(y, 0)])


@pytest.mark.parametrize("inputs, outputs, tiles", [(131, 70, 2), (7, 33, 3)])
def test_a_weight_gradient_of_any_depth(inputs, outputs, tiles, target):
    function = lambda x, dy, w: w - 0.5 * f.gradients((x @ w * dy).sum(), [w], ONE)[0]
    shapes = {"x": (batch, m, inputs), "dy": (batch, m, outputs), "w": (inputs, outputs)}
    program = AnySizeFunction(function, shapes, {"batch": 2, "m": 9}, target=target, tiles=tiles)
    for rows, length in (0, 3), (3, 0), (1, 1), (5, 13), (1, 4097), (8, 1200), (3000, 1):
        x, dy, w = wide(arrays := program.sample(batch=rows, m=length)).values()
        expected = w - 0.5 * np.tensordot(x, dy, [(0, 1), (0, 1)])
        assert_close(program(arrays, batch=rows, m=length), [expected])


@pytest.mark.parametrize("left, right", [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_a_product_of_which_no_size_is_known(left, right, target):
    """Either operand may lie transposed."""
    turned = lambda x, is_turned: x.transpose([0, 2, 1]) if is_turned else x
    function = lambda a, b: turned(a, left) @ turned(b, right) + 1
    shapes = {"a": (batch, *(m, k)[:: 1 - 2 * left]), "b": (batch, *(k, n)[:: 1 - 2 * right])}
    example = dict.fromkeys(["batch", "m", "k", "n"], 3)
    program = AnySizeFunction(function, shapes, example, target=target, tiles=1 + left + right)
    cases = [*itertools.product([0, 1, 3], [0, 1, 13], [0, 1, 9], [0, 1, 17])]
    for case in *cases, (2, 150, 700, 131), (1, 7, 5000, 64), (1, 300, 3, 1000):
        sizes = dict(zip(example, case, strict=True))
        arrays = program.sample(**sizes)
        assert_close(program(arrays, **sizes), [function(**wide(arrays))])


@pytest.mark.parametrize("is_packed", [False, True])
def test_half_partials_are_rounded_after_every_sixteen_products(is_packed, target):
    """Small integers make the products exact, so the roundings alone decide the bits."""

    def function(x, w):
        with scope.changed(partials="half"):
            return x @ w

    random = np.random.default_rng(0)
    integers = lambda *shape: random.integers(0, 16, shape).astype("f4")
    weights = {"w": integers(200, 37)} if is_packed else {}
    shapes = {"x": (m, 200)} if is_packed else {"x": (m, k), "w": (k, 37)}
    program = AnySizeFunction(function, shapes, {"m": 5, "k": 9}, weights, target=target, tiles=2)
    for rows, depth in (1, 1), (0, 5), (5, 0), (2, 16), (3, 17), (9, 200), (40, 333):
        depth = 200 if is_packed else depth
        arrays = {"x": integers(rows, depth)} | ({} if is_packed else {"w": integers(depth, 37)})
        (x, w), expected = (arrays | weights).values(), np.zeros((rows, 37), "f4")
        for start in range(0, depth, 16):
            expected += x[:, start : start + 16] @ w[start : start + 16]
            expected = expected.astype("f2").astype("f4")
        np.testing.assert_array_equal(program(arrays, m=rows, k=depth)[0], expected, strict=True)


def assert_as_at_fixed_sizes(function, shapes, cases, **settings):
    """Compiles for the last case. The oracle is the interpreter, on a graph of plain integers."""
    program = AnySizeFunction(function, shapes, cases[-1], **settings)
    for sizes in cases:
        arrays = program.sample(**sizes)
        expected = interpret_graph(graph_of(function, arrays), lambda arrays=arrays: arrays)
        assert_close(program(arrays, **sizes), expected.values())


def with_gradients(function):
    def both(**inputs):
        y = function(**inputs)
        return [y, *f.gradients(f.sin(y).sum(), list(inputs.values()), ONE)]

    return both


def grid(**axes):
    return [dict(zip(axes, sizes, strict=True)) for sizes in itertools.product(*axes.values())]


@pytest.mark.parametrize(
    "taps, stride, dilation, spread",
    [
        (3, 2, 1, 1),
        (3, 2, 2, 1),
        (1, 3, 1, 1),
        (4, 1, 1, 2),
        (2, 1, 2, 3),
        (16, 1, 1, 8),
        (3, 2, 1, 3),
    ],
)
@pytest.mark.parametrize("groups", [1, 5])
def test_strided_and_transposed_convolutions(taps, stride, dilation, spread, groups):
    reach = (taps - 1) * dilation
    geometry = {"strides": [stride], "dilations": [dilation], "spread": [spread]}
    layer = lambda x, w: f.convolve(
        x, w, before=[reach // 2], after=[reach - reach // 2], **geometry
    )
    channels = (3, 7) if groups == 1 else (1, 1)
    shapes = {"x": (batch, n, groups, channels[0]), "w": (taps, groups, *channels)}
    cases = grid(batch=[0, 2], n=[1, 2, 3, 4, 5, 6, 7, 41])
    assert_as_at_fixed_sizes(with_gradients(layer), shapes, cases, tiles=2)


def test_rows_that_are_typically_none():
    """With the typical batch of one, the schedule sees no rows at all."""
    layer = lambda x, w: x[1:, :16] @ w
    shapes = {"x": (batch, 17, 5), "w": (5, 20)}
    assert_as_at_fixed_sizes(layer, shapes, grid(batch=[1, 2, 9]), tiles=2)


def test_attention_with_shared_keys_any_heads_and_a_trained_bias():
    layer = lambda q, k, v, bias: f.softmax(q @ k.swap_axes(-1, -2) / 3 + bias, -1) @ v
    shapes = {"q": (batch, k, m, 8), "k": (batch, 1, n, 8), "v": (batch, 1, n, 5), "bias": (m, n)}
    cases = grid(batch=[1, 2], k=[0, 1, 3], m=[1, 11], n=[1, 19])
    assert_as_at_fixed_sizes(with_gradients(layer), shapes, cases, tiles=2)


def test_attention_over_any_number_of_features():
    layer = lambda q, k, v: f.softmax(q @ k.swap_axes(-1, -2) / 3, -1) @ v
    shapes = {"q": (2, m, k), "k": (2, n, k), "v": (2, n, width)}
    cases = grid(m=[1, 11], n=[1, 19], k=[0, 1, 17], width=[0, 1, 9])
    assert_as_at_fixed_sizes(with_gradients(layer), shapes, cases)


@pytest.mark.parametrize("axis", [0, 1])
def test_the_first_few_of_a_sort(axis):
    def function(x):
        first = minimum(x.shape[axis], 3)
        return [f.argsort(x, axis, descending=True, first=first), f.argsort(x, axis)]

    cases = grid(m=[0, 1, 2, 70], n=[0, 1, 5, 300])
    assert_as_at_fixed_sizes(function, {"x": (m, n)}, cases, tiles=3)


@pytest.mark.parametrize("reverse", [False, True])
def test_a_recurrence_over_any_number_of_steps(reverse, target):
    def function(xs, h, w):
        step = lambda h, x: 2 * [f.tanh(h @ w / 4 + x)]
        last, states = for_loop(xs.shape[0], [h], [xs], step, reverse=reverse)
        return states.sum(0) + last

    shapes = {"xs": (n, batch, 13), "h": (batch, 13), "w": (13, 13)}
    cases = grid(n=[0, 1, 2, 32, 33, 70], batch=[0, 1, 5])
    assert_as_at_fixed_sizes(with_gradients(function), shapes, cases, target=target, tiles=2)


@pytest.mark.parametrize("axes", [[0], [1], [0, 1]])
def test_long_reductions(axes, target):
    function = lambda x: [x.sum(axes), f.relu(x.max(axes)), f.normalize(x, axes, 0.1)]
    cases = [*grid(m=[0, 1, 3, 1100], n=[0, 1, 17]), *grid(m=[1, 2], n=[70_001])]
    assert_as_at_fixed_sizes(function, {"x": (m, n)}, cases, target=target, tiles=3)
