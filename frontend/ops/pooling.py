"""Pooling over the spatial axes of [N, C, *S], and the ops that put windows back."""

import math
from typing import Any

from ...dialects.functions import check, custom_gradient, is_nan, maximum, minimum, scatter
from ...dialects.tensor import Tensor, constant, full, iota, tabulating, where
from ...support import dims
from ...support.dtypes import BOOL, INT32, INT64, highest, lowest
from ...support.errors import ModelError
from ..node import Node
from ..registry import imports
from .reductions import lp_norm
from .sliding import Window, limit_padding, spatial_axes


def pool_window(x: Tensor, *, ceil_mode: int = 0, **geometry: Any) -> Window:
    window = Window.over(x.shape[2:], **geometry)
    window = window.overhanging(x.shape[2:]) if ceil_mode else window
    window.counts(x.shape[2:])
    # A window far larger than the image is one way in which exporters write global pooling.
    window = window.trimmed(x.shape[2:])
    window.require_filled(x.shape)
    positions = math.prod(x.shape[:2] + window.counts(x.shape[2:]))
    inside = math.prod(map(dims.minimum, window.sizes, x.shape[2:]))
    limit_padding(positions * math.prod(window.sizes), positions * inside)
    return window


def first_maximum(patches: Tensor, peaks: Tensor, labels: Tensor, window: Window) -> Tensor:
    """The least label among the largest elements of each window. NaN counts as largest."""
    largest = patches.equals(peaks) | is_nan(patches)
    return where(largest, labels, highest(labels.dtype)).min(window.inner_axes, keepdims=True)


def window_max(x: Tensor, window: Window) -> Tensor:
    """The maximum of each window, whose gradient goes to the first element that attains it."""
    padded = window.pad(x, lowest(x.dtype))
    peaks = window.slide(padded).max(window.inner_axes, keepdims=True)

    def gradient(dy: Tensor) -> list[Tensor]:
        order = iota(math.prod(window.sizes)).cast(INT32).reshape(window.sizes)
        # The lowest code would tie with the padding, and lose its gradient to it.
        ranked = padded if x.dtype == dy.dtype else window.pad(x.cast(dy.dtype), -math.inf)
        first = first_maximum(window.slide(ranked), peaks.cast(dy.dtype), order, window)
        return [window.overlap_add(where(order.equals(first), dy, 0), padded.shape)]

    return custom_gradient(peaks, [padded], gradient).squeeze(window.inner_axes)


def window_argmax(x: Tensor, window: Window, *, column_major: bool) -> Tensor:
    """Where each window's first maximum lies in the flattened input."""
    extents, area = x.shape[2:], math.prod(x.shape[2:])
    patches = window.slide(window.pad(x, lowest(x.dtype)))
    peaks = patches.max(window.inner_axes, keepdims=True)
    places = window.slide(window.pad(iota(area).reshape((1, 1, *extents)), highest(INT64)))
    place = first_maximum(patches, peaks, places, window).squeeze(window.inner_axes)
    if column_major:
        rest, place = place, constant(0, INT64)
        for extent in reversed(extents):
            rest, place = rest / extent, place * extent + rest % extent
    planes = iota(x.shape[0] * x.shape[1]).reshape(x.shape[:2] + (1,) * len(extents))
    return planes * area + place


@imports("MaxPool")
def max_pool(x: Tensor, *, node: Node, storage_order: int = 0, **geometry: Any) -> list[Tensor]:
    window = pool_window(x, **geometry)
    if node.outputs < 2:
        return [window_max(x, window)]
    return [window_max(x, window), window_argmax(x, window, column_major=bool(storage_order))]


def window_sum(x: Tensor, window: Window) -> Tensor:
    return window.slide(window.pad(x)).sum(window.inner_axes)


def _taps_within(window: Window, axis: int, count: int, first: int, end: int) -> Tensor:
    """How many taps lie from `first` to `end` at each position. It may be one number for all."""
    size, stride, dilation = window.sizes[axis], window.strides[axis], window.dilations[axis]
    overhang = dims.maximum(first, (count - 1) * stride + window.spans[axis] - end, 0)
    if dims.same(overhang, 0):
        return constant([size], INT64)
    starts = iota(count) * stride
    before = lambda edge: minimum(maximum(edge - starts + (dilation - 1), 0) / dilation, size)
    counted = maximum(before(end) - before(first), 1)
    return counted if counted.element is None else counted.element.unsqueeze(0)


@imports("AveragePool")
def average_pool(
    x: Tensor, *, count_include_pad: int = 0, ceil_mode: int = 0, **geometry: Any
) -> Tensor:
    """The divisor may count the declared padding, but never what `ceil_mode` adds to it."""
    extents = x.shape[2:]
    window = pool_window(x, ceil_mode=ceil_mode, **geometry)
    declared = Window.over(extents, **geometry)
    padded = declared.padded_extents(extents)
    divisor = constant(1, x.dtype)
    for axis, count in enumerate(window.counts(extents)):
        low = window.before[axis]
        edges = (0, padded[axis]) if count_include_pad else (low, low + extents[axis])
        with tabulating():
            counted = _taps_within(declared, axis, count, *edges).cast(x.dtype)
        divisor = divisor.unsqueeze(-1) * counted
    return window_sum(x, window) / divisor


@imports("LpPool")
def lp_pool(x: Tensor, *, p: float = 2, **geometry: Any) -> Tensor:
    window = pool_window(x, **geometry)
    return lp_norm(window.slide(window.pad(x)), p, window.inner_axes)


@imports("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return x.mean(spatial_axes(x), keepdims=True)


@imports("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return window_max(x, Window.over(x.shape[2:], x.shape[2:]))


@imports("GlobalLpPool")
def global_lp_pool(x: Tensor, *, p: float = 2) -> Tensor:
    return lp_norm(x, p, spatial_axes(x), keepdims=True)


@imports("MaxUnpool")
def max_unpool(
    x: Tensor, indices: Tensor, output_shape: Tensor | None = None, **geometry: Any
) -> Tensor:
    if indices.shape != x.shape:
        raise ModelError(f"indices {indices.info} must have the shape of input {x.info}")
    shape = (*x.shape[:2], *Window.over(x.shape[2:], **geometry).covered(x.shape[2:]))
    shape = shape if output_shape is None else output_shape.sizes()
    size = math.prod(shape)
    check((indices >= 0) & (indices < size), f"an index is outside the output's {size} elements")
    y = scatter(full([size], 0, x.dtype), indices.reshape([x.size]), x.reshape([x.size]), 0)
    return y.reshape(shape)


@imports("Col2Im", since=18)
def col2im(columns: Tensor, image_shape: Tensor, block_shape: Tensor, **geometry: Any) -> Tensor:
    extents = image_shape.sizes()
    window = Window.over(extents, block_shape.ints(), **geometry)
    batch, rows, _ = columns.shape
    channels = rows // math.prod(window.sizes)
    blocks = columns.reshape((batch, channels, *window.sizes, *window.counts(extents)))
    within = range(2, 2 + len(extents))
    patches = blocks.transpose((0, 1, *range(within.stop, blocks.rank), *within))
    padded = (batch, channels, *window.padded_extents(extents))
    if patches.dtype == BOOL:
        return window.crop(window.overlap_add(patches.cast(INT32), padded)) > 0
    return window.crop(window.overlap_add(patches, padded))
