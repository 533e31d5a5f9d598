"""The schedule of a loop kernel: the order of its axes, its vectors, and how tiles share it."""

import math

from xdsl.ir import Operation

from ...dialects import graph, tile
from ...dialects.attributes import info_of
from ...dialects.traversal import producers, users
from ...support.layout import ceil_div
from ...support.target import Target
from .axes import Axis, axes_of, best_split, merged, set_axes

PARALLEL_WORK = 1 << 16
"""Fewer scalar operations than this take less time than moving their data to another core."""
MANY_ROWS = 1024
"""A sum down this many rows takes them whole, if they fit in registers."""
MOST_OPEN_AXES = 3
"""A deeper nest is one over windows, whose addresses need constant strides."""
LONG_OPS = ("exp", "expm1", "log", "log1p", "tanh", "erf", "sigmoid")
LONG_OP_COST = 16
STRIDED_COST = 0.7
"""The cost of one element of a gather or scatter, against that of a whole vector in order."""


def _is_long(op: Operation) -> bool:
    return isinstance(op, graph.Arithmetic) and op.function in LONG_OPS


def body_cost(op: tile.KernelWithBody) -> int:
    """Roughly how many instructions one pass through the body takes."""
    return sum(LONG_OP_COST if _is_long(x) else 1 for x in op.body.ops)


def schedule_loop(op: tile.LoopOp, target: Target, tiles: int) -> None:
    rank = len(tile.strided(op.views[0]).shape)
    axes = axes_of(op, (axis in op.inner.data for axis in range(rank)))
    whole = [i for i in range(len(op.views)) if all(axis.strides[i] for axis in axes)]
    leader = max(whole, key=lambda i: (i in op.written, -i), default=0)
    axes.sort(key=lambda axis: -abs(axis.strides[leader]))
    axes = merged(sorted(axes, key=lambda axis: bool(axis.role)))
    dtypes = [info_of(y).dtype for inner in op.body.ops for y in inner.results]
    width = min(target.lanes(dtype) for dtype in dtypes)
    candidates = [i for i, axis in enumerate(axes) if not (axis.role and op.ordered.data)]
    vector, lanes = -1, 1
    if candidates:
        chosen = min(reversed(candidates), key=lambda i: _vector_cost(op, axes, i, width))
        # It goes last among the outer axes or among the inner ones.
        vector = max(i for i, axis in enumerate(axes) if axis.role == axes[chosen].role)
        axes.insert(vector, axes.pop(chosen))
        lanes = min(width * _unrolling(op, axes, vector, width, target), axes[vector].size)
    set_axes(op, axes)
    _keep_long_result(op, axes)
    op.set(inner=[i for i, axis in enumerate(axes) if axis.role], vector=vector, lanes=lanes)
    op.set(open=_open_axes(op, axes))
    if (
        tiles > 1
        and candidates
        and math.prod(a.size for a in axes) * body_cost(op) >= PARALLEL_WORK
    ):
        _share(op, axes, tiles)


def _open_axes(op: tile.LoopOp, axes: list[Axis]) -> list[int]:
    """Those whose sizes can be arguments at no cost in speed, so that shapes share the code."""
    if len(axes) > MOST_OPEN_AXES or op.recurs:
        return []
    # The end of an open vector axis is done an element at a time, so it must come only once.
    if len(axes) == 1 and axes[0].size > op.lanes.data:
        return [0]
    return [i for i, axis in enumerate(axes) if i != op.vector.data and axis.size > tile.SHORT_AXIS]


def _keep_long_result(op: tile.LoopOp, axes: list[Axis]) -> None:
    """Park a slow function's result where its product will go, as softmax does its exponentials.

    The later pass then reads it back instead of computing it again.
    """
    for write in [x for x in op.body.ops if isinstance(x, tile.WriteOp)]:
        if not all(axis.strides[write.operand.data] for axis in axes):
            continue
        for source in (
            producers(write.value.owner) if isinstance(write.value.owner, Operation) else ()
        ):
            is_summed = any(isinstance(user, tile.ReduceOp) for user in users(source.results[0]))
            if _is_long(source) and is_summed and source.result_types == (write.value.type,):
                parked = tile.WriteOp.make(source.results, operand=write.operand.data)
                op.body.block.insert_op_after(parked, source)
                return


def _vector_cost(op: tile.LoopOp, axes: list[Axis], index: int, width: int) -> float:
    """The cost per element of running vectors along an axis."""
    axis, lanes = axes[index], min(width, axes[index].size)
    per_vector, busy = float(body_cost(op)), _busy(axes)
    for access in op.body.ops:
        if isinstance(access, tile.Access) and (access.operand.data in busy or op.ordered.data):
            indexed_by = access.operands[-1].owner if access.extent.data else None
            varies = isinstance(indexed_by, tile.ReadOp) and axis.strides[indexed_by.operand.data]
            if varies or axis.strides[access.operand.data] not in (0, 1):
                per_vector += 2 * STRIDED_COST * lanes
    cost = per_vector * ceil_div(axis.size, width) / axis.size
    if axis.role:
        # Each reduction ends by combining its lanes.
        cost += 2 * math.log2(width) / math.prod(a.size for a in axes if a.role)
    return cost


def _busy(axes: list[Axis]) -> list[int]:
    """The operands that the innermost loop reads or writes."""
    inner = [axis for axis in axes if axis.role] or axes
    return [i for i in range(len(axes[0].strides)) if any(axis.strides[i] for axis in inner)]


def _unrolling(op: tile.LoopOp, axes: list[Axis], vector: int, width: int, target: Target) -> int:
    """How many registers wide a vector is: more than one hides latency, while registers last."""
    if any(axes[vector].strides[i] not in (0, 1) for i in _busy(axes)):
        return 1
    reductions = sum(isinstance(inner, tile.ReduceOp) for inner in op.body.ops)
    if not reductions and not op.ordered.data:
        return 1
    # Strips of a row would each fetch the lines of the others too.
    row = ceil_div(axes[vector].size, width)
    rows = math.prod(axis.size for axis in axes if axis.role)
    if not axes[vector].role and rows >= MANY_ROWS and row <= target.registers // 4:
        return row
    return 4 if target.registers > 16 or reductions < 2 else 2


def _share(op: tile.LoopOp, axes: list[Axis], tiles: int) -> None:
    steps = [axis.size for axis in axes]
    steps[op.vector.data] = ceil_div(steps[op.vector.data], op.lanes.data)
    outer = [size for size, axis in zip(steps, axes, strict=True) if not axis.role]
    inner = steps[len(outer) :]
    op.set(parallel=True)
    # A few long reductions are shared by rows, as the kernels before and after them are.
    if inner and not op.ordered.data and math.prod(outer) <= 4 and math.prod(inner) >= 64 * tiles:
        reductions = sum(isinstance(x, tile.ReduceOp) for x in op.body.ops)
        op.set(split=len(outer) + best_split(inner, tiles), scratch=op.partial_bytes * reductions)
    elif outer:
        op.set(split=best_split(outer, tiles))
    else:
        op.set(parallel=False)
