"""Attention and its relatives. Within a rule, sequences are [batch, heads, length, width]."""

import math

from ...dialects import functions as f
from ...dialects.control_flow import for_loop
from ...dialects.tensor import Tensor, constant, contract, full, iota, where
from ...support.dtypes import BOOL, FLOAT64, DType
from ...support.errors import ModelError
from ..node import Node, Subgraph
from ..registry import imports
from .convolution import split_groups
from .operands import aligned, checked_indices, element_type, require_choice
from .resize import repeat_each


def split_heads(x: Tensor, heads: int | None) -> Tensor:
    """[batch, length, heads * width] with the heads apart. At rank 4 they already are."""
    if x.rank == 4:
        return x
    if x.rank != 3 or not heads:
        raise ModelError(f"{x.info} must have rank 4, or rank 3 and a given number of heads")
    return split_groups(x, 2, heads).swap_axes(1, 2)


def join_heads(x: Tensor) -> Tensor:
    batch, heads, length, width = x.shape
    return x.swap_axes(1, 2).reshape((batch, length, heads * width))


def share_heads(x: Tensor, heads: int) -> Tensor:
    """Each head repeated for the neighbouring heads that share it."""
    if heads % x.shape[1]:
        raise ModelError(f"{heads} heads cannot share the {x.shape[1]} heads of {x.info}")
    return repeat_each(x, 1, heads // x.shape[1])


def similarities(q: Tensor, k: Tensor, scale: float | None) -> Tensor:
    products = q.widened() @ share_heads(k.widened(), q.shape[1]).swap_axes(2, 3)
    return products * (1 / math.sqrt(q.shape[3]) if scale is None else scale)


def mix_values(weights: Tensor, v: Tensor) -> Tensor:
    v = share_heads(v.widened(), weights.shape[1])
    return weights.cast(v.dtype) @ v


def mask_bias(mask: Tensor, keys: int, dtype: DType) -> Tensor:
    """What a mask adds to the scores. Keys past its end are hidden."""
    bias = where(mask, constant(0, dtype), -math.inf) if mask.dtype == BOOL else mask.cast(dtype)
    bias = bias.reshape((1,) * (4 - bias.rank) + bias.shape)
    if bias.shape[3] > keys:
        raise ModelError(f"the mask {mask.info} is longer than the {keys} keys")
    return f.pad(bias, [0] * 4, [0, 0, 0, keys - bias.shape[3]], -math.inf)


@imports("Attention", since=23, widen=False)
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    key_counts: Tensor | None = None,
    *,
    q_num_heads: int | None = None,
    kv_num_heads: int | None = None,
    scale: float | None = None,
    softcap: float = 0.0,
    is_causal: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
    softmax_precision: int | None = None,
    qk_matmul_output_mode: int = 0,
    node: Node,
) -> list[Tensor]:
    q = split_heads(query, q_num_heads)
    k, v = split_heads(key, kv_num_heads), split_heads(value, kv_num_heads)
    queries = iota(q.shape[2]).unsqueeze(1)
    if past_key is not None and past_value is not None:
        k, v = f.concat([past_key, k], 2), f.concat([past_value, v], 2)
        queries = queries + past_key.shape[2]
    elif past_key is not None or past_value is not None:
        raise ModelError("past_key and past_value must be given together")
    elif key_counts is not None:
        queries = queries + aligned(key_counts, 0, 4) - q.shape[2]

    scores = similarities(q, k, scale)
    capped = f.tanh(scores / softcap) * softcap if softcap > 0 else scores
    keys = iota(k.shape[2])
    hidden = [keys >= aligned(key_counts, 0, 4)] if key_counts is not None else []
    if is_causal or right_window_size >= 0:
        hidden.append(keys - queries > (0 if is_causal else right_window_size))
    if left_window_size >= 0:
        hidden.append(queries - keys > left_window_size)
    bias = constant(0, scores.dtype) if mask is None else mask_bias(mask, keys.size, scores.dtype)
    for condition in hidden:
        bias = where(condition, -math.inf, bias)

    # A query that sees no key gives zeros. It is found from the bias, so that NaN scores stay NaN.
    blind = constant(False)
    if mask is not None or key_counts is not None or left_window_size >= 0:
        blind = bias.equals(-math.inf).min(-1, keepdims=True)
    unless_blind = lambda x: x if blind.splat is False else where(blind, 0, x)
    logits = capped if bias.splat == 0 else capped + unless_blind(bias).broadcast(scores.shape)
    if softmax_precision and element_type(softmax_precision) == FLOAT64:
        logits = logits.cast(FLOAT64)
    weights = f.softmax(logits, -1)
    y = unless_blind(mix_values(weights, v)).cast(q.dtype)
    outputs = [join_heads(y) if query.rank == 3 else y, k, v]
    if node.outputs > 3:
        stages = scores, capped, capped + bias, unless_blind(weights)
        outputs.append(stages[qk_matmul_output_mode].cast(q.dtype))
    return outputs


