import numpy as np
import pytest
from layers import assert_close, like_reference, like_runtime, unit
from one_node import compute, sample

from benday.support.errors import ModelError

GEOMETRIES = [
    ((11,), (3,), {"strides": [2], "pads": [2, 1], "dilations": [2]}),
    ((7, 9), (3, 2), {"strides": [2, 3], "pads": [0, 1, 2, 0]}),
    ((7, 8), (4, 3), {"strides": [2, 2], "auto_pad": "SAME_UPPER"}),
    ((7, 8), (4, 3), {"strides": [1, 2], "auto_pad": "SAME_LOWER"}),
    ((7, 8), (1, 1), {"strides": [3, 2], "auto_pad": "SAME_UPPER"}),
    ((5, 6), (2, 3), {"auto_pad": "VALID", "dilations": [3, 1]}),
    ((5, 4, 6), (2, 3, 1), {"strides": [1, 2, 2], "pads": [1, 0, 0, 0, 1, 0]}),
]


@pytest.mark.parametrize("group", [1, 2, 6])
@pytest.mark.parametrize(("extents", "kernel", "geometry"), GEOMETRIES)
def test_conv(extents, kernel, geometry, group):
    x, w = unit(2, 6, *extents), unit(12, 6 // group, *kernel)
    like_runtime("Conv", x, w, unit(12), group=group, **geometry)


@pytest.mark.parametrize("group", [1, 3])
@pytest.mark.parametrize(("extents", "kernel", "geometry"), GEOMETRIES)
def test_conv_transpose(extents, kernel, geometry, group):
    x, w = unit(2, 6, *extents), unit(6, 2, *kernel)
    like_runtime("ConvTranspose", x, w, unit(2 * group), group=group, **geometry)


@pytest.mark.parametrize(
    "geometry",
    [
        {"output_padding": [1, 0], "pads": [4, 0, 3, 1]},
        {"output_shape": [8, 12]},
        {"output_shape": [10, 16]},
        {"output_shape": [8, 12], "auto_pad": "SAME_UPPER"},
        {"output_padding": [1, 2], "auto_pad": "SAME_LOWER"},
    ],
)
def test_conv_transpose_output_size(geometry):
    like_runtime("ConvTranspose", unit(1, 2, 4, 5), unit(2, 3, 3, 3), strides=[2, 3], **geometry)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_conv_rounds_once(dtype):
    x, w = sample(1, 9, 7, dtype="int8"), sample(2, 9, 5, dtype="int8", high=99)
    exact = compute("Conv", x.astype("f8"), w.astype("f8"))
    np.testing.assert_array_equal(
        compute("Conv", x.astype(dtype), w.astype(dtype)), exact.astype(dtype)
    )


def test_conv_of_an_empty_batch():
    assert compute("Conv", unit(0, 3, 5, 5), unit(4, 3, 3, 2), unit(4)).shape == (0, 4, 3, 4)


@pytest.mark.parametrize(
    ("w", "settings", "cause"),
    [
        (unit(4, 2, 3, 3), {}, "2 channels"),
        (unit(4, 1, 3, 3), {"group": 3}, "3 groups"),
        (unit(4, 3, 3), {}, "one rank"),
        (unit(4, 3, 9, 9), {}, "does not fit"),
        (unit(4, 3, 3, 3), {"strides": [1]}, "strides must have 2"),
        (unit(4, 3, 3, 3), {"kernel_shape": [2, 2]}, "kernel_shape"),
    ],
)
def test_bad_conv_is_refused(w, settings, cause):
    with pytest.raises(ModelError, match=cause):
        compute("Conv", unit(1, 3, 5, 5), w, **settings)


def codes(*shape):
    return sample(*shape, dtype="uint8", high=255)


def test_integer_conv_pads_with_the_zero_point():
    x, w = codes(2, 4, 5, 7), codes(6, 2, 3, 2)
    like_runtime("ConvInteger", x, w, np.uint8(131), np.uint8(7), group=2, pads=[1, 2, 0, 1])


def test_quantized_conv_with_a_scale_for_each_channel():
    x = codes(2, 4, 5, 7), np.float32(0.02), np.uint8(120)
    w = codes(3, 4, 3, 2), sample(3, low=0.001, high=0.01), np.full(3, 128, "uint8")
    bias = sample(3, dtype="int32", low=-999, high=999)
    like_runtime("QLinearConv", *x, *w, np.float32(0.05), np.uint8(99), bias, pads=[1, 1, 1, 1])


@pytest.mark.parametrize("length", [0, 2, 9])
def test_causal_conv_continues_from_its_state(length):
    x, w = unit(2, 3, 11), unit(3, 1, 3)
    whole, _ = compute("CausalConvWithState", x, w, dilation=2, outputs=2)
    head, state = compute("CausalConvWithState", x[..., :length].copy(), w, dilation=2, outputs=2)
    tail = compute("CausalConvWithState", x[..., length:].copy(), w, None, state, dilation=2)
    assert_close(np.concatenate([head, tail], 2), whole)
    like_reference(
        "CausalConvWithState", x, w, unit(3), state, dilation=2, activation="silu", outputs=2
    )
