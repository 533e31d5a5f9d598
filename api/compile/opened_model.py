"""A session's model, which the cache can describe without onnx being imported."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import astuple, dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from ...support import wire
from ...support.dtypes import SMALL, TensorInfo
from ...support.errors import BendayError
from ...support.side_files import find_side_file
from ...support.signature import Port
from ...support.stored import OpenFile, StoredTensor, bytes_of
from . import cache

if TYPE_CHECKING:
    from ...frontend.network import ModelSource, Network

_SHORT_PAYLOAD = 8 * SMALL
"""The most bytes of a tensor that can be compiled in."""
_MOST_FILES = 16
"""A model with more files gets no record."""

Files = Mapping[str | None, OpenFile]
"""Side files by their locations, and the model's own under None."""
Place = tuple[str | None, int]
"""One of those files, and an offset in it."""


@dataclass(frozen=True)
class ModelMetadata:
    """Has the fields of ONNX Runtime's."""

    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


class OpenedModel:
    """The part of a `Network` that running cached programs needs."""

    label: str
    inputs: dict[str, Port]
    outputs: dict[str, Port]
    initializers: dict[str, np.ndarray]
    stored: dict[str, StoredTensor]
    paths: set[str]
    """The files that it was read from."""

    @cached_property
    def network(self) -> Network:
        raise NotImplementedError

    @cached_property
    def fingerprint(self) -> str:
        return self.network.fingerprint

    @cached_property
    def inferred_outputs(self) -> list[Port]:
        from ...frontend.inference import completed_outputs

        return completed_outputs(self.network.proto, self.outputs)

    @cached_property
    def metadata(self) -> ModelMetadata:
        model, graph = self.network.proto, self.network.proto.graph
        texts = model.producer_name, graph.name, model.domain, model.doc_string, graph.doc_string
        custom = {entry.key: entry.value for entry in model.metadata_props}
        return ModelMetadata(*texts, model.model_version, custom)


class ParsedModel(OpenedModel):
    def __init__(self, network: Network) -> None:
        self.network = network
        self.label, self.inputs, self.outputs = network.label, network.inputs, network.outputs
        self.initializers, self.stored = network.initializers, network.stored
        self.paths = {x.path for x in (*network.contents.files.values(), *network.contents.copied)}

    def record(self) -> dict[str, Any] | None:
        """What `RecalledModel` is made from. It says where in the files the weights lie."""
        from ...frontend.files.protos import copied

        network, files = self.network, self.network.contents.files
        if len(files) > _MOST_FILES:
            return None
        locations = {file.path: location for location, file in files.items()}
        spans = [
            (locations[x.path], x.offset, TensorInfo(x.dtype, x.shape).nbytes, x.checksum)
            for x in network.contents.copied
        ]
        sizes = {x.nbytes for name, x in self.initializers.items() if name not in self.stored}
        places = _places_by_hash(files, [span[:3] for span in spans], sizes)
        initializers: dict[str, tuple[TensorInfo, Place | bytes]] = {}
        for name, x in self.initializers.items():
            if stored := self.stored.get(name):
                place = locations[stored.path], stored.offset
            elif (place := places.get(_hash(bytes_of(x)))) is None:
                if x.size > SMALL:
                    return None
                place = x.tobytes()  # Shapes and axes are often written as varints.
            initializers[name] = TensorInfo(x.dtype, x.shape), place
        proto = copied(network.proto)
        for tensor in proto.graph.initializer:
            tensor.ClearField("raw_data")
        return {
            "sizes": {location: file.identity.size for location, file in files.items()},
            "copied": spans,
            "fingerprint": network.fingerprint,
            "inputs": self.inputs,
            "outputs": self.outputs,
            "inferred_outputs": self.inferred_outputs,
            "metadata": astuple(self.metadata),
            "initializers": initializers,
            "constants": frozenset(network.constants),
            "proto": proto.SerializeToString(),
        }


