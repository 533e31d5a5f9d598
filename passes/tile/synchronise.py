"""Puts a barrier wherever a tile could touch memory that another has not finished with."""

from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint

from ...dialects import pipeline, scope, tile
from ...dialects.attributes import info_of
from ..contracts import ALLOCATED, SYNCHRONISED, Pass

LONGEST_RUN = 64
"""The most accesses that are compared with each other before a barrier is put in anyway."""


class MemoryAccess(NamedTuple):
    memory: object
    """The arena, one of its slots, or a memory outside it."""
    start: int
    end: int
    writes: bool
    by_all: bool
    """Whether all tiles take part, or only the first."""

    def conflicts(self, other: "MemoryAccess") -> bool:
        overlap = self.memory == other.memory and self.start < other.end and other.start < self.end
        return overlap and (self.writes or other.writes) and (self.by_all or other.by_all)


def _access(value: SSAValue, writes: bool, by_all: bool) -> MemoryAccess:
    buffer = value.owner.buffer if isinstance(value.owner, tile.ViewOp) else value
    if isinstance(op := buffer.owner, tile.AllocOp):
        if not op.is_static:
            return MemoryAccess(op.slot.data, 0, 1, writes, by_all)
        start = op.offset.data
        return MemoryAccess("arena", start, start + info_of(buffer).nbytes, writes, by_all)
    return MemoryAccess(buffer, 0, 1, writes, by_all)


def _accesses(op: Operation) -> list[MemoryAccess]:
    if isinstance(op, tile.KernelOp):
        written = op.written
        return [_access(x, i in written, op.parallel.data) for i, x in enumerate(op.views)]
    if isinstance(op, tile.CheckOp | pipeline.HostCallOp):
        return [_access(x, isinstance(op, pipeline.HostCallOp), False) for x in op.operands]
    return []


def _barrier(where: InsertPoint) -> None:
    with scope.at(where):
        scope.emit(tile.BarrierOp)


def _synchronise(block: Block) -> bool:
    """Returns whether tiles may still be at work when the block ends."""
    pending: list[MemoryAccess] = []
    for op in list(block.ops):
        if isinstance(op, pipeline.CommitOp | tile.MeasureOp):
            pending = []  # Each is a barrier too.
        elif isinstance(op, pipeline.PrepareOp):
            _synchronise(op.body.block)
        elif isinstance(op, pipeline.Control):
            # Control ops begin and end with every tile idle.
            if pending:
                _barrier(InsertPoint.before(op))
            pending = []
            for region in op.regions:
                if _synchronise(region.block):
                    _barrier(InsertPoint.at_end(region.block))
            if isinstance(op, pipeline.ReplicateOp | pipeline.ConcurrentOp):
                _barrier(InsertPoint.after(op))
        elif isinstance(op, pipeline.HostCallOp) and not op.operands:
            # It may touch any memory that the caller holds.
            if pending:
                _barrier(InsertPoint.before(op))
            _barrier(InsertPoint.after(op))
            pending = []
        elif accesses := _accesses(op):
            if len(pending) > LONGEST_RUN or any(a.conflicts(b) for a in accesses for b in pending):
                _barrier(InsertPoint.before(op))
                pending = []
            pending += accesses
    return bool(pending)


class Synchronise(Pass):
    name = "synchronise"
    accepts, leaves = ALLOCATED, SYNCHRONISED

    def rewrite(self, op: ModuleOp) -> None:
        _synchronise(op.body.block)
