"""The host program: loops, forks, barriers and kernel calls. Every tile runs it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue

from ..dialects import graph, pipeline, tile
from ..dialects.attributes import Provenance, info_of
from ..support.dtypes import BOOL, INT64
from ..support.executable import (
    RECORD_WORDS,
    TRACE_RECORDS,
    Argument,
    BarrierField,
    HostCall,
    KernelCall,
    PoolField,
)
from .attention import AttentionKernel
from .contraction import ContractionKernel
from .function import Function
from .kernel import KernelRoutine
from .loop import LoopKernel
from .sort import SortKernel
from .team import Fixed, Team
from .values import Index, Pointer, Value, chunks_in, dot
from .winograd import WinogradKernel
from .winograd_gradient import WinogradGradientKernel

KERNELS: dict[type, type[KernelRoutine]] = {
    tile.LoopOp: LoopKernel,
    tile.ContractOp: ContractionKernel,
    tile.SortOp: SortKernel,
    tile.AttentionOp: AttentionKernel,
    tile.WinogradOp: WinogradKernel,
    tile.WinogradGradientOp: WinogradGradientKernel,
}
LONG_LOOP = 4096
"""A loop of more steps than this ends early on Ctrl-C, unless an update depends on it."""
MONOTONIC_RAW = 4
"""The id of that clock, on Linux and on macOS."""


@dataclass
class Tables:
    """What the runtime must be told about the host program, gathered as it is emitted."""

    arguments: dict[tuple, Argument] = field(default_factory=dict)
    numbers: dict[tuple, int] = field(default_factory=dict)
    checks: list[str] = field(default_factory=list)
    host_calls: list[HostCall] = field(default_factory=list)
    kernels: list[KernelCall] = field(default_factory=list)
    buffers: dict[tile.AllocOp, int] = field(default_factory=dict)

    def argument(
        self, op: pipeline.External | tile.ConstantOp, written: bool, in_step: bool
    ) -> int:
        """The entry of the pointer table that holds a memory."""
        kind, info = op.name.split(".")[1], info_of(op.result)
        name, data = (
            ("", op.value.data.raw) if isinstance(op, tile.ConstantOp) else (op.id.data, b"")
        )
        key = kind, name, info, data
        old = self.arguments.get(key, Argument(*key))
        self.arguments[key] = Argument(*key, written or old.written, in_step or old.in_step)
        return self.numbers.setdefault(key, 2 + len(self.numbers))


class HostProgram(Fixed):
    parameters = "pp"

    def __init__(
        self, name: str, block: Block, module: ModuleOp, tables: Tables, trace: bool
    ) -> None:
        self.kind, self.block, self.tables, self.trace = name, block, tables, trace
        self.is_step = block is module.body.block
        self.scratch = next(op.scratch.data for op in module.ops if isinstance(op, tile.ArenaOp))

    def emit(self, fn: Function, record: Pointer, table: Pointer) -> None:
        self.fn, self.table, whole = fn, table.to(INT64), Team(record)
        self.arena = table.load_pointer()
        self.indices: dict[SSAValue, Index] = {}
        self.frames: dict[Operation, Index] = {}
        """For each fork of replicas, how far this replica's buffers are from those of replica 0."""
        self.depth, self.whole, self.is_committed = 0, whole, False
        self.team = whole
        whole.set(scratch=self.arena, scratch_size=self.scratch, tag=0)
        self.emit_block(self.block)

    def subteam(self, outer: Team, tile: Index, count: Index, first: Index) -> Team:
        pool = outer.pointer("pool")
        slot = self.whole.number("count") * self.depth + first
        barrier = pool + PoolField.BARRIERS + slot * int(BarrierField.SIZE)
        sizes = {"tile": tile, "count": count, "first": first, "scratch_size": self.scratch}
        return Team.create(self.fn, scratch=self.arena, barrier=barrier, pool=pool, **sizes)

    def address(self, value: SSAValue, written: bool = False) -> Pointer:
        match op := value.owner:
            case tile.ViewOp():
                offset = op.offset.data + dot([self.indices[i] for i in op.indices], op.steps.data)
                return self.address(op.buffer, written) + offset
            case tile.AllocOp():
                shift = sum((x for fork, x in self.frames.items() if fork.is_ancestor(op)), 0)
                return (self.arena + (op.offset.data + shift)).to(info_of(value).dtype)
            case _:
                assert isinstance(op, pipeline.External | tile.ConstantOp)
                entry = self.table + self.tables.argument(op, written, self.is_step)
                return entry.load_pointer(info_of(value).dtype)

    def emit_block(self, block: Block, index: Index | None = None) -> None:
        if index is not None:
            self.indices[block.args[0]] = index
        for op in block.ops:
            self.emit_op(op)

    def emit_op(self, op: Operation) -> None:
        fn, team = self.fn, self.team
        match op:
            case tile.Kernel():
                self.call_kernel(op)
            case tile.BarrierOp():
                team.synchronise()
            case pipeline.CommitOp():
                self.is_committed = True
                with fn.when(team.synchronise().differs(0)):
                    fn.leave()
            case tile.CheckOp():
                with fn.when(team.number("tile").equals(0)):
                    team.fail_unless(self.address(op.condition).load(), len(self.tables.checks))
                self.tables.checks.append(f"{Provenance.of(op)}: {op.message.data}")
            case pipeline.HostCallOp():
                self.call_host(op)
            case pipeline.IndexOp():
                total = dot([self.indices[x] for x in op.inputs], op.scales.data) + op.offset.data
                total //= op.divisor.data
                self.indices[op.result] = total % op.modulus.data if op.modulus.data else total
            case pipeline.AnchorOp():
                self.address(op.result)  # Even an empty one is returned.
            case pipeline.Control() if not isinstance(op, pipeline.PrepareOp):
                self.emit_control(op)
            case _:
                pass

    def emit_control(self, op: pipeline.Control) -> None:
        fn, body = self.fn, op.regions[0].block
        match op:
            case pipeline.RepeatOp() if op.count.data > LONG_LOOP and not self.is_committed:
                for _ in fn.repeat(state := [fn.constant(1, BOOL), fn.index(0)]):
                    self.emit_block(body, state[1])
                    state[1] += 1
                    state[0] = (state[1] < op.count.data) & self.team.synchronise().equals(0)
            case pipeline.RepeatOp() | pipeline.CyclesOp():
                for i in fn.loop(0, op.trips):
                    self.emit_block(body, i)
            case pipeline.StageOp():
                micro = fn.index(self.indices[op.cycle]) - op.stage.data
                with fn.when((micro >= 0) & (micro < op.depth.data)):
                    self.emit_block(body, micro)
            case pipeline.WhenZeroOp():
                with fn.when(fn.index(self.indices[op.index]).equals(0)):
                    self.emit_block(body)
            case pipeline.IfOp():
                for is_true in fn.either(self.agree_on(op.condition)[0]):
                    self.emit_block(body if is_true else op.otherwise.block)
            case pipeline.WhileOp():
                for _ in fn.repeat(state := [fn.constant(1, BOOL)]):
                    holds, status = self.agree_on(op.condition)
                    state[0] = holds & status.equals(0)
                    with fn.when(state[0]):
                        self.emit_block(body)
            case pipeline.ReplicateOp():
                for member in self.fork(op.count.data):
                    self.frames[op] = member * op.frame.data
                    self.emit_block(body, member)
                    del self.frames[op]
            case _:
                for member in self.fork(len(op.regions)):
                    for number, region in enumerate(op.regions):
                        with fn.when(fn.index(member).equals(number)):
                            self.emit_block(region.block)

    def agree_on(self, condition: SSAValue) -> tuple[Value, Value]:
        """Read a condition. No tile goes on, and perhaps changes it, until all have."""
        return self.address(condition).load(), self.team.synchronise()

    def fork(self, members: int) -> Iterator[Index]:
        """Divide the tiles into groups, and emit the body for each member of this tile's group."""
        outer = self.team
        tile, count = outer.number("tile"), outer.number("count")
        groups = (count < members).select(count, members)
        group = tile * groups // count
        first, last = (chunks_in(g * count, groups) for g in (group, group + 1))
        self.depth += 1
        self.team = self.subteam(outer, tile - first, last - first, outer.number("first") + first)
        yield from self.fn.loop(group, members, groups)
        self.team, self.depth = outer, self.depth - 1

    def call_host(self, op: pipeline.HostCallOp) -> None:
        fn, calls = self.fn, self.tables.host_calls
        calls.append(HostCall(op.function.data, op.argument.data, tuple(map(info_of, op.memories))))
        with fn.when(self.team.number("tile").equals(0)):
            pointers = fn.local(len(op.memories) or 1)
            for number, memory in enumerate(op.memories):
                (pointers + number).store_pointer(self.address(memory))
            callback = (self.team.pointer("pool") + PoolField.CALLBACK).load_pointer()
            fn.call_c(callback, len(calls) - 1, pointers)

    def call_kernel(self, op: tile.Kernel) -> None:
        routine, written = KERNELS[type(op)](op), op.written
        pointers = [self.address(view, i in written) for i, view in enumerate(op.views)]
        if messages := [x.message.data for x in op.walk() if isinstance(x, graph.ExpectOp)]:
            self.team.set(first_check=len(self.tables.checks))
            self.tables.checks += messages
        for _ in self.timed(len(self.tables.kernels)) if self.trace else [None]:
            self.fn.call(routine, self.team.record, *pointers, *routine.numbers)
        if self.is_step:
            self.tables.kernels.append(_describe(op, routine.symbol, self.tables.buffers))

    def timed(self, kernel: int) -> Iterator[None]:
        """Add to this tile's trace, which is a count and then (kernel, start, end) records."""
        trace = (self.table + 1).load_pointer(INT64) + self.whole.number("tile") * (
            1 + RECORD_WORDS * TRACE_RECORDS
        )
        count = trace.load()
        record = trace + 1 + (count < TRACE_RECORDS).select(count, TRACE_RECORDS - 1) * RECORD_WORDS
        # Only the first tile of a group writes the number as it is, so that calls can be counted.
        record.store(self.team.number("tile").equals(0).select(kernel, ~kernel))
        self.fn.call_c("clock_gettime", MONOTONIC_RAW, record + 1)
        yield
        self.fn.call_c("clock_gettime", MONOTONIC_RAW, record + 3)
        trace.store(count + 1)


