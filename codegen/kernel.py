"""What the emitters of all kernel ops share."""

from collections.abc import Sequence
from typing import Generic, TypeVar

from xdsl.ir import SSAValue

from ..dialects import tile
from ..support.layout import ceil_div
from .function import Function, Routine
from .scalars import Point
from .team import Team
from .values import Index, Pointer, Value

KernelT = TypeVar("KernelT", bound=tile.Kernel)


class KernelRoutine(Routine, Generic[KernelT]):
    """Takes the team and a pointer for each view. Ops that differ only in offsets share it."""

    def __init__(self, op: KernelT) -> None:
        self.op = op
        self.views = [tile.strided(view) for view in op.views]
        self.strides = [view.strides for view in self.views]
        self.parameters = "p" * (1 + len(self.views))

    def identity(self) -> str:
        numbers: dict[SSAValue, int] = {
            y: n for n, y in enumerate(y for op in self.op.walk() for y in op.results)
        }
        ops = (
            (op.name, [numbers.get(x) for x in op.operands], sorted(op.properties.items()))
            for op in self.op.walk()
        )
        return repr((self.views, *ops))

    def emit(self, fn: Function, *arguments: Pointer) -> None:
        team = Team(arguments[0])
        if not self.op.parallel.data:
            with fn.when(team.number("tile").differs(0)):
                fn.leave()
        typed = zip(arguments[1:], self.views, strict=True)
        self.emit_kernel(fn, team, [pointer.to(view.dtype) for pointer, view in typed])

    def emit_kernel(self, fn: Function, team: Team, operands: Sequence[Pointer]) -> None:
        raise NotImplementedError


def run_epilogue(
    fn: Function,
    op: tile.KernelWithBody,
    operands: Sequence[Pointer],
    strides: Sequence[Sequence[int]],
    start: Sequence[Index],
    sums: Pointer,
    width: int,
) -> None:
    """Run a product's body on a row of sums, from a point of its result along the last axis."""
    is_in_order = all(own[-1] in (0, 1) for own in strides[2:])
    lanes = width if is_in_order else min(width, fn.target.lanes(sums.dtype))
    for column, count in fn.chunks(width, lanes, 0, ceil_div(width, lanes)):
        total = (sums + column).load(count)
        values: dict[SSAValue, Value] = {
            x.result: total for x in op.body.ops if isinstance(x, tile.ProductOp)
        }
        point = Point(fn, operands, strides, [*start[:-1], start[-1] + column], -1, count)
        point.run(op.body.ops, values)
