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


def _dequantised(x: Tensor) -> Scaled | None:
    """Its steps are the centred codes, as integers."""
    scaled = Scaled.of(x)
    integers = operands_if(scaled.steps, graph.CastOp) if scaled else []
    if not scaled or not integers or not Centred.of(integers[0]):
        return None
    return scaled._replace(steps=integers[0])


def multiply_codes(op: graph.Contraction) -> Tensor | None:
    """(s a) @ (t b) = s t (a @ b), where s and t do not vary along the depth"""
    a, b = map(_dequantised, tensors(op.operands))
    if not a or not b or op.partials.data == "half":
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
    scale, codes = s * t, (seen_through(x.steps, x.views) for x in (a, b))
    return apply(type(op), *codes, **op.settings | {"partials": ""}).cast(s.dtype) * scale


class RecogniseQuantised(Pass):
    name = "recognise-quantised"
    accepts, leaves = DIFFERENTIATED, DIFFERENTIATED

    def rewrite(self, op: ModuleOp) -> None:
        replace_each(op, graph.Contraction, multiply_codes)
