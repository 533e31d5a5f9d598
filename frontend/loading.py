"""Turns a model as it was written into a light, regular model and its arrays."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np
import onnx
from onnx import helper

from ..support.dtypes import SMALL
from ..support.errors import BendayError, ResourceError
from ..support.stored import OpenFile, StoredTensor
from .files import protos, tensors
from .files.sources import Locate, ModelReader, Serialised
from .limits import check_limits

PRODUCER = "benday"
"""The `producer_name` of the models that Benday writes."""
_NOT_NUMBERS = onnx.TensorProto.STRING, *tensors.COMPLEX_CODES


@dataclass
class Contents:
    label: str
    proto: onnx.ModelProto
    """Large initializers of the main graph have no data here. All other tensors hold their own."""
    initializers: dict[str, np.ndarray] = field(default_factory=dict)
    stored: dict[str, StoredTensor] = field(default_factory=dict)
    constants: set[str] = field(default_factory=set)
    files: Mapping[str | None, OpenFile] = field(default_factory=dict)
    """Held open, so that `stored` outlives a new file under the same name."""
    copied: Sequence[StoredTensor] = ()
    """The tensors that were read from files at once."""
    nested: set[str] = field(default_factory=set)
    """The `constants` that were initializers of a subgraph."""

    def copy(self) -> Contents:
        """A copy to edit. It shares the arrays, which are read-only."""
        return replace(
            self,
            proto=protos.copied(self.proto),
            initializers=dict(self.initializers),
            stored=dict(self.stored),
            constants=set(self.constants),
        )

    def add(self, name: str, array: np.ndarray, stored: StoredTensor | None = None) -> None:
        array.flags.writeable = False
        self.proto.graph.initializer.append(tensors.light_tensor(name, array))
        self.initializers[name] = array
        if stored:
            self.stored[name] = stored

    def read(self, name: str) -> np.ndarray:
        """An initializer, in memory that no change to a file can reach."""
        return self.stored[name].read() if name in self.stored else self.initializers[name]

    def duplicate(self, name: str, new_name: str) -> None:
        """Add an initializer with another's values and declaration."""
        self.add(new_name, self.initializers[name], self.stored.get(name))
        declared = self.proto.graph.value_info
        for value in [protos.copied(value) for value in declared if value.name == name]:
            value.name = new_name
            declared.append(value)

    def tensor_names(self) -> set[str]:
        """Every name in use, in subgraphs too."""
        return {n for body in protos.bodies(self.proto.graph) for n in protos.defined_names(body)}


@contextmanager
def naming(label: str) -> Iterator[None]:
    """Say in which model an error is."""
    try:
        yield
    except BendayError as error:
        raise type(error)(f"{label}: {error}") from None
    except MemoryError:
        raise ResourceError(f"{label}: there is not enough memory to load it") from None


def load(model: Serialised, locate: Locate | None = None) -> Contents:
    source = ModelReader(model, locate)
    with naming(source.label):
        _regularise(source.proto)
        check_limits(source.proto)
        return _Loader(source).contents


def _regularise(model: onnx.ModelProto) -> None:
    """Spell the standard domain one way, and make sure that every name is text."""
    imports = [entry for owner in (model, *model.functions) for entry in owner.opset_import]
    owners: list = [*imports, *model.functions]
    for body in protos.model_bodies(model):
        owners += body.node
        protos.require_text(*protos.defined_names(body), *protos.output_names(body))
        for node in body.node:
            attributes = (attribute.name for attribute in node.attribute)
            protos.require_text(node.name, node.op_type, *node.input, *attributes)
    for owner in owners:
        protos.require_text(owner.domain)
        if owner.domain == "ai.onnx":
            owner.domain = ""


def written_by_popart(model: onnx.ModelProto) -> bool:
    return model.producer_name != PRODUCER and (
        any(str(entry.key).startswith("__debug_id/input/") for entry in model.metadata_props)
        or any(a.name == "__debug_info_id" for node in model.graph.node for a in node.attribute)
    )


def _is_weight(tensor: onnx.TensorProto) -> bool:
    return tensors.is_large(tensor) and tensor.data_type not in _NOT_NUMBERS