def _places_by_hash(
    files: Files, copied: list[tuple[str | None, int, int]], sizes: set[int]
) -> dict[bytes, Place]:
    """Where to find the tensors that loading has copied, whatever it has named them since."""
    with files[None].map() as data:
        spans = [*copied, *((None, *span) for span in wire.data_spans(data))]
    return {
        _hash(files[location].read(offset, length)): (location, offset)
        for location, offset, length in spans
        if length in sizes
    }


def _hash(data: bytes | memoryview) -> bytes:
    return hashlib.sha256(data).digest()


class RecalledModel(OpenedModel):
    """The graph comes from the record too, so the file may be replaced before it is needed."""

    def __init__(self, label: str, record: dict[str, Any], files: Files) -> None:
        self.label, self.inputs, self.outputs = label, record["inputs"], record["outputs"]
        self.fingerprint, self._files = record["fingerprint"], files
        self._proto, self._constants = record["proto"], record["constants"]
        self.inferred_outputs = record["inferred_outputs"]
        self.metadata = ModelMetadata(*record["metadata"])
        self.paths = {file.path for file in files.values()}
        self.initializers, self.stored = {}, {}
        for name, (info, place) in record["initializers"].items():
            if isinstance(place, bytes):
                data, start = place, 0
            elif info.nbytes <= _SHORT_PAYLOAD:
                data, start = files[place[0]].read(place[1], info.nbytes), 0
            else:
                file, start = files[place[0]], place[1]
                data = file.mapped
                self.stored[name] = StoredTensor(
                    file.path, start, info.dtype, info.shape, file.identity
                )
            self.initializers[name] = np.ndarray(info.shape, info.dtype, data, start)

    @cached_property
    def network(self) -> Network:
        import onnx

        from ...frontend.files.tensors import light_tensor
        from ...frontend.loading import Contents
        from ...frontend.network import Network

        proto = onnx.ModelProto.FromString(self._proto)
        for tensor in proto.graph.initializer:
            tensor.CopyFrom(light_tensor(tensor.name, self.initializers[tensor.name]))
        weights = self.initializers, self.stored, set(self._constants)
        return Network(Contents(self.label, proto, *weights, files=self._files))


def open_for_inference(model: ModelSource, *, cached: bool) -> OpenedModel:
    """Raises if the outputs need unsupported ops. Only a model that passed that gets a record."""
    key = None
    if isinstance(model, str | os.PathLike) and cached and cache.key_of():
        # Parsing says what is wrong with the file.
        with suppress(BendayError, wire.Malformed, ValueError):
            key = _record_key(file := OpenFile(path := os.fsdecode(model)))
            if (record := cache.recall(key)) and (recalled := _recalled(path, file, record)):
                return recalled
    from ...frontend.coverage import dependencies
    from ...frontend.network import open_network

    parsed = ParsedModel(open_network(model))
    dependencies(parsed.network, parsed.outputs)
    with suppress(BendayError, wire.Malformed, ValueError):
        # The file may have been replaced between being hashed and being parsed.
        is_same = key and key == _record_key(parsed.network.contents.files[None])
        if is_same and (record := parsed.record()):
            cache.remember(key, record)
    return parsed


def _record_key(file: OpenFile) -> str | None:
    """A file's path, and a hash of all of it but the large weights, of which the places count."""
    if not file.is_unchanged():
        return None
    with file.map() as data:
        light, spans = wire.split_payloads(data)
    digest = hashlib.sha256(light)
    for offset, length in spans:
        if length <= _SHORT_PAYLOAD:
            digest.update(file.read(offset, length))
    return cache.key_of("model", file.path, repr(spans), digest.digest())


def _recalled(path: str, file: OpenFile, record: dict[str, Any]) -> RecalledModel | None:
    """None if a side file has changed in more than its large weights."""
    files = {x: file if x is None else OpenFile(find_side_file(path, x)) for x in record["sizes"]}
    if any(files[x].identity.size != size for x, size in record["sizes"].items()):
        return None
    if any(files[x].checksum(at, length) != crc for x, at, length, crc in record["copied"]):
        return None
    recalled = RecalledModel(path, record, files)
    return recalled if all(x.is_unchanged() for x in files.values()) else None
