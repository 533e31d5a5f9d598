"""Cuts the loop over micro-batches into stages that run at the same time.

Stage `s` works on micro-batch `c - s` in cycle `c`. A value that a later stage needs goes through
a ring with a slot for each micro-batch in between. Loads, views and ops that belong to no stage are
repeated wherever they are needed, so weights are never stashed.
"""

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, OpResult, Region, SSAValue
from xdsl.rewriter import InsertPoint

from ...dialects import graph, marks, memory, pipeline, scope
from ...dialects.attributes import Provenance, info_of
from ...dialects.tensor import Tensor
from ...dialects.traversal import producers, reads, slice_of, users, walk
from ..contracts import STAGED, STEP, Pass
from ..rewriting import copy_slice, erase, find, remove_dead_code, tidy


class PipelineStages(Pass):
    name = "pipeline-stages"
    accepts, leaves = STEP, STAGED

    def rewrite(self, op: ModuleOp) -> None:
        for loop in find(op, pipeline.RepeatOp):
            staged = any("stage" in inner.attributes for inner in loop.body.ops)
            if staged and loop.over.data == "micro-batches":
                _Pipeline(op, loop).build()
        was_placed = any("stage" in inner.attributes for inner in walk(op))
        marks.remove(op, marks.BACKWARD, "stage", "device")
        if was_placed:
            tidy(op)


class _Pipeline:
    def __init__(self, module: ModuleOp, loop: pipeline.RepeatOp) -> None:
        remove_dead_code(loop)
        self.loop, self.ops = loop, list(loop.body.ops)
        self.replica = find(module, pipeline.ReplicaOp)[:1]
        self.devices: dict[int, int] = {}
        self.stage: dict[Operation, int] = {}
        """The stage of each op that runs exactly once."""
        self.assign_stages()
        self.members = {stage: self.members_of(stage) for stage in sorted(self.devices)}

    def assign_stages(self) -> None:
        earliest: dict[Operation, int] = {}
        for op in self.ops:
            stages = [earliest[source] for source in producers(op) if source in earliest]
            own, device = marks.number(op, "stage"), marks.number(op, "device")
            if own is not None and device is not None and op.operands:
                self.devices.setdefault(own, device)
                if stages or not isinstance(op, graph.View | pipeline.Read | pipeline.IndexOp):
                    stages.append(own)
            if stages:
                earliest[op] = max(stages)
                if not isinstance(op, graph.View):
                    self.stage[op] = earliest[op]
        for op in self.ops:
            if op not in self.stage and not op.results:
                self.stage[op] = self.stage_of_effect(op)

    def stage_of_effect(self, op: Operation) -> int:
        """For a store that no stage's result feeds: the last stage that uses what it stores."""
        pending, stages = list(op.operands[:1]), [min(self.devices)]
        for value in pending:
            for user in users(value):
                if user in self.stage:
                    stages.append(self.stage[user])
                else:
                    pending.extend(y for y in user.results if y not in pending)
        return max(stages)

    def members_of(self, stage: int) -> list[Operation]:
        own = [op for op in self.ops if self.stage.get(op) == stage]
        is_repeated = lambda op: op.parent is self.loop.body.block and op not in self.stage
        needed = {*own, *slice_of((x for op in own for x in reads(op)), is_repeated)}
        return [op for op in self.ops if op in needed]

    def incoming(self, stage: int) -> list[SSAValue]:
        values = dict.fromkeys(x for op in self.members[stage] for x in reads(op))
        results = (x for x in values if isinstance(x, OpResult))
        return [x for x in results if self.stage.get(x.op, stage) != stage]

    def build(self) -> None:
        depth, last = self.loop.count.data, max(self.devices)
        final_reader = {x: stage for stage in self.members for x in self.incoming(stage)}
        with scope.at(InsertPoint.before(self.loop)):
            rings = {x: self.declare_ring(x, stage) for x, stage in final_reader.items()}
            flush = min(last, depth)
            cycles = memory.counted(pipeline.CyclesOp, fill=last, main=depth - flush, flush=flush)
            with cycles as cycle:
                groups = {device: Block() for device in sorted(set(self.devices.values()))}
                scope.emit(pipeline.ConcurrentOp, (), (), [Region(b) for b in groups.values()])
                for stage in self.members:
                    body = memory.counted(pipeline.StageOp, [cycle], stage=stage, depth=depth)
                    with scope.inside(groups[self.devices[stage]]), body as micro:
                        self.build_stage(stage, micro, rings)
        erase(self.loop)

    def declare_ring(self, value: SSAValue, final_reader: int) -> SSAValue:
        op = value.owner
        assert isinstance(op, Operation)
        leading = [final_reader - self.stage[op] + 1, *(which.count.data for which in self.replica)]
        name = f"Stashed___{'Gradient___' * marks.is_backward(op)}{Provenance.of(op).node}"
        return memory.declare(pipeline.StashOp, info_of(value), name, leading)

    def build_stage(self, stage: int, micro: SSAValue, rings: dict[SSAValue, SSAValue]) -> None:
        def slot(value: SSAValue) -> list[SSAValue]:
            position = memory.index(micro, modulus=info_of(rings[value]).shape[0])
            return [rings[value], position, *(which.result for which in self.replica)]

        mapping: dict[SSAValue, SSAValue] = {self.loop.body.block.args[0]: micro}
        mapping.update((x, memory.load(*slot(x)).value) for x in self.incoming(stage))
        for op in self.members[stage]:
            copy_slice([op], mapping)
            for value in op.results:
                if value in rings:
                    memory.store(Tensor(mapping[value]), *slot(value))
