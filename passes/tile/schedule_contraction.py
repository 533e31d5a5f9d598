"""The schedule of a contraction: register and cache blocks, packing, and how tiles share it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from ...dialects import tile
from ...dialects.tile import LHS, RHS
from ...dialects.tile.schedules import ContractAxes, ContractSchedule, EpilogueSchedule
from ...support.assumptions import magnitude, typical
from ...support.dims import Dim, is_static, maximum, minimum
from ...support.layout import ceil_div, round_up
from ...support.target import CACHE_LINE, Target
from ..parts import PACK_COST, contraction_parts
from .axes import LoopAxis, adjoin, axes_of, is_recurrent, merged, set_axes

PARALLEL_PRODUCTS = 1 << 17
"""Fewer multiplications than this are not worth a barrier."""
# What it costs to move one element, in multiply-adds.
FETCH_COST, SPILL_COST = 5, 6
TALLEST_RAGGED = 8
"""With an unknown number of rows, a register block needs an address register for each."""
FEWEST_ROWS, DEEP = 128, 4096
"""Blocks are chosen for at least so many rows, and so much depth, if those are not known."""
ROWS_PER_TILE = 32
"""From so many on, a tile gains more by keeping to its rows than by reading only its columns."""
UNROLL = 4
"""An innermost depth axis of up to this many steps, such as a filter's taps, is written out."""
BRIEF_STEP = 12
"""With no more multiply-adds in a step of depth, counting the steps takes a share of the time."""


def _groups(op: tile.ContractOp) -> list[list[LoopAxis]]:
    """The batch, row, column and depth axes, merged. There is one column axis."""
    roles = op.axes.data._asdict()
    axes = axes_of(op, (role for role, count in roles.items() for _ in range(count)))
    batch, rows, columns, depth = ([a for a in axes if a.role == role] for role in roles)
    rows.sort(key=lambda axis: -magnitude(axis.strides[LHS]))
    if not op.packed.data:
        columns = merged(columns)
        if op.partials.data != "half":
            depth.sort(key=lambda axis: [-magnitude(axis.strides[i]) for i in (LHS, RHS)])
    batch += [axis._replace(role="batch") for axis in columns[:-1]]
    unit = [LoopAxis(1, (0,) * len(op.views))]
    return [merged(batch), merged(rows) or unit, columns[-1:] or unit, merged(depth) or unit]


def _line(rows: list[LoopAxis]) -> tuple[int, int]:
    """How many of the last row axes are evenly spaced, and their length."""
    count = 1
    while count < len(rows) and adjoin(rows[-count - 1], rows[-count], [LHS]):
        count += 1
    return count, math.prod(axis.size for axis in rows[-count:])


def _longest(axes: list[LoopAxis]) -> int:
    return max(range(len(axes)), key=lambda i: axes[i].usual)


def _even_cuts(size: int) -> list[int]:
    """Sizes of block that divide a range almost evenly, from the whole of it down to one."""
    ways = {round(1.4**power) for power in range(3 * size.bit_length())}
    return sorted({ceil_div(size, way) for way in ways}, reverse=True)


class CacheBlock(NamedTuple):
    strips: int
    """A strip is as many rows as a register block has."""
    panels: int
    steps: int


