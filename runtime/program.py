"""An executable, loaded and bound to a store."""

import ctypes
from collections import Counter
from collections.abc import Mapping

import numpy as np

from ..support.dtypes import INT64, UINT8
from ..support.errors import InputError
from ..support.executable import (
    FIRST_ENTRY,
    PARALLEL_WORK,
    RECORD_WORDS,
    TRACE_RECORDS,
    Argument,
    Executable,
)
from .assembling import assemble
from .call import Arrays, AttendedCall, HostFunctions, add_anchors
from .growing import grow, without_room
from .loader import Library
from .machine import address, allocate_together, return_free_memory
from .planning import Planner, Sizes
from .pool import Pool
from .store import Derived, Store

_RELEASED_AT_ONCE = 4 << 20
"""Raw weights go back to the system as their packed forms fill, so the two are never both whole."""


class Program:
    def __init__(self, executable: Executable, store: Store, functions: HostFunctions) -> None:
        self.executable, self._store, self._functions = executable, store, functions
        plans = (f"plan.{part}" for part in range(len(executable.parts)))
        self._library = Library(executable.objects, ["step", "prepare", *plans])
        self.planner, self._entry = Planner(executable, self._library), self._library["step"]
        self._arguments = list(enumerate(executable.arguments, FIRST_ENTRY))
        of_kind = executable.entries
        self._written = [a.name for _, a in of_kind("variable") if a.written]
        self._scalars = {a.name: store.writable(a.name, a.info) for _, a in of_kind("scalar")}
        self._table_type = ctypes.c_void_p * (FIRST_ENTRY + len(self._arguments))
        self._table = self._table_type()
        self._held: dict[int, np.ndarray | Derived] = {}
        self.latest_sizes: Sizes = {}
        """Those of its latest call, with any that it measured, for a profile."""
        self._seen_changes = self._seen_moves = -1
        self._needs_care = bool(self._written or executable.host_calls or executable.may_be_long)
        self._reads_derived_weights = any(p.weights for p in executable.preparations)

    def set_scalars(self, values: Mapping[str, float]) -> None:
        for name, array in self._scalars.items():
            array[...] = values[name]

    def require_room(self, sizes: Sizes) -> None:
        """Raise now what a call with these sizes would, for want of memory."""
        for growth in self.executable.growths:
            sizes = {**sizes, **without_room(growth, sizes)}
        self.planner.first(sizes)

    def _bind(self) -> None:
        store = self._store
        for _, argument in self._arguments:
            if argument.kind == "variable" and argument.written:
                store.writable(argument.name, argument.info)
        derived = {a.name: a.info for _, a in self._arguments if a.kind == "derived"}
        found = {name: x for name in derived if (x := store.derived.get(name))}
        missing = [name for name in derived if name not in found]
        arrays = allocate_together([derived[name] for name in missing], "the packed weights")
        found |= zip(missing, map(Derived, arrays), strict=True)
        store.derived.update(found)
        for number, argument in self._arguments:
            if (held := self._memory(argument)) is not None:
                self._held[number] = held
                self._table[number] = address(held.array if isinstance(held, Derived) else held)

    def _memory(self, argument: Argument) -> np.ndarray | Derived | None:
        match argument.kind:
            case "variable" | "scalar" if argument.in_step:
                return self._store.bind(argument.name, argument.info, written=argument.written)
            case "constant":
                return np.frombuffer(argument.data, UINT8)
            case "derived":
                return self._store.derived[argument.name]
            case _:
                return None

    def prepare(self, pool: Pool) -> None:
        """Bring addresses and derived tensors up to date with the store."""
        store = self._store
        with store.lock:
            if self._seen_moves != store.moves:
                self._bind()
            stale = [
                (preparation, derived)
                for preparation in self.executable.preparations
                if (derived := store.derived[preparation.derived]).versions
                != store.versions(preparation.weights)
            ]
            readers = Counter(name for preparation, _ in stale for name in preparation.weights)
            table = self._table_type.from_buffer_copy(self._table)
            table[0] = pool.arena(max((preparation.arena for preparation, _ in stale), default=0))
            for entry, _ in self.executable.entries("derived"):
                table[entry] = None
            released = 0
            for preparation, derived in stale:
                arrays = derived.array, *(store[name] for name in preparation.weights)
                for entry, array in zip(preparation.entries, arrays, strict=True):
                    table[entry] = address(array)
                pool.run(self._library["prepare"], table)
                table[preparation.entries[0]] = None
                derived.versions = store.versions(preparation.weights)
                readers.subtract(preparation.weights)
                for name in (name for name in preparation.weights if not readers[name]):
                    released += store.release(name)
                if released >= _RELEASED_AT_ONCE or (released and derived is stale[-1][1]):
                    return_free_memory()
                    released = 0
            # Only now may other calls, or a later one after a failure here, skip this.
            self._seen_changes, self._seen_moves = store.changes, store.moves

    def run(
        self,
        pool: Pool,
        feeds: Arrays,
        sizes: Sizes,
        into: Arrays | None = None,
        trace: np.ndarray | None = None,
    ) -> dict[str, np.ndarray]:
        """Run the step on arrays whose `sizes` pass its guards.

        Anchors go to new arrays, or to those in `into`.
        """
        store, executable = self._store, self.executable
        results: dict[str, np.ndarray] = {}
        unread: tuple[str, ...] = ()
        for growth in executable.growths:
            arrays, is_in_place = grow(growth, feeds, sizes := dict(sizes))
            results.update(zip(growth.anchors, arrays, strict=True))
            unread += growth.streams * is_in_place
        plan, copies, self.latest_sizes = self.planner.first(sizes), [], sizes
        if self._seen_moves != store.moves or (
            self._reads_derived_weights and self._seen_changes != store.changes
        ):
            self.prepare(pool)
        table = self._table_type.from_buffer_copy(self._table)
        self.planner.install(plan, table, pool.arena(plan.arena))
        for entry, name, size in plan.streams:
            if (array := feeds[name]).nbytes != size:
                raise InputError(f'input "{name}" has {array.nbytes} bytes, and must have {size}')
            if not (array.flags.c_contiguous or name in unread):
                copies.append(array := np.ascontiguousarray(array))
            table[entry] = address(array)
        add_anchors(plan, table, results, into)
        if trace is not None:
            table[1] = address(trace)
        if self._needs_care:
            call = AttendedCall(
                executable, self.planner, self._functions, pool, table, sizes, results
            )
            if self._written:
                store.touch(self._written)
            try:
                call.run(self._entry)
            finally:
                self.latest_sizes = call.sizes
        else:
            is_shared = executable.is_parallel and plan.work >= PARALLEL_WORK
            if status := pool.run(self._entry, table, is_shared):
                raise InputError(executable.checks[status - 1])
        if executable.assemblies:
            assemble(results, executable.assemblies)
        return results


def new_trace(tiles: int) -> np.ndarray:
    """Memory for a traced step: for each tile a count, then its records."""
    return np.zeros((tiles, 1 + RECORD_WORDS * TRACE_RECORDS), INT64)
