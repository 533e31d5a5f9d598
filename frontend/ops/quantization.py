"""Linear quantisation, and matrix products of quantised integers.

Gradients pass straight through the rounding, as with PyTorch's `fake_quantize` functions.
"""

from ...dialects import functions as f
from ...dialects.graph import with_size
from ...dialects.tensor import Tensor, full, where
from ...support.dims import minimum, same
from ...support.dtypes import FLOAT32, FLOATS, INT32, NARROW, NARROW_FLOATS, UINT8, highest, lowest
from ...support.errors import ModelError
from ..registry import imports
from ..values.narrow import narrowed
from .operands import aligned, element_type
from .resize import repeat_each


def nearest_code(steps: Tensor, zero_point: Tensor, *, saturate: bool = True) -> Tensor:
    """The nearest code, in the zero point's type, to a value measured in steps of the scale.

    A value that is clipped gets no gradient.
    """
    dtype, zero = zero_point.dtype, zero_point.cast(steps.dtype)
    if dtype in NARROW_FLOATS:
        return narrowed(steps + zero, dtype, saturate=saturate)
    code = f.round_even(steps) + zero
    # Each of these is one instruction, and the first also takes care of NaN.
    raised = where(code > lowest(dtype), code, lowest(dtype))
    bounded = where(raised < highest(dtype), raised, highest(dtype))
    gradient = lambda dy: [where(bounded.equals(code), dy.cast(steps.dtype), 0)]
    y = bounded.cast(FLOAT32).unrounded(dtype) if dtype in NARROW else bounded.cast(dtype)
    return f.custom_gradient(y, [steps + zero], gradient)


def centred(codes: Tensor, zero_point: Tensor | None) -> Tensor:
    """The codes less their zero point, as int32, or as float32 for a narrow type."""
    wide = codes.cast(FLOAT32 if codes.dtype in NARROW else INT32)
    return wide if zero_point is None else wide - zero_point.cast(wide.dtype)


def _spread(parameter: Tensor, x: Tensor, axis: int, block_size: int) -> Tensor:
    """A scale or zero point for a tensor, an axis or blocks, shaped to broadcast against `x`."""
    if same(parameter.size, 1) and not block_size:
        return parameter.reshape(())
    axis = x.axis(axis)
    extent = x.shape[axis]
    expected = with_size(x.shape, axis, -(-extent // block_size)) if block_size else (extent,)
    if parameter.shape != expected:
        raise ModelError(
            f"scales and zero points need shape {list(expected)}: got {parameter.info}"
        )
    if not block_size:
        return aligned(parameter, axis, x.rank)
    return repeat_each(parameter, axis, minimum(block_size, extent)).along(axis, slice(extent))


@imports("QuantizeLinear", widen=False)
def quantize(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    if zero_point is None:
        zero_point = full(scale.shape, 0, element_type(output_dtype, UINT8))
    division = element_type(precision, scale.dtype if scale.dtype in FLOATS else FLOAT32)
    cast = f.rounded if precision else Tensor.cast
    steps = cast(x, division) / _spread(cast(scale, division), x, axis, block_size)
    steps = cast(steps, division)
    zero_point = _spread(zero_point, x, axis, block_size)
    return nearest_code(steps.widened(), zero_point, saturate=bool(saturate))


@imports("DequantizeLinear", widen=False)
def dequantize(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    scale = scale.cast(FLOAT32) if scale.dtype in NARROW else scale
    codes, step = x, _spread(scale.widened(), x, axis, block_size)
    zero = None if zero_point is None else _spread(zero_point, x, axis, block_size)
    if block_size and x.info.is_static and not x.shape[axis := x.axis(axis)] % block_size:
        # With an axis for the blocks, a matmul can see that a scale serves a whole block.
        blocks = x.shape[axis] // block_size, block_size
        codes = x.reshape((*x.shape[:axis], *blocks, *x.shape[axis + 1 :]))
        step, zero = step.reshape(codes.shape), None if zero is None else zero.reshape(codes.shape)
    y = (centred(codes, zero).cast(step.dtype) * step).reshape(x.shape)
    return y.cast(element_type(output_dtype, scale.dtype))


@imports("DynamicQuantizeLinear")
def quantize_dynamically(x: Tensor) -> list[Tensor]:
    """The range holds every value, so all of them get a gradient, and the range itself none."""
    fixed = f.stop_gradient(x)
    low, high = f.minimum(fixed.min(), 0), f.maximum(fixed.max(), 0)
    scale = where(high.equals(low), 1, (high - low) / highest(UINT8))
    zero_point = nearest_code(-low / scale, full((), 0, UINT8))
    steps = x / scale
    return [f.standing_for(nearest_code(steps, zero_point), steps), scale, zero_point]


def _per_row(parameter: Tensor) -> Tensor:
    """A vector that describes the left operand of a product has one entry for each row."""
    parameter = _squeezed(parameter)
    return parameter[:, None] if parameter.rank == 1 else parameter


def _squeezed(parameter: Tensor) -> Tensor:
    return parameter.reshape(()) if same(parameter.size, 1) else parameter


@imports("MatMulInteger")
def integer_matmul(
    a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    return centred(a, None if a_zero is None else _per_row(a_zero)) @ centred(b, b_zero)


@imports("QLinearMatMul")
def quantized_matmul(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
) -> Tensor:
    scale = _per_row(a_scale) * _squeezed(b_scale) / _per_row(y_scale)
    return nearest_code(
        integer_matmul(a, b, a_zero, b_zero).cast(FLOAT32) * scale, _per_row(y_zero)
    )
