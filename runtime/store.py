"""A session's weights and optimizer state, which all of its programs share."""

import threading
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from ..support.dtypes import TensorInfo, stored_as
from ..support.errors import ModelError
from ..support.stored import StoredTensor
from .machine import allocate


@dataclass(eq=False)
class Derived:
    """A function of weights, such as a packed matrix, and the versions that it was made from."""

    array: np.ndarray
    versions: tuple[int, ...] | None = None


@dataclass(eq=False)
class _Entry:
    array: np.ndarray | None
    origin: StoredTensor | None = None
    """Where it can be read again, while it is unchanged."""
    version: int = 0
    is_bound: bool = False
    """Whether a program holds its address."""


@dataclass(eq=False)
class Store:
    _entries: dict[str, _Entry] = field(default_factory=dict)
    derived: weakref.WeakValueDictionary[str, Derived] = field(
        default_factory=weakref.WeakValueDictionary
    )
    lock: threading.RLock = field(default_factory=threading.RLock)
    changes: int = 0
    """Goes up when any weight may have changed."""
    moves: int = 0
    """Goes up when a weight gets a new address."""

    def load(self, arrays: Mapping[str, np.ndarray], stored: Mapping[str, StoredTensor]) -> None:
        """Take in a model's weights. Those in a file are read now, in case it changes."""
        for name in {**arrays, **stored}:
            array, origin = stored[name].load() if name in stored else (arrays[name], None)
            self._entries[name] = _Entry(array, origin)

    def detach(self) -> None:
        """Keep every weight in memory from now on, so that nothing depends on a file."""
        with self.lock:
            for name, entry in self._entries.items():
                entry.array, entry.origin = self[name], None

    def share(self, name: str, view: np.ndarray) -> None:
        """Let an equal view of another weight stand in for one, until that is `writable`."""
        with self.lock:
            view.flags.writeable = False
            self._entries[name] = _Entry(view, version=self._entries[name].version)
            self.moves += 1

    def copy(self) -> "Store":
        """Another store, which shares each array with this one until it writes to it."""
        other = Store()
        for name, entry in self._entries.items():
            view = None if entry.array is None else entry.array.view()
            if view is not None:
                view.flags.writeable = False
            other._entries[name] = _Entry(view, entry.origin)
        return other

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    def names(self) -> list[str]:
        return list(self._entries)

    def __getitem__(self, name: str) -> np.ndarray:
        """The live array, which is only to be read."""
        entry = self._entries[name]
        if (array := entry.array) is None:
            assert entry.origin is not None
            entry.array = array = entry.origin.read()
        return array

    def __setitem__(self, name: str, value: np.ndarray) -> None:
        with self.lock:
            info, old = TensorInfo(value.dtype, value.shape), self._entries.get(name)
            if old and (self[name].dtype, self[name].shape) != info:
                del self._entries[name]
                self.moves += 1
            self.writable(name, info)[...] = value
            self._entries[name].version = self.changes = self.changes + 1

    def discard(self, wanted: Callable[[str], bool]) -> None:
        """Forget some state. A program that needs it finds zeros."""
        with self.lock:
            self._entries = {name: x for name, x in self._entries.items() if not wanted(name)}
            self.moves += 1
            self.changes += 1

    def writable(self, name: str, info: TensorInfo) -> np.ndarray:
        """The array in memory of our own. State that does not exist yet starts as zeros."""
        entry = self._entries.setdefault(name, _Entry(None))
        if entry.array is None and entry.origin is None:
            entry.array = allocate(info, f'"{name}"')
            entry.array.fill(0)
        elif not self[name].flags.writeable:
            source, entry.array = self[name], allocate(info, f'"{name}"')
            entry.array[...] = source
            self.moves += 1
        entry.origin = None
        return self[name]

    def bind(self, name: str, info: TensorInfo, *, written: bool) -> np.ndarray:
        """The array whose address a program is going to keep."""
        array = self.writable(name, info) if written or name not in self else self[name]
        is_alike = stored_as(array.dtype) == info.dtype and array.size == info.size
        if not (is_alike and array.flags.c_contiguous):
            found = TensorInfo(array.dtype, array.shape)
            raise ModelError(f'"{name}" is {found}, but the program needs {info}')
        self._entries[name].is_bound = True
        return array

    def release(self, name: str) -> int:
        """Drop a weight of which only the packed form is needed, if the file can give it again.

        Returns how many bytes that frees.
        """
        entry = self._entries[name]
        if entry.array is None or entry.origin is None or entry.is_bound:
            return 0
        size, entry.array = entry.array.nbytes, None
        return size

    def touch(self, names: list[str]) -> None:
        """Note that a program is about to write these."""
        self.changes += 1
        for name in names:
            self._entries[name].version = self.changes

    def versions(self, names: tuple[str, ...]) -> tuple[int, ...]:
        return tuple(self._entries[name].version for name in names)
