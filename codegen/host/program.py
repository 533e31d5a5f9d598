"""The host program: loops, forks, barriers and kernel calls. Every tile runs it."""

from collections.abc import Iterator, Sequence

from xdsl.ir import Block, Operation, SSAValue

from ...dialects import graph, pipeline, tile
from ...dialects.attributes import Provenance, info_of
from ...support.dims import Dim
from ...support.dtypes import BOOL, INT64, Shape
from ...support.executable import (
    MEASURE,
    RECORD_WORDS,
    TRACE_RECORDS,
    BarrierField,
    HostCall,
    PoolField,
)
from ..kernels.attention import AttentionKernel
from ..kernels.contraction import ContractionKernel
from ..kernels.loop import LoopKernel
from ..kernels.routine import KernelRoutine
from ..kernels.sort import SortKernel
from ..kernels.winograd import WinogradKernel
from ..kernels.winograd_gradient import WinogradGradientKernel
from ..threads.team import Team
from ..vector.function import Function, NamedRoutine
from ..vector.libc import libc
from ..vector.values import Index, Pointer, Vector, chunks_in, dot, smaller
from .tables import HostTables, Slot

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
STEPS_PER_POLL = 32
MONOTONIC_RAW = 4
"""The id of that clock, on Linux and on macOS."""


def may_be_long(op: pipeline.RepeatOp) -> bool:
    return isinstance(op.count.data, Dim) or op.count.data > LONG_LOOP


