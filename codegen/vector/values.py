"""Scalars, vectors and pointers whose Python operators emit LLVM instructions.

A scalar is a vector of one lane, and is splatted where it meets a wider one. Half types are
held in registers as float32. Index arithmetic on Python integers emits nothing.
"""

from __future__ import annotations

import hashlib
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir

from ...support.dtypes import (
    BOOL,
    FLOAT32,
    FLOAT64,
    FLOATS,
    HALVES,
    INT32,
    INT64,
    SIGNED,
    UINT8,
    DType,
)
from ...support.target import CACHE_LINE, Target

POINTER = ir.PointerType()
BYTE, INT = ir.IntType(8), ir.IntType(32)


def register_type(dtype: DType, lanes: int = 1) -> Any:
    if dtype in FLOATS:
        scalar = ir.DoubleType() if dtype == FLOAT64 else ir.FloatType()
    else:
        scalar = ir.IntType(1 if dtype == BOOL else 8 * dtype.itemsize)
    return scalar if lanes == 1 else ir.VectorType(scalar, lanes)


class _Literal(ir.Value):
    """A constant as text. llvmlite's own hold an object for every lane, which is slow."""

    def __init__(self, type: Any, text: str) -> None:
        self.type, self.text = type, text

    def get_reference(self) -> str:
        return self.text

    def __str__(self) -> str:
        return f"{self.type} {self.text}"


def _lane_numbers(numbers: Sequence[int], element: ir.IntType = INT) -> Any:
    text = ", ".join(f"{element} {number}" for number in numbers)
    return _Literal(ir.VectorType(element, len(numbers)), f"<{text}>")


class _Text(ir.Instruction):
    """An instruction that llvmlite's builder lacks, or is slow to check."""

    def descr(self, buf: list[str]) -> None:
        operands = ", ".join(f"{x.type} {x.get_reference()}" for x in self.operands)
        buf.append(f"{self.opname} {operands}\n")


@dataclass(eq=False)
class Emitter:
    """Where instructions go. `Function` adds control flow and calls."""

    module: ir.Module
    target: Target
    builder: Any = None

    def declare(self, name: str, returns: Any, parameters: Sequence[Any]) -> ir.Function:
        found = self.module.globals.get(name)
        return found or ir.Function(self.module, ir.FunctionType(returns, parameters), name)

    def invoke(self, name: str, returns: Any, operands: Sequence[Any]) -> Any:
        """Call an intrinsic or a function of the C library."""
        return self.builder.call(self.declare(name, returns, [x.type for x in operands]), operands)

    def address(self, named: ir.GlobalValue | None, dtype: DType = UINT8) -> Pointer:
        """None gives the null pointer."""
        return Pointer(self, _Literal(POINTER, named.get_reference() if named else "null"), dtype)

    def data(self, content: bytes, dtype: DType = UINT8) -> Pointer:
        """Bytes that are part of the code."""
        name = f"data.{hashlib.blake2b(content, digest_size=12).hexdigest()}"
        if name not in self.module.globals:
            value = ir.Constant(ir.ArrayType(BYTE, len(content)), bytearray(content))
            held: Any = ir.GlobalVariable(self.module, value.type, name)
            held.initializer, held.global_constant = value, True
            held.linkage, held.align = "private", CACHE_LINE
        return self.address(self.module.globals[name], dtype)

    def constant(self, value: float, dtype: DType, lanes: int = 1) -> Vector:
        if dtype in FLOATS:
            exact = float(np.array(value).astype(FLOAT32 if dtype in HALVES else dtype))
            text = f"0x{struct.unpack('Q', struct.pack('d', exact))[0]:016X}"
        else:
            text = str(int(value))
        if lanes > 1:
            text = f"splat ({register_type(dtype)} {text})"
        return Vector(self, _Literal(register_type(dtype, lanes), text), dtype, lanes, value)

    def index(self, value: Index) -> Vector:
        return value if isinstance(value, Vector) else self.constant(value, INT64)


def _bitwise(signed: str, unsigned: str = "") -> Callable[[Vector, Number], Vector]:
    return lambda self, other: self.binary(other, signed, unsigned)


def _comparison(relation: str) -> Callable[[Vector, Number], Vector]:
    return lambda self, other: self.compare(relation, other)


