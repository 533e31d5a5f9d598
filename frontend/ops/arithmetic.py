"""Elementwise arithmetic, comparisons, logic, bit operations and casts."""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce

import onnx

from ...dialects import functions as f
from ...dialects.tensor import Tensor, broadcast_shapes, elementwise, full, where
from ...support.dims import same
from ...support.dtypes import (
    BOOL,
    FLOAT64,
    FLOATS,
    INT64,
    NARROW,
    SIGNED,
    STRING,
    UINT8,
    DType,
    bits_of,
    highest,
    lowest,
)
from ...support.errors import ModelError, UnsupportedError
from ..registry import imports
from ..values.narrow import decoded, encoded, narrowed
from .operands import aligned, element_type, require_choice

Binary = Callable[[Tensor, Tensor], Tensor]

LARGEST = 3.4028234663852886e38
"""The largest finite float32."""

LONGEST_PRODUCT = 8
"""Up to this constant exponent a float is multiplied out, which costs a few roundings."""


def _power_by_squaring(x: Tensor, exponent: int) -> Tensor:
    if exponent < 2:
        return x if exponent else full(x.shape, 1, x.dtype)
    half = _power_by_squaring(x, exponent // 2)
    return half * half * x if exponent % 2 else half * half


def _integer_power(x: Tensor, y: Tensor) -> Tensor:
    # From 64 on only the bases 0, 1 and -1 do not overflow, and they need just the parity.
    size = abs(y.cast(INT64))
    exponent = where((size >> 6).differs(0), 62 + (size & 1), size)
    product, square = full((), 1, x.dtype), x
    for bit in range(6):
        product = where((exponent & (1 << bit)).differs(0), product * square, product)
        square = square * square
    return where((y < 0) & abs(x).differs(1), 0, product)


def _half_power(x: Tensor) -> Tensor:
    """Unlike the square root, this is positive at -0 and at minus infinity."""
    exact = where(x.equals(-math.inf), math.inf, where(x.equals(0), 0, x))
    return f.sqrt(f.standing_for(exact, x))


def power(x: Tensor, y: Tensor) -> Tensor:
    x, exponent = x.broadcast(broadcast_shapes(x.shape, y.shape)), y.splat
    if exponent is not None and exponent in range(LONGEST_PRODUCT + 1):
        return _power_by_squaring(x, int(exponent))
    if x.dtype not in FLOATS and y.dtype not in FLOATS:
        return _integer_power(x, y)
    if x.dtype in FLOATS and exponent is not None and exponent in (0.5, -0.5, -1, -2):
        positive = _half_power(x) if abs(exponent) == 0.5 else _power_by_squaring(x, int(-exponent))
        return positive if exponent > 0 else 1 / positive
    common = x.dtype if x.dtype == y.dtype else FLOAT64
    return f.cast_back(x.cast(common) ** y.cast(common), x.dtype)


def _with_legacy_broadcast(function: Binary) -> Callable[..., Tensor]:
    """Before opset 7, `axis` says where the second operand's axes start among the first's."""

    def rule(a: Tensor, b: Tensor, *, broadcast: int = 0, axis: int | None = None) -> Tensor:
        if broadcast and axis is not None and not same(b.size, 1):
            b = aligned(b, a.axis(axis), a.rank)
        return function(a, b)

    return rule


def _truth(x: Tensor) -> Tensor:
    """On integers, the primitives of logic would work bit by bit."""
    if x.dtype != BOOL:
        raise ModelError(f"it takes booleans, not {x.info}")
    return x


BINARY: dict[str, Binary] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": operator.truediv,
    "Pow": power,
    "Equal": Tensor.equals,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    "And": lambda a, b: _truth(a) & b,
    "Or": lambda a, b: _truth(a) | b,
    "Xor": lambda a, b: _truth(a) ^ b,
    "BitwiseAnd": operator.and_,
    "BitwiseOr": operator.or_,
    "BitwiseXor": operator.xor,
}
PRIMITIVES = (
    *("Abs", "Neg", "Floor", "Ceil", "Round", "Sqrt", "Exp", "Expm1", "Log", "Log1p"),
    *("Sin", "Cos", "Tan", "Asin", "Acos", "Atan"),
    *("Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh"),
)
"""The unary ops that the graph dialect has under the same name."""

for _op_type, _function in BINARY.items():
    imports(_op_type)(_with_legacy_broadcast(_function))
