"""Numbers of 8 bits or fewer. In memory each is a byte, its *code*. Between ops it is float32."""

import ml_dtypes
import numpy as np

from ...dialects import functions as f
from ...dialects.tensor import Tensor, constant, where
from ...support.dtypes import (
    FLOAT8_E8M0,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    NARROW_INTEGERS,
    UINT8,
    DType,
    bits_of,
    lowest,
)

_FRACTION_BITS, _BIAS = 23, 127
"""Of float32."""


def decoded(codes: Tensor, dtype: DType) -> Tensor:
    """Integers stay narrow in a matmul because `passes/graph/dequantised.py` knows this form."""
    count = 1 << bits_of(dtype)
    codes = codes.cast(INT32) & (count - 1)
    if dtype in NARROW_INTEGERS:
        sign = -lowest(dtype)
        return ((codes ^ sign) - sign).cast(FLOAT32).unrounded(dtype)
    levels = np.arange(count).astype(UINT8).view(dtype).astype(FLOAT32)
    return f.take(constant(levels), codes, 0).unrounded(dtype)


def encoded(x: Tensor, dtype: DType, *, saturate: bool = False, round_mode: str = "up") -> Tensor:
    """Integers are truncated and wrap around. Floats round to the nearest, and to even on a tie."""
    if dtype in NARROW_INTEGERS:
        return (x.cast(INT64) & ((1 << bits_of(dtype)) - 1)).cast(UINT8)
    x = x if x.dtype == FLOAT64 else x.cast(FLOAT32)
    if dtype == FLOAT8_E8M0:
        return _exponents(x.cast(FLOAT32), saturate, round_mode).cast(UINT8)
    info = ml_dtypes.finfo(dtype)
    code_of = lambda value: int(np.array(value, FLOAT32).astype(dtype).view(UINT8))
    size = where(abs(x) < 2 * float(info.max), abs(x), 2 * float(info.max))
    exponent = f.maximum((_bits(size) >> _FRACTION_BITS) - _BIAS, info.minexp)
    step = ((exponent + (_BIAS - info.nmant)) << _FRACTION_BITS).bitcast(FLOAT32).cast(x.dtype)
    code = ((exponent - info.minexp) << info.nmant) + f.round_even(size / step).cast(INT32)
    code = where(code > code_of(info.max), code_of(info.max if saturate else np.inf), code)
    signed = where(code.equals(0), code_of(-0.0), code | 1 << info.bits - 1)
    return where(f.is_nan(x), code_of(np.nan), where(_bits(x) < 0, signed, code)).cast(UINT8)


def _bits(x: Tensor) -> Tensor:
    return x.cast(FLOAT32).bitcast(INT32)


def _exponents(x: Tensor, saturate: bool, round_mode: str) -> Tensor:
    """float8e8m0 is a power of two. Its least, 2^-127, is halfway through float32's subnormals."""
    bits, half, nan = _bits(abs(x)), 1 << _FRACTION_BITS - 1, 255
    carry = {"down": 0, "nearest": half, "up": 2 * half - 1}[round_mode]
    code = (bits + where(bits < 2 * half, constant(carry // 2, INT32), carry)) >> _FRACTION_BITS
    if saturate:
        return where(f.is_nan(x), nan, f.minimum(code, nan - 1))
    return where(f.is_nan(x) | (bits < half), nan, code)


def narrowed(x: Tensor, dtype: DType, *, saturate: bool, round_mode: str = "up") -> Tensor:
    """A cast. To a float type, it passes on the gradient of what it does not clip."""
    codes = encoded(f.stop_gradient(x), dtype, saturate=saturate, round_mode=round_mode)
    y, wide = decoded(codes, dtype), x.cast(FLOAT32)
    if dtype in NARROW_INTEGERS:
        return y
    is_kept = abs(wide) <= float(ml_dtypes.finfo(dtype).max)
    return f.custom_gradient(y, [wide], lambda dy: [where(is_kept, dy, 0)])
