"""Ops that reshape, reorder, cut, join and pad."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

from ...dialects import functions as f
from ...dialects.slicing import at_least, at_most
from ...dialects.tensor import (
    Operand,
    Tensor,
    broadcast_shapes,
    iota,
    require_table,
    tabulating,
    where,
)
from ...support import dims
from ...support.dims import same
from ...support.dtypes import FLOAT64, INT64
from ...support.errors import ModelError
from ...support.layout import ceil_div
from ..node import Node
from ..registry import imports
from .constants import diagonal_offsets
from .matching import match_axes
from .operands import Integers, distinct_axes, integers, read_sizes, require_choice


@imports("Identity", widen=False, containers=True)
def identity(x: Tensor) -> Tensor:
    return x


@imports("Reshape", widen=False)
def reshape(x: Tensor, shape: Integers, *, allowzero: int = 0) -> Tensor:
    sizes = read_sizes(shape)
    match_axes(x.shape, sizes)
    if allowzero:
        return x.reshape(sizes)
    if 0 in sizes[x.rank :]:
        raise ModelError(f"shape {sizes} copies the size of an axis that {x.info} lacks")
    return x.reshape([*map(_or_copied, sizes, x.shape), *sizes[x.rank :]])


def _or_copied(size: int, old: int) -> int:
    """A size of zero means the old one. It makes no difference where that is then zero too."""
    ratio = dims.quotient(size, old)
    return size if ratio is not None and dims.bounds(ratio)[0] > 0 else size or old


@imports("Flatten", widen=False)
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    cut = axis if axis == x.rank else x.axis(axis)
    return x.reshape((math.prod(x.shape[:cut]), math.prod(x.shape[cut:])))


@imports("Squeeze", widen=False)
def squeeze(x: Tensor, axes: Integers | None = None) -> Tensor:
    """An empty list of axes counts as none, as in ONNX Runtime."""
    dropped = x.axes(integers(axes) or [axis for axis, size in enumerate(x.shape) if size == 1])
    if any(x.shape[axis] != 1 for axis in dropped):
        raise ModelError(f"axes {list(dropped)} of {x.info} must have size one")
    return x.squeeze(dropped)


@imports("Unsqueeze", widen=False)
def unsqueeze(x: Tensor, axes: Integers) -> Tensor:
    given = integers(axes)
    rank, sizes = x.rank + len(given), iter(x.shape)
    added = {axis % rank for axis in given if -rank <= axis < rank}
    if len(added) != len(given):
        raise ModelError(f"axes {given} must be distinct axes of a result of rank {rank}")
    return x.reshape(1 if axis in added else next(sizes) for axis in range(rank))


@imports("Transpose", widen=False)
def transpose(x: Tensor, *, perm: Sequence[int] | None = None) -> Tensor:
    return x.transpose(range(x.rank)[::-1] if perm is None else perm)


@imports("Expand", widen=False)
def expand(x: Tensor, shape: Tensor) -> Tensor:
    return x.broadcast(broadcast_shapes(x.shape, tuple(shape.sizes())))


@imports("Tile", widen=False)
def tile(x: Tensor, repeats: Tensor) -> Tensor:
    if repeats.size != x.rank:
        raise ModelError(f"it needs one repeat count for each axis of {x.info}")
    pairs = list(zip(repeats.sizes(), x.shape, strict=True))
    spaced = x.reshape(n for size in x.shape for n in (1, size))
    return spaced.broadcast(n for pair in pairs for n in pair).reshape(map(math.prod, pairs))


@imports("Concat", widen=False)
def concatenate(*parts: Tensor, axis: int = 1) -> Tensor:
    """An empty part may have any rank and sizes, as the cache of a first step often does."""
    parts = tuple(part for part in parts if not same(part.shape, (0,))) or parts
    others = lambda x: [n for a, n in enumerate(x.shape) if a != axis % (x.rank or 1)]
    if any(others(part) != others(parts[0]) for part in parts):
        parts = tuple(part for part in parts if part.size > 0) or parts
    return f.concat(parts, axis)


@imports("Split", widen=False)
def split(
    x: Tensor,
    split: Integers | None = None,
    *,
    axis: int = 0,
    num_outputs: int | None = None,
    node: Node,
) -> list[Tensor]:
    extent, sizes = x.shape[x.axis(axis)], read_sizes(split)
    if not sizes:
        if (count := len(node.proto.output)) != (num_outputs or count):
            raise ModelError(f"num_outputs is {num_outputs}, but the node has {count}")
        each = ceil_div(extent, count)
        ends = [0, *(dims.minimum(part * each, extent) for part in range(1, count)), extent]
    elif sum(sizes) != extent or any(size < 0 for size in sizes):
        raise ModelError(f"cannot split axis {axis} of {x.info} into sizes {sizes}")
    else:
        ends = accumulate(sizes, initial=0)
    return [f.sliced_along(x, x.axis(axis), start, end - start) for start, end in pairwise(ends)]


@imports("Slice", widen=False)
def strided_slice(
    x: Tensor,
    starts: Integers,
    ends: Integers,
    axes: Integers | None = None,
    steps: Integers | None = None,
) -> Tensor:
    first, last = read_sizes(starts), read_sizes(ends)
    sliced = distinct_axes(x, range(len(first)) if axes is None else axes)
    strides = integers(steps) or [1] * len(first)
    if not len(first) == len(last) == len(sliced) == len(strides):
        raise ModelError("starts, ends, axes and steps must have one length")
    key = [slice(None)] * x.rank
    for axis, start, end, step in zip(sliced, first, last, strides, strict=True):
        # Unlike Python, ONNX moves a backward start from before the axis onto its first element.
        is_before = step < 0 and start < -dims.maximum(x.shape[axis], 1)
        key[axis] = slice(0 if is_before else start, end, step)
    return x[tuple(key)]


def _pad_from_inside(x: Tensor, axis: int, before: int, after: int, mode: str) -> Tensor:
    """Pad one axis with copies of its own elements, chosen as by NumPy's mode of that name."""
    if (extent := x.shape[axis]) < 1:
        raise ModelError(f'axis {axis} of {x.info} is empty, so mode "{mode}" cannot pad it')
    require_table(before + extent + after)

    def sources(first: int, count: int) -> Tensor:
        # As integers, each would become a formula of its own in a run-time extent.
        at = iota(count).cast(FLOAT64) + first
        if mode == "wrap":
            return (at % extent + extent) % extent
        if mode == "reflect":
            period = dims.maximum(2 * extent - 2, 1)
            return f.minimum(abs(at) % period, period - abs(at) % period)
        return f.minimum(f.maximum(at, 0), extent - 1)

    with tabulating():
        borders = sources(-before, before).cast(INT64), sources(extent, after).cast(INT64)
    head, tail = (f.take(x, border, axis) for border in borders)
    return f.concat([head, x, tail], axis)


