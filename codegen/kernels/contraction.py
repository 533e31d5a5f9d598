"""The contraction kernel: cache blocks around the micro-kernel, and the fused epilogue.

for each block of columns and rows that this tile claims:
    for each block of depth:
        pack the operands that need it
        for each strip of rows (as tall as a register block), and each panel of columns:
            request what the epilogue will touch, and call the micro-kernel
            after the last block of depth, run the epilogue while the sums are in L1
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from ...dialects import tile
from ...dialects.tile import LHS, RHS
from ...dialects.tile.schedules import ContractSchedule
from ...support.dims import bounds, is_static
from ...support.dtypes import UINT8
from ...support.layout import ceil_div, round_up
from ...support.target import CACHE_LINE
from ..threads.sharing import claim
from ..vector.function import Function
from ..vector.values import (
    Index,
    Pointer,
    Range,
    Vector,
    chunks_in,
    dot,
    known,
    larger,
    smaller,
    unravel,
)
from .micro import STREAM_LEAD, DepthAxis, MicroKernel, Pack
from .routine import Dynamic, ProductRoutine, Strides, with_dynamic
from .unpacking import RowTimesPanel, Unpack

_IN_FORM = "row_block", "column_block", "depth_block", "prefetch", "row_parts", "column_parts"


class ContractionForm(NamedTuple):
    """The batch, the first depth axis and the cache block are dynamic, and mostly the rows too."""

    shape: tuple[Index, ...]
    strides: Strides
    block: tuple[Index, Index, Index]
    """Strips, panels, and steps of the first depth axis."""
    cuts_depth: bool
    scratch: tuple[Index, Index]
    """Where the copies of the right and the left operand start."""
    prefetches: int
    rate: Index
    parts: tuple[Index, ...]
    is_ragged: bool
    """Whether a line may have any number of rows, so that a strip may be very short."""
    schedule: ContractSchedule
    """With zeros for the numbers that are dynamic."""


class ContractionKernel(ProductRoutine[tile.ContractOp, ContractionForm]):
    kind = "contract"

    def form_of(self, op: tile.ContractOp, dynamic: Dynamic) -> ContractionForm:
        axes, schedule, regions = op.axes.data, op.schedule, op.regions_of_scratch()
        sizes, batch, first_depth = op.layouts[LHS].shape, range(axes.batch), sum(axes) - axes.depth
        rows = [] if schedule.static_rows else [axes.batch]
        strips = schedule.row_block // schedule.rows
        return ContractionForm(
            with_dynamic(sizes, [*batch, *rows, first_depth], dynamic),
            [with_dynamic(x.strides, batch, dynamic) for x in op.layouts],
            (
                strips if schedule.static_rows else dynamic(strips),
                dynamic(schedule.column_block // schedule.columns),
                dynamic(schedule.depth_block),
            ),
            cuts_depth=schedule.depth_block != sizes[first_depth],
            scratch=(dynamic(regions["sums"]), dynamic(regions["sums"] + regions["rhs"])),
            prefetches=ceil_div(int(bounds(schedule.prefetch)[1]), CACHE_LINE),
            is_ragged=not is_static(sizes[: axes.batch + axes.rows][-schedule.line_axes :]),
            rate=dynamic(schedule.prefetch),
            parts=with_dynamic(schedule.parts, (), dynamic),
            schedule=schedule._replace(**dict.fromkeys(_IN_FORM, 0)),
        )

    def emit_kernel(self, fn: Function) -> None:
        form, axes, factors = self.form, self.op.axes.data, self.op.factors.data
        self.dtype = factors.total if factors else self.operands[LHS].dtype
        self.narrow_weights, self.words = (factors, None) if self.op.unpacks else (None, factors)
        self.schedule, self.column_axis = form.schedule, axes.batch + axes.rows
        self.height, self.panel = self.schedule.rows, self.schedule.columns
        cuts = axes.batch, self.column_axis - self.schedule.line_axes, self.column_axis
        self.batch, self.lines, self.line = (form.shape[a:b] for a, b in pairwise((0, *cuts)))
        self.columns, self.depth = form.shape[self.column_axis], form.shape[-axes.depth :]
        # The micro-kernel and the packing take the first size as an argument.
        self.depth_sizes = 0, *self.depth[1:]
        lhs, rhs = form.strides[:2]
        self.row_stride, self.column_stride = lhs[self.column_axis - 1], rhs[self.column_axis]
        self.depth_strides = lhs[-axes.depth :], rhs[-axes.depth :]
        if not is_static(kept := self.op.layouts[LHS].shape[: self.column_axis + 1]):
            with fn.when(fn.index(math.prod(form.shape[: len(kept)])).equals(0)):
                fn.leave()
        self.length = math.prod(self.line)
        self.per_line = chunks_in(self.length, self.height)
        self.short, self.tall = self.length // self.per_line, self.length % self.per_line
        self.block_strips, self.block_panels, self.steps = form.block
        self.block_depth = self.steps * math.prod(self.depth[1:])
        self.packed_rhs, self.packed_lhs = (self.own_scratch() + start for start in form.scratch)
        self.sums = self.own_scratch().to(self.dtype)
        # A single row unpacks narrow weights in registers. More rows share a copy in scratch.
        has_row_kernel = (
            bool(self.narrow_weights and not self.narrow_weights.across) and len(self.depth) == 1
        )
        self.is_direct = has_row_kernel and not self.lines and self.length <= 1
        self.work_through(self.operands)

    def work_through(self, operands: Sequence[Pointer]) -> None:
        """An item of work is a block of rows and columns of one part of the result."""
        fn, form, parts = self.fn, self.form, self.form.parts
        totals = (
            math.prod(self.batch),
            math.prod(self.lines) * self.per_line,
            chunks_in(self.columns, self.panel),
        )
        batches, strips, panels = map(chunks_in, totals, parts)
        blocks = batches, chunks_in(panels, self.block_panels), chunks_in(strips, self.block_strips)
        packed = [fn.index(-1)]  # Which block of the right operand is in scratch.
        for item in claim(self.team, math.prod(parts + blocks), self.op.parallel.data, packed):
            *part, b, column_block, row_block = unravel(item, parts + blocks)
            (b0, b1), (t0, t1), (p0, p1) = (
                (i * total // ways, (i + 1) * total // ways) if ways != 1 else (0, total)
                for i, total, ways in zip(part, totals, parts, strict=True)
            )
            start, first = t0 + row_block * self.block_strips, p0 + column_block * self.block_panels
            rows = start, smaller(start + self.block_strips, t1)
            columns = first, smaller(first + self.block_panels, p1)
            at = unravel(b0 + b, self.batch)
            self.operands = [x + dot(at, s) for x, s in zip(operands, form.strides, strict=True)]
            # Parts differ in size, so the smaller ones end in items with nothing to do.
            with fn.when((fn.index(b0 + b) < b1) & (fn.index(first) < p1)):
                if self.schedule.pack_rhs and not form.cuts_depth:
                    with fn.when(packed[0].differs(item // blocks[2])):
                        self.pack_rhs(*columns, 0, self.steps)
                with fn.when(fn.index(start) < t1):
                    self.block(rows, columns, start if form.cuts_depth else t0)
            packed[0] = fn.index(item // blocks[2])

    def block(self, rows: Range, columns: Range, origin: Index) -> None:
        fn, form = self.fn, self.form
        for depth in fn.loop(0, larger(self.depth[0], 1), self.steps) if form.cuts_depth else [0]:
            steps = smaller(self.depth[0] - depth, self.steps)
            if self.schedule.pack_rhs and form.cuts_depth:
                self.pack_rhs(*columns, depth, steps)
            lhs = self.operands[LHS] + depth * self.depth_strides[LHS][0]
            if self.schedule.pack_lhs:
                lhs = self.pack_lhs(lhs, self.rows_of(rows[0])[0], steps)
            for index in fn.loop(*rows):
                self.strip(lhs, index, index - origin, columns, depth, steps)

    @property
    def is_even(self) -> bool:
        """Whether all strips are known to be of full height."""
        return self.height == 1 or (isinstance(self.length, int) and self.length % self.height == 0)

    def rows_of(self, position: Index) -> tuple[Index, Index]:
        """The first row of a line's strip, and how many it has. Heights differ by at most one."""
        if self.is_even:
            return position * self.height, self.height
        extra = smaller(position, self.tall)
        return position * self.short + extra, self.short + smaller(position + 1, self.tall) - extra

    def pack_lhs(self, lhs: Pointer, top: Index, steps: Index) -> Pointer:
        """Copy a block of a transposed operand, whose rows are one line. Returns its row 0."""
        rows = known(smaller(self.block_strips * self.height, self.length))
        top = smaller(top, self.length - rows)
        self.fn.call(self.pack(LHS, rows, 1, self.op.lhs_pitch), lhs + top, self.packed_lhs, steps)
        return self.packed_lhs + (0 - top)

    def pack(self, operand: int, count: Index, stride: Index, width: int) -> Pack:
        depth = tuple(zip(self.depth_sizes, self.depth_strides[operand], strict=True))
        lanes, unroll = self.schedule.lanes, self.schedule.unroll
        return Pack(self.operands[operand].dtype, lanes, count, stride, width, depth, unroll)

    def rhs_panel(self, panel: Index, depth: Index) -> Pointer:
        column, down = self.column_stride, self.depth_strides[RHS][0]
        if self.narrow_weights:
            column, down = self.narrow_weights.rows(math.prod(self.depth)), self.panel
            depth = self.narrow_weights.rows(depth * math.prod(self.depth[1:]))
        elif self.op.packed.data:
            column = math.prod(self.depth)
        return self.operands[RHS] + dot((panel, depth), (column * self.panel, down))

    def pack_rhs(self, first: Index, last: Index, depth: Index, steps: Index) -> None:
        for panel in self.fn.loop(first, last):
            to = self.packed_rhs + (panel - first) * (self.block_depth * self.panel)
            if self.narrow_weights:
                for is_direct in self.fn.either(self.is_direct):
                    if not is_direct:
                        unpack, count = (
                            Unpack(self.narrow_weights, self.panel),
                            math.prod(self.depth[1:]),
                        )
                        self.fn.call(unpack, self.rhs_panel(panel, depth), to, steps * count)
                continue
            for width in self.fn.widths(panel, self.columns, self.panel):
                pack = self.pack(RHS, width, self.column_stride, self.panel)
                self.fn.call(pack, self.rhs_panel(panel, depth), to, steps)

    def strip(
        self, lhs: Pointer, index: Index, number: Index, panels: Range, depth: Index, steps: Index
    ) -> None:
        """Multiply strip `index` by a block of panels, which `number` strips have used before."""
        fn, form = self.fn, self.form
        *at, position = unravel(index, (*self.lines, self.per_line))
        top, rows = self.rows_of(position)
        lhs += dot(at, form.strides[LHS][len(self.batch) :]) + top * self.row_stride
        is_last = not form.cuts_depth or fn.index(depth + steps) >= self.depth[0]
        strides = [own[len(self.batch) : self.column_axis + 1] for own in form.strides]
        first, last = panels
        for panel in fn.loop(first, last):
            ahead = rhs = stored = self.rhs_panel(panel, depth)
            sums, adds = self.sums, smaller(depth, 1)
            if form.prefetches:
                # The next block is the next stretch of depth, or else the next panels' first.
                ahead = self.rhs_panel(panel + self.block_panels, 0)
                if not isinstance(is_last, bool):
                    following = is_last.select(panel + self.block_panels, panel)
                    ahead = self.rhs_panel(following, is_last.select(0, depth + steps))
                ahead = ahead.to(UINT8) + number * (self.block_depth * form.rate)
            if self.schedule.pack_rhs:
                rhs = self.packed_rhs + (panel - first) * (self.block_depth * self.panel)
            if form.cuts_depth:
                sums += (number * self.block_panels + panel - first) * (self.height * self.panel)
            for width in fn.widths(panel, self.columns, self.panel):
                result = partial(self.result_rows, is_last, at, top, rows, panel * self.panel)
                for _, start in result():
                    self.prefetch_row(strides, start, width)
                for is_direct in fn.either(self.is_direct):
                    if is_direct and self.narrow_weights:
                        row = RowTimesPanel(
                            self.narrow_weights, self.panel, self.depth_strides[LHS][0]
                        )
                        fn.call(row, lhs, stored, sums, steps, adds)
                        continue
                    for height, filled in self.heights(rows):
                        micro = self.micro_kernel(height, width, filled)
                        is_streamed = height == 1 < self.height
                        wanted = rhs.to(UINT8) + STREAM_LEAD if is_streamed else ahead
                        fn.call(micro, lhs, rhs, sums, steps, adds, wanted, form.rate)
                for row, start in result():
                    self.finish_row(strides, start, width, sums + row * self.panel)

    def heights(self, rows: Index) -> Iterator[tuple[int, Index | None]]:
        """Emit the body for each register block, with its filled rows if those may be fewer."""
        fn, short = self.fn, self.height - 1
        for is_tall in fn.either(self.is_even or rows >= self.height):
            if is_tall or not self.form.is_ragged:
                yield self.height if is_tall else short, None
                continue
            # A matrix times a vector should wait for nothing but memory.
            for is_single in fn.either(short == 1 or (not self.lines and rows <= 1)):
                yield (1, None) if is_single else (short, rows)

    def micro_kernel(self, rows: int, width: Index, filled: Index | None) -> MicroKernel:
        def strides(operand: int, pitch: int) -> Sequence[Index]:
            copied = [math.prod(sizes[axis + 1 :]) * pitch for axis in range(len(sizes))]
            return copied if pitch else self.depth_strides[operand]

        form, sizes = self.form, self.depth_sizes
        lhs = strides(LHS, self.op.lhs_pitch)
        rhs = strides(RHS, self.panel * self.schedule.pack_rhs)
        return MicroKernel(
            self.dtype,
            rows,
            round_up(width, self.schedule.lanes) if isinstance(width, int) else self.panel,
            self.row_stride,
            tuple(map(DepthAxis, sizes, lhs, rhs)),
            self.panel,
            form.cuts_depth,
            form.prefetches,
            self.op.partials.data == "half",
            self.schedule.unroll if len(sizes) > 1 or rows == self.height else 1,
            filled,
            self.words,
        )

    def result_rows(
        self, is_due: Vector | bool, line: list[Index], top: Index, rows: Index, left: Index
    ) -> Iterator[tuple[Index, list[Index]]]:
        """Each row of a register block and where it starts in the result, if `is_due` holds."""
        for is_true in self.fn.either(is_due):
            for row in self.fn.loop(0, rows) if is_true else ():
                yield row, [*line, *unravel(top + row, self.line), left]
