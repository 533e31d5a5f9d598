import numpy as np
import pytest
from compiling import call
from numpy.lib.stride_tricks import sliding_window_view

from benday.dialects import functions as f
from benday.dialects.tensor import constant
from benday.passes.graph import winograd_cost
from benday.support.plan import Plan


def convolve(x, w, pads):
    padded = np.pad(x.astype("f8"), [(0, 0), *zip(*pads, strict=True), (0, 0)])
    return np.einsum(
        "nhwcij,ijco->nhwo", sliding_window_view(padded, (3, 3), (1, 2)), w, optimize=True
    )


def layer(pads):
    def function(x, w, bias):
        geometry = {"strides": (1, 1), "dilations": (1, 1), "before": pads[0], "after": pads[1]}
        return f.relu(f.convolve(x.unsqueeze(3), w.unsqueeze(2), **geometry).squeeze(3) + bias)

    return function


@pytest.mark.parametrize(
    "shape, outputs, pads, side, tiles",
    [
        ((2, 23, 31, 19), 21, ((1, 1), (1, 1)), 4, 3),
        ((1, 30, 26, 32), 150, ((0, 2), (1, 0)), 4, 2),
        ((1, 13, 14, 70), 128, ((1, 1), (1, 1)), 2, 2),
        ((1, 10, 9, 48), 33, ((1, 1), (1, 1)), 2, 1),
    ],
)
def test_it_matches_the_direct_sum(shape, outputs, pads, side, tiles, target, kernels, monkeypatch):
    monkeypatch.setattr(winograd_cost, "FEWEST_PRODUCTS", 0)
    random = np.random.default_rng(0)
    x, w, bias = (
        random.normal(size=s).astype("f4") for s in (shape, (3, 3, shape[-1], outputs), outputs)
    )
    (y,) = call(layer(pads), {"x": x}, {"w": w, "bias": bias}, target=target, tiles=tiles)
    assert [op.side.data for op in kernels if op.name == "tile.winograd"] == [side]
    expected = np.maximum(convolve(x, w, pads) + bias, 0)
    assert np.abs(y - expected).max() < 5e-6 * expected.max()


def test_exact_turns_it_off(kernels):
    arrays = {
        "x": np.ones((1, 40, 40, 48), "f4"),
        "w": np.ones((3, 3, 48, 48), "f4"),
        "bias": np.float32(0),
    }
    for exact, name in (False, "tile.winograd"), (True, "tile.contract"):
        call(layer(((1, 1), (1, 1))), arrays, plan=Plan(exact=exact))
        assert kernels[-1].name == name


@pytest.mark.parametrize(
    "shape, outputs, pads, side, tiles, channels_first",
    [
        ((3, 23, 31, 19), 21, ((1, 1), (1, 1)), 4, 3, False),
        ((2, 30, 26, 33), 150, ((0, 2), (1, 0)), 4, 2, True),
        ((9, 15, 16, 70), 128, ((1, 1), (1, 1)), 4, 4, False),
        ((9, 10, 10, 67), 53, ((1, 1), (1, 1)), 2, 1, False),
    ],
)
def test_gradients_match_the_direct_sums(
    shape, outputs, pads, side, tiles, channels_first, target, kernels, monkeypatch
):
    def function(x, w, dy):
        x, dy = (z.transpose([0, 2, 3, 1]) if channels_first else z for z in (x, dy))
        geometry = {"strides": (1, 1), "dilations": (1, 1), "before": pads[0], "after": pads[1]}
        y = f.convolve(x.unsqueeze(3), w.unsqueeze(2), **geometry).squeeze(3)
        return f.gradients((y * dy).sum(), [w], constant(1, "f4"))

    monkeypatch.setattr(winograd_cost, "FEWEST_PRODUCTS", 0)
    random = np.random.default_rng(0)
    x, w = (random.normal(size=s).astype("f4") for s in (shape, (3, 3, shape[-1], outputs)))
    padded = np.pad(x.astype("f8"), [(0, 0), *zip(*pads, strict=True), (0, 0)])
    windows = sliding_window_view(padded, (3, 3), (1, 2))
    dy = random.normal(size=(*windows.shape[:3], outputs)).astype("f4")
    expected = np.einsum("nhwcij,nhwo->ijco", windows, dy, optimize=True)
    if channels_first:
        x, dy = x.transpose(0, 3, 1, 2), dy.transpose(0, 3, 1, 2)
    (dw,) = call(function, {"x": x, "w": w, "dy": dy}, target=target, tiles=tiles)
    assert [op.side.data for op in kernels if op.name == "tile.winograd_gradient"] == [side]
    assert np.abs(dw - expected).max() < 5e-6 * expected.max()


def test_a_long_sum_is_about_as_accurate_as_the_direct_one(kernels):
    def function(x, w, dy):
        geometry = {"strides": (1, 1), "dilations": (1, 1), "before": (0, 0), "after": (0, 0)}
        y = f.convolve(x.unsqueeze(3), w.unsqueeze(2), **geometry).squeeze(3)
        return f.gradients((y * dy).sum(), [w], constant(1, "f4"))

    random = np.random.default_rng(0)
    shapes = {"x": (31, 59, 59, 16), "w": (3, 3, 16, 16), "dy": (31, 57, 57, 16)}
    arrays = {name: random.normal(size=shape).astype("f4") for name, shape in shapes.items()}
    windows = sliding_window_view(arrays["x"].astype("f8"), (3, 3), (1, 2))
    expected = np.einsum("nhwcij,nhwo->ijco", windows, arrays["dy"], optimize=True)
    direct, fast = (call(function, arrays, plan=Plan(exact=exact))[0] for exact in (True, False))
    assert "tile.winograd_gradient" in [op.name for op in kernels]
    assert np.linalg.norm(fast - expected) < 2 * np.linalg.norm(direct - expected)
