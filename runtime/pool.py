"""The tile threads and the working memory of one call at a time."""

import ctypes
import os
import signal
import threading
import weakref
from collections import defaultdict
from functools import cache
from typing import Any

from ..support.errors import ResourceError
from ..support.executable import PoolField
from .arena import Arena
from .loader import Library

_POINTER, _LONG = ctypes.c_void_p, ctypes.c_int64
_set_handler = ctypes.PYFUNCTYPE(_POINTER, ctypes.c_int, _POINTER)(
    ("PyOS_setsig", ctypes.pythonapi)
)
_get_handler = ctypes.PYFUNCTYPE(_POINTER, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
Callback = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.POINTER(_POINTER))


class _Code:
    """The generated routines of a pool. They are called with the GIL released."""

    def __init__(self, code: bytes) -> None:
        names = "start", "run", "stop", "interrupt", "listener"
        self._library = Library([code], [f"pool.{name}" for name in names])
        start, run, stop, self.interrupt, listener = (self._library[f"pool.{x}"] for x in names)
        self.start = ctypes.CFUNCTYPE(_LONG, _LONG, _POINTER)(start)
        self.run = ctypes.CFUNCTYPE(_LONG, _POINTER, _POINTER, _POINTER, _LONG)(run)
        self.stop = ctypes.CFUNCTYPE(None, _POINTER)(stop)
        self.listener = (_POINTER * 2).from_address(listener)


_loaded = cache(_Code)
"""Never unloaded, since workers sleep in it."""


class Pool:
    """The caller is tile 0. The others are native threads that never touch Python."""

    def __init__(self, tiles: int, threading: bytes) -> None:
        self._code, memory = _loaded(threading), _POINTER()
        if failure := self._code.start(tiles, ctypes.byref(memory)):
            raise ResourceError(f"cannot start {tiles} threads: {os.strerror(failure)}")
        self._address: int = memory.value or 0
        self.close = weakref.finalize(self, _stop, self._code, self._address, os.getpid())
        self.close.atexit = False
        self._status = _LONG.from_address(self._address + PoolField.STATUS)
        self.arena = Arena()
        self._later_arenas = defaultdict[int, Arena](Arena)

    def set_callback(self, callback: Any) -> None:
        field = _POINTER.from_address(self._address + PoolField.CALLBACK)
        field.value = ctypes.cast(callback, _POINTER).value

    def later_arena(self, part: int, size: int) -> int:
        """Each part has memory of its own, as that of earlier ones is in use and cannot move."""
        return self._later_arenas[part](size)

    @property
    def has_failed(self) -> bool:
        return bool(self._status.value)

    def fail(self, status: int) -> None:
        self._status.value = status

    def run(self, entry: int, table: ctypes.Array | int, is_shared: bool = True) -> int:
        """One native call. Returns the status. Unless it `is_shared`, it wakes no other thread."""
        return self._code.run(self._address, entry, table, is_shared)

    def run_interruptibly(self, entry: int, table: ctypes.Array | int) -> int:
        """Ctrl-C ends the call at its next commit point, and Python then raises it as usual."""
        if not receives_ctrl_c():
            return self.run(entry, table)
        previous = _get_handler(signal.SIGINT)
        self._code.listener[:] = self._address + PoolField.STATUS, previous
        try:
            _set_handler(signal.SIGINT, self._code.interrupt)
            return self.run(entry, table)
        finally:
            _set_handler(signal.SIGINT, previous)


def receives_ctrl_c() -> bool:
    """Whether Ctrl-C would raise KeyboardInterrupt in this thread."""
    is_main = threading.current_thread() is threading.main_thread()
    return is_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler


def _stop(code: _Code, pool: int, owner: int) -> None:
    # After a fork, the workers exist only in the parent.
    if os.getpid() == owner:
        code.stop(pool)
