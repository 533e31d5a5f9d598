"""Finds every op of a model that cannot be imported, before any is."""

from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field

import onnx

from ..support.errors import InputError, UnsupportedError, unknown_name
from .calls import FunctionKey, callee_key, has_standard_body, opsets_of, schema_of
from .files.protos import node_name, subgraphs
from .files.tensors import COMPLEX_CODES
from .importer import rule_for
from .network import Network
from .registry import Rule
from .values.strings import computes_on_strings, gives_strings

OLDEST_OPSET = 6
"""In older opsets, only the ops that were already what they are in this one are supported."""
_NODES_SHOWN = 3


@dataclass(frozen=True)
class UnsupportedOp:
    domain: str
    op_type: str
    opset: int
    form: str = ""
    """What is not supported about these nodes, if others of the op are."""
    nodes: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        shown = ", ".join(f'"{name}"' for name in self.nodes[:_NODES_SHOWN])
        if (more := len(self.nodes) - _NODES_SHOWN) > 0:
            shown += f" and {more} more"
        noun = "node" if len(self.nodes) == 1 else "nodes"
        op = f"{self.op_type} ({self.domain or 'ai.onnx'}, opset {self.opset})"
        return f"{op}{f' with {self.form}' * bool(self.form)} at {noun} {shown}"


def unsupported(network: Network, *, names: Iterable[str] | None = None) -> list[UnsupportedOp]:
    """Among the nodes that the named tensors depend on: by default, the model's outputs."""
    found: dict[tuple[str, str, int, str], UnsupportedOp] = {}
    visited: set[FunctionKey] = set()
    strings: set[str] = set()

    def visit(nodes: Iterable[onnx.NodeProto], opsets: Mapping[str, int], within: str) -> None:
        for node in nodes:
            opset, key = opsets.get(node.domain, 1), callee_key(node)
            rule = rule_for(node, opsets, {})
            is_known = (rule or has_standard_body(node, opset)) and not _is_obsolete(node, opset)
            form = _unsupported_form(node, rule, strings) if is_known else ""
            if not rule and (function := network.functions.get(key)) is not None:
                if key not in visited:
                    visited.add(key)
                    visit(function.node, {**opsets, **opsets_of(function)}, f"{function.name}/")
            elif form or not is_known:
                op = node.domain, node.op_type, opset, form
                found.setdefault(op, UnsupportedOp(*op)).nodes.append(within + node_name(node))
            if gives_strings(node, strings):
                strings.update(node.output[:1])
            for graph in subgraphs(node):
                visit(graph.node, opsets, within)

    wanted = list(network.outputs if names is None else names) or network.producers
    visit((network.nodes[index] for index in network.needed(wanted)[0]), network.opsets, "")
    return list(found.values())


def require_supported(network: Network, *, names: Iterable[str] | None = None) -> None:
    if ops := unsupported(network, names=names):
        listed = "".join(f"\n  {op}" for op in ops)
        raise UnsupportedError(f"{network.label} uses ops that are not supported:{listed}")


def _unsupported_form(node: onnx.NodeProto, rule: Rule | None, strings: Container[str]) -> str:
    if computes_on_strings(node, strings):
        return "strings"
    types = (a.i if a.name in ("to", "dtype") else a.t.data_type for a in node.attribute)
    if not node.domain and (found := next((x for x in types if x in COMPLEX_CODES), None)):
        return onnx.TensorProto.DataType.Name(found).lower()
    return rule.limits.exceeded_by(node) if rule else ""


def _is_obsolete(node: onnx.NodeProto, opset: int) -> bool:
    if node.domain or opset >= OLDEST_OPSET:
        return False
    schema = schema_of(node.op_type, OLDEST_OPSET)
    return schema is None or schema.since_version > opset


def dependencies(network: Network, names: Iterable[str]) -> set[str]:
    """All the names that these tensors are computed from. Raises if they cannot be."""
    for name in (names := list(names)):
        if not isinstance(name, str) or not network.has_tensor(name):
            message = unknown_name("output", name, network.outputs)
            raise InputError(message.replace("has no output", "has no output or tensor"))
    require_supported(network, names=names)
    return network.needed(names)[1]
