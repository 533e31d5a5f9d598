"""Raises a model's opset with ONNX's converter, and puts back what that drops."""

import onnx
from onnx import version_converter

from ..support.errors import InputError, UnsupportedError
from .files import protos, tensors
from .loading import Contents


def with_opset(contents: Contents, old: int, new: int) -> Contents:
    newest = onnx.defs.onnx_opset_version()
    if not isinstance(new, int) or not old <= new <= newest:
        raise InputError(f"the opset can be raised from {old} up to {newest}, not set to {new!r}")
    if contents.proto.functions:
        raise UnsupportedError(
            f"{contents.label} has local functions, whose opset cannot be raised: "
            "inline them with onnx.inliner first"
        )
    try:
        converted = version_converter.convert_version(contents.proto, new).graph
    except Exception as error:  # Its C++ raises several kinds.
        cause = str(error).rpartition("failed: ")[2]
        raise UnsupportedError(f"{contents.label} cannot take opset {new}: {cause}") from None
    raised = contents.copy()
    graph = raised.proto.graph
    nodes = lambda graph: (x for body in protos.bodies(graph) for x in body.node if x.output)
    notes = {node.output[0]: node.metadata_props for node in nodes(contents.proto.graph)}
    for node in nodes(converted):
        protos.replace_all(node.metadata_props, notes.get(node.output[0], ()))
    protos.replace_all(graph.node, converted.node)
    for tensor in converted.initializer:
        if tensor.name not in raised.initializers:
            raised.add(tensor.name, tensors.read_tensor(tensor))
    for entry in raised.proto.opset_import:
        entry.version = entry.version if entry.domain else new
    needed = onnx.helper.find_min_ir_version_for(list(raised.proto.opset_import), True)
    if raised.proto.ir_version < 4:  # Every initializer was listed as an input, and none was one.
        protos.replace_all(
            graph.input, (x for x in graph.input if x.name not in raised.initializers)
        )
    raised.proto.ir_version = max(raised.proto.ir_version, needed, 4)
    return raised
