"""The schedule of a contraction: register tile, cache blocks, packing, and how tiles share it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from ...dialects import tile
from ...dialects.tile import LHS, RHS
from ...support.layout import ceil_div
from ...support.target import CACHE_LINE, Target
from .axes import Axis, adjoin, axes_of, merged, set_axes

BATCH = 0
"""The role of the batch axes. Rows, columns and depth follow."""

PARALLEL_PRODUCTS = 1 << 17
"""Fewer multiplications than this are not worth a barrier."""
# What it costs to move one element, in multiply-adds.
PACK_COST, FETCH_COST, SPILL_COST = 14, 5, 6


def _groups(op: tile.ContractOp) -> list[list[Axis]]:
    """The batch, row, column and depth axes, merged. There is one column axis."""
    roles = [role for role, count in enumerate(op.axes.data) for _ in range(count)]
    axes = axes_of(op, roles)
    batch, rows, columns, depth = ([a for a in axes if a.role == role] for role in range(4))
    rows.sort(key=lambda axis: -abs(axis.strides[LHS]))
    if not op.packed.data:
        columns = merged(columns)
        if op.partials.data != "half":
            depth.sort(key=lambda axis: (-abs(axis.strides[LHS]), -abs(axis.strides[RHS])))
    batch += [axis._replace(role=BATCH) for axis in columns[:-1]]
    unit = [Axis(1, (0,) * len(op.views))]
    return [merged(batch), merged(rows) or unit, columns[-1:] or unit, merged(depth) or unit]


def _line(rows: list[Axis]) -> tuple[int, int]:
    """How many of the last row axes are evenly spaced, and their length."""
    count = 1
    while count < len(rows) and adjoin(rows[-count - 1], rows[-count], [LHS]):
        count += 1
    return count, math.prod(axis.size for axis in rows[-count:])


def _longest(axes: list[Axis]) -> int:
    return max(range(len(axes)), key=lambda i: axes[i].size)


def _parts(batch: int, row_tiles: int, panels: int, m: int, n: int, tiles: int) -> tuple[int, ...]:
    """How many ways to cut the batch, the rows and the columns."""

    def cost(parts: tuple[int, ...]) -> float:
        pairs = zip((batch, row_tiles, panels), parts, strict=True)
        b, rows, columns = (ceil_div(size, ways) / size for size, ways in pairs)
        # One tile's multiplications, and the operands that it must bring into its cache.
        return b * (rows * m * columns * n + PACK_COST * (rows * m + columns * n))

    divisors = [d for d in range(tiles, 0, -1) if tiles % d == 0]
    pairs = ((a, b) for a, b in product(divisors, repeat=2) if tiles % (a * b) == 0)
    best = min(((a, b, tiles // (a * b)) for a, b in pairs), key=cost)
    return tuple(map(min, best, (batch, row_tiles, panels)))


def _even_cuts(size: int) -> list[int]:
    """Sizes of block that divide a range almost evenly, from the whole of it down to one."""
    ways = {round(1.4**power) for power in range(3 * size.bit_length())}
    return sorted({ceil_div(size, way) for way in ways}, reverse=True)


class Block(NamedTuple):
    row_tiles: int
    panels: int
    steps: int


@dataclass(frozen=True)
class Share:
    """One tile's part of a contraction. Sizes are in elements."""

    height: int
    width: int
    slab: int
    """The depth of one step of the first depth axis."""
    whole: Block
    cache: int
    pack_lhs: bool
    rhs_cost: int
    prefetches: bool
    cuts_depth: bool

    def candidates(self) -> Iterator[Block]:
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
                    blocks = ceil_div(self.whole.row_tiles, rows // self.height)
                    yield Block(ceil_div(self.whole.row_tiles, blocks), panels, steps)

    def grain(self, products: int) -> int:
        """How many rows, of this many products each, are worth handing to another tile."""
        return max(4 * self.height, 8 * PARALLEL_PRODUCTS // products)

    def overhead(self, block: Block) -> float:
        """What moving data costs, as a share of the multiplications."""
        rows, columns = block.row_tiles * self.height, block.panels * self.width
        depth, all_rows = block.steps * self.slab, self.whole.row_tiles * self.height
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
            # The first block arrives unannounced, and each shares the cache with the next.
            total += FETCH_COST / all_rows * block.panels / self.whole.panels
            total += 0.02 * depth * columns / self.cache
        return total


@lru_cache(maxsize=256)
def _best_block(share: Share) -> Block:
    fallback = Block(1, 1, 1 if share.cuts_depth else share.whole.steps)
    return min(share.candidates(), key=share.overhead, default=fallback)


def schedule_contraction(op: tile.ContractOp, target: Target, tiles: int) -> None:
    batch, rows, (column,), depth = groups = _groups(op)
    dtype, is_half = tile.strided(op.views[LHS]).dtype, op.partials.data == "half"
    width = op.packed.data or target.panel(column.size, dtype)
    tallest = target.tile_rows(width, dtype) // (2 if is_half else 1)
    if _line(rows)[1] <= tallest // 2 < rows[_longest(rows)].size:
        rows.append(rows.pop(_longest(rows)))
    # Only the first axis of depth is cut into blocks, so one step of it must fit in the cache.
    slab = math.prod(axis.size for axis in depth[1:]) * width * dtype.itemsize
    if slab > target.l2 // 4 and not (op.packed.data or is_half):
        depth.insert(0, depth.pop(_longest(depth[:-1])))
    axes = [axis for group in groups for axis in group]
    set_axes(op, axes, [len(axes)] * 2 + [len(batch) + len(rows) + 1] * (len(op.views) - 2))
    b, m, n, k = (math.prod(axis.size for axis in group) for group in groups)

    line, length = _line(rows)
    per_line = ceil_div(length, tallest)
    height, row_tiles, panels = (
        ceil_div(length, per_line),
        per_line * m // length,
        ceil_div(n, width),
    )
    parts = _parts(b, row_tiles, panels, m, n, tiles if b * m * n * k >= PARALLEL_PRODUCTS else 1)
    whole = Block(ceil_div(row_tiles, parts[1]), ceil_div(panels, parts[2]), depth[0].size)

    # An operand is copied where steps of depth lie so far apart that they evict each other.
    in_order = column.strides[RHS] == 1 and n % target.lanes(dtype) == 0
    is_compact = abs(depth[-1].strides[RHS]) <= 2 * width
    pack_rhs = not op.packed.data and not (in_order and (is_compact or whole.row_tiles <= 2))
    spacing = abs(depth[-1].strides[LHS]) * dtype.itemsize
    is_transposed = rows[-1].strides[LHS] == 1 and length == m
    pack_lhs = is_transposed and spacing > 8 * CACHE_LINE and spacing * k > target.l2 // 4
    # Weights that a recurrence keeps using are in the cache already.
    is_resident = whole.panels * width * k * dtype.itemsize <= target.l2 and op.recurs
    prefetches = bool(op.packed.data) and whole.row_tiles > 1 and not is_resident
    share = Share(
        height,
        width,
        k // whole.steps,
        whole,
        target.l2 // dtype.itemsize,
        pack_lhs,
        PACK_COST if pack_rhs else FETCH_COST,
        prefetches,
        cuts_depth=not is_half and whole.row_tiles > 1,
    )
    block = _best_block(share)
    ahead = prefetch_rate(width * dtype.itemsize, whole.row_tiles)
    op.set(
        axes=map(len, groups),
        line=line,
        tile=[height, width],
        block=[block.row_tiles * height, block.panels * width, block.steps],
        parts=parts,
        parallel=math.prod(parts) > 1,
        pack_lhs=pack_lhs,
        pack_rhs=pack_rhs,
        prefetch=ahead if prefetches and block != whole._replace(row_tiles=block.row_tiles) else 0,
    )
    op.set(scratch=dtype.itemsize * sum(op.regions_of_scratch().values()))


def prefetch_rate(row_bytes: int, passes: int) -> int:
    """Bytes to request per step, for the next panel to come within so many passes over one."""
    return min(1 << (max(ceil_div(row_bytes, passes), 8) - 1).bit_length(), 2 * CACHE_LINE)
