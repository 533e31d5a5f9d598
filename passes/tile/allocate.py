"""Gives every buffer a place in the arena. Buffers that are never live together share memory.

One of a static size gets an offset, and any other a slot.
"""

from bisect import insort
from collections import defaultdict
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation
from xdsl.rewriter import InsertPoint

from ...dialects import pipeline, scope, tile
from ...dialects.attributes import info_of
from ...support.dims import Dim
from ...support.layout import round_up
from ...support.target import CACHE_LINE
from ..contracts import ALLOCATED, LAID_OUT
from ..rewriting import find
from ..targeted import TargetedPass
from ..views import readers
from .slots import assign_slots


class LiveRange(NamedTuple):
    """Memory that a buffer, or all that is inside a control op, needs from one op to another."""

    op: Operation
    size: int
    first: int
    last: int


class _Offsets:
    """Offsets relative to the enclosing block, found from the inside out."""

    def __init__(self) -> None:
        self.offsets: dict[Operation | Block, int] = defaultdict(int)

    def plan_block(self, block: Block) -> int:
        position = {op: index for index, op in enumerate(block.ops)}
        ranges: list[LiveRange] = []
        for op, index in position.items():
            if isinstance(op, tile.AllocOp) and op.is_static:
                direct = readers(op.result, past=tile.ViewOp)
                times = [position[x] for x in map(block.find_ancestor_op_in_block, direct) if x]
                size = round_up(info_of(op.result).nbytes, CACHE_LINE)
                ranges.append(
                    LiveRange(op, size, min(times, default=index), max(times, default=index))
                )
            elif isinstance(op, pipeline.Control) and not isinstance(op, pipeline.PrepareOp):
                ranges.append(LiveRange(op, self.plan_control(op), index, index))
        return self.pack(ranges)

    def plan_control(self, op: pipeline.Control) -> int:
        sizes = [self.plan_block(region.block) for region in op.regions]
        if isinstance(op, pipeline.ReplicateOp):
            op.set(frame=sizes[0])
            return sizes[0] * op.count.data
        if isinstance(op, pipeline.ConcurrentOp):
            for number, region in enumerate(op.regions):
                self.offsets[region.block] = sum(sizes[:number])
            return sum(sizes)
        return max(sizes)

    def pack(self, ranges: list[LiveRange]) -> int:
        """First fit, in order of first use. That reuses memory while it is still in the cache."""
        live: list[tuple[int, int, int]] = []
        total = 0
        for new in sorted(ranges, key=lambda x: (x.first, -x.last)):
            live = [entry for entry in live if entry[2] >= new.first]
            offset = 0
            for start, end, _ in live:
                if start - offset >= new.size:
                    break
                offset = max(offset, end)
            insort(live, (offset, offset + new.size, new.last))
            self.offsets[new.op] = offset
            total = max(total, offset + new.size)
        return total

    def assign(self, block: Block, base: int) -> None:
        for op in block.ops:
            if isinstance(op, tile.AllocOp) and op.is_static:
                op.set(offset=base + self.offsets[op])
            elif isinstance(op, pipeline.Control) and not isinstance(op, pipeline.PrepareOp):
                for region in op.regions:
                    self.assign(region.block, base + self.offsets[op] + self.offsets[region.block])


class Allocate(TargetedPass):
    name = "allocate"
    accepts, leaves = LAID_OUT, ALLOCATED

    def rewrite(self, op: ModuleOp) -> None:
        needs = (kernel.scratch_bytes for kernel in find(op, tile.KernelOp))
        scratch = round_up(max((n for n in needs if not isinstance(n, Dim)), default=0), CACHE_LINE)

        def lay(block: Block) -> int:
            plan = _Offsets()
            size = plan.plan_block(block)
            plan.assign(block, scratch * self.tiles)
            return scratch * self.tiles + size

        for prepare in find(op, pipeline.PrepareOp):
            prepare.set(arena=lay(prepare.body.block))
        size = lay(op.body.block)
        slots = assign_slots(op, self.tiles)
        with scope.at(InsertPoint.at_start(op.body.block)):
            scope.emit(tile.ArenaOp, size=size, scratch=scratch)
            for number, slot in enumerate(slots):
                settings = {"size": slot.size, "copies": slot.copies, "scratch": slot.is_scratch}
                scope.emit(tile.SlotOp, number=number, **settings)
