"""What a process pays before and besides its steady calls: first results and memory."""

import time
from functools import partial

import numpy as np
from engines import ENGINES, inference_session
from measuring import (
    FEWEST_CALLS,
    THREADS,
    Effort,
    Row,
    Tables,
    median_seconds,
    peak_memory,
)
from processes import built, empty_code_cache, fresh
from workloads import GROUPS, WORKLOADS, Workload


def start_engine(engine: str, workload: Workload, launched: float) -> tuple[float, float]:
    """Seconds from the launch of this process to its first result, and its peak memory."""
    call, feed = ENGINES[engine](workload, THREADS), workload.feed()
    call(feed)
    first = time.time() - launched
    for _ in range(FEWEST_CALLS):
        call(feed)
    return first, peak_memory()


def starts(workload: Workload, effort: Effort) -> tuple[np.ndarray, np.ndarray]:
    """The least times and the least memory: of a cold start, a warm start and the peer's."""
    rounds = []
    for _ in range(effort.rounds):
        with empty_code_cache() as cache:
            start = partial(fresh, "startup.start_engine", environment=cache)
            engines = "benday", "benday", workload.peer
            rounds.append([start(engine, built(workload), time.time()) for engine in engines])
    return tuple(np.min(rounds, axis=0).T)


def beside_peer(name: str, unit: str, readings: np.ndarray) -> Row:
    cold, warm, peer = map(float, readings)
    return {
        "Workload": name,
        f"benday, cold ({unit})": cold,
        f"benday, warm ({unit})": warm,
        f"Peer ({unit})": peer,
        "Peer": WORKLOADS[name].peer,
        "Cold / peer": cold / peer,
        "Warm / peer": warm / peer,
    }


def time_one_op(engine: str, seconds: float) -> float:
    import onnx.parser

    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["" : 17]> g (float[8] x) => (float[8] y) { y = Relu(x) }'
    )
    call = partial(inference_session(engine, model.SerializeToString(), THREADS).run, None)
    return median_seconds(call, [{"x": np.ones(8, np.float32)}], seconds)


def one_op(effort: Effort) -> Row:
    once = lambda engine: fresh("startup.time_one_op", engine, effort.seconds)
    rounds = [(once("benday"), once("onnxruntime")) for _ in range(effort.rounds)]
    ours, theirs = 1e6 * np.min(rounds, axis=0)
    return {"benday (µs)": ours, "onnxruntime (µs)": theirs, "benday / peer": ours / theirs}


def measure(effort: Effort) -> Tables:
    served = "resnet50", "minilm-b1"
    found = {name: starts(WORKLOADS[name], effort) for name in (*served, *GROUPS["Training"])}
    return {
        "First result, from process start": [beside_peer(x, "s", found[x][0]) for x in served],
        "Peak memory": [beside_peer(name, "MiB", found[name][1]) for name in found],
        "One call of a one-op model": [one_op(effort)],
    }
