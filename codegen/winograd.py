"""The Winograd kernel. For each block of output tiles: transform their inputs, multiply by the
transformed filters at each point, transform the sums back, and run the epilogue."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..dialects import tile
from ..support.dtypes import FLOAT32, UINT8
from ..support.layout import ceil_div
from ..support.winograd import POINTS, vanishing
from .function import Function, Routine
from .kernel import SpecialisedRoutine, fetch_for_epilogue, run_epilogue
from .micro import Depth, MicroKernel, lines_of
from .sharing import claim
from .team import Team
from .values import Index, Pointer, Value, dot, fma, smaller, unravel


def _weighted(weights: Sequence[float], values: Sequence[Value]) -> Value:
    """The last weight, or else the first, is usually 1, which saves a product."""
    pairs = sorted(zip(weights, values, strict=False), key=lambda pair: pair[0] != 1)
    total = pairs[0][1] if pairs[0][0] == 1 else pairs[0][1] * pairs[0][0]
    for weight, x in pairs[1:]:
        total = total + x if weight == 1 else fma(x, weight, total)
    return total


def to_points(d: Sequence[Value]) -> list[Value]:
    points = POINTS[len(d) - 2]
    result = [_weighted(vanishing(points), d[::2])]
    for p in points:
        others = vanishing(tuple(q for q in points if q != p))
        even, odd = _weighted(others, d[2::2]), _weighted(others, d[1::2])
        result += [fma(odd, p, even), fma(odd, -p, even)]
    return [*result, _weighted(vanishing(points), d[1::2])]


def from_points(m: Sequence[Value]) -> list[Value]:
    side, pairs = len(m) - 2, list(zip(m[1:-1:2], m[2:-1:2], strict=True))
    by_parity = [a + b for a, b in pairs], [a - b for a, b in pairs]
    result: list[Value] = []
    for power in range(side):
        ends = [m[0]] * (power == 0) + [m[-1]] * (power == side - 1)
        weights = [1.0] * len(ends) + [p**power for p in POINTS[side]]
        result.append(_weighted(weights, ends + by_parity[power % 2]))
    return result


@dataclass(frozen=True)
class Transform(Routine):
    """A square of vectors, transformed down and then across, for `count` vectors of channels."""

    kind, parameters = "winograd", "piipiii"

    side: int
    forward: bool
    lanes: int
    channel_stride: int = 1

    def emit(
        self,
        fn: Function,
        source: Pointer,
        down: Value,
        across: Value,
        to: Pointer,
        to_down: Value,
        to_across: Value,
        count: Value,
    ) -> None:
        line: Callable[[Sequence[Value]], list[Value]] = to_points if self.forward else from_points
        size = range(self.side + 2)
        for vector in fn.loop(0, count):
            start = source.to(FLOAT32) + vector * (self.lanes * self.channel_stride)
            load = lambda i, j, start=start: (start + down * i + across * j).load(
                self.lanes, self.channel_stride
            )
            columns = [line([load(i, j).splat(self.lanes) for i in size]) for j in size]
            for i, row in enumerate(zip(*columns, strict=True)):
                for j, x in enumerate(line(row)):
                    (to.to(FLOAT32) + vector * self.lanes + to_down * i + to_across * j).store(x)


class WinogradKernel(SpecialisedRoutine[tile.WinogradOp]):
    kind = "winograd_convolution"

    def emit_kernel(self, fn: Function, team: Team, operands: Sequence[Pointer]) -> None:
        op, side = self.op, self.op.side.data
        self.operands = operands
        panels, self.points, self.channels, self.panel = self.views[1].shape
        images, *self.sides, self.outputs = self.views[2].shape
        self.grid = [images, *(ceil_div(size, side) for size in self.sides)]
        self.inputs = team.scratch_of(team.number("tile")).to(FLOAT32)
        self.sums = self.inputs + self.points * op.planes[0]
        self.pixels = self.sums + self.points * op.planes[1]

        ways, total = op.column_parts.data, math.prod(self.grid)
        # Blocks are dealt out so that each of `row_parts` gets equally many output tiles.
        row_parts, block = op.row_parts.data, op.block.data
        counts = row_parts, ways, ceil_div(ceil_div(total, row_parts), block)
        for item in claim(team, math.prod(counts), op.parallel.data, []):
            part, way, number = unravel(item, counts)
            start = part * total // row_parts + number * block
            size = smaller((part + 1) * total // row_parts - start, block)
            for i in fn.loop(0, size):
                self.transform_input(start + i, i)
            for panel in fn.loop(way * (panels // ways), (way + 1) * (panels // ways)):
                self.multiply(panel, size)
                for i in fn.loop(0, size):
                    self.fetch_ahead(start + i + 1, panel)
                    self.finish(start + i, i, panel)

    def corner(self, index: Index) -> list[Index]:
        image, row, column = unravel(index, self.grid)
        return [image, row * self.op.side.data, column * self.op.side.data]

    def transform_input(self, index: Index, number: Index) -> None:
        _, down, across, stride = self.strides[0]
        side, plane, lanes = self.op.side.data, self.op.planes[0], self.fn.target.lanes(FLOAT32)
        source = self.operands[0] + dot(self.corner(index), self.strides[0])
        to = self.inputs + number * self.channels
        whole, rest = divmod(self.channels, lanes)
        for width, first, count in (lanes, 0, whole), (rest, whole * lanes, 1):
            if width and count:
                transform = Transform(side, True, width, stride)
                self.fn.call(
                    transform,
                    source + first * stride,
                    down,
                    across,
                    to + first,
                    plane * (side + 2),
                    plane,
                    count,
                )

    def multiply(self, panel: Index, size: Index) -> None:
        op, height, matrix = self.op, self.op.height.data, self.channels * self.panel
        depth, rate = (Depth(0, 1, self.strides[1][2]),), op.prefetch.data
        micro = MicroKernel(
            FLOAT32, height, self.panel, self.channels, depth, self.panel, prefetches=lines_of(rate)
        )
        for point in self.fn.loop(0, self.points):
            filters = self.operands[1] + dot((panel, point), self.strides[1])
            # A short last tile also multiplies rows of stale scratch, whose sums nothing reads.
            for number in self.fn.loop(0, (size + height - 1) // height):
                inputs = self.inputs + point * op.planes[0] + number * (height * self.channels)
                sums = self.sums + point * op.planes[1] + number * (height * self.panel)
                ahead = (filters + matrix).to(UINT8) + number * (self.channels * rate)
                self.fn.call(micro, inputs, filters, sums, self.channels, 0, ahead, rate)

    def fetch_ahead(self, index: Index, panel: Index) -> None:
        image, top, left = self.corner(index)
        for i in self.fn.loop(0, self.op.side.data):
            for j in self.fn.loop(0, self.op.side.data):
                at = [image, top + i, left + j, panel * self.panel]
                fetch_for_epilogue(self.operands, self.strides, at, self.panel)

    def finish(self, index: Index, number: Index, panel: Index) -> None:
        fn, side, plane = self.fn, self.op.side.data, self.op.planes[1]
        lanes, sums = fn.target.lanes(FLOAT32), self.sums + number * self.panel
        steps = plane * (side + 2), plane, self.pixels, side * self.panel, self.panel
        fn.call(Transform(side, False, lanes), sums, *steps, self.panel // lanes)
        image, *corner = self.corner(index)
        rows, columns = (
            smaller(size - at, side) if size % side else side
            for size, at in zip(self.sides, corner, strict=True)
        )
        for width in fn.widths(panel, self.outputs, self.panel):
            for i in fn.loop(0, rows):
                for j in fn.loop(0, columns):
                    at = [image, corner[0] + i, corner[1] + j, panel * self.panel]
                    pixel = self.pixels + (i * side + j) * self.panel
                    run_epilogue(fn, self.op, self.operands, self.strides, at, pixel, width)
