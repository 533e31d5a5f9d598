"""Features of token sequences."""

from collections.abc import Sequence

import numpy as np

from ...dialects.functions import concat, minimum, scatter, take
from ...dialects.tensor import Tensor, constant, full, iota
from ...support import dims
from ...support.dtypes import FLOAT32, INT64
from ..registry import Limits, imports
from .operands import require_choice


def _occurrences(rows: Tensor, grams: np.ndarray, skips: int) -> Tensor:
    """How often each row holds each n-gram, with up to `skips` tokens between its members."""
    tokens, length = rows.shape[1], grams.shape[1]
    distances = 1
    if length > 1:
        distances = dims.minimum(skips + 1, dims.maximum(tokens - 1, 0) // (length - 1))
    # The axes are the distance, the start and the member.
    places = iota(tokens)[:, None] + (iota(distances)[:, None, None] + 1) * iota(length)
    found = take(rows, places, 1)[..., None, :].equals(constant(grams)).min(-1)
    return (found & (places[..., -1:] < tokens)).cast(FLOAT32).sum((1, 2))


@imports("TfIdfVectorizer", limits=Limits({"pool_strings": ()}))
def count_ngrams(
    tokens: Tensor,
    *,
    mode: str,
    min_gram_length: int,
    max_gram_length: int,
    max_skip_count: int,
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    pool_int64s: Sequence[int] = (),
    weights: Sequence[float] = (),
) -> Tensor:
    require_choice("mode", mode, ("TF", "IDF", "TFIDF"))
    rows = tokens.cast(INT64) if tokens.rank == 2 else tokens.cast(INT64).reshape((1, tokens.size))
    parts: list[Tensor] = []
    for length, pool in enumerate(np.split(np.array(pool_int64s, INT64), ngram_counts[1:]), 1):
        counted = rows if min_gram_length <= length <= max_gram_length else rows[:, :0]
        parts.append(_occurrences(counted, pool.reshape(-1, length), max_skip_count))
    counts = concat(parts, 1)
    if mode == "IDF":
        counts = minimum(counts, 1)
    if mode != "TF" and weights:
        counts *= constant(weights, FLOAT32)
    empty = full((rows.shape[0], max(ngram_indexes) + 1), 0, FLOAT32)
    features = scatter(empty, constant([ngram_indexes], INT64), counts, 1, "add")
    return features if tokens.rank == 2 else features[0]
