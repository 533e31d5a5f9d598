"""Writing files so that they are either whole or as they were."""

import fcntl
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import BinaryIO

from .errors import ResourceError

FilePath = str | os.PathLike[str]


def check_destination(path: FilePath) -> None:
    """Raise now if `atomic_write` could not even start, rather than after hours of training."""
    with _temporary_beside(path):
        pass


@contextmanager
def atomic_write(
    path: FilePath, *, durable: bool = True, mode: int | None = None
) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` if the block ends without an error.

    Readers of the old file keep its contents. A symbolic link is itself replaced, so that nothing
    is written into a cache that it points to. `durable` waits for the disk. The permissions
    are `mode`, or else those of the old file.
    """
    with _temporary_beside(path, 0o666 if mode is None else mode) as file:
        yield file
        file.flush()
        if durable:
            os.fsync(file.fileno())
        if mode is None and not os.path.islink(path):
            with suppress(OSError):
                shutil.copymode(path, file.name)
        os.replace(file.name, path)


def write_text(path: FilePath, text: str) -> None:
    """For a report, which is not worth waiting for the disk."""
    with atomic_write(path, durable=False) as file:
        file.write(text.encode(errors="replace"))


@contextmanager
def _temporary_beside(path: FilePath, mode: int = 0o666) -> Iterator[BinaryIO]:
    path = os.fspath(path)
    folder, name = os.path.split(path)
    if not name or os.path.isdir(path):
        raise ResourceError(f"cannot write {path}: it is a directory")
    if os.path.exists(path) and not os.path.isfile(path):
        raise ResourceError(f"cannot write {path}: it is not a regular file")
    if not os.path.isdir(folder or "."):
        raise ResourceError(f"cannot write {path}: the folder {folder} does not exist")
    prefix = f".{name[:40]}."
    _remove_abandoned(folder, prefix)
    try:
        with _locked_temporary(folder, prefix, mode) as file:
            yield file
    except OSError as error:
        raise ResourceError(f"cannot write {path}: {error.strerror or error}") from None


@contextmanager
def _locked_temporary(folder: str, prefix: str, mode: int) -> Iterator[BinaryIO]:
    """The lock ends with the process, which tells a file in use from an abandoned one."""
    while True:
        temporary = os.path.join(folder, f"{prefix}{secrets.token_hex(6)}.tmp")
        try:
            with open(temporary, "xb", opener=partial(os.open, mode=mode)) as file:
                with suppress(OSError):  # Where there are no locks, nothing is removed either.
                    fcntl.flock(file, fcntl.LOCK_EX)
                if os.path.exists(temporary):  # Until it was locked, it looked abandoned.
                    yield file
                    return
        finally:
            with suppress(OSError):
                os.unlink(temporary)


def _remove_abandoned(folder: str, prefix: str) -> None:
    """Remove the temporary files of writers that were killed."""
    with suppress(OSError):
        for name in os.listdir(folder or "."):
            if name.startswith(prefix) and re.fullmatch(r"[0-9a-f]{12}\.tmp", name[len(prefix) :]):
                _remove_unless_locked(os.path.join(folder, name))


def _remove_unless_locked(path: str) -> None:
    if os.path.isfile(path):
        with suppress(OSError), open(path, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            os.unlink(path)
