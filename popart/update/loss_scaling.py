"""Automatic loss scaling: its settings, and how the scale follows the tracked gradients."""

from collections.abc import Mapping, Sequence

import numpy as np

from benday.api.extend import steps
from benday.api.extend import tensors as f
from benday.api.extend.tensors import FLOAT32, INT32, Tensor

from ..config.configuration import Configuration
from ..config.optimizers import Adam
from ..enums import GradientTensorTrackingMethod as Method
from ..errors import popart_exception
from .ranks import sum_over_ranks
from .tensor_table import TensorTable

FACTOR, STATISTICS = "lossScaleUpdateFactor", "Accum___autoLossScaleStats"
COUNTER = "Counter___autoLossScale"
_OF_HISTOGRAM = " (ai.graphcore.Histogram:1)_counter"
_OF_UPDATE = " (ai.graphcore.LossScaleUpdate:1)_counter"
_FIRST_OP = 100

TAG, EARLY_TAG = "[AutomaticLossScale transform]", "[PreAutomaticLossScale]"


def check_settings(config: Configuration) -> None:
    settings, optimizer = config.options.automaticLossScalingSettings, config.optimizer
    if not settings.enabled:
        return
    if optimizer is None:
        raise popart_exception(f"{TAG} Only compatible when doing training")
    if isinstance(optimizer, Adam) and optimizer.scaled_state:
        raise popart_exception("scaledOptimizerState and automaticLossScaling are not compatible")
    by_user = settings.gradientTensorTrackingMethod is Method.GradientsOfUserSpecifiedTensors
    has_list = settings.toTrackTensors is not None
    faults = {
        f"{EARLY_TAG} An empty list was set as the value of 'toTrackTensors'": (
            settings.toTrackTensors == []
        ),
        f"{TAG} The optimizer must have non-const loss scaling": optimizer.loss_scaling.isConst(),
        f"{TAG} Automatic loss scaling is not currently supported when the 'enablePipelining' "
        "SessionOption is set to 'true', but the 'enableGradientAccumulation' SessionOption is "
        "set to 'false'": config.has_stale_weights,
        f"{TAG} toTrackTensors has been set, but gradientTensorTrackingMethod has not been set "
        "to 'GradientsOfUserSpecifiedTensors'": has_list and not by_user,
        f"{TAG} gradientTensorTrackingMethod set to 'GradientsOfUserSpecifiedTensors', but "
        "toTrackTensors has not been set": by_user and not has_list,
        f"{TAG} Out of range value for 'binEdgeLocation'. The current value is "
        f"{settings.binEdgeLocation:g}, but it should be in the range [0, 1].": (
            not 0 <= settings.binEdgeLocation <= 1
        ),
        f"{TAG} updatePeriod must be positive": settings.updatePeriod < 1,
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


def saved_counters(count: int, tracked: int, accumulation: int) -> dict[str, np.ndarray]:
    """`COUNTER` as PopART saves it: the last update, and each histogram's last micro-batch."""
    names = (f"{_FIRST_OP + number}{_OF_HISTOGRAM}" for number in range(tracked))
    values = dict.fromkeys(names, count * accumulation - 1)
    values[f"{_FIRST_OP + tracked}{_OF_UPDATE}"] = count - 1
    return {name: np.array(value, INT32) for name, value in values.items()}


def is_saved_counter(name: str) -> bool:
    return name.endswith((_OF_HISTOGRAM, _OF_UPDATE))


def resumed_counter(saved: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The value of `COUNTER`, if a model's initializers have it. Ops may have any numbers."""
    found = [x for name, x in saved.items() if name.endswith(_OF_UPDATE) and x.size == 1]
    return {COUNTER: np.array(max(found[0].item() + 1, 0), INT32)} if found else {}


class AutomaticScaling:
    """A factor on the loss scale, which halves or doubles at every update."""

    def __init__(self, table: TensorTable) -> None:
        self._table, self._config = table, table.config
        self._settings = table.config.options.automaticLossScalingSettings

    def factor(self) -> Tensor:
        return self._table.variable(FACTOR, np.ones((), FLOAT32))

    def _count(self) -> Tensor:
        """How many updates of its period have been made. The factor changes at the first."""
        return self._table.variable(COUNTER, np.zeros((), INT32)) % self._settings.updatePeriod

    def observe(self, gradients: Sequence[Tensor]) -> Tensor:
        """How many elements so far in this batch were below the edge, and how many were not."""
        edge = np.float16(np.float32(f.LARGEST_FLOAT16 * self._settings.binEdgeLocation))
        counts = steps.histogram(gradients, float(edge))
        if self._settings.updatePeriod > 1:
            counts = f.where(self._count().equals(0), counts, 0)
        if self._config.accumulation == 1:
            return counts
        total = steps.accumulate(STATISTICS, counts)
        is_reset = self._table.is_final(STATISTICS)
        self._table.register(STATISTICS, f.zeros_like(total) if is_reset else total)
        return total

    def adjusted(self, statistics: Tensor) -> dict[str, Tensor]:
        """The next values of its variables."""
        counts = sum_over_ranks(steps.all_reduce(statistics, self._config.replicas), self._config)
        share, period = self._settings.thresholdUpperCountProportion, self._settings.updatePeriod
        factor = self.factor()
        new = f.where(counts[1] * (1 - share) > counts[0] * share, factor / 2, factor * 2)
        if period == 1:
            return {FACTOR: new}
        count = self._count()
        return {FACTOR: f.where(count.equals(0), new, factor), COUNTER: count + 1}
