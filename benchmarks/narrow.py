"""Quantised files beside ONNX Runtime, and bfloat16 beside OpenVINO and PyTorch's autocast.

Two engines round differently, so each is compared with the float32 model and not with the other.
"""

from functools import partial

import numpy as np
import streams
from measuring import Effort, Row, Tables, relative_error, row_of, with_mean
from processes import Failed, built, fresh
from quantised_files import QUANTISED_STREAMS, QUANTISED_WORKLOADS, Quantised
from speed import alternate
from workloads import CHECKED_STEPS, WORKLOADS, Workload

BFLOAT16 = "resnet50", "minilm-b8", "train-cnn", "train-transformer"
NOISE_RATIO = 1.5
"""How many times the peer's error Benday's may be."""
LEAST_NOISE = 2.0**-8
"""One rounding to bfloat16. An engine may come closer than that by chance."""


def _compared(engines: list[str], model: Workload | Quantised, exact: Workload, effort: Effort):
    (reference,) = alternate([exact.peer], exact, Effort(1, 0))[exact.peer]
    flat = lambda run: np.ravel(run["results"][: CHECKED_STEPS if exact.optimizer else 1])
    runs = alternate(engines, model, effort).values()
    ours, theirs = (relative_error(flat(own[0]), flat(reference)) for own in runs)
    if ours > NOISE_RATIO * max(theirs, LEAST_NOISE):
        raise Failed(f"benday is {ours:.1e} from float32, and {engines[1]} only {theirs:.1e}")
    time, peer_time = (min(run["time"] for run in own) for own in runs)
    return {
        "benday (ms)": 1e3 * time,
        "Peer": engines[1],
        "Peer (ms)": 1e3 * peer_time,
        "Speed-up": peer_time / time,
        "Cold compile (s)": next(iter(runs))[0]["first"],
        "Error": ours,
        "Peer's error": theirs,
    }


def quantised(name: str, effort: Effort) -> Row:
    model = QUANTISED_WORKLOADS[name].built()
    return _compared(["benday", "onnxruntime"], model, WORKLOADS[name], effort)


def bfloat16(name: str, effort: Effort) -> Row:
    workload = built(WORKLOADS[name])
    peer = "pytorch-autocast" if workload.optimizer else "openvino-bfloat16"
    return _compared(["benday-bfloat16", peer], workload, workload, effort)


def errors_of_stream(stream: Quantised) -> list[float]:
    """The largest of each engine, in the first output of an answer."""
    requests, errors = stream.requests(), []
    runs = [("benday", stream), ("onnxruntime", stream), ("onnxruntime", stream.source)]
    for *found, exact in zip(*(streams.answers(*run, requests) for run in runs), strict=True):
        errors.append([relative_error(answer[0], exact[0]) for answer in found])
    return np.max(errors, axis=0).tolist()


def stream(name: str, effort: Effort) -> Row:
    model = QUANTISED_STREAMS[name].built()
    ours, theirs = fresh("narrow.errors_of_stream", model)
    if ours > NOISE_RATIO * theirs:
        raise Failed(f"benday is {ours:.1e} from float32, and onnxruntime only {theirs:.1e}")
    return streams.timed(model, effort) | {"Error": ours, "Peer's error": theirs}


def measure(effort: Effort) -> Tables:
    groups = {
        "int8 files": (QUANTISED_WORKLOADS, quantised),
        "Streams on quantised files": (QUANTISED_STREAMS, stream),
        "bfloat16": (BFLOAT16, bfloat16),
    }
    return {
        title: with_mean(
            [row_of("Workload", name, partial(compare, name, effort)) for name in names]
        )
        for title, (names, compare) in groups.items()
    }
