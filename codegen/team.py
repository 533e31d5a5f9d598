"""The group of tiles that is running some code, and the barrier and worker loop behind it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from llvmlite import ir

from ..support.dtypes import BOOL, INT32, INT64, UINT8
from ..support.executable import CANCELLED, BarrierField, PoolField, SlotField
from .function import Function, Routine
from .values import INT, POINTER, Index, Pointer, Value

SHORT_SPIN, LONG_SPIN = 256, 20_000
"""Polls before a waiting tile sleeps, which makes the barrier cost a wake-up. It spins for long
only if no other tile is on its core, where spinning would hold up the tile that it waits for."""


@dataclass(frozen=True)
class Team:
    """A record on the caller's stack, which is every kernel's first argument."""

    record: Pointer
    FIELDS = (
        *("tile", "count", "first", "scratch_size", "scratch", "barrier", "pool", "tag"),
        "first_check",
    )

    @staticmethod
    def create(fn: Function, **fields: Pointer | Index) -> Team:
        team = Team(fn.local(len(Team.FIELDS)))
        team.set(**fields, tag=0)
        return team

    def set(self, **fields: Pointer | Index) -> None:
        for name, value in fields.items():
            if isinstance(value, Pointer):
                self._field(name).store_pointer(value)
            else:
                self._field(name).store(value)

    def _field(self, name: str) -> Pointer:
        return self.record.to(INT64) + self.FIELDS.index(name)

    def number(self, name: str) -> Value:
        return self._field(name).load()

    def pointer(self, name: str) -> Pointer:
        return self._field(name).load_pointer()

    def scratch_of(self, tile: Index) -> Pointer:
        return self.pointer("scratch") + (self.number("first") + tile) * self.number("scratch_size")

    def slot_of(self, tile: Index, field: SlotField) -> Pointer:
        position = (self.number("first") + tile) * int(BarrierField.SIZE)
        return (self.pointer("pool") + position + (PoolField.BARRIERS + field)).to(INT64)

    def share(self, items: Index) -> tuple[Value, Value]:
        """The range of the items that is this tile's."""
        tile, count = self.number("tile"), self.number("count")
        return tile * items // count, (tile + 1) * items // count

    def fail_unless(self, holds: Value, check: Index) -> None:
        """Make the call fail with the check of this number, unless it has already failed."""
        fn = self.record.fn
        with fn.when((~holds).any()):
            status = (self.pointer("pool") + PoolField.STATUS).to(INT64)
            with fn.when(status.load().equals(0)):
                status.store(check + 1)

    def synchronise(self) -> Value:
        """Wait for the other tiles. All get the same reading of the pool's status."""
        return self.record.fn.call(Barrier(), self.record)


def atomic_load(pointer: Pointer) -> Value:
    loaded = pointer.fn.builder.load_atomic(pointer.ir, "seq_cst", 8, typ=ir.IntType(64))
    return Value(pointer.fn, loaded, INT64)


def atomic(operation: str, pointer: Pointer, x: Index) -> Value:
    """Change a word, and return what it was."""
    fn = pointer.fn
    return Value(fn, fn.builder.atomic_rmw(operation, pointer.ir, fn.index(x).ir, "seq_cst"), INT64)


def _pause(fn: Function) -> None:
    if fn.target.is_x86:
        fn.builder.call(fn.declare("llvm.x86.sse2.pause", ir.VoidType(), []), [])
    else:
        fn.builder.call(fn.declare("llvm.aarch64.isb", ir.VoidType(), [INT]), [INT(15)])


def _show_core(fn: Function, team: Team) -> Value:
    """Tell the others where this tile runs. Where the system does not say, all claim core 0."""
    core = fn.index(0)
    if "linux" in fn.target.triple:
        number = fn.builder.call(fn.declare("sched_getcpu", INT, []), [])
        core = Value(fn, number, INT32).convert("sext", INT64)
    slot = team.slot_of(team.number("tile"), SlotField.CORE)
    with fn.when(slot.load().differs(core)):
        slot.store(core)
    return core


def _shares_core(fn: Function, team: Team, core: Value) -> Value:
    here = [fn.index(0)]
    slots = team.slot_of(0 - team.number("first"), SlotField.CORE).to(UINT8)
    for tile in fn.loop(0, (team.pointer("pool") + PoolField.TILES).to(INT64).load(), carried=here):
        here[0] += (
            (slots + tile * int(BarrierField.SIZE)).to(INT64).load().equals(core).select(1, 0)
        )
    return here[0] > 1


class Fixed(Routine):
    """A routine that the runtime finds by its name."""

    @cached_property
    def symbol(self) -> str:
        return self.kind


