"""Puts the ops that differ between replicas into forks: `pipeline.replicate` regions.

All tiles share the other ops, such as the update. A fork ends where an op needs the result of a
collective, so replicas never wait for each other within one, and can take turns when there are
fewer tiles than replicas.
"""

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint
from xdsl.traits import is_side_effect_free

from ...dialects import graph, memory, pipeline, scope
from ...dialects.attributes import Provenance, info_of
from ...dialects.tensor import Tensor
from ...dialects.traversal import reads
from ...support.errors import UnsupportedError
from ..contracts import REPLICATED, STAGED, Pass
from ..rewriting import erase, find, move, remap, remove_dead_code, replace

_STRUCTURE = pipeline.RepeatOp | pipeline.CyclesOp | pipeline.ConcurrentOp | pipeline.StageOp


class Replicate(Pass):
    name = "replicate"
    accepts, leaves = STAGED, REPLICATED

    def rewrite(self, op: ModuleOp) -> None:
        replicas = find(op, pipeline.ReplicaOp)
        if replicas:
            _Forks(replicas[0]).build(op.body.block)
        for gather in find(op, graph.AllGatherOp):
            if replicas:
                raise UnsupportedError(
                    f"{Provenance.of(gather)}: a collective cannot be in a subgraph"
                )
            with scope.before(gather):
                replace(gather, [Tensor(gather.input).broadcast(gather.info.shape).value])
        if replicas:
            remove_dead_code(op)
            for fork in find(op, pipeline.ReplicateOp):
                if not fork.body.ops:
                    erase(fork)


class _Forks:
    def __init__(self, replica: pipeline.ReplicaOp) -> None:
        self.index, self.count = replica.result, replica.count.data
        self.varying: set[SSAValue] = {self.index}
        self.spills: dict[SSAValue, SSAValue] = {}
        self.fork: pipeline.ReplicateOp | None = None
        self.local: dict[SSAValue, SSAValue] = {}
        """The open fork's copies of values from earlier forks."""
        self.awaited: set[SSAValue] = set()
        """The results of the open fork's collectives."""
        self.written: set[SSAValue] = set()
        """The memories that the open fork stores to."""

    def build(self, block: Block) -> None:
        for op in list(block.ops):
            used = reads(op)
            if not self.awaited.isdisjoint(used):
                self.close()
            if isinstance(op, _STRUCTURE):
                self.close()
                for region in op.regions:
                    self.build(region.block)
            elif isinstance(op, graph.AllGatherOp):
                self.gather(op)
            elif not self.varying.isdisjoint(used):
                self.add(op)
            elif not self.can_precede_fork(op):
                self.close()
            elif self.fork:
                with scope.at(InsertPoint.before(self.fork)):
                    move(op)
        self.close()

    def close(self) -> None:
        self.fork, self.awaited, self.written = None, set(), set()

    def can_precede_fork(self, op: Operation) -> bool:
        if isinstance(op, pipeline.Read):
            return op.memory not in self.written
        return isinstance(op, pipeline.Memory) or is_side_effect_free(op)

    def add(self, op: Operation) -> None:
        if self.fork is None:
            with scope.before(op), memory.counted(pipeline.ReplicateOp, count=self.count) as index:
                fork = index.owner.parent_op()
                assert isinstance(fork, pipeline.ReplicateOp)
                self.fork, self.local = fork, {self.index: index}
        body = self.fork.body.block
        with scope.at(InsertPoint.at_end(body), like=op):
            for x in reads(op):
                if x in self.varying and x not in self.local and x.owner.parent is not body:
                    self.local[x] = memory.load(self.spill(x), body.args[0]).value
            remap(op, self.local)
            move(op)
        self.varying.update(op.results)
        self.written.update(store.memory for store in find(op, pipeline.StoreOp))

    def spill(self, value: SSAValue) -> SSAValue:
        """A memory with every replica's copy of a value that a fork has computed."""
        op, fork = value.owner, value.owner.parent_op()
        assert isinstance(op, Operation) and isinstance(fork, pipeline.ReplicateOp)
        if value not in self.spills:
            with scope.before(fork):
                self.spills[value] = memory.declare(
                    pipeline.LocalOp, info_of(value), "", [self.count]
                )
            with scope.at(InsertPoint.after(op), like=op):
                memory.store(Tensor(value), self.spills[value], fork.body.block.args[0])
        return self.spills[value]

    def gather(self, op: graph.AllGatherOp) -> None:
        source = op.input.owner
        with scope.before(op):
            if op.input not in self.varying:
                whole = Tensor(op.input).broadcast(op.info.shape)
            elif isinstance(source, pipeline.LoadOp) and info_of(source.memory) == op.info:
                whole = memory.load(source.memory)
            else:
                whole = memory.load(self.spill(op.input))
            value = whole.value
        replace(op, [value])
        if self.fork:
            self.awaited.add(value)
