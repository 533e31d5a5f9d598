import numpy as np
import pytest
from one_node import assert_same, compute, matches_reference, matches_runtime, sample

from benday.support.dtypes import NUMBERS
from benday.support.errors import ModelError

KINDS = ["Sum", "Prod", "Max", "Min", "Mean", "SumSquare", "L1", "L2", "LogSum", "LogSumExp"]


@pytest.mark.parametrize("kind", KINDS)
def test_axes_as_attribute_input_and_none(kind):
    op, x = f"Reduce{kind}", sample(3, 2, 5, low=0.5, high=1.5)
    matches_runtime(op, x, opset=11, axes=[-1, 0], keepdims=0)
    matches_runtime(op, x, [1])
    matches_runtime(op, x, keepdims=0)
    matches_reference(op, x, noop_with_empty_axes=1)


@pytest.mark.parametrize("kind", ["Sum", "Prod", "Max", "Min", "Mean", "SumSquare", "L1", "L2"])
def test_integer_reductions(kind):
    matches_runtime(f"Reduce{kind}", sample(7, 3, dtype="i4", low=-9, high=9), [1])


@pytest.mark.parametrize("kind", sorted(set(KINDS) - {"Mean"}))
def test_reductions_of_nothing(kind):
    matches_runtime(f"Reduce{kind}", sample(2, 0, 3), [1])


def test_sums_do_not_overflow_on_the_way_to_a_mean():
    for x in np.full(5, 2**31 - 1, "i4"), np.full(3001, 60000, "f2"):
        assert_same(compute("ReduceMean", x), x[:1])


def test_log_sum_exp_at_the_extremes():
    x = np.array(
        [[1000, 1000], [-np.inf, -np.inf], [np.inf, 0], [np.nan, 0], [-np.inf, -900]], "f4"
    )
    with np.errstate(invalid="ignore"):
        assert_same(compute("ReduceLogSumExp", x, [1], keepdims=0), np.logaddexp.reduce(x, 1))
        assert_same(compute("LogCumSumExp", x, axis=1), np.logaddexp.accumulate(x, 1))


@pytest.mark.parametrize("dtype", NUMBERS, ids=str)
def test_ties_go_to_the_first_or_last_position(dtype):
    x = sample(5, 13, dtype="u1", high=3).astype(dtype)
    matches_reference("ArgMax", x, axis=-1, keepdims=0)
    matches_reference("ArgMin", x, axis=0, select_last_index=1)


@pytest.mark.parametrize("op", ["ArgMax", "ArgMin"])
def test_nan_is_the_extreme(op):
    matches_reference(op, np.array([[1, np.nan, 5, np.nan], [-np.inf] * 4], "f4"), axis=1)


@pytest.mark.parametrize("exclusive, reverse", [(0, 0), (0, 1), (1, 0), (1, 1)])
@pytest.mark.parametrize("op", ["CumSum", "CumProd"])
def test_running_reductions(op, exclusive, reverse):
    for x in sample(3, 5, 2), sample(2, 1, 3, dtype="i8"):
        matches_reference(op, x, -2, exclusive=exclusive, reverse=reverse)
    assert compute(op, sample(2, 0), 1, exclusive=exclusive, reverse=reverse).shape == (2, 0)


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize("k", [0, 1, 4, 11])
def test_top_k_is_stable(k, largest):
    matches_runtime("TopK", sample(2, 11, 3, dtype="i8"), [k], axis=1, largest=largest, outputs=2)


@pytest.mark.parametrize("largest", [0, 1])
def test_a_few_of_many_with_ties(largest):
    x = np.random.default_rng(0).integers(0, 90, (3, 701)).astype("f4")
    matches_runtime("TopK", x, [13], largest=largest, outputs=2)


def test_k_was_an_attribute():
    matches_runtime("TopK", sample(3, 7), opset=9, k=3, outputs=2)
    with pytest.raises(ModelError, match="cannot take 8"):
        compute("TopK", sample(3, 7), [8], outputs=2)
