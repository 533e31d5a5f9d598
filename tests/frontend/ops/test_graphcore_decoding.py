"""CTC against a sum over every path, and splines against their recursive definition."""

import itertools
import math

import numpy as np
import oracle
import pytest
from graphcore_nodes import X, build, gradients, ints, run
from numpy.testing import assert_allclose, assert_array_equal

random = np.random.default_rng(1)


def labellings(scores, blank):
    """The probability of each labelling, summed over every path through scores [steps, classes]."""
    totals = {}
    for path in itertools.product(range(scores.shape[1]), repeat=len(scores)):
        labels = tuple(label for label, _ in itertools.groupby(path) if label != blank)
        totals[labels] = totals.get(labels, 0) + math.exp(scores[range(len(path)), path].sum())
    return totals


SCORES = np.log(random.dirichlet([1, 1, 1], (5, 3)))
LENGTHS = ints(5, 4, 2)


@pytest.mark.parametrize("reduction", ["None", "Sum", "Mean"])
def test_ctc_loss(reduction):
    targets, counts = ints([0, 0, 2], [2, 0, 9], [9, 9, 9]), ints(3, 2, 0)
    losses = -np.log(
        [labellings(SCORES[: LENGTHS[n], n], 1)[tuple(targets[n, : counts[n]])] for n in range(3)]
    )
    expected = {"None": losses, "Sum": losses.sum(), "Mean": (losses / [3, 2, 1]).mean()}
    model, feed = build("Ctc", [SCORES, targets, LENGTHS, counts], blank=1, reduction=reduction)
    assert_allclose(oracle.run(model, feed)[0], expected[reduction])
    oracle.check_gradients(model, feed)


def test_ctc_loss_of_an_impossible_target():
    inputs = [SCORES[:2, :1], ints([1, 1]), ints(2), ints(2)]
    assert run("Ctc", inputs) == math.inf
    assert run("Ctc", inputs, zeroInfinity=1) == 0
    assert_array_equal(gradients("Ctc", inputs, 1.0, zeroInfinity=1), 0)


def test_a_wide_beam_finds_the_likeliest_labellings():
    found = run("CtcBeamSearchDecoder", [SCORES, LENGTHS], 3, blank=1, beam_width=40, top_paths=3)
    assert [x.shape for x in found] == [(3, 3), (3, 3), (3, 3, 5)] and found[2].dtype == np.uint32
    for n, (scores, lengths, labels) in enumerate(zip(*found, strict=True)):
        totals = labellings(SCORES[: LENGTHS[n], n], 1)
        best = sorted(totals, key=totals.get, reverse=True)[:3]
        assert [tuple(row[:length]) for row, length in zip(labels, lengths, strict=True)] == best
        assert_allclose(np.exp(scores), [totals[labelling] for labelling in best])


def b_spline(degree, t):
    if degree == 0:
        return float(0 <= t < 1)
    return (t * b_spline(degree - 1, t) + (degree + 1 - t) * b_spline(degree - 1, t - 1)) / degree


@pytest.mark.parametrize("degree", [1, 2, 3])
def test_splines(degree):
    points, sizes, is_open = random.random((3, 2)), ints(5, 4), np.uint8([1, 0])
    basis, index = run("SplineBasis", [points, sizes, is_open], 2, degree=degree)
    for edge, high, low in np.ndindex(3, degree + 1, degree + 1):
        whole, part = np.divmod(points[edge] * (sizes - degree * is_open), 1)
        column, pieces = high * (degree + 1) + low, np.array([low, high])
        assert_allclose(
            basis[edge, column], math.prod(b_spline(degree, t) for t in part + degree - pieces)
        )
        assert index[edge, column] == (whole + pieces) % sizes @ [1, 5]
    weights = random.normal(size=(20, 5, 2))
    expected = np.einsum("es,ei,esio->eo", basis, X, weights[index])
    assert_allclose(run("SplineWeighting", [X, weights, basis, index]), expected)
