"""The schedules of the attention and Winograd kernels."""

import math

from ...dialects import tile
from ...support.dtypes import FLOAT32
from ...support.layout import ceil_div, round_up
from ...support.target import Target
from .schedule_contraction import prefetch_rate

QUERY_TILES = 6
"""Register tiles in a block of queries. Fewer skip more of a mask; more reuse keys better."""
SHALLOWEST_BLOCK = 32
"""With fewer output tiles in a block, loading and storing the sums takes much of the time."""


def schedule_attention(op: tile.AttentionOp, target: Target, tiles: int) -> None:
    m, d = tile.strided(op.views[0]).shape[-2:]
    n, e = tile.strided(op.views[2]).shape[-2:]
    # The number of keys has no say, so that all lengths share the code.
    widest = target.panel_vectors * target.lanes(FLOAT32)
    panels = [widest, target.panel(d, FLOAT32), target.panel(e, FLOAT32)]
    height = min(target.tile_rows(panel, FLOAT32) for panel in panels)
    tallest = min(QUERY_TILES * height, max(target.l2 // 4 // (n * FLOAT32.itemsize), height))
    block = round_up(ceil_div(m, ceil_div(m, tallest)), height)
    op.set(panels=panels, height=height, block=block, parallel=tiles > 1)
    op.set(scratch=FLOAT32.itemsize * sum(op.regions_of_scratch().values()))


def schedule_winograd(op: tile.WinogradOp, target: Target, tiles: int) -> None:
    images, height, width, _ = tile.strided(op.views[2]).shape
    panels, points, channels, panel = tile.strided(op.views[1]).shape
    count = images * ceil_div(height, op.side.data) * ceil_div(width, op.side.data)
    tallest = target.tile_rows(panel, FLOAT32)
    column_parts = math.gcd(tiles, panels) if count < 3 * tallest * tiles else 1
    share = ceil_div(count, tiles // column_parts)
    # A block's transformed inputs and sums stay in L2, beside the filters if those fit.
    room = target.l2 // FLOAT32.itemsize * 3 // 4
    filters = panels * points * channels * panel
    are_resident = filters <= room * 7 // 8
    room = min(room - filters, room // 4) if are_resident else room
    most = max(room // (points * (channels + panel)), tallest)
    if most >= share:
        rows = ceil_div(share, ceil_div(share, tallest))
        block = round_up(share, rows)
    else:
        rows = tallest
        block = round_up(ceil_div(share, ceil_div(share, most // rows * rows)), rows)
    prefetch = (
        0
        if are_resident and share > block
        else prefetch_rate(panel * FLOAT32.itemsize, block // rows)
    )
    op.set(
        height=rows,
        block=block,
        row_parts=tiles // column_parts,
        column_parts=column_parts,
        prefetch=prefetch,
        parallel=tiles > 1,
    )
    op.set(scratch=FLOAT32.itemsize * (points * (sum(op.planes) + panel)))


def schedule_winograd_gradient(op: tile.WinogradGradientOp, target: Target, tiles: int) -> None:
    parts, panels, points, rows, panel = tile.strided(op.views[2]).shape
    share = ceil_div(math.prod(tile.strided(op.views[1]).shape[:3]), parts * op.side.data**2)
    column_parts, room = math.gcd(ceil_div(tiles, parts), panels), target.l2 // FLOAT32.itemsize
    # Each block passes over all the sums. If those cannot stay in L2, it is as deep as L1 allows.
    most = target.l1 // FLOAT32.itemsize * 3 // 4 // panel
    if panels // column_parts * points * rows * panel <= room * 5 // 8:
        most = min(most, max(room // 3 // (points * (rows + panel)), SHALLOWEST_BLOCK))
    op.set(
        height=ceil_div(rows, ceil_div(rows, target.tile_rows(panel, FLOAT32))),
        block=ceil_div(share, ceil_div(share, most)),
        column_parts=column_parts,
        parallel=parts * column_parts > 1,
    )
    op.set(scratch=FLOAT32.itemsize * points * sum(op.planes))
