"""Kernels at numbers of tiles that divide none of their sizes."""

import math
from itertools import pairwise

import numpy as np
import pytest
from compiling import call, graph_of, interpret_graph

from benday.codegen.targets import find_target
from benday.dialects import functions as f
from benday.dialects.tensor import constant
from benday.passes.graph import winograd_cost
from benday.passes.parts import contraction_parts

pytestmark = pytest.mark.parametrize("tiles", [5, 7, 48])
NARROW = find_target("baseline" if find_target(None).is_x86 else "neon")
"""On every machine its vectors have four lanes, which the sizes below are chosen for."""


def compare(function, tiles, **shapes):
    """With the interpreter, which is given the same numbers as float64."""
    random = np.random.default_rng(0)
    arrays = {name: random.normal(size=shape).astype("f4") for name, shape in shapes.items()}
    exact = {name: x.astype("f8") for name, x in arrays.items()}
    expected = interpret_graph(graph_of(function, exact), lambda: exact)
    for number, y in enumerate(call(function, arrays, target=NARROW, tiles=tiles)):
        wanted = expected[f"y{number}"]
        assert np.abs(y - wanted).max() < 5e-6 * np.abs(wanted).max()


def only(kernels, name):
    (op,) = (op for op in kernels if op.name == name)
    return op


def test_a_product_is_cut_in_several_directions(tiles, kernels):
    compare(lambda a, b: f.relu(a @ b), tiles, a=(2, 17, 29), b=(2, 29, 43))
    parts = only(kernels, "tile.contract").schedule.parts
    assert 0.75 * tiles <= math.prod(parts) <= tiles


def test_more_tiles_never_get_larger_parts_of_a_large_product(tiles):
    def largest(tiles):
        _, rows, columns = contraction_parts(1, 11, 12, 66_000, 72_000, tiles)
        return math.ceil(11 / rows) * math.ceil(12 / columns)

    assert all(a >= b for a, b in pairwise(map(largest, range(1, tiles + 1))))


def test_a_long_depth_is_split_though_the_tiles_do_not_divide_it(tiles, kernels):
    compare(
        lambda x, dy: x.swap_axes(0, 1) @ dy, tiles, x=(2 * 17 * 131, 13), dy=(2 * 17 * 131, 19)
    )
    product = only(kernels, "tile.contract")
    assert product.axes.data.batch == 1 and product.layouts[0].shape[0] == 34


def test_a_few_long_sums_are_shared_by_rows(tiles, kernels):
    compare(lambda x: x - x.sum(0) / 1031, tiles, x=(1031, 13))
    assert any(op.schedule.split_axis in op.inner.data for op in kernels)


def test_sums_of_columns_take_narrower_vectors_to_go_round(tiles, kernels):
    compare(lambda x: x.sum(0), tiles, x=(23, 8 * tiles - 3))
    assert only(kernels, "tile.loop").schedule.lanes == 8


def test_attention_has_smaller_blocks_for_more_tiles(tiles, kernels):
    def attend(q, k, v):
        return f.softmax(q @ k.swap_axes(-1, -2) / 3, -1) @ v

    random = np.random.default_rng(0)
    shapes = (2, 37, 19), (2, 41, 19), (2, 41, 11)
    q, k, v = (random.normal(size=shape).astype("f4") for shape in shapes)
    (y,) = call(attend, {"q": q, "k": k, "v": v}, target=NARROW, tiles=tiles)
    weights = np.exp(q.astype("f8") @ k.swapaxes(-1, -2) / 3)
    expected = weights / weights.sum(-1, keepdims=True) @ v
    assert np.abs(y - expected).max() < 5e-6 * np.abs(expected).max()
    # One tile would take four blocks, and the smallest size makes fourteen.
    blocks = 2 * math.ceil(37 / only(kernels, "tile.attention").schedule.query_block)
    assert blocks >= {5: 4, 7: 6, 48: 14}[tiles]


@pytest.mark.parametrize("extra", [0, 6])
def test_winograd_and_its_gradient(tiles, extra, kernels, monkeypatch):
    """11 and 13 tiles leave one without a part, to share the four panels."""

    def function(x, w, dy):
        geometry = {"strides": (1, 1), "dilations": (1, 1), "before": (1, 1), "after": (1, 1)}
        y = f.convolve(x.unsqueeze(3), w.unsqueeze(2), **geometry).squeeze(3)
        return [y, *f.gradients((y * dy).sum(), [w], constant(1, y.dtype))]

    monkeypatch.setattr(winograd_cost, "FEWEST_PRODUCTS", 0)
    outputs = 4 * NARROW.panel_vectors * 4 - 1
    shapes = {"x": (3, 23, 19, 35), "w": (3, 3, 35, outputs), "dy": (3, 23, 19, outputs)}
    compare(function, tiles + extra, **shapes)
    for name in "tile.winograd", "tile.winograd_gradient":
        schedule = only(kernels, name).schedule
        assert schedule.patch_parts * schedule.column_parts >= 0.9 * (tiles + extra)
