"""`.popef` files, which hold a session's variables and its compiled programs.

A file is a line that names its format, the SHA-256 of the rest, a line of JSON, and raw data.
Every release must read the variables of every format. Programs it may discard.
"""

import hashlib
import json
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benday.api.extend.models import FilePath, atomic_write

from ..errors import popart_exception
from .writing import make_folder_for, write_errors

_MAGIC = b"Benday executable, format "
_CHECKSUM_BYTES = 32


class Popef(NamedTuple):
    variables: dict[str, np.ndarray]
    model: str | None
    """A hash that is the same in every release. Format 1 has none."""
    code: str | None = None
    """A hash of all that decided the programs, the release included."""
    programs: bytes = b""
    """Only a release that computes the same `code` can decode them."""
    names: frozenset[str] = frozenset()
    """The inputs, anchors and nodes that programs of format 1 mention."""


def file_for(path: FilePath, default_name: str) -> Path:
    file = Path(path).expanduser()
    return file / default_name if file.is_dir() or os.fspath(path).endswith(os.sep) else file


def save(path: Path, popef: Popef) -> None:
    variables = [[name, x.dtype.name, x.shape] for name, x in popef.variables.items()]
    header = json.dumps({"model": popef.model, "code": popef.code, "variables": variables})
    arrays = (x.tobytes() for x in popef.variables.values())
    content = b"".join([header.encode(), b"\n", *arrays, popef.programs])
    make_folder_for(path)
    with write_errors(), atomic_write(path) as file:
        file.writelines([_MAGIC, b"2\n", hashlib.sha256(content).digest(), content])


def load(path: Path) -> Popef:
    try:
        title, _, rest = path.read_bytes().partition(b"\n")
    except OSError as error:
        raise popart_exception(f"Could not open file {path}: {error.strerror}") from None
    checksum, content = rest[:_CHECKSUM_BYTES], rest[_CHECKSUM_BYTES:]
    if title.startswith(_MAGIC) and checksum == hashlib.sha256(content).digest():
        if (read := _READERS.get(title.removeprefix(_MAGIC))) is None:
            raise popart_exception(f"{path} was written by a later version of Benday")
        header, _, data = content.partition(b"\n")
        with suppress(LookupError, TypeError, ValueError):
            return read(header, data)
    raise popart_exception(f"{path} is damaged, or is not an executable in Benday's format")


def _read_format_2(header: bytes, data: bytes) -> Popef:
    """The data is the variables, in the header's order, and then the programs."""
    fields, variables, offset = json.loads(header), {}, 0
    for name, dtype, shape in fields["variables"]:
        variables[name] = np.ndarray(shape, dtype, data, offset)
        offset += variables[name].nbytes
    return Popef(variables, fields["model"], fields["code"], data[offset:])


def _read_format_1(header: bytes, data: bytes) -> Popef:
    """Each JSON object is {type: fields}. Its one hash mixes the model with the release."""
    names: set[str] = set()

    def untagged(tagged: dict[str, list[Any]]) -> list[Any]:
        ((kind, fields),) = tagged.items()
        if kind == "Kernel" or (kind == "Argument" and fields[0] in ("stream", "anchor")):
            names.add(fields[1])
        return fields

    _, _, arrays = json.loads(header, object_hook=untagged)
    variables = {
        name: np.ndarray(shape, dtype, data, start)
        for name, ((dtype,), shape, (start, _)) in arrays
    }
    return Popef(variables, None, names=frozenset(names))


_READERS: dict[bytes, Callable[[bytes, bytes], Popef]] = {
    b"1": _read_format_1,
    b"2": _read_format_2,
}
