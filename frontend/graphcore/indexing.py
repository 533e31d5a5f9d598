"""Windows at run-time offsets, grouped gathers, and ops that put elements in order."""

import math
from collections.abc import Sequence

from ...dialects import functions as f
from ...dialects.graph import with_size
from ...dialects.tensor import Tensor, constant, full, iota, where
from ...support.dtypes import BOOL, INT32, INT64, Shape
from ...support.errors import ModelError
from ..ops.arithmetic import modulo
from ..ops.operands import checked_indices, distinct_axes
from .domain import imports

Ints = Sequence[int]


def _window(x: Tensor, offsets: Tensor, axes: Ints, sizes: Ints) -> tuple[Shape, dict[int, Tensor]]:
    """The shape of a window, and where it starts on each of its axes."""
    if not len(axes) == len(sizes) <= offsets.size:
        raise ModelError(f"axes {list(axes)} need a size and an offset each")
    shape, flat = x.shape, offsets.cast(INT64).reshape([offsets.size])
    starts = {axis: flat[index] for index, axis in enumerate(distinct_axes(x, axes))}
    for axis, size in zip(starts, sizes, strict=True):
        if not 0 <= size <= x.shape[axis]:
            raise ModelError(f"a window of size {size} does not fit axis {axis} of {x.info}")
        shape = with_size(shape, axis, size)
    return shape, starts


def _wrapped(indices: Tensor, x: Tensor, axis: int) -> Tensor:
    """A window that runs off the end of an axis goes on at its start."""
    return modulo(indices, constant(x.shape[axis], INT64))


@imports("DynamicSlice", widen=False)
def dynamic_slice(
    x: Tensor,
    offsets: Tensor,
    like: Tensor | None = None,
    *,
    axes: Ints,
    sizes: Ints,
    noOverlap: int = 0,
) -> Tensor:
    shape, starts = _window(x, offsets, axes, sizes)
    for axis, start in starts.items():
        x = f.take(x, _wrapped(start + iota(shape[axis]), x, axis), axis)
    return x if like is None else x.reshape(like.shape)


def _placed(
    x: Tensor, offsets: Tensor, part: Tensor | None, axes: Ints, sizes: Ints
) -> tuple[Tensor, Tensor]:
    """Which elements of `x` are in the window, and `part` moved to there."""
    shape, starts = _window(x, offsets, axes, sizes)
    inside = full((), True, BOOL)
    part = full(shape, 0, x.dtype) if part is None else part.reshape(shape)
    if part.info.is_empty:
        return ~inside, x
    for axis, start in starts.items():
        within = _wrapped(f.positions(x.shape, axis) - start, x, axis)
        inside, part = inside & (within < shape[axis]), f.gather(part, within, axis)
    return inside, part


@imports("DynamicUpdate")
def dynamic_update(
    x: Tensor, offsets: Tensor, part: Tensor, *, axes: Ints, sizes: Ints, noOverlap: int = 0
) -> Tensor:
    inside, moved = _placed(x, offsets, part, axes, sizes)
    y = where(inside, moved, x)
    if not noOverlap:
        return y
    cut = lambda dy: dynamic_slice(dy, offsets, part, axes=axes, sizes=sizes)
    return f.custom_gradient(y, [x, part], lambda dy: [dy, cut(dy)])


@imports("DynamicAdd")
def dynamic_add(
    x: Tensor, offsets: Tensor, part: Tensor, *, axes: Ints, sizes: Ints, noOverlap: int = 0
) -> Tensor:
    inside, moved = _placed(x, offsets, part, axes, sizes)
    return where(inside, x + moved, x)


@imports("DynamicZero", widen=False)
def dynamic_zero(
    x: Tensor, offsets: Tensor, *, axes: Ints, sizes: Ints, noOverlap: int = 0
) -> Tensor:
    return where(_placed(x, offsets, None, axes, sizes)[0], 0, x)


@imports("GroupedGather", widen=False)
def grouped_gather(x: Tensor, indices: Tensor, *, axis: int = 0, group_size: int = 1) -> Tensor:
    if group_size == 1:
        return f.take(x, checked_indices(indices, x.shape[x.axis(axis)], x), axis)
    axis = x.axis(axis)
    if axis == 0 or not x.shape[:1] == indices.shape[:1] == (group_size,):
        raise ModelError(
            f"axis 0 of {x.info} and {indices.info} must be the {group_size} groups, "
            "and cannot be gathered from"
        )
    lined_up = with_size((group_size, *[1] * (x.rank - 1)), axis, indices.size // group_size)
    y = f.gather(x, checked_indices(indices, x.shape[axis], x).reshape(lined_up), axis)
    return y.reshape((*x.shape[:axis], *indices.shape[1:], *x.shape[axis + 1 :]))


@imports("Sort")
def sort(x: Tensor, *, axis: int = -1, descending: int = 0, stable: int = 0) -> list[Tensor]:
    order = f.argsort(x, axis, descending=bool(descending))
    return [f.gather(x, order, axis), order.cast(INT32)]


@imports("ReduceMedian")
def median(x: Tensor, *, axes: Ints | None = None, keepdims: int = 1) -> list[Tensor]:
    """The lower of the middle values, and its flat index among the reduced axes."""
    reduced = [] if axes == [] else sorted(distinct_axes(x, axes))
    kept = [axis for axis in range(x.rank) if axis not in reduced]
    count = math.prod(x.shape[axis] for axis in reduced)
    rows = x.transpose([*kept, *reduced]).reshape([*(x.shape[axis] for axis in kept), count])
    middle = f.argsort(rows, -1)[..., (count - 1) // 2, None]
    shape = [size if a in kept else 1 for a, size in enumerate(x.shape) if keepdims or a in kept]
    return [f.gather(rows, middle, -1).reshape(shape), middle.cast(INT32).reshape(shape)]


@imports("Bucketize")
def bucketize(x: Tensor, boundaries: Tensor, *, right: int = 0) -> Tensor:
    """A binary search, which finds one bit of the count at a time."""
    if boundaries.rank != 1:
        raise ModelError(f"the boundaries must be a vector, not {boundaries.info}")
    count = full(x.shape, 0, INT32)
    bits = next(n for n in range(64) if boundaries.size < 2**n)
    for bit in reversed(range(bits)):
        more = count + 2**bit
        boundary = f.take(boundaries, more - 1, 0)
        too_many = (more > boundaries.size) | (boundary > x if right else boundary >= x)
        count = where(too_many, count, more)
    return count
