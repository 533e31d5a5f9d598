"""Layer normalisation, fused with the sum or the look-ups before it."""

from ...dialects import functions as f
from ...dialects.tensor import Tensor, full, iota
from ...support.dtypes import INT32
from .. import registry
from ..node import Node
from ..ops.normalization import layer_norm, rms_norm
from .domain import biased, imports


def _inverse_root_mean_square(x: Tensor, axis: int, epsilon: float) -> Tensor:
    wide = x.widened()
    return 1 / f.sqrt((wide * wide).mean(range(x.axis(axis), x.rank), keepdims=True) + epsilon)


# ONNX Runtime writes this one into the standard domain, which does not define it.
@registry.imports("SimplifiedLayerNormalization", widen=False)
def simplified_layer_norm(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> list[Tensor]:
    y = rms_norm(x, scale, axis=axis, epsilon=epsilon)
    return [y, _inverse_root_mean_square(x, axis, epsilon)]


@imports("SkipLayerNormalization", widen=False)
def skip_layer_norm(
    x: Tensor,
    skip: Tensor,
    scale: Tensor,
    shift: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    node: Node,
    epsilon: float = 1e-12,
) -> list[Tensor]:
    total = _sum(x, skip, bias)
    return [*layer_norm(total, scale, shift, node=node, epsilon=epsilon), total]


@imports("SkipSimplifiedLayerNormalization", widen=False)
def skip_rms_norm(
    x: Tensor, skip: Tensor, scale: Tensor, bias: Tensor | None = None, *, epsilon: float = 1e-12
) -> list[Tensor]:
    total = _sum(x, skip, bias)
    y, inverse = simplified_layer_norm(total, scale, epsilon=epsilon)
    return [y, f.zeros_like(inverse), inverse, total]


def _sum(x: Tensor, skip: Tensor, bias: Tensor | None) -> Tensor:
    """The bias goes first, so that it joins the product that it was taken from."""
    total = biased(x.widened(), None if bias is None else bias.widened())
    return (total + skip.widened().broadcast(x.shape)).cast(x.dtype)


def _look_up(table: Tensor, ids: Tensor) -> Tensor:
    f.check((ids >= 0) & (ids < table.shape[0]), f"an index is out of range for {table.info}")
    return f.take(table, ids, 0)


@imports("EmbedLayerNormalization")
def embed_layer_norm(
    ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    positions: Tensor,
    segments: Tensor | None,
    scale: Tensor,
    shift: Tensor,
    mask: Tensor | None = None,
    position_ids: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 0,
) -> list[Tensor]:
    """The result, the length of each sequence, and the sum of the embeddings."""
    position_ids = iota(ids.shape[1]) if position_ids is None else position_ids
    total = _look_up(words, ids) + _look_up(positions, position_ids)
    if segments is not None and segment_ids is not None:
        total = total + _look_up(segments, segment_ids)
    lengths = full(ids.shape[:1], 0, INT32) if mask is None else mask.equals(1).cast(INT32).sum(1)
    return [f.normalize(total, -1, epsilon) * scale + shift, lengths, total]
