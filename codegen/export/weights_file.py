"""Reads and writes the weights file. Its header is known in advance, so nothing is parsed."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...support.dtypes import INT64, UINT8, UINT16
from ...support.exported import Failure, WeightsFile
from ..vector.function import Function, NamedRoutine
from ..vector.libc import libc
from ..vector.values import Pointer, Vector
from .checksum import Checksum
from .handle import Allocate, succeed, tensor

_SEEK_SET, _SEEK_END, _LOCK_EX = 0, 2, 2
_PATH_MAX, _STAT_WORDS, _TYPE_BITS, _REGULAR = 4096, 32, 0o170000, 0o100000
UNFINISHED = b".benday-unfinished"
"""Ends the name of a file that is being written."""


class _Tensor(NamedTuple):
    place: Pointer
    """Where its address is kept."""
    start: Vector
    size: Vector


def _checksummed(
    fn: Function, file: WeightsFile, handle: Pointer, digits: Pointer
) -> Iterator[_Tensor]:
    """Emit the body for each tensor. Then write the checksum of what is in memory, as digits."""
    texts = [x.description for x in file.tensors]
    ends = np.cumsum([0, *map(len, texts)])
    rows = [(x.start, x.size, ends[i], len(texts[i])) for i, x in enumerate(file.tensors)]
    table, crc = fn.data(np.array(rows, INT64).tobytes(), INT64), [fn.index(file.first_checksum)]
    for number in fn.loop(0, len(rows), carried=crc):
        start, size, text, length = ((table + 4 * number + i).load() for i in range(4))
        yield _Tensor(place := tensor(handle, number), start + len(file.header), size)
        crc[0] = fn.call(Checksum(), crc[0], fn.data(b"".join(texts)) + text, length)
        crc[0] = fn.call(Checksum(), crc[0], place.load_pointer(), size)
    for i in range(8):
        digit = fn.data(b"0123456789abcdef") + ((crc[0] >> (28 - 4 * i)) & 15)
        (digits.to(UINT8) + i).store(digit.load())


def _size_of(file: WeightsFile) -> int:
    return len(file.header) + sum(x.size for x in file.tensors)


class _OnFile(NamedRoutine):
    returns = "i"

    def __init__(self, file: WeightsFile) -> None:
        self.file = file


class _Read(_OnFile):
    kind, parameters = "file.read", "ppp"

    def emit(self, fn: Function, handle: Pointer, stream: Pointer, header: Pointer) -> Vector:
        file, expected = self.file, fn.data(self.file.header)
        length = libc(fn, "fread", header, 1, len(file.header), stream)
        stated = (digits := (header + file.digits).to(INT64)).load()
        digits.store((expected + file.digits).to(INT64).load())
        fn.leave_if(libc(fn, "memcmp", header, expected, length).differs(0), Failure.FOREIGN)
        fn.leave_if(libc(fn, "fseek", stream, 0, _SEEK_END).differs(0), Failure.UNREADABLE)
        excess = libc(fn, "ftell", stream) - _size_of(file)
        fn.leave_if(excess.differs(0), (excess < 0).select(Failure.CUT_SHORT, Failure.DAMAGED))
        for place, start, size in _checksummed(fn, file, handle, digits):
            succeed(fn, fn.call(Allocate(), place, size))
            libc(fn, "fseek", stream, start, _SEEK_SET)
            length = libc(fn, "fread", place.load_pointer(), 1, size, stream)
            fn.leave_if(length.differs(size), Failure.CUT_SHORT)
        return digits.load().equals(stated).select(0, Failure.DAMAGED)


class Load(_OnFile):
    kind, parameters = "file.load", "pp"

    def emit(self, fn: Function, handle: Pointer, path: Pointer) -> Vector:
        fn.leave_if((stream := libc(fn, "fopen", path, b"rbe")).is_null, Failure.UNREADABLE)
        with fn.when((header := libc(fn, "calloc", len(self.file.header), 1)).is_null):
            libc(fn, "fclose", stream)
            fn.leave(Failure.MEMORY)
        code = fn.call(_Read(self.file), handle, stream, header)
        code = libc(fn, "ferror", stream).equals(0).select(code, Failure.UNREADABLE)
        libc(fn, "free", header)
        libc(fn, "fclose", stream)
        return code


class _Write(_OnFile):
    kind, parameters = "file.write", "pp"

    def emit(self, fn: Function, handle: Pointer, stream: Pointer) -> Vector:
        def write(start: Vector | int, data: Pointer, size: Vector | int) -> None:
            fn.leave_if(libc(fn, "fseek", stream, start, _SEEK_SET).differs(0), Failure.UNWRITABLE)
            fn.leave_if(libc(fn, "fwrite", data, 1, size, stream).differs(size), Failure.UNWRITABLE)

        file, digits = self.file, fn.local(1)
        write(0, fn.data(file.header), len(file.header))
        for place, start, size in _checksummed(fn, file, handle, digits):
            write(start, place.load_pointer(), size)
        write(file.digits, digits, 8)
        failure = libc(fn, "fflush", stream) | libc(fn, "fsync", libc(fn, "fileno", stream))
        return failure.equals(0).select(0, Failure.UNWRITABLE)


class _Replace(_OnFile):
    """Writes a file beside the path, with the permissions of the old one, and renames it."""

    kind, parameters = "file.replace", "pp"

    def emit(self, fn: Function, handle: Pointer, path: Pointer) -> Vector:
        status, name = fn.local(_STAT_WORDS), fn.local(2 * _PATH_MAX // 8)
        exists = libc(fn, "stat", path, status).equals(0)
        st_mode = (status + (3 if fn.target.is_x86 else 2)).to(UINT16)
        mode = exists.select(st_mode.load().convert("zext", INT64), _REGULAR)
        fn.leave_if((mode & _TYPE_BITS).differs(_REGULAR), Failure.UNWRITABLE)
        libc(fn, "strcat", libc(fn, "strcpy", name, path), UNFINISHED)
        libc(fn, "unlink", name)  # A writer that was killed has left it.
        fn.leave_if((stream := libc(fn, "fopen", name, b"wbxe")).is_null, Failure.UNWRITABLE)
        with fn.when(exists):
            libc(fn, "fchmod", libc(fn, "fileno", stream), mode & 0o777)
        failure = fn.call(_Write(self.file), handle, stream) | libc(fn, "fclose", stream)
        with fn.when(failure.equals(0)):
            fn.leave_if(libc(fn, "rename", name, path).equals(0), 0)
        libc(fn, "unlink", name)
        return fn.index(Failure.UNWRITABLE)


class Save(_OnFile):
    kind, parameters = "file.save", "pp"

    def emit(self, fn: Function, handle: Pointer, path: Pointer) -> Vector:
        fn.leave_if(libc(fn, "strlen", path) >= _PATH_MAX, Failure.UNWRITABLE)
        copy = libc(fn, "strcpy", fn.local(_PATH_MAX // 8), path)
        folder = libc(fn, "opendir", libc(fn, "dirname", copy))
        fn.leave_if(folder.is_null, Failure.UNWRITABLE)
        # Writers take turns, as they share the name of the unfinished file.
        libc(fn, "flock", descriptor := libc(fn, "dirfd", folder), _LOCK_EX)
        code = fn.call(_Replace(self.file), handle, path)
        libc(fn, "fsync", descriptor)
        libc(fn, "closedir", folder)
        return code
