"""Finds the narrow form of a matmul's weights, which its kernel can unpack as it goes."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...dialects import functions as f
from ...dialects import graph
from ...dialects.tensor import Tensor, apply
from ...support.dtypes import FLOAT32, INT8, INT16, INT32, INTEGERS, UINT8, UINT32, lowest
from ...support.factors import CODES, WORD, Factors
from ...support.layout import Layout, NeedsCopy
from ..graph.codes import Scaled, narrow_form, operands_if, origin, seen_through, without_repeats
from ..views import Rearrangement, viewed

BLOCKS = 256, 128, 64, 32, 16
"""The sizes of block to try. With fewer codes in one, its scale would take too much room."""


def narrowest(weights: Tensor, factors: Factors | None) -> tuple[Tensor, Factors | None]:
    """What to store of weights [*outer, *depth, columns], and how the product is to read it."""
    if factors:
        return _as_bytes(weights, factors) if factors.rhs == INT16 else (weights, factors)
    if (half := narrow_form(weights)) is not None:
        return half, Factors(FLOAT32, half.dtype)
    return _in_blocks(weights) or (weights, None)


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


def _in_blocks(weights: Tensor) -> tuple[Tensor, Factors] | None:
    """For `(codes - zeros) * scales`, whose parameters change only between blocks of depth."""
    if not (scaled := Scaled.of(weights)):
        return None
    steps = _past_casts(scaled.steps)
    codes, zeros = _Codes.of(steps), None
    if not codes and (parts := operands_if(steps, graph.ARITHMETIC["sub"])):
        codes, zeros = _Codes.of(parts[0]), parts[1]
    *outer, depth, columns = weights.shape
    for block in (size for size in BLOCKS if codes and not depth % size):
        assert codes
        shape = (*outer, depth // block, block, columns)
        try:
            order = viewed(Layout.dense(steps.shape), scaled.views).reshape(shape).order
        except NeedsCopy:
            return None
        if not all(isinstance(x, graph.ReshapeOp | graph.TransposeOp) for x in scaled.views):
            return None
        # A reshape and a transpose do what all the views do, and leave broadcasts visible.
        way = Rearrangement(order, steps.shape)
        cut: Callable[[Tensor], Tensor] = lambda x, way=way, shape=shape: way.undo(x, shape)
        given = (scaled.scale, *([] if zeros is None else [zeros]))
        scales, *rest = (without_repeats(cut(x)) for x in given)
        if any(x.shape[-2] != 1 for x in (scales, *rest)):
            continue
        zero = rest[0].cast(FLOAT32) + codes.offset if rest else f.zeros_like(scales) + codes.offset
        has_zeros = zero.splat != 1 << codes.bits - 1
        factors = Factors(FLOAT32, CODES[codes.bits], block, has_zeros)
        row = graph.with_size(shape, len(shape) - 2, 1)
        rows = [x.bitcast(UINT32).broadcast(row) for x in (scales, zero)[: 1 + has_zeros]]
        stored = f.concat([*rows, _words(codes, way, shape)], -2)
        return stored.reshape((*outer, -1, columns)), factors
    return None


def _words(codes: _Codes, way: Rearrangement, shape: tuple[int, ...]) -> Tensor:
    axis, per_byte = len(shape) - 2, 8 // codes.bits
    if way.perm[-1] == axis and (packed := codes.bytes()) is not None:
        packed = way.undo(packed, graph.with_size(shape, axis, shape[axis] // per_byte))
    else:
        each = way.undo(codes.unsigned, shape)
        parts = [each.along(axis, slice(i, None, per_byte)) for i in range(per_byte)]
        packed = sum((x << i * codes.bits for i, x in enumerate(parts[1:], 1)), parts[0])
    return apply(graph.WordsOp, packed, axis=axis, count=WORD)
