"""The contraction kernel: cache blocks around the micro-kernel, and the fused epilogue.

for each block of columns and rows that this tile claims:
    for each block of depth:
        pack the operands that need it
        for each tile of rows, and each panel of columns:
            request what the epilogue will touch, and call the micro-kernel
            after the last block of depth, run the epilogue while the sums are in L1
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from ..dialects import tile
from ..dialects.tile import LHS, RHS
from ..support.dtypes import UINT8
from ..support.layout import ceil_div, round_up
from .function import Function
from .kernel import Given, KernelRoutine, Strides, fetch_for_epilogue, opened, run_epilogue
from .micro import Depth, MicroKernel, Pack, lines_of
from .sharing import claim
from .team import Team
from .values import Index, Pointer, Value, chunks_in, dot, known, smaller, unravel


class Form(NamedTuple):
    """A contraction's axes and schedule. Its batch, first rows and first depth are left open."""

    batch: tuple[Index, ...]
    lines: tuple[Index, ...]
    line: tuple[Index, ...]
    columns: int
    depth: tuple[Index, ...]
    strides: Strides
    height: int
    panel: int
    parts: tuple[int, ...]
    block: tuple[Index, Index, Index]
    """Tiles of rows, panels, and steps of the first depth axis."""
    is_blocked: bool
    """Whether depth is cut."""
    is_packed: bool
    pack_rhs: bool
    lhs_pitch: int
    """Zero unless the left operand is copied."""
    scratch: tuple[Index, Index]
    """Where the copies of the right and the left operand start."""
    prefetches: int
    rate: Index
    half_partials: bool


