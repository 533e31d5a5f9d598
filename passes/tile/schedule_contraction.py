"""The schedule of a contraction: register tile, cache blocks, packing, and how tiles share it."""

import math
from itertools import product

from ...dialects import tile
from ...support.layout import ceil_div, round_up
from ...support.target import CACHE_LINE, Target
from .axes import Axis, adjoin, axes_of, merged, set_axes

BATCH, ROWS, COLUMNS, DEPTH = range(4)
LHS, RHS = range(2)

PARALLEL_PRODUCTS = 1 << 17
"""Fewer multiplications than this are not worth a barrier."""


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


def schedule_contraction(op: tile.ContractOp, target: Target, tiles: int) -> None:
    batch, rows, (column,), depth = groups = _groups(op)
    outer = len(batch) + len(rows) + 1
    axes = [axis for group in groups for axis in group]
    set_axes(op, axes, [len(axes)] * 2 + [outer] * (len(op.views) - 2))
    b, m, n, k = (math.prod(axis.size for axis in group) for group in groups)
    dtype = tile.strided(op.views[LHS]).dtype
    panel = op.packed.data or target.panel(n, dtype)
    panels = ceil_div(n, panel)

    line = 1
    while line < len(rows) and adjoin(rows[-line - 1], rows[-line], [LHS]):
        line += 1
    length = math.prod(axis.size for axis in rows[-line:])
    tallest = target.tile_rows(panel, dtype) // (2 if op.partials.data == "half" else 1)
    per_line = ceil_div(length, tallest)
    height, row_tiles = ceil_div(length, per_line), per_line * (m // length)

    parts = _parts(b, row_tiles, panels, m, n, tiles if b * m * n * k >= PARALLEL_PRODUCTS else 1)
    row_tiles, panels = ceil_div(row_tiles, parts[1]), ceil_div(panels, parts[2])

    # A block of the right operand stays in L2 while every row passes over it.
    budget = target.l2 // 2 // dtype.itemsize
    slab = k // depth[0].size
    steps = depth[0].size
    if op.partials.data != "half" and row_tiles > 1:
        steps = ceil_div(steps, ceil_div(steps, max(budget // (panel * slab), 1)))
    if op.packed.data and row_tiles * height * k <= budget:
        # The rows stay in L2 too. Small blocks leave room to fetch the next one meanwhile.
        budget //= 8
    block_panels = min(max(budget // (steps * slab * panel), 1), panels)
    block_panels = ceil_div(panels, ceil_div(panels, block_panels))
    block_tiles = 1
    if steps < depth[0].size:
        block_tiles = min(max(budget // 2 // (height * block_panels * panel), 1), row_tiles)

    in_order = column.strides[RHS] == 1 and n % target.lanes(dtype) == 0
    is_compact = abs(depth[-1].strides[RHS]) <= 2 * panel
    pack_rhs = not op.packed.data and not (in_order and (is_compact or row_tiles <= 2))
    is_scattered = abs(depth[-1].strides[LHS]) * dtype.itemsize >= 16 * CACHE_LINE
    pack_lhs = is_scattered and rows[-1].strides[LHS] == 1 and block_panels > 1
    prefetch = 0
    if op.packed.data and panels > block_panels:
        prefetch = min(ceil_div(panel * dtype.itemsize, row_tiles), 2 * CACHE_LINE) * (
            row_tiles > 1
        )

    sums = block_tiles * height * block_panels * panel
    packs = steps * slab * (block_panels * panel * pack_rhs + height * pack_lhs)
    op.set(
        axes=map(len, groups),
        line=line,
        tile=[height, panel],
        block=[block_tiles * height, block_panels * panel, steps],
        parts=parts,
        parallel=math.prod(parts) > 1,
        pack_lhs=pack_lhs,
        pack_rhs=pack_rhs,
        prefetch=prefetch,
        scratch=round_up((sums + packs) * dtype.itemsize, CACHE_LINE),
    )


def _parts(batch: int, row_tiles: int, panels: int, m: int, n: int, tiles: int) -> tuple[int, ...]:
    """How many ways to cut the batch, the rows and the columns."""

    def cost(parts: tuple[int, ...]) -> float:
        pairs = zip((batch, row_tiles, panels), parts, strict=True)
        b, rows, columns = (ceil_div(size, ways) / size for size, ways in pairs)
        # One tile's multiplications, and the operands that it must bring into its cache.
        return b * (rows * m * columns * n + 16 * (rows * m + columns * n))

    divisors = [d for d in range(1, tiles + 1) if tiles % d == 0]
    cuts = (
        (a, b, tiles // (a * b))
        for a, b in product(divisors[::-1], repeat=2)
        if tiles % (a * b) == 0
    )
    best = min(cuts, key=cost)
    return tuple(map(min, best, (batch, row_tiles, panels)))
