"""NumPy's names for common functions, over a `Model`'s values and a program's tensors alike."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ...dialects import functions as f
from ...dialects import tensor
from ...dialects.functions import custom_gradient, stop_gradient
from ...dialects.tensor import constant, full, iota
from ..model import ops
from ..model.values import Value, alike

__all__ = [
    "ceil", "concat", "constant", "cos", "custom_gradient", "erf", "exp", "expm1", "floor", "full",
    "iota", "log", "log1p", "log_softmax", "maximum", "minimum", "pad", "relu", "sigmoid", "sign",
    "sin", "softmax", "sqrt", "stack", "stop_gradient", "take", "tanh", "where",
]  # fmt: skip

Function = Callable[..., Any]


def _either(on_tensors: Function, on_values: Function) -> Function:
    @functools.wraps(on_tensors)
    def function(*arguments: Any, **keywords: Any) -> Any:
        given = (*arguments, *keywords.values())
        flat = (x for each in given for x in (each if isinstance(each, list | tuple) else [each]))
        is_edit = any(isinstance(x, Value) for x in flat)
        return (on_values if is_edit else on_tensors)(*arguments, **keywords)

    return function


def _log1p(x: Value) -> Value:
    """ONNX has no such op. The quotient makes up for the rounding of `1 + x`."""
    sum = 1 + x
    is_plain = (sum == 1) | (x == np.inf)
    return ops.Where(is_plain, x, ops.Log(sum) * (x / ops.Where(is_plain, 1, sum - 1)))


def _expm1(x: Value) -> Value:
    half = ops.Tanh(x / 2)
    is_small = abs(x) < 1
    return ops.Where(is_small, 2 * half / ops.Where(is_small, 1 - half, 1), ops.Exp(x) - 1)


def _log_softmax(x: Value, axis: int) -> Value:
    """Before opset 13, the op of this name joins all axes from `axis` on."""
    shifted = x - x.max(axis, keepdims=True)
    return shifted - ops.Log(ops.Exp(shifted).sum(axis, keepdims=True))


def _pad(x: Value, before: Any, after: Any, fill: float = 0) -> Value:
    return ops.Pad(x, [*before, *after], fill or None)


def _stack(parts: Any, axis: int = 0) -> Value:
    return ops.Concat([ops.Unsqueeze(x, axes=[axis]) for x in parts], axis=axis)


ceil, floor = _either(f.ceil, ops.Ceil), _either(f.floor, ops.Floor)
sin, cos, tanh = _either(f.sin, ops.Sin), _either(f.cos, ops.Cos), _either(f.tanh, ops.Tanh)
exp, log, sqrt = _either(f.exp, ops.Exp), _either(f.log, ops.Log), _either(f.sqrt, ops.Sqrt)
expm1, log1p, erf = _either(f.expm1, _expm1), _either(f.log1p, _log1p), _either(f.erf, ops.Erf)
relu, sigmoid = _either(f.relu, ops.Relu), _either(f.sigmoid, ops.Sigmoid)
sign = _either(f.sign, ops.Sign)
maximum = _either(f.maximum, lambda a, b: ops.Max(*alike(a, b)))
minimum = _either(f.minimum, lambda a, b: ops.Min(*alike(a, b)))
where = _either(tensor.where, lambda condition, a, b: ops.Where(condition, *alike(a, b)))
log_softmax = _either(f.log_softmax, _log_softmax)
softmax = _either(f.softmax, lambda x, axis: ops.Exp(_log_softmax(x, axis)))
concat = _either(f.concat, lambda parts, axis: ops.Concat(parts, axis=axis))
stack, pad = _either(f.stack, _stack), _either(f.pad, _pad)
take = _either(f.take, lambda table, indices, axis: ops.Gather(table, indices, axis=axis))
