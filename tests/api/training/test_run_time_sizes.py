"""Sessions that meet many sizes train as those of fixed shapes do, and always to the same bits."""

import os
import random
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import sentences
from any_size import fenced_arenas
from sentences import tagger, tokens
from trainers import assert_close, state, trainer

import benday

pytestmark = pytest.mark.usefixtures("many_cores")
DIVISIONS = {
    "plain": {"threads": 3},
    "accumulation": {"accumulation": 3, "threads": 2},
    "replicas": {"replicas": 2, "threads": 4},
    "stages": {"stages": 3, "accumulation": 2, "threads": 3},
    "recompute": {"recompute": True, "threads": 1},
    "all": {"stages": 2, "accumulation": 3, "replicas": 2, "recompute": True, "threads": 4},
}
SIZES = [(12, 9), (6, 1), (18, 70), (6, 2)]


@pytest.fixture(scope="module")
def fixed_steps():
    """For each size the results, and the weights afterwards. Each has a model of that shape."""
    steps, weights = [], {}
    for size in SIZES:
        session = trainer(tagger(*size, weights), benday.SGD(0.1), threads=1)
        results = session.step(tokens(*size), fetch=["logits"])
        steps.append((results, weights := dict(session.weights)))
    return steps


@pytest.mark.parametrize("division", DIVISIONS)
def test_one_program_gives_the_weights_of_fixed_shapes(division, fixed_steps, compilations):
    session = trainer(tagger(), benday.SGD(0.1), **DIVISIONS[division])
    for size, (results, weights) in zip(SIZES, fixed_steps, strict=True):
        with fenced_arenas():
            assert_close(session.step(tokens(*size), fetch=["logits"]), results)
        assert_close(session.weights, weights)
    assert len(compilations) == 1


@pytest.mark.parametrize("division", ["plain", "all"])
def test_bits_do_not_depend_on_which_size_came_first(division, tmp_path, monkeypatch):
    def train(order):
        monkeypatch.setenv("BENDAY_CACHE_DIR", str(tmp_path / str(order)))
        session = trainer(tagger(), benday.AdamW(0.01), **DIVISIONS[division])
        bits = lambda arrays: {name: np.asarray(x).tobytes() for name, x in arrays.items()}
        gradients = {size: bits(session.gradients(tokens(*size))) for size in SIZES[::order]}
        feeds = {size: {"x": tokens(*size)["x"]} for size in SIZES[::order]}
        return gradients, {size: session.run(None, x)[0].tobytes() for size, x in feeds.items()}

    assert train(1) == train(-1)


def test_a_run_on_varying_lengths_that_is_killed_ends_with_the_same_bits(tmp_path):
    """Each process has a cache of its own, so it compiles from whichever batch it resumes at."""
    whole, path = sentences.fit(tmp_path / "whole"), tmp_path / "resumed"
    version = lambda: path.exists() and path.stat().st_mtime_ns
    choice = random.Random(0)
    for attempt in range(2):
        environment = os.environ | {"BENDAY_CACHE_DIR": str(tmp_path / str(attempt))}
        before = version()
        process = subprocess.Popen([sys.executable, sentences.__file__, path], env=environment)
        while version() == before and process.poll() is None:
            time.sleep(0.002)
        time.sleep(choice.uniform(0, 0.03))
        process.kill()
        assert process.wait() == -signal.SIGKILL
    assert state(sentences.fit(path)) == state(whole)
