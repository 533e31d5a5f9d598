"""Turns a product of dequantised tensors into a product of their codes, scaled afterwards."""

import math

from xdsl.dialects.builtin import ModuleOp

from ...dialects import graph
from ...dialects.tensor import Tensor, apply
from ...support.dims import is_static
from ...support.dtypes import INT32, highest
from ..contracts import DIFFERENTIATED, Pass
from ..rewriting import replace_each, tensors
from .codes import Centred, Scaled, operands_if, seen_through, without_repeats
from .convolutions import spec_of, spread_over_result

DEEPEST = int(highest(INT32)) // 255**2
"""A sum of more products of centred codes might not fit in int32."""


def _centred_codes(x: Scaled | None) -> Tensor | None:
    integers = operands_if(x.steps, graph.CastOp) if x else []
    return integers[0] if integers and Centred.of(integers[0]) else None


def multiply_codes(op: graph.Contraction) -> Tensor | None:
    """(s a) @ (t b) = s t (a @ b), where s and t do not vary along the depth"""
    a, b = map(Scaled.of, tensors(op.operands))
    a_codes, b_codes = _centred_codes(a), _centred_codes(b)
    if not a or not b or a_codes is None or b_codes is None or op.partials.data == "half":
        return None
    (_, right, result), shape = graph.terms(spec_of(op)), Tensor(op.rhs).shape
    depth = [size for letter, size in zip(right, shape, strict=True) if letter not in result]
    if not is_static(depth) or math.prod(depth) > DEEPEST:
        return None
    s, t = (
        spread_over_result(op, side, without_repeats(seen_through(x.scale, x.views)))
        for side, x in enumerate((a, b))
    )
    if s is None or t is None:
        return None
    scale, codes = s * t, (seen_through(a_codes, a.views), seen_through(b_codes, b.views))
    return apply(type(op), *codes, **op.settings | {"partials": ""}).cast(s.dtype) * scale


class RecogniseQuantised(Pass):
    name = "recognise-quantised"
    accepts, leaves = DIFFERENTIATED, DIFFERENTIATED

    def rewrite(self, op: ModuleOp) -> None:
        replace_each(op, graph.Contraction, multiply_codes)
