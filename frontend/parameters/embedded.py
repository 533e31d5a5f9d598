"""Turns weights that a file keeps within its nodes into initializers, which a step can update."""

import re

import onnx
from onnx import helper

from ..files import protos, tensors
from ..loading import Contents
from .reads import Graph, Role

_ADDED_CONSTANT = re.compile(r"Constant_\d+(_\d+)?")
"""What `Model` calls the plain arrays in an expression."""


def hoist_from_subgraphs(contents: Contents) -> None:
    """Loading has moved the large ones."""
    contents.constants -= contents.nested
    _, *inner = protos.bodies(contents.proto.graph)
    taken = contents.tensor_names()
    for graph in inner:
        inputs = {value.name for value in graph.input}
        for index, tensor in reversed(list(enumerate(graph.initializer))):
            if (
                tensor.data_type in tensors.FLOAT_CODES
                and tensor.dims
                and tensor.name not in inputs
            ):
                taken.add(name := protos.fresh_name(tensor.name, taken))
                contents.add(name, tensors.read_tensor(tensor).copy())
                graph.node.insert(0, helper.make_node("Identity", [name], [tensor.name]))
                del graph.initializer[index]


def adopt_constants(contents: Contents) -> None:
    """Some converters write no initializers, and put every weight in a Constant node."""
    graph = Graph(contents)
    if any(contents.initializers[name].ndim for name in graph.weights if name not in graph.added):
        return
    contents.constants &= {name for name in contents.constants if _ADDED_CONSTANT.fullmatch(name)}
    nodes = contents.proto.graph.node
    for index, node in reversed(list(enumerate(nodes))):
        if (tensor := _float_constant(node)) and not _ADDED_CONSTANT.fullmatch(node.output[0]):
            array = tensors.read_tensor(tensor)
            if array.size > 1 or (array.ndim and _is_in_layer(graph, node.output[0])):
                contents.add(node.output[0], array.copy())
                del nodes[index]


def _float_constant(node: onnx.NodeProto) -> onnx.TensorProto | None:
    is_constant = node.op_type == "Constant" and not node.domain and len(node.output) == 1
    values = (x.t for x in node.attribute if is_constant and x.name == "value")
    return next((x for x in values if x.data_type in tensors.FLOAT_CODES), None)


def _is_in_layer(graph: Graph, name: str) -> bool:
    """Converters give literals the shape [1], which the bias of a layer with one output has too."""
    return any(
        graph.role(read) == Role.LAYER
        or (read.node.op_type == "Add" and "MatMul" in map(graph.made_by, read.node.input))
        for read in graph.reads[name]
    )
