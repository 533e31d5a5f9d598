"""Compiled code against the interpreter. Set RANDOM_GRAPHS=start:stop for a longer run."""

import os

import numpy as np
import pytest
from compiling import compile_and_run, interpret_graph
from random_graphs import random_graph

from benday.passes import views
from benday.passes.graph import convolutions
from benday.passes.tile import clusters, schedule_loop

SEEDS = range(*map(int, os.environ.get("RANDOM_GRAPHS", "0:60").split(":")))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_graph_matches_the_interpreter(seed, targets, monkeypatch):
    if seed % 5 < 2:  # Small tensors then take the paths that are meant for large ones.
        monkeypatch.setattr(clusters, "MANY", 2)
        monkeypatch.setattr(convolutions, "UNCACHED", 2)
        monkeypatch.setattr(schedule_loop, "MANY_ROWS", 2)
        monkeypatch.setattr(views, "FEWEST_COLUMNS", 2)
    build_graph, arrays = random_graph(seed, differentiate=seed % 2)
    expected = interpret_graph(build_graph, lambda: arrays["inputs"] | arrays["weights"])
    target, tiles = targets[seed // 2 % 3], 1 + seed // 6 % 3
    found = compile_and_run(
        build_graph, arrays["inputs"], arrays["weights"], target=target, tiles=tiles
    )
    assert found.keys() == expected.keys()
    for name, y in expected.items():
        assert np.isfinite(y).all()
        np.testing.assert_allclose(
            found[name], y, rtol=1e-4, atol=1e-4 * np.abs(y).max() + 1e-6, strict=True
        )
