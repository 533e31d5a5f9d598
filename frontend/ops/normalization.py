"""The normalisations. Statistics are computed in float32 or wider, whatever `stash_type` says."""

import math
from collections.abc import Sequence
from typing import Any

from ...dialects import functions
from ...dialects.functions import moments, normalize, pad, sqrt, windows
from ...dialects.graph import with_size
from ...dialects.tensor import Tensor, constant, where
from ...support import dims
from ...support.dtypes import FLOAT64
from ...support.errors import InputError, ModelError
from ...support.executable import IS_REAL
from ..node import Node
from ..registry import imports
from .convolution import split_groups
from .operands import element_type
from .reductions import lp_norm
from .sliding import per_channel, spatial_axes


def scale_channels(y: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    return (y * per_channel(scale, y) + per_channel(bias, y)).broadcast(y.shape)


def _moments_of_real_rows(x: Tensor, axes: Sequence[int], node: Node) -> tuple[Tensor, Tensor]:
    """Without the copies that fill up a short batch, unless a micro-batch has nothing else."""
    is_real = node.importer.read(IS_REAL, node.importer.names)
    if is_real.size != x.shape[0]:
        raise InputError(
            f"a short batch was filled up to {is_real.size} rows, and the copies cannot be left "
            f"out of the statistics of {x.info}: make every batch divide into whole micro-batches"
        )
    counts = (is_real | ~is_real.max()).cast(x.dtype)
    weights = (counts / counts.mean()).reshape(with_size((1,) * x.rank, 0, -1))
    mean = (x * weights).mean(axes, keepdims=True)
    return mean, ((x - mean) * (x - mean) * weights).mean(axes, keepdims=True)


def without_bias(variance: Tensor, count: int) -> Tensor:
    """Bessel's correction, for a variance of this many values."""
    return variance * (constant(count, FLOAT64) / dims.maximum(count - 1, 1)).cast(variance.dtype)


def batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    node: Node,
    training: bool,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    unbiased: bool = False,
) -> list[Tensor]:
    """The result, the next running mean and variance, and the mean and variance that were used.

    `unbiased` applies Bessel's correction to what goes into the running variance.
    """
    wide = x.widened().unsqueeze(1) if x.rank == 1 else x.widened()
    shape = wide.shape[1:2] if spatial else wide.shape[1:]
    if any(given.size != math.prod(shape) for given in (scale, bias, mean, variance)):
        raise ModelError(f"scale, bias, mean and variance must be {list(shape)} for {x.info}")
    gain, shift, old_mean, old_variance = (
        given.cast(wide.dtype).reshape(shape) for given in (scale, bias, mean, variance)
    )
    if not training or node.mode.evaluating or node.proto.output[0] in node.mode.frozen_norms:
        factor = gain / sqrt(old_variance + epsilon)
        y = scale_channels(wide, factor, shift - old_mean * factor)
        return [y.cast(x.dtype).reshape(x.shape), mean, variance, mean, variance]
    axes = (0, *spatial_axes(wide)) if spatial else (0,)
    if IS_REAL in node.importer.inputs:
        used = _moments_of_real_rows(wide, axes, node)
        normalized = (wide - used[0]) / sqrt(used[1] + epsilon)
    else:
        normalized, used = normalize(wide, axes, epsilon), moments(wide, axes)
    y = scale_channels(normalized, gain, shift)
    batch_mean, batch_variance = (moment.reshape(shape) for moment in used)
    count = math.prod(wide.shape[axis] for axis in axes)
    estimate = without_bias(batch_variance, count) if unbiased else batch_variance
    new_mean = old_mean * momentum + batch_mean * (1 - momentum)
    new_variance = old_variance * momentum + estimate * (1 - momentum)
    has_values = constant(count) > 0
    node.assign(3, where(has_values, new_mean, old_mean))
    node.assign(4, where(has_values, new_variance, old_variance))
    statistics = new_mean, new_variance, batch_mean, batch_variance
    stored = [statistic.cast(mean.dtype).reshape(mean.shape) for statistic in statistics]
    return [y.cast(x.dtype).reshape(x.shape), *stored]


@imports("BatchNormalization", widen=False)
def batch_norm_by_is_test(
    *inputs: Tensor, node: Node, is_test: int = 0, **options: Any
) -> list[Tensor]:
    options.pop("consumed_inputs", None)
    return batch_norm(*inputs, node=node, training=not is_test, **options)


@imports("BatchNormalization", since=7, widen=False)
def batch_norm_by_outputs(*inputs: Tensor, node: Node, **options: Any) -> list[Tensor]:
    return batch_norm(*inputs, node=node, training=node.outputs > 1, **options)


@imports("BatchNormalization", since=14, widen=False)
def batch_norm_by_mode(
    *inputs: Tensor, node: Node, training_mode: int = 0, **options: Any
) -> list[Tensor]:
    return batch_norm(*inputs, node=node, training=bool(training_mode), **options)


# Exporters wrote this op into the standard domain long before opset 17 defined it.
@imports("LayerNormalization", widen=False)
def layer_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    node: Node,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Tensor]:
    wide, axes = x.widened(), range(x.axis(axis), x.rank)
    y = normalize(wide, axes, epsilon) * scale.cast(wide.dtype).broadcast(x.shape)
    if bias is not None:
        y = y + bias.cast(wide.dtype).broadcast(x.shape)
    if node.outputs < 2:
        return [y.cast(x.dtype)]
    mean, variance = moments(wide, axes)
    stash = element_type(stash_type)
    return [y.cast(x.dtype), mean.cast(stash), (1 / sqrt(variance + epsilon)).cast(stash)]


@imports("RMSNormalization", since=23, widen=False)
def rms_norm(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    wide = x.widened()
    mean_square = (wide * wide).mean(range(x.axis(axis), x.rank), keepdims=True)
    y = wide * (1 / sqrt(mean_square + epsilon))
    return (y * scale.cast(wide.dtype).broadcast(x.shape)).cast(scale.dtype)


def normalize_groups(x: Tensor, groups: int, epsilon: float) -> Tensor:
    """[N, C, *S] as [N, G, C / G, *S], normalised within each group of each sample."""
    shape = split_groups(x, 1, groups).shape
    return functions.normalize_groups(x, groups, epsilon).reshape(shape)


@imports("GroupNormalization", since=18)
def group_norm_scaled_by_group(
    x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float = 1e-5
) -> Tensor:
    return scale_channels(normalize_groups(x, num_groups, epsilon), scale, bias).reshape(x.shape)


@imports("GroupNormalization", since=21)
def group_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Tensor:
    return scale_channels(normalize_groups(x, num_groups, epsilon).reshape(x.shape), scale, bias)


@imports("InstanceNormalization")
def instance_norm(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    return scale_channels(normalize(x, spatial_axes(x), epsilon), scale, bias)


@imports("LRN")
def local_response_norm(
    x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    span = dims.minimum(size, 2 * x.shape[1] + 1)  # A wider window holds no more channels.
    before, after = (with_size((0,) * x.rank, 1, n) for n in ((span - 1) // 2, span // 2))
    energy = windows(pad(x * x, before, after), [1], [span], [1], [1]).sum(-1)
    return x / (bias + alpha / size * energy) ** beta


@imports("LpNormalization")
def lp_normalize(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    norm = lp_norm(x, p, [axis], keepdims=True)
    return x / where(norm.equals(0), 1, norm)


@imports("MeanVarianceNormalization", since=9)
def mean_variance_norm(
    x: Tensor, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9
) -> Tensor:
    mean, variance = moments(x, axes or None)
    return (x - mean) / (sqrt(variance) + epsilon)
