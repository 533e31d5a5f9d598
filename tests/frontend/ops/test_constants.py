import numpy as np
import pytest
from one_node import assert_same, compute, matches_reference, matches_runtime, sample
from onnx import TensorProto, helper, numpy_helper

from benday.support.dtypes import DTYPES
from benday.support.errors import ModelError


@pytest.mark.parametrize(
    "attribute",
    [{"value_int": -3}, {"value_ints": [1, 2**40]}, {"value_float": 0.1}, {"value_floats": [0.5]}],
)
def test_plain_constants(attribute):
    matches_runtime("Constant", **attribute)


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_constants(indices):
    parts = map(numpy_helper.from_array, (np.array([4, 7], "f4"), np.array(indices)))
    found = compute("Constant", sparse_value=helper.make_sparse_tensor(*parts, [2, 3]))
    assert_same(found, np.array([[0, 4, 0], [0, 0, 7]], "f4"))


def test_string_constants_are_returned():
    assert compute("Constant", value_strings=["a", "é", "a"]).tolist() == ["a", "é", "a"]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_a_filled_tensor_has_the_type_of_its_value(dtype):
    value = numpy_helper.from_array(np.ones(1, dtype))
    assert_same(compute("ConstantOfShape", [2, 3], value=value), np.ones((2, 3), dtype))


@pytest.mark.parametrize("shape", [[], [0], [3, 0, 2]])
def test_a_fed_shape_may_be_empty(shape):
    matches_runtime("ConstantOfShape", np.array(shape, "i8"))


@pytest.mark.parametrize("start, end", [(1, None), (-9, 9), (2, 1), (0, -1)])
def test_part_of_a_shape(start, end):
    matches_runtime("Shape", sample(2, 0, 5), start=start, end=end)


@pytest.mark.parametrize("dtype", ["i2", "i8", "f4", "f8"])
@pytest.mark.parametrize("bounds", [(2, 11, 3), (10, -3, -4), (5, 5, 1), (5, 4, 3), (1, 9, -1)])
def test_ranges(bounds, dtype):
    matches_runtime("Range", *(np.array(bound, dtype) for bound in bounds))


def test_a_range_of_large_integers_is_exact():
    found = compute("Range", 2**60, 2**60 + 3, 1)
    assert found.tolist() == [2**60, 2**60 + 1, 2**60 + 2]


def test_a_range_needs_a_step():
    with pytest.raises(ModelError, match="delta is zero"):
        compute("Range", 0, 5, 0)


@pytest.mark.parametrize("k", [-9, -1, 2])
def test_eyes(k):
    matches_runtime("EyeLike", sample(3, 5), k=k, dtype=TensorProto.INT64)


@pytest.mark.parametrize("axis", [0, 1, -1, -3])
def test_one_hot_wraps_once_and_ignores_the_rest(axis):
    indices = np.array([[0, -1, 4], [-5, -4, 3]])
    matches_runtime("OneHot", indices, 4, np.array([-2, 7], "f4"), axis=axis)
    matches_reference("OneHot", indices[:0], 4, np.array([-2, 7], "f2"), axis=axis)
