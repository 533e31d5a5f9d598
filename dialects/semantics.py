"""What each graph primitive means, in NumPy. This folds constants and is the tests' oracle."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..support import dtypes
from ..support.dtypes import BOOL, FLOATS, HALVES, Shape
from ..support.factors import Factors
from . import graph
from .attributes import Literal

Array = np.ndarray


def _divide(a: Array, b: Array) -> Array:
    if a.dtype in FLOATS:
        return a / b
    return np.where(b == 0, 0, (a - np.fmod(a, b)) // b).astype(a.dtype)


def _erf(x: Array) -> Array:
    return np.vectorize(math.erf, otypes=[x.dtype])(x)


_FUNCTIONS: dict[str, Callable[..., Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": _divide,
    "rem": np.fmod,
    "neg": np.negative,
    "max": np.maximum,
    "min": np.minimum,
    "relu": lambda x: np.maximum(x, 0),
    "erf": _erf,
    "sigmoid": lambda x: np.exp(-np.logaddexp(0, -x.astype(np.float64))).astype(x.dtype),
    "not": np.invert,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "shl": np.left_shift,
    "shr": np.right_shift,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
}
_COMBINERS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def _arithmetic(name: str) -> Callable[..., Array]:
    function = _FUNCTIONS.get(name) or getattr(np, name)

    def rule(*operands: Array) -> Array:
        if (dtype := operands[0].dtype) not in HALVES:
            return function(*operands)
        result = function(*(x.astype(np.float32) for x in operands))
        return result if result.dtype == BOOL else result.astype(dtype)

    return rule


def _cast(x: Array, *, to: str) -> Array:
    if x.dtype in FLOATS and np.dtype(to) in dtypes.INTEGERS and to != "uint64":
        x = x.astype(np.int64)
    return x.astype(to)


def _slice(x: Array, *, starts: Shape, steps: Shape, shape: Shape) -> Array:
    runs = zip(starts, steps, shape, strict=True)
    return x[np.ix_(*(start + step * np.arange(size) for start, step, size in runs))]


def _windows(x: Array, *, axes: Shape, sizes: Shape, strides: Shape, dilations: Shape) -> Array:
    for axis, size, stride, dilation in zip(axes, sizes, strides, dilations, strict=True):
        starts = np.arange(0, x.shape[axis] - (size - 1) * dilation, stride)
        x = np.moveaxis(x.take(starts[:, None] + dilation * np.arange(size), axis), axis + 1, -1)
    return x


def _overlap_add(x: Array, *, shape: Shape, **windows: Shape) -> Array:
    total = np.zeros(math.prod(shape), x.dtype)
    np.add.at(total, _windows(np.arange(total.size).reshape(shape), **windows), x)
    return total.reshape(shape)


def _pad(x: Array, fill: Array, *, before: Shape, after: Shape, between: Shape) -> Array:
    spans = [max(n + (n - 1) * gap, 0) for n, gap in zip(x.shape, between, strict=True)]
    shape = [sum(sizes) for sizes in zip(before, spans, after, strict=True)]
    result: Array = np.broadcast_to(fill, shape).copy()
    runs = zip(before, spans, between, strict=True)
    result[tuple(slice(low, low + span, gap + 1) for low, span, gap in runs)] = x
    return result


def _targets(table: Array, indices: Array, axis: int) -> tuple[Array, ...]:
    grid: list[Array] = [*np.indices(table.shape, sparse=True)]
    grid[axis] = indices.clip(0, table.shape[axis] - 1)
    return tuple(grid)


def _scatter(table: Array, indices: Array, updates: Array, *, axis: int, combiner: str) -> Array:
    result, targets = table.copy(), _targets(table, indices, axis)
    if combiner == "replace":
        result[targets] = updates
    else:
        _COMBINERS[combiner].at(result, targets, updates)
    return result


def _reduce(x: Array, *, combiner: str, axes: Shape) -> Array:
    start = dtypes.identity(combiner, x.dtype)
    wide = np.float64 if x.dtype in FLOATS else x.dtype
    return _COMBINERS[combiner].reduce(x, axes, wide, keepdims=True, initial=start).astype(x.dtype)


def _argsort(x: Array, *, axis: int, descending: bool = False, first: int = 0) -> Array:
    if first:
        return _argsort(x, axis=axis, descending=descending).take(range(first), axis)
    if not descending:
        return np.argsort(x, axis, stable=True)
    return x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, stable=True), axis)


def _words(x: Array, *, axis: int, count: int) -> Array:
    adjacent = np.ascontiguousarray(np.moveaxis(x, axis, -1))
    return np.moveaxis(adjacent.view(f"uint{8 * count * x.itemsize}"), -1, axis)


def _matmul(
    lhs: Array, rhs: Array, *, spec: str, partials: str = "", factors: Factors | None = None
) -> Array:
    if factors:
        pairs = zip((lhs, rhs), factors[:2], strict=True)
        lhs, rhs = (x[..., None].copy().view(dtype).astype(factors.total) for x, dtype in pairs)
        within = graph.unused_letter(spec)
        spec = spec.replace(",", f"{within},").replace("->", f"{within}->")
    wide = np.float64 if lhs.dtype in FLOATS else lhs.dtype
    return np.einsum(spec, lhs.astype(wide), rhs.astype(wide), optimize=True).astype(lhs.dtype)


def _convolution(images: Array, filters: Array, *, partials: str = "", **at: Shape) -> Array:
    rank = images.ndim - 3
    low, high = ((0, *(max(n, 0) for n in at[side]), 0, 0) for side in ("before", "after"))
    gaps = (0, *(n - 1 for n in at["spread"]), 0, 0)
    padded = _pad(images, np.zeros((), images.dtype), before=low, after=high, between=gaps)
    crops = zip(at["before"], at["after"], strict=True)
    padded = padded[(slice(None), *(slice(max(-a, 0), min(b, 0) or None) for a, b in crops))]
    axes, sizes = tuple(range(1, rank + 1)), filters.shape[:rank]
    windows = _windows(
        padded, axes=axes, sizes=sizes, strides=at["strides"], dilations=at["dilations"]
    )
    where, within = "ABCDEFGH"[:rank], "PQRSTUVW"[:rank]
    return _matmul(windows, filters, spec=f"n{where}gc{within},{within}gco->n{where}go")


def _softmax(x: Array, *, axis: int, guarded: bool = False) -> Array:
    weights = np.exp(x - x.max(axis, keepdims=True))
    y = weights / weights.sum(axis, keepdims=True)
    return np.where(np.isnan(y), 0, y) if guarded else y


def _attention(
    q: Array,
    k: Array,
    v: Array,
    *bias: Array,
    scale: Literal,
    guarded: bool = False,
    mixed: bool = False,
) -> Array:
    scores = sum(bias, q @ k.swapaxes(-2, -1) * scale.elements.item())
    return _softmax(scores, axis=-1, guarded=guarded) @ v


def _normalize(x: Array, epsilon: Array, *, axes: Shape) -> Array:
    wide = x.astype(np.float64)
    centred = wide - wide.mean(axes, keepdims=True)
    return (centred / np.sqrt(wide.var(axes, keepdims=True) + epsilon)).astype(x.dtype)


def _gelu(x: Array, *, approximate: bool = False) -> Array:
    if approximate:
        return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return 0.5 * x * (1 + _erf(x * math.sqrt(0.5)))


RULES: dict[type[graph.Primitive], Callable[..., Array]] = {
    **{kind: _arithmetic(name) for name, kind in graph.ARITHMETIC.items()},
    graph.ConstantOp: lambda *, value, shape=(): value.array(shape),
    graph.SizesOp: lambda *, values, shape=(): np.array(values, np.int64).reshape(shape),
    graph.IotaOp: lambda *, count: np.arange(count, dtype=np.int64),
    graph.SelectOp: np.where,
    graph.CastOp: _cast,
    graph.BitcastOp: lambda x, *, to: x.view(to),
    graph.ReshapeOp: lambda x, *, shape: x.reshape(shape),
    graph.TransposeOp: lambda x, *, perm: x.transpose(perm),
    graph.BroadcastOp: lambda x, *, shape: np.broadcast_to(x, shape),
    graph.SliceOp: _slice,
    graph.WindowsOp: _windows,
    graph.WordsOp: _words,
    graph.OverlapAddOp: _overlap_add,
    graph.PadOp: _pad,
    graph.ConcatOp: lambda *parts, axis: np.concatenate(parts, axis),
    graph.GatherOp: lambda table, indices, *, axis: table[_targets(table, indices, axis)],
    graph.ScatterOp: _scatter,
    graph.ReduceOp: _reduce,
    graph.CumulateOp: lambda x, *, combiner, axis: _COMBINERS[combiner].accumulate(
        x, axis, x.dtype
    ),
    graph.ArgsortOp: _argsort,
    graph.MatmulOp: _matmul,
    graph.ConvolutionOp: _convolution,
    graph.SoftmaxOp: _softmax,
    graph.NormalizeOp: _normalize,
    graph.GeluOp: _gelu,
    graph.AttentionOp: _attention,
}


def evaluate(
    kind: type[graph.Primitive], operands: Sequence[Array], settings: Mapping[str, Any]
) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(RULES[kind](*operands, **settings))
