"""Puts a matmul's weights in a narrow form that its kernel can unpack as it goes."""

from typing import NamedTuple

from ...dialects import functions as f
from ...dialects import graph
from ...dialects.tensor import Tensor, apply
from ...support.dtypes import FLOAT32, INT8, INT16, UINT32, Shape
from ...support.factors import CODES, WORD, Factors
from ...support.layout import Layout, NeedsCopy
from ..graph.codes import narrow_form, operands_if, origin, seen_through, without_repeats
from ..graph.dequantised import Dequantised
from ..views import Rearrangement, viewed

BLOCKS = 256, 128, 64, 32, 16
"""The sizes of block to try. With fewer codes in one, its scale would take too much room."""


def narrowest(
    weights: Tensor, factors: Factors | None, panel: int
) -> tuple[Tensor, Factors | None]:
    """What to store of weights [*outer, *depth, columns], and how the product is to read it."""
    if factors:
        return _as_bytes(weights, factors) if factors.rhs == INT16 else (weights, factors)
    if (half := narrow_form(weights)) is not None:
        return half, Factors(FLOAT32, half.dtype)
    if found := Dequantised.of(weights):
        shape = weights.shape
        if blocks := _along_depth(found, shape) or _across_columns(found, shape, panel):
            return _in_blocks(found, shape, blocks)
    return weights, None


def _as_bytes(weights: Tensor, factors: Factors) -> tuple[Tensor, Factors]:
    base, views = origin(weights)
    if isinstance(op := base.value.owner, graph.WordsOp):
        for codes in operands_if(Tensor(op.input), graph.CastOp):
            if codes.dtype == INT8:
                pairs = apply(graph.WordsOp, codes, **op.settings)
                return seen_through(pairs, views), factors._replace(rhs=INT8)
    return weights, factors


class _Blocks(NamedTuple):
    size: int
    scales: Tensor
    zeros: Tensor
    """A row of each for every block."""
    across: bool = False


def _along_depth(found: Dequantised, shape: Shape) -> _Blocks | None:
    *outer, depth, columns = shape
    for size in (size for size in BLOCKS if not depth % size):
        if rows := _parameters(found, (*outer, depth // size, size, columns), -2):
            return _Blocks(size, *rows)
    return None


def _across_columns(found: Dequantised, shape: Shape, panel: int) -> _Blocks | None:
    """Where each scale serves a group of columns, the blocks are small squares."""
    (*outer, depth, columns), side = shape, BLOCKS[-1]
    if depth % side or panel % side:
        return None
    blocks = (*outer, depth // side)

    def row(x: Tensor, group: int) -> Tensor:
        squares = x.broadcast((*blocks, side, columns // group, group // side))
        return squares.move_axis(-3, -1).reshape((*blocks, 1, columns))

    for group in (size for size in BLOCKS if not columns % size):
        if pair := _parameters(found, (*blocks, side, columns // group, group), -1):
            return _Blocks(side, row(pair[0], group), row(pair[1], group), across=True)
    return None


def _in_blocks(found: Dequantised, shape: Shape, blocks: _Blocks) -> tuple[Tensor, Factors]:
    (*outer, depth, columns), bits = shape, found.codes.bits
    counts, has_zeros = (*outer, depth // blocks.size), blocks.zeros.splat != 1 << bits - 1
    parameters = [blocks.scales, blocks.zeros] if has_zeros else [blocks.scales]
    rows = [x.bitcast(UINT32).broadcast((*counts, 1, columns)) for x in parameters]
    stored = f.concat([*rows, _words(found, (*counts, blocks.size, columns))], -2)
    factors = Factors(FLOAT32, CODES[bits], blocks.size, has_zeros, blocks.across)
    return stored.reshape((*outer, -1, columns)), factors


def _way_to(found: Dequantised, shape: Shape) -> Rearrangement:
    """A reshape and a transpose that do what the views do, but leave broadcasts visible."""
    layout = viewed(Layout.dense(found.scales.shape), found.views).reshape(shape)
    return Rearrangement(layout.order, found.scales.shape)


def _parameters(found: Dequantised, shape: Shape, axis: int) -> tuple[Tensor, Tensor] | None:
    """The scales and the zero points, if they do not vary along an axis of this shape."""
    try:
        way = _way_to(found, shape)
    except NeedsCopy:
        return None
    zeros = f.zeros_like(found.scales) if found.zeros is None else found.zeros
    scales, zeros = (without_repeats(way.undo(x, shape)) for x in (found.scales, zeros))
    if scales.shape[axis] != 1 or zeros.shape[axis] != 1:
        return None
    return scales, zeros.cast(FLOAT32) + found.codes.offset


def _words(found: Dequantised, shape: Shape) -> Tensor:
    """The codes, in words along the last axis but one."""
    axis, bits, way = len(shape) - 2, found.codes.bits, _way_to(found, shape)
    if way.perm[-1] == axis and (packed := found.codes.bytes()) is not None:
        packed = way.undo(packed, graph.with_size(shape, axis, shape[axis] * bits // 8))
    else:
        each = way.undo(found.codes.unsigned, shape)
        parts = [each.along(axis, slice(i, None, 8 // bits)) for i in range(8 // bits)]
        packed = sum((x << i * bits for i, x in enumerate(parts[1:], 1)), parts[0])
    return apply(graph.WordsOp, packed, axis=axis, count=WORD)
