import numpy as np
import pytest
from one_node import assert_same, compute, matches_reference, matches_runtime, sample

from benday.support.errors import ModelError


@pytest.mark.parametrize(
    "left, right",
    [
        ((5,), (5,)),
        ((5,), (2, 5, 3)),
        ((2, 3, 5), (5,)),
        ((2, 1, 3, 5), (7, 5, 2)),
        ((3, 0), (0, 2)),
        ((0, 3, 5), (5, 2)),
    ],
)
@pytest.mark.parametrize("dtype", ["f8", "i4", "u8"])
def test_matmul_shapes(left, right, dtype):
    a, b = sample(*left, dtype=dtype), sample(*right, dtype=dtype)
    assert_same(compute("MatMul", a, b), a @ b)


@pytest.mark.parametrize("bias", [(), (7,), (3, 1), (3, 7)])
def test_gemm_broadcasts_its_bias(bias):
    a, b, c = (sample(*shape, dtype="f8") for shape in [(5, 3), (7, 5), bias])
    found = compute("Gemm", a, b, c, opset=6, broadcast=1, transA=1, transB=1, alpha=0.5, beta=-2.0)
    assert_same(found, 0.5 * a.T @ b.T - 2 * c)


def test_gemm_on_integers_and_without_its_bias():
    a, b, c = (sample(*shape, dtype="i4") for shape in [(3, 5), (5, 7), (7,)])
    assert_same(compute("Gemm", a, b, c, alpha=0.5), (0.5 * a @ b + c).astype("i4"))
    nan = np.full(7, np.nan)
    assert_same(compute("Gemm", a * 1.0, b * 1.0, nan, beta=0.0), 1.0 * a @ b)


@pytest.mark.parametrize(
    "equation, shapes",
    [
        ("ij->", [(3, 5)]),
        ("bA", [(3, 5)]),
        ("iji->ji", [(3, 5, 3)]),
        ("iii", [(3, 3, 3)]),
        ("i,j", [(3,), (5,)]),
        (",i->i", [(), (5,)]),
        ("ij,ij->ji", [(3, 5), (1, 5)]),
        ("ij,jk->ik", [(3, 1), (5, 2)]),
        ("ij,jk->ik", [(3, 0), (0, 2)]),
        ("abc,cd->da", [(2, 3, 5), (5, 7)]),
        ("b h q d, b h k d -> b h q k", [(2, 1, 3, 5), (2, 1, 7, 5)]),
        ("...ij,...jk", [(2, 1, 3, 5), (7, 5, 2)]),
        ("i...,i...->...", [(3, 2), (3,)]),
        ("ab,cd,bc,d->a", [(2, 3), (5, 7), (3, 5), (7,)]),
        ("bi,bi,bi->b", [(2, 3)] * 3),
    ],
)
def test_einsum(equation, shapes):
    operands = [sample(*shape, dtype="f8", seed=i) for i, shape in enumerate(shapes)]
    assert_same(compute("Einsum", *operands, equation=equation), np.einsum(equation, *operands))


@pytest.mark.parametrize("equation", ["ij,jk", "ijk", "i", "ij->k", "ij->ii", "ii", "i.j"])
def test_bad_equations(equation):
    with pytest.raises(ModelError, match="Einsum"):
        compute("Einsum", sample(3, 5), equation=equation)


@pytest.mark.parametrize("shape", [(1, 1), (7, 7), (2, 3, 4, 4), (0, 2, 2), (2, 0, 0)])
def test_determinants(shape):
    matches_reference("Det", sample(*shape, dtype="f8"))


def test_determinants_that_need_pivots_or_have_none():
    matches_runtime("Det", np.array([[[0, 1], [1, 0]], [[1, 2], [2, 4]], [[0, 0], [0, 0]]], "f4"))


@pytest.mark.parametrize("transposed", [0, 1])
def test_grouped_matmul(transposed):
    x, weights, bias = (sample(*shape, dtype="f8") for shape in [(7, 5), (3, 5, 5), (3, 5)])
    groups = sample(7, 2, dtype="i8", low=0, high=2)
    matches_reference("GroupedMatMul", x, weights, groups, bias, transB=transposed)
