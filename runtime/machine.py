"""How many cores and how much memory this process may use."""

import math
import os
from functools import cache
from pathlib import Path

import numpy as np

from ..support.dtypes import TensorInfo
from ..support.errors import ResourceError
from ..support.stored import aligned_empty


def _cgroup_numbers(*files: str) -> list[int]:
    """The numbers in some control files; none if they are missing or say "max"."""
    try:
        return [int(n) for file in files for n in Path("/sys/fs/cgroup", file).read_text().split()]
    except (OSError, ValueError):
        return []


def available_cores() -> int:
    affinity = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
    cores = len(affinity) if affinity else os.cpu_count() or 1
    match _cgroup_numbers("cpu.max") or _cgroup_numbers(
        "cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"
    ):
        case [quota, period] if quota > 0:
            return min(cores, math.ceil(quota / period))
        case _:
            return cores


@cache
def total_memory() -> int:
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    limits = _cgroup_numbers("memory.max") + _cgroup_numbers("memory/memory.limit_in_bytes")
    return min([physical, *limits])


def require_memory(size: int, purpose: str) -> None:
    """Refuse at once what the system would grant, and then kill the process for using."""
    if size > total_memory():
        needed, there = size / 2**30, total_memory() / 2**30
        raise ResourceError(
            f"{purpose} needs {needed:.1f} GiB of memory, and there is {there:.1f} GiB"
        )


def allocate(info: TensorInfo, purpose: str) -> np.ndarray:
    require_memory(info.nbytes, purpose)
    return aligned_empty(info)


def address(array: np.ndarray) -> int:
    return array.ctypes.data
