"""Turns the graph of one micro-batch into the program of one call.

for each batch:
    for each micro-batch:  load inputs; forward; backward; accumulate; write anchors
    commit
    update the variables
"""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint

from ...dialects import functions as f
from ...dialects import graph, marks, memory, pipeline, scope
from ...dialects.attributes import info_of
from ...dialects.control_flow import cond
from ...dialects.memory import load, store
from ...dialects.tensor import Tensor, constant, iota, where
from ...dialects.traversal import captured, reads, slice_of
from ...support.dtypes import BOOL, INT64, UINT64, TensorInfo
from ...support.executable import PAUSE, SEED
from ...support.plan import StepLoops
from ..contracts import DECOMPOSED, STEP, Pass
from ..rewriting import copy_slice, erase, find, move, remap, remove_dead_code, replace

SEED_INFO = TensorInfo(UINT64, ())


@dataclass(frozen=True)
class BuildStep(StepLoops, Pass):
    name = "build-step"
    accepts, leaves = DECOMPOSED, STEP

    def rewrite(self, op: ModuleOp) -> None:
        _Step(self, op).build()
        remove_dead_code(op)


@dataclass(frozen=True)
class Axis:
    count: int
    index: SSAValue


def _counts(axes: list[Axis]) -> list[int]:
    return [axis.count for axis in axes]


def _indices(axes: list[Axis]) -> list[SSAValue]:
    return [axis.index for axis in axes]


@contextmanager
def _loop(over: str, count: int) -> Iterator[list[Axis]]:
    """Build a loop, and give the axis that it adds. For a single trip, build none and give none."""
    if count == 1:
        yield []
    else:
        with memory.counted(pipeline.RepeatOp, over=over, count=count) as index:
            yield [Axis(count, index)]


@contextmanager
def _every(period: int, time: list[Axis]) -> Iterator[SSAValue]:
    """Build what happens at the end of each period, given the period's number."""
    scales = [math.prod(_counts(time[i + 1 :])) for i in range(len(time))]
    now = memory.index(*_indices(time), scales=scales)
    with scope.body_of(pipeline.WhenZeroOp, memory.index(now, offset=1, modulus=period)):
        yield memory.index(now, divisor=period)


