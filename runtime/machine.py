"""How many cores and how much memory this process may use."""

import ctypes
import math
import mmap
import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np

from ..support.dtypes import UINT8, TensorInfo
from ..support.errors import ResourceError
from ..support.layout import round_up
from ..support.stored import ALIGNMENT, aligned_empty
from ..support.target import HUGE_PAGE

ROOT = Path("/")
"""Where /proc and /sys are."""
_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
_word_at = ctypes.c_size_t.from_address
_DATA_FIELD = object.__basicsize__
"""Where an array object holds the address of its elements, which is part of NumPy's ABI."""


def _read(path: Path) -> str:
    """A file of /proc or /sys, which is empty where the system lacks it."""
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""


def _cgroups(controller: str) -> list[Path]:
    """The folders of this process's control group and its ancestors, each of which may limit it.

    Those that lie outside a container do not exist within it.
    """
    folders: list[Path] = []
    for line in _read(ROOT / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        # Version 2 has one tree, and version 1 has one for each controller.
        if not controllers or controller in controllers.split(","):
            tree, group = ROOT / "sys/fs/cgroup" / (controllers and controller), Path(path[1:])
            folders += [tree / x for x in (group, *group.parents)]
    return folders


def _limits(folder: Path, *files: str) -> list[int]:
    """The numbers in some control files, without the "max" and -1 that mean no limit."""
    return [int(n) for file in files for n in _read(folder / file).split() if n.isdigit()]


def _allowed_cpus() -> Collection[int]:
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return range(os.cpu_count() or 1)


def available_cores() -> int:
    """How many threads can run at once, counting hyper-threads."""
    cores = len(_allowed_cpus())
    for folder in _cgroups("cpu"):
        match _limits(folder, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period]:
                cores = min(cores, math.ceil(quota / period))
    return cores


def physical_cores() -> int:
    """The hyper-threads of a core share its vector units, so a second tile there gains nothing."""
    siblings = "sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    return len({_read(ROOT / siblings.format(cpu)) or cpu for cpu in _allowed_cpus()})


@cache
def total_memory() -> int:
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    files = "memory.max", "memory.limit_in_bytes"
    return min([physical, *(n for folder in _cgroups("memory") for n in _limits(folder, *files))])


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


def array_at(pointer: int | None, info: TensorInfo) -> np.ndarray:
    """A view of memory that something else keeps alive."""
    memory = (ctypes.c_char * info.nbytes).from_address(pointer or 0)
    return np.frombuffer(memoryview(memory), info.dtype).reshape(info.shape)
