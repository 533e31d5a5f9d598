import numpy as np
import oracle
import pytest
from contrib import Weight, agrees, as_written, assert_near, node
from one_node import sample

import benday


def values(*shape, seed=0):
    return sample(*shape, low=-1, high=1, seed=seed)


def ints(*numbers):
    return np.array(numbers, "i4")


MASKS = {
    "none": None,
    "lengths": ints(5, 3),
    "ends and starts": ints(5, 4, 1, 2),
    "with offsets": ints(5, 3, 0, 5, 8, 0, 5, 8),
    "of keys": ints([1, 1, 0, 1, 1], [0, 0, 1, 1, 0]),
    "of pairs": (values(2, 5, 5) > -0.5).astype("i4"),
}


@pytest.mark.parametrize("mask", MASKS)
def test_attention_with_each_kind_of_mask(mask):
    inputs = values(2, 5, 7), values(7, 36), values(36), MASKS[mask]
    agrees("Attention", *inputs, num_heads=3)


def test_attention_with_narrower_values_and_a_bias():
    inputs = values(2, 5, 7), values(7, 30), values(30), None, None, values(1, 3, 5, 5)
    agrees("Attention", *inputs, num_heads=3, qkv_hidden_sizes=[12, 12, 6], scale=0.3)


def test_causal_attention_with_a_past():
    inputs = values(2, 5, 7), values(7, 36), values(36), None, values(2, 2, 3, 17, 4)
    agrees("Attention", *inputs, num_heads=3, unidirectional=1, outputs=2)


def test_quantised_attention():
    x, weights = sample(2, 5, 7, dtype="u1", high=255), sample(7, 36, dtype="i1", low=-60, high=60)
    scales = Weight(np.float32(0.01)), Weight(sample(36, low=1, high=2) / 100)
    zeros = Weight(np.uint8(120)), Weight(np.zeros(36, "i1"))
    agrees("QAttention", x, weights, values(36), *scales, MASKS["lengths"], *zeros, num_heads=3)


@pytest.mark.parametrize("mask", ["none", "lengths", "of keys", "of pairs"])
def test_multi_head_attention(mask):
    parts = values(2, 5, 12), values(2, 5, 12, seed=1), values(2, 5, 6)
    agrees("MultiHeadAttention", *parts, values(30), MASKS[mask], values(2, 1, 5, 5), num_heads=3)


def test_cross_attention_to_keys_that_are_split_already():
    parts = values(2, 3, 12), values(2, 3, 19, 4), values(2, 3, 19, 4, seed=1)
    agrees("MultiHeadAttention", *parts, values(36), num_heads=3)


def test_multi_head_attention_with_a_past():
    parts = (values(2, 3, 12, seed=n) for n in range(3))
    past = (values(2, 3, 17, 4, seed=n) for n in range(2))
    agrees(
        "MultiHeadAttention",
        *parts,
        None,
        None,
        None,
        *past,
        num_heads=3,
        unidirectional=1,
        outputs=3,
    )


def turns(pairs):
    angles = np.outer(np.arange(40), 100.0 ** -np.linspace(0, 1, pairs)).astype("f4")
    return Weight(np.cos(angles)), Weight(np.sin(angles))


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize(
    ("shape", "positions", "settings"),
    [
        ((2, 3, 24), [[0, 1, 2], [9, 5, 30]], {}),
        ((2, 5, 3, 8), [7], {}),
        ((2, 3, 24), [7], {"num_heads": 2, "rotary_embedding_dim": 8}),
    ],
)
def test_rotary_embedding(shape, positions, settings, interleaved):
    inputs = values(*shape), np.array(positions), *turns(4)
    agrees("RotaryEmbedding", *inputs, interleaved=interleaved, **settings)


def grouped(batch, count, room, lengths, total, *extra, packed=False, **settings):
    q, k, v = (values(batch, count, 16 * n, seed=i) for i, n in enumerate((6, 2, 2)))
    parts = (np.concatenate([q, k, v], 2), None, None) if packed else (q, k, v)
    past = (values(batch, 2, room, 16, seed=n) for n in range(2))
    inputs = *parts, *past, ints(*lengths) - 1, np.array(total, "i4"), *extra
    return node("GroupQueryAttention", *inputs, num_heads=6, kv_num_heads=2, outputs=3, **settings)


STEPS = {
    "a prompt": (2, 19, 0, [19, 19], 19),
    "a padded prompt": (2, 19, 0, [19, 11], 19),
    "a token": (2, 1, 19, [20, 20], 20),
    "a token after padding": (2, 1, 19, [20, 12], 20),
    "several tokens": (1, 3, 19, [22], 22),
    "a prompt into spare room": (2, 5, 23, [5, 3], 5),
    "a token into spare room": (2, 1, 23, [6, 4], 23),
}


def assert_same_where_real(model, feed):
    lengths = feed["x5"] + 1
    for found, expected in zip(oracle.run(model, feed), as_written(model, feed), strict=True):
        assert found.shape == expected.shape and np.isfinite(found).all()
        for row, length in enumerate(lengths):
            assert_near(found[row, ..., :length, :], expected[row, ..., :length, :])


@pytest.mark.parametrize("step", STEPS)
def test_group_query_attention(step):
    assert_same_where_real(*grouped(*STEPS[step], *turns(8), do_rotary=1, local_window_size=7))


@pytest.mark.parametrize(
    ("extra", "settings"),
    [
        ((), {"packed": True, "softcap": 0.7, "scale": 0.9}),
        ((), {"smooth_softmax": 1}),
        ((None, None, None, values(1, 6, 1, 20), values(6)), {}),
        ((*turns(8), np.array([[31], [4]])), {"do_rotary": 1, "rotary_interleaved": 1}),
    ],
)
def test_options_of_group_query_attention(extra, settings):
    assert_same_where_real(*grouped(*STEPS["a token after padding"], *extra, **settings))


def test_a_length_past_the_cache_is_an_error():
    model, feed = grouped(1, 1, 19, [25], 20)
    with pytest.raises(benday.InputError, match="seqlens_k does not fit"):
        benday.InferenceSession(model).run(None, feed)


def test_a_quantised_cache_is_refused_when_the_session_is_made():
    model, _ = grouped(*STEPS["a token"], *[None] * 5, values(1))
    with pytest.raises(benday.UnsupportedError, match=r"GroupQueryAttention .* with input 12"):
        benday.InferenceSession(model)
