"""Parses a model without its large payloads, and finds those payloads when asked."""

import dataclasses
import os
from collections.abc import Callable

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from ...support import wire
from ...support.dtypes import UINT8
from ...support.errors import BendayError, InputError, ModelError
from ...support.side_files import find_side_file
from ...support.stored import OpenFile, StoredTensor, changed
from . import tensors
from .external_data import entries_of, is_external, offset_of
from .protos import copied, require_text

Serialised = str | os.PathLike[str] | bytes | onnx.ModelProto
Locate = Callable[[str], str]
"""Gives the path of a side file from the location that a model records."""

_LFS_POINTER = b"version https://git-lfs"
_IR_VERSION_TAG = b"\x08"
_MOST_OPEN_FILES = 64
"""Some models have a side file for each tensor. Past this many, they are read at once."""


class ModelReader:
    """Errors of the constructor name the model. Those of the methods leave that to the caller."""

    def __init__(self, source: Serialised, locate: Locate | None = None) -> None:
        self.label = "the model"
        self.files: dict[str | None, OpenFile] = {}
        """Side files by their locations, and the model's own under None."""
        self.copied: list[StoredTensor] = []
        """The tensors that were read from those files, rather than left in them."""
        self._file: OpenFile | None = None
        self._payloads: list[wire.ByteRange | memoryview] = []
        self._locate = locate or self._beside_model
        if isinstance(source, str | os.PathLike):
            self.label = os.fsdecode(source)
            self._file = self.files[None] = file = _open(self.label)
            self.proto, spans = self._parse(file.mapped if file.identity.size else b"")
            self._payloads += spans
        elif isinstance(source, bytes | bytearray | memoryview):
            data = bytes(source)
            _refuse_pointer(data, self.label)
            self.proto, spans = self._parse(data)
            self._payloads += [memoryview(data)[at : at + length] for at, length in spans]
        elif isinstance(source, onnx.ModelProto):
            self.proto = self._copy(source)
        else:
            raise InputError(
                f"a model is a path, bytes, a ModelProto or a Model, not {type(source).__name__}"
            )
        if not self.proto.HasField("graph"):
            raise ModelError(f"{self.label} has no graph: it is cut short, or not an ONNX model")

    def _parse(self, data: wire.Buffer) -> tuple[onnx.ModelProto, list[wire.ByteRange]]:
        if not len(data):
            raise ModelError(f"{self.label} is empty")
        try:
            light, spans = wire.split_payloads(data)
            return onnx.ModelProto.FromString(light), spans
        except (wire.Malformed, DecodeError) as error:
            if data[:1] != _IR_VERSION_TAG:
                cause = "is not an ONNX model"
            elif isinstance(error, wire.CutShort):
                cause = f"is cut short or damaged: it ends within a field, at {len(data)} bytes"
            else:
                cause = "is damaged, nested too deeply, or not an ONNX model"
            raise ModelError(f"{self.label} {cause}") from None

    def _copy(self, model: onnx.ModelProto) -> onnx.ModelProto:
        try:
            light = copied(model, "graph")
            if model.HasField("graph"):
                light.graph.CopyFrom(copied(model.graph, "initializer"))
        except (DecodeError, ValueError):
            raise ModelError(f"{self.label} is damaged or nested too deeply") from None
        for tensor in model.graph.initializer:
            if tensors.is_large(tensor) and (data := tensor.raw_data):
                header = light.graph.initializer.add(dims=tensor.dims, data_type=tensor.data_type)
                require_text(tensor.name)
                header.name = tensor.name
                header.external_data.add(key=wire.PAYLOAD_KEY, value=str(len(self._payloads)))
                self._payloads.append(memoryview(data))
            else:
                light.graph.initializer.add().CopyFrom(tensor)
        return light

    def holds(self, tensor: onnx.TensorProto) -> bool:
        """Whether a tensor's values lie outside the parsed model."""
        if is_external(tensor) and not tensor.raw_data:
            return True
        return any(entry.key == wire.PAYLOAD_KEY for entry in tensor.external_data)

    def read(self, tensor: onnx.TensorProto) -> np.ndarray:
        """A tensor's values, in memory that no file backs."""
        found, file = self._find(tensor)
        array = self._copy_stored(found) if isinstance(found, StoredTensor) else found
        del file  # It had to stay open until now.
        return array

    def _copy_stored(self, tensor: StoredTensor) -> np.ndarray:
        array, tensor = tensor.load()
        self.copied.append(tensor)
        return array

    def view(self, tensor: onnx.TensorProto) -> tuple[np.ndarray, StoredTensor | None]:
        """A tensor's values without a copy, and their place if that makes them a mapped file."""
        found, file = self._find(tensor)
        if not isinstance(found, StoredTensor):
            return found, None
        if file is None or file not in self.files.values():
            return self._copy_stored(found), None
        checksum = file.checksum(found.offset, tensors.tensor_info(tensor).nbytes)
        if not file.is_unchanged():
            raise changed(file.path)
        array = np.ndarray(found.shape, found.dtype, file.mapped, found.offset)
        return array, dataclasses.replace(found, checksum=checksum)

    def _find(self, tensor: onnx.TensorProto) -> tuple[np.ndarray | StoredTensor, OpenFile | None]:
        if not self.holds(tensor):
            return tensors.read_tensor(tensor), None
        info, what = tensors.tensor_info(tensor), tensors.describe_tensor(tensor)
        entries, length = entries_of(tensor), tensors.length_in_file(info)
        try:
            if wire.PAYLOAD_KEY in entries:
                file, place = self._file, self._payloads[int(entries[wire.PAYLOAD_KEY])]
            else:
                place = wire.ByteRange(offset_of(tensor), int(entries.get("length") or 0) or length)
                file = self._side_file(entries["location"], what)
        except (LookupError, ValueError):
            raise ModelError(f"{what} has malformed external data: {entries}") from None
        if isinstance(place, memoryview):
            return tensors.from_bytes(tensor, place), None
        assert file is not None
        tensors.require_length(tensor, place.length)
        if place.offset < 0:
            raise ModelError(f"{what} has external data at the offset {place.offset}")
        if (end := place.offset + place.length) > file.identity.size:
            raise ModelError(
                f"the side file {file.path} is cut short: "
                f"it has {file.identity.size} bytes, and {what} ends at {end}"
            )
        if tensors.is_packed(info.dtype):
            packed = StoredTensor(file.path, place.offset, UINT8, (length,), file.identity)
            return tensors.from_bytes(tensor, self._copy_stored(packed).data), None
        return StoredTensor(file.path, place.offset, *info, file.identity), file

    def _side_file(self, location: str, what: str) -> OpenFile:
        require_text(location)
        if location in self.files:
            return self.files[location]
        try:
            file = _open(self._locate(location))
        except BendayError as error:
            raise type(error)(f"{what} is in a side file, but {error}") from None
        if len(self.files) < _MOST_OPEN_FILES:
            self.files[location] = file
        return file

    def _beside_model(self, location: str) -> str:
        if self._file is None:
            raise ModelError(
                f'there is no folder to look for "{location}" in: load the model by its path'
            )
        return find_side_file(self.label, location)


def _open(path: str) -> OpenFile:
    file = OpenFile(path)
    _refuse_pointer(file.read(0, len(_LFS_POINTER)), path)
    return file


def _refuse_pointer(head: bytes, label: str) -> None:
    if head.startswith(_LFS_POINTER):
        raise ModelError(f"{label} is a Git LFS pointer: fetch the real file with `git lfs pull`")