@dataclass(frozen=True)
class Part:
    """One tile's part of a contraction. Sizes are in elements."""

    height: int
    width: int
    slab: int
    """The depth of one step of the first depth axis."""
    whole: CacheBlock
    cache: int
    pack_lhs: bool
    rhs_cost: int
    prefetches: bool
    cuts_depth: bool

    def candidates(self) -> Iterator[CacheBlock]:
        """The right operand's block stays in L2, with the sums and the left operand's copy."""
        room = self.cache * 11 // 16
        for steps in _even_cuts(self.whole.steps) if self.cuts_depth else [self.whole.steps]:
            for panels in _even_cuts(self.whole.panels):
                depth, columns = steps * self.slab, panels * self.width
                per_row = columns * (steps < self.whole.steps) + depth * self.pack_lhs
                rows = (
                    (room - depth * columns) // per_row if per_row else self.grain(depth * columns)
                )
                if depth * columns <= self.cache // 2 and rows >= self.height:
                    blocks = ceil_div(self.whole.strips, rows // self.height)
                    yield CacheBlock(ceil_div(self.whole.strips, blocks), panels, steps)

    def grain(self, products: int) -> int:
        """How many rows, of this many products each, are worth handing to another tile."""
        return max(4 * self.height, 8 * PARALLEL_PRODUCTS // products)

    def overhead(self, block: CacheBlock) -> float:
        """What moving data costs, as a share of the multiplications."""
        rows, columns = block.strips * self.height, block.panels * self.width
        depth, all_rows = block.steps * self.slab, self.whole.strips * self.height
        total = 0.0
        if block.steps < self.whole.steps:
            total += self.rhs_cost * (1 / rows - 1 / all_rows) + SPILL_COST / depth
        if self.pack_lhs:
            total += PACK_COST * (1 + CACHE_LINE / 2 / rows) / columns
        elif all_rows * self.whole.steps * self.slab > self.cache // 2:
            total += FETCH_COST / columns
        else:
            total += 1 / columns / (1 + depth / self.width)  # Short rows are slower to write.
        if self.prefetches:
            # The first block is not prefetched, and each shares the cache with the next.
            total += FETCH_COST / all_rows * block.panels / self.whole.panels
            total += 0.02 * depth * columns / self.cache
        return total


@lru_cache(maxsize=256)
def _best_block(part: Part) -> CacheBlock:
    fallback = CacheBlock(1, 1, 1 if part.cuts_depth else part.whole.steps)
    return min(part.candidates(), key=part.overhead, default=fallback)


def schedule_contraction(op: tile.ContractOp, target: Target, tiles: int) -> None:
    batch, rows, (column,), depth = groups = _groups(op)
    dtype, is_half = op.layouts[LHS].dtype, op.partials.data == "half"
    columns = column.size if is_static([column.size]) else max(column.usual, FEWEST_ROWS)
    lanes, width = target.lanes(dtype), op.packed.data or target.panel(columns, dtype)
    tallest = target.register_rows(width, dtype) // (2 if is_half else 1)
    if typical(_line(rows)[1]) <= tallest // 2 < rows[_longest(rows)].usual:
        rows.append(rows.pop(_longest(rows)))
    # Only the first axis of depth is cut into blocks, so one step of it must fit in the cache.
    slab_bytes = math.prod(axis.usual for axis in depth[1:]) * width * dtype.itemsize
    if slab_bytes > target.l2 // 4 and not (op.packed.data or is_half):
        depth.insert(0, depth.pop(_longest(depth[:-1])))
    axes = [axis for group in groups for axis in group]
    set_axes(op, axes, [len(axes)] * 2 + [len(batch) + len(rows) + 1] * (len(op.views) - 2))
    sizes = [math.prod(axis.size for axis in group) for group in groups]
    (b, m, _, k), n, slab = map(typical, sizes), columns, math.prod(x.size for x in depth[1:])

    line, length = _line(rows)
    if is_ragged := isinstance(length, Dim):
        m, height = max(m, FEWEST_ROWS), min(tallest, TALLEST_RAGGED)
        strips = ceil_div(m, height)
    else:
        per_line = ceil_div(length, tallest)
        height, strips = ceil_div(length, per_line), per_line * ceil_div(m, length)
    panels = ceil_div(n, width)
    is_large = b * m * n * k >= PARALLEL_PRODUCTS or not (is_static(sizes) or is_recurrent(op))
    # There may be a single row, so only the columns are sure to give every tile some work.
    shared_strips = 1 if is_ragged and panels >= 4 * tiles else strips
    parts = contraction_parts(b, shared_strips, panels, m, n, tiles if is_large else 1)
    # Unknown depth is planned as one long axis, and a block takes as many steps as fit.
    steps, step = (depth[0].size, slab) if is_static(sizes[3:]) else (max(k, DEEP), 1)
    whole = CacheBlock(ceil_div(strips, parts[1]), ceil_div(panels, parts[2]), steps)

    # An operand is copied where steps of depth lie so far apart that they evict each other.
    in_order = column.strides[RHS] == 1 and is_static([column.size]) and n % lanes == 0
    is_compact = magnitude(depth[-1].strides[RHS]) <= 2 * width
    is_in_place = op.packed.data or (in_order and (is_compact or whole.strips <= 2))
    pack_rhs = op.unpacks or not is_in_place
    spacing = magnitude(depth[-1].strides[LHS]) * dtype.itemsize
    is_transposed = rows[-1].strides[LHS] == 1 and length == sizes[1] and not is_ragged
    pack_lhs = is_transposed and spacing > 8 * CACHE_LINE and spacing * k > target.l2 // 4
    # Weights that a recurrence keeps using are in the cache already.
    is_resident = whole.panels * width * k * dtype.itemsize <= target.l2 and is_recurrent(op)
    prefetches = bool(op.packed.data) and whole.strips > 1 and not (is_resident or pack_rhs)
    part = Part(
        height,
        width,
        step,
        whole,
        target.l2 // dtype.itemsize,
        pack_lhs,
        PACK_COST if pack_rhs else FETCH_COST,
        prefetches,
        cuts_depth=not is_half and (whole.strips > 1 or not is_static(sizes[3:])),
    )
    block = _best_block(part)
    if 1 < math.prod(parts) < tiles and pack_rhs and not pack_lhs and block.steps == whole.steps:
        # Otherwise a tile could get blocks of two parts, and would pack for both.
        block = block._replace(strips=whole.strips)
    has_next = block != whole._replace(strips=block.strips)
    depth_block = block.steps
    if not is_static(sizes[3:]):
        depth_block = depth[0].size if is_half else maximum(block.steps // maximum(slab, 1), 1)
    if op.factors.data and len(depth) == 1:
        depth_block = round_up(depth_block, op.factors.data.block or 1)
    is_parallel = math.prod(parts) > 1
    if is_ragged and parts[2] > 1:
        # Tiles that share out the rows would each pack all of the right operand.
        many = max(ROWS_PER_TILE * parts[1] * parts[2], n * pack_rhs)
        moved = (parts[2] - 1) * minimum(sizes[1] // many, 1)
        parts = parts[0], parts[1] * (1 + moved), parts[2] - moved
    passes = ceil_div(sizes[1], height * parts[1]) if is_ragged else whole.strips
    row_bytes = width * op.layouts[RHS].dtype.itemsize
    is_brief = height * width <= BRIEF_STEP * lanes
    schedule = ContractSchedule(
        lanes,
        height,
        width,
        block.strips * height,
        block.panels * width,
        depth_block,
        *parts,
        line_axes=line,
        # Code for a copy of the left operand, or for a single strip, is faster at a known size.
        static_rows=pack_lhs or sizes[1] == height,
        pack_lhs=pack_lhs,
        pack_rhs=pack_rhs,
        unroll=UNROLL if len(depth) > 1 or (is_brief and is_large and not is_half) else 1,
        prefetch=prefetch_rate(row_bytes, passes) * (prefetches and has_next),
    )
    op.set(
        axes=ContractAxes(*map(len, groups)),
        schedule=schedule,
        epilogue=epilogue_schedule(op, len(batch), width, lanes),
        parallel=is_parallel,
    )


def epilogue_schedule(
    op: tile.KernelOp, first_row: int, panel: int, lanes: int
) -> EpilogueSchedule:
    """For a product whose result has its columns last, and its rows from axis `first_row` on."""
    strides = dict(enumerate((x.strides[first_row:] for x in op.layouts[2:]), 2))
    is_in_order = all(own[-1] in (0, 1) for own in strides.values())
    # A register block's rows are too short for the hardware prefetcher to notice.
    in_rows = tuple(number for number, own in strides.items() if own[-1] == 1 and any(own[:-1]))
    return EpilogueSchedule(panel if is_in_order else lanes, in_rows)


def prefetch_rate(row_bytes: int, passes: int) -> int:
    """Bytes to request per step, for the next panel to come within so many passes over one."""
    if isinstance(passes, Dim):
        return minimum(maximum(ceil_div(row_bytes, maximum(passes, 1)), 8), CACHE_LINE)
    return min(1 << (max(ceil_div(row_bytes, passes), 8) - 1).bit_length(), 2 * CACHE_LINE)
