import numpy as np
import pytest
from one_node import assert_same, compute, matches_reference, matches_runtime, sample
from onnx import TensorProto, helper

from benday.support.dtypes import DTYPES, FLOATS, INTEGERS, NUMBERS, SIGNED
from benday.support.errors import ModelError, UnsupportedError

SPECIALS = np.array([-np.inf, -2.5, -1, -0.0, 0, 0.5, 1, 3, np.inf, np.nan], "f4")


@pytest.mark.parametrize("dtype", NUMBERS, ids=str)
@pytest.mark.parametrize("op", ["Sub", "Mul", "Max", "Less"])
def test_binary_ops_broadcast_on_every_type(op, dtype):
    matches_reference(op, sample(3, 1, 5, dtype=dtype), sample(7, 1, dtype=dtype))


@pytest.mark.parametrize("axis, shape", [(0, (3,)), (1, (3, 3)), (1, (3,)), (None, (3,)), (1, ())])
def test_legacy_broadcast_starts_at_axis(axis, shape):
    a, b = sample(3, 3, 3, 3), sample(*shape)
    trailing = () if axis is None else (1,) * (4 - axis - b.ndim)
    found = compute("Sub", a, b, opset=6, broadcast=1, axis=axis)
    assert_same(found, a - b.reshape(shape + trailing))


@pytest.mark.parametrize("folded", [False, True])
@pytest.mark.parametrize("dtype", SIGNED, ids=str)
def test_integer_division_and_remainders_have_the_right_signs(dtype, folded):
    a, b = np.array([7, -7, 7, -7, 6, -6, 0], dtype), np.array([2, 2, -2, -2, -3, 3, -5], dtype)
    operands = (list(a), list(b)) if folded else (a, b)
    assert_same(compute("Div", *operands), np.trunc(a / b).astype(dtype))
    assert_same(compute("Mod", *operands), a % b)
    assert_same(compute("Mod", *operands, fmod=1), np.fmod(a, b))


def test_float_modulo_takes_the_sign_of_the_divisor():
    a, b = SPECIALS[:, None], SPECIALS
    with np.errstate(all="ignore"):
        found, expected = compute("Mod", a, b), np.mod(a, b)
    assert_same(found, expected)
    assert (np.signbit(found) == np.signbit(expected))[~np.isnan(expected)].all()


@pytest.mark.parametrize("exponent", [0, 1, 2, 3, 7, 9, 0.5, -0.5, -1, -2, -3, 1.5])
def test_constant_powers(exponent):
    matches_runtime("Pow", SPECIALS, np.float32(exponent))


def test_a_constant_exponent_still_broadcasts():
    matches_runtime("Pow", sample(3), [[2], [2]])


def test_integer_powers_are_exact():
    x = np.array([3, -7, 2, -1, -1, 1, 0, 5, -1, 2], "i8")
    y = np.array([39, 21, 62, 1001, 64, 99, 70, 0, -3, -1], "i8")
    assert compute("Pow", x, y).tolist() == [3**39, -(7**21), 2**62, -1, 1, 1, 0, 1, -1, 0]


@pytest.mark.parametrize("base, exponent", [("f4", "i8"), ("i4", "f4"), ("f4", "f8"), ("i8", "i4")])
def test_power_keeps_the_type_of_its_base(base, exponent):
    matches_runtime("Pow", sample(9, dtype=base, low=1), sample(9, dtype=exponent, low=0))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_a_sum_of_halves_rounds_once(dtype):
    terms = [sample(37, dtype=dtype, seed=seed) for seed in range(5)]
    assert_same(compute("Sum", *terms), sum(x.astype("f8") for x in terms).astype(dtype))


@pytest.mark.parametrize("op", ["Sign", "IsInf", "IsNaN", "Round", "Reciprocal", "Abs", "Log1p"])
def test_unary_ops_on_special_values(op):
    matches_reference(op, SPECIALS)


@pytest.mark.parametrize("direction", ["LEFT", "RIGHT"])
@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_shifts_past_the_width(dtype, direction):
    amounts = np.array([0, 1, 7, 8, 31, 32, 63, 64, 100, -1]).astype(dtype)
    x = np.array([[-77], [77]]).astype(dtype)
    matches_reference("BitShift", x, amounts, direction=direction)


def test_clip_in_each_of_its_forms():
    matches_runtime("Clip", SPECIALS, opset=7, min=-1.5, max=0.75)
    matches_runtime("Clip", SPECIALS, opset=7, min=0.0)
    matches_reference("Clip", SPECIALS, None, np.float32(0.75))
    matches_runtime("Clip", sample(9, dtype="i1"), np.int8(2), np.int8(-1))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_casts_to_and_from_every_type(dtype):
    x = np.array([0, 0.25, 1, 2.75, 100.5], "f4")
    assert_same(compute("Cast", x, to=helper.np_dtype_to_tensor_dtype(dtype)), x.astype(dtype))
    assert_same(compute("CastLike", x.astype(dtype), x), x.astype(dtype).astype("f4"))


def test_bit_casts_keep_the_bits():
    x = sample(7, dtype="f2")
    assert_same(compute("BitCast", x, to=TensorProto.INT16), x.view("i2"))
    assert_same(compute("BitCast", x > 0, to=TensorProto.INT8), (x > 0).view("i1"))
    with pytest.raises(ModelError, match="bits"):
        compute("BitCast", x, to=TensorProto.INT32)


@pytest.mark.parametrize("name", ["string", "complex64"])
def test_other_element_types_are_refused_by_name(name):
    with pytest.raises(UnsupportedError, match=name):
        compute("Cast", sample(3), to=TensorProto.DataType.Value(name.upper()))


@pytest.mark.parametrize("op", ["Add", "Pow", "Mod", "Min", "Equal"])
def test_empty_operands(op):
    matches_reference(op, sample(0, 3, dtype="i4"), sample(3, dtype="i4", low=1))


@pytest.mark.parametrize("op, count", [("And", 2), ("Or", 2), ("Xor", 2), ("Not", 1), ("IsInf", 1)])
def test_logic_refuses_integers(op, count):
    with pytest.raises(ModelError, match=r"it takes (booleans|floats), not .*int32"):
        compute(op, *[sample(3, dtype="i4")] * count)
