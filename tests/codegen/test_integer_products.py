"""Products of 8-bit codes use each target's instruction for words, and are exact."""

import itertools

import numpy as np
import pytest
from contrib import Weight
from one_node import build
from onnx.helper import make_node
from onnx.reference import ReferenceEvaluator
from oracle import make_model
from other_targets import run_on

from benday.support.target import FAMILIES

every_target = pytest.mark.parametrize("family", FAMILIES)
TYPES = "uint8", "int8"


def codes(dtype, *shape, seed=0):
    """Half of them are at the ends of the range, where instructions that saturate go wrong."""
    random, info = np.random.default_rng([seed, *shape]), np.iinfo(dtype)
    ends = random.choice([info.min, info.max], shape)
    anywhere = random.integers(info.min, info.max + 1, shape)
    return np.asarray(np.where(random.random(shape) < 0.5, ends, anywhere), dtype)


def factors_of(kernels):
    return [op.factors.data for op in kernels if op.name == "tile.contract"]


def agrees_exactly(family, model, feed):
    expected = ReferenceEvaluator(model).run(None, feed)
    for found, wanted in zip(run_on(family, model, feed), expected, strict=True):
        np.testing.assert_array_equal(found, wanted, strict=True)


@every_target
def test_matmuls_of_every_pair_of_types(family, kernels):
    feed, weights, nodes = {}, {}, []
    for number, (left, right) in enumerate(itertools.product(TYPES, TYPES)):
        a, b, y, z = names = [f"{name}{number}" for name in "abyz"]
        feed[a], feed[y] = codes(left, 13, 203), codes(left, seed=number)
        feed[a][0], columns = np.iinfo(left).max, codes(right, 203, 37)
        columns[:, 0], columns[:, 1] = np.iinfo(right).min, np.iinfo(right).max
        (feed if number % 3 else weights)[b], weights[z] = columns, codes(right, 37)
        nodes.append(make_node("MatMulInteger", names, [f"sums{number}"]))
    agrees_exactly(family, make_model(nodes, feed, [x.output[0] for x in nodes], weights), feed)
    assert len(found := factors_of(kernels)) == 4 and all(found)


@every_target
def test_convolutions_pad_with_the_zero_point(family, kernels):
    feed = {"x": codes("uint8", 2, 6, 11, 9), "zero": np.array(201, "uint8")}
    weights = {
        "plain": codes("int8", 19, 6, 3, 3),
        "grouped": codes("uint8", 10, 3, 2, 3),
        "depthwise": codes("uint8", 6, 1, 3, 3),
        "offset": np.array(37, "uint8"),
    }
    convolve = lambda name, *rest, **settings: make_node(
        "ConvInteger", ["x", name, "zero", *rest], [f"{name}_sums"], pads=[1, 2, 0, 1], **settings
    )
    nodes = [
        convolve("plain", strides=[2, 1]),
        convolve("grouped", "offset", group=2, dilations=[2, 1]),
        convolve("depthwise", "offset", group=6),
    ]
    agrees_exactly(family, make_model(nodes, feed, [x.output[0] for x in nodes], weights), feed)
    assert len(found := factors_of(kernels)) == 2 and all(found)


@pytest.mark.parametrize("family", ["native", "baseline"])
@pytest.mark.parametrize(
    ("a", "b"),
    [
        (Weight(codes("int8", 37, 50)), codes("uint8", 50, 21)),
        (codes("uint8", 21, 52), Weight(codes("int8", 52, 1))),
        (Weight(codes("uint8", 37, 52)), codes("uint8", 52, 1)),
        (codes("int8", 3, 1, 7, 9), codes("uint8", 2, 9, 35)),
        (codes("uint8", 1, 4099), Weight(codes("int8", 4099, 70))),
        (codes("uint8", 5, 2), Weight(codes("int8", 2, 3))),
    ],
)
def test_either_operand_may_give_the_columns(family, a, b):
    zeros = (Weight(codes(np.asarray(x).dtype, seed=5)) for x in (a, b))
    agrees_exactly(family, *build("MatMulInteger", a, b, *zeros))


def test_zero_points_for_each_row():
    a, b, zeros = codes("uint8", 13, 41), codes("int8", 41, 19), codes("uint8", 13)
    (found,) = run_on("native", *build("MatMulInteger", a, Weight(b), zeros))
    np.testing.assert_array_equal(found, (a.astype(int) - zeros[:, None]) @ b)


def dequantised_product(op_type, x, w, axis, **settings):
    scales = np.linspace(0.01, 0.02, w.shape[axis], dtype="f4")
    weights = {"w": w, "s": scales, "z": codes(w.dtype, scales.size)}
    weights |= {"step": np.float32(0.03), "zero": codes(x.dtype, seed=3)}
    nodes = [
        make_node("DequantizeLinear", ["x", "step", "zero"], ["a"]),
        make_node("DequantizeLinear", ["w", "s", "z"], ["b"], axis=axis),
        make_node(op_type, ["a", "b"], ["y"], **settings),
    ]
    model, feed = make_model(nodes, {"x": x}, ["y"], weights, opset=21), {"x": x}
    (found,), (expected,) = run_on("native", model, feed), ReferenceEvaluator(model).run(None, feed)
    np.testing.assert_allclose(found, expected, 0, 1e-5 * abs(expected).max())


@pytest.mark.parametrize(
    ("op_type", "x", "w", "axis", "settings"),
    [
        ("MatMul", codes("uint8", 2, 7, 45), codes("int8", 45, 23), 1, {}),
        ("Gemm", codes("int8", 7, 45), codes("uint8", 23, 45), 0, {"transB": 1}),
        ("Conv", codes("int8", 1, 3, 9, 11), codes("int8", 21, 3, 3, 3), 0, {"pads": [1] * 4}),
    ],
)
def test_dequantised_operands_are_multiplied_as_codes(op_type, x, w, axis, settings, kernels):
    dequantised_product(op_type, x, w, axis, **settings)
    assert [factors.total for factors in factors_of(kernels)] == [np.int32]


def test_a_scale_that_varies_along_the_depth_stays_within_the_sum(kernels):
    dequantised_product("MatMul", codes("uint8", 7, 45), codes("int8", 45, 23), 0)
    assert not any(factors and factors.are_words for factors in factors_of(kernels))


def test_a_sum_that_could_overflow_int32_stays_in_floats():
    x = np.full((2, 40001), 255, "uint8")
    nodes = [
        make_node("DequantizeLinear", ["x", "step"], ["a"]),
        make_node("Gemm", ["a", "a"], ["y"], transB=1),
    ]
    model = make_model(nodes, {"x": x}, ["y"], {"step": np.float32(0.5)})
    np.testing.assert_allclose(run_on("native", model, {"x": x})[0], 127.5**2 * 40001, 1e-3)
