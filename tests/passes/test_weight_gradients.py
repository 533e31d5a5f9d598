"""Gradients of filters and recurrent weights, at sizes that take schedules of their own."""

from functools import reduce

import numpy as np
import pytest
from compiling import call
from numpy.lib.stride_tricks import sliding_window_view

from benday.dialects import functions as f
from benday.dialects import tile
from benday.dialects.control_flow import for_loop
from benday.dialects.tensor import constant
from benday.support.plan import Plan


def updated(shape, outputs, taps, groups, kernels, **settings):
    """Images and filters lie as they do in ONNX. Returns the kernel with the most points."""
    random, channels = np.random.default_rng(0), shape[1] // groups
    x = random.normal(size=shape).astype("f4")
    w = random.normal(size=(groups, outputs // groups, channels, taps, taps)).astype("f4")
    grouped = x.astype("f8").reshape(shape[0], groups, channels, *shape[2:])
    windows = sliding_window_view(grouped, (taps, taps), (3, 4))
    dy = random.normal(size=(shape[0], *windows.shape[3:5], *w.shape[:2])).astype("f4")

    def function(x, w, dy):
        images = x.reshape(grouped.shape).transpose([0, 3, 4, 1, 2])
        geometry = {"strides": (1, 1), "dilations": (1, 1), "before": (0, 0), "after": (0, 0)}
        y = f.convolve(images, w.transpose([3, 4, 0, 2, 1]), **geometry)
        return w - 0.5 * f.gradients((y * dy).sum(), [w], constant(1, "f4"))[0]

    (found,) = call(function, {"x": x, "w": w, "dy": dy}, plan=Plan(exact=True), **settings)
    expected = w - 0.5 * np.einsum("ngchwij,nhwgo->gocij", windows, dy, optimize=True)
    assert np.abs(found - expected).max() < 1e-5 * expected.max()
    return max(kernels, key=lambda op: op.points)


@pytest.mark.parametrize("taps", [1, 3])
def test_a_product_writes_whole_vectors(taps, target, kernels):
    product = updated((2, 131, 7, 6), 133, taps, 1, kernels, target=target, tiles=2)
    assert all(tile.strided(view).strides[-1] in (0, 1) for view in product.views[2:])


def test_large_images_are_cut_into_blocks_of_full_tiles(target, kernels):
    product = updated((3, 13, 91, 103), 21, 3, 1, kernels, target=target)
    assert product.schedule.rows > 3 and tile.strided(product.views[0]).shape[-3] == 89


def test_depthwise_taps_share_each_row(target, kernels):
    loop = updated((3, 37, 41, 45), 37, 3, 37, kernels, target=target, tiles=2)
    assert [tile.strided(loop.views[0]).shape[axis] for axis in loop.inner.data] == [43]


@pytest.mark.parametrize("reverse", [False, True])
def test_a_recurrent_weight_gets_one_product_for_all_steps(reverse, kernels):
    random = np.random.default_rng(0)
    xs, w, b = (random.normal(0, 0.3, shape) for shape in ((5, 2, 13), (13, 13), (13,)))

    def function(xs, w, b):
        step = lambda h, x: [f.tanh(h @ w + b + x)]
        (h,) = for_loop(5, [xs[0]], [xs], step, reverse=reverse)
        return f.gradients(h.sum(), [xs, w, b], constant(1, "f8"))

    def loss(xs, w, b):
        return reduce(lambda h, x: np.tanh(h @ w + b + x), xs[:: 1 - 2 * reverse], xs[0]).sum()

    arrays = {"xs": xs, "w": w, "b": b}
    for (name, x), gradient in zip(arrays.items(), call(function, arrays), strict=True):
        nudge = 1e-6 * random.normal(size=x.shape)
        change = loss(**arrays | {name: x + nudge}) - loss(**arrays | {name: x - nudge})
        np.testing.assert_allclose((gradient * nudge).sum(), change / 2, rtol=1e-6)
    assert [op.points for op in kernels if op.name == "tile.contract"] == [5 * 2 * 13 * 13]