for _op_type in PRIMITIVES:
    imports(_op_type)(partial(elementwise, _op_type.lower()))

imports("Not")(lambda x: ~_truth(x))
imports("BitwiseNot")(partial(elementwise, "not"))
imports("Sign")(f.sign)
imports("IsNaN")(f.is_nan)
imports("Where", widen=False)(where)


def as_float(x: Tensor) -> Tensor:
    """A float as it is, and an integer as float64."""
    return x if x.dtype in FLOATS else x.cast(FLOAT64)


@imports("Erf")
def erf(x: Tensor) -> Tensor:
    return f.cast_back(f.erf(as_float(x)), x.dtype)


@imports("Reciprocal")
def reciprocal(x: Tensor) -> Tensor:
    return 1 / x


@imports("IsInf")
def is_inf(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    if x.dtype not in FLOATS:
        raise ModelError(f"it takes floats, not {x.info}")
    negative, positive = x.equals(-math.inf), x.equals(math.inf)
    return (negative & bool(detect_negative)) | (positive & bool(detect_positive))


@imports("Mod")
def modulo(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    """The remainder has the sign of `a` if `fmod` is set, else that of `b`."""
    rest = a % b
    if fmod:
        return rest
    if a.dtype in FLOATS:
        zero = where(b < 0, full((), -0.0, a.dtype), 0)
        rest = f.standing_for(where(rest.equals(0), zero, rest), rest)
    return where(rest.differs(0) & (rest < 0).differs(b < 0), rest + b, rest)


@imports("BitShift")
def bit_shift(x: Tensor, amount: Tensor, *, direction: str) -> Tensor:
    require_choice("direction", direction, ("LEFT", "RIGHT"))
    if amount.dtype in SIGNED:
        amount = where(amount < 0, 8 * x.dtype.itemsize, amount)
    return x << amount if direction == "LEFT" else x >> amount


@imports("Sum")
def total(*terms: Tensor) -> Tensor:
    return reduce(operator.add, terms)


@imports("Mean")
def mean(*terms: Tensor) -> Tensor:
    return total(*terms) / len(terms)


@imports("Max")
def largest(*terms: Tensor) -> Tensor:
    return reduce(f.maximum, terms)


@imports("Min")
def smallest(*terms: Tensor) -> Tensor:
    return reduce(f.minimum, terms)


@imports("Clip", since=11)
def clip(
    x: Tensor, low: Tensor | float | None = None, high: Tensor | float | None = None
) -> Tensor:
    """Selects, since `max` and `min` would halve the gradient at the bounds."""
    y = x if low is None else where(x < low, low, x)
    return (y if high is None else where(y > high, high, y)).reshape(x.shape)


@imports("Clip")
def clip_by_attributes(x: Tensor, *, min: float = -LARGEST, max: float = LARGEST) -> Tensor:
    return clip(x, min if min > lowest(x.dtype) else None, max if max < highest(x.dtype) else None)


def converted(x: Tensor, dtype: DType, saturate: int, round_mode: str) -> Tensor:
    if STRING in (x.dtype, dtype) and x.dtype != dtype:
        raise UnsupportedError("a cast between strings and numbers is not supported")
    if dtype not in NARROW or dtype == x.dtype:
        return f.rounded(x, dtype)
    require_choice("round_mode", round_mode, ("up", "down", "nearest"))
    return narrowed(x, dtype, saturate=bool(saturate), round_mode=round_mode)


@imports("Cast", widen=False)
def cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    dtype = STRING if to == onnx.TensorProto.STRING else element_type(to)
    return converted(x, dtype, saturate, round_mode)


@imports("CastLike", widen=False)
def cast_like(x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return converted(x, like.dtype, saturate, round_mode)


@imports("BitCast", widen=False)
def bit_cast(x: Tensor, *, to: int) -> Tensor:
    dtype, bits = element_type(to), x.cast(UINT8) if x.dtype == BOOL else x
    if x.dtype in NARROW or dtype in NARROW:
        if bits_of(x.dtype) != bits_of(dtype):
            raise ModelError(f"{x.dtype} and {dtype} differ in their number of bits")
        bits = encoded(x, x.dtype) if x.dtype in NARROW else bits.bitcast(UINT8)
    if dtype in NARROW:
        return decoded(bits, dtype)
    return bits.bitcast(UINT8).cast(BOOL) if dtype == BOOL else bits.bitcast(dtype)