def _bytes_touched(view: SSAValue, is_whole: bool) -> int:
    assert isinstance(view.owner, tile.ViewOp)
    dtype, shape, strides = tile.strided(view)
    distinct = math.prod(size for size, stride in zip(shape, strides, strict=True) if stride)
    whole = info_of(view.owner.buffer).nbytes
    return whole if is_whole else min(distinct * dtype.itemsize, whole)


def _describe(op: tile.Kernel, symbol: str, numbers: dict[tile.AllocOp, int]) -> KernelCall:
    # The view of packed panels shows one column, and all of their buffer is read.
    panels = op.views[1] if isinstance(op, tile.ContractOp) and op.packed.data else None
    touched = sum(_bytes_touched(view, is_whole=view is panels) for view in op.views)
    outer = op.parent_op()
    while outer and not isinstance(outer, pipeline.StageOp):
        outer = outer.parent_op()
    stage = outer.stage.data if outer else None
    owners = (x.owner.buffer.owner for x in op.views if isinstance(x.owner, tile.ViewOp))
    buffers = tuple(
        (numbers.setdefault(x, len(numbers)), info_of(x.result).nbytes)
        for x in owners
        if isinstance(x, tile.AllocOp)
    )
    return KernelCall(
        symbol, *Provenance.of(op), op.flops, touched, op.partials.data, stage, buffers
    )