class Barrier(Fixed):
    """Counts arrivals. The last to arrive starts a new generation, and wakes any that sleep."""

    kind, parameters, returns = "benday_barrier", "p", True

    def emit(self, fn: Function, record: Pointer) -> Value:
        team = Team(record)
        barrier, count = team.pointer("barrier"), team.number("count")
        status = team.pointer("pool") + PoolField.STATUS
        with fn.when(count.equals(1)):
            fn.leave(atomic_load(status))
        field = lambda offset: (barrier + offset).to(INT64)
        generation, sleepers = field(BarrierField.GENERATION), field(BarrierField.SLEEPERS)
        mutex, condition = field(BarrierField.MUTEX), field(BarrierField.CONDITION)
        published, current = field(BarrierField.STATUS), atomic_load(generation)
        core = _show_core(fn, team)
        is_waiting = lambda: atomic_load(generation).equals(current)
        with fn.when(atomic("add", field(BarrierField.ARRIVED), 1).equals(count - 1)):
            field(BarrierField.ARRIVED).store(0)
            published.store(reading := atomic_load(status))
            atomic("add", generation, 1)
            with fn.when(atomic_load(sleepers).differs(0)):
                fn.call_c("pthread_mutex_lock", mutex)
                fn.call_c("pthread_cond_broadcast", condition)
                fn.call_c("pthread_mutex_unlock", mutex)
            fn.leave(reading)

        def spin(polls: Index) -> None:
            for _ in fn.loop(0, polls):
                with fn.when(~is_waiting()):
                    fn.leave(published.load())
                _pause(fn)

        spin(SHORT_SPIN)
        spin(_shares_core(fn, team, core).select(0, LONG_SPIN))
        fn.call_c("pthread_mutex_lock", mutex)
        atomic("add", sleepers, 1)
        for _ in fn.repeat(state := [fn.constant(1, BOOL)]):
            state[0] = is_waiting()
            with fn.when(state[0]):
                fn.call_c("pthread_cond_wait", condition, mutex)
        atomic("sub", sleepers, 1)
        fn.call_c("pthread_mutex_unlock", mutex)
        return published.load()


def _whole_team(fn: Function, pool: Pointer, tile: Index) -> Team:
    count = (pool + PoolField.TILES).to(INT64).load()
    barrier = pool + PoolField.BARRIERS
    return Team.create(fn, tile=tile, count=count, first=0, barrier=barrier, pool=pool)


def _take_part(fn: Function, team: Team) -> Value:
    """Wait for a job and do this tile's part of it. Returns false if the job is to stop."""
    pool = team.pointer("pool")
    team.synchronise()
    has_job = (pool + PoolField.ENTRY).to(INT64).load().differs(0)
    with fn.when(has_job):
        arguments = (pool + PoolField.ARGUMENTS).load_pointer()
        fn.call_c((pool + PoolField.ENTRY).load_pointer(), team.record, arguments)
        team.synchronise()
    return has_job


class Worker(Fixed):
    """The life of a tile thread."""

    kind, parameters, returns = "benday_worker", "p", True

    def emit(self, fn: Function, pool: Pointer) -> Value:
        team = _whole_team(fn, pool, atomic("add", pool + PoolField.NEXT_TILE, 1) + 1)
        for _ in fn.repeat(state := [fn.constant(1, BOOL)]):
            state[0] = _take_part(fn, team)
        return fn.index(0)


class Run(Fixed):
    """Runs `entry` on every tile, the caller being tile 0. A null entry ends the workers."""

    kind, parameters, returns = "benday_run", "ppp", True

    def emit(self, fn: Function, pool: Pointer, entry: Pointer, arguments: Pointer) -> Value:
        status = (pool + PoolField.STATUS).to(INT64)
        status.store(0)
        (pool + PoolField.ENTRY).store_pointer(entry)
        (pool + PoolField.ARGUMENTS).store_pointer(arguments)
        _take_part(fn, _whole_team(fn, pool, 0))
        return status.load()


class Interrupt(Fixed):
    """A signal handler. `benday_listener` holds a status to cancel and the handler to call."""

    kind, parameters = "benday_interrupt", "i"

    def emit(self, fn: Function, number: Value) -> None:
        words: Any = ir.GlobalVariable(
            fn.module, ir.ArrayType(ir.IntType(64), 2), "benday_listener"
        )
        words.initializer, words.type = ir.Constant(words.value_type, None), POINTER
        listener = Pointer(fn, words, INT64)
        listener.load_pointer(INT64).store(CANCELLED)
        fn.call_c((listener + 1).load_pointer(), number)
