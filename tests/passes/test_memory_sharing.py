"""Values that live inside other buffers, and graphs that are long in one way or another."""

import numpy as np
import pytest
from compiling import call, graph_of, interpret_graph

from benday.dialects import functions as f
from benday.dialects.control_flow import for_loop

X = np.linspace(-1, 1, 15, dtype="f4").reshape(3, 5)


def matches_interpreter(function):
    expected = interpret_graph(graph_of(function, {"x": X}), lambda: {"x": X})
    for number, y in enumerate(call(function, {"x": X})):
        np.testing.assert_allclose(y, expected[f"y{number}"], rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    "assemble",
    [
        lambda a, b: f.concat([a, b], 0),
        lambda a, b: f.concat([b, f.pad(a, [0, 0], [1, 0])], 0),
        lambda a, b: f.pad(a, [1, 0], [0, 0]),
    ],
)
def test_a_loop_does_not_overwrite_a_part_of_its_initial_state(assemble):
    def function(x):
        a, b = f.tanh(x), f.exp(x)
        (state,) = for_loop(3, [assemble(a, b)], [], lambda state: [state * 2 + a[0]])
        return state[:3] + a

    matches_interpreter(function)


def test_a_long_chain_of_squares():
    def function(x):
        for _ in range(40):
            x = x * x
        for _ in range(700):
            x = x * 1.001
        return x

    matches_interpreter(function)


def test_a_long_chain_of_concats():
    def function(x):
        parts = [x[0, :1]]
        for _ in range(400):
            parts.append(f.pad(parts[-1], [0], [1], 0.5))
        return parts[-1]

    matches_interpreter(function)
