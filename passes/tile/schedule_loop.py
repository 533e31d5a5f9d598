"""The schedule of a loop kernel: the order of its axes, its vectors, and how tiles share it."""

import math

from xdsl.ir import Operation

from ...dialects import graph, tile
from ...dialects.attributes import info_of
from ...dialects.tile.schedules import NO_AXIS, LoopSchedule
from ...dialects.tile.sweeps import sweeps
from ...dialects.traversal import producers, users
from ...support.assumptions import magnitude, typical
from ...support.dims import Dim, is_static
from ...support.dtypes import Shape
from ...support.layout import ceil_div
from ...support.target import Target
from ..parts import ALMOST, FEW_TILES, busy_share
from .axes import LoopAxis, axes_of, is_recurrent, merged, set_axes

PARALLEL_WORK = 1 << 16
"""Fewer scalar operations than this take less time than moving their data to a second core."""
FEW_REDUCTIONS, LONG_REDUCTION = 4, 128
"""Tiles may share each of so few reductions, of so many steps. Each one costs two barriers."""
MANY_ROWS = 1024
"""A sum over this many rows holds a whole row in registers, if it fits."""
MOST_DYNAMIC_AXES = 3
"""A deeper nest is one over windows, whose addresses need constant strides."""
SHORT_AXIS, SHORT_SWEEP = 3, 5
"""A reduction is written out over an axis of so few steps, if each takes so few ops."""
SUM_BLOCK = 256
"""A sum of more than twice this many steps is made in blocks of this many."""
LONG_OPS = ("exp", "expm1", "log", "log1p", "tanh", "erf", "sigmoid")
LONG_OP_COST = 16
STRIDED_COST = 0.7
"""The cost of one element of a gather or scatter, against that of a whole vector in order."""


def _is_long(op: Operation) -> bool:
    return isinstance(op, graph.Arithmetic) and op.function in LONG_OPS


def _body_cost(op: tile.LoopOp) -> int:
    """Roughly how many instructions one pass through the body takes."""
    return sum(LONG_OP_COST if _is_long(x) else 1 for x in op.body.ops)


def schedule_loop(op: tile.LoopOp, target: Target, tiles: int) -> None:
    axes = axes_of(op, (axis in op.inner.data for axis in range(len(op.layouts[0].shape))))
    whole = [i for i in range(len(op.views)) if all(axis.strides[i] for axis in axes)]
    leader = max(whole, key=lambda i: (i in op.written, -i), default=0)
    axes.sort(key=lambda axis: -magnitude(axis.strides[leader]))
    axes = merged(sorted(axes, key=lambda axis: bool(axis.role)))
    dtypes = [info_of(y).dtype for inner in op.body.ops for y in inner.results]
    width = min(target.lanes(dtype) for dtype in dtypes)
    candidates = [i for i, axis in enumerate(axes) if not (axis.role and op.ordered.data)]
    vector, lanes = NO_AXIS, 1
    if candidates:
        chosen = min(reversed(candidates), key=lambda i: _vector_cost(op, axes, i, width))
        # It goes last among the outer axes or among the inner ones.
        vector = max(i for i, axis in enumerate(axes) if axis.role == axes[chosen].role)
        axes.insert(vector, axes.pop(chosen))
        lanes = width * _registers_per_vector(op, axes, vector, width, target)
        lanes = lanes if isinstance(size := axes[vector].size, Dim) else min(lanes, size)
    set_axes(op, axes)
    _keep_long_result(op, axes)
    op.set(inner=[i for i, axis in enumerate(axes) if axis.role])
    work = math.prod(axis.size for axis in axes) * _body_cost(op)
    # A recurrence pays for a barrier at every step, so there the work has to be likely.
    work = typical(work) if is_recurrent(op) else work
    # Sharing spares the first tile half of the work with two tiles, and nearly all with many.
    is_large = isinstance(work, Dim) or 2 * work * (tiles - 1) >= PARALLEL_WORK * tiles
    split = NO_AXIS
    if tiles > 1 and candidates and is_large:
        lanes = _shared_lanes(op, axes, vector, lanes, width, tiles)
        split = _split_axis(op, _steps(axes, vector, lanes), tiles)
    dynamic = _dynamic_axes(op, axes, vector, lanes)
    unrolled = tuple(i for i in _short_axes(op, axes) if i not in (vector, split, *dynamic))
    blocked = _long_sums(op, axes, vector, lanes)
    schedule = LoopSchedule(lanes, vector, split, dynamic, unrolled, blocked)
    op.set(
        schedule=schedule._replace(sum_block=SUM_BLOCK * bool(blocked)), parallel=split != NO_AXIS
    )


def _steps(axes: list[LoopAxis], vector: int, lanes: int) -> list[int]:
    return [ceil_div(axis.size, lanes if i == vector else 1) for i, axis in enumerate(axes)]


def _shares_reductions(op: tile.LoopOp, steps: list[int], tiles: int) -> bool:
    """A few long reductions are shared by rows, as the kernels before and after them are."""
    count = len(steps) - len(op.inner.data)
    outer, inner = math.prod(steps[:count]), typical(math.prod(steps[count:]))
    if op.ordered.data or not is_static([outer]) or outer > FEW_REDUCTIONS:
        return False
    # Each tile also adds up the partial results of all, so whole reductions may be quicker.
    is_quicker = outer * (inner / tiles + tiles) < inner
    return inner >= LONG_REDUCTION and (tiles <= max(outer, FEW_TILES) or is_quicker)


