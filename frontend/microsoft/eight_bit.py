"""Ops on 8-bit codes. Gradients pass straight through the rounding, as in the standard's."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from ...dialects import functions as f
from ...dialects.tensor import Tensor, constant, where
from ...support.dtypes import FLOAT32, DType
from ..ops import recurrent
from ..ops.activations import leaky_relu
from ..ops.pooling import average_pool, global_average_pool
from ..ops.quantization import (
    centred,
    dequantize,
    integer_matmul,
    nearest_code,
    quantize,
    quantize_dynamically,
)
from .domain import biased, imports

imports("QuantizeLinear", widen=False)(quantize)
imports("DequantizeLinear", widen=False)(dequantize)


def _requantized(y: Tensor, scale: Tensor, zero: Tensor | None, dtype: DType) -> Tensor:
    return quantize(y, scale, constant(0, dtype) if zero is None else zero)


@imports("MatMulIntegerToFloat")
def matmul_integer_to_float(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    sums = integer_matmul(a, b, a_zero, b_zero).cast(a_scale.dtype)
    return biased(sums * (a_scale * b_scale), bias)


@imports("DynamicQuantizeMatMul")
def dynamic_quantize_matmul(
    a: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    codes, scale, zero = quantize_dynamically(a)
    return matmul_integer_to_float(codes, b, scale, b_scale, zero, b_zero, bias)


@imports("QGemm")
def quantized_gemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    c: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero: Tensor | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    a, b = (x.swap_axes(0, 1) if flips else x for x, flips in ((a, transA), (b, transB)))
    sums = biased(integer_matmul(a, b, a_zero, b_zero), c).cast(FLOAT32)
    scale = alpha * a_scale * b_scale
    if y_scale is None or y_zero is None:
        return sums * scale
    return nearest_code(sums * (scale / y_scale), y_zero)


def _rounded_to_bytes(x: Tensor) -> Tensor:
    return dequantize(*quantize_dynamically(x))


@imports("DynamicQuantizeLSTM")
def dynamic_quantize_lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None,
    lengths: Tensor | None,
    initial_h: Tensor | None,
    initial_c: Tensor | None,
    peepholes: Tensor | None,
    w_scale: Tensor,
    w_zero: Tensor,
    r_scale: Tensor,
    r_zero: Tensor,
    **options: Any,
) -> list[Tensor]:
    """The input is quantised once, and the state at every step."""

    def weights(codes: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
        scale, zero = (given.reshape((codes.shape[0], -1, 1)) for given in (scale, zero))
        return centred(codes.swap_axes(1, 2), zero).cast(scale.dtype) * scale

    layer = _rounded_to_bytes(x), weights(w, w_scale, w_zero), weights(r, r_scale, r_zero)
    rest = bias, lengths, initial_h, initial_c, peepholes
    return recurrent.lstm(*layer, *rest, recall=_rounded_to_bytes, **options)


def _unary(
    function: Callable[..., Tensor],
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None,
    y_scale: Tensor,
    y_zero: Tensor | None = None,
    *,
    channels_last: int = 0,
    **options: Any,
) -> Tensor:
    values = dequantize(x, x_scale, x_zero)
    y = function(values.move_axis(-1, 1) if channels_last else values, **options)
    return _requantized(y.move_axis(1, -1) if channels_last else y, y_scale, y_zero, x.dtype)


def _binary(
    function: Callable[[Tensor, Tensor], Tensor],
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor | None,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor | None,
    y_scale: Tensor,
    y_zero: Tensor | None = None,
) -> Tensor:
    y = function(dequantize(a, a_scale, a_zero), dequantize(b, b_scale, b_zero))
    return _requantized(y, y_scale, y_zero, a.dtype)


imports("QLinearSigmoid")(partial(_unary, f.sigmoid))
imports("QLinearLeakyRelu")(partial(_unary, leaky_relu))
imports("QLinearAveragePool")(partial(_unary, average_pool))
imports("QLinearGlobalAveragePool")(partial(_unary, global_average_pool))
imports("QLinearAdd")(partial(_binary, Tensor.__add__))
imports("QLinearMul")(partial(_binary, Tensor.__mul__))


@imports("QLinearWhere")
def quantized_where(condition: Tensor, *operands: Any) -> Tensor:
    return _binary(partial(where, condition), *operands)


@imports("QLinearConcat")
def quantized_concat(y_scale: Tensor, y_zero: Tensor, *operands: Tensor, axis: int) -> Tensor:
    parts = [dequantize(*operands[start : start + 3]) for start in range(0, len(operands), 3)]
    return f.concat([quantize(part, y_scale, y_zero) for part in parts], axis)


@imports("QLinearSoftmax")
def quantized_softmax(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None,
    y_scale: Tensor,
    y_zero: Tensor,
    *,
    opset: int,
    axis: int = -1,
) -> Tensor:
    values, axis = dequantize(x, x_scale, x_zero), x.axis(axis)
    if opset < 13:
        values = values.reshape((*x.shape[:axis], math.prod(x.shape[axis:])))
    steps = f.softmax(values, axis).reshape(x.shape) * f.floor(1 / y_scale.reshape(()))
    return nearest_code(steps, y_zero.reshape(()))
