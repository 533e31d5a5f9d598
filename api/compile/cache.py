"""The keys of the cache. A key covers all that decides its entry, and needs no pass."""

import dataclasses
import hashlib
import importlib.util
import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ...runtime import cache
from ...runtime.encoding import decode, encode
from ...support.dims import Dim

observers: list[Callable[[str, Any], None]] = []
"""Are shown the IR of every compilation, so nothing is cached while there are any."""
custom_ops: list[tuple[str, str]] = []
"""Those of `register_op`. No key covers a Python function, so these stop caching too."""

_PACKAGE = __name__.partition(".")[0]
_FOLDERS = "api", "codegen", "dialects", "frontend", "passes", "runtime", "support"
_DEPENDENCIES = "llvmlite", "ml_dtypes", "numpy", "onnx", "xdsl"


def _code_stamp() -> str:
    """Changes whenever Benday's code does, or the version of a library that it uses.

    It goes by contents, so a copy of an installation has the same stamp.
    """
    root = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    specs = map(importlib.util.find_spec, (_PACKAGE, *_DEPENDENCIES))
    paths = [spec.origin for spec in specs if spec and spec.origin]
    sites = {os.path.dirname(os.path.dirname(path)) for path in paths[1:]}
    for top in _FOLDERS:
        for folder, inner, names in os.walk(os.path.join(root, top)):
            inner[:] = sorted(set(inner) - {"__pycache__"})
            paths += (os.path.join(folder, name) for name in sorted(names) if name.endswith(".py"))
    try:
        # An installer names a library's metadata after its version: numpy-2.1.0.dist-info.
        installed = (name for site in sites for name in os.listdir(site))
        versions = sorted(x for x in installed if x.partition("-")[0] in _DEPENDENCIES)
        digest = hashlib.sha256(repr(versions).encode())
        for path in paths:
            with open(path, "rb", buffering=0) as file:
                digest.update(os.fsencode(os.path.basename(path)) + b"\0" + file.read() + b"\0")
    except OSError:
        return ""
    return digest.hexdigest()


_STAMP = _code_stamp()


class _OpaqueError(Exception):
    """Something decides the entry that no key can cover, such as a user's function."""


def key_of(*parts: object) -> str | None:
    """None if the cache is not to be used."""
    if observers or custom_ops or not _STAMP:
        return None
    try:
        return hashlib.sha256(ascii((_STAMP, _plain(parts))).encode()).hexdigest()
    except _OpaqueError:
        return None


def recall(key: str | None, folder: cache.Folder | None = None) -> Any:
    content = cache.read(key, folder) if key else None
    return None if content is None else decode(content)


def remember(key: str | None, value: object, folder: cache.Folder | None = None) -> None:
    # After an upgrade under a running process, its modules may be of either version.
    if key and _code_stamp() == _STAMP:
        cache.write(key, encode(value), folder)


def _plain(x: Any) -> object:
    """A value whose `repr` says all that compiling reads of `x`, and is alike in every process."""
    match x:
        case None | str() | bytes() | int() | float() | np.generic():
            return x
        case Dim():
            return "Dim", x.text
        case np.dtype():
            return x.name
        case np.ndarray():
            return x.dtype.name, x.shape, x.tobytes()
        case tuple() | list():
            return [_plain(item) for item in x]
        case set() | frozenset():
            return sorted(repr(_plain(item)) for item in x)
        case Mapping():
            return _plain(list(x.items()))
        case _ if hasattr(x, "fingerprint"):
            return x.fingerprint
        case type() if x.__module__.startswith(f"{_PACKAGE}."):
            return x.__qualname__
        case _ if dataclasses.is_dataclass(x) and not isinstance(x, type):
            values = [getattr(x, field.name) for field in dataclasses.fields(x) if field.compare]
            return _plain([type(x), *values])
        case _:
            raise _OpaqueError
