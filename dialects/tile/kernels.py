"""The general kernels: loop nests, contractions and sorts."""

import math
from itertools import pairwise

from xdsl.dialects.builtin import IntAttr, StringAttr
from xdsl.irdl import irdl_op_definition, opt_prop_def, prop_def, traits_def, var_operand_def
from xdsl.traits import IsolatedFromAbove, NoTerminator

from ...support.dims import Dim, is_static, same
from ...support.dtypes import INT64, TensorInfo
from ...support.layout import ceil_div
from ...support.target import CACHE_LINE
from ..attributes import FactorsAttr, Flag, Ints
from ..graph.base import require_axes, require_partials
from ..syntax import NO, NO_FACTORS, NO_INTS, NO_TEXT, ZERO, Op, require
from ..traversal import walk
from . import schedules
from .bodies import AccessOp, OpWithBody, ReduceOp, WriteOp
from .buffers import ArenaOp, ConstantOp, SizesOp, SlotOp
from .schedules import NO_AXIS
from .views import Strided, ViewType, strided, view_op

LHS, RHS = range(2)
"""The numbers of a product's factors among its operands."""


def uneven(floats: int) -> int:
    """Rounded up to an odd number of cache lines, so that rows do not compete for a cache set."""
    line = CACHE_LINE // 4
    return (ceil_div(floats, line) // 2 * 2 + 1) * line


def require_multiple(name: str, number: int, unit_name: str, unit: int) -> None:
    require(not number % unit, f"{name} ({number}) is not a multiple of {unit_name} ({unit})")


class KernelOp(Op):
    views = var_operand_def(ViewType)
    partials = prop_def(StringAttr, default_value=NO_TEXT)
    parallel = prop_def(Flag, default_value=NO)
    """Whether the tiles share the work. If not, the first does it all."""

    @property
    def layouts(self) -> list[Strided]:
        return [strided(view) for view in self.views]

    @property
    def written(self) -> set[int]:
        return {op.operand.data for op in walk(self) if isinstance(op, WriteOp)}

    @property
    def scratch_bytes(self) -> int:
        """How much memory of its own each tile needs for the schedule."""
        return 0

    @property
    def points(self) -> int:
        return math.prod(self.layouts[0].shape)

    @property
    def flops(self) -> int:
        return self.points * sum(bool(op.operands and op.results) for op in walk(self))

    def verify_(self) -> None:
        for x in self.properties.values():
            if isinstance(x, schedules.FieldsAttr):
                x.verify_ranges()
        require_partials(self.partials.data)
        self.verify_views()
        for number in self.written:
            buffer = view_op(self.views[number]).buffer
            require(
                not isinstance(buffer.owner, ConstantOp | SizesOp),
                "a kernel cannot write a constant",
            )
        if "schedule" in self.properties:
            self.verify_schedule()
        if arena := ArenaOp.around(self):
            is_scheduled = "schedule" in self.properties or "schedule" not in self.declared()
            require(is_scheduled, "a kernel needs a schedule before memory is allocated")
            needs, has = self.scratch_bytes, arena.scratch.data
            if isinstance(needs, Dim):
                has = max((x.size.data for x in SlotOp.after(arena) if x.scratch.data), default=0)
            require(needs <= has, f"it needs {needs} bytes of scratch, but the arena has {has}")

    def verify_views(self) -> None:
        raise NotImplementedError

    def verify_schedule(self) -> None:
        raise NotImplementedError


class KernelWithBodyOp(KernelOp, OpWithBody):
    traits = traits_def(NoTerminator(), IsolatedFromAbove())

    def verify_views(self) -> None:
        dtypes, factors = [x.dtype for x in self.layouts], self.settings.get("factors")
        self.verify_body(dtypes, isinstance(self, ProductKernelOp), factors)
        for op in self.body.ops:
            if isinstance(op, AccessOp) and op.extent.data:
                reach = (op.extent.data - 1) * op.stride.data
                view_op(self.views[op.operand.data]).verify_bounds(reach)


class ProductKernelOp(KernelWithBodyOp):
    """Multiplies its first two views. Its body, the epilogue, runs on each element of that."""

    epilogue_attr = opt_prop_def(schedules.EpilogueScheduleAttr, prop_name="epilogue")
    epilogue = schedules.fields_of("epilogue", schedules.EpilogueSchedule)

    def verify_schedule(self) -> None:
        require(self.epilogue_attr is not None, "the epilogue needs a schedule too")
        for number in self.epilogue.prefetch_views:
            require(RHS < number < len(self.views), f"the epilogue has no operand {number}")


@irdl_op_definition
class LoopOp(KernelWithBodyOp):
    """A loop nest, with the `inner` axes innermost.

    Reductions run over the inner axes, in one pass or several (see `sweeps.py`). If `ordered`,
    steps along the inner axes may depend on earlier ones.
    """

    name = "tile.loop"
    inner = prop_def(Ints, default_value=NO_INTS)
    ordered = prop_def(Flag, default_value=NO)
    schedule_attr = opt_prop_def(schedules.LoopScheduleAttr, prop_name="schedule")
    schedule = schedules.fields_of("schedule", schedules.LoopSchedule)

    @property
    def reductions(self) -> list[ReduceOp]:
        return [op for op in self.body.ops if isinstance(op, ReduceOp)]

    @property
    def shared_axes(self) -> range:
        """Those whose steps the tiles share: the outer or the inner axes, down to the split one."""
        split, inner = self.schedule.split_axis, self.inner.data
        return range(inner[0] if split in inner else 0, split + 1)

    @property
    def partial_bytes(self) -> int:
        """Room in scratch for one reduction's partial result, where tiles share an inner axis."""
        return 8 * self.schedule.lanes

    @property
    def scratch_bytes(self) -> int:
        is_shared = self.schedule.split_axis in self.inner.data
        return self.partial_bytes * len(self.reductions) if is_shared else 0

    def verify_views(self) -> None:
        require(self.views, "a loop needs a view")
        require(len({x.shape for x in self.layouts}) == 1, "views differ in shape")
        require_axes(TensorInfo(*self.layouts[0][:2]), self.inner.data)
        super().verify_views()

    def verify_schedule(self) -> None:
        schedule, inner, space = self.schedule, self.inner.data, TensorInfo(*self.layouts[0][:2])
        vector, split = schedule.vector_axis, schedule.split_axis
        last = tuple(range(space.rank - len(inner), space.rank))
        require(inner == last, "the inner axes of a scheduled loop come last")
        for axis in {vector, split} - {NO_AXIS}:
            require_axes(space, (axis,))
            is_ordered = self.ordered.data and axis in inner
            require(not is_ordered, f"the steps of axis {axis} must run in order")
        size = 1 if vector == NO_AXIS else space.shape[vector]
        require(
            isinstance(size, Dim) or schedule.lanes <= size,
            f"{schedule.lanes} lanes exceed the vector axis of {size}",
        )
        is_split = split != NO_AXIS
        require(self.parallel.data == is_split, "a loop is parallel exactly if it has a split axis")
        require_axes(space, schedule.dynamic_axes)
        require(vector not in schedule.dynamic_axes[:-1], "no dynamic axis follows the vector axis")
        static = {axis for axis in inner if is_static([space.shape[axis]])}
        static -= {vector, split, *schedule.dynamic_axes}
        require(static >= set(schedule.unrolled_axes), "only whole, static inner axes are unrolled")
        require(set(inner) >= set(schedule.blocked_axes), "only inner axes are summed in blocks")
        require(schedule.sum_block or not schedule.blocked_axes, "blocked axes need a sum_block")


@irdl_op_definition
class ContractOp(ProductKernelOp):
    """Sums the product of the first two views over the depth axes, which the later views lack.

    If `packed`, the second view is the first column of consecutive panels of that width.
    """

    name = "tile.contract"
    axes = prop_def(schedules.ContractAxesAttr)
    packed = prop_def(IntAttr, default_value=ZERO)
    factors = prop_def(FactorsAttr, default_value=NO_FACTORS)
    schedule_attr = opt_prop_def(schedules.ContractScheduleAttr, prop_name="schedule")
    schedule = schedules.fields_of("schedule", schedules.ContractSchedule)

    @property
    def flops(self) -> int:
        return 2 * self.points * (self.factors.data.per_word if self.factors.data else 1)

    @property
    def unpacks(self) -> bool:
        """Whether the right operand is narrow weights that the kernel turns into float32."""
        return bool(self.factors.data and not self.factors.data.are_words)

    @property
    def lhs_pitch(self) -> int:
        """The distance between steps of depth in the copy of the left operand, or 0 for no copy."""
        return uneven(self.schedule.row_block) if self.schedule.pack_lhs else 0

    def regions_of_scratch(self) -> dict[str, int]:
        """The size of each in elements. If depth is cut, the sums of a whole block wait there."""
        schedule, (first, *others) = self.schedule, self.layouts[LHS].shape[-self.axes.data.depth :]
        depth, block = schedule.depth_block * math.prod(others), schedule.column_block
        is_cut = schedule.depth_block != first
        return {
            "sums": schedule.row_block * block if is_cut else schedule.rows * schedule.columns,
            "rhs": depth * block * schedule.pack_rhs,
            "lhs": depth * self.lhs_pitch,
        }

    @property
    def scratch_bytes(self) -> int:
        return self.layouts[LHS].dtype.itemsize * sum(self.regions_of_scratch().values())

    def verify_views(self) -> None:
        require(len(self.views) >= 2, "a product needs two factors")
        (lhs, rhs, *others), axes, panel = self.layouts, self.axes.data, self.packed.data
        rank, first_depth = len(lhs.shape), sum(axes) - axes.depth
        require(sum(axes) == rank, f"{sum(axes)} axes have roles, but the factors have {rank}")
        fit = lhs.shape == rhs.shape and all(x.shape == lhs.shape[:first_depth] for x in others)
        require(fit, "views differ in shape")
        first_column = axes.batch + axes.rows
        moves = lhs.strides[first_column:first_depth] + rhs.strides[axes.batch : first_column]
        require(not any(moves), "the left factor varies by column, or the right one by row")
        require(panel >= 0, "the width of the panels is negative")
        require(panel or not self.unpacks, "only packed weights can be unpacked")
        if panel:
            columns = rhs.shape[first_depth - 1] if axes.columns else 1
            depth = math.prod(rhs.shape[first_depth:])
            step = (self.factors.data.rows(depth) if self.factors.data else depth) * panel
            within = panel if any(rhs.strides[first_depth:]) else step
            view_op(self.views[RHS]).verify_bounds((columns - 1) // panel * step, within - 1)
        super().verify_views()

    def verify_schedule(self) -> None:
        super().verify_schedule()
        schedule, axes, (lhs, rhs, *_) = self.schedule, self.axes.data, self.layouts
        is_complete = axes.columns == 1 and axes.rows and axes.depth
        require(is_complete, "a schedule needs one column axis, and axes of rows and of depth")
        require_multiple("columns", schedule.columns, "lanes", schedule.lanes)
        require_multiple("row_block", schedule.row_block, "rows", schedule.rows)
        require_multiple("column_block", schedule.column_block, "columns", schedule.columns)
        column = axes.batch + axes.rows
        columns, depth = lhs.shape[column : column + 2]
        is_within = not is_static([depth, schedule.depth_block]) or schedule.depth_block <= depth
        require(is_within, f"depth_block exceeds the depth of {depth}")
        is_half = self.partials.data == "half"
        require(not is_half or schedule.depth_block == depth, "half partials need the whole depth")
        require(
            self.parallel.data or same(schedule.parts, (1, 1, 1)),
            "only a parallel kernel has parts",
        )

        require(schedule.line_axes <= axes.rows, f"line_axes exceeds the {axes.rows} row axes")
        line = range(column - schedule.line_axes, column)
        is_even = all(lhs.strides[a] == lhs.shape[b] * lhs.strides[b] for a, b in pairwise(line))
        require(is_even, "the rows of a line are not evenly spaced")
        length = math.prod(lhs.shape[axis] for axis in line)
        require(
            isinstance(length, Dim)
            or length // ceil_div(length, schedule.rows) >= schedule.rows - 1,
            f"{length} rows do not divide into blocks of {schedule.rows} and {schedule.rows - 1}",
        )
        if schedule.pack_lhs:
            is_line = len(line) == axes.rows and lhs.strides[column - 1] == 1
            require(
                is_line and schedule.static_rows and is_static([length]),
                "pack_lhs needs static, adjacent rows",
            )
        if (factors := self.factors.data) and factors.block:
            steps = schedule.depth_block * math.prod(lhs.shape[column + 2 :])
            require_multiple("a block of depth", steps, "a block of codes", factors.block)
            group = factors.block if factors.across else 1
            require_multiple("columns", schedule.columns, "a group of columns", group)
        if self.packed.data:
            is_kept = schedule.columns == self.packed.data and schedule.pack_rhs == self.unpacks
            require(is_kept, "packed panels are used as they are, at their own width")
        elif not schedule.pack_rhs:
            is_whole = (
                rhs.strides[column] == 1 and is_static([columns]) and not columns % schedule.lanes
            )
            require(is_whole, "without pack_rhs, the columns must be whole vectors in order")


@irdl_op_definition
class SortOp(KernelOp):
    """Writes to the second view the order that sorts the first along their last axis.

    If the second is shorter, it gets the start of that order.
    """

    name = "tile.sort"
    descending = prop_def(Flag, default_value=NO)

    @property
    def written(self) -> set[int]:
        return {1}

    def verify_views(self) -> None:
        require(len(self.views) == 2, "a sort takes the keys and their order")
        keys, order = self.layouts
        require(order.dtype == INT64, "the order is int64")
        fit = keys.shape and order.shape and keys.shape[:-1] == order.shape[:-1]
        require(fit and order.shape[-1] <= keys.shape[-1], "the order does not fit the keys")
