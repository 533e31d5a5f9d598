import numpy as np
import oracle
import pytest
from one_node import compute
from onnx import TensorProto, helper

from benday.support.dtypes import FLOATS

COUNT = 20_001


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_uniform_draws_fill_the_half_open_interval(dtype):
    found = compute("RandomUniformLike", np.zeros(COUNT, dtype))
    assert found.dtype == dtype
    counts, _ = np.histogram(found.astype("f8"), 4, (0, 1))
    assert found.max() < 1 and counts.sum() == COUNT
    np.testing.assert_allclose(counts / COUNT, 0.25, atol=0.015)


def test_uniform_bounds():
    found = compute("RandomUniform", shape=[3, COUNT], low=-2.0, high=5.0)
    np.testing.assert_allclose([found.min(), found.mean(), found.max()], [-2, 1.5, 5], atol=0.04)


def test_normal_draws_have_normal_quantiles():
    expected = 3 + 0.5 * np.array([-1.96, -0.6745, 0, 0.6745, 1.96])
    for found in (
        compute("RandomNormal", shape=[COUNT], mean=3.0, scale=0.5, dtype=TensorProto.DOUBLE),
        compute("RandomNormalLike", np.zeros(COUNT), mean=3.0, scale=0.5),
    ):
        assert found.dtype == np.float64
        quantiles = np.quantile(found, [0.025, 0.25, 0.5, 0.75, 0.975])
        np.testing.assert_allclose(quantiles, expected, atol=0.04)


def test_nodes_and_seeds_draw_differently():
    nodes = [helper.make_node("RandomUniform", [], [name], shape=[9]) for name in "ab"]
    first, second = oracle.run(oracle.make_model(nodes, {}, ["a", "b"]), {})
    assert (first != second).all()
    first, second = (compute("RandomUniform", shape=[9], seed=seed) for seed in (1.0, 1.5))
    assert (first != second).all()


def test_bernoulli_rates():
    chances = np.repeat(np.array([[0], [0.3], [1]], "f4"), COUNT, 1)
    never, sometimes, always = compute("Bernoulli", chances, dtype=TensorProto.BOOL).mean(1)
    assert (never, always) == (0, 1) and abs(sometimes - 0.3) < 0.015


def test_multinomial_follows_the_softmax_of_its_input():
    chances = np.array([[0.1, 0, 0.6, 0.3, 0], [0, 0, 0, 0.5, 0.5]], "f4")
    with np.errstate(divide="ignore"):
        found = compute("Multinomial", np.log(chances) + 200, sample_size=COUNT)
    rates = np.array([np.bincount(row, minlength=5) for row in found]) / COUNT
    assert found.dtype == np.int32 and not rates[chances == 0].any()
    np.testing.assert_allclose(rates, chances, atol=0.015)
