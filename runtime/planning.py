"""Works out what one call's sizes mean for a program: its guards, its tables and its memory.

Python's integers do not overflow, so a size that is too large is seen for what it is.
"""

import ctypes
import operator
from collections.abc import Iterable, Mapping
from types import CodeType
from typing import NamedTuple

import numpy as np

from ..support.dims import substituted, symbols_in
from ..support.dtypes import INT64, DType, Shape
from ..support.errors import ResourceError
from ..support.executable import Executable, part_of
from .machine import address, require_memory, total_memory

KEPT_PLANS = 256
MOST_WORK = 1 << 56
"""More operations than this in one call would take years, and their counts could overflow."""
_FUNCTIONS = {"__builtins__": {}, "div": operator.floordiv, "min": min, "max": max}

Sizes = Mapping[str, int]


class CallPlan(NamedTuple):
    """For one part of a program. Streams and anchors come with their entries in the table."""

    part: int
    sizes: np.ndarray
    arena: int
    work: int
    streams: list[tuple[int, str, int]]
    """With the bytes of each."""
    anchors: list[tuple[int, str, DType, Shape]]


def _compiled(expressions: Iterable[object]) -> CodeType:
    return compile(f"({''.join(f'{x},' for x in expressions)})", "<sizes>", "eval")


class Planner:
    def __init__(self, executable: Executable) -> None:
        self._executable, parts = executable, executable.parts
        homes = {name: i for i, part in enumerate(parts) for name in part.symbols}
        arguments = list(enumerate(executable.arguments, 2))
        entries = {(x.kind, x.name): entry for entry, x in arguments} | {("arena", "0"): 0}
        self._entries = [
            [entries.get((kind, str(i))) for kind in ("sizes", "arena")] for i in range(len(parts))
        ]
        self._guards: list[CodeType | None] = []
        self._formulas: list[tuple[CodeType, list, list]] = []
        for number, part in enumerate(parts):
            guards = [x for x in executable.conditions.guards if part_of([x.size], homes) == number]
            self._guards.append(_compiled(guards) if guards else None)
            own = [(entry, x) for entry, x in arguments if part_of(x.info.shape, homes) == number]
            streams, anchors = (
                [x for x in own if x[1].kind == kind] for kind in ("stream", "anchor")
            )
            memory = part.arena + sum(x.info.nbytes for _, x in own)
            ends = [x.info.nbytes for _, x in streams], [x.info.shape for _, x in anchors]
            code = _compiled([part.sizes, part.arena, part.work, memory, *ends])
            self._formulas.append((code, streams, anchors))
        self._recent: dict[tuple[int, ...], CallPlan] = {}

    def passes(self, sizes: Sizes, part: int = 0) -> bool:
        """Whether the guards on the symbols of a part hold."""
        try:
            return (code := self._guards[part]) is None or all(eval(code, _FUNCTIONS, sizes))
        except ZeroDivisionError:
            return False

    def first(self, sizes: Sizes) -> CallPlan:
        """The plan of the first part, which is kept for the next call with these sizes."""
        if (plan := self._recent.get(key := (*sizes.values(),))) is None:
            if len(self._recent) >= KEPT_PLANS:
                self._recent = {}
            plan = self._recent[key] = self.plan(sizes, 0)
        return plan

    def plan(self, sizes: Sizes, part: int) -> CallPlan:
        code, streams, anchors = self._formulas[part]
        table, arena, work, memory, lengths, shapes = eval(code, _FUNCTIONS, sizes)
        if memory > total_memory():
            require_memory(memory, self._culprit(sizes))
        if work > MOST_WORK or (table and not -(2**63) <= min(table) <= max(table) < 2**63):
            most = max((work, *map(abs, table)))
            raise ResourceError(f"{self._culprit(sizes)} needs {most:,} steps, which is too many")
        return CallPlan(
            *(part, np.array(table, INT64), arena, work),
            [(entry, x.name, n) for (entry, x), n in zip(streams, lengths, strict=True)],
            [
                (entry, x.name, x.info.dtype, n)
                for (entry, x), n in zip(anchors, shapes, strict=True)
            ],
        )

    def install(self, plan: CallPlan, table: ctypes.Array, arena: int) -> None:
        """Point a table at a part's sizes, which live as long as the plan, and at its arena."""
        sizes_entry, arena_entry = self._entries[plan.part]
        if sizes_entry is not None:
            table[sizes_entry] = address(plan.sizes)
        if arena_entry is not None:
            table[arena_entry] = arena

    def _culprit(self, sizes: Sizes) -> str:
        """The model, for a message about memory: one wrong attribute is often the cause."""
        kernels = self._executable.kernels
        named = [x for x in kernels if x.node and symbols_in([x.bytes]) <= sizes.keys()]
        if (most := max(named, key=lambda x: substituted(x.bytes, sizes), default=None)) is None:
            return "the model"
        return f'the model, whose largest tensors are those of node "{most.node}" ({most.op_type}),'
