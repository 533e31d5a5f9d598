"""Which gradients automatic loss scaling looks at."""

from collections import Counter
from collections.abc import Iterator, Sequence

import onnx

from benday.api.extend.tensors import FLOAT16

from ..enums import GradientTensorTrackingMethod as Method
from ..errors import listed, popart_exception
from ..tensorinfo import data_type_of
from ..update.loss_scaling import EARLY_TAG, TAG
from .analysis import ModelAnalysis
from .nodes import PRODUCTS, VIEWS
from .op_variants import fused_softmaxes

Edge = tuple[int, int]
"""A node's position in the network, and one of its inputs."""


def tracked_gradients(analysis: ModelAnalysis) -> tuple[list[str], list[Edge]]:
    """The tensors whose whole gradient is tracked, and the edges whose share of one is."""
    settings = analysis.config.options.automaticLossScalingSettings
    if (names := settings.toTrackTensors) is not None:
        return _chosen_by_user(analysis, names), []
    is_half = lambda name: analysis.infos[name].dtype == FLOAT16
    edges = {
        (i, position): name
        for i, node in analysis.ops.items()
        if analysis.has_gradient(node)
        for position, name in enumerate(node.input)
        if name in analysis.differentiated and is_half(name)
    }
    if settings.gradientTensorTrackingMethod is Method.ConvAndMatmulGradients:
        is_product = lambda i, position: analysis.ops[i].op_type in PRODUCTS and position % 3 < 2
        sums, found = [], [edge for edge in edges if is_product(*edge)]
    else:
        sums = [name for name, uses in Counter(edges.values()).items() if uses > 1]
        found = list(_computed_edges(analysis, edges))
    if not sums and not found:
        raise popart_exception(f"{TAG} No tracked gradient tensors of type fp16 were found.")
    return sums, found


def _chosen_by_user(analysis: ModelAnalysis, names: Sequence[str]) -> list[str]:
    if unknown := [name for name in names if name not in analysis.infos]:
        raise popart_exception(
            f"{EARLY_TAG} Some of the tensors in the 'toTrackTensors' list do not exist in the "
            f"model: {listed(unknown)}"
        )
    for name in names:
        if (dtype := analysis.infos[name].dtype) != FLOAT16:
            raise popart_exception(
                f"{TAG} Unsupported data type {data_type_of(dtype).name} of tensor '{name}'"
            )
    return [name for name in dict.fromkeys(names) if name in analysis.reached]


def _computed_edges(analysis: ModelAnalysis, edges: dict[Edge, str]) -> Iterator[Edge]:
    """Those whose gradient op in PopART is no view, and reads neither a variable nor the scale."""
    variables = set(analysis.model.variables)
    fused = fused_softmaxes(analysis.network, analysis.config)
    fused &= {node.input[0] for node in analysis.ops.values() if node.op_type == "Nll"}

    def is_left_out(node: onnx.NodeProto, position: int) -> bool:
        kind, output = node.op_type, node.output[0]
        if output in fused:
            users = (user for user in analysis.ops.values() if output in user.input)
            return any(analysis.config.loss in user.output for user in users)
        if kind in VIEWS or analysis.config.loss in node.output:
            return True
        if kind in ("Add", "Sum") or (kind, position) == ("Sub", 0):
            return analysis.infos[node.input[position]].shape == analysis.infos[output].shape
        others = (name for i, name in enumerate(node.input) if i != position or "Norm" in kind)
        return kind not in (*PRODUCTS, "Sub", "Concat") and not variables.isdisjoint(others)

    return (edge for edge in edges if not is_left_out(analysis.ops[edge[0]], edge[1]))
