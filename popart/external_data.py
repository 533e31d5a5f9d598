"""Changes to the files that hold a model's initializers."""

import os
import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper

from benday.support.files import atomic_write

from .errors import popart_exception, translated
from .models import is_external


def location_of(tensor: TensorProto) -> str:
    return _entries(tensor).get("location", "")


def _entries(tensor: TensorProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in tensor.external_data}


@contextmanager
def _writing(path: str) -> Iterator[None]:
    try:
        with translated():
            yield
    except OSError as error:
        raise popart_exception(f"Failed to open file {path}: {error.strerror}") from None


def append_external(beside: TensorProto, name: str, array: np.ndarray) -> TensorProto:
    """A new initializer, at the end of the file that holds another."""
    location = location_of(beside)
    with _writing(location), open(location, "ab") as file:
        offset = file.tell()
        file.write(array.tobytes())
    element = helper.np_dtype_to_tensor_dtype(array.dtype)
    tensor = TensorProto(name=name, data_type=element, dims=array.shape)
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in ("location", location), ("length", array.nbytes), ("offset", offset):
        tensor.external_data.add(key=key, value=str(value))
    return tensor


def rewrite_external(values: Iterable[tuple[TensorProto, np.ndarray]]) -> None:
    """Each file is replaced whole, so that a failure leaves it as it was."""
    by_file: dict[str, list[tuple[int, np.ndarray]]] = defaultdict(list)
    for tensor, array in values:
        by_file[location_of(tensor)].append((int(_entries(tensor).get("offset", 0)), array))
    for path, parts in by_file.items():
        with _writing(path), open(path, "rb") as old, atomic_write(path) as new:
            shutil.copyfileobj(old, new)
            for offset, array in parts:
                new.seek(offset)
                new.write(array.tobytes())


def move_external(model: onnx.ModelProto, old: str, new: str) -> None:
    """Copy a file of initializers, and point the model at the copy."""
    action = (
        f"Attempting to update the location of externally saved tensors from '{old}' to '{new}'"
    )
    if not os.path.isfile(old):
        raise popart_exception(f"{action}, but file '{old}' does not exist")
    if os.path.exists(new):
        raise popart_exception(f"{action}, but file '{new}' already exists")
    is_moved = lambda x: is_external(x) and os.path.abspath(location_of(x)) == os.path.abspath(old)
    if not (moved := list(filter(is_moved, model.graph.initializer))):
        raise popart_exception(f"No ONNX model initializers have external location set to '{old}'")
    with _writing(new):
        Path(new).parent.mkdir(parents=True, exist_ok=True)
        with open(old, "rb") as source, atomic_write(new) as copy:
            shutil.copyfileobj(source, copy)
    for entry in (entry for tensor in moved for entry in tensor.external_data):
        if entry.key == "location":
            entry.value = new
