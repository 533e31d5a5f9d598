"""Imports the nodes that a program needs into the graph dialect, whose sizes may be symbols."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import reduce
from itertools import count, takewhile
from typing import Any

import numpy as np
import onnx
from xdsl.builder import Builder
from xdsl.dialects.builtin import IntAttr, ModuleOp
from xdsl.ir import Attribute
from xdsl.rewriter import InsertPoint
from xdsl.utils.exceptions import VerifyException

from ..dialects import functions, graph, scope
from ..dialects.attributes import Provenance, info_of, tensor_type
from ..dialects.control_flow import ShapesVary
from ..dialects.tensor import Tensor, constant, empty
from ..support.dtypes import (
    FLOAT32,
    FLOATS,
    HALVES,
    INT8,
    NARROW,
    SMALL,
    STRING,
    UINT8,
    TensorInfo,
    stored_as,
)
from ..support.errors import BendayError, ModelError, UnsupportedError
from ..support.executable import Assembly
from ..support.signature import Port, element_name
from . import calls, graphcore, microsoft, ml, ops  # noqa: F401  (importing a domain registers it)
from .files.protos import node_name
from .files.tensors import read_tensor
from .limits import require_rank
from .measuring import DataDependentShape, Measurer, Sizing
from .mode import ImportMode
from .network import Network
from .node import Names, Node, Subgraph
from .registry import Rule, Rules, find_rule
from .values.containers import Absent, Container, TensorSequence, Value
from .values.narrow import decoded
from .values.results import return_value
from .values.strings import StringTable

PLACEMENT = {
    "__ipu_number": "device",
    "__pipeline_stage": "stage",
    "__recompute_output_in_backward_pass": "recompute",
}
"""Node attributes that become attributes of every op that the node is imported as."""

# What a rule raises when a node's attributes or inputs are not what its op allows.
MALFORMED = (VerifyException, ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


def is_constant(array: np.ndarray) -> bool:
    """Whether an initializer is compiled in. All others are data, which programs share."""
    is_quantised = array.dtype in (INT8, UINT8) and array.ndim > 1
    is_weight = is_quantised or (array.dtype in FLOATS and array.ndim > 0)
    return array.size <= SMALL and not is_weight


def node_provenance(node: onnx.NodeProto) -> Provenance:
    return Provenance(node_name(node), node.op_type)


def rule_for(node: onnx.NodeProto, opsets: Mapping[str, int], overrides: Rules) -> Rule | None:
    key = node.domain, node.op_type, opsets.get(node.domain, 1)
    return find_rule(*key, overrides) or find_rule(*key)


def _require_tensors(names: Iterable[str], values: list[Any]) -> list[Tensor]:
    for name, value in zip(names, values, strict=False):
        if isinstance(value, Container):
            raise ModelError(f'"{name}" is {value.noun}, where a tensor is needed')
    return values


class Importer:
    def __init__(
        self,
        network: Network,
        inputs: Mapping[str, TensorInfo],
        mode: ImportMode | None = None,
        sizing: Sizing | None = None,
    ) -> None:
        """`inputs` are those of one micro-batch."""
        self.network, self.mode = network, mode or ImportMode()
        self.sizing = sizing = sizing or Sizing()
        with sizing.assumptions.in_force():
            current = lambda x: x._replace(shape=tuple(map(sizing.assumptions.current, x.shape)))
            self.inputs: Mapping[str, TensorInfo] = {name: current(x) for name, x in inputs.items()}
        self.module = ModuleOp([])
        changing = self.mode.variables if self.mode.follows_variables else ()
        steady = {name: x for name, x in network.initializers.items() if name not in changing}
        self.measurer = Measurer(self.module.body.block, sizing, steady)
        self.names: Names = ChainMap()
        self.baked = self.measurer.baked
        """Initializers whose values are part of the program."""
        self.salts: tuple[Tensor, ...] = ()
        self.strings = StringTable()
        self.assemblies: list[Assembly] = []
        self.opsets: Mapping[str, int] = network.opsets
        """Those of the graph or function that is being imported."""
        self._imported: set[int] = set()
        self._draws = 0

    @contextmanager
    def building(self) -> Iterator[None]:
        """Within this, tensors can be loaded, combined with others and made outputs."""
        builder = Builder(InsertPoint.at_end(self.module.body.block))
        assumptions, resolve = self.sizing.assumptions, self.measurer.resolve
        assumptions.cause = lambda: str(Provenance.at(scope.current().location))
        outermost = scope.Scope(builder, resolve=resolve, apply_node=self._apply_node)
        with assumptions.in_force(), scope.entering(outermost):
            yield

    def _apply_node(self, node: onnx.NodeProto, opset: int, inputs: dict[str, Any]) -> list[Any]:
        """The outputs of a standard node that is no part of the model."""
        names, outer, self.opsets = ChainMap({}, inputs), self.opsets, {"": opset}
        try:
            self.import_node(node, names)
        finally:
            self.opsets = outer
        return [names[name] for name in node.output]

    def load(self, names: Iterable[str]) -> list[Tensor]:
        return _require_tensors(names := list(names), self.load_values(names))

    def output(self, name: str, value: Value) -> None:
        if assembly := return_value(name, value, self.strings):
            self.assemblies.append(assembly)

    def load_values(self, names: Iterable[str]) -> list[Value]:
        """Import what the named values depend on, and every node with an effect."""
        names, nodes = list(names), self.network.nodes
        rules = (rule_for(node, self.network.opsets, self.mode.rules) for node in nodes)
        effects = [index for index, rule in enumerate(rules) if rule and rule.effect]
        for index in self.network.needed(names, effects)[0]:
            if index not in self._imported:
                self._imported.add(index)
                self.import_node(nodes[index], self.names)
        return [self.read(name, self.names) for name in names]

    def provenance_of(self, name: str) -> Provenance:
        """The node that makes a tensor, if one does."""
        index = self.network.producers.get(name)
        return Provenance() if index is None else node_provenance(self.network.nodes[index])

    def read(self, name: str, names: Names) -> Tensor:
        if name not in names:
            # Inputs and weights go first, so that every region can see them.
            with scope.at(InsertPoint.at_start(self.module.body.block)):
                tensor: Any = self._container(name) or self._external(name)
                if name in self.mode.watched and tensor.constant is not None:
                    tensor = functions.watch(tensor)
                if name in self.mode.variables and not self.mode.rounds_every_op:
                    with scope.in_node(Provenance(name, "Cast")):
                        tensor = tensor.widened_once()
                self.names[name] = tensor
        return names[name]

    def _container(self, name: str) -> Container | None:
        if (port := self.network.inputs.get(name)) is None:
            return None
        if port.is_optional and name not in self.inputs:
            return Absent()
        elements = takewhile(self.inputs.__contains__, (element_name(name, i) for i in count()))
        return TensorSequence.of(map(self._external, elements)) if port.is_sequence else None

    def _external(self, name: str) -> Tensor:
        if name in self.inputs:
            kind, info = graph.InputOp, self.inputs[name]
        elif source := dict(self.mode.transposes).get(name):
            return self._external(source).T
        elif (array := self.network.initializers.get(name)) is None:
            raise ModelError(f'nothing produces the tensor "{name}"')
        elif is_constant(array) and name not in self.mode.variables:
            self.baked.add(name)
            return constant(array)
        else:
            kind, info = graph.WeightOp, TensorInfo(array.dtype, array.shape)
        if info.is_empty:
            return empty(info)
        stored = tensor_type(info._replace(dtype=stored_as(info.dtype)))
        x = Tensor(scope.emit(kind, (), [stored], id=name).result)
        if info.dtype not in NARROW:
            return x
        with scope.in_node(Provenance(name, "Cast")):
            return decoded(x, info.dtype)

    def literal(self, tensor: onnx.TensorProto) -> Tensor:
        array = read_tensor(tensor)
        return self.strings.constant(array) if array.dtype == STRING else constant(array)

    def import_node(self, node: onnx.NodeProto, names: Names) -> None:
        source = node_provenance(node)
        try:
            outputs = self._apply_rule(node, names, source)
        except (ShapesVary, DataDependentShape):
            raise
        except (BendayError, *MALFORMED) as error:
            if getattr(error, "placed", False):
                raise
            kind = type(error) if isinstance(error, BendayError) else ModelError
            placed = kind(f"{self.network.label}, {source}: {error}")
            vars(placed).update(placed=True, node=node)
            raise placed from error
        names.update(outputs)

    def _apply_rule(
        self, node: onnx.NodeProto, names: Names, source: Provenance
    ) -> dict[str, Value]:
        rule = rule_for(node, self.opsets, self.mode.rules) or self._body_rule(node, names)
        if excess := rule.limits.exceeded_by(node):
            raise UnsupportedError(f"{excess} is not supported")
        inputs = [self.read(name, names) if name else None for name in node.input]
        while inputs and inputs[-1] is None:
            inputs.pop()
        if not rule.containers:
            _require_tensors(node.input, inputs)
        attributes = {a.name: self._attribute(a, names) for a in node.attribute}
        floats = [x.dtype for x in inputs if isinstance(x, Tensor) and x.dtype in FLOATS]
        half = floats[0] if floats and floats[0] in HALVES else None
        rounds = self.mode.rounds_every_op
        placement: dict[str, Attribute] = {
            **scope.current().placement,
            **{
                ours: IntAttr(attributes[key])
                for key, ours in PLACEMENT.items()
                if key in attributes
            },
        }
        keywords = {key: value for key, value in attributes.items() if not key.startswith("__")}
        if "node" in rule.signature.parameters:
            keywords["node"] = Node(node, self.opsets.get(node.domain, 1), self)
        with (
            scope.changed(
                placement=placement,
                partials=self._partials(node, attributes) if half else "",
                defers_rounding=not (rounds or rule.widen),
            ),
            scope.in_node(source),
        ):
            if rule.widen:
                inputs = [None if x is None else x.widened() for x in inputs]
            result = rule.function(*inputs, **keywords)
            results = [result] if isinstance(result, Tensor | Container) else list(result)
            if any(node.output[len(results) :]):
                raise ModelError(f"it has {len(node.output)} outputs, but gives {len(results)}")
            outputs = {name: y for name, y in zip(node.output, results, strict=False) if name}
            for name, y in outputs.items():
                if isinstance(y, Container):
                    continue
                require_rank(y.rank)
                if rule.widen and half and y.dtype == FLOAT32:
                    y = y.cast(half) if rounds else y.unrounded(half)
                outputs[name] = functions.watch(y) if name in self.mode.watched else y
        return outputs

    def _partials(self, node: onnx.NodeProto, attributes: Mapping[str, Any]) -> str:
        """How a half node's contractions are marked. Unrounded, a float sum is a plain one."""
        given = attributes.get("__partials_type") or self.mode.partials_of(node.op_type)
        partials = given.lower() if isinstance(given, str) else ""
        return partials if self.mode.rounds_every_op or partials == "half" else ""

    def _body_rule(self, node: onnx.NodeProto, names: Names) -> Rule:
        """A rule that imports the function which defines a node."""
        opset = self.opsets.get(node.domain, 1)
        local = self.network.functions.get(calls.callee_key(node))
        if local is None and not calls.has_standard_body(node, opset):
            raise UnsupportedError("the op is not supported")

        def call(*inputs: Tensor | None, **_: Any) -> list[Tensor]:
            port = lambda x: Port("", x.dtype, list(x.shape)) if isinstance(x, Tensor) else None
            ports = list(map(port, inputs))
            function = local or calls.standard_body(node, opset, ports)
            nodes, results = calls.instantiate(function, node)
            inner, outer = names.new_child(), self.opsets
            self.opsets = {**outer, **calls.opsets_of(function)}
            try:
                for step in nodes:
                    self.import_node(step, inner)
            finally:
                self.opsets = outer
            return [self.read(name, inner) for name in results[: Node(node, opset, self).outputs]]

        return Rule(call, widen=False, containers=True)

    def _attribute(self, attribute: onnx.AttributeProto, names: Names) -> Any:
        match value := onnx.helper.get_attribute_value(attribute):
            case bytes():
                return value.decode()
            case [bytes(), *_]:
                return [text.decode() for text in value]
            case onnx.TensorProto():
                return self.literal(value)
            case onnx.GraphProto():
                return Subgraph(value, self, names)
            case _:
                return value

    def key(self) -> Tensor:
        self._draws += 1
        return reduce(functions.mix, (self._draws, *self.salts), functions.seed())

    def assign(self, name: str, value: Tensor) -> None:
        outermost = self.names.get(name) if self.mode.stateful else None
        owner = None if outermost is None else outermost.value.owner
        while isinstance(owner, graph.Marker):
            owner = owner.input.owner
        if isinstance(owner, graph.WeightOp):
            stored = value.cast(info_of(owner.result).dtype).reshape(info_of(owner.result).shape)
            scope.emit(graph.AssignOp, [stored.value], id=owner.id.data)