class _Loader:
    def __init__(self, source: ModelReader) -> None:
        self.source, model = source, source.proto
        self.contents = Contents(source.label, model)
        self.by_popart = written_by_popart(model)
        self.taken = self.contents.tensor_names()
        main, *inner = protos.bodies(model.graph)
        self._load_main_graph(model.graph)
        for graph in inner:
            self._load_subgraph(graph)
        for function in model.functions:
            self._embed_attributes(function.attribute_proto)
        for body in protos.model_bodies(model):
            if body is not main and isinstance(body, onnx.GraphProto):
                for tensor in self._initializers(body):
                    self._embed(tensor)
            for node in body.node:
                self._embed_attributes(node.attribute)
        # A message keeps the memory of whatever was removed from it, and a copy does not.
        self.contents.proto = protos.copied(model)
        self.contents.files, self.contents.copied = source.files, source.copied

    def _load_main_graph(self, graph: onnx.GraphProto) -> None:
        by_name = {tensor.name: tensor for tensor in self._initializers(graph)}
        del graph.initializer[:]
        for name, tensor in by_name.items():
            if tensor.data_type in _NOT_NUMBERS:
                self._make_node(graph, tensor)
            else:
                self._add(name, tensor)
        self.taken |= by_name.keys()
        given = protos.given_names(graph)
        for index in reversed(range(len(graph.node))):
            node = graph.node[index]
            # One whose name is taken stays a node, to be refused as a second producer.
            if (tensor := self._large_constant(node)) and node.output[0] not in given:
                given.add(self._add_constant(node.output[0], tensor))
                del graph.node[index]

    def _make_node(self, graph: onnx.GraphProto, tensor: onnx.TensorProto) -> None:
        """As a node, it is refused only if an output needs it."""
        protos.replace_all(graph.input, (x for x in graph.input if x.name != tensor.name))
        graph.node.append(helper.make_node("Constant", [], [tensor.name], value=tensor))

    def _load_subgraph(self, graph: onnx.GraphProto) -> None:
        """Move large tensors to the main graph, where they are data and not code."""

        def hoisted(name: str, tensor: onnx.TensorProto) -> onnx.NodeProto:
            outer = self._add_constant(protos.fresh_name(name, self.taken), tensor)
            return helper.make_node("Identity", [outer], [name])

        for node in graph.node:
            if tensor := self._large_constant(node):
                node.CopyFrom(hoisted(node.output[0], tensor))
        initializers, inputs = self._initializers(graph), {value.name for value in graph.input}
        for index, tensor in reversed(list(enumerate(initializers))):
            if _is_weight(tensor) and tensor.name not in inputs:
                graph.node.append(node := hoisted(tensor.name, tensor))
                self.contents.nested.add(node.input[0])
                del graph.initializer[index]

    def _initializers(self, graph: onnx.GraphProto) -> list[onnx.TensorProto]:
        graph.initializer.extend(map(self._dense, graph.sparse_initializer))
        del graph.sparse_initializer[:]
        return list(graph.initializer)

    def _dense(self, sparse: onnx.SparseTensorProto) -> onnx.TensorProto:
        protos.require_text(name := sparse.values.name)
        header = onnx.TensorProto(name=name, data_type=sparse.values.data_type, dims=sparse.dims)
        if (size := tensors.tensor_info(header).nbytes) >= 2**31:
            raise ResourceError(f'sparse tensor "{name}" has {size} bytes when dense: over 2 GB')
        values, indices = self.source.read(sparse.values), self.source.read(sparse.indices)
        return tensors.whole_tensor(name, tensors.densify(header, values, indices))

    def _densify_value(self, attribute: onnx.AttributeProto) -> None:
        if attribute.name == "sparse_value" and attribute.HasField("sparse_tensor"):
            attribute.CopyFrom(helper.make_attribute("value", self._dense(attribute.sparse_tensor)))

    def _large_constant(self, node: onnx.NodeProto) -> onnx.TensorProto | None:
        if node.op_type != "Constant" or node.domain or len(node.output) != 1:
            return None
        for attribute in node.attribute:
            self._densify_value(attribute)
            if attribute.name == "value" and _is_weight(attribute.t):
                attribute.t.name = node.output[0]
                return attribute.t
            for values, dtype in ((attribute.floats, np.float32), (attribute.ints, np.int64)):
                if len(values) > SMALL:
                    return tensors.whole_tensor(node.output[0], np.array(values, dtype))
        return None

    def _add(self, name: str, tensor: onnx.TensorProto) -> None:
        tensors.unpack_narrow(tensor, self.by_popart)
        if tensors.is_large(tensor):
            self.contents.add(name, *self.source.view(tensor))
        else:
            self.contents.add(name, self.source.read(tensor).copy())

    def _add_constant(self, name: str, tensor: onnx.TensorProto) -> str:
        self._add(name, tensor)
        self.contents.constants.add(name)
        self.taken.add(name)
        return name

    def _embed_attributes(self, attributes: Sequence[onnx.AttributeProto]) -> None:
        for attribute in attributes:
            self._densify_value(attribute)
            if attribute.HasField("t"):
                self._embed(attribute.t)

    def _embed(self, tensor: onnx.TensorProto) -> None:
        tensors.unpack_narrow(tensor, self.by_popart)
        if self.source.holds(tensor) and tensor.data_type not in _NOT_NUMBERS:
            tensors.set_data(tensor, tensors.payload_of(self.source.read(tensor)))