class ContractionKernel(KernelRoutine[tile.ContractOp, Form]):
    kind = "contract"

    def form_of(self, op: tile.ContractOp, given: Given) -> Form:
        views, (height, panel) = [tile.strided(view) for view in op.views], op.tile.data
        first_row, (rows, columns, steps) = op.axes.data[0], op.block.data
        column, sizes = first_row + op.axes.data[1], views[0].shape
        line, batch = column - op.line.data, range(first_row)
        # A copy of the left operand, and a lone register tile, are made to measure.
        is_fitted = op.pack_lhs.data or math.prod(sizes[first_row:column]) == height
        shape = opened(sizes, [*batch, column + 1, *[first_row] * (not is_fitted)], given)
        regions = op.regions_of_scratch()
        return Form(
            shape[:first_row],
            shape[first_row:line],
            shape[line:column],
            sizes[column],
            shape[column + 1 :],
            tuple(opened(view.strides, batch, given) for view in views),
            height,
            panel,
            op.parts.data,
            (
                rows // height if is_fitted else given(rows // height),
                given(columns // panel),
                given(steps),
            ),
            is_blocked=steps < sizes[column + 1],
            is_packed=bool(op.packed.data),
            pack_rhs=op.pack_rhs.data,
            lhs_pitch=op.lhs_pitch * op.pack_lhs.data,
            scratch=(given(regions["sums"]), given(regions["sums"] + regions["rhs"])),
            prefetches=lines_of(op.prefetch.data),
            rate=given(op.prefetch.data),
            half_partials=op.partials.data == "half",
        )

    def emit_kernel(self, fn: Function, team: Team, operands: Sequence[Pointer]) -> None:
        form, self.dtype = self.form, operands[LHS].dtype
        self.column_axis = len(form.batch + form.lines + form.line)
        self.length = math.prod(form.line)
        self.per_line = chunks_in(self.length, form.height)
        self.short, self.tall = self.length // self.per_line, self.length % self.per_line
        self.block_tiles, self.block_panels, self.steps = form.block
        self.block_depth = self.steps * math.prod(form.depth[1:])
        self.sums = team.scratch_of(team.number("tile")).to(self.dtype)
        self.packed_rhs, self.packed_lhs = (self.sums + start for start in form.scratch)
        self.work_through(team, operands)

    def work_through(self, team: Team, operands: Sequence[Pointer]) -> None:
        """An item of work is a block of rows and columns of one part of the result."""
        fn, form = self.fn, self.form
        totals = (
            math.prod(form.batch),
            math.prod(form.lines) * self.per_line,
            ceil_div(form.columns, form.panel),
        )
        batches, tiles, panels = map(chunks_in, totals, form.parts)
        blocks = batches, chunks_in(panels, self.block_panels), chunks_in(tiles, self.block_tiles)
        packed = [fn.index(-1)]  # Which block of the right operand is in scratch.
        for item in claim(team, math.prod(form.parts + blocks), self.op.parallel.data, packed):
            *part, b, column_block, row_block = unravel(item, form.parts + blocks)
            (b0, b1), (t0, t1), (p0, p1) = (
                (i * total // ways, (i + 1) * total // ways) if ways > 1 else (0, total)
                for i, total, ways in zip(part, totals, form.parts, strict=True)
            )
            start, first = t0 + row_block * self.block_tiles, p0 + column_block * self.block_panels
            rows = start, smaller(start + self.block_tiles, t1)
            columns = first, smaller(first + self.block_panels, p1)
            at = unravel(b0 + b, form.batch)
            self.operands = [x + dot(at, s) for x, s in zip(operands, form.strides, strict=True)]
            # Parts differ in size, so the smaller ones end in items with nothing to do.
            with fn.when((fn.index(b0 + b) < b1) & (fn.index(first) < p1)):
                if form.pack_rhs and not form.is_blocked:
                    with fn.when(packed[0].differs(item // blocks[2])):
                        self.pack_rhs(*columns, 0, self.steps)
                with fn.when(fn.index(start) < t1):
                    self.block(rows, columns, start if form.is_blocked else t0)
            packed[0] = fn.index(item // blocks[2])

    def block(self, rows: tuple[Index, Index], columns: tuple[Index, Index], origin: Index) -> None:
        fn, form = self.fn, self.form
        for depth in fn.loop(0, form.depth[0], self.steps) if form.is_blocked else [0]:
            steps = smaller(form.depth[0] - depth, self.steps)
            if form.pack_rhs and form.is_blocked:
                self.pack_rhs(*columns, depth, steps)
            lhs = self.operands[LHS] + depth * self.depth_strides(LHS)[0]
            if form.lhs_pitch:
                lhs = self.pack_lhs(lhs, self.rows_of(rows[0])[0], steps)
            for index in fn.loop(*rows):
                self.row_tile(lhs, index, index - origin, *columns, depth, steps)

    @property
    def is_even(self) -> bool:
        """Whether all tiles of rows are known to be of full height."""
        height = self.form.height
        return height == 1 or (isinstance(self.length, int) and self.length % height == 0)

    def rows_of(self, position: Index) -> tuple[Index, Index]:
        """The first row of a line's tile, and how many it has. Heights differ by at most one."""
        if self.is_even:
            return position * self.form.height, self.form.height
        extra = smaller(position, self.tall)
        return position * self.short + extra, self.short + smaller(position + 1, self.tall) - extra

    def pack_lhs(self, lhs: Pointer, top: Index, steps: Index) -> Pointer:
        """Copy a block of a transposed operand, whose rows are one line. Returns its row 0."""
        rows = known(smaller(self.block_tiles * self.form.height, self.length))
        top = smaller(top, self.length - rows)
        pack = Pack(self.dtype, rows, 1, self.form.lhs_pitch, self.depth_axes(LHS))
        self.fn.call(pack, lhs + top, self.packed_lhs, steps)
        return self.packed_lhs + (0 - top)

    def heights(self, rows: Index) -> Iterator[int]:
        height = self.form.height
        for is_tall in self.fn.either(self.is_even or rows >= height):
            yield height if is_tall else height - 1

    def stride(self, operand: int, axis: int) -> int:
        return known(self.form.strides[operand][axis])

    def depth_strides(self, operand: int) -> list[int]:
        return list(map(known, self.form.strides[operand][self.column_axis + 1 :]))

    @property
    def depth_sizes(self) -> tuple[int, ...]:
        """As the micro-kernel and the packing take them."""
        return 0, *map(known, self.form.depth[1:])

    def depth_axes(self, operand: int) -> tuple[tuple[int, int], ...]:
        return tuple(zip(self.depth_sizes, self.depth_strides(operand), strict=True))

    def rhs_panel(self, panel: Index, depth: Index) -> Pointer:
        form = self.form
        column = math.prod(form.depth) if form.is_packed else self.stride(RHS, self.column_axis)
        offset = dot((panel, depth), (column * form.panel, self.depth_strides(RHS)[0]))
        return self.operands[RHS] + offset

    def pack_rhs(self, first: Index, last: Index, depth: Index, steps: Index) -> None:
        form, stride = self.form, self.stride(RHS, self.column_axis)
        for panel in self.fn.loop(first, last):
            to = self.packed_rhs + (panel - first) * (self.block_depth * form.panel)
            for width in self.fn.widths(panel, form.columns, form.panel):
                pack = Pack(self.dtype, width, stride, form.panel, self.depth_axes(RHS))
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
        fn, form = self.fn, self.form
        *at, position = unravel(index, (*form.lines, self.per_line))
        (top, rows), row_stride = self.rows_of(position), self.stride(LHS, self.column_axis - 1)
        lhs += dot(at, form.strides[LHS][len(form.batch) :]) + top * row_stride
        is_last = not form.is_blocked or fn.index(depth + steps) >= form.depth[0]
        strides = [own[len(form.batch) : self.column_axis + 1] for own in form.strides]
        for panel in fn.loop(first, last):
            rhs, sums = self.rhs_panel(panel, depth), self.sums
            ahead = rhs
            if form.prefetches:
                # The next block is the next stretch of depth, or else the next panels' first.
                ahead = self.rhs_panel(panel + self.block_panels, 0)
                if not isinstance(is_last, bool):
                    following = is_last.select(panel + self.block_panels, panel)
                    ahead = self.rhs_panel(following, is_last.select(0, depth + steps))
                ahead = ahead.to(UINT8) + number * (self.block_depth * form.rate)
            if form.pack_rhs:
                rhs = self.packed_rhs + (panel - first) * (self.block_depth * form.panel)
            if form.is_blocked:
                sums += (number * self.block_panels + panel - first) * (form.height * form.panel)
            for width in fn.widths(panel, form.columns, form.panel):
                result = partial(self.result_rows, is_last, at, top, rows, panel * form.panel)
                for _, start in result():
                    fetch_for_epilogue(self.operands, strides, start, width)
                for height in self.heights(rows):
                    micro = self.micro_kernel(height, width, row_stride)
                    fn.call(micro, lhs, rhs, sums, steps, smaller(depth, 1), ahead, form.rate)
                for row, start in result():
                    own = sums + row * form.panel
                    run_epilogue(self.team, self.op, self.operands, strides, start, own, width)

    def micro_kernel(self, rows: int, width: int, row_stride: int) -> MicroKernel:
        def strides(operand: int, pitch: int) -> Sequence[int]:
            copied = [math.prod(sizes[axis + 1 :]) * pitch for axis in range(len(sizes))]
            return copied if pitch else self.depth_strides(operand)

        form, sizes = self.form, self.depth_sizes
        lhs, rhs = strides(LHS, form.lhs_pitch), strides(RHS, form.panel * form.pack_rhs)
        return MicroKernel(
            self.dtype,
            rows,
            round_up(width, self.fn.target.lanes(self.dtype)),
            row_stride,
            tuple(map(Depth, sizes, lhs, rhs)),
            form.panel,
            form.is_blocked,
            form.prefetches,
            form.half_partials,
        )

    def result_rows(
        self, is_due: Value | bool, line: list[Index], top: Index, rows: Index, left: Index
    ) -> Iterator[tuple[Index, list[Index]]]:
        """Each row of a register tile, and where in the result it starts, if the tile is due."""
        for is_true in self.fn.either(is_due):
            for row in self.fn.loop(0, rows) if is_true else ():
                yield row, [*line, *unravel(top + row, self.form.line), left]
