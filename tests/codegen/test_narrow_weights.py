"""Weights stay narrow in memory, and the kernel unpacks them."""

import ml_dtypes
import numpy as np
import pytest
from any_size import AnySizeFunction
from compiling import call
from contrib import Weight, node
from one_node import compute, sample
from onnx import TensorProto
from onnx.helper import make_node, make_tensor_value_info
from onnx.reference import ReferenceEvaluator
from oracle import gradients, make_model
from other_targets import run_on

from benday.dialects.tile import RHS
from benday.dialects.tile.views import view_op
from benday.support.dims import symbol
from benday.support.dtypes import BFLOAT16
from benday.support.plan import Plan

COLUMNS = 125


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, 0, 2e-6 * abs(expected).max(initial=1))


def bits_per_weight(kernels, depth, columns=COLUMNS):
    (product,) = (op for op in kernels if op.name == "tile.contract")
    buffer = view_op(product.views[RHS]).buffer.type
    *_, width = shape = buffer.get_shape()
    panels = -(-columns // width)
    return 8 * np.prod(shape) * product.layouts[RHS].dtype.itemsize / (panels * width * depth)


@pytest.mark.parametrize("family", ["native", "baseline", "neon"])
@pytest.mark.parametrize(
    ("rows", "depth", "bits", "block", "has_zeros"),
    [
        (1, 96, 4, 32, False),
        (7, 75, 4, 32, True),
        (1, 256, 2, 128, True),
        (13, 48, 8, 16, False),
        (1, 32, 8, 32, True),
    ],
)
def test_blocks_of_codes(family, rows, depth, bits, block, has_zeros, kernels):
    blocks, per_byte = -(-depth // block), 8 // bits
    codes = sample(COLUMNS, blocks, block, dtype="uint8", high=2**bits - 1)
    packed = sum(codes[..., i::per_byte] << i * bits for i in range(per_byte))
    scales, x = sample(COLUMNS, blocks), sample(rows, depth)
    zeros = sample(COLUMNS, blocks, low=0, high=2**bits) if has_zeros else None
    given = map(Weight, (packed, scales, *[zeros] * has_zeros))
    settings = {"K": depth, "N": COLUMNS, "bits": bits, "block_size": block}
    (found,) = run_on(family, *node("MatMulNBits", x, *given, **settings))
    steps = codes - np.float64(zeros[..., None] if has_zeros else 2 ** (bits - 1))
    assert_close(found, x @ (steps * scales[..., None]).reshape(COLUMNS, -1)[:, :depth].T)
    assert bits_per_weight(kernels, blocks * block) == bits + 32 * (1 + has_zeros) / block


@pytest.mark.parametrize("rows", [1, 9])
@pytest.mark.parametrize(
    ("dtype", "bits", "block", "has_zeros"),
    [
        (ml_dtypes.int4, 4, 32, False),
        (ml_dtypes.uint4, 4, 16, True),
        (np.int8, 8, 0, False),
        (np.uint8, 8, 64, True),
    ],
)
def test_dequantised_weights(rows, dtype, bits, block, has_zeros, kernels):
    depth, info = 192, ml_dtypes.iinfo(dtype)
    codes = lambda *shape: sample(*shape, dtype=int, low=info.min, high=info.max).astype(dtype)
    shape = (depth // block, COLUMNS) if block else (COLUMNS,)
    weights = {"w": codes(depth, COLUMNS), "s": sample(*shape)}
    weights |= {"z": codes(*shape)} if has_zeros else {}
    nodes = [
        make_node("DequantizeLinear", weights, ["b"], axis=0 if block else 1, block_size=block),
        make_node("MatMul", ["x", "b"], ["y"]),
    ]
    model = make_model(nodes, feed := {"x": sample(rows, depth)}, ["y"], weights, opset=21)
    assert_close(*run_on("native", model, feed), *ReferenceEvaluator(model).run(None, feed))
    assert bits_per_weight(kernels, depth) == bits + 32 * (1 + has_zeros) / (block or 64)


def test_a_convolution_with_dequantised_filters(kernels):
    weights = {"w": sample(21, 16, 3, 2, dtype="int8", low=-128, high=127), "s": sample(21)}
    nodes = [
        make_node("DequantizeLinear", weights, ["b"], axis=0),
        make_node("Conv", ["x", "b"], ["y"], pads=[1, 0, 2, 1]),
    ]
    model = make_model(nodes, feed := {"x": sample(2, 16, 5, 7)}, ["y"], weights, opset=21)
    assert_close(*run_on("native", model, feed), *ReferenceEvaluator(model).run(None, feed))
    assert bits_per_weight(kernels, 96, 21) == 10


@pytest.mark.parametrize("dtype", [np.float16, BFLOAT16, np.int8])
def test_any_number_of_rows(dtype, target, kernels):
    depth = 1040 if dtype == np.int8 else 1037
    weights = {"w": sample(depth, COLUMNS, dtype=dtype), "s": sample(COLUMNS)}
    is_half = dtype != np.int8
    product = lambda x, w, s: x @ (w.cast("f4") if is_half else w.cast("f4") * s)
    shapes = {"x": (symbol("batch"), depth)}
    program = AnySizeFunction(product, shapes, {"batch": 3}, weights, target=target, tiles=2)
    assert bits_per_weight(kernels, depth) == (16 if is_half else 10)
    wide = weights["w"].astype("f8") * (1 if is_half else weights["s"])
    for batch in 0, 1, 2, 7, 131:
        inputs = program.sample(batch=batch)
        assert_close(*program(inputs, batch=batch), inputs["x"] @ wide)


@pytest.mark.parametrize("rows", [1, 11])
@pytest.mark.parametrize("has_zeros", [False, True])
def test_the_gradient_of_the_activations_reads_narrow_weights(rows, has_zeros, kernels):
    codes = sample(80, 6, 32, dtype="uint8", high=15)
    scales, zeros = sample(80, 6), sample(80, 6, low=0, high=15) if has_zeros else np.float32(8)
    given = map(Weight, (codes[..., ::2] | codes[..., 1::2] << 4, scales, *[zeros] * has_zeros))
    model, feed = node("MatMulNBits", sample(rows, 192), *given, K=192, N=80, block_size=32)
    model.graph.node.append(make_node("Mul", ["y0", "dy"], ["y"]))
    model.graph.input.append(make_tensor_value_info("dy", TensorProto.FLOAT, [rows, 80]))
    model.graph.output[0].name, feed["dy"] = "y", (dy := sample(rows, 80))
    found = gradients(model, feed, [np.ones_like(dy)])["x0"]
    weights = (codes - np.float64(zeros)[..., None]) * scales[..., None]
    assert_close(found, dy @ weights.reshape(80, 192))
    backward = [op for op in kernels if op.layouts[0].shape[-2:] == (192, 80)]
    assert bits_per_weight(backward, 80, 192) == 4 + 2 * (1 + has_zeros)


def test_mixed_precision_leaves_codes_as_they_are(kernels):
    weights = {"w": sample(64, COLUMNS, dtype="int8"), "s": sample(COLUMNS)}
    product, x = lambda x, w, s: x @ (s * w.cast("f4")), sample(5, 64)
    (found,) = call(product, {"x": x}, weights, plan=Plan(precision="bfloat16"))
    assert_close(found, x.astype(BFLOAT16).astype("f8") @ (weights["s"] * weights["w"]))
    assert bits_per_weight(kernels, 64) == 8.5


def test_a_zero_point_that_wraps_around_is_not_taken_for_one():
    w, x = sample(64, COLUMNS, dtype="uint8", high=255), sample(5, 64)
    (found,) = call(lambda x, w: x @ (w.cast("u2") - 100).cast("f4"), {"x": x}, {"w": w})
    assert_close(found, x.astype("f8") @ (w.astype("u2") - 100))


def test_blocks_of_no_columns():
    given = map(Weight, (np.zeros((32, 0), "int8"), np.zeros((2, 0), "f4")))
    assert compute("DequantizeLinear", *given, axis=0, block_size=16).shape == (32, 0)
