"""When a value can live in the memory that it is loaded from or stored to, with no copy."""

from collections.abc import Iterable

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue

from ...dialects import graph, pipeline
from ...dialects.traversal import producers, users, walk
from ..rewriting import find
from ..views import readers, trace


class Timeline:
    """The order of a module's ops, as it was before any was lowered."""

    def __init__(self, module: ModuleOp) -> None:
        self.position = {op: index for index, op in enumerate(walk(module))}
        self.commits = [
            self.position[op] for op in self.position if isinstance(op, pipeline.CommitOp)
        ]
        self.measures = [self.position[op] for op in find(module, graph.MeasureOp)]

    def measures_between(self, first: Operation, last: Operation) -> bool:
        return any(self.position[first] < when < self.position[last] for when in self.measures)

    def _times(self, ops: Iterable[Operation], block: Block | None) -> list[int]:
        """When ops run, as far as they are within a block."""
        outer = map(block.find_ancestor_op_in_block, ops) if block else ()
        return [self.position[op] for op in outer if op and op in self.position]

    def _last_read(self, value: SSAValue, block: Block | None) -> int:
        """The operands of a concat or pad may share its buffer, so their readers count too."""
        residents, last = [value], -1
        for resident in residents:
            last = max([last, *self._times(readers(resident), block)])
            if isinstance(op := resident.owner, graph.ConcatOp | graph.PadOp):
                residents += {trace(x)[0] for x in op.operands}.difference(residents)
        return last

    def _changes(self, memory: SSAValue, after: Operation, value: SSAValue) -> bool:
        """Whether a memory is written after an op, while a value is still needed."""
        writers = (
            op for op in users(memory) if isinstance(op, pipeline.StoreOp | pipeline.HostCallOp)
        )
        last = self._last_read(value, after.parent)
        return any(
            self.position[after] < when <= last for when in self._times(writers, after.parent)
        )

    def must_copy(self, load: pipeline.Read) -> bool:
        return self._changes(load.memory, load, load.result)

    def can_store_early(
        self, value: SSAValue, store: pipeline.StoreOp, writer: Operation, reads_in_step: bool
    ) -> bool:
        """Whether an earlier op can write the value to the store's memory.

        `reads_in_step` says that it reads each element there only just before it writes it.
        """
        now, then, block = self.position[writer], self.position[store], store.parent
        others = self._times((op for op in users(store.memory) if op is not store), block)
        if any(now <= when < then for when in others) or self._changes(store.memory, store, value):
            return False
        indices = (op for op in producers(store) if isinstance(op, pipeline.IndexOp))
        if any(self.position[op] > now for op in indices):
            return False
        is_lasting = isinstance(store.memory.owner, pipeline.VariableOp)
        if is_lasting and any(now < when < then for when in self.commits):
            return False
        earlier = [op for op in users(store.memory) if self.position.get(op, now) < now]
        residents = [op.result for op in earlier if isinstance(op, pipeline.Read)]
        residents += [trace(op.value)[0] for op in earlier if isinstance(op, pipeline.StoreOp)]
        ends = [self._last_read(x, block) for x in residents]
        return all(end < now or (end == now and reads_in_step) for end in ends)