class _Step:
    def __init__(self, plan: BuildStep, module: ModuleOp) -> None:
        self.plan, self.module = plan, module
        self.memories: dict[tuple[type, str], SSAValue] = {}
        self.working: dict[str, SSAValue] = {}
        """Copies of the variables that micro-batches assign to before the commit point."""
        self.accumulators: dict[SSAValue, SSAValue] = {}
        self.positions: dict[int, SSAValue] = {}
        self.loop = module.body.block
        """The block that holds one micro-batch."""
        self.batch: list[Axis] = []
        self.micro: list[Axis] = []
        self.replica: list[Axis] = []

    def build(self) -> None:
        plan, ops = self.plan, list(self.module.ops)
        updates = [op for op in ops if isinstance(op, graph.UpdateOp)]
        body = [op for op in ops if op not in updates]
        draws = not plan.dry and any(x.result.uses for x in find(self.module, graph.SeedOp))
        assigned = {a.id.data: info_of(a.input) for op in body for a in find(op, graph.AssignOp)}
        with scope.at(InsertPoint.at_end(self.module.body.block)):
            if plan.replicas > 1:
                which = scope.emit(pipeline.ReplicaOp, (), [memory.INDEX], count=plan.replicas)
                self.replica = [Axis(plan.replicas, which.result)]
            with _loop("batches", plan.batches) as self.batch:
                self.pause_before("batches")
                for name, info in assigned.items():
                    self.copy_in(name, info)
                with _loop("micro-batches", plan.accumulation) as self.micro:
                    self.pause_before("micro-batches")
                    self.loop = scope.current().builder.insertion_point.block
                    self.adopt(body)
                    for update in updates if plan.stale else ():
                        self.inline(update, {})
                self.micro = []
                if updates or assigned or draws or self.batch:
                    self.commit(updates)
                for update in () if plan.stale else updates:
                    self.inline(update, self.after_loop(captured(update)))
                for name, info in assigned.items():
                    self.copy_out(name, info)
                if draws:
                    store(self.seed(constant(plan.accumulation)), self.variable(SEED, SEED_INFO))

    def pause_before(self, what: str) -> None:
        if self.plan.pauses == what:
            is_wanted = load(self.declare(pipeline.ScalarOp, PAUSE, TensorInfo(BOOL, ()), []))
            cond(is_wanted, lambda: f.report(PAUSE, "") or [], lambda: [])

    def adopt(self, ops: list[Operation]) -> None:
        """Move ops here, and connect them to the memories."""
        for op in ops:
            move(op)
        for op in [inner for outer in ops for inner in outer.walk()]:
            if isinstance(op, _BOUNDARY):
                with scope.before(op):
                    replace(op, [x.value for x in self.lowered(op)])

    def commit(self, updates: list[graph.UpdateOp]) -> None:
        op = scope.emit(pipeline.CommitOp)
        is_plain = self.plan.accumulation == self.plan.replicas == 1 and not self.plan.stale
        can_be_early = is_plain and not any(map(_has_effects, updates))
        if can_be_early and (last := _end_of_forward(self.loop)) and last.next_op is not op:
            with scope.at(InsertPoint.after(last)):
                move(op)

    def inline(self, update: graph.UpdateOp, mapping: dict[SSAValue, SSAValue]) -> None:
        remap(update, mapping)
        self.adopt(list(update.body.ops))
        erase(update)

    def after_loop(self, values: list[SSAValue]) -> dict[SSAValue, SSAValue]:
        """Values as the last micro-batch leaves them: loaded if they vary, else computed again."""
        mapping: dict[SSAValue, SSAValue] = {}
        if self.plan.accumulation == 1:
            return mapping
        varying: set[SSAValue] = set(self.loop.args)
        for op in self.loop.ops:
            if not varying.isdisjoint(reads(op)):
                varying.update(op.results)
        for value in values:
            if value in varying:
                holder = self.accumulators.get(value) or self.keep(value)
                mapping[value] = load(holder, *_indices(self.replica)).value
        is_steady = lambda op: op.parent is self.loop and varying.isdisjoint(op.results)
        copy_slice(slice_of(values, is_steady), mapping)
        return mapping

    def keep(self, value: SSAValue) -> SSAValue:
        """A memory that each micro-batch overwrites with a value."""
        with self.at_top():
            holder = memory.declare(pipeline.LocalOp, info_of(value), "", _counts(self.replica))
        with scope.at(InsertPoint.at_end(self.loop)):
            store(Tensor(value), holder, *_indices(self.replica))
        return holder

    # Memories

    def at_top(self) -> AbstractContextManager[None]:
        return scope.at(InsertPoint.at_start(self.module.body.block))

    def position(self, axes: list[Axis]) -> Tensor:
        """An axis's index as a tensor, from a table that every stage and replica can read."""
        if not axes:
            return constant(0, INT64)
        count, index = axes[0].count, axes[0].index
        if count not in self.positions:
            with self.at_top():
                self.positions[count] = memory.held(iota(count), "positions")
        return load(self.positions[count], index)

    def declare(
        self, kind: type[pipeline.Memory], name: str, info: TensorInfo, leading: list[int]
    ) -> SSAValue:
        if (kind, name) not in self.memories:
            with self.at_top():
                self.memories[kind, name] = memory.declare(kind, info, name, leading)
        return self.memories[kind, name]

    def copies(self, name: str) -> list[Axis]:
        return self.replica if name in self.plan.per_replica else []

    def variable(self, name: str, info: TensorInfo) -> SSAValue:
        return self.declare(pipeline.VariableOp, name, info, _counts(self.copies(name)))

    def home_of(self, name: str, info: TensorInfo) -> list[SSAValue]:
        """The memory that holds a weight at this point, and its indices."""
        if name in self.working:
            return [self.working[name], *_indices(self.replica)]
        return [self.variable(name, info), *_indices(self.copies(name))]

    def copy_in(self, name: str, info: TensorInfo) -> None:
        self.working[name] = self.declare(pipeline.LocalOp, name, info, _counts(self.replica))
        store(load(self.variable(name, info)), self.working[name])

    def copy_out(self, name: str, info: TensorInfo) -> None:
        value = load(self.working[name])
        first_only = self.replica and not self.copies(name)
        store(value[0] if first_only else value, self.variable(name, info))

    def seed(self, micro_batches: Tensor) -> Tensor:
        start = load(self.variable(SEED, SEED_INFO))
        return start + micro_batches.cast(UINT64) * self.plan.seed_step

    # The ops at the graph's boundary

    def lowered(self, op: Operation) -> list[Tensor]:
        match op:
            case graph.InputOp(id=id):
                replica = [] if id.data in self.plan.broadcast else self.replica
                axes = [] if id.data in self.plan.unbatched else self.batch + self.micro + replica
                stream = self.declare(pipeline.StreamOp, id.data, info_of(op.result), _counts(axes))
                return [load(stream, *_indices(axes))]
            case graph.WeightOp():
                return [load(*self.home_of(op.id.data, info_of(op.result)))]
            case graph.ScalarOp():
                return [load(self.declare(pipeline.ScalarOp, op.id.data, info_of(op.result), []))]
            case graph.SeedOp():
                return [f.mix(self.seed(self.position(self.micro)), self.position(self.replica))]
            case graph.ReplicaOp():
                return [self.position(self.replica)]
            case graph.AccumulateOp():
                return [self.accumulate(op)]
            case graph.AssignOp():
                store(Tensor(op.input), *self.home_of(op.id.data, info_of(op.input)))
            case graph.RevertOp():
                for name, copy in self.working.items():
                    old = load(self.memories[pipeline.VariableOp, name])
                    store(where(Tensor(op.condition), old, load(copy)), copy)
            case graph.OutputOp():
                self.anchor(op)
        return []

    def accumulate(self, op: graph.AccumulateOp) -> Tensor:
        x, replica = Tensor(op.input), _indices(self.replica)
        if not self.micro or self.plan.stale:
            return x
        accumulator = self.declare(pipeline.LocalOp, op.id.data, x.info, _counts(self.replica))
        done, old = self.position(self.micro), load(accumulator, *replica).widened()
        if op.mean.data:
            share = 1 / (done + 1).cast(old.dtype)
            new = (1 - share) * old + share * x.widened()
        else:
            new = old + x.widened()
        # The first micro-batch overwrites, so nothing has to be cleared.
        total = where(done.equals(0), x, new.cast(x.dtype))
        store(total, accumulator, *replica)
        self.accumulators[total.value] = accumulator
        return total

    def anchor(self, op: graph.OutputOp) -> None:
        x, plan, period = Tensor(op.input), self.plan, op.period.data
        copies = [] if op.shared.data else self.replica
        replica = _indices(copies)
        declare = lambda leading: self.declare(
            pipeline.AnchorOp, op.id.data, x.info, [*leading, *_counts(copies)]
        )
        if op.sample.data == "final" or plan.batches * plan.accumulation == 1:
            store(x, declare([]), *replica)
        elif op.sample.data == "sum" and not x.info.is_static:
            # Its size may be measured in the loop, so it has no memory to clear before that.
            is_first = (self.position(self.batch) + self.position(self.micro)).equals(0)
            anchor = declare([])
            store(where(is_first, 0, load(anchor, *replica)) + x, anchor, *replica)
        elif op.sample.data == "sum":
            anchor = declare([])
            assert isinstance(anchor.owner, Operation)
            with scope.at(InsertPoint.after(anchor.owner)):
                store(constant(0, x.dtype), anchor)
            store(load(anchor, *replica) + x, anchor, *replica)
        else:
            # An output of the update is returned once for each of the batch's micro-batches.
            with _loop("micro-batches", 1 if self.micro else plan.accumulation) as each:
                time = self.batch + self.micro + each
                if period == 1:
                    store(x, declare(_counts(time)), *_indices(time), *replica)
                else:
                    anchor = declare([plan.batches * plan.accumulation // period])
                    with _every(period, time) as slot:
                        store(x, anchor, slot, *replica)


_BOUNDARY = (
    graph.Named
    | graph.SeedOp
    | graph.ReplicaOp
    | graph.AccumulateOp
    | graph.AssignOp
    | graph.RevertOp
    | graph.OutputOp
)


def _has_effects(op: Operation) -> bool:
    return any(isinstance(inner, graph.CheckOp | graph.ReportOp) for inner in op.walk())


def _end_of_forward(block: Block) -> Operation | None:
    """The earliest op that the commit point can follow, if there is a backward pass.

    Committing before the backward pass lets each update fuse into the kernel of its gradient.
    """
    ops = [op for op in block.ops if not isinstance(op, graph.UpdateOp)]
    backward = next((i for i, op in enumerate(ops) if marks.is_backward(op)), 0)
    effects = [i for i, op in enumerate(ops) if _has_effects(op)]
    return ops[max([backward - 1, *effects])] if backward else None
