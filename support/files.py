"""Writing files so that they are either whole or as they were."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from .errors import ResourceError

FilePath = str | os.PathLike[str]


def check_destination(path: FilePath) -> None:
    """Raise now if `atomic_write` could not even start, rather than after hours of training."""
    with _temporary_beside(path):
        pass


@contextmanager
def atomic_write(path: FilePath, *, durable: bool = True) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` if the block ends without an error.

    Readers of the old file keep its contents. A symbolic link is itself replaced, so that nothing
    is written into a cache that it points to. `durable` waits for the disk.
    """
    with _temporary_beside(path) as file:
        yield file
        file.flush()
        if durable:
            os.fsync(file.fileno())
        if not os.path.islink(path):
            with suppress(OSError):
                shutil.copymode(path, file.name)
        os.replace(file.name, path)


@contextmanager
def _temporary_beside(path: FilePath) -> Iterator[BinaryIO]:
    path = os.fspath(path)
    folder, name = os.path.split(path)
    if not name or os.path.isdir(path):
        raise ResourceError(f"cannot write {path}: it is a directory")
    if os.path.exists(path) and not os.path.isfile(path):
        raise ResourceError(f"cannot write {path}: it is not a regular file")
    if not os.path.isdir(folder or "."):
        raise ResourceError(f"cannot write {path}: the folder {folder} does not exist")
    temporary = os.path.join(folder, f".{name[:40]}.{secrets.token_hex(6)}.tmp")
    try:
        with open(temporary, "xb") as file:
            yield file
    except OSError as error:
        raise ResourceError(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        with suppress(OSError):
            os.unlink(temporary)
