"""Winograd's transforms between pixels and points, on vectors of channels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from ...dialects.tile.composites import WinogradKernelOp
from ...dialects.tile.views import Strided
from ...support.dtypes import FLOAT32
from ...support.winograd import POINTS, vanishing
from ..vector.function import Function, Routine
from ..vector.values import Index, Pointer, Vector, chunks_in, dot, fma, unravel
from .routine import KernelRoutine

WinogradT = TypeVar("WinogradT", bound=WinogradKernelOp)


def _weighted(weights: Sequence[float], values: Sequence[Vector]) -> Vector:
    """The last weight, or else the first, is usually 1, which saves a product."""
    pairs = sorted(zip(weights, values, strict=False), key=lambda pair: pair[0] != 1)
    total = pairs[0][1] if pairs[0][0] == 1 else pairs[0][1] * pairs[0][0]
    for weight, x in pairs[1:]:
        total = total + x if weight == 1 else fma(x, weight, total)
    return total


def to_points(d: Sequence[Vector]) -> list[Vector]:
    points = POINTS[len(d) - 2]
    result = [_weighted(vanishing(points), d[::2])]
    for p in points:
        others = vanishing(tuple(q for q in points if q != p))
        even, odd = _weighted(others, d[2::2]), _weighted(others, d[1::2])
        result += [fma(odd, p, even), fma(odd, -p, even)]
    return [*result, _weighted(vanishing(points), d[1::2])]


def from_points(m: Sequence[Vector]) -> list[Vector]:
    side, pairs = len(m) - 2, list(zip(m[1:-1:2], m[2:-1:2], strict=True))
    by_parity = [a + b for a, b in pairs], [a - b for a, b in pairs]
    result: list[Vector] = []
    for power in range(side):
        ends = [m[0]] * (power == 0) + [m[-1]] * (power == side - 1)
        weights = [1.0] * len(ends) + [p**power for p in POINTS[side]]
        result.append(_weighted(weights, ends + by_parity[power % 2]))
    return result


def back_to_points(y: Sequence[Vector]) -> list[Vector]:
    """The adjoint of `from_points`."""
    result = [y[0]]
    for p in POINTS[len(y)]:
        powers = [p**power for power in range(len(y))]
        even, odd = _weighted(powers[::2], y[::2]), _weighted(powers[1::2], y[1::2])
        result += [even + odd, even - odd]
    return [*result, y[-1]]


LINES = {"inputs": (to_points, 2), "sums": (from_points, 2), "gradients": (back_to_points, 0)}
"""Each transform of one line, and how much longer than a patch's side that line is."""


@dataclass(frozen=True)
class Transform(Routine):
    """A square of vectors, transformed down and then across, for `count` vectors of channels."""

    kind, parameters = "winograd", "piipiii"

    side: int
    what: str
    lanes: int
    channel_stride: Index = 1

    def emit(
        self,
        fn: Function,
        source: Pointer,
        down: Vector,
        across: Vector,
        to: Pointer,
        to_down: Vector,
        to_across: Vector,
        count: Vector,
    ) -> None:
        line, margin = LINES[self.what]
        size = range(self.side + margin)
        for vector in fn.loop(0, count):
            start = source.to(FLOAT32) + vector * (self.lanes * self.channel_stride)
            pixel = lambda i, j, start=start: start + down * i + across * j
            load = lambda at: at.load(self.lanes, self.channel_stride).splat(self.lanes)
            columns = [line([load(pixel(i, j)) for i in size]) for j in size]
            for i, row in enumerate(zip(*columns, strict=True)):
                for j, x in enumerate(line(row)):
                    (to.to(FLOAT32) + vector * self.lanes + to_down * i + to_across * j).store(x)


class WinogradRoutine(KernelRoutine[WinogradT, list[Strided]]):
    IN_FORM = ()

    @cached_property
    def grid(self) -> tuple[Index, ...]:
        """The number of images, and of patches down and across each."""
        images, *sides, _ = self.form[self.op.PIXELS].shape
        return images, *(chunks_in(size, self.op.side.data) for size in sides)

    def corner(self, index: Index) -> list[Index]:
        """The image, row and column at which a patch starts."""
        image, row, column = unravel(index, self.grid)
        return [image, row * self.op.side.data, column * self.op.side.data]

    def transform_block(
        self, operand: int, start: Index, size: Index, channel: Index, channels: int, to: Pointer
    ) -> None:
        """Transform some channels of a block of patches into scratch: inputs (0), gradients (1)."""
        op, (_, down, across, stride) = self.op, (strides := self.form[operand].strides)
        side, lanes, plane = op.side.data, op.schedule.lanes, op.planes[operand]
        whole, rest = divmod(channels, lanes)
        for i in self.fn.loop(0, size):
            source = self.operands[operand] + dot([*self.corner(start + i), channel], strides)
            patch = to + i * op.pitches[operand]
            for width, first, count in (lanes, 0, whole), (rest, whole * lanes, 1):
                if width and count:
                    routine = Transform(side, "gradients" if operand else "inputs", width, stride)
                    pixels = source + first * stride, down, across
                    self.fn.call(routine, *pixels, patch + first, plane * (side + 2), plane, count)
