import numpy as np
import pytest
from compiling import call, compile_graph, graph_of, interpret_graph

from benday.dialects import functions as f
from benday.dialects.tensor import constant, where

LOWEST = np.finfo("f4").min


def attend(q, k, v, dy, bias=None, guard=False):
    """Spelled out, on [batch, position, head, feature], with the gradients of q, k and v."""
    scores = q.swap_axes(1, 2) @ k.transpose([0, 2, 3, 1]) / 3
    weights = f.softmax(scores if bias is None else scores + bias, -1)
    weights = where(f.is_nan(weights), 0, weights) if guard else weights
    y = (weights @ v.swap_axes(1, 2)).swap_axes(1, 2)
    return [y, *f.gradients((y * dy).sum(), [q, k, v], constant(1, "f4"))]


def operands(m, n, d, e, heads=3, key_heads=3):
    random = np.random.default_rng(m)
    shapes = {
        "q": (2, m, heads, d),
        "k": (2, n, key_heads, d),
        "v": (2, n, key_heads, e),
        "dy": (2, m, heads, e),
    }
    return {name: random.normal(size=shape).astype("f4") for name, shape in shapes.items()}


def compare(function, arrays, kernels, **settings):
    expected = interpret_graph(graph_of(function, arrays), lambda: arrays)
    found = call(function, arrays, **settings)
    assert [op.backward.data for op in kernels if op.name == "tile.attention"] == [False, True]
    for number, y in enumerate(found):
        np.testing.assert_allclose(y, expected[f"y{number}"], rtol=1e-4, atol=2e-5)
    return found


MASKS = {
    "none": lambda i, j: None,
    "causal": lambda i, j: np.where(j <= i + 5, 0, -np.inf),
    "window": lambda i, j: np.where(abs(j - i) < 9, 0.1 * (i - j), LOWEST),
    "padding": lambda i, j: np.where(j < np.array([40, 7]).reshape(2, 1, 1, 1), 0, LOWEST),
    "a row with no key": lambda i, j: np.where((j < 20) & (i != 11), 0, LOWEST),
}


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("m, n, d, e", [(83, 141, 19, 70), (40, 64, 32, 16)])
def test_values_and_gradients(mask, m, n, d, e, targets, kernels):
    arrays, number = operands(m, n, d, e), list(MASKS).index(mask)
    if (bias := MASKS[mask](*np.ogrid[:m, :n])) is not None:
        arrays["bias"] = bias.astype("f4")
    found = compare(attend, arrays, kernels, target=targets[number % 3], tiles=1 + (number + m) % 3)
    assert all(np.isfinite(y).all() for y in found)


def test_heads_may_share_keys(kernels):
    compare(attend, operands(9, 17, 5, 3, key_heads=1), kernels)


def test_a_fully_masked_row_is_nan_unless_the_model_guards_it(kernels):
    i, j = np.ogrid[:21, :37]
    arrays = operands(21, 37, 8, 8) | {"bias": np.where((j < i) & (i > 2), 0, -np.inf).astype("f4")}
    guarded = compare(lambda **x: attend(**x, guard=True), arrays, kernels)
    assert all(np.isfinite(y).all() for y in guarded) and not guarded[0][:, :3].any()
    y = call(attend, arrays)[0]
    assert np.isnan(y[:, :3]).all() and np.isfinite(y[:, 3:]).all()


def test_a_trained_bias_gets_its_gradient(kernels):
    def function(q, k, v, dy, bias):
        y = f.softmax(q @ k.swap_axes(-1, -2) + bias, -1) @ v
        return f.gradients((y * y * dy).sum(), [q, bias], constant(1, "f4"))

    arrays = {name: x.swapaxes(1, 2).copy() / 2 for name, x in operands(11, 19, 4, 6).items()}
    compare(
        function,
        arrays | {"bias": np.linspace(-1, 1, 11 * 19, dtype="f4").reshape(11, 19)},
        kernels,
    )


def test_the_scores_are_never_stored():
    arrays = operands(2048, 2048, 8, 8, heads=1, key_heads=1)
    assert compile_graph(graph_of(attend, arrays)).arena < 2048 * 2048 * 4 // 4


@pytest.mark.parametrize("fill", [-np.inf, LOWEST])
def test_a_selection_is_a_mask_too(fill, kernels):
    def function(q, k, v, keep):
        return f.softmax(where(keep, q @ k.swap_axes(-1, -2), float(fill)), -1) @ v

    arrays = {name: operands(21, 37, 8, 5)[name].swapaxes(1, 2).copy() for name in "qkv"}
    arrays["keep"] = np.tri(21, 37, -1, dtype=bool)
    expected = interpret_graph(graph_of(function, arrays), lambda: arrays)["y0"]
    np.testing.assert_allclose(call(function, arrays)[0], expected, rtol=1e-4, atol=2e-5)
    assert kernels[-1].name == "tile.attention"


def test_a_selected_out_key_may_hold_anything():
    arrays = {name: operands(21, 37, 8, 5)[name].swapaxes(1, 2).copy() for name in "qkv"}
    attend = lambda q, k, v, keep: f.softmax(where(keep, q @ k.swap_axes(-1, -2), -np.inf), -1) @ v
    (expected,) = call(attend, arrays | {"keep": np.arange(37) != 3})
    arrays["k"][:, :, 3] = np.nan
    np.testing.assert_array_equal(call(attend, arrays | {"keep": np.arange(37) != 3})[0], expected)
