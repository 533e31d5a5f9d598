"""Normalisation, recurrent, convolution and dropout layers."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from ...dialects import functions as f
from ...dialects import scope
from ...dialects.graph.movement import fits
from ...dialects.tensor import Tensor, full
from ...support.dtypes import FLOAT16, FLOATS, HALVES
from ...support.errors import ModelError
from ..node import Node
from ..ops.convolution import add_bias, correlate, filter_window, split_groups
from ..ops.dropout import drop
from ..ops.normalization import batch_norm_by_outputs, scale_channels, without_bias
from ..ops.recurrent import lstm_cell, recur
from ..ops.sliding import spatial_axes
from .domain import annotation, imports


@imports("GroupNormalization")
def group_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    strided: bool = False,
) -> list[Tensor]:
    """If `strided`, channel `c` is in group `c % num_groups`; else a group is a run of channels."""
    grouped = split_groups(x, 1, num_groups)
    if strided:
        grouped = split_groups(x, 1, grouped.shape[2])
    axes = [axis for axis in range(1, grouped.rank) if axis != (2 if strided else 1)]
    y = f.normalize(grouped, axes, epsilon).reshape(x.shape)
    mean, variance = (f.stop_gradient(m.reshape([m.size])) for m in f.moments(grouped, axes))
    y = scale_channels(y, scale.reshape([scale.size]), bias.reshape([bias.size]))
    return [y, mean, 1 / f.sqrt(variance + epsilon)]


@imports("BatchNormalization", widen=False)
def batch_norm(
    *inputs: Tensor, node: Node, unbiased_variance: int = 0, **options: Any
) -> list[Tensor]:
    """In this domain the statistics are unbiased, whatever the attribute says."""
    results = batch_norm_by_outputs(*inputs, node=node, unbiased=True, **options)
    if node.outputs > 4 and not node.mode.evaluating and not (variance := results[4]).info.is_empty:
        count = inputs[0].size // variance.size
        results[4] = without_bias(variance.widened(), count).cast(variance.dtype)
    return results


@imports("LSTM")
def lstm(
    x: Tensor,
    weights: Tensor,
    biases: Tensor | None = None,
    state: Tensor | None = None,
    lengths: Tensor | None = None,
    *,
    output_full_sequence: int = 1,
) -> list[Tensor]:
    """Weights are [4, inputs + hidden, hidden], for the forget, input, cell and output gates."""
    hidden = weights.shape[-1]
    if x.rank != 3 or weights.shape != (4, x.shape[2] + hidden, hidden):
        raise ModelError(f"weights {weights.info} do not fit the input {x.info}")
    as_columns = lambda gates: f.concat([gates[gate] for gate in (1, 3, 0, 2)], -1)
    matrix = as_columns(weights)
    projected = x @ matrix[: x.shape[2]]
    if biases is not None:
        projected = projected + as_columns(biases.reshape((4, hidden)))
    shape = (2, x.shape[1], hidden)
    state = full(shape, 0, x.dtype) if state is None else state.reshape(shape)
    outputs, h, c = recur(lstm_cell(matrix[x.shape[2] :]), projected, [state[0], state[1]], lengths)
    return [outputs if output_full_sequence else h, c]


@imports("MultiConv", widen=False)
def multi_conv(
    *inputs: Tensor | None,
    node: Node,
    numConvs: int | None = None,
    planType: str = "",
    perConvReservedTiles: int = 0,
    cycleBackOff: float = 0.0,
    **geometry: Sequence[int],
) -> list[Tensor]:
    """Each convolution has three inputs, and takes its share of each list in turn."""
    lists = {name: iter(values) for name, values in geometry.items()}
    own_partials = [text.decode().lower() for text in annotation(node, "__partials_type", [])]
    results: list[Tensor] = []
    for index in range(numConvs or node.outputs):
        x, w, bias = (*inputs[3 * index : 3 * index + 3], None, None, None)[:3]
        if x is None or w is None:
            raise ModelError(f"convolution {index} must have at least two inputs")
        partials = (
            own_partials[index] if own_partials else node.mode.partials_of(node.proto.op_type)
        )
        if partials not in ("half", "float"):
            raise ModelError(f"Bad partialsType '{partials}': it must be half or float")
        with scope.changed(partials=partials if x.dtype in HALVES else ""):
            y = _convolve(x.widened(), w.widened(), lists)
        results.append(add_bias(y, None if bias is None else bias.widened()).cast(x.dtype))
    return results


def _convolve(x: Tensor, w: Tensor, lists: dict[str, Iterator[int]]) -> Tensor:
    rank = len(spatial_axes(x))
    share = lambda name, count: list(islice(lists.get(name, ()), count))
    steps = {name: share(name, rank) for name in ("strides", "dilations")}
    window = filter_window(x, w, pads=share("pads", 2 * rank), **steps)
    filters = split_groups(w, 0, x.shape[1] // max(w.shape[1], 1))
    y = correlate(x, filters, window, share("inDilations", rank))
    border = share("outPads", 2 * rank) or [0] * (2 * rank)
    return f.pad(y, (0, 0, *border[:rank]), (0, 0, *border[rank:]))


@imports("ShapedDropout")
def shaped_dropout(
    x: Tensor, *, node: Node, shape: Sequence[int], ratio: float = 0.5, training: bool | None = None
) -> Tensor:
    """Unless `training` says otherwise, it drops elements in a session that keeps state."""
    if not 0 <= ratio < 1:
        raise ModelError(f"ratio value {ratio:g} is not valid: it must be in the interval [0,1)")
    if not fits((1,) * (x.rank - len(shape)) + tuple(shape), x.shape):
        raise ModelError(
            "ShapedDropout: incompatible input tensor and dropout shape. "
            f"{list(shape)} does not broadcast to {x.info}"
        )
    training = node.mode.stateful if training is None else training
    return drop(x, ratio, node=node, training=training, mask_shape=tuple(shape))[0]


@imports("NormalizeImage", widen=False)
def normalize_image(
    image: Tensor, offsets: Tensor, scales: Tensor, *, scale: float = 1.0
) -> Tensor:
    if image.shape[-1:] != (3,) or offsets.size != 3 or scales.size != 3:
        raise ModelError(
            f"it needs three channels, offsets and scales, but the image is {image.info}"
        )
    dtype = image.dtype if image.dtype in FLOATS else FLOAT16
    wide = image.cast(dtype).widened()
    shift, gain = (x.cast(wide.dtype).reshape([3]) for x in (offsets, scales))
    zeros = (0,) * image.rank
    return f.stop_gradient(f.pad((wide * scale - shift) * gain, zeros, (*zeros[1:], 1)).cast(dtype))
