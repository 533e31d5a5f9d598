"""Compiled code against the interpreter. Set RANDOM_GRAPHS=start:stop for a longer run."""

import os
from functools import partial

import numpy as np
import pytest
from any_size import AnySize, spec_with_symbols
from compiling import compile_and_run, interpret_graph
from random_graphs import FREE_AXES, SYMBOLS, random_graph

from benday.api.compile.compilation import Compilation
from benday.dialects.sizes import assumptions_of
from benday.passes import views
from benday.passes.graph import convolutions
from benday.passes.tile import clusters, schedule_loop
from benday.support.assumptions import Example

SEEDS = range(*map(int, os.environ.get("RANDOM_GRAPHS", "0:60").split(":")))
FEWER_SEEDS = SEEDS[: len(SEEDS) * 3 // 5]


def with_low_thresholds(seed, monkeypatch):
    if seed % 5 < 2:  # Small tensors then take the paths that are meant for large ones.
        monkeypatch.setattr(clusters, "MANY", 2)
        monkeypatch.setattr(convolutions, "UNCACHED", 2)
        monkeypatch.setattr(schedule_loop, "MANY_ROWS", 2)
        monkeypatch.setattr(views, "FEWEST_COLUMNS", 2)


def settings_of(seed, targets):
    return {"target": targets[seed // 2 % 3], "tiles": 1 + seed // 6 % 3}


def assert_matches(run, build_graph, arrays):
    expected = interpret_graph(build_graph, lambda: arrays["inputs"] | arrays["weights"])
    found = run(arrays["inputs"], arrays["weights"])
    assert found.keys() == expected.keys()
    for name, y in expected.items():
        assert np.isfinite(y).all()
        bound = 1e-4 * np.abs(y).max(initial=0) + 1e-6
        np.testing.assert_allclose(found[name], y, rtol=1e-4, atol=bound, strict=True)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_graph_matches_the_interpreter(seed, targets, monkeypatch):
    with_low_thresholds(seed, monkeypatch)
    build_graph, arrays = random_graph(seed, differentiate=seed % 2)
    run = partial(compile_and_run, build_graph, **settings_of(seed, targets))
    assert_matches(run, build_graph, arrays)


def other_sizes(seed):
    small = [(1, 1, 1, 1), (0, 0, 0, 0), (0, 4, 7, 3), (3, 0, 6, 9), (2, 5, 0, 1)]
    small += [(1, 8, 17, 0), (6, 11, 1, 2)]
    larger = np.random.default_rng(seed).integers(4, [9, 14, 36, 12], (3, 4)).tolist()
    return [dict(zip(FREE_AXES, sizes, strict=True)) for sizes in (*small, *larger)]


@pytest.mark.parametrize("seed", FEWER_SEEDS)
def test_one_compile_matches_the_interpreter_at_other_sizes(seed, targets, monkeypatch):
    """The interpreter gets the same graph built from plain integers, so it meets no symbol."""
    with_low_thresholds(seed, monkeypatch)
    graph_at = partial(random_graph, seed, differentiate=seed % 2, notes=[])
    program = AnySize(graph_at(free=SYMBOLS)[0], FREE_AXES, **settings_of(seed, targets))
    admitted = list(filter(program.admits, other_sizes(seed)))
    # Only an axis too short for a slice, a window or an index may need another program.
    assert admitted[-3:] == other_sizes(seed)[-3:], program.guards
    for sizes in admitted:
        assert_matches(partial(program.run, sizes), *graph_at(free=sizes))


def test_most_programs_serve_sizes_of_zero_and_one_too():
    served = []
    for seed in FEWER_SEEDS:
        build_graph, _ = random_graph(seed, differentiate=seed % 2, free=SYMBOLS)
        module = Compilation(spec_with_symbols(build_graph, SYMBOLS), Example(FREE_AXES)).pipeline()
        guards = assumptions_of(module).guards.values()
        served += [not any(guard.fails(x) for guard in guards) for x in other_sizes(seed)[:7]]
    assert np.mean(served) > 0.85


@pytest.mark.parametrize("seed", FEWER_SEEDS[::7])
def test_the_code_does_not_depend_on_the_example(seed, targets):
    build_graph, _ = random_graph(seed, differentiate=seed % 2, free=SYMBOLS)
    first = AnySize(build_graph, FREE_AXES, **settings_of(seed, targets))
    example = next(filter(first.admits, other_sizes(seed)[seed % 3 :]))
    assert (
        AnySize(build_graph, example, **settings_of(seed, targets)).executable == first.executable
    )
