"""Calls a program's `plan` routines, and keeps the plans of recent sizes."""

import ctypes
import math
from collections.abc import Mapping
from typing import NamedTuple, NoReturn

import numpy as np

from ..support.dims import substituted, symbols_in
from ..support.dtypes import INT64, DType, Shape
from ..support.errors import ResourceError
from ..support.executable import TOO_LARGE, Executable, PlanField
from .loader import Library
from .machine import address, require_memory, total_memory

KEPT_PLANS = 256
_Plan = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p)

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


class Planner:
    def __init__(self, executable: Executable, library: Library) -> None:
        self._executable, self._library, parts = executable, library, range(len(executable.parts))
        entries = {(x.kind, x.name): i for i, x in executable.entries("sizes", "arena")}
        entries["arena", "0"] = 0
        self._entries = [[entries.get((x, str(i))) for x in ("sizes", "arena")] for i in parts]
        self._routines = [_Plan(library[f"plan.{part}"]) for part in parts]
        self._ends = [list(executable.ends(part)) for part in parts]
        self._values = ctypes.c_int64 * len(executable.symbols)
        self._recent: dict[tuple[int, ...], CallPlan] = {}

    def _call(self, sizes: Sizes, part: int) -> tuple[int, np.ndarray]:
        words = np.empty(self._executable.parts[part].words, INT64)
        values = self._values(*[sizes.get(name, 0) for name in self._executable.symbols])
        return self._routines[part](values, address(words)), words

    def passes(self, sizes: Sizes, part: int = 0) -> bool:
        """Whether the guards on the symbols of a part hold."""
        guards = self._executable.conditions.guards
        if not guards or (not part and (*sizes.values(),) in self._recent):
            return True
        status, _ = self._call(sizes, part)
        return not status or (status == TOO_LARGE and not any(x.fails(sizes) for x in guards))

    def first(self, sizes: Sizes) -> CallPlan:
        """The plan of the first part, which is kept for the next call with these sizes."""
        if (plan := self._recent.get(key := (*sizes.values(),))) is None:
            if len(self._recent) >= KEPT_PLANS:
                self._recent = {}
            plan = self._recent[key] = self.plan(sizes, 0)
        return plan

    def plan(self, sizes: Sizes, part: int) -> CallPlan:
        status, words = self._call(sizes, part)
        numbers = words.tolist()
        if status or numbers[PlanField.MEMORY] > total_memory():
            self._refuse(sizes, part, status)
        plan = CallPlan(part, words, numbers[PlanField.ARENA], numbers[PlanField.WORK], [], [])
        for entry, (kind, name, (dtype, declared), *_), start in self._ends[part]:
            shape = tuple(numbers[start : start + len(declared)])
            if kind == "stream":
                plan.streams.append((entry, name, math.prod(shape) * dtype.itemsize))
            else:
                plan.anchors.append((entry, name, dtype, shape))
        return plan

    def _refuse(self, sizes: Sizes, number: int, status: int) -> NoReturn:
        """Python's integers do not overflow, so the message can have the true size."""
        assert status <= 0, f"{sizes} fail {self._executable.conditions.guards[status - 1]}"
        part, culprit = self._executable.parts[number], self._culprit(sizes)
        own = (x.info.nbytes for x in self._executable.arguments)
        known = (size for size in own if symbols_in([size]) <= sizes.keys())
        require_memory(sum(substituted(size, sizes) for size in (part.arena, *known)), culprit)
        most = max(substituted(size, sizes) for size in (part.work, *sizes.values()))
        raise ResourceError(f"{culprit} needs {most:,} steps, which is too many")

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
