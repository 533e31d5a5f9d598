"""Clocks, memory readings and comparisons that the sections share."""

import itertools
import resource
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from processes import Failed

THREADS = 2
FEWEST_CALLS = 3

Row = dict[str, Any]
Tables = dict[str, list[Row]]
"""What a section returns: rows under titles. A row's keys are the headings of the columns."""


@dataclass(frozen=True)
class Effort:
    rounds: int
    """Fresh processes for each engine. The best of them counts."""
    seconds: float
    """How long each of them times calls."""


def seconds_of(call: Callable[..., Any], *arguments: Any) -> float:
    start = time.perf_counter()
    call(*arguments)
    return time.perf_counter() - start


def median_seconds(call: Callable[[Any], Any], feeds: Sequence[Any], duration: float) -> float:
    times, end = [], time.perf_counter() + duration
    for feed in itertools.cycle(feeds):
        times.append(seconds_of(call, feed))
        if len(times) >= FEWEST_CALLS and time.perf_counter() > end:
            break
    return statistics.median(times)


def peak_memory() -> float:
    """Of this process, in MiB. On Linux `getrusage` would count the parent's too."""
    status = Path("/proc/self/status")
    if not status.exists():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return int(status.read_text().partition("VmHWM:")[2].split()[0]) / 2**10


def fma_peak(threads: int) -> float:
    """GFLOP/s of a loop of nothing but fused multiply-adds."""
    from benday.api.profile.peak import measure_peak

    return measure_peak(threads) / 1e9


def difference(found: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> float:
    """The worst error of any array, as a share of that array's largest value."""
    errors = []
    for x, y in zip(found, expected, strict=True):
        if x.shape != y.shape:
            return float("inf")
        errors.append(np.abs(x.astype("f8") - y).max() / np.abs(y).max())
    return float(np.nan_to_num(np.max(errors), nan=np.inf, posinf=np.inf))


def relative_error(found: np.ndarray, expected: np.ndarray) -> float:
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))


def row_of(heading: str, name: str, compare: Callable[[], Row]) -> Row:
    """A comparison that fails leaves its reason in the row, and the others go on."""
    print(f"{heading} {name}...", file=sys.stderr)
    try:
        return {heading: name, **compare()}
    except Failed as failure:
        print(failure, file=sys.stderr)
        return {heading: name, "Failed": str(failure).splitlines()[-1]}


def with_mean(rows: list[Row]) -> list[Row]:
    """And a row for the geometric mean of their speed-ups, if they all have one."""
    if len(rows) < 2 or any("Failed" in row for row in rows):
        return rows
    mean = statistics.geometric_mean(row["Speed-up"] for row in rows)
    return [*rows, {next(iter(rows[0])): "geometric mean", "Speed-up": mean}]
