import numpy as np
import oracle
import pytest
from layers import like_runtime, unit
from one_node import build, compute, sample

from benday.support.errors import InputError

GEOMETRIES = [
    ((11,), {"kernel_shape": [3], "strides": [2], "pads": [1, 2], "dilations": [2]}),
    ((7, 9), {"kernel_shape": [3, 2], "strides": [2, 3], "pads": [1, 1, 0, 1]}),
    ((6, 5), {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 1, 1, 1]}),
    ((6, 7), {"kernel_shape": [1, 2], "strides": [3, 4]}),
    ((7, 8), {"kernel_shape": [4, 3], "strides": [2, 2], "auto_pad": "SAME_UPPER"}),
    ((7, 8), {"kernel_shape": [2, 3], "strides": [1, 2], "auto_pad": "SAME_LOWER"}),
    ((7, 8), {"kernel_shape": [2, 3], "strides": [2, 2], "auto_pad": "VALID"}),
    ((5, 4, 6), {"kernel_shape": [2, 3, 3], "strides": [2, 2, 2], "pads": [1, 0, 0, 0, 1, 0]}),
]
POOLS = [
    ("MaxPool", {"outputs": 2}),
    ("MaxPool", {"outputs": 2, "storage_order": 1}),
    ("AveragePool", {}),
    ("AveragePool", {"count_include_pad": 1}),
    ("LpPool", {"p": 3}),
]


@pytest.mark.parametrize("ceil_mode", [0, 1])
@pytest.mark.parametrize(("extents", "geometry"), GEOMETRIES)
@pytest.mark.parametrize(("op_type", "settings"), POOLS)
def test_pool(op_type, settings, extents, geometry, ceil_mode):
    like_runtime(op_type, unit(2, 3, *extents), ceil_mode=ceil_mode, **geometry, **settings)


@pytest.mark.parametrize("op_type", ["GlobalMaxPool", "GlobalAveragePool", "GlobalLpPool"])
@pytest.mark.parametrize("extents", [(7,), (3, 5), (2, 3, 5)])
def test_global_pool(op_type, extents):
    like_runtime(op_type, unit(2, 3, *extents))


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_integer_max_pool(dtype):
    x = sample(2, 3, 5, 7, dtype=dtype, low=-9, high=2)
    like_runtime("MaxPool", x, kernel_shape=[2, 3], pads=[1, 1, 1, 1])


def test_an_index_never_points_into_the_padding():
    x = np.zeros((1, 1, 3), "uint8")
    _, indices = compute("MaxPool", x, kernel_shape=[2], pads=[1, 1], outputs=2)
    assert indices.tolist() == [[[0, 0, 1, 2]]]


def test_max_pool_keeps_nan():
    x = np.array([[[1, np.nan, 3, 2]]], "float32")
    y, indices = compute("MaxPool", x, kernel_shape=[2], outputs=2)
    np.testing.assert_array_equal(y, [[[np.nan, np.nan, 3]]])
    assert indices.tolist() == [[[1, 1, 2]]]


def test_the_first_of_equal_maxima_gets_the_gradient():
    x = np.array([[[[1.0, 5, 5], [5, 0, 5]]]])
    model, feed = build("MaxPool", x, kernel_shape=[2, 2])
    found = oracle.gradients(model, feed, [np.array([[[[1.0, 10]]]])])["x0"]
    assert found.tolist() == [[[[0, 11, 0], [0, 0, 0]]]]


@pytest.mark.parametrize(("extents", "shape"), [((6, 4), []), ((7, 5), [[2, 3, 7, 5]])])
def test_max_unpool(extents, shape):
    geometry = {"kernel_shape": [2, 2], "strides": [2, 2]}
    y, indices = compute("MaxPool", unit(2, 3, *extents), outputs=2, **geometry)
    like_runtime("MaxUnpool", y, indices, *shape, **geometry)


def test_max_unpool_refuses_an_index_out_of_range():
    with pytest.raises(InputError, match="outside"):
        compute("MaxUnpool", unit(1, 1, 2), np.array([[[0, 4]]]), kernel_shape=[2], strides=[2])


def test_col2im():
    geometry = {"strides": [2, 1], "pads": [1, 0, 0, 2], "dilations": [1, 2]}
    like_runtime("Col2Im", unit(2, 18, 15), [6, 7], [2, 3], **geometry)


def test_col2im_of_booleans_is_true_where_any_block_is():
    columns = unit(2, 4, 9) > 0.5
    counts = compute("Col2Im", columns.astype("f4"), [4, 4], [2, 2])
    found = compute("Col2Im", columns, [4, 4], [2, 2])
    np.testing.assert_array_equal(found, counts > 0, strict=True)


@pytest.mark.parametrize("op", ["AveragePool", "MaxPool", "LpPool"])
def test_a_window_may_be_far_larger_than_the_image(op):
    x, size = sample(2, 3, 5, 7), [10**5] * 2
    expected = {"AveragePool": np.mean, "MaxPool": np.max, "LpPool": np.linalg.norm}[op]
    y = compute(op, x, kernel_shape=size, strides=size, ceil_mode=1)
    np.testing.assert_allclose(y, expected(x, axis=(2, 3), keepdims=True), rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("include", [0, 1])
def test_taps_that_see_only_padding_still_count(include):
    geometry = {"kernel_shape": [7, 6], "strides": [1, 2], "pads": [1, 2, 5, 5]}
    like_runtime("AveragePool", unit(2, 3, 3, 2), count_include_pad=include, **geometry)
