"""Gives every buffer an offset in the arena. Buffers that are never live together share memory."""

from bisect import insort
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation
from xdsl.rewriter import InsertPoint

from ...dialects import pipeline, scope, tile
from ...dialects.attributes import info_of
from ...dialects.traversal import ancestor_in, users
from ...support.layout import round_up
from ...support.target import CACHE_LINE
from ..contracts import ALLOCATED, LAID_OUT
from ..rewriting import find
from ..targeted import TargetedPass


class Span(NamedTuple):
    """Memory that a buffer, or all that is inside a control op, needs from one op to another."""

    op: Operation
    size: int
    first: int
    last: int


class _Plan:
    """Offsets relative to the enclosing block, found from the inside out."""

    def __init__(self) -> None:
        self.offsets: dict[Operation | Block, int] = defaultdict(int)

    def plan_block(self, block: Block) -> int:
        position = {op: index for index, op in enumerate(block.ops)}
        spans: list[Span] = []
        for op, index in position.items():
            if isinstance(op, tile.AllocOp):
                direct = (user for view in users(op.result) for user in _accessors(view))
                times = [position[x] for user in direct if (x := ancestor_in(block, user))]
                size = round_up(info_of(op.result).nbytes, CACHE_LINE)
                spans.append(Span(op, size, min(times, default=index), max(times, default=index)))
            elif isinstance(op, pipeline.Control) and not isinstance(op, pipeline.PrepareOp):
                spans.append(Span(op, self.plan_control(op), index, index))
        return self.pack(spans)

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

    def pack(self, spans: list[Span]) -> int:
        """In order of birth, each goes in the lowest gap. What was just freed is still in cache."""
        live: list[tuple[int, int, int]] = []
        total = 0
        for span in sorted(spans, key=lambda span: (span.first, -span.last)):
            live = [entry for entry in live if entry[2] >= span.first]
            offset = 0
            for start, end, _ in live:
                if start - offset >= span.size:
                    break
                offset = max(offset, end)
            insort(live, (offset, offset + span.size, span.last))
            self.offsets[span.op] = offset
            total = max(total, offset + span.size)
        return total

    def assign(self, block: Block, base: int) -> None:
        for op in block.ops:
            if isinstance(op, tile.AllocOp):
                op.set(offset=base + self.offsets[op])
            elif isinstance(op, pipeline.Control) and not isinstance(op, pipeline.PrepareOp):
                for region in op.regions:
                    self.assign(region.block, base + self.offsets[op] + self.offsets[region.block])


def _accessors(user: Operation) -> list[Operation]:
    return list(users(user.result)) if isinstance(user, tile.ViewOp) else [user]


@dataclass(frozen=True)
class Allocate(TargetedPass):
    name = "allocate"
    accepts, leaves = LAID_OUT, ALLOCATED

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        needs = (kernel.scratch.data for kernel in find(op, tile.Kernel))
        scratch = round_up(max(needs, default=0), CACHE_LINE)

        def lay(block: Block) -> int:
            plan = _Plan()
            size = plan.plan_block(block)
            plan.assign(block, scratch * self.tiles)
            return scratch * self.tiles + size

        for prepare in find(op, pipeline.PrepareOp):
            prepare.set(arena=lay(prepare.body.block))
        size = lay(op.body.block)
        with scope.at(InsertPoint.at_start(op.body.block)):
            scope.emit(tile.ArenaOp, size=size, scratch=scratch)