def pad_or_cut(x: Tensor, before: Sequence[int], after: Sequence[int], fill: Operand = 0) -> Tensor:
    """Like `f.pad`, for run-time amounts that may well have either sign."""
    low, high = ([dims.maximum(n, 0) for n in side] for side in (before, after))
    starts = (added - wanted for added, wanted in zip(low, before, strict=True))
    shape = map(sum, zip(before, x.shape, after, strict=True))
    return f.sliced(f.pad(x, low, high, fill), starts, (1,) * x.rank, shape)


@imports("Pad", widen=False)
def pad(
    x: Tensor,
    pads: Integers,
    value: Tensor | float | None = None,
    axes: Tensor | None = None,
    *,
    mode: str = "constant",
) -> Tensor:
    require_choice("mode", mode, ("constant", "edge", "reflect", "wrap"))
    padded, amounts = distinct_axes(x, axes), read_sizes(pads)
    if len(amounts) != 2 * len(padded):
        raise ModelError(f"pads {amounts} must have two entries for each of {len(padded)} axes")
    before, after = [0] * x.rank, [0] * x.rank
    for axis, low, high in zip(padded, amounts, amounts[len(padded) :], strict=False):
        if x.shape[axis] + low + high < 0:
            raise ModelError(f"pads {amounts} remove more than axis {axis} of {x.info} has")
        before[axis], after[axis] = low, high
    if mode == "constant":
        if value is None or (isinstance(value, Tensor) and value.info.is_empty):
            value = 0
        return pad_or_cut(x, before, after, value)
    x = f.pad(x, [at_most(n, 0) for n in before], [at_most(n, 0) for n in after])
    for axis in padded:
        low, high = at_least(before[axis], 0), at_least(after[axis], 0)
        if not same((low, high), (0, 0)):
            x = _pad_from_inside(x, axis, low, high, mode)
    return x


@imports("CenterCropPad", widen=False)
def center_crop_pad(x: Tensor, shape: Tensor, *, axes: Sequence[int] | None = None) -> Tensor:
    sizes = dict(zip(distinct_axes(x, axes), shape.sizes(), strict=True))
    growth = [sizes.get(axis, size) - size for axis, size in enumerate(x.shape)]
    before = [dims.maximum(n, 0) // 2 - dims.maximum(-n, 0) // 2 for n in growth]
    return pad_or_cut(x, before, [n - low for n, low in zip(growth, before, strict=True)])


@imports("Trilu", widen=False)
def triangle(x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    offsets, diagonal = diagonal_offsets(x), 0 if k is None else k.reshape(())
    return where(offsets >= diagonal if upper else offsets <= diagonal, x, 0)


def _image_shape(x: Tensor, blocksize: int, mode: str) -> tuple[int, ...]:
    require_choice("mode", mode, ("DCR", "CRD"))
    if x.rank != 4 or blocksize < 1:
        raise ModelError(f"it needs rank 4 and a positive blocksize, not {x.info} and {blocksize}")
    return x.shape


@imports("DepthToSpace", widen=False)
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    (n, depth, h, w), b = _image_shape(x, blocksize, mode), blocksize
    c = depth // (b * b)
    if mode == "DCR":
        blocks = x.reshape((n, b, b, c, h, w)).transpose((0, 3, 4, 1, 5, 2))
    else:
        blocks = x.reshape((n, c, b, b, h, w)).transpose((0, 1, 4, 2, 5, 3))
    return blocks.reshape((n, c, h * b, w * b))


@imports("SpaceToDepth", widen=False)
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    (n, c, height, width), b = _image_shape(x, blocksize, mode), blocksize
    if height % b or width % b:
        raise ModelError(f"{x.info} does not consist of whole blocks of {b}")
    h, w = height // b, width // b
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    return x.reshape((n, c, h, b, w, b)).transpose(order).reshape((n, c * b * b, h, w))
