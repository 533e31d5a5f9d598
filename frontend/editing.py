"""Adds standard nodes to a loaded model, and keeps track of its tensors' types as it grows."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import onnx
from onnx import defs, helper, shape_inference

from ..support.dtypes import FLOATS, SMALL
from ..support.errors import InputError
from ..support.signature import Port
from . import notes, rebatching
from .files import protos, tensors
from .inference import FAILURES, infer_ports, known_port, known_tensors
from .network import Network
from .upgrading import with_opset

_DEFAULT_OPSET = 17
"""For a model without standard nodes."""


def empty_model() -> onnx.ModelProto:
    opsets = [helper.make_opsetid("", _DEFAULT_OPSET)]
    graph = helper.make_graph([], "model", [], [])
    return helper.make_model_gen_version(graph, opset_imports=opsets)


class Editor:
    def __init__(self, network: Network) -> None:
        """Takes the network over: nothing else may use it afterwards."""
        self._adopt(network)

    def _adopt(self, network: Network) -> None:
        vars(self).pop("_ports", None)
        self.contents = network.contents
        self.opset = network.opsets.get("", _DEFAULT_OPSET)
        if "" not in (entry.domain for entry in network.proto.opset_import):
            network.proto.opset_import.add(domain="", version=self.opset)
        self.names = dict.fromkeys([*network.inputs, *network.initializers, *network.producers])
        """The tensors of the main graph, in order."""
        self._taken = self.contents.tensor_names() | {node.name for node in network.nodes}
        self._known = known_tensors(self.graph)

    @property
    def graph(self) -> onnx.GraphProto:
        return self.contents.proto.graph

    @cached_property
    def _ports(self) -> dict[str, Port]:
        declared = {value.name: known_port(value) for value in self.graph.value_info}
        types = {name: Port(name, port.dtype, None) for name, port in declared.items()}
        return types | infer_ports(self.contents.proto)

    def port(self, name: str) -> Port:
        return self._ports.get(name) or Port(name, None, None)

    def network(self) -> Network:
        return Network(self.contents.copy())

    def raise_opset(self, opset: int) -> None:
        if opset != self.opset:
            self._adopt(Network(with_opset(self.network().contents, self.opset, opset)))

    def _fresh(self, base: str) -> str:
        return protos.fresh_name(f"{base}_{len(self._taken)}", self._taken)

    def _define(self, port: Port) -> None:
        self._ports[port.name] = port
        self._taken.add(port.name)
        self.names[port.name] = None

    def _require_free(self, name: str) -> None:
        if not isinstance(name, str) or not name:
            raise InputError(f"a tensor's name is a string that is not empty, not {name!r}")
        if name in self._taken and name in self.contents.tensor_names():
            raise InputError(f'the model already has a tensor "{name}"')

    def add_input(self, port: Port) -> None:
        self._require_free(port.name)
        self._define(port)
        self.graph.input.append(tensors.declare(port))

    def add_weight(self, name: str, array: np.ndarray) -> None:
        self._add_initializer(name, array)
        if array.dtype in FLOATS and np.isfinite(array).all():
            self.graph.value_info.append(tensors.declare(self.port(name)))
            self.graph.value_info[-1].metadata_props.add(key=notes.ADDED_WEIGHT)

    def _add_initializer(self, name: str, array: np.ndarray) -> None:
        self._require_free(name)
        self._define(Port(name, array.dtype, list(array.shape)))
        self.contents.add(name, array.copy())

    def add_constant(self, array: np.ndarray) -> str:
        """A tensor that is never trained."""
        name = self._fresh("Constant")
        if array.size > SMALL:
            self._add_initializer(name, array)
            self.contents.constants.add(name)
            return name
        self._known[name] = value = tensors.whole_tensor(name, array)
        if self.opset < 9 and array.dtype not in FLOATS:  # Constant then made only floats.
            self._add_initializer(name, array)
        else:
            self._define(Port(name, array.dtype, list(array.shape)))
            self.graph.node.append(helper.make_node("Constant", [], [name], name, value=value))
        return name

    def add_node(
        self,
        schema: defs.OpSchema,
        inputs: Sequence[str],
        attributes: Mapping[str, Any],
        count: int,
    ) -> list[str]:
        name = self._fresh(schema.name)
        outputs = [
            protos.fresh_name(f"{name}:{i}" if i else name, self._taken) for i in range(count)
        ]
        ports = {input: self.port(input) for input in inputs if input}
        try:
            node = helper.make_node(schema.name, inputs, outputs, name)
            for key, value in attributes.items():
                node.attribute.append(attribute_for(schema, key, value))
            types = self._infer(schema, node, ports)
        except (TypeError, *FAILURES) as error:
            given = ", ".join(f'"{input}" ({port})' for input, port in ports.items())
            raise InputError(f"cannot apply {schema.name} to {given}: {error}") from None
        if schema.name == "Dropout" and not any(inputs[2:]) and "is_test" not in attributes:
            node.metadata_props.add(key=notes.DROPS_IN_TRAINING)
        self.graph.node.append(node)
        for output in outputs:
            self._define(known_port(onnx.ValueInfoProto(name=output, type=types.get(output))))
        return outputs

    def _infer(
        self, schema: defs.OpSchema, node: onnx.NodeProto, inputs: Mapping[str, Port]
    ) -> dict[str, onnx.TypeProto]:
        if any(port.dtype is None for port in inputs.values()):
            return {}
        types = {name: tensors.declare(port).type for name, port in inputs.items()}
        data = {name: self._known[name] for name in inputs if name in self._known}
        imports = list(self.contents.proto.opset_import)
        return shape_inference.infer_node_outputs(schema, node, types, data, opset_imports=imports)

    def set_outputs(self, outputs: Mapping[str, str]) -> dict[str, str]:
        """Give each tensor the name that it is listed under.

        A node's output that has such a name makes way. The result maps its name to its new one.
        """
        given, moved = protos.given_names(self.graph), dict[str, str]()
        for name, tensor in outputs.items():
            if name != tensor and name in self.names and name not in given:
                moved[name] = protos.fresh_name(f"{name}_original", self._taken | outputs.keys())
            elif name != tensor:
                self._require_free(name)
        self._move(moved, self.graph.node if moved else ())
        for name, tensor in outputs.items():
            if name != tensor:
                port = self.port(moved.get(tensor, tensor))
                self._define(Port(name, port.dtype, port.shape))
                self.graph.node.append(helper.make_node("Identity", [port.name], [name]))
        protos.replace_all(self.graph.output, (tensors.declare(self.port(n)) for n in outputs))
        notes.forget_shapes(self.graph)
        return moved

    def replace(self, old: str, new: str) -> dict[str, str]:
        """Give `new` to all that reads `old`, but for the nodes that `new` is computed by.

        A node's output makes way, as in `set_outputs`, so that its name stands for the new value.
        """
        producers = {name: node for node in self.graph.node for name in node.output}
        sources = protos.ancestors([new], producers)
        is_source = lambda node: old in node.output or not sources.isdisjoint(node.output)
        if old in producers:
            moved = {old: protos.fresh_name(f"{old}_original", self._taken)}
            self._move(moved, filter(is_source, self.graph.node))
        elif old in self.inputs() and old not in sources:
            moved = {}
            protos.replace_all(self.graph.input, (x for x in self.graph.input if x.name != old))
        elif old in protos.output_names(self.graph):
            raise InputError(f'"{old}" is both given and returned: use set_outputs first')
        else:
            for node in (node for node in self.graph.node if not is_source(node)):
                protos.rename(node, lambda name: new if name == old else name)
            return {}
        self.graph.node.append(helper.make_node("Identity", [new], [old]))
        return moved

    def _move(self, moved: Mapping[str, str], nodes: Iterable[onnx.NodeProto]) -> None:
        """Give tensors new names within some nodes."""
        for old, new in moved.items():
            port = self.port(old)
            self._define(Port(new, port.dtype, port.shape))
            if old in self._known:
                self._known[new] = protos.copied(self._known.pop(old))
        for node in nodes:
            protos.rename(node, lambda name: moved.get(name, name))

    def inputs(self) -> dict[str, Port]:
        """Those that must be fed."""
        ports = map(tensors.read_port, self.graph.input)
        return {port.name: port for port in ports if port.name not in self.contents.initializers}

    def set_input_shape(self, name: str, shape: list[int | str | None]) -> None:
        """Nothing changes if the graph is known not to take the new shape."""
        inputs, contents = self.inputs(), self.contents
        old, new = inputs[name], Port(name, inputs[name].dtype, shape)
        batch = old.shape[0] if old.shape and len(old.shape) == len(shape) else None
        if isinstance(batch, int) and batch > 0 and batch != shape[0]:
            contents = rebatching.relax_batch(contents, inputs.values(), name, batch)
        if len(inputs) == 1:  # Of several inputs that share a size, one has to change first.
            before, after = ([rebatching.sized(port)] for port in (old, new))
            rebatching.require_consistent(contents.proto, before, after)
        self.contents, inputs[name] = contents, new
        self._taken |= contents.initializers.keys()
        self._known = known_tensors(self.graph)
        next(v for v in self.graph.input if v.name == name).CopyFrom(tensors.declare(new))
        for body in protos.bodies(self.graph):
            notes.forget_shapes(body)
        inferred = infer_ports(contents.proto, inputs.values())
        for value in self.graph.output:
            port = _restated(known_port(value), inferred.get(value.name), old, new)
            value.CopyFrom(tensors.declare(port))
        vars(self).pop("_ports", None)


def _restated(declared: Port, inferred: Port | None, old: Port, new: Port) -> Port:
    """An output's declaration, once the input `old` has become `new`."""
    sizes = inferred and inferred.shape
    if declared.shape is None or len(old.shape or ()) != len(new.shape or ()):
        return Port(declared.name, declared.dtype, sizes)
    if sizes is None or len(sizes) != len(declared.shape):
        sizes = [None] * len(declared.shape)
    # An axis that inference lost keeps its symbol, unless that symbol is gone.
    gone = set(old.shape or ()) - set(new.shape or ())
    symbols = (n if isinstance(n, str) and n not in gone else None for n in declared.shape)
    merged = [symbol if n is None else n for n, symbol in zip(sizes, symbols, strict=True)]
    if old.shape and new.shape and merged[:1] == [None] and declared.shape[0] == old.shape[0]:
        merged[0] = new.shape[0]  # the batch
    return Port(declared.name, declared.dtype, merged)


def attribute_for(schema: defs.OpSchema, name: str, value: Any) -> onnx.AttributeProto:
    if name not in schema.attributes:
        valid = ", ".join(sorted(schema.attributes)) or "none"
        raise TypeError(f'it has no attribute "{name}" in this opset; its attributes are {valid}')
    kind, kinds = schema.attributes[name].type.value, onnx.AttributeProto  # type: ignore
    if kind == kinds.TENSOR:
        given = isinstance(value, onnx.TensorProto)
        value = value if given else tensors.whole_tensor("", np.asarray(value))
    elif kind == kinds.INT and isinstance(value, type | np.dtype):
        value = helper.np_dtype_to_tensor_dtype(np.dtype(value))
    elif kind == kinds.FLOAT:
        value = float(value)
    elif kind in (kinds.INTS, kinds.FLOATS):
        value = np.array(value, float if kind == kinds.FLOATS else None).reshape(-1).tolist()
    return helper.make_attribute(name, value, attr_type=kind)  # type: ignore
