"""Tensors that lie in a file, and are read only if they are still what they were."""

from __future__ import annotations

import errno
import mmap
import os
import stat
import time
import weakref
import zlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .dtypes import BOOL, DType, Shape, TensorInfo
from .errors import BendayError, ModelError, ResourceError

ALIGNMENT = 64
_CLOCK_TICK = 0.02
"""Seconds within which two writes may get the same modification time."""
_PIECE = 1 << 18
"""Bytes that are read at once: few enough to be in the processor's cache for the checksum."""


class Identity(NamedTuple):
    """What tells one version of a file from another, unless its writer set the time back."""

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
        return self.map()

    def map(self) -> mmap.mmap:
        """The contents. Touching them after the file is truncated kills the process."""
        try:
            return mmap.mmap(self.descriptor, self.identity.size, access=mmap.ACCESS_READ)
        except OSError as error:
            raise _unreadable(self.path, error) from None

    def read(self, offset: int, length: int) -> bytes:
        try:
            return os.pread(self.descriptor, length, offset)
        except OSError as error:
            raise _unreadable(self.path, error) from None

    def checksum(self, offset: int, length: int) -> int:
        checksum, end = 0, offset + length
        for start in range(offset, end, _PIECE):
            checksum = zlib.crc32(self.read(start, min(_PIECE, end - start)), checksum)
        return checksum

    def is_unchanged(self) -> bool:
        return Identity.of(os.fstat(self.descriptor)) == self.identity


_OPEN: weakref.WeakValueDictionary[int, OpenFile] = weakref.WeakValueDictionary()


@dataclass(frozen=True)
class StoredTensor:
    path: str
    offset: int
    dtype: DType
    shape: Shape
    identity: Identity
    checksum: int | None = None
    """The CRC-32 of its bytes. A file's times prove nothing: `cp -p` keeps one, and `mv` changes
    the other."""

    def read(self) -> np.ndarray:
        """An aligned, writable copy."""
        return self.load()[0]

    def load(self) -> tuple[np.ndarray, StoredTensor]:
        """A copy, and this tensor with the checksum that any later copy must have."""
        held = (reference() for reference in _OPEN.valuerefs())
        same = (file for file in held if file and file.identity == self.identity)
        file = next(same, None) or OpenFile(self.path)
        array = aligned_empty(TensorInfo(self.dtype, self.shape))
        target, done, checksum = bytes_of(array), 0, 0
        try:
            while done < len(target):
                part = target[done : done + _PIECE]
                if not (count := os.preadv(file.descriptor, [part], self.offset + done)):
                    break
                checksum = zlib.crc32(part[:count], checksum)
                done += count
        except OSError as error:
            raise _unreadable(self.path, error) from None
        if self.checksum is None:
            unchanged = file.identity == self.identity and file.is_unchanged()
        else:
            unchanged = checksum == self.checksum
        if done < len(target) or not unchanged:
            raise changed(self.path)
        if self.dtype == BOOL:
            np.minimum(array.view(np.uint8), 1, out=array.view(np.uint8))
        return array, replace(self, checksum=checksum)


def changed(path: str) -> ModelError:
    return ModelError(f"{path} has changed since it was loaded: load the model again")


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
