"""Attention as ONNX Runtime's transformers optimiser writes it, with its several kinds of mask."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

from ...dialects import functions as f
from ...dialects.tensor import Tensor, constant, iota, where
from ...support.dims import same
from ...support.dtypes import INT64
from ...support.errors import ModelError
from ..ops.attention import join_heads, mix_values, similarities, split_heads
from ..ops.operands import aligned
from ..registry import Limits
from .domain import biased, imports
from .eight_bit import matmul_integer_to_float

_UNSHARED = {"past_present_share_buffer": [0], "do_rotary": [0]}


def split_features(x: Tensor, widths: Sequence[int]) -> list[Tensor]:
    if sum(widths) != x.shape[-1]:
        raise ModelError(f"{x.info} cannot be cut into parts of the widths {list(widths)}")
    return [x[..., start:end] for start, end in pairwise(accumulate(widths, initial=0))]


def _kept_keys(mask: Tensor, batch: int, count: int) -> Tensor:
    """A mask has a flag for each key, or else each sequence's end, and then maybe its start."""
    if mask.rank == 2:
        return constant(True) if same(mask.shape[1], 1) else (mask > 0)[:, None, None]
    if mask.rank == 3:
        return (mask > 0)[:, None]
    if mask.rank != 1 or mask.size not in (batch, 2 * batch, 3 * batch + 2):
        raise ModelError(f"{mask.info} is no mask for a batch of {batch}")
    keys, bounds = iota(count), aligned(mask.cast(INT64), 0, 4)
    if mask.size == batch or mask.size != 2 * batch:
        return keys < bounds[:batch]
    return (keys < bounds[:batch]) & (keys >= bounds[batch:])


def _attend(
    parts: Sequence[Tensor],
    past: Sequence[Tensor | None],
    mask: Tensor | None,
    bias: Tensor | None,
    *,
    num_heads: int,
    scale: float = 0.0,
    unidirectional: int = 0,
    mask_filter_value: float = -10000.0,
) -> list[Tensor]:
    """The result, all keys, all values and the scores, from the queries, keys and values."""
    q, k, v = (split_heads(x, num_heads) for x in parts)
    queries = iota(q.shape[2])[:, None]
    if past[0] is not None and past[1] is not None:
        k, v = f.concat([past[0], k], 2), f.concat([past[1], v], 2)
        queries = queries + past[0].shape[2]
    elif past[0] is not past[1]:
        raise ModelError("past_key and past_value must be given together")
    if mask is not None:
        kept = _kept_keys(mask, q.shape[0], k.shape[2])
        bias = biased(where(kept, constant(0, q.dtype), mask_filter_value), bias)
    if unidirectional:
        visible = constant(0, q.dtype) if bias is None else bias
        bias = where(iota(k.shape[2]) > queries, -math.inf, visible)
    scores = similarities(q, k, scale or None)
    scores = scores if bias is None else scores + bias.broadcast(scores.shape)
    return [join_heads(mix_values(f.softmax(scores, -1), v)), k, v, scores]


@imports("MultiHeadAttention", limits=Limits({}, inputs=8))
def multi_head_attention(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    **options: Any,
) -> list[Tensor]:
    if key is None or value is None:
        raise ModelError("its queries, keys and values must be three inputs, and not packed")
    parts = [query, key, value]
    if bias is not None and key.rank == 4:  # Keys that are split into heads have had their bias.
        parts[0] = query + bias[: query.shape[2]]
    elif bias is not None:
        parts = list(map(biased, parts, split_features(bias, [x.shape[2] for x in parts])))
    return _attend(parts, [past_key, past_value], mask, attention_bias, **options)


def _attend_projected(
    projected: Tensor,
    mask: Tensor | None,
    past: Tensor | None,
    bias: Tensor | None,
    *,
    qkv_hidden_sizes: Sequence[int] = (),
    past_present_share_buffer: int = 0,
    do_rotary: int = 0,
    rotary_embedding_dim: int = 0,
    **options: Any,
) -> list[Tensor]:
    parts = split_features(projected, qkv_hidden_sizes or [projected.shape[2] // 3] * 3)
    pasts = [None, None] if past is None else [past[0], past[1]]
    y, k, v, _ = _attend(parts, pasts, mask, bias, **options)
    return [y, f.stack([k, v])] if same(k.shape, v.shape) else [y]


@imports("Attention", limits=Limits(_UNSHARED, inputs=6))
def attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    **options: Any,
) -> list[Tensor]:
    return _attend_projected(biased(x @ weights, bias), mask, past, attention_bias, **options)


@imports("QAttention", limits=Limits(_UNSHARED))
def quantized_attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    weight_scale: Tensor,
    mask: Tensor | None = None,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    past: Tensor | None = None,
    **options: Any,
) -> list[Tensor]:
    projected = matmul_integer_to_float(
        x, weights, x_scale, weight_scale, x_zero, weight_zero, bias
    )
    return _attend_projected(projected, mask, past, None, **options)
