"""PopART's rules for external data: which files a model may name, and how they are moved."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto

from benday.api.extend.models import (
    SideFileEditor,
    atomic_write,
    entry_of,
    is_external,
    lies_in,
    location_of,
    tensor_header,
    write_external,
)

from ..errors import popart_exception
from .writing import make_folder_for, write_errors

_admitted: set[str] = set()
"""The files that the program named itself, or that lie beside a model that it named.

This is global because models pass between builders and sessions as plain bytes.
"""


def _belongs_to(folder: str, location: str) -> bool:
    """Hidden files and the folders below / do not count: a program may be run from ~ or /."""
    root, entry = Path(os.path.realpath(folder)), Path(entry_of(location))
    if not entry.is_relative_to(root) or not lies_in(folder, location):
        return False
    paths = [x for x in (entry, entry.resolve()) if x.is_relative_to(root)]
    is_hidden = any(part.startswith(".") for x in paths for part in x.relative_to(root).parts)
    return not is_hidden and (root != root.parent or all(x.parent == root for x in paths))


def admit(tensors: Iterable[TensorProto], model_file: str | None) -> None:
    """Refuse a model that names the files of others, before any call can pass it on."""
    for location in filter(os.path.isfile, set(map(location_of, filter(is_external, tensors)))):
        if model_file and _belongs_to(os.path.dirname(model_file), location):
            _admitted.add(entry_of(location))
        permitted(location)


def permitted(location: str) -> str:
    """External data is found from the working directory, and not from the model's."""
    if entry_of(location) not in _admitted and not _belongs_to(os.curdir, location):
        raise popart_exception(
            f"The model names '{location}' as external data, which is hidden, or outside both its "
            "folder and the working directory. If that is its data, run from the data's folder"
        )
    return location


def file_of(tensor: TensorProto) -> str:
    if not os.path.isfile(location := location_of(tensor)):
        raise popart_exception(
            f"Unrecognised file name '{location}' for externally stored tensor '{tensor.name}'"
        )
    return permitted(location)


def is_stored_in(tensor: TensorProto, path: str) -> bool:
    return is_external(tensor) and entry_of(location_of(tensor)) == entry_of(path)


def move_to_file(path: str, values: Sequence[tuple[TensorProto, np.ndarray]]) -> None:
    """Write tensors to a file that the program names. They change only if that succeeds."""
    headers = [tensor_header(tensor.name, array) for tensor, array in values]
    with write_errors(), atomic_write(path) as file:
        for header, (_, array) in zip(headers, values, strict=True):
            write_external(file, path, header, array)
    _admitted.add(entry_of(path))
    for header, (tensor, _) in zip(headers, values, strict=True):
        tensor.CopyFrom(header)


def move_external(model: onnx.ModelProto, old: str, new: str) -> None:
    """Copy a file of initializers, and point the model at the copy."""
    action = (
        f"Attempting to update the location of externally saved tensors from '{old}' to '{new}'"
    )
    if not os.path.isfile(old):
        raise popart_exception(f"{action}, but file '{old}' does not exist")
    if os.path.exists(new):
        raise popart_exception(f"{action}, but file '{new}' already exists")
    if not (moved := [x for x in model.graph.initializer if is_stored_in(x, old)]):
        raise popart_exception(f"No ONNX model initializers have external location set to '{old}'")
    make_folder_for(new)
    with write_errors(), SideFileEditor() as editor:
        editor.copy(old, new)
    _admitted.add(entry_of(new))
    for entry in (entry for tensor in moved for entry in tensor.external_data):
        if entry.key == "location":
            entry.value = new
