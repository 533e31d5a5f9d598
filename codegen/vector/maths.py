"""Inline float32 maths functions, each within a relative error of 1e-6, near zero too.

The coefficients are minimax fits of the stated functions, lowest order first.
"""

import math
from collections.abc import Sequence

from ...support.dtypes import FLOAT32, FLOAT64, INT32, INT64
from .values import Vector, fma

LN2_HIGH = 0.693359375
"""Has few enough bits that its product with any exponent is exact."""
LN2_LOW = math.log(2) - LN2_HIGH
ROUNDER = 1.5 * 2**23
"""Adding this leaves the nearest integer in the low bits."""


def polynomial(x: Vector, coefficients: Sequence[float]) -> Vector:
    result = x.fn.constant(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        result = fma(result, x, coefficient)
    return result


def at_most(x: Vector, limit: float) -> Vector:
    return (x > limit).select(limit, x)


def _reduce_exponent(x: Vector) -> tuple[Vector, Vector]:
    """n and e^r - 1, where x = n ln 2 + r."""
    shifted = fma(x, 1 / math.log(2), ROUNDER)
    n = shifted - ROUNDER
    r = fma(n, -LN2_LOW, fma(n, -LN2_HIGH, x))
    # (e^r - 1 - r) / r^2
    curve = polynomial(r, (0.49999997, 0.16666539, 0.041667223, 0.008367181, 0.0013882396))
    return shifted.bitcast(INT32) - 0x4B400000, fma(r * r, curve, r)


def _power_of_two(n: Vector) -> Vector:
    return ((n + 127) << 23).bitcast(FLOAT32)


def exp(x: Vector) -> Vector:
    # Lanes that vanish are kept away from subnormal arithmetic, which is slow on some processors.
    vanishes = x < -104
    n, excess = _reduce_exponent(vanishes.select(0, at_most(x, 89)))
    half = n >> 1  # In two steps, since 2^n itself may be out of range.
    return vanishes.select(0, (excess + 1) * _power_of_two(half) * _power_of_two(n - half))


def exp_of_negative(x: Vector) -> Vector:
    """For x <= 0, as in softmax. A result that would be subnormal is zero."""
    n, excess = _reduce_exponent((x < -88).select(-88, x))
    scale = _power_of_two(n)
    return fma(excess, scale, scale)


def expm1(x: Vector) -> Vector:
    n, excess = _reduce_exponent((x < -30).select(-30, at_most(x, 89)))
    half_scale = _power_of_two(n - 1)
    return n.equals(0).select(excess, fma(excess, half_scale, half_scale - 0.5) * 2)


def log(x: Vector) -> Vector:
    is_tiny = x < 2.0**-126
    bits = is_tiny.select(x * 2.0**23, x).bitcast(INT32)
    # x = 2^n m, with m between sqrt(1/2) and sqrt(2)
    n = (bits - 0x3F3504F3) >> 23
    m = (bits - (n << 23)).bitcast(FLOAT32)
    exponent = is_tiny.select(n - 23, n).convert("sitofp", FLOAT32)
    s = (m - 1) / (m + 1)
    # (2 atanh(s) - 2s) / s^3, in s^2
    curve = polynomial(s * s, (0.66666776, 0.39977443, 0.29874596))
    result = fma(exponent, LN2_HIGH, fma(s, 2, fma(s * s * s, curve, exponent * LN2_LOW)))
    special = x.equals(0).select(-math.inf, (x < 0).select(math.nan, x))
    return ((x > 0) & (x < math.inf)).select(result, special)


def log1p(x: Vector) -> Vector:
    # The quotient cancels the error of rounding 1 + x.
    u = x + 1
    return (u.equals(1) | u.equals(math.inf)).select(x, log(u) * (x / (u - 1)))


def sigmoid(x: Vector) -> Vector:
    e = exp(-abs(x))
    return (x < 0).select(e, 1) / (e + 1)


def tanh(x: Vector) -> Vector:
    # (tanh(x) / x - 1) / x^2, in x^2
    curve = polynomial(x * x, (-0.33333284, 0.13331491, -0.053743497, 0.020650586, -0.0057170447))
    n, excess = _reduce_exponent(at_most(abs(x), 10) * 2)
    far = 1 - 2 / fma(excess + 1, _power_of_two(n), 1)
    return (abs(x) < 0.625).select(fma(x * x * x, curve, x), far.intrinsic("copysign", x))


# erf(x) / x, in x^2, up to 1
ERF_NEAR = (
    1.1283791,
    -0.37612626,
    0.112836,
    -0.026854444,
    0.0051895357,
    -0.0008020842,
    7.889123e-5,
)
# The eighth root of erfc(x), in x - 1, from 1 to 4
ERF_FAR = (
    0.7935802,
    -0.26178008,
    -0.040441416,
    0.01862957,
    0.0028249423,
    -0.0015706314,
    1.4984822e-4,
)


def erf(x: Vector) -> Vector:
    tail = polynomial(at_most(abs(x), 4.1) - 1, ERF_FAR)
    for _ in range(2):
        tail *= tail
    far = fma(-tail, tail, 1).intrinsic("copysign", x)
    return (abs(x) < 1).select(x * polynomial(x * x, ERF_NEAR), far)


LARGEST_ANGLE = 2.0**20
PI_HIGH = 3.1415926534682512
"""Has 33 bits, so its product with any count of half turns up to the largest angle is exact."""
PI_LOW = 1.2154201013012384e-10


def sine(x: Vector, quarter_turns: int) -> Vector:
    """sin(x + quarter_turns * pi / 2), for angles up to the largest."""
    wide, rounder = x.convert("fpext", FLOAT64), 1.5 * 2**52
    shifted = fma(wide, 1 / math.pi, quarter_turns / 2) + rounder
    n = (shifted - rounder) - quarter_turns / 2
    r = ((wide - n * PI_HIGH) - n * PI_LOW).convert("fptrunc", FLOAT32)
    taylor = [(-1) ** k / math.factorial(2 * k + 1) for k in range(7)]
    y = r * polynomial(r * r, taylor)
    sign = shifted.bitcast(INT64).convert("trunc", INT32) << 31
    bounded = at_most(abs(y), 1).intrinsic("copysign", y)
    return (bounded.bitcast(INT32) ^ sign).bitcast(FLOAT32)


INLINE = {f.__name__: f for f in (exp, expm1, log, log1p, sigmoid, tanh, erf)}
