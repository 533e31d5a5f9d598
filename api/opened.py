"""A session's model, which the cache can describe without onnx being imported."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from ..support import wire
from ..support.dtypes import TensorInfo
from ..support.errors import BendayError
from ..support.signature import Port
from ..support.stored import OpenFile, StoredTensor
from . import caching
from .options import Options

if TYPE_CHECKING:
    from ..frontend.network import ModelSource, Network
    from .model import Model

_SHORT_PAYLOAD = 8192
"""The most bytes of a tensor that can be compiled in."""
_MOST_FILES, _MOST_COPIED_BYTES = 16, 16 << 20
"""A model with more files, or more weights that are not plain bytes in them, gets no record."""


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


def open_network(model: ModelSource | Model) -> Network:
    from ..frontend.network import Network
    from .model import Model

    return model.network() if isinstance(model, Model) else Network(model)


class OpenedModel:
    """The part of a `Network` that running cached programs needs."""

    label: str
    inputs: dict[str, Port]
    outputs: dict[str, Port]
    initializers: dict[str, np.ndarray]
    stored: dict[str, StoredTensor]

    @property
    def network(self) -> Network:
        raise NotImplementedError

    @property
    def fingerprint(self) -> str:
        return self.network.fingerprint

    def metadata(self) -> ModelMetadata:
        model, graph = self.network.proto, self.network.proto.graph
        texts = model.producer_name, graph.name, model.domain, model.doc_string, graph.doc_string
        custom = {entry.key: entry.value for entry in model.metadata_props}
        return ModelMetadata(*texts, model.model_version, custom)


class ParsedModel(OpenedModel):
    def __init__(self, model: ModelSource | Model) -> None:
        self._network = network = open_network(model)
        self.label, self.inputs, self.outputs = network.label, network.inputs, network.outputs
        self.initializers, self.stored = network.initializers, network.stored

    @property
    def network(self) -> Network:
        return self._network

    def record(self) -> dict[str, Any] | None:
        """What `RecalledModel` is made from."""
        network, files = self.network, self.network.contents.files
        copied = {name: x for name, x in self.initializers.items() if name not in self.stored}
        if len(files) > _MOST_FILES or sum(x.nbytes for x in copied.values()) > _MOST_COPIED_BYTES:
            return None
        return {
            "files": [(file.path, *_version(file)) for file in files],
            "fingerprint": network.fingerprint,
            "inputs": self.inputs,
            "outputs": self.outputs,
            "initializers": {
                name: self.stored.get(name) or (TensorInfo(x.dtype, x.shape), x.tobytes())
                for name, x in self.initializers.items()
            },
            "constants": frozenset(network.constants),
            "proto": network.proto.SerializeToString(),
        }


class RecalledModel(OpenedModel):
    """The graph comes from the record too, so the file may be replaced before it is needed."""

    def __init__(self, label: str, record: dict[str, Any], files: Sequence[OpenFile]) -> None:
        self.label, self.inputs, self.outputs = label, record["inputs"], record["outputs"]
        self._fingerprint, self._files = record["fingerprint"], files
        self._proto, self._constants = record["proto"], record["constants"]
        self.initializers, self.stored = {}, {}
        mapped = {file.path: file.mapped for file in files}
        for name, x in record["initializers"].items():
            if isinstance(x, StoredTensor):
                self.stored[name] = x
                self.initializers[name] = np.ndarray(x.shape, x.dtype, mapped[x.path], x.offset)
            else:
                (dtype, shape), data = x
                self.initializers[name] = np.ndarray(shape, dtype, data)

    @property
    def fingerprint(self) -> str:
        return self._fingerprint

    @property
    def network(self) -> Network:
        return self._parsed

    @cached_property
    def _parsed(self) -> Network:
        import onnx

        from ..frontend.loading import Contents
        from ..frontend.network import Network

        proto = onnx.ModelProto.FromString(self._proto)
        weights = self.initializers, self.stored, set(self._constants)
        return Network(Contents(self.label, proto, *weights, self._files))


def open_for_inference(model: ModelSource | Model, options: Options) -> OpenedModel:
    """Raises if the outputs need unsupported ops. Only a model that passed that gets a record."""
    key = _record_key(model, options)
    if (record := caching.recall(key)) and (files := _unchanged_files(record["files"])):
        assert isinstance(model, str | os.PathLike)
        return RecalledModel(os.fsdecode(model), record, files)
    from .jobs import dependencies

    parsed = ParsedModel(model)
    dependencies(parsed.network, parsed.outputs)
    # The file may have been replaced between being hashed and being parsed.
    if key and key == _record_key(model, options) and (record := parsed.record()):
        caching.remember(key, record)
    return parsed


def _record_key(model: object, options: Options) -> str | None:
    """A file's place and version, and a hash of all of it but the large weights."""
    if not isinstance(model, str | os.PathLike) or not caching.key_of(options):
        return None
    # Parsing says what is wrong with the file.
    with suppress(BendayError, wire.Malformed, ValueError):
        file = OpenFile(os.fsdecode(model))
        with file.mapped as data:
            light, spans = wire.split_payloads(data)
        digest = hashlib.sha256(light)
        for offset, length in spans:
            if length <= _SHORT_PAYLOAD:
                digest.update(os.pread(file.descriptor, length, offset))
        place = file.path, os.path.realpath(file.path)
        return caching.key_of(options, "model", place, _version(file), digest.digest())
    return None


def _version(file: OpenFile) -> tuple[int, ...]:
    """A copy can keep a file's modification time, but not the time at which its inode changed."""
    return *file.identity, os.fstat(file.descriptor).st_ctime_ns


def _unchanged_files(versions: Iterable[tuple[Any, ...]]) -> list[OpenFile]:
    """All of the files, or none if any has changed."""
    with suppress(BendayError):
        pairs = [(OpenFile(path), tuple(version)) for path, *version in versions]
        if all(_version(file) == version and file.identity.size for file, version in pairs):
            return [file for file, _ in pairs]
    return []
