"""Automatic loss scaling: an overflow halves the scale and skips the update; calm doubles it."""

from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np
from onnx import TensorProto

from ...dialects import functions as f
from ...dialects import step
from ...dialects.tensor import Tensor, constant, where
from ...frontend.files.protos import model_bodies
from ...frontend.network import Network
from ...runtime.store import Store
from ...support import dims
from ...support.dtypes import FLOAT16, FLOAT32, FLOAT64, INT64, TensorInfo
from ...support.errors import BendayError

Setting = float | Literal["auto"]
Results = dict[str, np.ndarray]

SCALE, STREAK, STATISTICS = "lossScaling___", "lossScaleStreak___", "Accum___autoLossScaleStats"
INITIAL, SMALLEST, LARGEST = 2.0**10, 2.0**-8, 2.0**24
GROWTH_PERIOD = 200
"""The scale doubles after this many updates in a row without overflow."""
HOPELESS = 24
"""After this many overflows in a row, the scale is not what is wrong."""
USUAL_TERMS = 1024
"""A mean over more terms than this has smaller gradients, and the scale makes up for that."""
_EXPONENT = 0x7FF << 52
"""Its bits in a float64."""


def default_setting(network: Network, precision: str) -> Setting:
    """bfloat16 has the range of float32, so only float16 needs scaling."""
    nodes = (node for body in model_bodies(network.proto) for node in body.node)
    casts = (x.i for node in nodes if node.op_type == "Cast" for x in node.attribute)
    declared = (x.dtype for x in (*network.initializers.values(), *network.inputs.values()))
    has_halves = any(x == FLOAT16 for x in declared) or TensorProto.FLOAT16 in casts
    return "auto" if has_halves or precision == "float16" else 1.0


def current_scale() -> Tensor:
    return step.variable(SCALE, TensorInfo(FLOAT32, ()))


def scale_for(terms: int) -> Tensor:
    """The gradient that the backward pass of a mean over this many terms starts from."""
    excess = constant(dims.maximum(terms // USUAL_TERMS, 1), FLOAT64)
    power_of_two = (excess.bitcast(INT64) & _EXPONENT).bitcast(FLOAT64)
    return current_scale() * power_of_two.cast(FLOAT32)


def require_progress(store: Store) -> None:
    if STREAK in store and store[STREAK] <= -HOPELESS:
        raise BendayError(
            f"the gradients of the last {-store[STREAK]} steps were not finite, even with a loss "
            f"scale of {store[SCALE]:g}, so no update was made: "
            "check the data and the learning rate"
        )


def check_progress(applies: Tensor) -> None:
    """`require_progress` for a step that has no Python around it."""
    with step.labelled("loss scale", "LossScaleUpdate"):
        has_hope = step.variable(STREAK, TensorInfo(INT64, ())) - 1 > -HOPELESS
        f.check(applies | has_hope, f"the gradients of the last {HOPELESS} steps were not finite")


def overflowed(results: Results) -> bool:
    return not all(np.isfinite(x).all() for x in results.values())


def with_smaller_scales(store: Store, run: Callable[[], Results]) -> Results:
    """Run until nothing overflows, or the scale is at its smallest. Then put the scale back."""
    kept = store[SCALE].copy()
    try:
        while True:
            store[SCALE] = np.array(max(float(store[SCALE]) / 4, SMALLEST), FLOAT32)
            if not overflowed(results := run()) or store[SCALE] <= SMALLEST:
                return results
    finally:
        store[SCALE] = kept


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
