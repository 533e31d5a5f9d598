"""The gradient of a norm, a deviation or a distance at zero."""

import numpy as np
import oracle
import pytest
from layers import node
from one_node import build, sample

X = sample(5, 7, dtype="f8")
X[2] = 0
WEIGHTS = {"last": [-1], "mask": np.arange(7.0) % 2, "zero": 0.0, "half": 0.5, "two": 2.0}
WEIGHTS |= {"p": 1.5, "inverse": 1 / 1.5, "three": 3.0, "third": 1 / 3}
SUM, ROOT = node("ReduceSum", "terms last", "total"), node("Sqrt", "total", "y")
SQUARES = node("Mul", "x x", "terms")
MEAN = node("ReduceMean", "terms", "total", axes=[-1])
CENTRED = [node("ReduceMean", "x", "mean", axes=[-1]), node("Sub", "x mean", "c")]
LENGTHS = {
    "norm": [SQUARES, SUM, ROOT],
    "powers": [node("Pow", "x two", "terms"), SUM, node("Pow", "total half", "y")],
    "std": [*CENTRED, node("Mul", "c c", "terms"), MEAN, ROOT],
    "weighted": [node("Mul", "mask x", "kept"), node("Mul", "kept x", "terms"), SUM, ROOT],
    "masked": [node("Mul", "x x", "all"), node("Mul", "all mask", "terms"), SUM, ROOT],
    "hypot": [SQUARES, node("Mul", "terms two", "b"), node("Add", "terms b", "total"), ROOT],
    "dot": [node("Einsum", "x x", "total", equation="ij,ij->i"), ROOT],
    "sum by product": [SQUARES, node("MatMul", "terms mask", "total"), ROOT],
    "sum square": [node("ReduceSumSquare", "x", "total", axes=[-1]), ROOT],
    "l2": [node("ReduceL2", "x", "y", axes=[-1])],
    **{
        f"{p}-norm": [
            node("Abs", "x", "size"),
            node("Pow", f"size {p}", "terms"),
            SUM,
            node("Pow", f"total {inverse}", "y"),
        ]
        for p, inverse in [("p", "inverse"), ("three", "third")]
    },
}


def gradient(nodes, x, dy=1.0):
    model = oracle.make_model(nodes, {"x": x}, ["y"], WEIGHTS)
    return oracle.gradients(model, {"x": x}, [np.asarray(dy)])["x"]


@pytest.mark.parametrize("name", LENGTHS)
def test_it_is_zero_at_zero_and_as_ever_elsewhere(name):
    found, rest = gradient(LENGTHS[name], X), np.delete(X, 2, 0)
    np.testing.assert_array_equal(found[2], 0)
    np.testing.assert_allclose(np.delete(found, 2, 0), gradient(LENGTHS[name], rest))
    model = oracle.make_model(LENGTHS[name], {"x": rest}, ["y"], WEIGHTS)
    oracle.check_gradients(model, {"x": rest})


@pytest.mark.parametrize("clamp", ["Clip", "Max"])
def test_distances_by_a_product_match_pytorch(clamp):
    """|a - b|² is |a|² + |b|² - 2 a b. Small integers make it exactly zero on the diagonal."""
    torch = pytest.importorskip("torch")
    nodes = [node("Transpose", "x", "t"), node("MatMul", "x t", "dots")]
    nodes += [node("ReduceSumSquare", "x", "a", axes=[1]), node("Transpose", "a", "b")]
    nodes += [node("Neg", "dots", "less"), node("Sum", "a b less less", "squares")]
    nodes += [node(clamp, "squares zero", "total"), ROOT]
    x = torch.tensor(X.round(), requires_grad=True)
    torch.cdist(x, x).sum().backward()
    np.testing.assert_allclose(gradient(nodes, X.round()), x.grad, atol=1e-12)


@pytest.mark.parametrize("op_type", ["LpNormalization", "MeanVarianceNormalization"])
def test_normalising_a_row_of_zeros(op_type):
    settings = {"axes": [1]} if op_type.startswith("Mean") else {}
    found = oracle.gradients(*build(op_type, X, **settings), [sample(5, 7, seed=1)])
    assert np.isfinite(found["x0"]).all()


def test_a_real_nan_still_propagates():
    x = X.copy()
    x[0, 3] = np.nan
    assert np.isnan(gradient(LENGTHS["norm"], x)[0]).all()
    assert np.isnan(gradient(LENGTHS["norm"], X, np.nan)).all()


def test_another_root_keeps_its_infinite_slope():
    assert np.isposinf(gradient([node("Sqrt", "x", "y")], abs(X))[2]).all()
    circle = [SQUARES, node("Sub", "half terms", "rest"), node("Add", "rest half", "total"), ROOT]
    assert np.isneginf(gradient(circle, np.ones(3))).all()
