"""The tile threads and the working memory of one call at a time."""

import ctypes
import os
import signal
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from ..support.dtypes import INT64, TensorInfo
from ..support.errors import ResourceError
from ..support.executable import TEAM_DEPTH, BarrierField, PoolField
from .arena import Arena
from .loader import Library
from .machine import address, allocate

_POINTER = ctypes.c_void_p
_libc = ctypes.CDLL(None)
_set_handler = ctypes.PYFUNCTYPE(_POINTER, ctypes.c_int, _POINTER)(
    ("PyOS_setsig", ctypes.pythonapi)
)
_get_handler = ctypes.PYFUNCTYPE(_POINTER, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
Callback = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.POINTER(_POINTER))


@cache
def _threading_code(code: bytes) -> Library:
    """Never unloaded, since workers sleep in it."""
    return Library([code], ["benday_worker", "benday_run", "benday_interrupt", "benday_listener"])


class Pool:
    """The caller is tile 0. The others are native threads that never touch Python."""

    def __init__(self, tiles: int, code: bytes) -> None:
        self._library = library = _threading_code(code)
        self._run = ctypes.CFUNCTYPE(ctypes.c_int64, _POINTER, _POINTER, _POINTER)(
            library["benday_run"]
        )
        barriers = range(
            PoolField.BARRIERS,
            PoolField.BARRIERS + TEAM_DEPTH * tiles * BarrierField.SIZE,
            BarrierField.SIZE,
        )
        self._shared = shared = allocate(TensorInfo(INT64, (barriers.stop // 8,)), "the threads")
        self._address = address(shared)
        shared.fill(0)
        for barrier in barriers:
            _libc.pthread_mutex_init(_POINTER(self._address + barrier + BarrierField.MUTEX), None)
            _libc.pthread_cond_init(
                _POINTER(self._address + barrier + BarrierField.CONDITION), None
            )
        shared[PoolField.TILES // 8] = tiles
        self._team_of_one = np.zeros_like(shared)
        self._team_of_one[PoolField.TILES // 8] = 1
        self._address_of_one = address(self._team_of_one)
        self.arena = Arena()
        self._later_arenas = defaultdict[int, Arena](Arena)
        workers: list[_POINTER] = []
        self.close = weakref.finalize(self, _stop, self._run, shared, workers, os.getpid())
        self.close.atexit = False
        for _ in range(tiles - 1):
            start, worker = _POINTER(library["benday_worker"]), _POINTER()
            if failure := _libc.pthread_create(
                ctypes.byref(worker), None, start, _POINTER(self._address)
            ):
                self.close.detach()
                _abandoned.append(shared)
                raise ResourceError(f"cannot start {tiles} threads: {os.strerror(failure)}")
            workers.append(worker)

    def set_callback(self, callback: Any) -> None:
        self._shared[PoolField.CALLBACK // 8] = ctypes.cast(callback, _POINTER).value or 0

    def later_arena(self, part: int, size: int) -> int:
        """Each part has memory of its own, as that of earlier ones is in use and cannot move."""
        return self._later_arenas[part](size)

    @property
    def has_failed(self) -> bool:
        return bool(self._shared[PoolField.STATUS // 8])

    def fail(self, status: int) -> None:
        self._shared[PoolField.STATUS // 8] = status

    def run(self, entry: int, table: ctypes.Array | int) -> int:
        """One native call, with the GIL released. Returns the status."""
        return self._run(self._address, entry, table)

    def run_alone(self, entry: int, table: ctypes.Array) -> int:
        """The same on the calling thread only, which spares waking the others."""
        return self._run(self._address_of_one, entry, table)

    def run_interruptibly(self, entry: int, table: ctypes.Array | int) -> int:
        """Ctrl-C ends the call at its next commit point, and Python then raises it as usual."""
        if not receives_ctrl_c():
            return self.run(entry, table)
        previous = _get_handler(signal.SIGINT)
        listener = (_POINTER * 2).from_address(self._library["benday_listener"])
        listener[:] = self._address + PoolField.STATUS, previous
        try:
            _set_handler(signal.SIGINT, self._library["benday_interrupt"])
            return self.run(entry, table)
        finally:
            _set_handler(signal.SIGINT, previous)


def receives_ctrl_c() -> bool:
    """Whether Ctrl-C would raise KeyboardInterrupt in this thread."""
    is_main = threading.current_thread() is threading.main_thread()
    return is_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler


_abandoned: list[np.ndarray] = []
"""The memory of pools that cannot be stopped. Threads or a signal handler may still use it."""


def _stop(run: Callable[..., int], shared: np.ndarray, workers: list[_POINTER], owner: int) -> None:
    # After a fork, the workers exist only in the parent.
    if os.getpid() == owner:
        run(address(shared), None, None)
        for worker in workers:
            _libc.pthread_join(worker, None)
    else:
        _abandoned.append(shared)
