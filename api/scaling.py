"""Automatic loss scaling: an overflow halves the scale and skips the update; calm doubles it."""

from collections.abc import Sequence

from ..dialects import functions as f
from ..dialects import step
from ..dialects.tensor import Tensor, where
from ..support.dtypes import FLOAT32, INT64, TensorInfo

SCALE, STREAK, STATISTICS = "lossScaling___", "lossScaleStreak___", "Accum___autoLossScaleStats"
INITIAL, SMALLEST, LARGEST = 2.0**10, 2.0**-8, 2.0**24
GROWTH_PERIOD = 200
"""The scale doubles after this many updates in a row without overflow."""
HOPELESS = 24
"""After this many overflows in a row, the scale is not what is wrong."""


def current_scale() -> Tensor:
    return step.variable(SCALE, TensorInfo(FLOAT32, ()))


def count_overflows(gradients: Sequence[Tensor]) -> Tensor:
    """How many elements of the batch's gradients so far are finite, and how many are not."""
    with step.labelled("loss scale", "Histogram"):
        return step.accumulate(STATISTICS, step.histogram(gradients, float("inf")))


def adjust_scale(is_finite: Tensor) -> None:
    """The streak counts up through good updates, and down through skipped ones."""
    with step.labelled("loss scale", "LossScaleUpdate"):
        scale, streak = current_scale(), step.variable(STREAK, TensorInfo(INT64, ()))
        streak = where(is_finite, f.maximum(streak, 0) + 1, f.minimum(streak, 0) - 1)
        grows = streak >= GROWTH_PERIOD
        scale = where(is_finite, where(grows, scale * 2, scale), scale * 0.5)
        step.assign(SCALE, f.minimum(f.maximum(scale, SMALLEST), LARGEST))
        step.assign(STREAK, where(grows, 0, streak))
