"""Activation functions. At a kink, each takes the derivative that PyTorch takes."""

import math
from collections.abc import Callable

from ...dialects import functions as f
from ...dialects.tensor import Tensor, where
from ...support.errors import ModelError
from ..registry import imports
from .arithmetic import as_float
from .operands import aligned, require_choice
from .reductions import largest, position_of

imports("Relu")(f.relu)
imports("Sigmoid")(f.sigmoid)


@imports("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return where(x > 0, x, alpha * x)


@imports("PRelu", since=7)
def parametric_relu(x: Tensor, slope: Tensor) -> Tensor:
    return where(x > 0, x, slope * x)


@imports("PRelu")
def parametric_relu_by_channel(x: Tensor, slope: Tensor) -> Tensor:
    by_channel = slope.shape == x.shape[1:2]
    return parametric_relu(x, aligned(slope, 1, x.rank) if by_channel else slope)


@imports("ThresholdedRelu")
def thresholded_relu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return where(x > alpha, x, 0)


@imports("Elu")
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    # The inner select keeps an overflow in the unused branch out of the gradient.
    return where(x > 0, x, alpha * f.expm1(where(x > 0, 0, x)))


@imports("Selu")
def selu(
    x: Tensor, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323
) -> Tensor:
    return gamma * elu(x, alpha=alpha)


@imports("Celu")
def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return where(x > 0, x, alpha * f.expm1(where(x > 0, 0, x) / alpha))


@imports("HardSigmoid")
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    line = alpha * x + beta
    return where(line <= 0, 0, where(line >= 1, 1, line))


@imports("HardSwish")
def hard_swish(x: Tensor) -> Tensor:
    return x * hard_sigmoid(x, alpha=1 / 6)


@imports("Softplus")
def softplus(x: Tensor) -> Tensor:
    y = f.relu(x) + f.log1p(f.exp(-abs(x)))  # log(1 + exp(x)) overflows past x = 88
    return f.custom_gradient(y, [x], lambda dy: [dy * f.sigmoid(x)])


@imports("Softsign")
def softsign(x: Tensor) -> Tensor:
    return x / (1 + abs(x))


@imports("Mish")
def mish(x: Tensor) -> Tensor:
    return x * f.tanh(softplus(x))


@imports("Swish")
def swish(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return x * f.sigmoid(x if alpha == 1 else alpha * x)


@imports("Gelu")
def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    require_choice("approximate", approximate, ("none", "tanh"))
    return f.gelu(x, approximate=approximate == "tanh")


def _gated(gate: Tensor, value: Tensor) -> Tensor:
    if gate.shape != value.shape:
        raise ModelError(f"the gate {gate.info} and the value {value.info} must have one shape")
    return gate * value


@imports("SwiGLU")
def swish_gate(gate: Tensor, value: Tensor, *, alpha: float = 1.0) -> Tensor:
    return _gated(swish(gate, alpha=alpha), value)


@imports("GeGLU")
def gelu_gate(gate: Tensor, value: Tensor, *, approximate: str = "none") -> Tensor:
    return _gated(gelu(gate, approximate=approximate), value)


@imports("Shrink")
def shrink(x: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    real = as_float(x)
    return where(real < -lambd, real + bias, where(real > lambd, real - bias, 0)).cast(x.dtype)


def hardmax(x: Tensor, axis: int) -> Tensor:
    axis = x.axis(axis)
    return f.positions(x.shape, axis).equals(position_of(largest, x, axis)).cast(x.dtype)


def _import_along_axis(op_type: str, function: Callable[[Tensor, int], Tensor]) -> None:
    @imports(op_type, since=13)
    def over_one_axis(x: Tensor, *, axis: int = -1) -> Tensor:
        return function(x, axis)

    @imports(op_type)
    def over_trailing_axes(x: Tensor, *, axis: int = 1) -> Tensor:
        first = axis if axis == x.rank else x.axis(axis)
        rows = x.reshape((*x.shape[:first], math.prod(x.shape[first:])))
        return function(rows, -1).reshape(x.shape)


_import_along_axis("Softmax", f.softmax)
_import_along_axis("LogSoftmax", f.log_softmax)
_import_along_axis("Hardmax", hardmax)
