"""What an op of one's own is written with, beside the operators and methods of `Tensor`."""

from ...dialects.functions import (
    ceil,
    concat,
    cos,
    custom_gradient,
    erf,
    exp,
    expm1,
    floor,
    log,
    log1p,
    log_softmax,
    maximum,
    minimum,
    pad,
    relu,
    sigmoid,
    sign,
    sin,
    softmax,
    sqrt,
    stack,
    stop_gradient,
    take,
    tanh,
)
from ...dialects.tensor import constant, full, iota, where

__all__ = [
    "ceil", "concat", "constant", "cos", "custom_gradient", "erf", "exp", "expm1", "floor", "full",
    "iota", "log", "log1p", "log_softmax", "maximum", "minimum", "pad", "relu", "sigmoid", "sign",
    "sin", "softmax", "sqrt", "stack", "stop_gradient", "take", "tanh", "where",
]  # fmt: skip
