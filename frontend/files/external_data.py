"""Tensors whose values lie in side files: how a model refers to them, and how they are written."""

import os
import shutil
from contextlib import ExitStack
from typing import BinaryIO

import numpy as np
from onnx import TensorProto

from ...support.files import atomic_write
from ...support.side_files import entry_of
from .tensors import payload_of, set_data


def is_external(tensor: TensorProto) -> bool:
    return tensor.data_location == TensorProto.EXTERNAL


def entries_of(tensor: TensorProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in tensor.external_data}


def location_of(tensor: TensorProto) -> str:
    return entries_of(tensor).get("location", "")


def offset_of(tensor: TensorProto) -> int:
    return int(entries_of(tensor).get("offset") or 0)


def write_external(file: BinaryIO, location: str, tensor: TensorProto, array: np.ndarray) -> None:
    """Write an array at the file's position, and make the tensor refer to it there."""
    offset, length = file.tell(), file.write(payload_of(array))
    set_data(tensor, None)
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in ("location", location), ("length", length), ("offset", offset):
        tensor.external_data.add(key=key, value=str(value))


class SideFileEditor(ExitStack):
    """Edits copies of side files. They replace the files when the block ends without an error."""

    def __init__(self) -> None:
        super().__init__()
        self._copies: dict[str, BinaryIO] = {}

    def copy(self, source: str, destination: str) -> BinaryIO:
        if (entry := entry_of(destination)) not in self._copies:
            self._copies[entry] = self.enter_context(atomic_write(destination))
            with open(source, "rb") as original:
                shutil.copyfileobj(original, self._copies[entry])
        return self._copies[entry]

    def append(self, path: str, tensor: TensorProto, array: np.ndarray) -> None:
        file = self.copy(path, path)
        file.seek(0, os.SEEK_END)
        write_external(file, path, tensor, array)
        file.flush()

    def overwrite(self, path: str, tensor: TensorProto, array: np.ndarray) -> None:
        file = self.copy(path, path)
        file.seek(offset_of(tensor))
        file.write(payload_of(array))
        file.flush()  # A full disk must show before any of the files is replaced.