def _shared_lanes(
    op: tile.LoopOp, axes: list[LoopAxis], vector: int, lanes: int, width: int, tiles: int
) -> int:
    """Narrower vectors, if wide ones would leave too few outer steps to go round."""
    if tiles <= FEW_TILES or axes[vector].role or lanes <= width:
        return lanes
    if _shares_reductions(op, _steps(axes, vector, lanes), tiles):
        return lanes

    def cost(lanes: int) -> int:
        outer = typical(math.prod(_steps(axes, vector, lanes)[: vector + 1]))
        return ceil_div(outer, tiles) * (lanes + width)  # A step's latency is about one register.

    return min([lanes, *(n for n in (2 * width, width) if n < lanes)], key=cost)


def _split_axis(op: tile.LoopOp, steps: list[int], tiles: int) -> int:
    """Down to which axis the tiles share the steps: the first at which that is almost even."""
    if _shares_reductions(op, steps, tiles):
        totals = {i: math.prod(steps[op.inner.data[0] : i + 1]) for i in op.inner.data}
    else:
        totals = {i: math.prod(steps[: i + 1]) for i in range(len(steps) - len(op.inner.data))}

    def busy(total: int) -> float:
        if isinstance(total, Dim):  # It may well be smaller than usual, and odd.
            return typical(total) / (typical(total) + 4 * tiles)
        return busy_share(total, tiles)

    best = max(map(busy, totals.values()), default=0)
    return next((i for i, total in totals.items() if busy(total) >= ALMOST * best), NO_AXIS)


def _dynamic_axes(op: tile.LoopOp, axes: list[LoopAxis], vector: int, lanes: int) -> Shape:
    """Those whose sizes can be arguments at no cost in speed, so that shapes share the code."""
    if len(axes) > MOST_DYNAMIC_AXES or is_recurrent(op):
        return ()
    # The end of a dynamic vector axis is done an element at a time, so it must come only once.
    if len(axes) == 1 and axes[0].usual > lanes:
        return (0,)
    return tuple(i for i, axis in enumerate(axes) if i != vector and not _is_short(axis))


def _is_short(axis: LoopAxis) -> bool:
    return not isinstance(axis.size, Dim) and axis.size <= SHORT_AXIS


def _short_axes(op: tile.LoopOp, axes: list[LoopAxis]) -> list[int]:
    """Those of the two innermost axes of a cheap reduction that are not worth a loop."""
    short = [i for i in op.inner.data[-2:] if _is_short(axes[i]) and op.reductions]
    return short if short and all(len(x.during) <= SHORT_SWEEP for x in sweeps(op)) else []


def _long_sums(op: tile.LoopOp, axes: list[LoopAxis], vector: int, lanes: int) -> Shape:
    summed = op.inner.data if any(x.combiner.data == "add" for x in op.reductions) else ()
    steps = ((i, axes[i].size // (lanes if i == vector else 1)) for i in summed)
    return tuple(i for i, count in steps if isinstance(count, Dim) or count > 2 * SUM_BLOCK)


def _keep_long_result(op: tile.LoopOp, axes: list[LoopAxis]) -> None:
    """Store a slow function's result, such as softmax's exponentials, in the output for now.

    The later pass over the row then reads it back instead of computing it again.
    """
    for write in [x for x in op.body.ops if isinstance(x, tile.WriteOp)]:
        if not all(axis.strides[write.operand.data] for axis in axes):
            continue
        for source in (
            producers(write.value.owner) if isinstance(write.value.owner, Operation) else ()
        ):
            is_summed = any(isinstance(user, tile.ReduceOp) for user in users(source.results[0]))
            if _is_long(source) and is_summed and source.result_types == (write.value.type,):
                early = tile.WriteOp.make(source.results, operand=write.operand.data)
                op.body.block.insert_op_after(early, source)
                return


def _vector_cost(op: tile.LoopOp, axes: list[LoopAxis], index: int, width: int) -> float:
    """The cost per element of running vectors along an axis."""
    axis, lanes = axes[index], min(width, axes[index].usual)
    per_vector, busy = float(_body_cost(op)), _busy(axes)
    for access in op.body.ops:
        if isinstance(access, tile.AccessOp) and (access.operand.data in busy or op.ordered.data):
            indexed_by = access.operands[-1].owner if access.extent.data else None
            varies = isinstance(indexed_by, tile.ReadOp) and axis.strides[indexed_by.operand.data]
            if varies or axis.strides[access.operand.data] not in (0, 1):
                per_vector += 2 * STRIDED_COST * lanes
    # The end of an axis of unknown size is done an element at a time.
    tail = (lanes - 1) / 2 if isinstance(axis.size, Dim) else 0
    cost = per_vector * (ceil_div(axis.usual, width) + tail) / axis.usual
    if axis.role:
        # Each reduction ends by combining its lanes.
        cost += 2 * math.log2(width) / math.prod(a.usual for a in axes if a.role)
    return cost


def _busy(axes: list[LoopAxis]) -> list[int]:
    """The operands that the innermost loop reads or writes."""
    inner = [axis for axis in axes if axis.role] or axes
    return [i for i in range(len(axes[0].strides)) if any(axis.strides[i] for axis in inner)]


def _registers_per_vector(
    op: tile.LoopOp, axes: list[LoopAxis], vector: int, width: int, target: Target
) -> int:
    """How many registers wide a vector is: more than one hides latency, while registers last."""
    if any(axes[vector].strides[i] not in (0, 1) for i in _busy(axes)):
        return 1
    if not op.reductions and not op.ordered.data:
        return 1
    # Summing part of each row at a time would fetch the same cache lines several times.
    row = ceil_div(axes[vector].usual, width)
    rows = math.prod(axis.usual for axis in axes if axis.role)
    if not axes[vector].role and rows >= MANY_ROWS and row <= target.registers // 4:
        return row
    return 4 if target.registers > 16 or len(op.reductions) < 2 else 2
