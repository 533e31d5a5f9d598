"""The routine that fills the derived memories, such as packed matrices, from the weights."""

from typing import cast

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from ...dialects import pipeline, tile
from ...support.dtypes import INT64
from ...support.executable import Preparation
from ..threads.team import Team
from ..vector.function import Function, NamedRoutine
from ..vector.values import Pointer
from .program import HostProgram
from .tables import HostTables


class Prepare(NamedRoutine):
    """Fills each derived memory whose entry in the table is not null."""

    parameters = "pp"

    def __init__(
        self, name: str, module: ModuleOp, arena: tile.ArenaOp, tables: HostTables
    ) -> None:
        self.kind, self._tables = name, tables
        self._bodies: dict[SSAValue, tuple[HostProgram, int]] = {}
        self._calls: list[tuple[HostProgram, Preparation]] = []
        for number, op in enumerate(x for x in module.ops if isinstance(x, pipeline.PrepareOp)):
            variables = (x.result for x in op.body.ops if isinstance(x, pipeline.VariableOp))
            memories = [op.derived, *variables]
            body = HostProgram(f"{name}.{number}", op.body.block, arena, tables, passed=memories)
            self._bodies[op.derived] = body, op.arena.data
            self._add(op.derived, memories)
        for op in module.ops:
            if isinstance(op, pipeline.PrepareLikeOp):
                self._add(op.model, [op.derived, *op.variables])

    def _add(self, model: SSAValue, memories: list[SSAValue]) -> None:
        ops = [cast(pipeline.External, memory.owner) for memory in memories]
        entries = tuple(self._tables.argument(op, written=False, in_step=False) for op in ops)
        (derived, *weights), (body, arena) = (op.id.data for op in ops), self._bodies[model]
        self._calls.append((body, Preparation(derived, tuple(weights), entries, arena)))

    @property
    def bodies(self) -> list[HostProgram]:
        return [body for body, _ in self._bodies.values()]

    @property
    def preparations(self) -> tuple[Preparation, ...]:
        return tuple(preparation for _, preparation in self._calls)

    def emit(self, fn: Function, record: Pointer, table: Pointer) -> None:
        memory = lambda entry: (table.to(INT64) + entry).load_pointer()
        for body, preparation in self._calls:
            with fn.when(~memory(preparation.entries[0]).is_null):
                fn.call(body, record, table, *map(memory, preparation.entries))
                Team(fn, record).synchronise()
