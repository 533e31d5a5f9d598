"""Mixed precision gives the products of the rounded operands, with or without an instruction."""

import numpy as np
import pytest
from any_size import AnySizeFunction
from compiling import graph_of, interpret_graph
from one_node import sample

from benday.dialects import functions as f
from benday.dialects.tensor import constant
from benday.support.dims import symbol
from benday.support.dtypes import BFLOAT16
from benday.support.plan import Plan

MIXED = Plan(precision="bfloat16")
ONE = constant(1, "f4")


def rounded(arrays):
    return {name: x.astype(BFLOAT16).astype("f8") for name, x in arrays.items()}


def assert_close(found, expected):
    for y, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(y, wanted, 0, 1e-5 * abs(wanted).max(initial=1))


def uses_words(kernels):
    products = [op.factors.data for op in kernels if op.name == "tile.contract"]
    return [bool(factors and factors.are_words) for factors in products]


@pytest.mark.parametrize("depth", [37, 50])
def test_a_matmul_and_its_gradients(depth, target, kernels):
    def product(x, w, dy):
        return [y := x @ w, *f.gradients((y * dy).sum(), [x, w], ONE)]

    rows = symbol("rows")
    shapes = {"x": (rows, depth), "w": (depth, 71), "dy": (rows, 71)}
    program = AnySizeFunction(product, shapes, {"rows": 5}, plan=MIXED, target=target, tiles=2)
    assert uses_words(kernels) == [target.multiplies_bfloat16] * 3
    for count in 0, 1, 2, 7, 130:
        x, w, dy = rounded(inputs := program.sample(rows=count)).values()
        assert_close(program(inputs, rows=count), [x @ w, dy @ w.T, x.T @ dy])


@pytest.mark.parametrize(("channels", "stride"), [(3, 2), (6, 1)])
def test_a_convolution_and_its_gradients(channels, stride, target):
    def convolve(x, w, dy):
        geometry = {"dilations": [1, 1], "before": [1, 1], "after": [1, 1]}
        y = f.convolve(x, w, strides=[stride] * 2, **geometry)
        return [y, *f.gradients((y * dy).sum(), [x, w], constant(1, x.dtype))]

    batch, sides = symbol("batch"), (-(-9 // stride), -(-7 // stride))
    shapes = {"x": (batch, 9, 7, 1, channels), "w": (3, 3, 1, channels, 19)}
    shapes["dy"] = batch, *sides, 1, 19
    program = AnySizeFunction(convolve, shapes, {"batch": 2}, plan=MIXED, target=target, tiles=2)
    for count in 1, 4, 5:
        exact = rounded(inputs := program.sample(batch=count))
        expected = interpret_graph(graph_of(convolve, exact), lambda exact=exact: exact)
        assert_close(program(inputs, batch=count), expected.values())


def test_frozen_weights_are_stored_as_bfloat16(target, kernels):
    weights, shapes = {"w": sample(38, 71)}, {"x": (symbol("batch"), 38)}
    settings = {"plan": MIXED, "target": target}
    program = AnySizeFunction(lambda x, w: x @ w, shapes, {"batch": 2}, weights, **settings)
    assert [op.factors.data.rhs for op in kernels if op.name == "tile.contract"] == [BFLOAT16]
    for count in 1, 9:
        x, w = rounded((inputs := program.sample(batch=count)) | weights).values()
        assert_close(program(inputs, batch=count), [x @ w])


@pytest.mark.parametrize("features", [6, 34, 7])
def test_attention_keeps_its_kernel(features, target, kernels):
    def attend(q, k, v, dy, bias):
        y = f.softmax(q @ k.swap_axes(1, 2) / 4 + bias, -1) @ v
        return [y, *f.gradients((y * dy).sum(), [q, k, v], constant(1, q.dtype))]

    m, n = symbol("m"), symbol("n")
    shapes = dict.fromkeys(("q", "dy"), (2, m, features)) | dict.fromkeys("kv", (2, n, features))
    settings = {"plan": MIXED, "target": target, "tiles": 2}
    program = AnySizeFunction(attend, shapes | {"bias": (m, n)}, {"m": 9, "n": 20}, **settings)
    in_words = target.multiplies_bfloat16 and not features % 2
    assert [op.schedule.in_words for op in kernels if op.name == "tile.attention"] == [in_words] * 2
    for sizes in {"m": 2, "n": 3}, {"m": 37, "n": 37}, {"m": 71, "n": 150}, {"m": 8, "n": 64}:
        inputs = program.sample(**sizes)
        queries, keys = np.indices(inputs["bias"].shape)
        inputs["bias"][abs(keys - queries * sizes["n"] / sizes["m"]) > 24] = -np.inf
        exact = {name: x.astype("f8") for name, x in inputs.items()}
        expected = interpret_graph(graph_of(attend, exact), lambda exact=exact: exact)
        for y, wanted in zip(program(inputs, **sizes), expected.values(), strict=True):
            # Each product has two operands that are rounded to 8 bits.
            assert np.linalg.norm(y - wanted) < (2**-6 if in_words else 1e-5) * np.linalg.norm(
                wanted
            )
