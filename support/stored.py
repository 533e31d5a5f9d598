"""Tensors that lie in a file, and are read only if the file is still what it was."""

from __future__ import annotations

import errno
import mmap
import os
import stat
import time
import weakref
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .dtypes import BOOL, DType, Shape, TensorInfo
from .errors import BendayError, ModelError, ResourceError

ALIGNMENT = 64
_CLOCK_TICK = 0.02
"""Seconds within which two writes may get the same modification time."""
_LONGEST_READ = 1 << 30


class Identity(NamedTuple):
    """What tells one version of a file from another."""

    device: int
    inode: int
    size: int
    mtime_ns: int

    @staticmethod
    def of(status: os.stat_result) -> Identity:
        return Identity(status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns)


class OpenFile:
    """A regular file, whose tensors can be read while this lives, even if it is replaced."""

    def __init__(self, path: str) -> None:
        self.path = os.path.abspath(path)
        try:
            # Without O_NONBLOCK, opening a named pipe would wait for a writer.
            self.descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        except OSError as error:
            raise _unreadable(path, error) from None
        except ValueError:
            raise ModelError(f"{path!r} is not a valid path") from None
        weakref.finalize(self, os.close, self.descriptor)
        status = os.fstat(self.descriptor)
        if not stat.S_ISREG(status.st_mode):
            kind = "a directory, not a" if stat.S_ISDIR(status.st_mode) else "not a regular"
            raise ModelError(f"{path} is {kind} file")
        if 0 <= (age := time.time() - status.st_mtime) < _CLOCK_TICK:
            time.sleep(_CLOCK_TICK - age)  # so that the next write is sure to change the identity
        self.identity = Identity.of(os.fstat(self.descriptor))
        _OPEN[id(self)] = self

    @cached_property
    def mapped(self) -> mmap.mmap:
        """The contents. Touching them after the file is truncated kills the process."""
        try:
            return mmap.mmap(self.descriptor, self.identity.size, access=mmap.ACCESS_READ)
        except OSError as error:
            raise _unreadable(self.path, error) from None

    def head(self, count: int) -> bytes:
        return os.pread(self.descriptor, count, 0)


_OPEN: weakref.WeakValueDictionary[int, OpenFile] = weakref.WeakValueDictionary()


@dataclass(frozen=True)
class StoredTensor:
    path: str
    offset: int
    dtype: DType
    shape: Shape
    identity: Identity

    def read(self) -> np.ndarray:
        """An aligned, writable copy."""
        held = (reference() for reference in _OPEN.valuerefs())
        same = (file for file in held if file and file.identity == self.identity)
        file = next(same, None) or OpenFile(self.path)
        array = aligned_empty(TensorInfo(self.dtype, self.shape))
        target, done = bytes_of(array), 0
        try:
            while done < len(target):
                part = target[done : done + _LONGEST_READ]
                if not (count := os.preadv(file.descriptor, [part], self.offset + done)):
                    break
                done += count
            # Asked afterwards, so that a write during the read is noticed too.
            unchanged = Identity.of(os.fstat(file.descriptor)) == self.identity
        except OSError as error:
            raise _unreadable(self.path, error) from None
        if done < len(target) or not unchanged:
            raise ModelError(f"{self.path} has changed since it was loaded: load the model again")
        if self.dtype == BOOL:
            np.minimum(array.view(np.uint8), 1, out=array.view(np.uint8))
        return array


def aligned_empty(info: TensorInfo) -> np.ndarray:
    try:
        memory = np.empty(info.nbytes + ALIGNMENT, np.uint8)
    except (MemoryError, ValueError):
        raise ResourceError(f"there is not enough memory for a {info} tensor") from None
    start = -memory.ctypes.data % ALIGNMENT
    return memory[start : start + info.nbytes].view(info.dtype).reshape(info.shape)


def bytes_of(array: np.ndarray) -> memoryview:
    """The elements in row-major order: a view, if that is how they lie."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def _unreadable(path: str, error: OSError) -> BendayError:
    if error.errno == errno.ENOENT:
        return ModelError(f"{path} does not exist")
    exhausted = error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOMEM)
    return (ResourceError if exhausted else ModelError)(f"cannot read {path}: {error.strerror}")
