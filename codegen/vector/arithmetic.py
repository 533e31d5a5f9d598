"""The elementwise functions of the graph dialect, on vectors of any element type."""

import math
import operator
from collections.abc import Callable
from typing import Any

from ...support.dtypes import BOOL, FLOAT32, FLOAT64, FLOATS, HALVES, INT64, SIGNED, identity
from . import conversions, maths
from .function import Function
from .values import INT, Vector, register_type


def _extreme(a: Vector, b: Vector, beats: Callable[[Vector, Vector], Vector]) -> Vector:
    if b.number is not None and not math.isnan(b.number):
        return beats(b, a).select(b, a)  # This keeps a NaN too, and is one instruction.
    chosen = beats(a, b).select(a, b)
    return a.differs(a).select(a, chosen) if a.dtype in FLOATS else chosen


def _divide(a: Vector, b: Vector) -> Vector:
    if a.dtype in FLOATS:
        return a / b
    # The two divisors that can trap never reach the instruction.
    negates = b.equals(-1) if a.dtype in SIGNED else b.equals(0)
    quotient = a / (b.equals(0) | negates).select(1, b)
    return b.equals(0).select(0, negates.select(-a, quotient))


def _remainder(a: Vector, b: Vector) -> Vector:
    if a.dtype in FLOATS:
        return library("fmod", a, b)
    return b.equals(0).select(0, a - _divide(a, b) * b)


def _shift(a: Vector, b: Vector, shift: Callable[[Vector, Vector], Vector]) -> Vector:
    bits = 8 * a.dtype.itemsize
    is_within = (b >= 0) & (b < bits)
    shifted = shift(a, is_within.select(b, bits - 1))
    return is_within.select(shifted, shift(shifted, a.fn.constant(1, a.dtype)))


def library(name: str, *operands: Vector) -> Vector:
    """A function of the C maths library, lane by lane."""
    vectors = operands[0].with_peers(*operands[1:])
    result, fn = vectors[0], vectors[0].fn
    name, type = name if result.dtype == FLOAT64 else f"{name}f", register_type(result.dtype)
    for lane in range(result.lanes):
        y = fn.invoke(name, type, [x.shuffle([lane]).ir for x in vectors])
        y = fn.builder.insert_element(result.ir, y, INT(lane)) if result.lanes > 1 else y
        result = result.like(y)
    return result


def _periodic(fn: Function, name: str, x: Vector) -> Vector:
    """The sine or cosine. A vector that holds a huge angle, which is rare, asks the library."""
    is_huge, result = abs(x) > maths.LARGEST_ANGLE, [maths.sine(x, int(name == "cos"))]
    for _ in fn.loop(0, is_huge.any().convert("zext", INT64), carried=result):
        result[0] = is_huge.select(library(name, x), result[0])
    return result[0]


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": _divide,
    "rem": _remainder,
    "neg": operator.neg,
    "abs": abs,
    "max": lambda a, b: _extreme(a, b, operator.gt),
    "min": lambda a, b: _extreme(a, b, operator.lt),
    "relu": lambda x: (x < 0).select(0, x),
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "floor": lambda x: x.intrinsic("floor"),
    "ceil": lambda x: x.intrinsic("ceil"),
    "round": lambda x: x.intrinsic("rint"),
    "sigmoid": lambda x: 1 / (1 + library("exp", -x)),
    "not": operator.invert,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shl": lambda a, b: _shift(a, b, operator.lshift),
    "shr": lambda a, b: _shift(a, b, operator.rshift),
    "eq": Vector.equals,
    "ne": Vector.differs,
    "lt": operator.lt,
    "le": operator.le,
}


def arithmetic(fn: Function, function: str, *operands: Vector) -> Vector:
    if (dtype := operands[0].dtype) in HALVES:
        result = arithmetic(fn, function, *(conversions.cast(x, FLOAT32) for x in operands))
        return result if result.dtype == BOOL else conversions.rounded(result, dtype)
    if dtype == FLOAT32 and function in maths.INLINE:
        return maths.INLINE[function](*operands)
    if dtype == FLOAT32 and function in ("sin", "cos"):
        return _periodic(fn, function, *operands)
    return FUNCTIONS[function](*operands) if function in FUNCTIONS else library(function, *operands)


def fold_lanes(fn: Function, x: Vector, combiner: str) -> Vector:
    x = x.padded(1 << (x.lanes - 1).bit_length(), identity(combiner, x.dtype))
    while x.lanes > 1:
        half = x.lanes // 2
        x = arithmetic(fn, combiner, x.shuffle(range(half)), x.shuffle(range(half, x.lanes)))
    return x
