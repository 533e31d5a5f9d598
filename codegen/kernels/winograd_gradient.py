"""The gradient of Winograd's filters. For each block of patches: transform their inputs and
their gradients, and at each point add the product of the two, summed over the block."""

import math

from ...dialects import tile
from ...support.dtypes import FLOAT32
from ...support.layout import ceil_div
from ...support.target import CACHE_LINE
from ..threads.sharing import claim
from ..vector.function import Function
from ..vector.values import Index, Pointer, dot, known, larger, smaller, unravel
from .micro import DepthAxis, MicroKernel
from .transforms import WinogradRoutine


class WinogradGradientKernel(WinogradRoutine[tile.WinogradGradientOp]):
    kind = "winograd_gradient"

    def emit_kernel(self, fn: Function) -> None:
        op, (images, gradient, result) = self.op, self.op.layouts
        parts, panels, self.points, self.rows, self.panel = result.shape
        inputs = self.own_scratch()
        gradients = inputs + self.points * op.planes[0]
        self.scratch = inputs, gradients

        ways, total, block = op.schedule.column_parts, math.prod(self.grid), op.schedule.patch_block
        for item in claim(self.team, parts * ways, op.parallel.data, []):
            part, way = unravel(item, (parts, ways))
            first, last = part * total // parts, (part + 1) * total // parts
            # Even a part without patches has sums, which are zero.
            for start in fn.loop(first, larger(last, first + 1), block):
                size = smaller(last - start, block)
                self.transform_block(0, start, size, 0, images.shape[-1], inputs)
                for panel in fn.loop(way * (panels // ways), (way + 1) * (panels // ways)):
                    for width in fn.widths(panel, gradient.shape[-1], self.panel):
                        self.transform_block(
                            1, start, size, panel * self.panel, known(width), gradients
                        )
                    sums = self.operands[2] + dot((part, panel), result.strides)
                    self.multiply(sums, size, smaller(start - first, 1))

    def multiply(self, sums: Pointer, size: Index, resume: Index) -> None:
        op, height, rate = self.op, self.op.schedule.rows, self.op.schedule.prefetch
        depth, lines = (DepthAxis(0, op.pitches[0], self.panel),), ceil_div(rate, CACHE_LINE)
        micro = MicroKernel(
            FLOAT32, height, self.panel, 1, depth, self.panel, resumes=True, prefetches=lines
        )
        for point in self.fn.loop(0, self.points):
            inputs, gradients = (self.scratch[i] + point * op.planes[i] for i in range(2))
            for row in self.fn.loop(0, self.rows, height):
                own = sums + (point * self.rows + row) * self.panel
                lhs, ahead = inputs + row, own + height * self.panel
                self.fn.call(micro, lhs, gradients, own, size, resume, ahead, rate)
