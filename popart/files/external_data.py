"""The files that hold a model's initializers: which a model may name, and changes to them."""

import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx
from onnx import TensorProto, helper

from benday.support.side_files import lies_in

from ..errors import popart_exception
from .writing import make_folder_for, writing

_admitted: set[str] = set()
"""The files that the program named itself, or that lie beside a model that it named.

Models travel between builders and sessions as bytes, which cannot carry this.
"""


def is_external(tensor: TensorProto) -> bool:
    return tensor.data_location == TensorProto.EXTERNAL


def location_of(tensor: TensorProto) -> str:
    return _entries(tensor).get("location", "")


def offset_of(tensor: TensorProto) -> int:
    return int(_entries(tensor).get("offset") or 0)


def _entries(tensor: TensorProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in tensor.external_data}


def _entry(path: str) -> str:
    """The name in a folder that writing replaces. If it is a link, reading goes on from there."""
    return os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))


def _belongs_to(folder: str, location: str) -> bool:
    """Programs also run in a home folder, or in the root, where most files are not theirs."""
    root, entry = Path(os.path.realpath(folder)), Path(_entry(location))
    if not entry.is_relative_to(root) or not lies_in(folder, location):
        return False
    paths = [x for x in (entry, entry.resolve()) if x.is_relative_to(root)]
    is_hidden = any(part.startswith(".") for x in paths for part in x.relative_to(root).parts)
    return not is_hidden and (root != root.parent or all(x.parent == root for x in paths))


def admit(tensors: Iterable[TensorProto], model_file: str | None) -> None:
    """Refuse a model that names the files of others, before any call can pass it on."""
    for location in filter(os.path.isfile, set(map(location_of, filter(is_external, tensors)))):
        if model_file and _belongs_to(os.path.dirname(model_file), location):
            _admitted.add(_entry(location))
        permitted(location)


def permitted(location: str) -> str:
    """External data is found from the working directory, and not from the model's."""
    if _entry(location) not in _admitted and not _belongs_to(os.curdir, location):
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
    return is_external(tensor) and _entry(location_of(tensor)) == _entry(path)


@contextmanager
def _editing(path: str, source: str) -> Iterator[BinaryIO]:
    with writing(path) as new:
        with open(source, "rb") as old:
            shutil.copyfileobj(old, new)
        yield new


def _append(file: BinaryIO, location: str, name: str, array: np.ndarray) -> TensorProto:
    element = helper.np_dtype_to_tensor_dtype(array.dtype)
    tensor = TensorProto(name=name, data_type=element, dims=array.shape)
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in ("location", location), ("length", array.nbytes), ("offset", file.tell()):
        tensor.external_data.add(key=key, value=str(value))
    file.write(array.tobytes())
    return tensor


def write_external(path: str, values: Sequence[tuple[TensorProto, np.ndarray]]) -> None:
    """Move the data of tensors to a file that the program names, back to back."""
    with writing(path) as file:
        moved = [_append(file, path, tensor.name, array) for tensor, array in values]
    _admitted.add(_entry(path))
    for (tensor, _), new in zip(values, moved, strict=True):
        tensor.CopyFrom(new)


def append_external(values: Sequence[tuple[TensorProto, str, np.ndarray]]) -> list[TensorProto]:
    """New initializers, each at the end of the file that holds another."""
    with ExitStack() as stack:
        files = _open_copies(stack, (beside for beside, _, _ in values))
        return [
            _append(files[_entry(location_of(beside))], location_of(beside), name, array)
            for beside, name, array in values
        ]


def rewrite_external(values: Sequence[tuple[TensorProto, np.ndarray]]) -> None:
    """No file is replaced until all are written."""
    with ExitStack() as stack:
        files = _open_copies(stack, (tensor for tensor, _ in values))
        for tensor, array in values:
            file = files[_entry(location_of(tensor))]
            file.seek(offset_of(tensor))
            file.write(array.tobytes())
            file.flush()


def _open_copies(stack: ExitStack, tensors: Iterable[TensorProto]) -> dict[str, BinaryIO]:
    paths = dict.fromkeys(_entry(file_of(tensor)) for tensor in tensors)
    return {path: stack.enter_context(_editing(path, path)) for path in paths}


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
    with _editing(new, old):
        pass
    _admitted.add(_entry(new))
    for entry in (entry for tensor in moved for entry in tensor.external_data):
        if entry.key == "location":
            entry.value = new
