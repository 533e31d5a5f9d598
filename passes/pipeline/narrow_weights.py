"""Finds the narrow form of a matmul's weights, which its kernel can unpack as it goes."""

from typing import NamedTuple

import numpy as np

from ...dialects import functions as f
from ...dialects import graph
from ...dialects.tensor import Tensor, apply, full
from ...support.dtypes import FLOAT32, INT8, INT16, INT32, INTEGERS, UINT8, UINT32, Shape, lowest
from ...support.factors import CODES, WORD, Factors
from ...support.layout import Layout, NeedsCopy
from ..graph.codes import Scaled, narrow_form, operands_if, origin, seen_through, without_repeats
from ..views import Rearrangement, viewed

BLOCKS = 256, 128, 64, 32, 16
"""The sizes of block to try. With fewer codes in one, its scale would take too much room."""
_REARRANGING = graph.ReshapeOp | graph.TransposeOp


def narrowest(
    weights: Tensor, factors: Factors | None, panel: int
) -> tuple[Tensor, Factors | None]:
    """What to store of weights [*outer, *depth, columns], and how the product is to read it."""
    if factors:
        return _as_bytes(weights, factors) if factors.rhs == INT16 else (weights, factors)
    if (half := narrow_form(weights)) is not None:
        return half, Factors(FLOAT32, half.dtype)
    return _in_blocks(weights, panel) or (weights, None)


def _as_bytes(weights: Tensor, factors: Factors) -> tuple[Tensor, Factors]:
    base, views = origin(weights)
    if isinstance(op := base.value.owner, graph.WordsOp):
        for codes in operands_if(Tensor(op.input), graph.CastOp):
            if codes.dtype == INT8:
                pairs = apply(graph.WordsOp, codes, **op.settings)
                return seen_through(pairs, views), factors._replace(rhs=INT8)
    return weights, factors


def _past_casts(x: Tensor) -> Tensor:
    """The integers that were widened to give `x`."""
    while (inner := operands_if(x, graph.CastOp)) and _holds(x.dtype, inner[0].dtype):
        x = inner[0]
    return x


def _holds(wide: np.dtype, narrow: np.dtype) -> bool:
    return narrow.kind in "iu" and (wide == FLOAT32 or np.can_cast(narrow, wide))


def _with_constant(x: Tensor, function: str) -> tuple[Tensor, int]:
    """`y` and `n`, if `x` is `function(y, n)`. Otherwise `x` and 0."""
    parts = operands_if(x, graph.ARITHMETIC[function])
    n = parts[1].splat if parts and x.dtype in INTEGERS else None
    return (x, 0) if n is None else (parts[0], int(n))


class _Codes(NamedTuple):
    unsigned: Tensor
    bits: int
    offset: int
    """What was added to make them unsigned."""

    @staticmethod
    def of(x: Tensor) -> "_Codes | None":
        if (x := _past_casts(x)).dtype in (INT8, UINT8):
            _, mask = _with_constant(origin(x)[0], "and")
            bits = mask.bit_length() if x.dtype == UINT8 and mask in (3, 15) else 8
            offset = -int(lowest(x.dtype))
            return _Codes((x.cast(INT32) + offset).cast(UINT8) if offset else x, bits, offset)
        # The types of 2 and 4 bits are decoded as ((byte & mask) ^ sign) - sign.
        base, views = origin(x)
        flipped, offset = _with_constant(_past_casts(base), "sub")
        masked, sign = _with_constant(flipped, "xor")
        if (mask := _with_constant(masked, "and")[1]) in (3, 15) and 0 <= sign <= mask:
            return _Codes(seen_through(flipped.cast(UINT8), views), mask.bit_length(), offset)
        return None

    def bytes(self) -> Tensor | None:
        """If the codes were unpacked from bytes, lowest bits first, those bytes."""
        base, views = origin(self.unsigned)
        shifted = operands_if(_with_constant(base, "and")[0], graph.ARITHMETIC["shr"])
        if not shifted or not all(isinstance(view, graph.ReshapeOp) for view in views):
            return None
        packed, shifts = map(without_repeats, shifted)
        places = np.arange(0, 8, self.bits)
        is_in_order = shifts.constant is not None and shifts.shape[-1] == places.size
        if not is_in_order or not np.array_equal(shifts.known().ravel(), places):
            return None
        return packed if packed.shape == (*base.shape[:-1], 1) else None