@dataclass(frozen=True, eq=False)
class Vector:
    fn: Emitter
    ir: Any
    dtype: DType
    lanes: int = 1
    number: float | None = None
    """The value of every lane, if this is a constant."""

    def like(self, instruction: Any, dtype: DType | None = None) -> Vector:
        return Vector(self.fn, instruction, self.dtype if dtype is None else dtype, self.lanes)

    def raw(self, opname: str, type: Any, *operands: Any) -> Any:
        instruction = _Text(self.fn.builder.block, type, opname, operands)
        self.fn.builder._insert(instruction)
        return instruction

    def with_peers(self, *others: Number) -> list[Vector]:
        """This value and others, all as wide as the widest."""
        values = [x if isinstance(x, Vector) else self.fn.constant(x, self.dtype) for x in others]
        lanes = max(x.lanes for x in (self, *values))
        return [x.splat(lanes) for x in (self, *values)]

    def splat(self, lanes: int) -> Vector:
        if lanes == self.lanes:
            return self
        assert self.lanes == 1
        if self.number is not None:
            return self.fn.constant(self.number, self.dtype, lanes)
        empty = _Literal(register_type(self.dtype, lanes), "poison")
        first = self.fn.builder.insert_element(empty, self.ir, INT(0))
        zeros = _Literal(ir.VectorType(INT, lanes), "zeroinitializer")
        whole = self.raw("shufflevector", empty.type, first, empty, zeros)
        return Vector(self.fn, whole, self.dtype, lanes)

    def shuffle(self, numbers: Sequence[int], other: Number | None = None) -> Vector:
        """The numbered lanes of this vector followed by `other`."""
        a, b = self.with_peers(self if other is None else other)
        builder, type = self.fn.builder, register_type(self.dtype, len(numbers))
        if a.lanes == 1:
            result = b.splat(len(numbers)).ir if len(numbers) > 1 else a.ir
            if len(numbers) > 1:
                result = builder.insert_element(result, a.ir, INT(numbers.index(0)))
        elif len(numbers) == 1:
            result = builder.extract_element(a.ir, INT(numbers[0]))
        else:
            result = self.raw("shufflevector", type, a.ir, b.ir, _lane_numbers(numbers))
        return Vector(self.fn, result, self.dtype, len(numbers))

    def padded(self, lanes: int, fill: Number) -> Vector:
        if lanes == self.lanes:
            return self
        return self.shuffle([min(lane, self.lanes) for lane in range(lanes)], fill)

    def in_registers(self) -> Vector:
        """Padded to a power of two lanes. LLVM passes any other between blocks lane by lane."""
        poison = self.like(_Literal(self.ir.type, "poison"))
        return self.padded(1 << (self.lanes - 1).bit_length(), poison)

    def narrowed(self, lanes: int) -> Vector:
        return self if lanes >= self.lanes else self.shuffle(range(lanes))

    def any(self) -> Vector:
        """Whether a lane of these booleans is true."""
        bits = self.fn.builder.bitcast(self.ir, type := ir.IntType(self.lanes))
        return Vector(self.fn, self.fn.builder.icmp_unsigned("!=", bits, type(0)), BOOL)

    def bitcast(self, dtype: DType) -> Vector:
        return self.like(self.fn.builder.bitcast(self.ir, register_type(dtype, self.lanes)), dtype)

    def convert(self, instruction: str, dtype: DType) -> Vector:
        build = getattr(self.fn.builder, instruction)
        return self.like(build(self.ir, register_type(dtype, self.lanes)), dtype)

    def frozen(self) -> Vector:
        """Any fixed value in place of poison, so that no later step is undefined."""
        return self.like(self.raw("freeze", self.ir.type, self.ir))

    def intrinsic(self, name: str, *others: Number) -> Vector:
        first, *rest = self.with_peers(*others)
        name, operands = f"llvm.{name}.{mangled(first.ir.type)}", [x.ir for x in (first, *rest)]
        return first.like(self.fn.invoke(name, first.ir.type, operands))

    def select(self, chosen: Number, other: Number) -> Vector:
        model = chosen if isinstance(chosen, Vector) else other
        if not isinstance(model, Vector):
            model = self.fn.constant(0, INT64)
        _, a, b = model.splat(max(model.lanes, self.lanes)).with_peers(chosen, other)
        return a.like(self.fn.builder.select(self.splat(a.lanes).ir, a.ir, b.ir))

    def binary(self, other: Number, signed: str, unsigned: str = "", real: str = "") -> Vector:
        a, b = self.with_peers(other)
        name = (
            real if self.dtype in FLOATS else signed if self.dtype in SIGNED else unsigned or signed
        )
        return a.like(getattr(self.fn.builder, name)(a.ir, b.ir))

    def compare(self, relation: str, other: Number) -> Vector:
        (a, b), builder = self.with_peers(other), self.fn.builder
        if self.dtype in FLOATS:
            build = builder.fcmp_unordered if relation == "!=" else builder.fcmp_ordered
        else:
            build = builder.icmp_signed if self.dtype in SIGNED else builder.icmp_unsigned
        return a.like(build(relation, a.ir, b.ir), BOOL)

    def _is_neutral(self, other: Number, neutral: int) -> bool:
        return self.dtype == INT64 and isinstance(other, int) and other == neutral

    def __add__(self, other: Number) -> Vector:
        return self if self._is_neutral(other, 0) else self.binary(other, "add", real="fadd")

    def __sub__(self, other: Number) -> Vector:
        return self if self._is_neutral(other, 0) else self.binary(other, "sub", real="fsub")

    def __mul__(self, other: Number) -> Vector:
        return self if self._is_neutral(other, 1) else self.binary(other, "mul", real="fmul")

    def __truediv__(self, other: Number) -> Vector:
        return self.binary(other, "sdiv", "udiv", "fdiv")

    def __floordiv__(self, other: Number) -> Vector:
        """For indices, which are never negative."""
        return self if self._is_neutral(other, 1) else self.binary(other, "udiv")

    def __mod__(self, other: Number) -> Vector:
        """For indices, which are never negative."""
        return self.binary(other, "urem")

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: float) -> Vector:
        return self.fn.constant(other, self.dtype) - self

    def __rfloordiv__(self, other: int) -> Vector:
        return self.fn.index(other) // self

    def __rmod__(self, other: int) -> Vector:
        return self.fn.index(other) % self

    def __rtruediv__(self, other: float) -> Vector:
        return self.fn.constant(other, self.dtype) / self

    def __neg__(self) -> Vector:
        return self.like(self.fn.builder.fneg(self.ir)) if self.dtype in FLOATS else 0 - self

    def __abs__(self) -> Vector:
        return self.intrinsic("fabs") if self.dtype in FLOATS else (self < 0).select(-self, self)

    def __invert__(self) -> Vector:
        return self ^ (1 if self.dtype == BOOL else -1)

    __and__, __or__, __xor__ = _bitwise("and_"), _bitwise("or_"), _bitwise("xor")
    __lshift__, __rshift__ = _bitwise("shl"), _bitwise("ashr", "lshr")
    __lt__, __le__ = _comparison("<"), _comparison("<=")
    __gt__, __ge__ = _comparison(">"), _comparison(">=")
    equals, differs = _comparison("=="), _comparison("!=")


