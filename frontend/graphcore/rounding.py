"""Stochastic rounding to float16."""

from ...dialects import functions as f
from ...dialects.tensor import Tensor, where
from ...support.dtypes import FLOAT16, FLOAT32, UINT32

_EXPONENT = 0x7F800000
_SMALLEST_NORMAL, _EPSILON = 2.0**-14, 2.0**-10


def round_stochastically(x: Tensor, key: Tensor) -> Tensor:
    """One of the two float16 values beside a float32, chosen so that the mean is `x`."""
    power = (x.bitcast(UINT32) & _EXPONENT).bitcast(FLOAT32)
    gap = f.maximum(power, _SMALLEST_NORMAL) * _EPSILON
    below = f.floor(x / gap)
    chosen = (below + (f.uniform(key, x.shape) < x / gap - below).cast(FLOAT32)) * gap
    rounded = where(f.is_nan(chosen), x, chosen)
    return f.custom_gradient(rounded, [x], lambda dy: [dy]).cast(FLOAT16)
