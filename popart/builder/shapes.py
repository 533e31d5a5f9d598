"""Infers the types of one node's outputs as it is built. A failure here is not an error."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass

import onnx
from onnx import TensorProto, TypeProto, helper, numpy_helper, shape_inference

from benday import BendayError
from benday.api.extend.models import PRODUCER, Network, attribute, node_reads, subgraphs
from benday.api.extend.rules import DataDependentShape, Importer, ImportMode, ShapesVary
from benday.api.extend.tensors import TensorInfo

from ..files.models import GRAPHCORE
from ..lowering.geometry import GEOMETRY
from ..lowering.nodes import COMM_GROUP
from ..lowering.op_variants import builder_rules

Types = dict[str, TypeProto]


def dims(type: TypeProto) -> list[int]:
    """An unknown size reads 0."""
    return [dim.dim_value for dim in type.tensor_type.shape.dim]


def is_static(type: TypeProto | None) -> bool:
    if type is None or not type.tensor_type.elem_type or not type.tensor_type.HasField("shape"):
        return False
    return all(dim.HasField("dim_value") for dim in type.tensor_type.shape.dim)


@dataclass(frozen=True)
class KnownTensors:
    """The tensors that a graph can see: the types of all, and the values of small constants."""

    types: ChainMap[str, TypeProto]
    values: ChainMap[str, TensorProto]

    def child(self) -> KnownTensors:
        return KnownTensors(self.types.new_child(), self.values.new_child())

    def is_static(self, id: str) -> bool:
        return is_static(self.types.get(id))

    def shape(self, id: str) -> list[int] | None:
        return dims(self.types[id]) if self.is_static(id) else None


def infer(
    node: onnx.NodeProto, known: KnownTensors, opsets: Mapping[str, int], replicas: int | None
) -> Types:
    """ONNX's own inference comes first, and importing the node settles what that leaves open."""
    reads = [id for id in dict.fromkeys(node_reads(node)) if id in known.types]
    callee = next(subgraphs(node), None)
    types: Types = {}
    if (rule := _OWN_RULES.get((node.domain, node.op_type))) and (types := rule(node, known)):
        return types
    if node.op_type in GEOMETRY and all(map(known.is_static, reads)):
        types = _by_importing(node, reads, known, opsets, replicas)
    if types:
        return types
    if node.op_type == "Call" and callee:
        types = {id: value.type for id, value in zip(node.output, callee.output, strict=False)}
    elif _has_inference(node, opsets) and all(known.types[id].WhichOneof("value") for id in reads):
        types = _by_schema(node, reads, known, opsets)
    is_settled = all(is_static(types.get(id)) for id in node.output if id)
    if is_settled or not all(map(known.is_static, reads)):
        return types
    return _by_importing(node, reads, known, opsets, replicas) or types


def _typed_like(node: onnx.NodeProto, known: KnownTensors, shape: list[int] | None) -> Types:
    element = known.types[node.input[0]].tensor_type.elem_type
    return {node.output[0]: helper.make_tensor_type_proto(element, shape)} if element else {}


def _of_loss(node: onnx.NodeProto, known: KnownTensors) -> Types:
    """Whether the operands agree is for a session to find."""
    is_reduced = attribute(node, "reduction") != "None"
    return _typed_like(node, known, [] if is_reduced else known.shape(node.input[-1]))


def _of_tile(node: onnx.NodeProto, known: KnownTensors) -> Types:
    shape, repeats = known.shape(node.input[0]), known.values.get(node.input[1])
    if shape is None or repeats is None:
        return {}
    if len(counts := numpy_helper.to_array(repeats).ravel()) != len(shape):
        return _typed_like(node, known, None)
    return _typed_like(node, known, [n * int(k) for n, k in zip(shape, counts, strict=True)])


_OWN_RULES = {("", "Tile"): _of_tile} | {
    (GRAPHCORE, loss): _of_loss for loss in ("Nll", "L1", "IdentityLoss")
}


def _has_inference(node: onnx.NodeProto, opsets: Mapping[str, int]) -> bool:
    """Before opset 11, ONNX's inference passes over negative axes, and sessions do not."""
    axes = [*attribute(node, "axes", []), attribute(node, "axis", 0)]
    return not node.domain and (opsets.get("", 1) > 10 or min(axes) >= 0)


def _by_schema(
    node: onnx.NodeProto, reads: list[str], known: KnownTensors, opsets: Mapping[str, int]
) -> Types:
    try:
        return shape_inference.infer_node_outputs(
            onnx.defs.get_schema(node.op_type, opsets.get("", 1)),
            node,
            {id: known.types[id] for id in reads},
            {id: known.values[id] for id in reads if id in known.values},
            opset_imports=[helper.make_opsetid(*entry) for entry in opsets.items()],
        )
    except (
        onnx.defs.SchemaError,
        onnx.checker.ValidationError,
        shape_inference.InferenceError,
        LookupError,
        RuntimeError,
        ValueError,
    ):
        return {}


def _by_importing(
    node: onnx.NodeProto,
    reads: list[str],
    known: KnownTensors,
    opsets: Mapping[str, int],
    replicas: int | None,
) -> Types:
    fed = {id: known.types[id] for id in reads if id not in known.values}
    outputs = [id for id in node.output if id]
    graph = helper.make_graph(
        [node],
        "scratch",
        [helper.make_value_info(id, type) for id, type in fed.items()],
        [onnx.ValueInfoProto(name=id) for id in outputs],
        [known.values[id] for id in reads if id in known.values],
    )
    imports = [helper.make_opsetid(*entry) for entry in opsets.items()]
    model = helper.make_model(graph, opset_imports=imports, producer_name=PRODUCER)
    inputs = {
        id: TensorInfo(helper.tensor_dtype_to_np_dtype(t.tensor_type.elem_type), tuple(dims(t)))
        for id, t in fed.items()
    }
    group = attribute(node, COMM_GROUP, [])[-1:]
    try:
        network, count = Network(model), replicas or max([1, *group])
        rules = builder_rules(network)
        mode = ImportMode(replicas=count, rounds_every_op=True, rules=rules)
        importer = Importer(network, inputs, mode)
        with importer.building():
            results = importer.load(outputs)
    except (BendayError, DataDependentShape, ShapesVary):
        return {}
    return {
        id: helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(y.dtype), y.shape)
        for id, y in zip(outputs, results, strict=True)
    }
