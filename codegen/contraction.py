"""The contraction kernel: cache blocks around the micro-kernel, and the fused epilogue.

for each block of columns and rows that this tile claims:
    for each block of depth:
        pack the operands that need it
        for each tile of rows, and each panel of columns:
            call the micro-kernel
            after the last block of depth, run the epilogue while the sums are in L1
"""

import math
from collections.abc import Iterator, Sequence

from ..dialects import tile
from ..dialects.tile import LHS, RHS
from ..support.dtypes import UINT8
from ..support.layout import Layout, ceil_div, round_up
from .function import Function
from .kernel import KernelRoutine, run_epilogue
from .micro import Depth, MicroKernel, Pack
from .sharing import claim
from .team import Team
from .values import Index, Pointer, dot, smaller, unravel


class ContractionKernel(KernelRoutine[tile.ContractOp]):
    kind = "contract"

    def emit_kernel(self, fn: Function, team: Team, operands: Sequence[Pointer]) -> None:
        op, shape = self.op, self.views[0].shape
        self.fn, self.dtype = fn, self.views[0].dtype
        self.batch_rank = op.axes.data[0]
        self.column_axis = column = self.batch_rank + op.axes.data[1]
        self.height, self.panel = op.tile.data
        self.columns, self.depth = shape[column], shape[column + 1 :]
        self.lines = shape[self.batch_rank : column - op.line.data]
        self.line = shape[column - op.line.data : column]
        self.per_line = ceil_div(math.prod(self.line), self.height)
        self.block_tiles = op.block.data[0] // self.height
        self.block_panels, self.steps = op.block.data[1] // self.panel, op.block.data[2]
        self.is_blocked = self.steps < self.depth[0]
        self.block_depth = self.steps * math.prod(self.depth[1:])

        self.sums = team.scratch_of(team.number("tile")).to(self.dtype)
        self.packed_rhs = self.sums + op.regions_of_scratch()["sums"]
        self.packed_lhs = self.packed_rhs + op.regions_of_scratch()["rhs"]

        batch = shape[: self.batch_rank]
        totals = (
            math.prod(batch),
            math.prod(self.lines) * self.per_line,
            ceil_div(self.columns, self.panel),
        )
        self.work_through(team, operands, batch, totals)

    def work_through(
        self, team: Team, operands: Sequence[Pointer], batch: Sequence[int], totals: Sequence[int]
    ) -> None:
        """An item of work is a block of rows and columns of one part of the result."""
        fn, op = self.fn, self.op
        batches, tiles, panels = map(ceil_div, totals, op.parts.data)
        blocks = batches, ceil_div(panels, self.block_panels), ceil_div(tiles, self.block_tiles)
        packed = [fn.index(-1)]  # Which block of the right operand is in scratch.
        for item in claim(team, math.prod(op.parts.data + blocks), op.parallel.data, packed):
            *part, b, column_block, row_block = unravel(item, op.parts.data + blocks)
            (b0, b1), (t0, t1), (p0, p1) = (
                (i * total // ways, (i + 1) * total // ways) if ways > 1 else (0, total)
                for i, total, ways in zip(part, totals, op.parts.data, strict=True)
            )
            start, first = t0 + row_block * self.block_tiles, p0 + column_block * self.block_panels
            rows = start, smaller(start + self.block_tiles, t1)
            columns = first, smaller(first + self.block_panels, p1)
            at = unravel(b0 + b, batch)
            self.operands = [x + dot(at, s) for x, s in zip(operands, self.strides, strict=True)]
            # Parts differ in size, so the smaller ones end in items with nothing to do.
            with fn.when((fn.index(b0 + b) < b1) & (fn.index(first) < p1)):
                if op.pack_rhs.data and not self.is_blocked:
                    with fn.when(packed[0].differs(item // blocks[2])):
                        self.pack_rhs(*columns, 0, self.steps)
                with fn.when(fn.index(start) < t1):
                    self.block(rows, columns, start if self.is_blocked else t0)
            packed[0] = fn.index(item // blocks[2])

    def block(self, rows: tuple[Index, Index], columns: tuple[Index, Index], origin: Index) -> None:
        fn, op = self.fn, self.op
        for depth in fn.loop(0, self.depth[0], self.steps):
            steps = smaller(self.depth[0] - depth, self.steps)
            if op.pack_rhs.data and self.is_blocked:
                self.pack_rhs(*columns, depth, steps)
            lhs = self.operands[LHS] + depth * self.depth_strides(LHS)[0]
            if op.pack_lhs.data:
                lhs = self.pack_lhs(lhs, self.rows_of(rows[0])[0], steps)
            for index in fn.loop(*rows):
                self.row_tile(lhs, index, index - origin, *columns, depth, steps)

    def rows_of(self, position: Index) -> tuple[Index, Index]:
        """The first row of a line's tile, and how many it has. Heights differ by at most one."""
        short, tall = divmod(math.prod(self.line), self.per_line)
        if not tall:
            return position * short, short
        extra = smaller(position, tall)
        return position * short + extra, short + smaller(position + 1, tall) - extra

    def pack_lhs(self, lhs: Pointer, top: Index, steps: Index) -> Pointer:
        """Copy a block of a transposed operand, whose rows are one line. Returns its row 0."""
        rows = min(self.op.block.data[0], math.prod(self.line))
        top = smaller(top, math.prod(self.line) - rows)
        pack = Pack(self.dtype, rows, 1, self.op.lhs_pitch, self.depth_axes(LHS))
        self.fn.call(pack, lhs + top, self.packed_lhs, steps)
        return self.packed_lhs + (0 - top)

    def heights(self, rows: Index) -> Iterator[int]:
        is_even = math.prod(self.line) % self.height == 0
        for is_tall in self.fn.either(is_even or rows >= self.height):
            yield self.height if is_tall else self.height - 1

    def depth_strides(self, operand: int) -> Sequence[int]:
        return self.strides[operand][self.column_axis + 1 :]

    def depth_axes(self, operand: int) -> tuple[tuple[int, int], ...]:
        return tuple(zip((0, *self.depth[1:]), self.depth_strides(operand), strict=True))

    def rhs_panel(self, panel: Index, depth: Index) -> Pointer:
        is_packed = self.op.packed.data
        stride = self.panel * (
            math.prod(self.depth) if is_packed else self.strides[RHS][self.column_axis]
        )
        return self.operands[RHS] + panel * stride + depth * self.depth_strides(RHS)[0]

    def pack_rhs(self, first: Index, last: Index, depth: Index, steps: Index) -> None:
        stride = self.strides[RHS][self.column_axis]
        for panel in self.fn.loop(first, last):
            to = self.packed_rhs + (panel - first) * (self.block_depth * self.panel)
            for width in self.fn.widths(panel, self.columns, self.panel):
                pack = Pack(self.dtype, width, stride, self.panel, self.depth_axes(RHS))
                self.fn.call(pack, self.rhs_panel(panel, depth), to, steps)

    def row_tile(
        self,
        lhs: Pointer,
        index: Index,
        number: Index,
        first: Index,
        last: Index,
        depth: Index,
        steps: Index,
    ) -> None:
        """Tile `index` of all, the `number`-th to pass over a block of panels."""
        fn, op = self.fn, self.op
        at, (top, rows) = (
            unravel(index // self.per_line, self.lines),
            self.rows_of(index % self.per_line),
        )
        row_stride = self.strides[LHS][self.column_axis - 1]
        lhs += dot(at, self.strides[LHS][self.batch_rank :]) + top * row_stride
        for panel in fn.loop(first, last):
            rhs, sums = self.rhs_panel(panel, depth), self.sums
            ahead = rhs
            if op.prefetch.data:
                # The next block is the next stretch of depth, or else the next panels' first.
                ahead = self.rhs_panel(panel + self.block_panels, 0)
                if self.is_blocked:
                    is_last = fn.index(depth + steps) >= self.depth[0]
                    following = is_last.select(panel + self.block_panels, panel)
                    ahead = self.rhs_panel(following, is_last.select(0, depth + steps))
                ahead = ahead.to(UINT8) + number * (self.block_depth * op.prefetch.data)
            if op.pack_rhs.data:
                rhs = self.packed_rhs + (panel - first) * (self.block_depth * self.panel)
            if self.is_blocked:
                sums += (number * self.block_panels + panel - first) * (self.height * self.panel)
            for width in self.fn.widths(panel, self.columns, self.panel):
                for height in self.heights(rows):
                    micro = self.micro_kernel(height, width, row_stride)
                    fn.call(micro, lhs, rhs, sums, steps, smaller(depth, 1), ahead)
                for is_last in fn.either(depth + steps >= self.depth[0]):
                    if is_last:
                        self.epilogue(sums, at, top, rows, panel * self.panel, width)

    def micro_kernel(self, rows: int, width: int, row_stride: int) -> MicroKernel:
        def strides(operand: int, is_packed: bool, step: int) -> Sequence[int]:
            dense = Layout.dense((*self.depth, step)).strides
            return dense[:-1] if is_packed else self.depth_strides(operand)

        lhs = strides(LHS, self.op.pack_lhs.data, self.op.lhs_pitch)
        rhs = strides(RHS, self.op.pack_rhs.data, self.panel)
        return MicroKernel(
            self.dtype,
            rows,
            round_up(width, self.fn.target.lanes(self.dtype)),
            row_stride,
            tuple(map(Depth, (0, *self.depth[1:]), lhs, rhs)),
            self.panel,
            self.is_blocked,
            self.op.prefetch.data,
            self.op.partials.data == "half",
        )

    def epilogue(
        self, sums: Pointer, line: list[Index], top: Index, rows: Index, left: Index, width: int
    ) -> None:
        strides = [strides[self.batch_rank : self.column_axis + 1] for strides in self.strides]
        for row in self.fn.loop(0, rows):
            at = [*line, *unravel(top + row, self.line), left]
            run_epilogue(
                self.fn, self.op, self.operands, strides, at, sums + row * self.panel, width
            )
