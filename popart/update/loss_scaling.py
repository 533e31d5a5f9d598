"""Automatic loss scaling: which gradients are tracked, and how the scale follows them."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import onnx

from benday.dialects import functions as f
from benday.dialects import step
from benday.dialects.tensor import Tensor, where
from benday.support.dtypes import FLOAT16, FLOAT32, INT32

from ..config.configuration import Configuration
from ..config.optimizers import Adam
from ..enums import GradientTensorTrackingMethod as Method
from ..errors import listed, popart_exception
from ..lowering.analysis import ModelAnalysis
from ..lowering.nodes import VIEWS
from ..lowering.op_variants import fused_softmaxes
from ..tensorinfo import data_type_of
from .ranks import sum_over_ranks
from .tensor_table import TensorTable

FACTOR, STATISTICS = "lossScaleUpdateFactor", "Accum___autoLossScaleStats"
COUNTER = "Counter___autoLossScale"
LARGEST_HALF = 65504

_TAG, _EARLY_TAG = "[AutomaticLossScale transform]", "[PreAutomaticLossScale]"
_PRODUCTS = ("Conv", "ConvTranspose", "MultiConv", "MatMul", "Gemm")

Edge = tuple[int, int]
"""A node's position in the network, and one of its inputs."""


def check_settings(config: Configuration) -> None:
    settings, optimizer = config.options.automaticLossScalingSettings, config.optimizer
    if not settings.enabled:
        return
    if optimizer is None:
        raise popart_exception(f"{_TAG} Only compatible when doing training")
    if isinstance(optimizer, Adam) and optimizer.scaled_state:
        raise popart_exception("scaledOptimizerState and automaticLossScaling are not compatible")
    by_user = settings.gradientTensorTrackingMethod is Method.GradientsOfUserSpecifiedTensors
    has_list = settings.toTrackTensors is not None
    faults = {
        f"{_EARLY_TAG} An empty list was set as the value of 'toTrackTensors'": (
            settings.toTrackTensors == []
        ),
        f"{_TAG} The optimizer must have non-const loss scaling": optimizer.loss_scaling.isConst(),
        f"{_TAG} Automatic loss scaling is not currently supported when the 'enablePipelining' "
        "SessionOption is set to 'true', but the 'enableGradientAccumulation' SessionOption is "
        "set to 'false'": config.has_stale_weights,
        f"{_TAG} toTrackTensors has been set, but gradientTensorTrackingMethod has not been set "
        "to 'GradientsOfUserSpecifiedTensors'": has_list and not by_user,
        f"{_TAG} gradientTensorTrackingMethod set to 'GradientsOfUserSpecifiedTensors', but "
        "toTrackTensors has not been set": by_user and not has_list,
        f"{_TAG} Out of range value for 'binEdgeLocation'. The current value is "
        f"{settings.binEdgeLocation:g}, but it should be in the range [0, 1].": (
            not 0 <= settings.binEdgeLocation <= 1
        ),
        f"{_TAG} updatePeriod must be positive": settings.updatePeriod < 1,
    }
    for message in filter(faults.get, faults):
        raise popart_exception(message)


def check_threshold(config: Configuration) -> None:
    settings = config.options.automaticLossScalingSettings
    if settings.enabled and not 0 <= (value := settings.thresholdUpperCountProportion) <= 1:
        raise popart_exception(
            "Out of range value for 'thresholdUpperCountProportion'. The current value is "
            f"{value:g}, but it should be in the range [0, 1]."
        )


def tracked(analysis: ModelAnalysis) -> tuple[list[str], list[Edge]]:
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
        is_product = lambda i, position: analysis.ops[i].op_type in _PRODUCTS and position % 3 < 2
        sums, found = [], [edge for edge in edges if is_product(*edge)]
    else:
        sums = [name for name, uses in Counter(edges.values()).items() if uses > 1]
        found = list(_computed_edges(analysis, edges))
    if not sums and not found:
        raise popart_exception(f"{_TAG} No tracked gradient tensors of type fp16 were found.")
    return sums, found


def _chosen_by_user(analysis: ModelAnalysis, names: Sequence[str]) -> list[str]:
    if unknown := [name for name in names if name not in analysis.infos]:
        raise popart_exception(
            f"{_EARLY_TAG} Some of the tensors in the 'toTrackTensors' list do not exist in the "
            f"model: {listed(unknown)}"
        )
    for name in names:
        if (dtype := analysis.infos[name].dtype) != FLOAT16:
            raise popart_exception(
                f"{_TAG} Unsupported data type {data_type_of(dtype).name} of tensor '{name}'"
            )
    return [name for name in dict.fromkeys(names) if name in analysis.reached]


def _computed_edges(analysis: ModelAnalysis, edges: dict[Edge, str]) -> Iterator[Edge]:
    """Those whose gradient op in PopART is no view, and reads neither a variable nor the scale."""
    variables, fused = set(analysis.model.variables), fused_softmaxes(analysis.network, analysis.config)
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
        return kind not in (*_PRODUCTS, "Sub", "Concat") and not variables.isdisjoint(others)

    return (edge for edge in edges if not is_left_out(analysis.ops[edge[0]], edge[1]))


class AutomaticScaling:
    """A factor on the loss scale, which halves or doubles at every update."""

    def __init__(self, table: TensorTable) -> None:
        self._table, self._config = table, table.config
        self._settings = table.config.options.automaticLossScalingSettings

    def factor(self) -> Tensor:
        return self._table.variable(FACTOR, np.ones((), FLOAT32))

    def _count(self) -> Tensor:
        """How many updates there have been since the factor last changed."""
        return self._table.variable(COUNTER, np.zeros((), INT32))

    def observe(self, gradients: Sequence[Tensor]) -> Tensor:
        """How many elements so far in this batch were below the edge, and how many were not."""
        counts = step.histogram(gradients, LARGEST_HALF * self._settings.binEdgeLocation)
        if self._settings.updatePeriod > 1:
            counts = where(self._count().equals(0), counts, 0)
        if self._config.accumulation == 1:
            return counts
        total = step.accumulate(STATISTICS, counts)
        is_reset = self._table.is_final(STATISTICS)
        self._table.offer(STATISTICS, f.zeros_like(total) if is_reset else total)
        return total

    def adjusted(self, statistics: Tensor) -> dict[str, Tensor]:
        """The next values of its variables."""
        counts = sum_over_ranks(step.all_reduce(statistics, self._config.replicas), self._config)
        share, period = self._settings.thresholdUpperCountProportion, self._settings.updatePeriod
        factor = self.factor()
        new = where(counts[1] * (1 - share) > counts[0] * share, factor / 2, factor * 2)
        if period == 1:
            return {FACTOR: new}
        count = self._count()
        return {FACTOR: where(count.equals(0), new, factor), COUNTER: (count + 1) % period}
