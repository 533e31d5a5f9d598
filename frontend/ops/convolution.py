"""Convolutions of any rank. Images are [N, C, *S] and filters [O, C / groups, *K]."""

from dataclasses import replace
from typing import Any

from ...dialects.functions import concat, convolve
from ...dialects.tensor import Tensor, full
from ...support import dims
from ...support.dtypes import FLOAT32
from ...support.errors import ModelError
from ..registry import imports
from .activations import swish
from .operands import aligned, require_choice
from .quantization import centred, nearest_code
from .sliding import Ints, Window, per_axis, per_channel, spatial_axes


def filter_window(x: Tensor, w: Tensor, *, kernel_shape: Ints = None, **geometry: Any) -> Window:
    if x.rank < 3 or w.rank != x.rank:
        raise ModelError(f"input {x.info} and weights {w.info} must have one rank, of 3 or more")
    if kernel_shape and tuple(kernel_shape) != w.shape[2:]:
        raise ModelError(f"kernel_shape {list(kernel_shape)} is not that of weights {w.info}")
    return Window.over(x.shape[2:], w.shape[2:], **geometry)


def split_groups(x: Tensor, axis: int, groups: int) -> Tensor:
    """One axis as two: the group, and the channel within it."""
    if groups < 1 or x.shape[axis] % groups:
        raise ModelError(f"axis {axis} of {x.info} cannot be split into {groups} groups")
    return x.reshape((*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :]))


def correlate(x: Tensor, filters: Tensor, window: Window, spread: Ints = None) -> Tensor:
    """Apply filters [G, O, C, *K] to images [N, G * C, *S] whose elements are `spread` apart."""
    groups, outputs, inputs = filters.shape[:3]
    if x.shape[1] != groups * inputs:
        raise ModelError(f"input {x.info} must have the weights' {groups * inputs} channels")
    window.require_filled(x.shape, spread)
    spatial = range(3, filters.rank)
    y = convolve(
        split_groups(x, 1, groups).transpose((0, *spatial, 1, 2)),
        filters.transpose((*spatial, 0, 2, 1)),
        strides=window.strides,
        dilations=window.dilations,
        before=window.before,
        after=window.after,
        spread=spread,
    )
    return y.reshape((*y.shape[:-2], groups * outputs)).move_axis(-1, 1)


def add_bias(y: Tensor, bias: Tensor | None) -> Tensor:
    if bias is not None and bias.shape != y.shape[1:2]:
        raise ModelError(f"bias {bias.info} must have one value for each of {y.shape[1]} channels")
    return y if bias is None else y + per_channel(bias, y)


@imports("Conv")
def conv(
    x: Tensor, w: Tensor, bias: Tensor | None = None, *, group: int = 1, **geometry: Any
) -> Tensor:
    window = filter_window(x, w, **geometry)
    window.counts(x.shape[2:], fewest=1)
    return add_bias(correlate(x, split_groups(w, 0, group), window), bias)


@imports("ConvTranspose")
def conv_transpose(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    group: int = 1,
    output_padding: Ints = None,
    output_shape: Ints = None,
    auto_pad: str = "NOTSET",
    **geometry: Any,
) -> Tensor:
    """A convolution of the spread-out input with the mirrored filters."""
    window, extents = filter_window(x, w, auto_pad=auto_pad, **geometry), x.shape[2:]
    ones = (1,) * len(extents)
    extra = per_axis("output_padding", output_padding, len(extents), 0)
    if output_shape or auto_pad.startswith("SAME"):
        same = [n * stride for n, stride in zip(extents, window.strides, strict=True)]
        wanted = (output_shape or same)[-len(extents) :]
        whole = window.padded_extents(window.covered(extents))
        totals = [n + more - size for n, more, size in zip(whole, extra, wanted, strict=True)]
        window = window.sharing([dims.maximum(total, 0) for total in totals], auto_pad)
        if output_shape:  # What the filters do not reach is zeros at the end.
            extra = [more - dims.minimum(n, 0) for more, n in zip(extra, totals, strict=True)]
    if any(n + more < 0 for n, more in zip(window.covered(extents), extra, strict=True)):
        raise ModelError(f"pads {[*window.before, *window.after]} remove more than it gives")
    before = tuple(span - 1 - n for span, n in zip(window.spans, window.before, strict=True))
    ends = zip(window.spans, window.after, extra, strict=True)
    after = tuple(span - 1 - n + more for span, n, more in ends)
    mirrored = split_groups(w.flip(spatial_axes(w)), 0, group).swap_axes(1, 2)
    adjoint = replace(window, strides=ones, before=before, after=after)
    return add_bias(correlate(x, mirrored, adjoint, spread=window.strides), bias)


@imports("CausalConvWithState", since=27)
def causal_conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    past: Tensor | None = None,
    *,
    dilation: int = 1,
    activation: str = "none",
) -> list[Tensor]:
    """A depthwise convolution that goes on from past samples, and the samples that it leaves."""
    require_choice("activation", activation, ("none", "silu", "swish"))
    batch, channels, length = x.shape
    shape = (batch, channels, (w.shape[2] - 1) * dilation)
    history = concat([full(shape, 0, x.dtype) if past is None else past.reshape(shape), x], 2)
    window = filter_window(history, w, dilations=[dilation])
    y = add_bias(correlate(history, split_groups(w, 0, channels), window), bias)
    return [y if activation == "none" else swish(y), history[..., length:]]


@imports("ConvInteger", since=10)
def integer_conv(
    x: Tensor,
    w: Tensor,
    x_zero: Tensor | None = None,
    w_zero: Tensor | None = None,
    **geometry: Any,
) -> Tensor:
    filters = centred(w, None if w_zero is None else aligned(w_zero, 0, w.rank))
    return conv(centred(x, None if x_zero is None else x_zero.reshape(())), filters, **geometry)


@imports("QLinearConv", since=10)
def quantized_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
    bias: Tensor | None = None,
    **geometry: Any,
) -> Tensor:
    sums = add_bias(integer_conv(x, w, x_zero, w_zero, **geometry), bias)
    scale = per_channel(x_scale * w_scale / y_scale, sums)
    return nearest_code(sums.cast(FLOAT32) * scale, y_zero.reshape(()))
