"""The inline maths functions and conversions, against NumPy and SciPy in float64."""

import numpy as np
import pytest
from compiling import call
from scipy import special

from benday.dialects.tensor import contract, elementwise, full
from benday.support.dtypes import HALVES, INTEGERS

FUNCTIONS = {
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "tanh": np.tanh,
    "sin": np.sin,
    "cos": np.cos,
    "erf": special.erf,
    "sigmoid": special.expit,
}


def test_relative_error_is_below_a_millionth(target):
    random = np.random.default_rng(0)
    everywhere = random.integers(0, 2**32, 200_001, dtype="u4").view("f4")
    special_values = [0, -0.0, 1, -1, np.inf, -np.inf, np.nan, 88.72, 88.73, -87.3, -103, 1e-45]
    x = np.concatenate([everywhere, np.linspace(-12, 12, 200_000), special_values], dtype="f4")
    results = call(lambda x: [elementwise(name, x) for name in FUNCTIONS], {"x": x}, target=target)
    for (name, exact), y in zip(FUNCTIONS.items(), results, strict=True):
        with np.errstate(all="ignore"):
            expected = exact(x.astype("f8")).astype("f4")
        np.testing.assert_allclose(y, expected, rtol=1e-6, atol=3e-45, err_msg=name)


def test_sine_and_cosine_near_their_zeros(target):
    x = (np.arange(-700_000, 700_000, 3) * (np.pi / 2)).astype("f4")
    sin, cos = call(
        lambda x: [elementwise("sin", x), elementwise("cos", x)], {"x": x}, target=target
    )
    np.testing.assert_allclose(sin, np.sin(x.astype("f8")), rtol=1e-6)
    np.testing.assert_allclose(cos, np.cos(x.astype("f8")), rtol=1e-6)


def test_saturating_functions_reach_exactly_one(target):
    x = np.array([4.2, 9.5, 20, 1e30, np.inf], "f4")
    erf, tanh = call(
        lambda x: [elementwise("erf", -x), elementwise("tanh", x + 5.5)], {"x": x}, target=target
    )
    assert (erf == -1).all() and (tanh == 1).all()


@pytest.mark.parametrize("half", HALVES, ids=str)
def test_half_conversions_are_exact(half, target):
    every = np.arange(2**16, dtype="u2").view(half)
    with np.errstate(all="ignore"):
        wide = every.astype("f4")
        ties = (wide[:-1] / 2 + wide[1:] / 2).astype("f4")
        x = np.concatenate(
            [ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), [65520, 1e9]], dtype="f4"
        )
        expected = x.astype(half).astype("f4")
        widened, narrowed = call(
            lambda a, b: [a.cast("f4"), b.cast(half)], {"a": every, "b": x}, target=target
        )
        np.testing.assert_array_equal(widened, wide)
        np.testing.assert_array_equal(narrowed.astype("f4"), expected)


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integer_division_never_traps(dtype):
    least = np.iinfo(dtype).min
    a, b = np.array([7, least, 7, 9], dtype), np.array([0, -1, 2, 3]).astype(dtype)
    quotient, remainder = call(lambda a, b: [a / b, a % b], {"a": a, "b": b})
    assert quotient.tolist() == [0, least, 3, 3] and remainder.tolist() == [0, 0, 1, 0]


def test_a_long_sum_keeps_its_precision():
    x = np.full((3_000_017, 2), 0.1, "f4")
    columns, whole = call(lambda x: [x.sum(0), x.sum()], {"x": x}, tiles=2)
    np.testing.assert_allclose([*columns, whole / 2], x[:, 0].sum(dtype="f8"), rtol=5e-5)


def test_a_short_sum_of_one_constant():
    (y,) = call(lambda x: x + full((3, 2000), 0.5, "f4").sum(0), {"x": np.zeros(2000, "f4")})
    assert (y == 1.5).all()


def test_a_deep_product_is_shared_as_partial_sums(kernels):
    random = np.random.default_rng(0)
    a, b = (random.normal(size=(6, 701, n)).astype("f4") for n in (5, 19))
    (y,) = call(lambda a, b: contract("bmk,bmn->kn", a, b), {"a": a, "b": b}, tiles=3)
    np.testing.assert_allclose(y, np.einsum("bmk,bmn->kn", a, b, dtype="f8"), rtol=1e-4, atol=1e-3)
    assert kernels[0].schedule.parts == (3, 1, 1)
