"""Linear quantisation, packed codes and the GGUF block formats."""

import numpy as np
import pytest
from one_node import assert_same, compute, matches_reference, matches_runtime, sample
from onnx import TensorProto

from benday.frontend.ops.gguf import FORMATS
from benday.support.errors import ModelError, UnsupportedError


def codes(*shape, dtype="u1", seed=0):
    limits = np.iinfo(dtype)
    return sample(*shape, dtype=dtype, low=limits.min, high=limits.max, seed=seed)


def scales(*shape):
    return sample(*shape, low=0.01, high=0.1)


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2"])
@pytest.mark.parametrize(
    "shape, attributes", [((), {}), ((7,), {"axis": -1}), ((3, 3), {"block_size": 3})]
)
def test_each_granularity(shape, attributes, dtype):
    parameters = scales(*shape), codes(*shape, dtype=dtype)
    matches_runtime("QuantizeLinear", sample(3, 7), *parameters, **attributes)
    matches_runtime("DequantizeLinear", codes(3, 7, dtype=dtype), *parameters, **attributes)


def test_quantising_ties_to_even_and_saturates():
    x = np.array([0.5, 1.5, 2.5, -0.5, -1.5, 1e30, -np.inf], "f4")
    found = compute("QuantizeLinear", x, np.float32(1), output_dtype=TensorProto.INT8)
    assert_same(found, np.array([0, 2, 2, 0, -2, 127, -128], "i1"))


def test_scales_must_match_their_axis():
    with pytest.raises(ModelError, match=r"shape \[7\]"):
        compute("DequantizeLinear", codes(3, 7), scales(3))


@pytest.mark.parametrize("low, high", [(-4, 4), (1, 4), (-4, -1), (0, 0)])
def test_dynamic_quantisation(low, high):
    matches_runtime("DynamicQuantizeLinear", sample(5, 7, low=low, high=high), outputs=3)


def test_integer_products_take_a_zero_point_per_row_and_column():
    a, b, a_zero, b_zero = codes(5, 37), codes(37, 5, dtype="i1"), codes(5), codes(5, dtype="i1")
    expected = (a.astype("i4") - a_zero[:, None]) @ (b.astype("i4") - b_zero)
    assert_same(compute("MatMulInteger", a, b, a_zero, b_zero), expected)


def test_quantised_products():
    a = codes(2, 3, 11), scales(), np.uint8(120)
    b = codes(11, 5), scales(5), codes(5)
    matches_reference("QLinearMatMul", *a, *b, np.float32(0.9), np.uint8(128))


@pytest.mark.parametrize("word", [TensorProto.UINT8, TensorProto.UINT32])
@pytest.mark.parametrize(
    "grouping", [{"bits": 3}, {"radix": 3, "group_size": 5}, {"radix": 3, "group_size": 39}]
)
def test_packing_round_trips(grouping, word):
    x = sample(43, 2, dtype="u1", high=2)
    matches_reference("Pack", x, axis=0, output_type=word, **grouping)
    packed = compute("Pack", x, axis=0, output_type=word, **grouping)
    assert_same(compute("Unpack", packed, 43, axis=0, **grouping), x)


@pytest.mark.parametrize("name", FORMATS)
def test_gguf_formats(name):
    elements, size, _ = FORMATS[name]
    data = codes(6 * size)
    matches_reference("DequantizePacked", data, format=name, shape=[3, 2 * elements])


def test_a_codebook_format_is_refused_by_name():
    with pytest.raises(UnsupportedError, match="iq2_xxs"):
        compute("DequantizePacked", codes(66), format="gguf:iq2_xxs", shape=[256])
