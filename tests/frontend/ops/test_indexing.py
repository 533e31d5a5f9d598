import numpy as np
import pytest
from one_node import assert_same, compute, matches_reference, matches_runtime, sample

from benday.support.dtypes import DTYPES
from benday.support.errors import BendayError

X = sample(3, 4, 5)


def indices(*shape, size=3):
    return sample(*shape, dtype="i8", low=-size, high=size - 1)


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("chosen", [-1, [1, 2], [2, 0, -3], indices(2, 7), indices(2, 0)], ids=str)
def test_gather(chosen, axis):
    matches_runtime("Gather", X, chosen, axis=axis)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_type_is_gathered_and_scattered(dtype):
    x, rows = sample(5, 3, dtype=dtype), np.array([[4], [-5]])
    matches_reference("Gather", x, rows.astype("i4"))
    matches_reference("ScatterND", x, rows, sample(2, 3, dtype=dtype))


@pytest.mark.parametrize("shape", [(3, 9, 5), (2, 2, 3), (1, 6, 1), (3, 0, 5)])
def test_element_indices_may_cover_part_of_the_other_axes(shape):
    matches_runtime("GatherElements", X, indices(*shape), axis=1)
    matches_runtime("ScatterElements", X, indices(*shape), sample(*shape), axis=1, reduction="add")


@pytest.mark.parametrize(
    "shape, batch_dims", [((2,), 0), ((2, 7, 3), 0), ((3, 2, 1), 1), ((0, 2), 0)]
)
def test_gather_nd(shape, batch_dims):
    matches_runtime("GatherND", X, indices(*shape), batch_dims=batch_dims)


@pytest.mark.parametrize("dtype", ["f4", "i4"])
@pytest.mark.parametrize("reduction", ["add", "mul", "max", "min", "mean"])
def test_repeated_indices_are_all_combined(reduction, dtype):
    x, updates = sample(3, 2, 5, dtype=dtype), sample(11, 5, dtype=dtype)
    matches_reference("ScatterND", x, indices(11, 2, size=2), updates, reduction=reduction)


def test_the_old_name_of_scatter_elements():
    matches_runtime("Scatter", X[0], np.array([[1, 3, 0, 0, 2]]), sample(1, 5), opset=10)


def test_a_circular_cache_wraps_only_its_sequence_axis():
    cache, update = sample(2, 5, 3, 2), sample(2, 5, 2, 2)
    expected = cache.copy()
    expected[0, :, :2], expected[1, :, ::-2] = update[0], update[1]
    assert_same(
        compute("TensorScatter", cache, update, np.array([3, 2]), mode="circular"), expected
    )


def test_reverse_sequence():
    matches_runtime("ReverseSequence", X, np.array([3, 1, 2, 3]))
    matches_runtime("ReverseSequence", X, np.array([4, 1, 2]), batch_axis=0, time_axis=1)


@pytest.mark.parametrize("bad", [3, -4, -(2**63), 2**63 - 1])
@pytest.mark.parametrize(
    "op, shape, updates",
    [
        ("Gather", (1,), []),
        ("GatherElements", (1, 1, 1), []),
        ("GatherND", (1, 2), []),
        ("ScatterElements", (1, 1, 1), [sample(1, 1, 1)]),
        ("ScatterND", (1, 2), [sample(1, 5)]),
    ],
)
def test_an_index_out_of_range_fails_the_call(op, shape, updates, bad):
    with pytest.raises(BendayError, match="out of range"):
        compute(op, X, np.full(shape, bad), *updates)


def test_a_linear_cache_does_not_overflow():
    with pytest.raises(BendayError, match="out of range"):
        compute("TensorScatter", X, X[:, :2], np.array([0, 3, 1]))
