"""The attention of exported language models: rotary positions, grouped heads and a cache."""

import math

from ...dialects import functions as f
from ...dialects.tensor import Tensor, constant, full, iota, where
from ...support.dims import maximum
from ...support.dtypes import INT64
from ..ops import attention as standard
from ..ops.attention import join_heads, mix_values, similarities, split_heads
from ..ops.operands import aligned, read_size
from ..registry import Limits
from .attention import split_features
from .domain import imports


@imports("RotaryEmbedding", limits=Limits({"is_packed_batching": [0]}))
def rotary_embedding(
    x: Tensor,
    positions: Tensor,
    cosines: Tensor,
    sines: Tensor,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
    is_packed_batching: int = 0,
) -> Tensor:
    """A lone position is that of the first token. `scale` has no effect in ONNX Runtime either."""
    if positions.rank < 2:
        positions = (positions.reshape(()) + iota(x.shape[-2]))[None]
    f.check(positions >= 0, "a position is negative")
    heads = num_heads or x.shape[-1] // (2 * cosines.shape[1])
    options = {"interleaved": interleaved, "num_heads": heads}
    width = rotary_embedding_dim or 2 * cosines.shape[1]
    return standard.rotary_embedding(
        x, cosines, sines, positions, rotary_embedding_dim=width, **options
    )


def _written_at(starts: Tensor, past: Tensor, new: Tensor, total: int) -> Tensor:
    """The past up to each sequence's start, the new rows, and then zeros."""
    size = maximum(past.shape[2], total)
    rows = iota(size)[:, None] - starts
    old = f.pad(past, [0] * 4, [0, 0, size - past.shape[2], 0])
    return where(rows < 0, old, where(rows < new.shape[2], f.gather(new, rows, 2), 0))


def _softmax_with_sink(scores: Tensor, sink: Tensor) -> Tensor:
    """Each head has one more score, which takes a share of the weight and has no value."""
    column = aligned(sink, 1, 4).broadcast((*scores.shape[:3], 1))
    return f.softmax(f.concat([column, scores], 3), -1)[..., 1:]


_NEWER_OPTIONS = {
    **dict.fromkeys(("qk_output", "sliding_window_cache"), (0,)),
    **dict.fromkeys(("k_quant_type", "v_quant_type"), ("NONE",)),
}


@imports("GroupQueryAttention", limits=Limits(_NEWER_OPTIONS, inputs=12))
def group_query_attention(
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    last_tokens: Tensor,
    total_length: Tensor,
    cosines: Tensor | None = None,
    sines: Tensor | None = None,
    positions: Tensor | None = None,
    attention_bias: Tensor | None = None,
    sink: Tensor | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    local_window_size: int = -1,
    softcap: float = 0.0,
    smooth_softmax: int = -1,
    causal: int = 1,
    **_: object,
) -> list[Tensor]:
    """The shape of the past is only its room. `last_tokens` says how far each sequence has come."""
    heads = num_heads, kv_num_heads, kv_num_heads
    if key is None or value is None:
        query, key, value = split_features(query, [n * query.shape[2] // sum(heads) for n in heads])
    q, k, v = map(split_heads, (query, key, value), heads)
    batch, count, total = q.shape[0], q.shape[2], read_size(total_length)
    pasts = [new[:, :, :0] if old is None else old for old, new in ((past_key, k), (past_value, v))]
    room, is_prompt = pasts[0].shape[2], constant(total).equals(count)
    lengths = last_tokens.cast(INT64).reshape((batch, 1, 1, 1)) + 1
    starts = where(is_prompt, 0, lengths - count)
    fits = (lengths > 0) & (lengths <= total) & (starts >= 0) & (starts <= room)
    f.check(fits, "seqlens_k does not fit the past and total_sequence_length")
    queries = starts + iota(count)[:, None]

    if do_rotary and cosines is not None and sines is not None:
        at = queries.reshape((batch, count))
        if positions is not None:
            at = where(is_prompt, positions[:1, :1] + at, positions)
        q, k = (
            rotary_embedding(x, at, cosines, sines, interleaved=rotary_interleaved) for x in (q, k)
        )

    # Without padding the new rows go at the end, and a cache that is fed back grows in place.
    if total == room + count and starts.equals(room).min().known():
        k, v = (f.concat(pair, 2) for pair in zip(pasts, (k, v), strict=True))
    else:
        k, v = (_written_at(starts, *pair, total) for pair in zip(pasts, (k, v), strict=True))

    scores, keys = similarities(q, k, scale or None), iota(k.shape[2])
    if softcap > 0:
        scores = f.tanh(scores / softcap) * softcap
    hidden = (keys >= lengths) | (keys > queries) if causal else keys >= lengths
    if local_window_size > 0:
        # Padding keeps sight of the last real token, so that its weights are not NaN.
        hidden |= keys < f.minimum(queries - local_window_size + 1, lengths - 1)
    bias = constant(0, q.dtype)
    if attention_bias is not None:
        bias = f.pad(attention_bias, [0] * 4, [0, 0, 0, keys.size - attention_bias.shape[3]])
    scores = scores + where(hidden, -math.inf, bias).broadcast(scores.shape)
    if sink is None and smooth_softmax == 1:
        sink = full([num_heads], 0, q.dtype)
    weights = f.softmax(scores, -1) if sink is None else _softmax_with_sink(scores, sink)
    return [join_heads(mix_values(weights, v)), k, v]
