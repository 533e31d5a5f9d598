"""Ops that make a tensor from attributes, shapes and scalars."""

from typing import Any

import numpy as np
import onnx

from ...dialects.functions import ceil, maximum, positions
from ...dialects.slicing import at_least
from ...dialects.tensor import Tensor, constant, iota, where
from ...support.dtypes import FLOAT32, FLOAT64, FLOATS, INT64
from ...support.errors import ModelError
from ...support.layout import ceil_div
from ..files.tensors import read_tensor
from ..node import Node
from ..registry import imports
from .operands import element_type, read_size


def _dense(sparse: onnx.SparseTensorProto) -> Tensor:
    values, indices = read_tensor(sparse.values), read_tensor(sparse.indices)
    array = np.zeros(tuple(sparse.dims), values.dtype)
    if indices.ndim == 1:
        array.flat[indices] = values
    else:
        array[tuple(indices.T)] = values
    return constant(array)


@imports("Constant", widen=False)
def literal(*, node: Node, **attributes: Any) -> Tensor:
    match list(attributes.items()):
        case [("value", Tensor() as value)]:
            return value
        case [("sparse_value", onnx.SparseTensorProto() as value)]:
            return _dense(value)
        case [("value_float" | "value_floats", value)]:
            return constant(np.array(value, FLOAT32))
        case [("value_int" | "value_ints", value)]:
            return constant(np.array(value, INT64))
        case [("value_string" | "value_strings", value)]:
            return node.importer.strings.constant(value)
        case _:
            raise ModelError(f"it needs one value attribute, but has {list(attributes)}")


@imports("ConstantOfShape", widen=False)
def constant_of_shape(shape: Tensor, *, value: Tensor | None = None) -> Tensor:
    return (constant(0, FLOAT32) if value is None else value.reshape(())).broadcast(shape.sizes())


@imports("Shape", widen=False)
def shape_of(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return constant(x.shape[start:end], INT64)


@imports("Size", widen=False)
def size_of(x: Tensor) -> Tensor:
    return constant(x.size, INT64)


@imports("Range")
def arange(start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    """Only the count decides a shape, so a start that moves needs no new program."""
    start, limit, delta = (x.reshape(()) for x in (start, limit, delta))
    if start.dtype in FLOATS:
        steps = ceil((limit - start).cast(FLOAT64) / delta.cast(FLOAT64))
        is_endless = delta.equals(0) | ~(steps < 2.0**62)
        count = read_size(where(is_endless, -1, maximum(steps, 0)))
    elif (step := delta.splat) is not None and step:
        span = limit.cast(INT64) - start.cast(INT64)
        span = span if step > 0 else -span
        span = read_size(span if span.elements is not None else maximum(span, 0))
        count = ceil_div(at_least(span, 0), abs(int(step)))
    else:
        stride = delta.cast(INT64)
        span = (limit.cast(INT64) - start.cast(INT64)) * where(stride < 0, constant(-1, INT64), 1)
        count = read_size(
            where(stride.equals(0), -1, where(span > 0, (span - 1) / abs(stride) + 1, 0))
        )
    if count < 0:
        raise ModelError("the range has no end: delta is zero or a bound is not finite")
    return start + iota(count).cast(start.dtype) * delta


def diagonal_offsets(x: Tensor) -> Tensor:
    """How far above the main diagonal each element of the last two axes is."""
    if x.rank < 2:
        raise ModelError(f"{x.info} is not a matrix")
    return positions(x.shape[-2:], 1) - positions(x.shape[-2:], 0)


@imports("EyeLike", widen=False)
def eye_like(x: Tensor, *, dtype: int = 0, k: int = 0) -> Tensor:
    return diagonal_offsets(x).equals(k).cast(element_type(dtype, x.dtype))


@imports("OneHot", widen=False)
def one_hot(indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1) -> Tensor:
    if values.size != 2 or (count := read_size(depth)) < 0:
        raise ModelError("it needs two values and a depth that is not negative")
    hot = indices.cast(INT64)[..., None].move_axis(-1, axis)
    classes = iota(count).reshape(count if a == hot.axis(axis) else 1 for a in range(hot.rank))
    off, on = values.reshape([2])[0], values.reshape([2])[1]
    return where(where(hot < 0, hot + count, hot).equals(classes), on, off)
