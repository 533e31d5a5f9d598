"""How compile time and memory grow with the model."""

import time

import numpy as np
from engines import open_benday
from measuring import THREADS, Effort, Row, Tables, peak_memory
from processes import built, empty_code_cache, fresh
from workloads import ADAMW, LABELS, Input, Workload

LAYERS = 4, 40


def narrow_transformer(layers: int, training: bool) -> Workload:
    """Narrow, so that the compiler and not the weights decides time and memory."""
    tokens = Input((2, 32), range(256))
    settings = {"layers": layers, "width": 64, "vocabulary": 256, "length": 32}
    if training:
        return Workload("Transformer", {"x": tokens, LABELS: tokens}, settings, ADAMW)
    return Workload("Transformer", {"x": tokens}, settings)


def compile_cost(workload: Workload) -> tuple[float, float]:
    """Seconds and MiB, beyond those of importing the compiler."""
    import benday.api.compile.compilation  # noqa: F401

    start, memory = time.perf_counter(), peak_memory()
    open_benday(workload, THREADS)(workload.feed())
    return time.perf_counter() - start, peak_memory() - memory


def cold_cost(workload: Workload) -> tuple[float, float]:
    with empty_code_cache() as cache:
        return fresh("growth.compile_cost", built(workload), environment=cache)


def growth(training: bool, effort: Effort) -> Row:
    workloads = [narrow_transformer(layers, training) for layers in LAYERS]
    small, large = np.min([[*map(cold_cost, workloads)] for _ in range(effort.rounds)], axis=0)
    row: Row = {"Transformer": "training" if training else "inference"}
    for index, (quantity, unit) in enumerate([("Time", "s"), ("Memory", "MiB")]):
        row[f"{LAYERS[0]} layers ({unit})"] = small[index]
        row[f"{LAYERS[1]} layers ({unit})"] = large[index]
        row[f"{quantity} ratio"] = large[index] / small[index]
    return row


def measure(effort: Effort) -> Tables:
    return {"Compiling ten times the layers": [growth(False, effort), growth(True, effort)]}
