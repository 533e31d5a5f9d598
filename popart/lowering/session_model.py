"""A model as a session reads it: its fed inputs, its variables, and a network to import."""

import hashlib
from collections.abc import Mapping
from functools import cached_property

import numpy as np
import onnx

from benday.api.extend import models
from benday.api.extend.models import Network
from benday.api.extend.programs import ParsedModel
from benday.api.extend.tensors import DTYPES, FLOATS, TensorInfo

from ..config.configuration import Configuration
from ..config.dataflow import InputShapeInfo
from ..config.prefixes import PREFIXES
from ..config.replica_groups import CommGroup, VariableSettings
from ..enums import CommGroupType, ReplicatedStreamMode, VariableRetrievalMode
from ..errors import popart_exception
from ..files.external_data import file_of, permitted
from ..tensorinfo import numpy_dtype
from .nodes import all_nodes, annotate


class SessionModel:
    def __init__(
        self, proto: onnx.ModelProto, shapes: InputShapeInfo, config: Configuration
    ) -> None:
        self.proto = proto
        """The model as it was given, which `modelToHost` saves with new values."""
        _require_own_names(proto.graph)
        self._metadata = {entry.key: entry.value for entry in proto.metadata_props}
        whole = _open(proto)
        self.initial = {name: whole.read(name) for name in whole.initializers}
        """Every initializer, with its axis of replica groups if it has one."""
        read = dict.fromkeys(name for node in whole.nodes for name in models.node_reads(node))
        self.weights = [x for x in whole.initializers if x in read and x not in whole.constants]
        self.settings = {name: self._settings(name) for name in self.weights}
        self.grouped = [
            x for x in self.weights if self.settings[x].getGroupCount(config.replicas) > 1
        ]
        self.network = self._for_one_replica(whole, config.replicas) if self.grouped else whole
        self.inputs = {
            name: self._input(name, shapes) for name in whole.inputs if name not in self.initial
        }
        modes = {x: self._number("__replicated_stream_mode", x) for x in self.inputs}
        self.broadcast = [x for x in modes if modes[x] == ReplicatedStreamMode.Broadcast.value]
        self.variables = self._variables(config)

    def _number(self, key: str, name: str) -> int | None:
        text = self._metadata.get(f"{key}/{name}")
        return None if text is None else int(text)

    def _settings(self, name: str) -> VariableSettings:
        size = self._number("__comm_group_size", name) or 0
        mode = VariableRetrievalMode(self._number("__variable_settings", name) or 0)
        if stride := self._number("__comm_group_stride", name):
            return VariableSettings(stride, size, mode)
        kind = CommGroupType(self._number("__comm_group_type", name) or 0)
        return VariableSettings(CommGroup(kind, size), mode)

    def _for_one_replica(self, whole: Network, replicas: int) -> Network:
        """The graph does not see a weight's axis of groups."""
        contents = whole.contents.copy()
        for field in contents.proto.graph.initializer, contents.proto.graph.input:
            models.replace_all(
                field, [models.copied(x) for x in field if x.name not in self.grouped]
            )
        for name in self.grouped:
            self.settings[name].shapeOnReplica(self.initial[name].shape, replicas, name)
            contents.stored.pop(name, None)
            contents.add(name, np.array(self.initial[name][0]))
        return Network(contents)

    def _input(self, name: str, shapes: InputShapeInfo) -> TensorInfo:
        if shapes.has(name):
            given = shapes.get(name)
            return TensorInfo(numpy_dtype(given.dataType()), tuple(given.shape()))
        port = self.network.inputs[name]
        if port.container != "{}" or port.dtype not in (None, *DTYPES):
            raise popart_exception(f"Input tensor '{name}' has the unsupported type {port.type}")
        if port.dtype is None or port.shape is None:
            raise popart_exception(
                f"Could not find tensor {name} in InputShapeInfo, but no shape is specified in the "
                "onnx model"
            )
        (declared,) = (x.type.tensor_type.shape for x in self.proto.graph.input if x.name == name)
        as_given = lambda x: x.dim_value if x.HasField("dim_value") else x.dim_param or "?"
        sizes = list(map(as_given, declared.dim))
        for size in (n for n in sizes if isinstance(n, str) or n < 0):
            raise popart_exception(
                f"Input tensor '{name}' must be specified in InputShapeInfo, as it has shape "
                f"[{', '.join(map(str, sizes))}], which uses an unknown value '{size}'."
            )
        return TensorInfo(port.dtype, tuple(map(int, sizes)))

    def _variables(self, config: Configuration) -> list[str]:
        """The weights that are not folded as constants."""
        if not config.trains:
            returning = lambda x: self.settings[x].numReplicasReturningVariable(config.replicas)
            return [
                x for x in self.weights if not config.options.constantWeights or returning(x) > 1
            ]
        nodes = all_nodes(self.network.nodes)
        kept = {*self.grouped, *(n.input[0] for n in nodes if n.op_type == "CopyVarUpdate")}
        return [x for x in self.weights if x in kept or self.initial[x].dtype in FLOATS]


class KeyedModel(ParsedModel):
    """A model whose key in the cache covers `values`, and not the numbers that a `Builder` counts.

    Those differ each time that a process builds the same model.
    """

    def __init__(self, network: Network, values: Mapping[str, np.ndarray]) -> None:
        super().__init__(network)
        self._values = values

    @cached_property
    def fingerprint(self) -> str:
        model = models.copied(self.network.proto, "metadata_props")
        del model.graph.initializer[:]
        for graph in models.graphs_in(model.graph):
            graph.name = ""
            for node in graph.node:
                annotate(node, "__debug_info_id", None)
        digest = hashlib.sha256(model.SerializeToString(deterministic=True))
        for name, x in sorted(self.initializers.items()):
            digest.update(repr((name, x.dtype.name, x.shape)).encode())
            digest.update(self._values[name].tobytes() if name in self._values else b"")
        return digest.hexdigest()


def _require_own_names(graph: onnx.GraphProto) -> None:
    for value in (*graph.input, *graph.output):
        for prefix in PREFIXES.values():
            if prefix in value.name:
                raise popart_exception(
                    f"Provided tensor {value.name} has an invalid name: "
                    f"clash with reserved prefix {prefix}"
                )


def _open(model: onnx.ModelProto) -> Network:
    for tensor in filter(models.is_external, models.tensors_in(model.graph)):
        file_of(tensor)  # which refuses in PopART's words
    model = models.copied(model)
    del model.graph.output[:]  # the anchors take their place
    for node in all_nodes(model.graph.node):
        # PopART lists what a subgraph takes from its parent after its real inputs.
        for graph in models.subgraphs(node):
            passed = 0 if node.op_type == "If" else len(node.input)
            defaults = {tensor.name for tensor in graph.initializer}
            while len(graph.input) > passed and graph.input[-1].name not in defaults:
                del graph.input[-1]
    return Network(model, locate=permitted)
