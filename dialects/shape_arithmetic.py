"""Folds ops on small integer tensors whose elements are run-time sizes."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..support import dims
from ..support.dtypes import BOOL, INT32, INT64, TensorInfo
from . import graph
from .semantics import RULES, Array

HOLD_SIZES = INT64, INT32


def _truncated(a: int, b: int) -> int:
    if b < 0:
        return -_truncated(a, -b)
    return 0 if b < 1 else a // b if a >= 0 else -(-a // b)


def _equal(a: int, b: int) -> bool:
    return a <= b <= a if dims.oracle.get() is None else a == b


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs", "lt", "le")},
    "div": _truncated,
    "rem": lambda a, b: 0 if _equal(b, 0) else a - _truncated(a, b) * b,
    "min": dims.minimum,
    "max": dims.maximum,
    "relu": lambda x: dims.maximum(x, 0),
    "eq": _equal,
    "ne": lambda a, b: not _equal(a, b),
}
_MOVES = graph.View | graph.ConcatOp | graph.PadOp


def on_sizes(
    kind: type[graph.Primitive],
    arrays: Sequence[Array],
    settings: Mapping[str, Any],
    info: TensorInfo,
) -> Array | None:
    """The elements of an op's result, if it is one that sizes can pass through."""
    if info.dtype not in (*HOLD_SIZES, BOOL):
        return None
    objects = [x.astype(object) for x in arrays]
    each = lambda function: np.frompyfunc(function, len(objects), 1)(*objects)
    if issubclass(kind, _MOVES):
        result = RULES[kind](*objects, **settings)
    elif kind in (graph.GatherOp, graph.ScatterOp) and dims.is_static(objects[1].flat):
        objects[1] = arrays[1].astype(INT64)
        result = RULES[kind](*objects, **settings)
    elif kind is graph.SelectOp:
        result = each(lambda condition, chosen, other: chosen if condition else other)
    elif kind is graph.CastOp:
        result = each(lambda x: not _equal(x, 0) if info.dtype == BOOL else x)
    elif kind is graph.ReduceOp:
        result, combine = objects[0], np.frompyfunc(_FUNCTIONS[settings["combiner"]], 2, 1)
        for axis in settings["axes"]:
            result = combine.reduce(result, axis, keepdims=True)
    elif (name := kind.name.removeprefix("graph.")) in _FUNCTIONS:
        result = each(_FUNCTIONS[name])
    else:
        return None
    return np.asarray(result, object)


def settled(
    kind: type[graph.Primitive],
    arrays: Sequence[Array],
    settings: Mapping[str, Any],
    info: TensorInfo,
) -> Array | None:
    """The same, unless it would take a guard. Only a result that decides a shape is worth one."""
    judge = dims.oracle.get()
    token = dims.oracle.set(None)
    try:
        result = on_sizes(kind, arrays, settings, info)
    except dims.Unsettled:
        return None
    finally:
        dims.oracle.reset(token)
    if result is None or judge is None:
        return result
    canonical = lambda x: judge.canonical(x) if isinstance(x, dims.Dim) else x
    return np.asarray(np.frompyfunc(canonical, 1, 1)(result), object)
