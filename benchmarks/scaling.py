"""What a second core gives to threads, stages, replicas and ranks, and what recomputing saves."""

import importlib.util
import os
import shutil
import statistics
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
from engines import benday_trainer, open_benday
from measuring import FEWEST_CALLS, Effort, Row, Tables, median_seconds, seconds_of
from processes import built, fresh
from workloads import MOMENTUM, WORKLOADS, Feed, Workload, labelled, language_model

LARGE = "resnet50", "minilm-b8", "distilgpt2", "train-cnn", "train-transformer"
BALANCED = Workload("deep_mlp", labelled(128, 512, classes=512), optimizer=MOMENTUM)
MICRO_BATCHES = 16
BUSY_LOOP = "import time\nend = time.time() + 120\nwhile time.time() < end: pass"
"""Ends by itself, should the benchmark be killed."""


def whole_batch(workload: Workload, micro_batches: int) -> Feed:
    feeds = [workload.feed(seed) for seed in range(micro_batches)]
    return {name: np.concatenate([feed[name] for feed in feeds]) for name in feeds[0]}


@contextmanager
def busy_core() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", BUSY_LOOP]) as process:
        try:
            yield
        finally:
            process.kill()


def time_threads(workload, threads, *, seconds, micro_batches=1, crowded=False, **options) -> float:
    if crowded and hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    call, feed = open_benday(workload, threads, **options), whole_batch(workload, micro_batches)
    call(feed)
    if not crowded:
        return median_seconds(call, [feed], seconds)
    with busy_core():
        return median_seconds(call, [feed], seconds)


def time_ranks(seconds: float) -> float | None:
    """Runs in every rank. They must agree on the number of steps, so rank 0 chooses it."""
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    call = open_benday(BALANCED, 1, communicator=world)
    feed = whole_batch(BALANCED, MICRO_BATCHES // world.size)
    call(feed)
    steps = world.bcast(max(FEWEST_CALLS, int(seconds / seconds_of(call, feed))))
    median = statistics.median(seconds_of(call, feed) for _ in range(steps))
    return None if world.rank else median


def timer(workload: Workload, effort: Effort, **settings):
    """A function from a number of threads to the seconds of one call."""
    built(workload)
    return partial(fresh, "scaling.time_threads", workload, seconds=effort.seconds, **settings)


def second_core(name: str, time_on, effort: Effort) -> Row:
    fma_time = lambda threads: 1 / fresh("measuring.fma_peak", threads)
    rounds = [(time_on(1), time_on(2), fma_time(1), fma_time(2)) for _ in range(effort.rounds)]
    one, two, fma_one, fma_two = np.min(rounds, axis=0)
    return {
        "Workload": name,
        "One core (ms)": 1e3 * one,
        "Two cores (ms)": 1e3 * two,
        "Speed-up": one / two,
        "FMA loop's": fma_one / fma_two,
        "Share (%)": 100 * (one / two) / (fma_one / fma_two),
    }


def crowded(name: str, effort: Effort) -> Row:
    time_on = timer(WORKLOADS[name], effort, crowded=True)
    one, two = 1e3 * np.min([(time_on(1), time_on(2)) for _ in range(effort.rounds)], axis=0)
    return {"Workload": name, "One thread (ms)": one, "Two (ms)": two, "Two / one": two / one}


def divided_steps(effort: Effort) -> list[Row]:
    balanced = partial(timer, BALANCED, effort, micro_batches=MICRO_BATCHES)
    timers = {"two stages": balanced(stages=2), "two replicas": balanced(replicas=2)}
    mpiexec = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")
    if mpiexec and importlib.util.find_spec("mpi4py"):
        ranks = partial(fresh, "scaling.time_ranks", effort.seconds, launcher=[mpiexec, "-n", "2"])
        timers["two MPI ranks"] = lambda cores: balanced()(1) if cores == 1 else ranks()
    return [second_core(name, time_on, effort) for name, time_on in timers.items()]


def arena_size(workload: Workload, recompute: bool) -> float:
    """The MiB that a compiled step sets aside for activations and all other temporaries."""
    from benday.support.dims import substituted

    trainer = benday_trainer(workload, 2, recompute=recompute)
    trainer.step(workload.feed())
    programs = trainer._runner.engine.programs
    return max(substituted(x.executable.arena, x.latest_sizes) for x in programs) / 2**20


def recomputation() -> Row:
    workload = built(language_model(12))
    kept, recomputed = (fresh("scaling.arena_size", workload, on) for on in (False, True))
    return {"Kept (MiB)": kept, "Recomputed (MiB)": recomputed, "Ratio": recomputed / kept}


def measure(effort: Effort) -> Tables:
    return {
        "A second thread": [second_core(x, timer(WORKLOADS[x], effort), effort) for x in LARGE],
        "One of two cores taken": [crowded(x, effort) for x in ("minilm-b1", "train-cnn")],
        f"A balanced model in {MICRO_BATCHES} micro-batches": divided_steps(effort),
        "Working memory of a 12-layer transformer's step": [recomputation()],
    }
