"""What the emitters of all kernel ops share."""

from collections.abc import Callable, Container, Sequence
from typing import Any, Generic, TypeVar

from xdsl.ir import SSAValue

from ..dialects import tile
from ..support.layout import ceil_div
from ..support.target import CACHE_LINE
from .function import Function, Routine
from .scalars import Point
from .team import Team
from .values import Index, Pointer, Value, dot

KernelT = TypeVar("KernelT", bound=tile.Kernel)
FormT = TypeVar("FormT")
Given = Callable[[int], Index]
"""Turns a number into an argument of the kernel, so that the code does not depend on it."""
Strides = tuple[tuple[Index, ...], ...]
"""For each operand, one for each axis."""


class KernelRoutine(Routine, Generic[KernelT, FormT]):
    """Takes the team, a pointer for each view, and the numbers that its form leaves open.

    Ops with equal forms and bodies share it, so an emitter reads nothing else of its op.
    """

    def __init__(self, op: KernelT) -> None:
        self.op = op
        self.numbers: list[int] = []
        self._outline = self.form_of(op, self._note)
        self.parameters = "p" * (1 + len(op.views)) + "i" * len(self.numbers)

    def _note(self, number: int) -> Any:
        self.numbers.append(number)
        return ...

    def form_of(self, op: KernelT, given: Given) -> FormT:
        """The sizes, strides and schedule that the code is written for."""
        raise NotImplementedError

    def identity(self) -> str:
        body = [op for region in self.op.regions for op in region.ops]
        numbers: dict[SSAValue, int] = {
            y: n for n, y in enumerate(y for op in body for y in op.results)
        }
        # Messages are the host program's, so updates of different weights share their code.
        settings = lambda op: {key: x for key, x in op.properties.items() if key != "message"}
        ops = [(op.name, [numbers[x] for x in op.operands], settings(op)) for op in body]
        dtypes = [tile.strided(view).dtype.name for view in self.op.views]
        return repr((self._outline, self.op.parallel.data, dtypes, ops))

    def emit(self, fn: Function, record: Pointer, *arguments: Any) -> None:
        self.fn, self.team, views = fn, Team(record), self.op.views
        if not self.op.parallel.data:
            with fn.when(self.team.number("tile").differs(0)):
                fn.leave()
        numbers = iter(arguments[len(views) :])
        self.form = self.form_of(self.op, lambda _: next(numbers))
        typed = zip(arguments, views, strict=False)
        self.emit_kernel(fn, self.team, [x.to(tile.strided(view).dtype) for x, view in typed])

    def emit_kernel(self, fn: Function, team: Team, operands: Sequence[Pointer]) -> None:
        raise NotImplementedError


class SpecialisedRoutine(KernelRoutine[KernelT, object]):
    """Is written for the very sizes, strides and schedule of its op."""

    def form_of(self, op: KernelT, given: Given) -> object:
        self.views = [tile.strided(view) for view in op.views]
        self.strides = [view.strides for view in self.views]
        return self.views, op.properties


def opened(numbers: Sequence[int], axes: Container[int], given: Given) -> tuple[Index, ...]:
    """Sizes or strides, with those of some axes given at run time. A zero stays a zero."""
    return tuple(given(n) if n and axis in axes else n for axis, n in enumerate(numbers))


def fetch_for_epilogue(
    operands: Sequence[Pointer],
    strides: Sequence[Sequence[Index]],
    start: Sequence[Index],
    width: int,
) -> None:
    """Request a row of what a product's body touches. Rows are too short for the hardware to."""
    for operand, own in zip(operands[2:], strides[2:], strict=True):
        if own[-1] == 1 and any(own[:-1]):
            row = operand + dot(start, own)
            for column in range(0, width, CACHE_LINE // operand.dtype.itemsize):
                (row + column).prefetch(level=2)


def run_epilogue(
    team: Team,
    op: tile.KernelWithBody,
    operands: Sequence[Pointer],
    strides: Sequence[Sequence[Index]],
    start: Sequence[Index],
    sums: Pointer,
    width: int,
) -> None:
    """Run a product's body on a row of sums, from a point of its result along the last axis."""
    fn, is_in_order = team.record.fn, all(own[-1] in (0, 1) for own in strides[2:])
    lanes = width if is_in_order else min(width, fn.target.lanes(sums.dtype))
    for column, count in fn.chunks(width, lanes, 0, ceil_div(width, lanes)):
        total = (sums + column).load(count)
        values: dict[SSAValue, Value] = {
            x.result: total for x in op.body.ops if isinstance(x, tile.ProductOp)
        }
        point = Point(team, operands, strides, [*start[:-1], start[-1] + column], -1, count)
        point.run(op.body.ops, values)