class _Dequantised(NamedTuple):
    """Weights that are `views((codes - zeros) * scales)`."""

    codes: _Codes
    zeros: Tensor | None
    scales: Tensor
    views: list[graph.View]

    @staticmethod
    def of(weights: Tensor) -> "_Dequantised | None":
        base, views = origin(weights)
        if base.dtype != FLOAT32 or not all(isinstance(x, _REARRANGING) for x in views):
            return None
        steps, scales, _ = Scaled.of(weights) or (base, full(base.shape, 1, FLOAT32), views)
        if codes := _Codes.of(steps):
            return _Dequantised(codes, None, scales, views)
        parts = operands_if(_past_casts(steps), graph.ARITHMETIC["sub"])
        codes = _Codes.of(parts[0]) if parts else None
        return codes and _Dequantised(codes, parts[1], scales, views)

    def way_to(self, shape: Shape) -> Rearrangement | None:
        """A reshape and a transpose that do what the views do, but leave broadcasts visible."""
        try:
            layout = viewed(Layout.dense(self.scales.shape), self.views).reshape(shape)
        except NeedsCopy:
            return None
        return Rearrangement(layout.order, self.scales.shape)

    def parameters(self, shape: Shape, axis: int) -> list[Tensor]:
        """The scales and the zero points, if they do not vary along an axis of this shape."""
        if not (way := self.way_to(shape)):
            return []
        zeros = f.zeros_like(self.scales) if self.zeros is None else self.zeros
        scales, zeros = (without_repeats(way.undo(x, shape)) for x in (self.scales, zeros))
        if scales.shape[axis] != 1 or zeros.shape[axis] != 1:
            return []
        return [scales, zeros.cast(FLOAT32) + self.codes.offset]

    def words(self, shape: Shape) -> Tensor:
        """The codes, in words along the last axis but one."""
        axis, bits, way = len(shape) - 2, self.codes.bits, self.way_to(shape)
        assert way
        if way.perm[-1] == axis and (packed := self.codes.bytes()) is not None:
            packed = way.undo(packed, graph.with_size(shape, axis, shape[axis] * bits // 8))
        else:
            each = way.undo(self.codes.unsigned, shape)
            parts = [each.along(axis, slice(i, None, 8 // bits)) for i in range(8 // bits)]
            packed = sum((x << i * bits for i, x in enumerate(parts[1:], 1)), parts[0])
        return apply(graph.WordsOp, packed, axis=axis, count=WORD)


def _along_depth(found: _Dequantised, shape: Shape) -> tuple[int, list[Tensor]] | None:
    """The size of a block, and its rows of parameters."""
    *outer, depth, columns = shape
    for block in (size for size in BLOCKS if not depth % size):
        if rows := found.parameters((*outer, depth // block, block, columns), -2):
            return block, rows
    return None


def _across_columns(found: _Dequantised, shape: Shape) -> tuple[int, list[Tensor]] | None:
    """The same where each scale serves a group of columns. The blocks are small squares."""
    (*outer, depth, columns), side = shape, BLOCKS[-1]
    blocks = (*outer, depth // side)

    def row(x: Tensor, group: int) -> Tensor:
        squares = x.broadcast((*blocks, side, columns // group, group // side))
        return squares.move_axis(-3, -1).reshape((*blocks, 1, columns))

    for group in (size for size in BLOCKS if not (columns % size or depth % side)):
        if rows := found.parameters((*blocks, side, columns // group, group), -1):
            return side, [row(x, group) for x in rows]
    return None


def _in_blocks(weights: Tensor, panel: int) -> tuple[Tensor, Factors] | None:
    if not (found := _Dequantised.of(weights)):
        return None
    along = _along_depth(found, weights.shape)
    if not (cut := along or (not panel % BLOCKS[-1] and _across_columns(found, weights.shape))):
        return None
    (block, (scales, zeros)), (*outer, depth, columns), bits = cut, weights.shape, found.codes.bits
    blocks, has_zeros = (*outer, depth // block), zeros.splat != 1 << bits - 1
    rows = [x.bitcast(UINT32).broadcast((*blocks, 1, columns)) for x in (scales, zeros)]
    stored = f.concat([*rows[: 1 + has_zeros], found.words((*blocks, block, columns))], -2)
    factors = Factors(FLOAT32, CODES[bits], block, has_zeros, across=not along)
    return stored.reshape((*outer, -1, columns)), factors
