"""The schedules of the attention and Winograd kernels."""

import math

from ...dialects import tile
from ...dialects.tile.schedules import AttentionSchedule, WinogradSchedule
from ...support.assumptions import typical
from ...support.dims import Dim
from ...support.dtypes import FLOAT32
from ...support.layout import ceil_div, round_up
from ...support.target import CACHE_LINE, Target
from ..parts import FEW_TILES, PACK_COST, divisors, panel_parts
from .schedule_contraction import FETCH_COST, epilogue_schedule, prefetch_rate

QUERY_BLOCKS = 6
"""Register blocks in a block of queries. Fewer skip more of a mask; more reuse keys better."""
FEW_QUERIES = 4
"""For so few, packing the keys and values would cost more than it saves."""
KEY_STEP = 512
"""Rows of scores have room for a multiple of this many keys, so that lengths share their code."""
SHALLOWEST_BLOCK = 32
"""With fewer patches in a block, loading and storing the sums takes much of the time."""


def _even_block(size: int, most: int) -> int:
    """The size of the fewest equal blocks, each at most `most`, that cover a range."""
    return ceil_div(size, ceil_div(size, most))


def _query_block(op: tile.AttentionOp, rows: int, most: int, tiles: int) -> int:
    """As many queries as fit, or fewer if the blocks are too few to share evenly."""
    m, heads = op.sizes[0], typical(math.prod(op.layouts[0].shape[:-2]))
    largest = round_up(most if isinstance(m, Dim) else _even_block(m, most), rows)
    if op.backward.data or tiles <= FEW_TILES:  # The gradient is shared by whole heads.
        return largest

    def cost(block: int) -> int:
        per_head = ceil_div(typical(m), block)
        per_tile = ceil_div(heads * per_head, tiles)
        # Each block fetches the keys and values, and a tile packs those of each head that it meets.
        return per_tile * (block + FETCH_COST) + PACK_COST * ceil_div(per_tile - 1, per_head)

    return min(range(largest, 0, -rows), key=cost)


def schedule_attention(op: tile.AttentionOp, target: Target, tiles: int) -> None:
    (m, d, n, e), lanes = op.sizes, target.lanes(FLOAT32)
    # The width for scores does not depend on the number of keys, so all lengths share the code.
    widths = target.panel_vectors * lanes, target.panel(d, FLOAT32), target.panel(e, FLOAT32)
    rows = min(target.register_rows(width, FLOAT32) for width in widths)
    most = min(QUERY_BLOCKS * rows, max(target.l2 // 4 // (typical(n) * FLOAT32.itemsize), rows))
    is_in_rows = all(x.strides[-1] == 1 for x in op.layouts[1:3])
    may_be_few = isinstance(m, Dim) or m <= FEW_QUERIES
    schedule = AttentionSchedule(
        lanes,
        rows,
        score_columns=widths[0],
        tail_columns=round_up(widths[0] // 2, lanes),
        query_columns=widths[1],
        value_columns=widths[2],
        query_block=_query_block(op, rows, most, tiles),
        panel_block=max(target.l1 * 2 // 3 // FLOAT32.itemsize, widths[0]),
        key_capacity=keys
        if isinstance(keys := round_up(n, widths[0]), Dim)
        else round_up(keys, KEY_STEP),
        prefetch=min(d, e),
        few_queries=FEW_QUERIES * (is_in_rows and may_be_few and not op.backward.data),
        in_words=op.mixed.data and target.multiplies_bfloat16 and not (d % 2 or e % 2),
    )
    op.set(schedule=schedule, parallel=tiles > 1)


def schedule_winograd(op: tile.WinogradOp, target: Target, tiles: int) -> None:
    (panels, points, channels, panel), patches = op.layouts[1].shape, typical(math.prod(op.grid))
    rows, lanes = target.register_rows(panel, FLOAT32), target.lanes(FLOAT32)
    column_parts = panel_parts(panels, tiles) if patches < 3 * rows * tiles else 1
    share = ceil_div(patches, tiles // column_parts)
    # A block's transformed inputs and sums stay in L2, beside the filters if those fit.
    room = target.l2 // FLOAT32.itemsize * 3 // 4
    filters = panels * points * channels * panel
    are_resident = filters <= room * 7 // 8
    room = min(room - filters, room // 4) if are_resident else room
    most = max(room // (points * (channels + panel)), rows)
    if most >= share:
        rows = _even_block(share, rows)
        block = round_up(share, rows)
    else:
        block = round_up(_even_block(share, most // rows * rows), rows)
    is_cached = are_resident and share > block
    prefetch = 0 if is_cached else prefetch_rate(panel * FLOAT32.itemsize, block // rows)
    op.set(
        schedule=WinogradSchedule(
            lanes, rows, block, tiles // column_parts, column_parts, prefetch
        ),
        epilogue=epilogue_schedule(op, 0, panel, lanes),
        parallel=tiles > 1,
    )


def schedule_winograd_gradient(op: tile.WinogradGradientOp, target: Target, tiles: int) -> None:
    parts, panels, points, channels, panel = op.layouts[2].shape
    column_parts, room = (
        max(divisors(panels, max(tiles // parts, 1))),
        target.l2 // FLOAT32.itemsize,
    )
    # Each block passes over all the sums. If those cannot stay in L2, it is as deep as L1 allows.
    most = target.l1 // FLOAT32.itemsize * 3 // 4 // panel
    if panels // column_parts * points * channels * panel <= room * 5 // 8:
        most = min(most, max(room // 3 // (points * (channels + panel)), SHALLOWEST_BLOCK))
    rows = _even_block(channels, target.register_rows(panel, FLOAT32))
    block = _even_block(ceil_div(typical(math.prod(op.grid)), parts), most)
    # The sums of the next register block arrive while this one's are computed.
    prefetch = min(ceil_div(rows * panel * FLOAT32.itemsize, block), CACHE_LINE)
    schedule = WinogradSchedule(target.lanes(FLOAT32), rows, block, parts, column_parts, prefetch)
    op.set(schedule=schedule, parallel=parts * column_parts > 1)
