"""The scalar code in a kernel's body, emitted for one vector of points."""

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from xdsl.ir import Block, Operation, SSAValue

from ..dialects import graph, tile
from ..support.dtypes import BOOL, FLOAT32, FLOAT64, FLOATS, HALVES, INT64, SIGNED
from . import conversions, maths
from .team import Team
from .values import INT, Index, Pointer, Value, dot, known, larger, register_type, smaller


def _extreme(a: Value, b: Value, a_wins: Value) -> Value:
    chosen = a_wins.select(a, b)
    return a.differs(a).select(a, chosen) if a.dtype in FLOATS else chosen


def _divide(a: Value, b: Value) -> Value:
    if a.dtype in FLOATS:
        return a / b
    # The two divisors that can trap never reach the instruction.
    negates = b.equals(-1) if a.dtype in SIGNED else b.equals(0)
    quotient = a / (b.equals(0) | negates).select(1, b)
    return b.equals(0).select(0, negates.select(-a, quotient))


def _remainder(a: Value, b: Value) -> Value:
    return (
        library("fmod", a, b) if a.dtype in FLOATS else b.equals(0).select(0, a - _divide(a, b) * b)
    )


def _shift(a: Value, b: Value, shift: Callable[[Value, Value], Value]) -> Value:
    bits = 8 * a.dtype.itemsize
    is_within = (b >= 0) & (b < bits)
    shifted = shift(a, is_within.select(b, bits - 1))
    return is_within.select(shifted, shift(shifted, a.fn.constant(1, a.dtype)))


def library(name: str, *operands: Value) -> Value:
    """A function of the C maths library, lane by lane."""
    vectors = operands[0].with_peers(*operands[1:])
    result, fn = vectors[0], vectors[0].fn
    type = register_type(result.dtype)
    callee = fn.declare(
        name if result.dtype == FLOAT64 else f"{name}f", type, [type] * len(vectors)
    )
    for lane in range(result.lanes):
        y = fn.builder.call(callee, [x.shuffle([lane]).ir for x in vectors])
        result = result.like(
            fn.builder.insert_element(result.ir, y, INT(lane)) if result.lanes > 1 else y
        )
    return result


def _periodic(name: str, x: Value) -> Value:
    """The sine or cosine. A vector that holds a huge angle, which is rare, asks the library."""
    is_huge, result = abs(x) > maths.LARGEST_ANGLE, [maths.sine(x, int(name == "cos"))]
    for _ in x.fn.loop(0, is_huge.any().convert("zext", INT64), carried=result):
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
    "max": lambda a, b: _extreme(a, b, a > b),
    "min": lambda a, b: _extreme(a, b, a < b),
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
    "eq": Value.equals,
    "ne": Value.differs,
    "lt": operator.lt,
    "le": operator.le,
}


def arithmetic(function: str, *operands: Value) -> Value:
    if (dtype := operands[0].dtype) in HALVES:
        result = arithmetic(function, *(conversions.cast(x, FLOAT32) for x in operands))
        return result if result.dtype == BOOL else conversions.rounded(result, dtype)
    if dtype == FLOAT32 and function in maths.INLINE:
        return maths.INLINE[function](*operands)
    if dtype == FLOAT32 and function in ("sin", "cos"):
        return _periodic(function, *operands)
    return FUNCTIONS[function](*operands) if function in FUNCTIONS else library(function, *operands)


class Point:
    """`lanes` neighbouring points of an iteration space, along its axis `vector`."""

    def __init__(
        self,
        team: Team,
        operands: Sequence[Pointer],
        strides: Sequence[Sequence[Index]],
        coordinates: Sequence[Index],
        vector: int,
        lanes: int,
    ) -> None:
        self.team, self.fn, self.operands, self.strides = team, team.record.fn, operands, strides
        self.coordinates, self.vector, self.lanes = coordinates, vector, lanes

    def address(self, number: int) -> Pointer:
        return self.operands[number] + dot(self.coordinates, self.strides[number])

    def _located(self, op: tile.Access, index: Value | None) -> tuple[Pointer, int, Index]:
        number, offsets = op.operand.data, 0
        if index is not None:
            offsets = smaller(larger(index, 0), op.extent.data - 1) * op.stride.data
        stride = self.strides[number][self.vector] if self.lanes > 1 else 1
        return self.address(number), known(stride), offsets

    def read(self, op: tile.Access, index: Value | None = None) -> Value:
        address, stride, offsets = self._located(op, index)
        return conversions.read(address, self.lanes, stride, offsets)

    def write(self, op: tile.Access, x: Value, index: Value | None = None) -> None:
        address, stride, offsets = self._located(op, index)
        conversions.write(address, x, self.lanes, stride, offsets)

    def run(self, ops: Iterable[Operation], values: dict[SSAValue, Value]) -> None:
        """Emit ops in order, finding their operands in `values` and leaving their results there."""
        for op in ops:
            operands = [values[x] for x in op.operands]
            if isinstance(op, tile.WriteOp):
                self.write(op, *operands)
            elif op.results[0] not in values:
                values[op.results[0]] = self._result(op, operands)

    def _result(self, op: Operation, operands: list[Value]) -> Value:
        match op:
            case tile.ReadOp():
                return self.read(op, *operands)
            case graph.ConstantOp():
                return self.fn.constant(op.value.data.elements.item(), op.info.dtype)
            case graph.SelectOp():
                return operands[0].select(*operands[1:])
            case graph.ExpectOp(parent=Block() as body):
                number = [x for x in body.ops if isinstance(x, graph.ExpectOp)].index(op)
                self.team.fail_unless(operands[0], self.team.number("first_check") + number)
                return operands[0]
            case graph.CastOp():
                return conversions.cast(operands[0], op.info.dtype)
            case graph.BitcastOp():
                return conversions.bitcast(operands[0], op.info.dtype)
            case _:
                assert isinstance(op, graph.Arithmetic), op.name
                return arithmetic(op.function, *operands)
