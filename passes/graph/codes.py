"""Finds the narrow numbers that a tensor was widened from: halves, or quantised "codes"."""

from typing import NamedTuple

import numpy as np

from ...dialects import functions as f
from ...dialects import graph
from ...dialects.attributes import info_of
from ...dialects.tensor import Tensor, constant
from ...support.dims import is_static
from ...support.dtypes import BFLOAT16, FLOAT32, HALVES, INT8, INT32, UINT8, DType
from ..rewriting import tensors
from ..views import presumed_layout, rebuilt, trace


def operands_if(x: Tensor, kind: type[graph.Elementwise]) -> list[Tensor]:
    """The operands of the op that made a tensor, if it is of this kind, in whichever stage."""
    op = None if x.constant is not None else x.value.owner
    return tensors(op.operands) if isinstance(op, kind) else []


def origin(x: Tensor) -> tuple[Tensor, list[graph.View]]:
    base, views = trace(x.value)
    return Tensor(base), views


def seen_through(x: Tensor, views: list[graph.View]) -> Tensor:
    return rebuilt(x.value, views)


def without_repeats(x: Tensor) -> Tensor:
    """With size one along each axis on which it is known not to vary."""
    if (element := x.element) is not None:
        return element.reshape((1,) * x.rank)
    if x.constant is not None:
        varies = [bool((x.constant != x.constant.take([0], axis)).any()) for axis in range(x.rank)]
    elif info_of(base := trace(x.value)[0]).size == 1:
        return Tensor(base).reshape((1,) * x.rank)
    else:
        varies = list(map(bool, presumed_layout(x.value).strides))
    # An axis of a run-time size may have no first element.
    shape = [n if own or not is_static([n]) else 1 for n, own in zip(x.shape, varies, strict=True)]
    return f.sliced(x, (0,) * x.rank, (1,) * x.rank, shape)


class Centred(NamedTuple):
    """An int32 tensor that is `views(codes - zero)`, with codes of 8 bits."""

    codes: Tensor
    zero: Tensor
    views: list[graph.View]

    @staticmethod
    def of(x: Tensor) -> "Centred | None":
        base, views = origin(x)
        wide, zero = operands_if(base, graph.ARITHMETIC["sub"]) or (base, None)
        codes = operands_if(wide, graph.CastOp)
        if x.dtype != INT32 or not codes or codes[0].dtype not in (INT8, UINT8):
            return None
        if zero is None:
            return Centred(codes[0], constant(0, INT32), views)
        return Centred(codes[0], zero, views) if _is_code(zero, codes[0].dtype) else None


def _is_code(x: Tensor, dtype: DType) -> bool:
    base = origin(x)[0]
    if base.constant is not None:
        return np.array_equal(base.constant.astype(dtype), base.constant)
    return [y.dtype for y in operands_if(base, graph.CastOp)] == [dtype]


class Scaled(NamedTuple):
    """A float32 tensor that is `views(steps * scale)`."""

    steps: Tensor
    scale: Tensor
    views: list[graph.View]

    @staticmethod
    def of(x: Tensor) -> "Scaled | None":
        base, views = origin(x)
        if x.dtype != FLOAT32:
            return None
        if parts := operands_if(base, graph.ARITHMETIC["mul"]):
            is_repeated = lambda y: y.constant is not None or presumed_layout(y.value).repeats
            steps, scale = sorted(parts, key=is_repeated)
            return Scaled(steps, scale, views)
        return None


def _half_origin(x: Tensor) -> list[Tensor]:
    halves = operands_if(origin(x)[0], graph.CastOp) if x.dtype == FLOAT32 else []
    return [y for y in halves if y.dtype in HALVES]


def narrow_form(x: Tensor) -> Tensor | None:
    """A float32 tensor in the half type that it was widened from."""
    return next((seen_through(half, origin(x)[1]) for half in _half_origin(x)), None)


def multiplies_bfloat16(op: graph.Contraction) -> bool:
    dtypes = [half.dtype for x in tensors(op.operands) for half in _half_origin(x)]
    return dtypes == [BFLOAT16] * 2 and op.partials.data == "float"
