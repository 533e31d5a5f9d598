"""Finds the codes, zero points and scales that float32 weights were computed from.

It follows what the importer writes for codes of 2 and 4 bits: `decoded` in
`frontend/values/narrow.py`, and `_unpacked` in `frontend/microsoft/blocks.py`.
"""

from typing import NamedTuple

import numpy as np

from ...dialects import graph
from ...dialects.tensor import Tensor, full
from ...support.dtypes import FLOAT32, INT8, INT32, INTEGERS, UINT8, DType, lowest
from .codes import Scaled, operands_if, origin, seen_through, without_repeats

_BITS_OF_MASK = {0b11: 2, 0b1111: 4}


def _past_widening(x: Tensor) -> Tensor:
    holds = lambda wide, narrow: wide == FLOAT32 or np.can_cast(narrow, wide)
    while inner := operands_if(x, graph.CastOp):
        if inner[0].dtype not in INTEGERS or not holds(x.dtype, inner[0].dtype):
            break
        x = inner[0]
    return x


def _with_constant(x: Tensor, function: str, dtype: DType, default: int) -> tuple[Tensor, int]:
    """`y` and `n`, if `x` is `function(y, n)` in this type. Otherwise `x` and the default."""
    parts = operands_if(x, graph.ARITHMETIC[function]) if x.dtype == dtype else []
    n = parts[1].splat if parts else None
    return (x, default) if n is None else (parts[0], int(n))


class Codes(NamedTuple):
    unsigned: Tensor
    bits: int
    offset: int
    """What was added to make them unsigned."""

    @staticmethod
    def of(x: Tensor) -> "Codes | None":
        x = _past_widening(x)
        base, views = origin(x)
        if x.dtype == UINT8:
            return Codes(x, _BITS_OF_MASK.get(_with_constant(base, "and", UINT8, -1)[1], 8), 0)
        if x.dtype == INT8:
            offset = -int(lowest(INT8))
            return Codes((x.cast(INT32) + offset).cast(UINT8), 8, offset)
        # A byte with one code is decoded as ((byte & mask) ^ sign) - sign.
        flipped, offset = _with_constant(_past_widening(base), "sub", INT32, 0)
        masked, sign = _with_constant(flipped, "xor", INT32, 0)
        _, mask = _with_constant(masked, "and", INT32, -1)
        if mask not in _BITS_OF_MASK or not (0 <= sign <= mask and 0 <= offset <= mask):
            return None
        return Codes(seen_through(flipped.cast(UINT8), views), _BITS_OF_MASK[mask], offset)

    def bytes(self) -> Tensor | None:
        """If the codes were unpacked from bytes, lowest bits first, those bytes."""
        base, views = origin(self.unsigned)
        shifted = operands_if(_with_constant(base, "and", UINT8, -1)[0], graph.ARITHMETIC["shr"])
        if not shifted or not all(isinstance(view, graph.ReshapeOp) for view in views):
            return None
        packed, shifts = map(without_repeats, shifted)
        places = np.arange(0, 8, self.bits)
        is_in_order = shifts.constant is not None and shifts.shape[-1] == places.size
        if not is_in_order or not np.array_equal(shifts.known().ravel(), places):
            return None
        return packed if packed.shape == (*base.shape[:-1], 1) else None


class Dequantised(NamedTuple):
    """A tensor that is `views((codes - zeros) * scales)`. The views only rearrange it."""

    codes: Codes
    zeros: Tensor | None
    scales: Tensor
    views: list[graph.View]

    @staticmethod
    def of(x: Tensor) -> "Dequantised | None":
        base, views = origin(x)
        rearranging = graph.ReshapeOp | graph.TransposeOp
        if x.dtype != FLOAT32 or not all(isinstance(view, rearranging) for view in views):
            return None
        scaled = Scaled.of(x)
        steps, zeros = _past_widening(scaled.steps if scaled else base), None
        codes = Codes.of(steps)
        # In a narrower or an unsigned type, the difference could wrap around.
        parts = operands_if(steps, graph.ARITHMETIC["sub"])
        if not codes and parts and steps.dtype in (FLOAT32, INT32):
            codes, zeros = Codes.of(parts[0]), parts[1]
        if not codes:
            return None
        scales = scaled.scale if scaled else full(base.shape, 1, FLOAT32)
        return Dequantised(codes, zeros, scales, views)
