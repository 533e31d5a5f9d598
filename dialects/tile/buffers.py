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

from ...support.dtypes import BOOL
from .. import pipeline
from ..attributes import Elements, info_of
from ..syntax import NO_TEXT, Op, require
from ..traversal import enclosing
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
class AllocOp(Op):
    """A buffer at a byte offset in the arena. In a replica, the offset is that of replica 0."""

    name = "tile.alloc"
    id = prop_def(StringAttr, default_value=NO_TEXT)
    offset = prop_def(IntAttr, default_value=UNALLOCATED)
    result = result_def(MemRefType)

    def verify_(self) -> None:
        start, arena = self.offset.data, ArenaOp.around(self)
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
