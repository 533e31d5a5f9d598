"""Files of compiled code that outlive the process. A fault here only costs a compile.

Code holds a model's small constants. So an entry is encrypted with its key, which is a hash of the
model and is stored nowhere: without the model, the cache tells nothing about it.
"""

import hashlib
import os
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import numpy as np

from ..support.errors import ResourceError

MOST_BYTES = 1 << 30
MOST_ENTRIES = 4096
SUFFIX = ".benday"
_ABANDONED_AFTER = 3600
"""Seconds after which a temporary file must be that of a process that was killed."""
_CHECKSUM_BYTES = 32


class Folder(NamedTuple):
    """A folder that a program has chosen for entries. Nothing is evicted from it."""

    path: str
    suffix: str


def read(key: str, folder: Folder | None = None) -> bytes | None:
    if (path := _path(key, folder)) is None or (data := _read_private(path)) is None:
        return None
    checksum = data[:_CHECKSUM_BYTES]
    content = _cipher(key, checksum, data[_CHECKSUM_BYTES:])
    if checksum != _checksum(key, content):
        return None
    with suppress(OSError):
        os.utime(path)  # Eviction goes by the last use.
    return content


def write(key: str, content: bytes, folder: Folder | None = None) -> None:
    if len(content) > MOST_BYTES or (path := _path(key, folder)) is None:
        return
    checksum = _checksum(key, content)
    _write_private(path, [checksum, _cipher(key, checksum, content)])
    if folder is None:
        with suppress(OSError):
            _evict(os.path.dirname(path))


def _checksum(key: str, content: bytes) -> bytes:
    digest = hashlib.sha256(key.encode())
    digest.update(content)
    return digest.digest()


def _cipher(key: str, nonce: bytes, data: bytes) -> bytes:
    """SHAKE as a stream cipher, which is its own inverse."""
    stream = hashlib.shake_128(key.encode() + nonce).digest(len(data))
    return (np.frombuffer(data, np.uint8) ^ np.frombuffer(stream, np.uint8)).tobytes()


def _path(key: str, chosen: Folder | None = None) -> str | None:
    name = str(int.from_bytes(hashlib.sha256(key.encode()).digest()[:8]))
    if chosen:
        return os.path.join(chosen.path, name + chosen.suffix)
    if not (folder := os.environ.get("BENDAY_CACHE_DIR")):
        usual = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
        root = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser(usual)
        if not os.path.isabs(root):
            return None
        folder = os.path.join(root, "benday")
    return os.path.join(folder, name + SUFFIX)


def _read_private(path: str) -> bytes | None:
    """A file's contents, unless another user could have written them."""
    if _is_in_private_folder(path):
        with suppress(OSError), open(path, "rb") as file:
            if _is_private(os.fstat(file.fileno())):
                return file.read()
    return None


def _write_private(path: str, chunks: Iterable[bytes]) -> None:
    """Write a file that `_read_private` accepts, if the folder and the disk allow it."""
    from ..support.files import atomic_write

    if _is_in_private_folder(path):
        with suppress(ResourceError), atomic_write(path, durable=False, mode=0o600) as file:
            file.writelines(chunks)


def _is_in_private_folder(path: str) -> bool:
    """Makes the folder if there is none."""
    folder = os.path.dirname(path) or os.curdir
    with suppress(OSError):
        os.makedirs(folder, 0o700, exist_ok=True)
        if _is_private(os.stat(folder)):
            return True
        _warn_once(folder)
    return False


def _is_private(status: os.stat_result) -> bool:
    """Whoever can write an entry can run code in this process."""
    return status.st_uid == os.geteuid() and not status.st_mode & 0o022


@cache
def _warn_once(folder: str) -> None:
    import logging

    logging.getLogger("benday").warning(
        "Benday does not cache code in %s, because other users can write to it", folder
    )


def _evict(folder: str) -> None:
    """Keep the entries that were used last. Files that are not ours are left alone."""
    entries: list[tuple[float, int, str]] = []
    for entry in os.scandir(folder):
        with suppress(OSError):
            status = entry.stat()
            is_temporary = entry.name.endswith(".tmp") and f"{SUFFIX}." in entry.name
            if entry.name.endswith(SUFFIX):
                entries.append((status.st_mtime, status.st_size, entry.path))
            elif is_temporary and time.time() - status.st_mtime > _ABANDONED_AFTER:
                os.unlink(entry.path)
    total = 0
    for count, (_, size, path) in enumerate(sorted(entries, reverse=True), 1):
        total += size
        if total > MOST_BYTES or count > MOST_ENTRIES:
            with suppress(OSError):
                os.unlink(path)