Number = Vector | float
Index = Vector | int
Range = tuple[Index, Index]
"""A start, and a stop that is not included."""


def fma(a: Vector, b: Number, c: Number) -> Vector:
    """`a * b + c`, rounded once where the target can."""
    return a.intrinsic("fmuladd", b, c) if a.dtype in FLOATS else a * b + c


def smaller(a: Index, b: Index) -> Index:
    if isinstance(a, Vector):
        return (a < b).select(a, b)
    return smaller(b, a) if isinstance(b, Vector) else min(a, b)


def larger(a: Index, b: Index) -> Index:
    if isinstance(a, Vector):
        return (a > b).select(a, b)
    return larger(b, a) if isinstance(b, Vector) else max(a, b)


def known(number: Index) -> int:
    """A size or stride that the code must be written for."""
    assert isinstance(number, int)
    return number


def chunks_in(size: Index, chunk: Index) -> Index:
    """`ceil_div` for indices, which divide without a sign."""
    return (size + (chunk - 1)) // chunk


def dot(coordinates: Sequence[Index], strides: Sequence[Index]) -> Index:
    return sum((i * stride for i, stride in zip(coordinates, strides, strict=False) if stride), 0)


def unravel(index: Index, sizes: Sequence[Index]) -> list[Index]:
    """The coordinates of a row-major position."""
    coordinates: list[Index] = []
    for size in reversed(sizes[1:]):
        coordinates.append(index % size)
        index //= size
    return [index, *reversed(coordinates)][: len(sizes)]


def first_lanes(fn: Emitter, count: Index, lanes: int) -> Vector:
    """A mask that is true in the first `count` lanes."""
    numbers = Vector(fn, _lane_numbers(range(lanes)), INT32, lanes)
    return numbers < fn.index(count).convert("trunc", INT32)


def mangled(type: Any) -> str:
    if isinstance(type, ir.VectorType):
        return f"v{type.count}{mangled(type.element)}"
    return "p0" if type == POINTER else type.intrinsic_name


