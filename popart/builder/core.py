"""The graph that a `Builder` is writing: its names, its nodes and the types of its tensors."""

from __future__ import annotations

import itertools
from collections import ChainMap
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, TensorProto, TypeProto, helper

from benday.api.extend.models import PRODUCER, copied, is_external
from benday.api.extend.tensors import SMALL

from ..config.debug import DebugInfo, Named, name_of
from ..errors import popart_exception
from ..files.models import to_tensor
from .node_checks import check_inferred, check_node
from .shapes import KnownTensors, infer

_graph_numbers = itertools.count()


def make_attribute(name: str, value: Any) -> AttributeProto:
    if isinstance(value, BuilderCore):
        value = value.graph
    elif isinstance(value, np.ndarray):
        value = to_tensor(value)
    empty = isinstance(value, list) and not value
    return helper.make_attribute(name, value, attr_type=AttributeProto.INTS if empty else None)


class BuilderCore:
    def __init__(
        self, parent: BuilderCore | None = None, model: onnx.ModelProto | None = None
    ) -> None:
        self.parent = parent
        self.model = model or onnx.ModelProto(ir_version=4, producer_name=PRODUCER)
        self.graph = self.model.graph
        self.known: KnownTensors = (
            parent.known.child() if parent else KnownTensors(ChainMap(), ChainMap())
        )
        self.scopes: list[str] = []
        self.annotations: dict[str, Any] = {}
        """The attributes that open contexts give to every new node."""
        self.replicas: int | None = parent.replicas if parent else None
        self.borrowed: set[str] = set()
        """The tensors of an ancestor's that are listed as inputs of this graph."""
        self._nodes: dict[frozenset[str], onnx.NodeProto] = {}
        self._own_ids: set[str] = set()
        self._ids_below: set[str] = set()
        self._suffixes: dict[str, int] = {}
        if model is None:
            self.graph.name = f"BuilderGraph_{next(_graph_numbers)}"
        else:
            self._adopt()

    def _adopt(self) -> None:
        """Learn the names and types of a loaded graph."""
        graph = self.graph
        declared = {v.name: v.type for v in (*graph.output, *graph.value_info, *graph.input)}
        self.known.types.update((value.name, value.type) for value in graph.input)
        for tensor in graph.initializer:
            self.learn(tensor.name, tensor)
        for node in graph.node:
            self._infer(node)
            self._nodes[frozenset(node.output)] = node
            self.known.types.update(
                (id, declared[id])
                for id in node.output
                if id in declared and not self.known.is_static(id)
            )
        self._own_ids.update(self.known.types)

    @property
    def opsets(self) -> dict[str, int]:
        """The imported version of each domain. The standard one is ""."""
        imports = self.model.opset_import
        return {
            "" if entry.domain == "ai.onnx" else entry.domain: entry.version for entry in imports
        }

    def scoped(self, name: str) -> str:
        return "/".join([*self.scopes, name])

    def _lineage(self) -> list[BuilderCore]:
        return [self, *self.parent._lineage()] if self.parent else [self]

    def new_id(self, base: str) -> str:
        """A name that neither this graph, its ancestors nor its descendants have used."""
        base, lineage = self.scoped(base), self._lineage()
        taken = [self._ids_below, *(core._own_ids for core in lineage)]
        number = self._suffixes.get(base, 0)
        id = f"{base}/{number}" if number else base
        while any(id in ids for ids in taken):
            number += 1
            id = f"{base}/{number}"
        self._suffixes[base] = number
        self._own_ids.add(id)
        for ancestor in lineage[1:]:
            ancestor._ids_below.add(id)
        return id

    def declare(self, id: str, type: TypeProto, metadata: Mapping[str, int]) -> None:
        """List a graph input."""
        self.known.types[id] = type
        self.graph.input.append(self.value_info(id))
        for key, value in metadata.items():
            self.model.metadata_props.add(key=f"{key}/{id}", value=str(value))

    def learn(self, id: str, tensor: TensorProto) -> None:
        """Note the type of an initializer or constant, and its value if that is small."""
        self.known.types[id] = helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
        if np.prod(tensor.dims) <= SMALL and not is_external(tensor):
            self.known.values[id] = kept = copied(tensor)
            kept.name = id

    def value_info(self, id: str) -> onnx.ValueInfoProto:
        type = self.known.types.get(id)
        typed = type is not None and type.WhichOneof("value")
        return onnx.ValueInfoProto(name=id, type=type if typed else None)

    def add_node(
        self,
        op_type: str,
        inputs: Sequence[str],
        attributes: Mapping[str, Any],
        context: Named,
        *,
        domain: str,
        version: int,
        outputs: int = 1,
        input_counts: range | None = None,
        output_counts: range | None = None,
        optional: Collection[int] = (),
    ) -> list[str]:
        """Attributes that are None are left out. Inputs past the least count may be ""."""
        ids = [self.new_id(f"{op_type}:{index}") for index in range(outputs)]
        _check_count(f"{op_type} has invalid number of inputs", len(inputs), input_counts)
        _check_count(f"{op_type} has an invalid number of outputs", outputs, output_counts)
        required = input_counts.start if input_counts else 0
        for index, id in enumerate(inputs):
            if id not in self.known.types and (id or (index < required and index not in optional)):
                raise popart_exception(f"Unknown tensor '{id}', input {index} of {op_type}")
        node = onnx.NodeProto(op_type=op_type, domain=domain, input=inputs, output=ids)
        if (name := name_of(context)) or self.scopes:
            node.name = self.scoped(name or op_type)
        given = {key: value for key, value in attributes.items() if value is not None}
        given = {**self.annotations, **given}
        check_node(node, given, self.known)
        given["__debug_info_id"] = DebugInfo(node.name or op_type, "popartbuilder").getId()
        # ONNX Runtime takes the first attribute of a Constant for its value.
        keys = sorted(given, reverse=op_type == "Constant")
        node.attribute.extend(make_attribute(key, given[key]) for key in keys)
        self._import(domain, version)
        for attribute in node.attribute:
            if isinstance(callee := given[attribute.name], BuilderCore):
                self._embed(callee, attribute.g, passed=0 if op_type == "If" else len(inputs))
        self._infer(node)
        self.graph.node.append(node)
        self._nodes[frozenset(ids)] = self.graph.node[-1]
        self.graph.value_info.extend(map(self.value_info, ids))
        return ids

    def _embed(self, callee: BuilderCore, copy: onnx.GraphProto, passed: int) -> None:
        """In ONNX, a subgraph reads what no caller passes from its parent, without listing it."""
        for index in reversed(range(len(copy.input))):
            if len(copy.input) > passed and copy.input[index].name in callee.borrowed:
                del copy.input[index]
        for domain, version in callee.opsets.items():
            if domain not in self.opsets:
                self._import(domain, version)

    def _import(self, domain: str, version: int) -> None:
        """A graph's own ops decide a version, even where a subgraph imported it first."""
        for entry in self.model.opset_import:
            if domain in (entry.domain, entry.domain.removeprefix("ai.onnx")):
                entry.version = version
                return
        self.model.opset_import.add(domain=domain, version=version)

    def _infer(self, node: onnx.NodeProto) -> None:
        value = next((a.t for a in node.attribute if a.name == "value" and a.HasField("t")), None)
        if node.op_type == "Constant" and value is not None:
            self.learn(node.output[0], value)
            return
        types = infer(node, self.known, self.opsets, self.replicas)
        check_inferred(node, types)
        self.known.types.update((id, types.get(id, TypeProto())) for id in node.output if id)

    def node(self, outputs: str | Collection[str]) -> onnx.NodeProto:
        """The node whose outputs are exactly these."""
        ids = frozenset([outputs] if isinstance(outputs, str) else outputs)
        if ids not in self._nodes:
            raise popart_exception(
                f"Could not find a node with outputs {' ,'.join(sorted(ids))}. "
                "Must specify all outputs of a node"
            )
        return self._nodes[ids]


def _check_count(problem: str, count: int, allowed: range | None) -> None:
    if allowed is not None and count not in allowed:
        bounds = f"between {allowed.start} and {allowed[-1]}"
        raise popart_exception(
            f"{problem} {count}. Must be {allowed.start if len(allowed) == 1 else bounds}"
        )