@imports("FlexAttention", domain="ai.onnx.preview", widen=False)
def flex_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    scale: float | None = None,
    softmax_precision: int | None = None,
    score_mod: Subgraph | None = None,
    prob_mod: Subgraph | None = None,
) -> Tensor:
    scores = similarities(q, k, scale)
    precision = element_type(softmax_precision) if softmax_precision else scores.dtype
    scores = scores.cast(precision)
    weights = f.softmax(score_mod(scores)[0] if score_mod else scores, -1)
    return mix_values(prob_mod(weights)[0] if prob_mod else weights, v).cast(q.dtype)


@imports("LinearAttention", since=27, widen=False)
def linear_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    past_state: Tensor | None = None,
    decay: Tensor | None = None,
    beta: Tensor | None = None,
    *,
    q_num_heads: int,
    kv_num_heads: int,
    v_num_heads: int = 0,
    update_rule: str = "gated_delta",
    scale: float = 0.0,
    chunk_size: int = 64,
    node: Node,
) -> list[Tensor]:
    """Each head keeps a [key width, value width] matrix, which every token writes and reads."""
    require_choice("update_rule", update_rule, ("linear", "gated", "delta", "gated_delta"))
    for name, given, word in ("decay", decay, "gated"), ("beta", beta, "delta"):
        if (given is None) == (word in update_rule):
            need = "needs" if given is None else "does not take"
            raise ModelError(f'update_rule "{update_rule}" {need} {name}')
    heads = v_num_heads or kv_num_heads
    q = share_heads(split_heads(query.widened(), q_num_heads), max(heads, q_num_heads))
    k = share_heads(split_heads(key.widened(), kv_num_heads), heads)
    v = split_heads(value.widened(), heads)
    batch, _, length, width = k.shape
    sequences = {"q": split_groups(q, 1, heads).swap_axes(2, 3), "k": k, "v": v}
    if decay is not None:
        sequences["retention"] = f.exp(split_heads(decay.widened(), heads))
    if beta is not None:
        sequences["rate"] = split_heads(beta.widened(), beta.shape[2])

    def step(state: Tensor, *rows: Tensor) -> list[Tensor]:
        token = dict(zip(sequences, rows, strict=True))
        update, address = token["v"], token["k"].unsqueeze(-1)
        if decay is not None:
            state = state * token["retention"].unsqueeze(-1)
        if beta is not None:
            update = token["rate"] * (update - (state * address).sum(2))
        state = state + address * update.unsqueeze(2)
        read = contract("bhgk,bhkv->bhgv", token["q"], state)
        return [state, read, state] if node.outputs > 2 else [state, read]

    shape = (batch, heads, width, v.shape[3])
    start = full(shape, 0, query.dtype) if past_state is None else past_state
    by_token = [x.move_axis(2, 0) for x in sequences.values()]
    last, reads, *states = for_loop(length, [start.cast(k.dtype)], by_token, step)
    y = reads.swap_axes(0, 1).reshape((batch, length, q.shape[1] * v.shape[3]))
    y = y * (scale or 1 / math.sqrt(width))
    kept = [last, *(history.swap_axes(0, 1) for history in states)]
    return [y.cast(query.dtype), *(state.cast(start.dtype) for state in kept)]


@imports("RotaryEmbedding", since=23)
def rotary_embedding(
    x: Tensor,
    cosines: Tensor,
    sines: Tensor,
    position_ids: Tensor | None = None,
    *,
    interleaved: int = 0,
    num_heads: int | None = None,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    """Turn pairs of features, which are neighbours or lie half the rotated width apart."""
    features = split_heads(x, num_heads)
    width = rotary_embedding_dim or features.shape[3]
    if position_ids is not None:
        rows = checked_indices(position_ids, cosines.shape[0], cosines)
        cosines, sines = f.take(cosines, rows, 0), f.take(sines, rows, 0)
    if 2 * cosines.shape[-1] != width:
        raise ModelError(
            f"turning {width} features takes {width / 2:g} angles, not {cosines.shape[-1]}"
        )
    axis, pairing = (-1, (width // 2, 2)) if interleaved else (-2, (2, width // 2))
    pairs = features[..., :width].reshape((*features.shape[:3], *pairing))
    cosines, sines = (table.unsqueeze(-3).unsqueeze(axis) for table in (cosines, sines))
    signs = aligned(constant([-1, 1], x.dtype), axis, 0)
    turned = pairs * cosines + pairs.flip(axis) * (sines * signs)
    y = f.concat([turned.reshape((*features.shape[:3], width)), features[..., width:]], 3)
    return join_heads(y) if x.rank == 3 else y
