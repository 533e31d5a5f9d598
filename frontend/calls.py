"""Ops that are defined by other ops: a model's own functions, and the standard's bodies."""

from collections.abc import Iterable, Mapping, Sequence

import onnx
from onnx import defs

from ..support.errors import ModelError
from ..support.signature import Port
from .files import protos
from .files.tensors import declare

FunctionKey = tuple[str, str, str]
"""A domain, a name and an overload."""


def local_functions(model: onnx.ModelProto) -> dict[FunctionKey, onnx.FunctionProto]:
    return {(f.domain, f.name, f.overload): f for f in model.functions}


def callee_key(node: onnx.NodeProto) -> FunctionKey:
    return node.domain, node.op_type, node.overload


def opsets_of(owner: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    return {entry.domain: entry.version for entry in owner.opset_import}


def schema_of(op_type: str, opset: int, domain: str = "") -> defs.OpSchema | None:
    try:
        return defs.get_schema(op_type, opset, domain)
    except (defs.SchemaError, TypeError):
        return None


def has_standard_body(node: onnx.NodeProto, opset: int) -> bool:
    schema = schema_of(node.op_type, opset, node.domain)
    return schema is not None and bool(_body_versions(schema))


def standard_body(
    node: onnx.NodeProto, opset: int, inputs: Sequence[Port | None]
) -> onnx.FunctionProto:
    """The standard's definition of a node, which may depend on its attributes and input types."""
    schema = defs.get_schema(node.op_type, opset, node.domain)
    versions = _body_versions(schema)
    version = max((v for v in versions if v <= opset), default=min(versions))
    defaults = [a.default_value for a in schema.attributes.values() if a.default_value.name]
    if version in schema.context_dependent_function_opset_versions:  # type: ignore
        types = [declare(port).type.SerializeToString() if port else b"" for port in inputs]
        build = schema.get_context_dependent_function_with_opset_version  # type: ignore
        try:
            data = build(version, node.SerializeToString(), types)
        except (RuntimeError, defs.SchemaError, onnx.shape_inference.InferenceError) as error:
            raise ModelError(str(error)) from None
    else:
        data = schema.get_function_with_opset_version(version)  # type: ignore
    function = onnx.FunctionProto.FromString(data)
    if not function.node:
        raise ModelError("the standard does not define it for these attributes and inputs")
    function.attribute_proto.extend(defaults)
    return function


def _body_versions(schema: defs.OpSchema) -> list[int]:
    return [*schema.function_opset_versions, *schema.context_dependent_function_opset_versions]  # type: ignore


def instantiate(
    function: onnx.FunctionProto, call: onnx.NodeProto
) -> tuple[list[onnx.NodeProto], list[str]]:
    """The function's nodes with the call's inputs and attributes put in, and its output names."""
    if any(call.input[len(function.input) :]):
        raise ModelError(f"it has {len(call.input)} inputs, but takes {len(function.input)}")
    label = prefix = f"{protos.node_name(call)}/"
    while any(name.startswith(prefix) for name in protos.node_reads(call)):
        prefix += "/"
    actual = dict.fromkeys(function.input, "") | dict(zip(function.input, call.input, strict=False))
    attributes = {a.name: a for a in (*function.attribute_proto, *call.attribute)}

    def renamed(name: str) -> str:
        return actual.get(name, prefix + name)

    nodes = [protos.copied(node) for node in function.node]
    for node in nodes:
        node.name = label + protos.node_name(node)
        protos.rename(node, renamed)
    _bind_attributes(nodes, attributes)
    return nodes, [renamed(name) for name in function.output]


def _bind_attributes(
    nodes: Iterable[onnx.NodeProto], given: Mapping[str, onnx.AttributeProto]
) -> None:
    for node in nodes:
        for graph in protos.subgraphs(node):
            _bind_attributes(graph.node, given)
        for index, attribute in reversed(list(enumerate(node.attribute))):
            if attribute.ref_attr_name in given:
                name = attribute.name
                attribute.CopyFrom(given[attribute.ref_attr_name])
                attribute.name = name
            elif attribute.ref_attr_name:
                del node.attribute[index]
