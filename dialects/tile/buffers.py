"""Buffers, and the steps of the host program that guard them."""

import math

from xdsl.dialects.builtin import IntAttr, MemRefType, ModuleOp, StringAttr
from xdsl.ir import Operation
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    prop_def,
    result_def,
    traits_def,
)
from xdsl.traits import Pure

from ...support.dtypes import BOOL, INT64
from .. import pipeline
from ..attributes import Elements, Flag, Ints, Size, info_of
from ..graph.boundary import require_symbols
from ..syntax import NO, NO_TEXT, Op, require
from ..traversal import enclosing, walk
from .views import ViewType, strided

UNALLOCATED = IntAttr(-1)


@irdl_op_definition
class ArenaOp(Op):
    """The step's working memory: `size` bytes, which start with `scratch` bytes for each tile."""

    name = "tile.arena"
    size = prop_def(IntAttr)
    scratch = prop_def(IntAttr)

    @staticmethod
    def around(op: Operation) -> "ArenaOp | None":
        """The arena of the module that is or holds an op, once `allocate` has run."""
        module = op.get_toplevel_object()
        first = module.body.block.first_op if isinstance(module, ModuleOp) else None
        return first if isinstance(first, ArenaOp) else None

    def verify_(self) -> None:
        require(ArenaOp.around(self) is self, "the arena is the first op of its module")
        require(0 <= self.scratch.data <= self.size.data, "scratch is between 0 and the size")


@irdl_op_definition
class SlotOp(Op):
    """More working memory, of a run-time size: a copy for each replica, or for each tile.

    If it is `scratch`, it serves the kernels whose need becomes known when its size does.
    """

    name = "tile.slot"
    number = prop_def(IntAttr)
    size = prop_def(Size)
    copies = prop_def(IntAttr, default_value=IntAttr(1))
    scratch = prop_def(Flag, default_value=NO)

    @staticmethod
    def after(arena: ArenaOp) -> "list[SlotOp]":
        slots, op = [], arena
        while isinstance(op := op.next_op, SlotOp):
            slots.append(op)
        return slots

    def verify_(self) -> None:
        before = self.prev_op
        number = before.number.data + 1 if isinstance(before, SlotOp) else 0
        is_placed = isinstance(before, ArenaOp | SlotOp) and self.number.data == number
        require(is_placed, "slots follow the arena, in the order of their numbers")


@irdl_op_definition
class AllocOp(Op):
    """A buffer at a byte offset in the arena. In a replica, the offset is that of replica 0.

    If its size is a run-time one, it fills a slot instead.
    """

    name = "tile.alloc"
    id = prop_def(StringAttr, default_value=NO_TEXT)
    offset = prop_def(IntAttr, default_value=UNALLOCATED)
    slot = prop_def(IntAttr, default_value=UNALLOCATED)
    result = result_def(MemRefType)

    def verify_(self) -> None:
        start, arena = self.offset.data, ArenaOp.around(self)
        if arena and not self.is_static:
            slots, size = SlotOp.after(arena), info_of(self.result).nbytes
            fits = 0 <= self.slot.data < len(slots) and size <= slots[self.slot.data].size.data
            return require(fits, f"it needs a slot of at least {size} bytes")
        if arena is None:
            return require(self.offset == UNALLOCATED or start >= 0, "the offset is negative")
        outer = enclosing(self, pipeline.PrepareOp)
        first, last = arena.scratch.data, (outer.arena if outer else arena.size).data
        end = start + info_of(self.result).nbytes
        require(
            first <= start and end <= last,
            f"bytes {start} to {end} are outside the arena's buffers, {first} to {last}",
        )


@irdl_op_definition
class ConstantOp(Op):
    name = "tile.constant"
    value = prop_def(Elements)
    result = result_def(MemRefType)
    traits = traits_def(Pure())

    def verify_(self) -> None:
        info, elements = info_of(self.result), self.value.data.elements
        fits = elements.dtype == info.dtype and elements.size in (1, info.size)
        require(fits, f"{elements.size} elements of {elements.dtype.name} do not fill {info}")


@irdl_op_definition
class SizesOp(Op):
    """A constant whose elements each call works out from its sizes."""

    name = "tile.sizes"
    values = prop_def(Ints)
    result = result_def(MemRefType)
    traits = traits_def(Pure())

    def verify_(self) -> None:
        info = info_of(self.result)
        require(
            (info.dtype, info.size) == (INT64, len(self.values.data)), f"they do not fill {info}"
        )


@irdl_op_definition
class MeasureOp(Op):
    """The tiles meet, the runtime takes in the sizes and finds memory for them, and they go on.

    If the sizes fail the program's guards, or if it `ends` here, the call is over.
    """

    name = "tile.measure"
    values = operand_def(MemRefType)
    symbols = prop_def(Ints)
    ends = prop_def(Flag, default_value=NO)

    def verify_(self) -> None:
        require_symbols(self.symbols.data, info_of(self.values))


def measured_symbols(module: Operation) -> dict[str, int]:
    """For each, the part of the program that begins where it is measured."""
    measures = (op for op in walk(module) if isinstance(op, MeasureOp))
    return {str(x): part for part, op in enumerate(measures, 1) for x in op.symbols.data}


@irdl_op_definition
class CheckOp(Op):
    """Makes the call fail with the message, unless the condition holds."""

    name = "tile.check"
    condition = operand_def(ViewType)
    message = prop_def(StringAttr)

    def verify_(self) -> None:
        dtype, shape, _ = strided(self.condition)
        require(dtype == BOOL and math.prod(shape) == 1, "the condition is one boolean")


@irdl_op_definition
class BarrierOp(Op):
    """Each tile of the group waits here until all have arrived."""

    name = "tile.barrier"

    def verify_(self) -> None:
        is_in_host = isinstance(self.parent_op(), ModuleOp | pipeline.Control)
        require(is_in_host, "a barrier belongs in the host program")
