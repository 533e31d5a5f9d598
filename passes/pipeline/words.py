"""Gives products of 8-bit codes, and of bfloat16, to the instructions that multiply whole words."""

import math
import operator
from dataclasses import dataclass
from functools import reduce

from xdsl.dialects.builtin import ModuleOp

from ...dialects import functions as f
from ...dialects import graph
from ...dialects.tensor import Tensor, apply
from ...support.assumptions import typical
from ...support.dims import quotient, same
from ...support.dtypes import BFLOAT16, INT8, INT16, INT32, DType, lowest
from ...support.factors import Factors
from ...support.layout import round_up
from ..contracts import IN_WORDS, REPLICATED
from ..graph import convolutions
from ..graph.codes import Centred, multiplies_bfloat16, narrow_form, seen_through, without_repeats
from ..graph.convolutions import spec_of, spread_over_result
from ..graph.simplify import merge_reshapes, merge_transposes, pad_before_transpose
from ..graph.winograd_cost import best_gradient_patch, best_patch
from ..rewriting import apply_patterns, find, replace_each, tensors, tidy
from ..targeted import TargetedPass
from ..views import presumed_layout
from .prepare import invariants

SHALLOWEST = 3
"""Words of a shorter axis would be mostly padding."""


def _depth(op: graph.Contraction) -> list[str]:
    _, right, result = graph.terms(spec_of(op))
    return [letter for letter in right if letter not in result]


def _word_letter(op: graph.Contraction, a: Tensor, b: Tensor, count: int) -> str | None:
    """The axis of depth that is cut into words: at best, one that needs no padding or copy."""
    left, right, _ = graph.terms(spec_of(op))
    sizes = dict(zip(right, b.shape, strict=True))
    # Within a convolution's windows, only the channels are neighbours in every window.
    letters = _depth(op)[-1:] if isinstance(op, graph.ConvolutionOp) else _depth(op)

    def merit(letter: str) -> tuple[bool, bool, int]:
        is_adjacent = presumed_layout(a.value).strides[left.index(letter)] == 1
        return quotient(sizes[letter], count) is not None, is_adjacent, typical(sizes[letter])

    return max((c for c in letters if typical(sizes[c]) >= SHALLOWEST), key=merit, default=None)


def _words(x: Tensor, axis: int, count: int, dtype: DType) -> Tensor:
    """Zeros fill up the last word."""
    none, missing = (0,) * x.rank, round_up(x.shape[axis], count) - x.shape[axis]
    whole = f.pad(x, none, graph.with_size(none, axis, missing))
    return apply(graph.WordsOp, whole.cast(dtype), axis=axis, count=count)


def _product(op: graph.Contraction, a: Tensor, b: Tensor, factors: Factors) -> Tensor | None:
    """The images of a convolution come padded."""
    (left, right, _), count = graph.terms(spec := spec_of(op)), factors.per_word
    if convolutions.is_depthwise(op) or not (letter := _word_letter(op, a, b, count)):
        return None
    a = convolutions.windows_of(op, _words(a, left.index(letter), count, factors.lhs))
    b = _words(b, right.index(letter), count, factors.rhs)
    return apply(graph.MatmulOp, a, b, spec=spec, partials=op.partials.data, factors=factors)


def _of_bfloat16(op: graph.Contraction) -> Tensor | None:
    a, b = (half for x in tensors(op.operands) if (half := narrow_form(x)) is not None)
    return _product(op, convolutions.padded(op, a), b, Factors(BFLOAT16, BFLOAT16))


def _recoded(x: Centred, dtype: DType) -> tuple[Tensor, Tensor]:
    """Codes of another type, and their zero point, that stand for the same numbers."""
    codes, zero = x.codes, without_repeats(seen_through(x.zero.broadcast(x.codes.shape), x.views))
    if dtype == INT16:
        codes, zero = (codes.cast(INT32) - x.zero).cast(INT16), f.zeros_like(zero)
    elif shift := int(lowest(dtype) - lowest(codes.dtype)):
        codes, zero = (codes.cast(INT32) + shift).cast(dtype), zero + shift
    return seen_through(codes, x.views), zero


def _depth_sum(op: graph.Contraction, side: int, x: Tensor) -> Tensor:
    """With the axes of the result."""
    *letters, result = graph.terms(spec_of(op))
    summed = x.cast(INT32).sum(map(letters[side].index, _depth(op)))
    return f.arranged(summed, "".join(c for c in letters[side] if c in result), result)


def _of_codes(op: graph.Contraction, dtype: DType) -> Tensor | None:
    """(a - y) @ (b - z) = a @ b - y (sum(b) - depth z) - z sum(a), exactly, as integers wrap"""
    lhs, rhs = map(Centred.of, tensors(op.operands))
    if not lhs or not rhs:
        return None
    is_depthwise = convolutions.is_depthwise(op)
    a, a_zero = _recoded(lhs, lhs.codes.dtype if is_depthwise else dtype)
    b, b_zero = _recoded(rhs, INT8)
    y, z = spread_over_result(op, 0, a_zero), spread_over_result(op, 1, b_zero)
    if y is None or z is None:
        return None
    if isinstance(op, graph.ConvolutionOp):
        if not same(a_zero.size, 1):
            return None
        a = convolutions.padded(op, a, a_zero.cast(a.dtype))
    windows, right = convolutions.windows_of(op, a), graph.terms(spec_of(op))[1]
    depth = math.prod(b.shape[right.index(letter)] for letter in _depth(op))
    # These come first, so that subtracting them is part of the product's epilogue.
    excess = [y * (_depth_sum(op, 1, b) - z * depth)] if y.splat != 0 else []
    if is_depthwise:
        total = apply(graph.MatmulOp, windows.cast(INT32), Tensor(op.rhs), spec=spec_of(op))
    else:
        excess += [z * _depth_sum(op, 0, windows)] if z.splat != 0 else []
        total = _product(op, a, b, Factors(dtype, INT16 if dtype == INT16 else INT8))
    return None if total is None else reduce(operator.sub, excess, total)


@dataclass(frozen=True)
class MultiplyWords(TargetedPass):
    """Also lowers the convolutions that `decompose` has left whole, unless `winograd` is to."""

    name = "multiply-words"
    accepts, leaves = REPLICATED, IN_WORDS
    winograd: bool = False

    def rewrite(self, op: ModuleOp) -> None:
        if not any(x.info.dtype == INT32 or x.partials.data for x in find(op, graph.Contraction)):
            return
        unchanging = invariants(op)
        replace_each(op, graph.Contraction, lambda x: self._lowered(x, x.rhs in unchanging))
        patterns = convolutions.multiply_and_sum, merge_reshapes, merge_transposes
        apply_patterns(op, [*patterns, pad_before_transpose])
        tidy(op)

    def _lowered(self, op: graph.Contraction, is_prepared: bool) -> Tensor | None:
        has_dot = self.machine.multiplies_bfloat16 and multiplies_bfloat16(op)
        if isinstance(op, graph.ConvolutionOp) and self.winograd:
            speed = 2 if has_dot else 1
            if best_patch(op, is_prepared, speed) or best_gradient_patch(op, speed):
                return None
        result = None
        if op.info.dtype == INT32:
            result = _of_codes(op, self.machine.codes)
        elif has_dot:
            result = _of_bfloat16(op)
        if result is None and isinstance(op, graph.ConvolutionOp):
            return convolutions.convolution(op)
        return result
