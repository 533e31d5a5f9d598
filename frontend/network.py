"""A loaded ONNX model, in the form that the importer reads."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import numpy_helper

from ..support.errors import ModelError
from ..support.signature import Port

ModelSource = str | os.PathLike[str] | bytes | onnx.ModelProto


def read_tensor(proto: onnx.TensorProto) -> np.ndarray:
    return numpy_helper.to_array(proto)


def node_reads(node: onnx.NodeProto) -> Iterator[str]:
    """The names that a node uses, those in its subgraphs included."""
    yield from filter(None, node.input)
    for attribute in node.attribute:
        if attribute.type == onnx.AttributeProto.GRAPH:
            for inner in attribute.g.node:
                yield from node_reads(inner)
            yield from (output.name for output in attribute.g.output)


def _port(value: onnx.ValueInfoProto) -> Port:
    tensor = value.type.tensor_type
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type) if tensor.elem_type else None
    sizes = [
        d.dim_value if d.HasField("dim_value") else d.dim_param or None for d in tensor.shape.dim
    ]
    return Port(value.name, dtype, sizes if tensor.HasField("shape") else None)


class Network:
    def __init__(self, source: ModelSource) -> None:
        self.label = os.fspath(source) if isinstance(source, str | os.PathLike) else "the model"
        """What errors call the model."""
        try:
            if isinstance(source, bytes):
                source = onnx.load_from_string(source)
            elif not isinstance(source, onnx.ModelProto):
                source = onnx.load(Path(source))
        except (OSError, DecodeError) as error:
            raise ModelError(f"{self.label}: {error}") from None
        graph = source.graph
        self.proto = source
        self.opsets = {entry.domain: entry.version for entry in source.opset_import}
        self.initializers = {tensor.name: read_tensor(tensor) for tensor in graph.initializer}
        self.inputs = {value.name: _port(value) for value in graph.input}
        """Every graph input. One that is also an initializer need not be fed."""
        self.outputs = {value.name: _port(value) for value in graph.output}
        self.nodes = list(graph.node)
        """Producers first."""
        self.producers = {
            name: i for i, node in enumerate(self.nodes) for name in node.output if name
        }

    def has_tensor(self, name: str) -> bool:
        return name in self.producers or name in self.inputs or name in self.initializers

    def needed(self, names: Iterable[str], nodes: Iterable[int] = ()) -> tuple[list[int], set[str]]:
        """The nodes that tensors and other nodes depend on, in order, and the names that they read."""
        found = set(nodes)
        pending = [*names, *(name for index in found for name in node_reads(self.nodes[index]))]
        seen: set[str] = set()
        while pending:
            seen.add(name := pending.pop())
            if (index := self.producers.get(name)) is not None and index not in found:
                found.add(index)
                pending.extend(node_reads(self.nodes[index]))
        return sorted(found), seen
