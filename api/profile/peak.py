"""The most arithmetic and the most reading that this machine does in a second."""

import ctypes
import time

import numpy as np

from ...codegen.generate import standalone
from ...codegen.peak import MultiplyAdds, PeakLoop, Reads
from ...codegen.targets import host_target
from ...runtime.loader import Library
from ...runtime.machine import address, allocate, total_memory
from ...runtime.pool import Pool
from ...support.dtypes import FLOAT32, TensorInfo

TRIALS = 40
STEPS_PER_TILE = 1 << 18
"""About a millisecond: long beside a wake-up, and short enough that some trial is undisturbed."""
STREAMED_BYTES = 256 << 20
"""More than a core's share of any cache."""


def measure_peak(threads: int) -> float:
    """The float32 FLOP/s of a loop of multiply-adds alone, on this many threads together."""
    steps, width = STEPS_PER_TILE * threads, PeakLoop.width(host_target())
    return (
        2 * width * steps / _best_seconds(MultiplyAdds(), threads, steps, width * threads, TRIALS)
    )


def measure_bandwidth(threads: int) -> float:
    """The bytes that this many threads together read from main memory in a second."""
    width = PeakLoop.width(host_target())
    steps = min(STREAMED_BYTES, total_memory() // 8) // (4 * width)
    return 4 * width * steps / _best_seconds(Reads(), threads, steps, width * steps, TRIALS // 8)


def _best_seconds(loop: PeakLoop, threads: int, steps: int, elements: int, trials: int) -> float:
    threading, objects = standalone(loop, host_target())
    library, pool = Library(objects, [loop.symbol]), Pool(threads, threading)
    data = allocate(TensorInfo(FLOAT32, (elements,)), "measuring the machine")
    data.fill(np.float32(0))
    table, times = (ctypes.c_void_p * 2)(address(data), steps), []
    for _ in range(trials):
        start = time.perf_counter()
        pool.run(library[loop.symbol], table)
        times.append(time.perf_counter() - start)
    pool.close()
    return min(times)
