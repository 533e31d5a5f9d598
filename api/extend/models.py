"""Reading, walking and editing ONNX models. A `Network` is one that is ready to be imported."""

import numpy as np
import onnx

from ...frontend.calls import schema_of
from ...frontend.files.external_data import SideFileEditor, is_external, location_of, write_external
from ...frontend.files.protos import (
    attribute,
    bodies,
    copied,
    dependents,
    nested,
    node_name,
    node_reads,
    replace_all,
    subgraphs,
)
from ...frontend.files.sources import ModelReader
from ...frontend.files.tensors import tensor_header, unpack_narrow
from ...frontend.loading import PRODUCER, written_by_popart
from ...frontend.network import Network
from ...support.files import FilePath, atomic_write
from ...support.side_files import entry_of, lies_in

__all__ = [
    "PRODUCER", "FilePath", "Network", "SideFileEditor", "atomic_write", "attribute", "copied",
    "dependents", "entry_of", "graphs_in", "is_external", "lies_in", "location_of", "nested",
    "node_name", "node_reads", "read_external", "replace_all", "schema_of", "standardise",
    "subgraphs", "tensor_header", "tensors_in", "write_external",
]  # fmt: skip


def graphs_in(graph: onnx.GraphProto) -> list[onnx.GraphProto]:
    """A graph and all that are nested in it."""
    return list(bodies(graph))


def tensors_in(graph: onnx.GraphProto) -> list[onnx.TensorProto]:
    """The initializers and tensor attributes of a graph and its subgraphs."""
    graphs = graphs_in(graph)
    attributes = (a.t for g in graphs for node in g.node for a in node.attribute if a.HasField("t"))
    return [*(tensor for g in graphs for tensor in g.initializer), *attributes]


def standardise(model: onnx.ModelProto) -> None:
    """Put the narrow tensors that PopART packs in standard form, and say so in the model."""
    by_popart = written_by_popart(model)
    for tensor in tensors_in(model.graph):
        unpack_narrow(tensor, by_popart)
    if by_popart:
        model.producer_name = PRODUCER


def read_external(tensor: onnx.TensorProto, path: str) -> np.ndarray:
    """The values of a tensor whose side file is at `path`."""
    empty = onnx.ModelProto(graph=onnx.GraphProto())
    return ModelReader(empty, lambda location: path).read(tensor)
