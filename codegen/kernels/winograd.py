"""The Winograd kernel. For each block of patches: transform their inputs, multiply by the
transformed filters at each point, transform the sums back, and run the epilogue."""

import math

from ...dialects import tile
from ...support.dtypes import FLOAT32, UINT8
from ...support.layout import ceil_div
from ...support.target import CACHE_LINE
from ..threads.sharing import claim
from ..vector.function import Function
from ..vector.values import Index, Vector, chunks_in, dot, smaller, unravel
from .micro import DepthAxis, MicroKernel
from .routine import ProductRoutine
from .transforms import Transform, WinogradRoutine


class WinogradKernel(
    WinogradRoutine[tile.WinogradOp], ProductRoutine[tile.WinogradOp, list[tile.Strided]]
):
    kind = "winograd_convolution"

    def emit_kernel(self, fn: Function) -> None:
        op, self.side = self.op, self.op.side.data
        self.strides = [x.strides for x in self.form]
        panels, self.points, self.channels, self.panel = op.layouts[1].shape
        _, *self.sides, self.outputs = self.form[2].shape
        self.inputs = self.own_scratch()
        self.sums = self.inputs + self.points * op.planes[0]
        self.pixels = self.sums + self.points * op.planes[1]

        ways, total = op.schedule.column_parts, math.prod(self.grid)
        parts, block = op.schedule.patch_parts, op.schedule.patch_block
        counts = parts, ways, chunks_in(chunks_in(total, parts), block)
        for item in claim(self.team, math.prod(counts), op.parallel.data, []):
            part, way, number = unravel(item, counts)
            start = part * total // parts + number * block
            size = smaller((part + 1) * total // parts - start, block)
            self.transform_block(0, start, size, 0, self.channels, self.inputs)
            for panel in fn.loop(way * (panels // ways), (way + 1) * (panels // ways)):
                self.multiply(panel, size)
                for i in fn.loop(0, size):
                    self.fetch_ahead(start + i + 1, panel)
                    self.finish(start + i, i, panel)

    def multiply(self, panel: Index, size: Index) -> None:
        op, height, matrix = self.op, self.op.schedule.rows, self.channels * self.panel
        depth, rate = (DepthAxis(0, 1, self.strides[1][2]),), op.schedule.prefetch
        lines = ceil_div(rate, CACHE_LINE)
        micro = MicroKernel(
            FLOAT32, height, self.panel, self.channels, depth, self.panel, prefetches=lines
        )
        for point in self.fn.loop(0, self.points):
            filters = self.operands[1] + dot((panel, point), self.strides[1])
            # A short last strip also multiplies rows of stale scratch, whose sums nothing reads.
            for number in self.fn.loop(0, chunks_in(size, height)):
                inputs = self.inputs + point * op.planes[0] + number * (height * self.channels)
                sums = self.sums + point * op.planes[1] + number * (height * self.panel)
                ahead = (filters + matrix).to(UINT8) + number * (self.channels * rate)
                self.fn.call(micro, inputs, filters, sums, self.channels, 0, ahead, rate)

    def fetch_ahead(self, index: Index, panel: Index) -> None:
        image, top, left = self.corner(index)
        for i in self.fn.loop(0, self.side):
            for j in self.fn.loop(0, self.side):
                at = [image, top + i, left + j, panel * self.panel]
                self.prefetch_row(self.strides, at, self.panel)

    def finish(self, index: Index, number: Index, panel: Index) -> None:
        fn, side, plane = self.fn, self.side, self.op.planes[1]
        lanes, sums = self.op.schedule.lanes, self.sums + number * self.panel
        steps = plane * (side + 2), plane, self.pixels, side * self.panel, self.panel
        fn.call(Transform(side, "sums", lanes), sums, *steps, self.panel // lanes)
        image, *start = self.corner(index)
        rows, columns = (
            smaller(size - at, side) if isinstance(size, Vector) or size % side else side
            for size, at in zip(self.sides, start, strict=True)
        )
        for width in fn.widths(panel, self.outputs, self.panel):
            for i in fn.loop(0, rows):
                for j in fn.loop(0, columns):
                    at = [image, start[0] + i, start[1] + j, panel * self.panel]
                    pixel = self.pixels + (i * side + j) * self.panel
                    self.finish_row(self.strides, at, width, pixel)
