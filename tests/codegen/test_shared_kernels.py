"""Kernels take outer extents as arguments, so one shape runs on the code made for another."""

import numpy as np
import pytest
from compiling import call, compile_graph, graph_of, interpret_graph

from benday.codegen import generate
from benday.codegen.host.program import KERNELS
from benday.codegen.threads import sharing
from benday.codegen.vector.function import define, new_module
from benday.dialects import functions as f
from benday.dialects.tensor import constant


def layer(x, keep, w, b):
    """Attention, a dense layer and a normalisation, with the gradients of all that goes in."""
    h = (x @ w + b).reshape((*x.shape[:2], 3, 8)).swap_axes(1, 2)
    bias = ((1 - keep) * -1e35)[:, None, None]
    y = (f.softmax(h @ h.swap_axes(-1, -2) / 3 + bias, -1) @ h).swap_axes(1, 2)
    y = f.softmax(y.reshape((*x.shape[:2], 24)), -1)
    return [y, *f.gradients((y * y).sum(), [x, w, b], constant(1, "f4"))]


def arrays(batch, length):
    random = np.random.default_rng(length)
    shapes = {"x": (batch, length, 19), "w": (19, 24), "b": (24,)}
    drawn = {name: random.normal(0, 0.4, shape).astype("f4") for name, shape in shapes.items()}
    return drawn | {"keep": (np.arange(length) < length - np.arange(batch)[:, None]).astype("f4")}


def compare(inputs, **settings):
    expected = interpret_graph(graph_of(layer, inputs), lambda: inputs)
    for number, y in enumerate(call(layer, inputs, **settings)):
        np.testing.assert_allclose(y, expected[f"y{number}"], rtol=1e-4, atol=2e-5)


@pytest.mark.parametrize("tiles", [1, 3])
def test_lengths_in_turn_are_each_right(target, tiles):
    for batch, length in (2, 96), (2, 97), (3, 111), (2, 65), (5, 33), (2, 143):
        compare(arrays(batch, length), target=target, tiles=tiles)


def test_a_new_length_needs_no_new_kernel():
    def symbols(batch, length):
        kernels = compile_graph(graph_of(layer, arrays(batch, length))).kernels
        return {kernel.symbol for kernel in kernels}

    first = symbols(2, 96)
    assert {name.partition("_")[0] for name in first} == {"loop", "contract", "attention"}
    assert symbols(2, 83) == symbols(3, 101) == first


def test_an_emitter_reads_nothing_but_its_form(target, kernels):
    """Only the first op with a symbol is ever emitted, so results alone may not show this."""
    texts, ops = {}, 0
    for batch, length in (2, 96), (3, 83), (1, 17), (2, 530):
        compile_graph(graph_of(layer, arrays(batch, length)), target=target, tiles=3)
        for op in kernels:
            routine = KERNELS[type(op)](op)
            define(module := new_module(target), [routine], target)
            assert texts.setdefault(routine.symbol, str(module)) == str(module)
        ops += len(kernels)
    assert len(texts) < ops


def test_layers_that_are_alike_keep_their_own_weights():
    random = np.random.default_rng(0)
    weights = {name: random.normal(size=(21, 21)).astype("f4") for name in "uvw"}
    x = random.normal(size=(5, 21)).astype("f4")
    products = lambda x, u, v, w: [x @ m for m in (u, v, w, u - v, v - u, w - u, w + w, u + v)]
    found = call(products, {"x": x}, weights)
    np.testing.assert_allclose(found, products(x, **weights), rtol=1e-4, atol=1e-5)


def test_more_items_than_tiles_can_offer_each_other(monkeypatch):
    monkeypatch.setattr(generate, "_compiled", type(generate._compiled)())
    monkeypatch.setattr(sharing, "ITEM_MASK", 1)
    compare(arrays(3, 41), tiles=2)
