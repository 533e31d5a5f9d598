"""The general kernels, each with its schedule as properties."""

from __future__ import annotations

import math

from xdsl.dialects.builtin import IntAttr, StringAttr
from xdsl.irdl import (
    irdl_op_definition,
    prop_def,
    region_def,
    traits_def,
    var_operand_def,
)
from xdsl.traits import IsolatedFromAbove, NoTerminator

from ...support.layout import ceil_div
from ...support.target import CACHE_LINE
from ..attributes import Flag, Ints, info_of
from ..pipeline import RepeatOp
from ..syntax import NO, NO_INTS, NO_TEXT, ZERO, Op, require
from ..traversal import walk
from .bodies import Access, WriteOp
from .buffers import NONE, ONE, ViewType, strided

LHS, RHS = range(2)
"""The numbers of a product's factors among its operands."""
SHORT_AXIS = 3
"""An inner loop of no more steps than this may be written out."""


def uneven(floats: int) -> int:
    """Rounded up to an odd number of cache lines, so that rows do not compete for a cache set."""
    line = CACHE_LINE // 4
    return (ceil_div(floats, line) | 1) * line


class Kernel(Op):
    views = var_operand_def(ViewType)
    partials = prop_def(StringAttr, default_value=NO_TEXT)
    parallel = prop_def(Flag, default_value=NO)
    """Whether the tiles share the work. If not, the first does it all."""
    scratch = prop_def(IntAttr, default_value=ZERO)
    """How many bytes of its own each tile needs."""

    @property
    def written(self) -> set[int]:
        return {op.operand.data for op in walk(self) if isinstance(op, WriteOp)}

    @property
    def recurs(self) -> bool:
        """Whether it runs at each step of a recurrence."""
        loop = self.parent_op()
        return isinstance(loop, RepeatOp) and loop.over.data == "steps"

    @property
    def points(self) -> int:
        return math.prod(strided(self.views[0]).shape)

    @property
    def flops(self) -> int:
        return self.points * sum(bool(op.operands and op.results) for op in walk(self))


class KernelWithBody(Kernel):
    body = region_def("single_block")
    traits = traits_def(NoTerminator(), IsolatedFromAbove())

    def verify_(self) -> None:
        for op in self.body.ops:
            if isinstance(op, Access):
                require(0 <= op.operand.data < len(self.views), "no such operand")
                value = op.results[0] if op.results else op.operands[0]
                dtype = strided(self.views[op.operand.data]).dtype
                require(info_of(value) == (dtype, ()), f"the operand holds {dtype.name}")


@irdl_op_definition
class LoopOp(KernelWithBody):
    """A loop nest, with the `inner` axes innermost.

    Reductions run over the inner axes, in one pass or several (see `sweeps.py`). If `ordered`,
    steps along the inner axes may depend on earlier ones. Axis `vector` advances `lanes` at a time,
    and the tiles share out axis `split`. The code takes the sizes of the `open` axes as arguments.
    """

    name = "tile.loop"
    inner = prop_def(Ints, default_value=NO_INTS)
    ordered = prop_def(Flag, default_value=NO)
    vector = prop_def(IntAttr, default_value=NONE)
    lanes = prop_def(IntAttr, default_value=ONE)
    split = prop_def(IntAttr, default_value=NONE)
    open = prop_def(Ints, default_value=NO_INTS)

    @property
    def partial_bytes(self) -> int:
        """Room in scratch for one reduction's partial result, where tiles share an inner axis."""
        return 8 * self.lanes.data

    def verify_(self) -> None:
        super().verify_()
        require(len({strided(view).shape for view in self.views}) == 1, "views differ in shape")


@irdl_op_definition
class ContractOp(KernelWithBody):
    """Sums the product of the first two views over their last axes, and runs the body on the sums.

    `axes` counts the batch, row, column and depth axes, in that order; later views have no depth
    axes. `tile` is the rows and columns held in registers, and `block` the rows, columns and depth
    (of the first depth axis) worked on at once. `parts` shares batch, rows and columns among tiles.
    If `packed`, the second view is the first column of consecutive panels of that width.
    """

    name = "tile.contract"
    axes = prop_def(Ints)
    packed = prop_def(IntAttr, default_value=ZERO)
    tile = prop_def(Ints, default_value=NO_INTS)
    block = prop_def(Ints, default_value=NO_INTS)
    parts = prop_def(Ints, default_value=NO_INTS)
    line = prop_def(IntAttr, default_value=ZERO)
    """How many of the last row axes are evenly spaced, so that a register tile can span them."""
    pack_lhs = prop_def(Flag, default_value=NO)
    pack_rhs = prop_def(Flag, default_value=NO)
    prefetch = prop_def(IntAttr, default_value=ZERO)
    """How many bytes of the next block of panels to request at each step of depth."""

    def verify_(self) -> None:
        super().verify_()
        lhs, rhs, *others = (strided(view).shape for view in self.views)
        require(len(self.axes.data) == 4 and sum(self.axes.data) == len(lhs), "axes miscounted")
        result = lhs[: sum(self.axes.data[:3])]
        require(lhs == rhs and all(shape == result for shape in others), "views differ in shape")

    @property
    def flops(self) -> int:
        return 2 * self.points

    @property
    def lhs_pitch(self) -> int:
        """The distance between steps of depth in a packed block of the left operand."""
        return uneven(self.block.data[0])

    def regions_of_scratch(self) -> dict[str, int]:
        """The size of each in elements. Sums wait there for a whole block if depth is cut."""
        first, *others = strided(self.views[0]).shape[-self.axes.data[3] :]
        rows, columns, steps = self.block.data
        depth = steps * math.prod(others)
        return {
            "sums": rows * columns if steps < first else math.prod(self.tile.data),
            "rhs": depth * columns * self.pack_rhs.data,
            "lhs": depth * self.lhs_pitch * self.pack_lhs.data,
        }


@irdl_op_definition
class SortOp(Kernel):
    """Writes to the second view the order that sorts the first along their last axis.

    If the second is shorter, it gets the start of that order.
    """

    name = "tile.sort"
    descending = prop_def(Flag, default_value=NO)

    @property
    def written(self) -> set[int]:
        return {1}
