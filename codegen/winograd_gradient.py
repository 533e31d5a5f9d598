"""The gradient of Winograd's filters. For each block of output tiles: transform their inputs and
their gradients, and at each point add the product of the two, summed over the block."""

import math
from collections.abc import Sequence

from ..dialects import tile
from ..support.dtypes import FLOAT32
from ..support.layout import ceil_div
from ..support.target import CACHE_LINE
from .function import Function
from .kernel import SpecialisedRoutine
from .micro import Depth, MicroKernel
from .sharing import claim
from .team import Team
from .transforms import corner, transform_tile
from .values import Index, Pointer, dot, smaller, unravel


class WinogradGradientKernel(SpecialisedRoutine[tile.WinogradGradientOp]):
    kind = "winograd_gradient"

    def emit_kernel(self, fn: Function, team: Team, operands: Sequence[Pointer]) -> None:
        op, self.operands = self.op, operands
        parts, panels, self.points, self.rows, self.panel = self.views[2].shape
        images, *sides, outputs = self.views[1].shape
        self.grid = [images, *(size // op.side.data for size in sides)]
        inputs = team.scratch_of(team.number("tile")).to(FLOAT32)
        self.scratch = inputs, inputs + self.points * op.planes[0]

        ways, total, block = op.column_parts.data, math.prod(self.grid), op.block.data
        for item in claim(team, parts * ways, op.parallel.data, []):
            part, way = unravel(item, (parts, ways))
            first, last = part * total // parts, (part + 1) * total // parts
            for start in fn.loop(first, last, block):
                size = smaller(last - start, block)
                self.transform(0, start, size, 0, self.views[0].shape[-1])
                for panel in fn.loop(way * (panels // ways), (way + 1) * (panels // ways)):
                    for width in fn.widths(panel, outputs, self.panel):
                        self.transform(1, start, size, panel * self.panel, width)
                    sums = operands[2] + dot((part, panel), self.strides[2])
                    self.multiply(sums, size, smaller(start - first, 1))

    def transform(
        self, operand: int, start: Index, size: Index, channel: Index, count: int
    ) -> None:
        """Some channels of a block of the images or of the gradient, into scratch."""
        side, strides, plane = self.op.side.data, self.strides[operand], self.op.planes[operand]
        what, pitch = ("gradients", self.panel) if operand else ("inputs", self.op.pitch)
        for i in self.fn.loop(0, size):
            at = [*corner(start + i, self.grid, side), channel]
            source, to = (
                self.operands[operand] + dot(at, strides),
                self.scratch[operand] + i * pitch,
            )
            transform_tile(what, side, source, strides, count, to, plane)

    def multiply(self, sums: Pointer, size: Index, resume: Index) -> None:
        op, height = self.op, self.op.height.data
        depth, step = (Depth(0, op.pitch, self.panel),), height * self.panel
        # The next register tile's sums arrive while this one's are made.
        rate = min(ceil_div(step * FLOAT32.itemsize, op.block.data), CACHE_LINE)
        micro = MicroKernel(
            FLOAT32, height, self.panel, 1, depth, self.panel, resumes=True, prefetches=1
        )
        for point in self.fn.loop(0, self.points):
            inputs, gradients = (
                x + point * n for x, n in zip(self.scratch, op.planes, strict=True)
            )
            for row in self.fn.loop(0, self.rows, height):
                own = sums + (point * self.rows + row) * self.panel
                self.fn.call(micro, inputs + row, gradients, own, size, resume, own + step, rate)