@dataclass(frozen=True, eq=False)
class Pointer:
    """Loads and stores any element type but the half types, which `conversions` handles."""

    fn: Emitter
    ir: Any
    dtype: DType = UINT8

    def __add__(self, elements: Index) -> Pointer:
        if isinstance(elements, int) and elements == 0:
            return self
        offset = self.fn.index(elements * self.dtype.itemsize).ir
        return Pointer(
            self.fn, self.fn.builder.gep(self.ir, [offset], source_etype=BYTE), self.dtype
        )

    def to(self, dtype: DType) -> Pointer:
        return Pointer(self.fn, self.ir, dtype)

    @property
    def is_null(self) -> Vector:
        return Vector(self.fn, self.fn.builder.ptrtoint(self.ir, ir.IntType(64)), INT64).equals(0)

    def load_pointer(self, dtype: DType = UINT8) -> Pointer:
        return Pointer(self.fn, self.fn.builder.load(self.ir, typ=POINTER), dtype)

    def store_pointer(self, pointer: Pointer) -> None:
        self.fn.builder.store(pointer.ir, self.ir)

    def load(self, lanes: int = 1, stride: Index = 1, offsets: Index = 0) -> Vector:
        """Lane `i` is the element at `i * stride + offsets[i]`. Equal lanes give a scalar."""
        if self.dtype == BOOL:
            return self.to(UINT8).load(lanes, stride, offsets).differs(0)
        if (addresses := self._scattered(lanes, stride, offsets)) is None:
            lanes = lanes if stride else 1
            type = register_type(self.dtype, lanes)
            loaded = self.fn.builder.load((self + offsets).ir, typ=type, align=1)
            return Vector(self.fn, loaded, self.dtype, lanes)
        return self._masked("gather", addresses, self.fn.constant(1, BOOL, lanes))

    def load_where(self, mask: Vector, stride: Index = 1) -> Vector:
        """Like `load`, but lanes outside the mask are zero, and touch no memory."""
        if not stride:
            return mask.select(self.load(), 0)
        if (addresses := self._scattered(mask.lanes, stride, 0)) is not None:
            return self._masked("gather", addresses, mask)
        return self._masked("load", self.ir, mask)

    def _masked(self, kind: str, address: Any, mask: Vector) -> Vector:
        zero = self.fn.constant(0, self.dtype, mask.lanes)
        name = f"llvm.masked.{kind}.{mangled(zero.ir.type)}.{mangled(address.type)}"
        return zero.like(self.fn.invoke(name, zero.ir.type, [address, INT(1), mask.ir, zero.ir]))

    def store(self, x: Number, lanes: int = 0, stride: Index = 1, offsets: Index = 0) -> None:
        """Stores as many lanes as the value has, unless `lanes` says more."""
        value = x if isinstance(x, Vector) else self.fn.constant(x, self.dtype)
        if self.dtype == BOOL:
            return self.to(UINT8).store(value.convert("zext", UINT8), lanes, stride, offsets)
        lanes = lanes or value.lanes
        if (addresses := self._scattered(lanes, stride, offsets)) is None:
            stored = value.splat(lanes if stride else 1).ir
            self.fn.builder.store(stored, (self + offsets).ir, align=1)
        else:
            stored, mask = value.splat(lanes).ir, self.fn.constant(1, BOOL, lanes).ir
            name = f"llvm.masked.scatter.{mangled(stored.type)}.v{lanes}p0"
            self.fn.invoke(name, ir.VoidType(), [stored, addresses, INT(1), mask])

    def _scattered(self, lanes: int, stride: Index, offsets: Index) -> Any:
        """Each lane's address, unless the lanes are adjacent or all the same."""
        varies = isinstance(offsets, Vector) and offsets.lanes > 1
        if lanes == 1 or (stride in (0, 1) and not varies):
            return None
        step, scale = (stride, 1) if isinstance(stride, int) else (1, stride)
        steps = _lane_numbers([lane * step for lane in range(lanes)], ir.IntType(64))
        elements = Vector(self.fn, steps, INT64, lanes) * scale
        base, elements = (self, elements + offsets) if varies else (self + offsets, elements)
        opname = f"getelementptr {register_type(self.dtype)},"
        return elements.raw(opname, ir.VectorType(POINTER, lanes), base.ir, elements.ir)

    def prefetch(self) -> None:
        """Ask for this line in the L2 cache. Any address is safe."""
        self.fn.invoke("llvm.prefetch.p0", ir.VoidType(), [self.ir, INT(0), INT(2), INT(1)])
