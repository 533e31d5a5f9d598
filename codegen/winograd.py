"""The Winograd kernel. For each block of output tiles: transform their inputs, multiply by the
transformed filters at each point, transform the sums back, and run the epilogue."""

import math
from collections.abc import Sequence

from ..dialects import tile
from ..support.dtypes import FLOAT32, UINT8
from ..support.layout import ceil_div
from .function import Function
from .kernel import SpecialisedRoutine, fetch_for_epilogue, run_epilogue
from .micro import Depth, MicroKernel, lines_of
from .sharing import claim
from .team import Team
from .transforms import Transform, corner, transform_tile
from .values import Index, Pointer, chunks_in, dot, smaller, unravel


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

    def transform_input(self, index: Index, number: Index) -> None:
        side, strides = self.op.side.data, self.strides[0]
        source = self.operands[0] + dot(corner(index, self.grid, side), strides)
        to = self.inputs + number * self.channels
        transform_tile("inputs", side, source, strides, self.channels, to, self.op.planes[0])

    def multiply(self, panel: Index, size: Index) -> None:
        op, height, matrix = self.op, self.op.height.data, self.channels * self.panel
        depth, rate = (Depth(0, 1, self.strides[1][2]),), op.prefetch.data
        micro = MicroKernel(
            FLOAT32, height, self.panel, self.channels, depth, self.panel, prefetches=lines_of(rate)
        )
        for point in self.fn.loop(0, self.points):
            filters = self.operands[1] + dot((panel, point), self.strides[1])
            # A short last tile also multiplies rows of stale scratch, whose sums nothing reads.
            for number in self.fn.loop(0, chunks_in(size, height)):
                inputs = self.inputs + point * op.planes[0] + number * (height * self.channels)
                sums = self.sums + point * op.planes[1] + number * (height * self.panel)
                ahead = (filters + matrix).to(UINT8) + number * (self.channels * rate)
                self.fn.call(micro, inputs, filters, sums, self.channels, 0, ahead, rate)

    def fetch_ahead(self, index: Index, panel: Index) -> None:
        image, top, left = corner(index, self.grid, self.op.side.data)
        for i in self.fn.loop(0, self.op.side.data):
            for j in self.fn.loop(0, self.op.side.data):
                at = [image, top + i, left + j, panel * self.panel]
                fetch_for_epilogue(self.operands, self.strides, at, self.panel)

    def finish(self, index: Index, number: Index, panel: Index) -> None:
        fn, side, plane = self.fn, self.op.side.data, self.op.planes[1]
        lanes, sums = fn.target.lanes(FLOAT32), self.sums + number * self.panel
        steps = plane * (side + 2), plane, self.pixels, side * self.panel, self.panel
        fn.call(Transform(side, "sums", lanes), sums, *steps, self.panel // lanes)
        image, *start = corner(index, self.grid, side)
        rows, columns = (
            smaller(size - at, side) if size % side else side
            for size, at in zip(self.sides, start, strict=True)
        )
        for width in fn.widths(panel, self.outputs, self.panel):
            for i in fn.loop(0, rows):
                for j in fn.loop(0, columns):
                    at = [image, start[0] + i, start[1] + j, panel * self.panel]
                    pixel = self.pixels + (i * side + j) * self.panel
                    run_epilogue(self.team, self.op, self.operands, self.strides, at, pixel, width)
