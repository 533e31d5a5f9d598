"""What PopART knows about a node: how it prints, its annotations, and what its gradient reads."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cache

import onnx
from onnx import defs, helper

from benday.api.extend.models import copied, nested, replace_all, schema_of

VIRTUAL_GRAPH, STAGE, PHASE = "__ipu_number", "__pipeline_stage", "__execution_phase"
RECOMPUTE, PARTIALS = "__recompute_output_in_backward_pass", "__partials_type"
MEMORY, DITHERING = "__available_memory", "__enable_conv_dithering"
EXCLUDED, COMM_GROUP = "__exclude_patterns", "__collectiveCommGroup"

PRODUCTS = ("Conv", "ConvTranspose", "MultiConv", "MatMul", "Gemm")
VIEWS = frozenset(
    ["Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Identity", "Detach", "Nop"]
)
_LINEAR = VIEWS | {
    *("Add", "Sub", "Sum", "Mean", "Neg", "Scale", "Cast", "Concat", "Split", "Slice", "Pad"),
    *("Expand", "Tile", "ReduceSum", "ReduceMean", "AveragePool", "Dropout", "IdentityLoss"),
}
_FROM_OUTPUT = frozenset(["Relu", "Sqrt", "Exp", "Tanh", "Sigmoid", "Softmax", "LogSoftmax"])


def annotate(node: onnx.NodeProto, name: str, value: int | None) -> None:
    """Set an attribute, or with None remove it."""
    kept = [copied(a) for a in node.attribute if a.name != name]
    added = [] if value is None else [helper.make_attribute(name, value)]
    replace_all(node.attribute, kept + added)


def all_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """The nodes, and those in their subgraphs."""
    return (inner for node in nodes for inner in nested(node))


def node_schema(node: onnx.NodeProto, opsets: Mapping[str, int]) -> defs.OpSchema | None:
    return schema_of(node.op_type, opsets.get(node.domain, 1), node.domain)


@cache
def attribute_names(op_type: str) -> frozenset[str]:
    """Those that a standard op has in any opset."""
    history = (x for x in defs.get_all_schemas_with_history() if x.name == op_type)
    return frozenset(name for schema in history for name in schema.attributes)


def type_variables(
    node: onnx.NodeProto, opsets: Mapping[str, int]
) -> tuple[list[str | None], str | None]:
    """For each input and for the first output, a name that those of one type have in common."""
    schema = node_schema(node, opsets)
    formal = [x.type_str if x.is_homogeneous else None for x in schema.inputs] if schema else []
    inputs = formal + (formal[-1:] or [None]) * len(node.input)
    return inputs[: len(node.input)], schema.outputs[0].type_str if schema else None


def identifier(node: onnx.NodeProto, opsets: Mapping[str, int]) -> str:
    schema = node_schema(node, opsets)
    return f"{node.domain or 'ai.onnx'}.{node.op_type}:{schema.since_version if schema else 1}"


def printed(node: onnx.NodeProto, opsets: Mapping[str, int]) -> str:
    kind = identifier(node, opsets)
    inputs, outputs = (", ".join(filter(None, side)) for side in (node.input, node.output))
    title = f"{node.name} ({kind})" if node.name else kind
    return f"Op({title}, inputs=[{inputs}], outputs=[{outputs}])"


def read_by_gradient(node: onnx.NodeProto) -> list[str]:
    """The forward tensors that PopART keeps for a node's gradient."""
    if node.op_type in _LINEAR:
        return []
    return list(filter(None, node.output if node.op_type in _FROM_OUTPUT else node.input))
