"""How many cores and how much memory this process may use."""

import ctypes
import math
import mmap
import os
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np

from ..support.dtypes import UINT8, TensorInfo
from ..support.errors import ResourceError
from ..support.layout import round_up
from ..support.stored import ALIGNMENT, aligned_empty

HUGE_PAGE = 2 << 20
_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
_word_at = ctypes.c_size_t.from_address
_DATA_FIELD = object.__basicsize__
"""Where an array object holds the address of its elements, which is part of NumPy's ABI."""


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


def allocate_pages(size: int, purpose: str) -> np.ndarray:
    """Bytes that kernels stream through, in huge pages if there are enough of them."""
    if size < HUGE_PAGE // 2:
        return allocate(TensorInfo(UINT8, (size,)), purpose)
    require_memory(size, purpose)
    try:
        pages = mmap.mmap(-1, round_up(size, HUGE_PAGE) + HUGE_PAGE, flags=mmap.MAP_PRIVATE)
    except OSError:
        raise ResourceError(f"there is not enough memory for {purpose}: {size} bytes") from None
    with suppress(AttributeError, OSError):
        pages.madvise(mmap.MADV_HUGEPAGE)
    memory = np.frombuffer(pages, UINT8)
    return memory[-address(memory) % HUGE_PAGE :][:size]


def allocate_together(infos: Sequence[TensorInfo], purpose: str) -> list[np.ndarray]:
    """Arrays that lie one after another, so that small ones share huge pages too."""
    sizes = [round_up(info.nbytes, ALIGNMENT) for info in infos]
    parts = np.split(allocate_pages(sum(sizes), purpose), np.cumsum(sizes, dtype=int))
    return [np.ndarray(x.shape, x.dtype, part) for x, part in zip(infos, parts, strict=False)]


def return_free_memory() -> None:
    """The GNU C library keeps what is freed in the middle of its heap, unless it is asked."""
    if _trim:
        _trim(0)


def address(array: np.ndarray) -> int:
    """Several times quicker than `array.ctypes.data`, which is most of the cost of a small call."""
    return _word_at(id(array) + _DATA_FIELD).value
