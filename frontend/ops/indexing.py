"""Gathers and scatters. An index may count from the end; one out of range fails the call."""

import math

from ...dialects.functions import check, custom_gradient, gather, positions, scatter, take
from ...dialects.graph import with_size
from ...dialects.tensor import Tensor, constant, full, where
from ...support.dims import same
from ...support.dtypes import BOOL, FLOATS, INT64, SIGNED, UINT64, Shape
from ...support.errors import ModelError
from ..files.protos import metadata
from ..node import Node
from ..notes import PADDING_ROW
from ..registry import imports
from .arithmetic import modulo
from .operands import aligned, checked_indices, require_choice


def strides_of(shape: Shape) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


@imports("Gather", widen=False)
def gather_slices(x: Tensor, indices: Tensor, *, node: Node, axis: int = 0) -> Tensor:
    indices = checked_indices(indices, x.shape[x.axis(axis)], x)
    y = take(x, indices, axis)
    if (row := metadata(node.proto).get(PADDING_ROW)) is None:
        return y
    is_padding = indices.equals(int(row))[..., None]
    return custom_gradient(y, [y], lambda dy: [where(is_padding, 0, dy)])


def _element_indices(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    sizes = zip(with_size(indices.shape, axis, 0), x.shape, strict=False)
    if indices.rank != x.rank or any(count > size for count, size in sizes):
        raise ModelError(f"indices {indices.info} do not fit within {x.info}")
    return checked_indices(indices, x.shape[axis], x)


@imports("GatherElements", widen=False)
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = x.axis(axis)
    indices = _element_indices(x, indices, axis)
    reached = x[tuple(map(slice, with_size(indices.shape, axis, x.shape[axis])))]
    return gather(reached, indices, axis)


def _as_rows(x: Tensor, indices: Tensor, batch_dims: int) -> tuple[Tensor, Tensor, Shape]:
    """`x` as [batch, row, rest], each index tuple as one row number, and the selection's shape."""
    end = batch_dims + indices.shape[-1]
    batch, indexed, rest = x.shape[:batch_dims], x.shape[batch_dims:end], x.shape[end:]
    if end > x.rank or batch_dims < 0 or indices.shape[:-1][:batch_dims] != batch:
        raise ModelError(f"indices {indices.info} do not fit {x.info}")
    coordinates = checked_indices(indices, constant(indexed, INT64), x)
    rows = (coordinates * constant(strides_of(indexed), INT64)).sum(-1)
    table = x.reshape(map(math.prod, (batch, indexed, rest)))
    grouped = rows.reshape((table.shape[0], math.prod(rows.shape[batch_dims:]), 1))
    return table, grouped, rows.shape + rest


@imports("GatherND", widen=False)
def gather_tuples(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    table, rows, shape = _as_rows(x, indices, batch_dims)
    return gather(table, rows, 1).reshape(shape)


def _scatter_mean(x: Tensor, indices: Tensor, updates: Tensor, axis: int) -> Tensor:
    wide = x.widened().dtype if x.dtype in FLOATS else INT64 if x.dtype in SIGNED else UINT64
    total = scatter(x.cast(wide), indices, updates.cast(wide), axis, "add")
    count = scatter(full(x.shape, 1, wide), indices, full(updates.shape, 1, wide), axis, "add")
    if wide == INT64:
        total = total - modulo(total, count)  # so that the division rounds down
    return (total / count).cast(x.dtype)


def _scatter(x: Tensor, indices: Tensor, updates: Tensor, axis: int, reduction: str) -> Tensor:
    require_choice("reduction", reduction, ("none", "add", "mul", "max", "min", "mean"))
    if reduction == "none":
        return scatter(x, indices, updates, axis)
    if reduction == "mean":
        return _scatter_mean(x, indices, updates, axis)
    if x.dtype == BOOL:
        reduction = {"add": "max", "mul": "min"}.get(reduction, reduction)
    return scatter(x.widened(), indices, updates.widened(), axis, reduction).cast(x.dtype)


def _require_updates(updates: Tensor, shape: Shape) -> None:
    if updates.shape != shape:
        raise ModelError(f"updates are {updates.info}, but the indices select {list(shape)}")


@imports("Scatter", "ScatterElements", widen=False)
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    axis = x.axis(axis)
    indices = _element_indices(x, indices, axis)
    _require_updates(updates, indices.shape)
    if indices.info.is_empty:
        return x
    if same(with_size(indices.shape, axis, x.shape[axis]), x.shape):
        return _scatter(x, indices, updates, axis, reduction)
    # The indices may reach only a corner of the other axes, so address the flattened tensor.
    offsets = constant(0, INT64)
    for other, stride in enumerate(strides_of(x.shape)):
        offsets += stride * (indices if other == axis else positions(indices.shape, other))
    flat = _scatter(x.reshape([-1]), offsets.reshape([-1]), updates.reshape([-1]), 0, reduction)
    return flat.reshape(x.shape)


@imports("ScatterND", widen=False)
def scatter_tuples(
    x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none"
) -> Tensor:
    table, rows, shape = _as_rows(x, indices, 0)
    _require_updates(updates, shape)
    slices = updates.reshape(with_size(table.shape, 1, rows.size))
    return _scatter(table, rows, slices, 1, reduction).reshape(x.shape)


@imports("TensorScatter", widen=False)
def update_cache(
    cache: Tensor,
    update: Tensor,
    starts: Tensor | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Tensor:
    require_choice("mode", mode, ("linear", "circular"))
    axis = cache.axis(axis)
    if axis == 0:
        raise ModelError("the sequence axis cannot be the batch axis")
    if update.info.is_empty:
        return cache
    slots, length = positions(update.shape, axis), cache.shape[axis]
    if starts is not None:
        slots = slots + aligned(starts, 0, cache.rank)
    if mode == "circular":
        slots = modulo(slots, constant(length, INT64))
    check((slots >= 0) & (slots < length), f"an index is out of range for {cache.info}")
    return scatter(cache, slots, update, axis)


@imports("ReverseSequence", widen=False)
def reverse_sequence(
    x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0
) -> Tensor:
    if {batch_axis, time_axis} != {0, 1} or lengths.shape != (x.shape[x.axis(batch_axis)],):
        raise ModelError(f"it needs a batch axis, a time axis and a length per row of {x.info}")
    check((lengths >= 0) & (lengths <= x.shape[time_axis]), f"a length does not fit {x.info}")
    if x.info.is_empty:
        return x
    time = positions(x.shape, time_axis)
    ends = lengths.reshape(with_size((1,) * x.rank, batch_axis, -1))
    return gather(x, where(time < ends, ends - 1 - time, time), time_axis)
