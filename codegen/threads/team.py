"""The group of tiles that is running some code, and the barrier at which they meet."""

from __future__ import annotations

from dataclasses import dataclass

from llvmlite import ir

from ...support.dtypes import BOOL, INT64, UINT8
from ...support.executable import BarrierField, PoolField, SlotField
from ..vector.function import Function, NamedRoutine
from ..vector.libc import libc
from ..vector.values import INT, Index, Pointer, Vector

SHORT_SPIN, LONG_SPIN = 256, 20_000
"""How often a waiting tile polls before it sleeps, as waking up is slow. It skips the long spin if
another tile is on its core, since spinning would delay the very tile that it waits for."""


@dataclass(frozen=True)
class Team:
    """A record on the caller's stack, which is every kernel's first argument."""

    fn: Function
    record: Pointer
    FIELDS = (
        *("tile", "count", "first", "scratch_size", "scratch", "barrier", "pool", "tag"),
        "first_check",
    )

    @staticmethod
    def create(fn: Function, **fields: Pointer | Index) -> Team:
        team = Team(fn, fn.local(len(Team.FIELDS)))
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

    def number(self, name: str) -> Vector:
        return self._field(name).load()

    def pointer(self, name: str) -> Pointer:
        return self._field(name).load_pointer()

    def scratch_of(self, tile: Index) -> Pointer:
        return self.pointer("scratch") + (self.number("first") + tile) * self.number("scratch_size")

    def slot_of(self, tile: Index, field: SlotField) -> Pointer:
        position = (self.number("first") + tile) * int(BarrierField.SIZE)
        return (self.pointer("pool") + position + (PoolField.BARRIERS + field)).to(INT64)

    def share(self, items: Index) -> tuple[Vector, Vector]:
        """The range of the items that is this tile's."""
        tile, count = self.number("tile"), self.number("count")
        return tile * items // count, (tile + 1) * items // count

    def fail_unless(self, holds: Vector, check: Index) -> None:
        """Make the call fail with the check of this number, unless it has already failed."""
        with self.fn.when((~holds).any()):
            status = (self.pointer("pool") + PoolField.STATUS).to(INT64)
            with self.fn.when(status.load().equals(0)):
                status.store(check + 1)

    def synchronise(self) -> Vector:
        """Wait for the other tiles. All get the same reading of the pool's status."""
        return self.fn.call(Barrier(), self.record)


def atomic_load(pointer: Pointer) -> Vector:
    loaded = pointer.fn.builder.load_atomic(pointer.ir, "seq_cst", 8, typ=ir.IntType(64))
    return Vector(pointer.fn, loaded, INT64)


def atomic(operation: str, pointer: Pointer, x: Index) -> Vector:
    """Change a word, and return what it was."""
    fn = pointer.fn
    return Vector(
        fn, fn.builder.atomic_rmw(operation, pointer.ir, fn.index(x).ir, "seq_cst"), INT64
    )


def _pause(fn: Function) -> None:
    if fn.target.is_x86:
        fn.invoke("llvm.x86.sse2.pause", ir.VoidType(), [])
    else:
        fn.invoke("llvm.aarch64.isb", ir.VoidType(), [INT(15)])


def _publish_core(fn: Function, team: Team) -> Vector:
    """Tell the others where this tile runs. Where the system does not say, all claim core 0."""
    core = fn.index(0)
    if "linux" in fn.target.triple:
        core = libc(fn, "sched_getcpu")
    slot = team.slot_of(team.number("tile"), SlotField.CORE)
    with fn.when(slot.load().differs(core)):
        slot.store(core)
    return core


def _shares_core(fn: Function, team: Team, core: Vector) -> Vector:
    here = [fn.index(0)]
    slots = team.slot_of(0 - team.number("first"), SlotField.CORE).to(UINT8)
    for tile in fn.loop(0, (team.pointer("pool") + PoolField.TILES).to(INT64).load(), carried=here):
        other = (slots + tile * int(BarrierField.SIZE)).to(INT64).load()
        here[0] += other.equals(core).select(1, 0)
    return here[0] > 1


class Barrier(NamedRoutine):
    """Counts arrivals. The last to arrive starts a new generation, and wakes any that sleep."""

    kind, parameters, returns = "pool.barrier", "p", "i"

    def emit(self, fn: Function, record: Pointer) -> Vector:
        team = Team(fn, record)
        barrier, count = team.pointer("barrier"), team.number("count")
        status = team.pointer("pool") + PoolField.STATUS
        with fn.when(count.equals(1)):
            fn.leave(atomic_load(status))
        field = lambda offset: (barrier + offset).to(INT64)
        generation, sleepers = field(BarrierField.GENERATION), field(BarrierField.SLEEPERS)
        mutex, condition = field(BarrierField.MUTEX), field(BarrierField.CONDITION)
        published, current = field(BarrierField.STATUS), atomic_load(generation)
        core = _publish_core(fn, team)
        is_waiting = lambda: atomic_load(generation).equals(current)
        with fn.when(atomic("add", field(BarrierField.ARRIVED), 1).equals(count - 1)):
            field(BarrierField.ARRIVED).store(0)
            published.store(reading := atomic_load(status))
            atomic("add", generation, 1)
            with fn.when(atomic_load(sleepers).differs(0)):
                libc(fn, "pthread_mutex_lock", mutex)
                libc(fn, "pthread_cond_broadcast", condition)
                libc(fn, "pthread_mutex_unlock", mutex)
            fn.leave(reading)

        def spin(polls: Index) -> None:
            for _ in fn.loop(0, polls):
                with fn.when(~is_waiting()):
                    fn.leave(published.load())
                _pause(fn)

        spin(SHORT_SPIN)
        spin(_shares_core(fn, team, core).select(0, LONG_SPIN))
        libc(fn, "pthread_mutex_lock", mutex)
        atomic("add", sleepers, 1)
        for _ in fn.repeat(state := [fn.constant(1, BOOL)]):
            state[0] = is_waiting()
            with fn.when(state[0]):
                libc(fn, "pthread_cond_wait", condition, mutex)
        atomic("sub", sleepers, 1)
        libc(fn, "pthread_mutex_unlock", mutex)
        return published.load()
