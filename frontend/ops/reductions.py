"""Reductions, running reductions, and the search for extremes."""

import math
from collections.abc import Callable, Sequence

from ...dialects import functions as f
from ...dialects.control_flow import for_loop
from ...dialects.graph import with_size
from ...dialects.tensor import Tensor, full, where
from ...support.dims import same
from ...support.dtypes import FLOATS, INT64, SIGNED, UINT64, Shape, identity
from ...support.errors import ModelError
from ..registry import imports
from .arithmetic import as_float
from .operands import Integers, integer, integers, read_size

Reduction = Callable[[Tensor, Shape], Tensor]
"""From a tensor and some of its axes to a tensor in which those have size one."""


def reduces(op_type: str) -> Callable[[Reduction], Reduction]:
    def register(reduction: Reduction) -> Reduction:
        @imports(op_type)
        def rule(
            x: Tensor,
            axes: Integers | None = None,
            *,
            keepdims: int = 1,
            noop_with_empty_axes: int = 0,
        ) -> Tensor:
            named = set(map(x.axis, integers(axes)))
            reduced = x.axes(named if named or noop_with_empty_axes else None)
            y = f.cast_back(reduction(x, reduced), x.dtype)
            return y if keepdims else y.squeeze(reduced)

        return reduction

    return register


@reduces("ReduceSum")
def total(x: Tensor, axes: Shape) -> Tensor:
    return x.sum(axes, keepdims=True)


@reduces("ReduceProd")
def product(x: Tensor, axes: Shape) -> Tensor:
    return x.prod(axes, keepdims=True)


@reduces("ReduceMax")
def largest(x: Tensor, axes: Shape) -> Tensor:
    return x.max(axes, keepdims=True)


@reduces("ReduceMin")
def smallest(x: Tensor, axes: Shape) -> Tensor:
    return x.min(axes, keepdims=True)


@reduces("ReduceMean")
def mean(x: Tensor, axes: Shape) -> Tensor:
    if x.dtype not in FLOATS:
        # The sum may not fit where the mean does.
        x = x.cast(INT64 if x.dtype in SIGNED else UINT64)
    return x.mean(axes, keepdims=True)


@reduces("ReduceSumSquare")
def sum_of_squares(x: Tensor, axes: Shape) -> Tensor:
    return total(x * x, axes)


def lp_norm(x: Tensor, p: float, axes: Sequence[int], *, keepdims: bool = False) -> Tensor:
    """The p-norm. Its gradient at zero is zero, where that of the root alone is infinite."""
    if p == 1:
        return abs(x).sum(axes, keepdims=keepdims)
    powers = (x * x if p == 2 else abs(x) ** p).sum(axes, keepdims=keepdims)
    positive = where(powers.equals(0), 1, powers)
    return where(powers.equals(0), 0, f.sqrt(positive) if p == 2 else positive ** (1 / p))


@reduces("ReduceL1")
def l1_norm(x: Tensor, axes: Shape) -> Tensor:
    return lp_norm(x, 1, axes, keepdims=True)


@reduces("ReduceL2")
def l2_norm(x: Tensor, axes: Shape) -> Tensor:
    return lp_norm(as_float(x), 2, axes, keepdims=True)


@reduces("ReduceLogSum")
def log_sum(x: Tensor, axes: Shape) -> Tensor:
    return f.log(total(as_float(x), axes))


@reduces("ReduceLogSumExp")
def log_sum_exp(x: Tensor, axes: Shape) -> Tensor:
    """Elements of minus infinity get no gradient, even if there are no others."""
    x = as_float(x)
    peak = f.stop_gradient(largest(x, axes))
    shift = where(abs(peak) < math.inf, peak, 0)
    weight = total(f.exp(x - shift), axes)
    zero = weight.equals(0)
    return where(zero, -math.inf, f.log(where(zero, 1, weight)) + shift)


def _running(x: Tensor, combiner: str, axis: int, exclusive: int, reverse: int) -> Tensor:
    if reverse:
        return _running(x.flip(axis), combiner, axis, exclusive, reverse=0).flip(axis)
    if exclusive:
        shift = with_size((0,) * x.rank, x.axis(axis), 1)
        x = f.pad(x, shift, [-n for n in shift], identity(combiner, x.dtype))
    return f.cumulate(x, combiner, axis)


@imports("CumSum")
def running_sum(x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    return _running(x, "add", integer(axis), exclusive, reverse)


@imports("CumProd")
def running_product(x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    return _running(x, "mul", integer(axis), exclusive, reverse)


@imports("LogCumSumExp")
def running_log_sum_exp(x: Tensor, *, axis: int = 0) -> Tensor:
    """A loop, since no one shift suits every prefix."""
    rows = x.move_axis(axis, 0)
    if x.info.is_empty:
        return x

    def step(before: Tensor, row: Tensor) -> list[Tensor]:
        after = log_sum_exp(f.stack([before, row]), (0,)).squeeze(0)
        return [after, after]

    nothing = full(rows.shape[1:], -math.inf, x.dtype)
    return for_loop(rows.shape[0], [nothing], [rows], step)[1].move_axis(0, axis)


def position_of(extreme: Reduction, x: Tensor, axis: int, last: int = 0) -> Tensor:
    """The axis remains, with size one. NaN counts as the extreme, as in NumPy and PyTorch."""
    found = x.equals(extreme(x, (axis,))) | f.is_nan(x)
    index = where(found, f.positions(x.shape, axis), 0 if last else x.shape[axis] - 1)
    return index.reduce("max" if last else "min", axis, keepdims=True)


def _arg_extreme(extreme: Reduction, x: Tensor, axis: int, keepdims: int, last: int) -> Tensor:
    axis = x.axis(axis)
    if x.shape[axis] < 1:
        raise ModelError(f"axis {axis} of {x.info} is empty")
    index = position_of(extreme, x, axis, last)
    return index if keepdims else index.squeeze(axis)


@imports("ArgMax")
def arg_max(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
    return _arg_extreme(largest, x, axis, keepdims, select_last_index)


@imports("ArgMin")
def arg_min(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
    return _arg_extreme(smallest, x, axis, keepdims, select_last_index)


@imports("TopK")
def top_k(
    x: Tensor, k: Tensor | int, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> list[Tensor]:
    """Always sorted, which is one of the orders that `sorted=0` allows."""
    count = read_size(k)
    if not 0 <= count <= x.shape[x.axis(axis)]:
        raise ModelError(f"cannot take {count} elements along axis {axis} of {x.info}")
    if same(count, 1) and largest:
        indices = arg_max(x, axis=axis)
    else:
        order = f.argsort(x, axis, descending=bool(largest), first=count)
        indices = order.along(axis, slice(count))
    return [f.gather(x, indices, axis), indices]
