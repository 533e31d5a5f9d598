"""Casts, and the half types' passage between 16 bits in memory and float32 in registers."""

from llvmlite import ir

from ...support.dtypes import (
    BFLOAT16,
    BOOL,
    FLOAT32,
    FLOAT64,
    FLOATS,
    HALVES,
    INT32,
    INT64,
    SIGNED,
    UINT16,
    UINT32,
    UINT64,
    DType,
)
from .values import Index, Pointer, Vector

_EXPONENT = 0x7F800000
_BIAS_GAP = 2.0**112
"""What separates the exponent biases of float16 and float32."""


def _native_half(lanes: int) -> ir.Type:
    return ir.HalfType() if lanes == 1 else ir.VectorType(ir.HalfType(), lanes)


def widen(bits: Vector, dtype: DType) -> Vector:
    """The value of a half type that these 16 bits stand for."""
    if dtype == BFLOAT16:
        wide = (bits.convert("zext", UINT32) << 16).bitcast(FLOAT32)
    elif bits.fn.target.converts_half:
        half = bits.like(bits.fn.builder.bitcast(bits.ir, _native_half(bits.lanes)))
        wide = half.convert("fpext", FLOAT32)
    else:
        word = bits.convert("zext", UINT32)
        scaled = ((word & 0x7FFF) << 13).bitcast(FLOAT32) * _BIAS_GAP
        magnitude = scaled.bitcast(UINT32)
        magnitude = (scaled >= 65536).select(magnitude | _EXPONENT, magnitude)
        wide = (magnitude | ((word & 0x8000) << 16)).bitcast(FLOAT32)
    return wide.like(wide.ir, dtype)


def narrow(x: Vector, dtype: DType) -> Vector:
    """The 16 bits of the nearest value of a half type, with ties to even."""
    if dtype == BFLOAT16:
        exact = x if x.dtype == BFLOAT16 else rounded(x, dtype)
        return (exact.bitcast(UINT32) >> 16).convert("trunc", UINT16)
    x = x.like(x.ir, FLOAT32)
    word = x.bitcast(UINT32)
    if x.fn.target.converts_half:
        return x.like(x.fn.builder.fptrunc(x.ir, _native_half(x.lanes))).bitcast(UINT16)
    # Adding a power of two 13 places above the value makes the adder do the rounding.
    exponent = word & _EXPONENT
    shifter = ((exponent < 0x38800000).select(0x38800000, exponent) + (13 << 23)).bitcast(FLOAT32)
    magnitude = ((abs(x) + shifter - shifter) * (1 / _BIAS_GAP)).bitcast(UINT32) >> 13
    magnitude = (abs(x) < 65520).select(magnitude, x.differs(x).select(0x7E00, word & 0 | 0x7C00))
    return (magnitude | ((word >> 16) & 0x8000)).convert("trunc", UINT16)


def rounded(x: Vector, dtype: DType) -> Vector:
    if dtype != BFLOAT16:
        return widen(narrow(x, dtype), dtype)
    word = x.bitcast(UINT32)
    nearest = (word + 0x7FFF + ((word >> 16) & 1)) & 0xFFFF0000
    return x.differs(x).select(0x7FC00000, nearest).bitcast(dtype)


def cast(x: Vector, to: DType) -> Vector:
    if x.dtype == to:
        return x
    if to == BOOL:
        return x.differs(0)
    if to in HALVES:
        return rounded(cast(x, FLOAT32), to)
    if x.dtype in HALVES:
        return cast(x.like(x.ir, FLOAT32), to)
    if x.dtype in FLOATS and to in FLOATS:
        return x.convert("fpext" if to == FLOAT64 else "fptrunc", to)
    if to in FLOATS:
        return x.convert("sitofp" if x.dtype in SIGNED else "uitofp", to)
    if x.dtype in FLOATS:
        through = to if to == UINT64 else INT64 if to in (INT64, UINT32) else INT32
        return cast(x.convert("fptoui" if to == UINT64 else "fptosi", through).frozen(), to)
    if x.dtype != BOOL and to.itemsize <= x.dtype.itemsize:
        return x.convert("trunc", to)
    return x.convert("sext" if x.dtype in SIGNED else "zext", to)


def bitcast(x: Vector, to: DType) -> Vector:
    bits = narrow(x, x.dtype) if x.dtype in HALVES else x
    return widen(bits, to) if to in HALVES else bits.bitcast(to)


def read(pointer: Pointer, lanes: int = 1, stride: Index = 1, offsets: Index = 0) -> Vector:
    if pointer.dtype in HALVES:
        return widen(pointer.to(UINT16).load(lanes, stride, offsets), pointer.dtype)
    return pointer.load(lanes, stride, offsets)


def write(pointer: Pointer, x: Vector, lanes: int, stride: Index = 1, offsets: Index = 0) -> None:
    if pointer.dtype in HALVES:
        pointer, x = pointer.to(UINT16), narrow(x, pointer.dtype)
    pointer.store(x, lanes, stride, offsets)
