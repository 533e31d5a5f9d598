"""Ops that read an image at coordinates which are known only at run time."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from ...dialects import functions as f
from ...dialects.control_flow import for_loop
from ...dialects.tensor import Operand, Tensor, constant, contract, full, iota, where
from ...support import dims
from ...support.dtypes import BOOL, FLOAT32, FLOATS, INT64
from ...support.errors import ModelError
from ..registry import imports
from .convolution import add_bias, filter_window, split_groups
from .operands import aligned, read_size, require_choice
from .resize import cubic_far, cubic_near


class Taps(NamedTuple):
    """The elements along one axis that make up each point. The last axis lists them."""

    places: Tensor
    weights: Tensor


def clamp(x: Tensor, low: Operand, high: Operand) -> Tensor:
    return f.minimum(f.maximum(x, low), high)


def taps_around(coordinates: Tensor, mode: str) -> Taps:
    at = coordinates.unsqueeze(-1)
    if mode == "nearest":
        return Taps(f.round_even(f.stop_gradient(at)), full([1], 1, at.dtype))
    steps = constant([0, 1] if mode == "linear" else [-1, 0, 1, 2], at.dtype)
    places = f.floor(f.stop_gradient(at)) + steps
    distance = where(steps > 0, places - at, at - places)
    if mode == "linear":
        return Taps(places, 1 - distance)
    near = abs(steps - 0.5) < 1
    return Taps(places, where(near, cubic_near(distance, -0.75), cubic_far(distance, -0.75)))


def weighted_neighbours(images: Tensor, taps: Sequence[Taps]) -> Tensor:
    """From images [N, *S, C] and taps [N, P, T] for each axis, the terms [N, P, T..., C].

    Their sum is the value at each point. What lies outside the image is zero.
    """
    (batch, *extents, channels), rank = images.shape, len(taps)
    index, weights, inside = constant(0, INT64), constant(1, images.dtype), constant(True)
    for axis, (extent, (places, shares)) in enumerate(zip(extents, taps, strict=True)):
        own = (..., *[None] * axis, slice(None), *[None] * (rank - 1 - axis))
        within = (places >= 0) & (places < extent)
        index = index * extent + where(within, places, 0).cast(INT64)[own]
        weights, inside = weights * shares[own], inside & within[own]
    table = images.reshape((batch, math.prod(extents), channels))
    rows = f.gather(table, index.reshape((batch, math.prod(index.shape[1:]), 1)), 1)
    values = where(inside.unsqueeze(-1), rows.reshape((*index.shape, channels)), 0)
    return values * weights.unsqueeze(-1)


def interpolate(images: Tensor, taps: Sequence[Taps]) -> Tensor:
    """The values [N, P, C] of images [N, *S, C] at P points each."""
    return weighted_neighbours(images, taps).sum(range(2, 2 + len(taps)))


def reflect(places: Tensor, extent: int, align_corners: int) -> Tensor:
    """Fold whole coordinates into the image, about its last elements or its outer edges."""
    margin, length = (0, extent - 1) if align_corners else (0.5, extent)
    return length - abs(abs(places + margin) % dims.maximum(2 * length, 1) - length) - margin


@imports("GridSample", since=16, widen=False)
def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    mode: str = "linear",
    padding_mode: str = "zeros",
    align_corners: int = 0,
) -> Tensor:
    mode, (batch, channels, *extents) = mode.removeprefix("bi"), x.shape
    require_choice("mode", mode, ("nearest", "linear", "cubic"))
    require_choice("padding_mode", padding_mode, ("zeros", "border", "reflection"))
    if grid.rank != x.rank or (grid.shape[0], grid.shape[-1]) != (batch, len(extents)):
        raise ModelError(f"the grid {grid.info} does not give points in {x.info}")
    images = x.widened() if x.dtype in FLOATS or mode == "nearest" else x.cast(FLOAT32)
    points = grid.widened().reshape((batch, math.prod(grid.shape[1:-1]), len(extents)))
    taps: list[Taps] = []
    for axis, extent in enumerate(extents):
        unit = points[..., -1 - axis] + 1
        at = unit / 2 * (extent - 1) if align_corners else (unit * extent - 1) / 2
        places, weights = taps_around(at, mode)
        if padding_mode == "border":
            places = clamp(places, 0, extent - 1)
        elif padding_mode == "reflection":
            places = reflect(places, extent, align_corners)
        taps.append(Taps(places, weights.cast(images.dtype)))
    y = interpolate((images.cast(INT64) if images.dtype == BOOL else images).move_axis(1, -1), taps)
    return f.cast_back(y.reshape((*grid.shape[:-1], channels)).move_axis(-1, 1), x.dtype)


@imports("AffineGrid", since=20)
def affine_grid(theta: Tensor, size: Tensor, *, align_corners: int = 0) -> Tensor:
    batch, _, *extents = size.sizes()
    rank = len(extents)
    if theta.shape != (batch, rank, rank + 1):
        raise ModelError(f"theta must be {[batch, rank, rank + 1]}, not {list(theta.shape)}")
    columns = theta.reshape((batch, *[1] * rank, rank, rank + 1))
    grid = columns[..., rank]
    for axis, extent in enumerate(extents):
        i = aligned(iota(extent).cast(theta.dtype), axis, rank + 1)
        unit = 2 * i / dims.maximum(extent - 1, 1) if align_corners else (2 * i + 1) / extent
        grid = grid + (unit - 1) * columns[..., rank - 1 - axis]
    return grid


@imports("DeformConv", since=19)
def deformable_conv(
    x: Tensor,
    w: Tensor,
    offset: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    group: int = 1,
    offset_group: int = 1,
    **geometry: Any,
) -> Tensor:
    window, (batch, channels, *extents) = filter_window(x, w, **geometry), x.shape
    rank, counts, planes = len(extents), window.counts(extents), batch * offset_group
    area, positions = math.prod(window.sizes), math.prod(counts)
    shifts = offset.reshape((planes, *window.sizes, rank, *counts))
    taps: list[Taps] = []
    for axis in range(rank):
        within = aligned(iota(window.sizes[axis]) * window.dilations[axis], axis, 2 * rank)
        starts = aligned(iota(counts[axis]) * window.strides[axis], axis, rank)
        at = shifts.along(1 + rank, axis) + (within + starts - window.before[axis]).cast(x.dtype)
        taps.append(taps_around(at.reshape((planes, area * positions)), "linear"))
    images = split_groups(x, 1, offset_group).reshape((planes, channels // offset_group, *extents))
    samples = interpolate(images.move_axis(1, -1), taps)
    if mask is not None:
        samples = samples * mask.reshape((planes, area * positions, 1))
    patches = split_groups(
        samples.swap_axes(1, 2).reshape((batch, channels, area, positions)), 1, group
    )
    filters = split_groups(w.reshape((*w.shape[:2], area)), 0, group)
    y = contract("ngckp,gock->ngop", patches, filters)
    return add_bias(y.reshape((batch, w.shape[0], *counts)), bias)


def image_numbers(indices: Tensor, x: Tensor) -> Tensor:
    numbers = indices.cast(INT64)
    f.check((numbers >= 0) & (numbers < x.shape[0]), f"a batch index is out of range for {x.info}")
    return numbers


@imports("RoiAlign", since=16)
def roi_align(
    x: Tensor,
    rois: Tensor,
    batch_indices: Tensor,
    *,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    coordinate_transformation_mode: str = "half_pixel",
) -> Tensor:
    """Each step of a loop takes one sample from every bin, which bounds the memory."""
    transformation = coordinate_transformation_mode
    require_choice("mode", mode, ("avg", "max"))
    require_choice("the transformation", transformation, ("half_pixel", "output_half_pixel"))
    bins = (rois.shape[0], output_height, output_width)
    boxes = rois.reshape((bins[0], 1, 1, 2, 2)).flip(-1) * spatial_scale
    corner, sides = boxes[..., 0, :], boxes[..., 1, :] - boxes[..., 0, :]
    if transformation == "half_pixel":
        corner = corner - 0.5
    else:
        sides = f.maximum(sides, 1)
    pitch = sides / constant(bins[1:], x.dtype)
    samples = full(pitch.shape, sampling_ratio, x.dtype)
    if sampling_ratio <= 0:
        samples = f.maximum(f.ceil(f.stop_gradient(pitch)), 0)
    total = samples.prod(-1, keepdims=True)
    samples = f.maximum(samples, 1)
    images = x.move_axis(1, -1).unsqueeze(0)
    flat = lambda values: values.broadcast(bins).reshape((1, math.prod(bins)))
    numbers = flat(aligned(image_numbers(batch_indices, x), 0, 3))
    image_taps = Taps(numbers.unsqueeze(-1), full([1], 1, x.dtype))

    def step(pooled: Tensor, number: Tensor) -> list[Tensor]:
        taps, column = [image_taps], number % samples[..., 1]
        for axis, sample in enumerate([(number - column) / samples[..., 1], column]):
            extent, bin = x.shape[2 + axis], f.positions(bins, 1 + axis).cast(x.dtype)
            into = (sample + 0.5) * pitch[..., axis] / samples[..., axis]
            at = flat(corner[..., axis] + bin * pitch[..., axis] + into)
            at = where((at < -1) | (at > extent), -2, clamp(at, 0, extent - 1))
            taps.append(taps_around(at, "linear"))
        terms = weighted_neighbours(images, taps).reshape((*bins, 4, x.shape[1]))
        if mode == "avg":
            return [where(number < total, pooled + terms.sum(3), pooled)]
        largest = terms.max(3)
        return [where((number < total) & (number.equals(0) | (largest > pooled)), largest, pooled)]

    most = sampling_ratio**2 if sampling_ratio > 0 else read_size(f.maximum(total.max(), 0))
    start = full((*bins, x.shape[1]), 0, x.dtype)
    (pooled,) = for_loop(most, [start], [iota(most).cast(x.dtype)], step)
    return (pooled / f.maximum(total, 1) if mode == "avg" else pooled).move_axis(-1, 1)


@imports("RoiAlign", since=10)
def roi_align_unshifted(*inputs: Tensor, **options: Any) -> Tensor:
    options.setdefault("coordinate_transformation_mode", "output_half_pixel")
    return roi_align(*inputs, **options)


@imports("MaxRoiPool")
def max_roi_pool(
    x: Tensor, rois: Tensor, *, pooled_shape: Sequence[int], spatial_scale: float = 1.0
) -> Tensor:
    rois = f.stop_gradient(rois)
    scaled = rois[:, 1:] * spatial_scale
    boxes = f.sign(scaled) * f.floor(abs(scaled) + 0.5)

    def members(start: Tensor, end: Tensor, count: int, extent: int) -> Tensor:
        """Whether each of `count` bins holds each element of an axis."""
        pitch, bin = f.maximum(end - start + 1, 1) / count, iota(count).cast(x.dtype)[:, None]
        place = iota(extent).cast(x.dtype) - start
        return (f.floor(bin * pitch) <= place) & (place < f.ceil((bin + 1) * pitch))

    def pool(number: Tensor, box: Tensor) -> list[Tensor]:
        rows = members(box[1], box[3], pooled_shape[0], x.shape[2])
        columns = members(box[0], box[2], pooled_shape[1], x.shape[3])
        bands = where(rows[..., None], f.take(x, number, 0)[:, None], -math.inf).max(2)
        peaks = where(columns, bands[:, :, None], -math.inf).max(3)
        return [where(rows.max(1, keepdims=True) & columns.max(1), peaks, 0)]

    return for_loop(rois.shape[0], [], [image_numbers(rois[:, 0], x), boxes], pool)[0]
