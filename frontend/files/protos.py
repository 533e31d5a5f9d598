"""Walking and copying ONNX messages."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from typing import Any, TypeVar

import onnx
from google.protobuf.message import Message

from ...support.errors import ModelError

Body = onnx.GraphProto | onnx.FunctionProto
BodyT = TypeVar("BodyT", bound=Body)
MessageT = TypeVar("MessageT", bound=Message)


def describe(node: onnx.NodeProto) -> str:
    return f'node "{node_name(node)}" ({node.op_type})'


def node_name(node: onnx.NodeProto) -> str:
    return node.name or next(iter(node.output), "")


def graphs_in(attributes: Iterable[onnx.AttributeProto]) -> Iterator[onnx.GraphProto]:
    for attribute in attributes:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    return graphs_in(node.attribute)


def nested(node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    """A node and those in its subgraphs."""
    yield node
    for graph in subgraphs(node):
        for inner in graph.node:
            yield from nested(inner)


def attribute(node: onnx.NodeProto, name: str, default: Any = None) -> Any:
    values = (onnx.helper.get_attribute_value(a) for a in node.attribute if a.name == name)
    value = next(values, default)
    return value.decode() if isinstance(value, bytes) else value


def bodies(body: BodyT) -> Iterator[BodyT | onnx.GraphProto]:
    """A graph or function and all the graphs within it, outermost first."""
    yield body
    for node in body.node:
        for graph in subgraphs(node):
            yield from bodies(graph)


def model_bodies(model: onnx.ModelProto) -> list[Body]:
    defaults = [graph for f in model.functions for graph in graphs_in(f.attribute_proto)]
    return [body for top in (model.graph, *model.functions, *defaults) for body in bodies(top)]


def given_names(body: Body) -> set[str]:
    """The names that a body has before its first node runs."""
    if isinstance(body, onnx.FunctionProto):
        return set(body.input)
    return {value.name for value in (*body.input, *body.initializer)}


def defined_names(body: Body) -> set[str]:
    return given_names(body) | {name for node in body.node for name in node.output if name}


def output_names(body: Body) -> list[str]:
    if isinstance(body, onnx.FunctionProto):
        return list(body.output)
    return [value.name for value in body.output]


def node_reads(node: onnx.NodeProto) -> Iterator[str]:
    """The names that a node uses, with those that its subgraphs take from outside."""
    yield from filter(None, node.input)
    for graph in subgraphs(node):
        own = defined_names(graph)
        reads = (name for inner in graph.node for name in node_reads(inner))
        yield from (name for name in (*reads, *output_names(graph)) if name not in own)


def dependents(nodes: Iterable[onnx.NodeProto], names: Iterable[str]) -> set[str]:
    """The names, and all that the nodes, which are sorted, compute from them."""
    found = set(names)
    for node in nodes:
        if not found.isdisjoint(node_reads(node)):
            found.update(filter(None, node.output))
    return found


def rename(node: onnx.NodeProto, renamed: Callable[[str], str]) -> None:
    """Rename every tensor of a node and its subgraphs, in place."""
    for names in (node.input, node.output):
        names[:] = [name and renamed(name) for name in names]
    for graph in subgraphs(node):
        for value in (*graph.input, *graph.output, *graph.initializer, *graph.value_info):
            value.name = renamed(value.name)
        for inner in graph.node:
            rename(inner, renamed)


def metadata(
    message: onnx.ModelProto | onnx.GraphProto | onnx.NodeProto | onnx.ValueInfoProto,
) -> dict[str, str]:
    return {str(entry.key): str(entry.value) for entry in message.metadata_props}


def fresh_name(base: str, taken: Container[str]) -> str:
    name, count = base, 0
    while name in taken:
        count += 1
        name = f"{base}_{count}"
    return name


def copied(message: MessageT, *without: str) -> MessageT:
    """A copy. The fields that it goes without are never read."""
    fields = (field.name for field in message.DESCRIPTOR.fields if field.name not in without)  # type: ignore
    copy = type(message)()
    if not without:
        copy.CopyFrom(message)
        return copy
    for name in fields:
        value: Any = getattr(message, name)
        if hasattr(value, "extend"):
            getattr(copy, name).extend(value)
        elif message.HasField(name) and isinstance(value, Message):
            getattr(copy, name).CopyFrom(value)
        elif message.HasField(name):
            setattr(copy, name, value)
    return copy


def replace_all(field: Any, messages: Iterable[Message]) -> None:
    """Set a repeated field, to messages that may be its own."""
    kept = list(messages)
    del field[:]
    field.extend(kept)


def require_text(*names: str | bytes) -> None:
    """Protobuf hands over a string that is not UTF-8 as bytes."""
    for name in names:
        if isinstance(name, bytes):
            raise ModelError(f"the name {name!r} is not UTF-8 text")


def ancestors(
    names: Iterable[str],
    producers: Mapping[str, onnx.NodeProto],
    reads: Callable[[onnx.NodeProto], Iterable[str]] = node_reads,
) -> set[str]:
    """Some tensors, and all that they are computed from."""
    found, pending = set[str](), list(names)
    while pending:
        if (name := pending.pop()) not in found:
            found.add(name)
            pending += reads(producers[name]) if name in producers else ()
    return found
