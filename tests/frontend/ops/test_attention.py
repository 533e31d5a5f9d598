import numpy as np
import oracle
import pytest
from layers import like_reference, unit
from one_node import build, compute, sample

from benday.support.errors import InputError, ModelError

Q, K, V = unit(2, 6, 5, 4), unit(2, 3, 7, 4), unit(2, 3, 7, 3)


@pytest.mark.parametrize(
    "mask", [None, unit(5, 7), sample(2, 1, 5, 7, dtype="bool"), sample(6, 5, 4, dtype="bool")]
)
@pytest.mark.parametrize(
    "settings",
    [{}, {"is_causal": 1, "softcap": 0.7}, {"left_window_size": 1, "right_window_size": 2}],
)
def test_attention_with_shared_heads(mask, settings):
    like_reference("Attention", Q, K, V, mask, scale=0.6, **settings)


def test_a_query_that_sees_nothing_has_zero_output_and_gradient():
    mask = np.ones((5, 7), bool)
    mask[1] = False
    model, feed = build("Attention", Q, K, V, mask)
    (y,) = oracle.run(model, feed)
    gradients = oracle.gradients(model, feed, [np.ones_like(y)])
    assert not y[:, :, 1].any() and not gradients["x0"][:, :, 1].any()
    assert all(np.isfinite(gradient).all() for gradient in gradients.values())


def test_a_mask_does_not_hide_nan():
    q = Q.copy()
    q[0, 0, 0, 0] = np.nan
    assert np.isnan(compute("Attention", q, K, V, np.ones((5, 7), bool))[0, 0, 0]).all()


def test_an_empty_cache():
    past = K[:, :, :0], V[:, :, :0]
    like_reference("Attention", Q, K, V, None, *past, is_causal=1, outputs=3)


def test_heads_that_do_not_divide_are_refused():
    with pytest.raises(ModelError, match="5 heads cannot share"):
        compute("Attention", unit(2, 5, 5, 4), K, V)


@pytest.mark.parametrize("interleaved", [0, 1])
def test_partial_rotary_embedding(interleaved):
    tables, ids = (unit(9, 2), unit(9, 2, seed=1)), sample(2, 5, dtype="int64", low=0, high=8)
    settings = {"interleaved": interleaved, "rotary_embedding_dim": 4, "num_heads": 3}
    like_reference("RotaryEmbedding", unit(2, 5, 18), *tables, ids, **settings)


def test_a_position_past_the_table_is_refused():
    with pytest.raises(InputError, match="out of range"):
        compute("RotaryEmbedding", Q, unit(3, 2), unit(3, 2), np.full((2, 5), 3))


def test_linear_attention_with_shared_heads():
    inputs = unit(2, 5, 12), unit(2, 5, 6), unit(2, 5, 10), unit(2, 2, 3, 5)
    gates = -abs(unit(2, 5, 6, seed=1)), abs(unit(2, 5, 1))
    like_reference("LinearAttention", *inputs, *gates, q_num_heads=4, kv_num_heads=2, outputs=3)