class HostProgram(NamedRoutine):
    def __init__(
        self,
        name: str,
        block: Block,
        arena: tile.ArenaOp,
        tables: HostTables,
        *,
        passed: Sequence[SSAValue] = (),
        trace: bool = False,
    ) -> None:
        """A preparation is `passed` its memories, so that it can serve several. The step is not."""
        self.kind, self.block, self.tables, self.trace = name, block, tables, trace
        self.parameters, self.passed = "pp" + "p" * len(passed), passed
        self.is_step, self.scratch = not passed, arena.scratch.data

    def emit(self, fn: Function, record: Pointer, table: Pointer, *memories: Pointer) -> None:
        self.fn, self.table = fn, table.to(INT64)
        self.memories = dict(zip(self.passed, memories, strict=True))
        self.team = self.whole = Team(fn, record)
        self.arena = table.load_pointer()
        self.indices: dict[SSAValue, Index] = {}
        self.members: dict[pipeline.ReplicateOp, Index] = {}
        """For each fork of replicas that is open, which replica this is."""
        self.depth, self.is_committed = 0, False
        self.whole.set(scratch=self.arena, scratch_size=self.scratch, tag=0)
        self.emit_block(self.block)

    def sizes(self, values: Shape) -> Pointer:
        """Where the plan has some run-time sizes, one after another."""
        entry, position = self.tables.sizes(values)
        return (self.table + entry).load_pointer(INT64) + position

    def size(self, size: int) -> Index:
        return self.sizes((size,)).load() if isinstance(size, Dim) else size

    def slot(self, slot: Slot) -> Pointer:
        return (self.table + self.tables.arena(slot.part)).load_pointer() + self.size(slot.offset)

    def address(self, value: SSAValue, written: bool = False) -> Pointer:
        match op := value.owner:
            case tile.ViewOp():
                moved = dot([self.indices[i] for i in op.indices], [*map(self.size, op.steps.data)])
                start = self.address(op.buffer, written).to(tile.strided(value).dtype)
                return start + (self.size(op.offset.data) + moved)
            case tile.SizesOp():
                return self.sizes(op.values.data)
            case tile.AllocOp() if not op.is_static:
                slot = self.tables.slots[op.slot.data]
                start = self.slot(slot)
                for fork, member in self.members.items():
                    if fork.is_ancestor(op):
                        start += member * self.size(slot.pitch)
                return start.to(info_of(value).dtype)
            case tile.AllocOp():
                forks = (fork for fork in self.members if fork.is_ancestor(op))
                shift = sum((self.members[fork] * fork.frame.data for fork in forks), 0)
                return (self.arena + (op.offset.data + shift)).to(info_of(value).dtype)
            case _ if value in self.memories:
                return self.memories[value].to(info_of(value).dtype)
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
            case tile.KernelOp():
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
                self.call_host(op.function.data, op.argument.data, op.memories)
            case tile.MeasureOp():
                self.measure(op)
            case pipeline.IndexOp():
                total = dot([self.indices[x] for x in op.inputs], op.scales.data) + self.size(
                    op.offset.data
                )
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
            case pipeline.RepeatOp() if may_be_long(op) and not self.is_committed:
                count = self.size(op.count.data)
                for _ in fn.repeat(state := [fn.constant(1, BOOL), fn.index(0)]):
                    for i in fn.loop(state[1], smaller(state[1] + STEPS_PER_POLL, count)):
                        self.emit_block(body, i)
                    state[1] += STEPS_PER_POLL
                    state[0] = (state[1] < count) & self.team.synchronise().equals(0)
            case pipeline.RepeatOp() | pipeline.CyclesOp():
                for i in fn.loop(0, self.size(op.trips)):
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
                    self.members[op] = member
                    self.emit_block(body, member)
                    del self.members[op]
            case _:
                for member in self.fork(len(op.regions)):
                    for number, region in enumerate(op.regions):
                        with fn.when(fn.index(member).equals(number)):
                            self.emit_block(region.block)

    def agree_on(self, condition: SSAValue) -> tuple[Vector, Vector]:
        """Read a condition, then wait for all tiles, so that none changes it before that."""
        return self.address(condition).load(), self.team.synchronise()

    def fork(self, members: int) -> Iterator[Index]:
        """Divide the tiles into groups, and emit the body for each member of this tile's group."""
        outer = self.team
        tile, count = outer.number("tile"), outer.number("count")
        groups = (count < members).select(count, members)
        group = tile * groups // count
        first, last = (chunks_in(g * count, groups) for g in (group, group + 1))
        self.depth += 1
        place = {
            "tile": tile - first,
            "count": last - first,
            "first": outer.number("first") + first,
        }
        pool, slot = outer.pointer("pool"), self.whole.number("count") * self.depth + place["first"]
        barrier = pool + PoolField.BARRIERS + slot * int(BarrierField.SIZE)
        memory = {"scratch": self.arena, "barrier": barrier, "pool": pool}
        self.team = Team.create(self.fn, **memory, **place, scratch_size=self.scratch)
        yield from self.fn.loop(group, members, groups)
        self.team, self.depth = outer, self.depth - 1

    def measure(self, op: tile.MeasureOp) -> None:
        """Within a fork the runtime only compares the sizes, so the call can run to its end."""
        self.team.synchronise()
        self.call_host(MEASURE, str(self.tables.homes[str(op.symbols.data[0])]), [op.values])
        with self.fn.when(self.team.synchronise().differs(0) & (self.depth == 0)):
            self.fn.leave()

    def call_host(self, function: str, argument: str, memories: Sequence[SSAValue]) -> None:
        fn, calls = self.fn, self.tables.host_calls
        calls.append(HostCall(function, argument, tuple(map(info_of, memories))))
        with fn.when(self.team.number("tile").equals(0)):
            pointers = fn.local(len(memories) or 1)
            for number, memory in enumerate(memories):
                (pointers + number).store_pointer(self.address(memory))
            callback = (self.team.pointer("pool") + PoolField.CALLBACK).load_pointer()
            fn.call_pointer(callback, len(calls) - 1, pointers)

    def call_kernel(self, op: tile.KernelOp) -> None:
        routine, written = KERNELS[type(op)](op), op.written
        pointers = [self.address(view, i in written) for i, view in enumerate(op.views)]
        if messages := [x.message.data for x in op.walk() if isinstance(x, graph.ExpectOp)]:
            self.team.set(first_check=len(self.tables.checks))
            self.tables.checks += messages
        if isinstance(need := op.scratch_bytes, Dim):
            slot = self.tables.scratch_for(need)
            self.team.set(scratch=self.slot(slot), scratch_size=self.size(slot.pitch))
        for _ in self.timed(len(self.tables.kernels)) if self.trace else [None]:
            self.fn.call(routine, self.team.record, *pointers, *map(self.size, routine.numbers))
        if isinstance(need, Dim):
            self.team.set(scratch=self.arena, scratch_size=self.scratch)
        if self.is_step:
            self.tables.add_kernel(op, routine.symbol)

    def timed(self, kernel: int) -> Iterator[None]:
        """Add to this tile's trace, which is a count and then (kernel, start, end) records."""
        trace = (self.table + 1).load_pointer(INT64) + self.whole.number("tile") * (
            1 + RECORD_WORDS * TRACE_RECORDS
        )
        count = trace.load()
        record = trace + 1 + (count < TRACE_RECORDS).select(count, TRACE_RECORDS - 1) * RECORD_WORDS
        # Only the first tile of a group writes the number as it is, so that calls can be counted.
        record.store(self.team.number("tile").equals(0).select(kernel, ~kernel))
        libc(self.fn, "clock_gettime", MONOTONIC_RAW, record + 1)
        yield
        libc(self.fn, "clock_gettime", MONOTONIC_RAW, record + 3)
        trace.store(count + 1)
