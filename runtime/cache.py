"""Files of compiled code that outlive the process. A fault here only costs a compile."""

import hashlib
import os
import sys
import time
from contextlib import suppress
from functools import cache

from ..support.errors import ResourceError

MOST_BYTES = 1 << 30
MOST_ENTRIES = 4096
SUFFIX = ".benday"
_ABANDONED_AFTER = 3600
"""Seconds after which a temporary file must be that of a process that was killed."""
_CHECKSUM_BYTES = 32


def read(key: str) -> bytes | None:
    if (folder := _private_folder()) is None:
        return None
    path = os.path.join(folder, key + SUFFIX)
    with suppress(OSError), open(path, "rb") as file:
        checksum, content = file.read(_CHECKSUM_BYTES), file.read()
        if _is_private(os.fstat(file.fileno())) and checksum == _checksum(key, content):
            with suppress(OSError):
                os.utime(path)  # Eviction goes by the last use.
            return content
        os.unlink(path)
    return None


def write(key: str, content: bytes) -> None:
    from ..support.files import atomic_write

    if len(content) > MOST_BYTES or (folder := _private_folder()) is None:
        return
    with suppress(OSError, ResourceError):
        with atomic_write(os.path.join(folder, key + SUFFIX), durable=False) as file:
            os.fchmod(file.fileno(), 0o600)
            file.writelines([_checksum(key, content), content])
        _evict(folder)


def _checksum(key: str, content: bytes) -> bytes:
    digest = hashlib.sha256(key.encode())
    digest.update(content)
    return digest.digest()


def _private_folder() -> str | None:
    if not (folder := os.environ.get("BENDAY_CACHE_DIR")):
        usual = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
        root = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser(usual)
        if not os.path.isabs(root):
            return None
        folder = os.path.join(root, "benday")
    with suppress(OSError):
        os.makedirs(folder, 0o700, exist_ok=True)
        if _is_private(os.stat(folder)):
            return folder
        _warn_once(folder)
    return None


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
