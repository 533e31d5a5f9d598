"""The routines that start the tiles, give them a job, interrupt it, and stop them."""

from typing import Any

from llvmlite import ir

from ...support.dtypes import BOOL, INT64
from ...support.executable import CANCELLED, TEAM_DEPTH, BarrierField, PoolField, SlotField
from ...support.target import CACHE_LINE
from ..vector.function import Function, NamedRoutine
from ..vector.libc import libc
from ..vector.values import Index, Pointer, Vector
from .team import Team, atomic


def _tiles(pool: Pointer) -> Pointer:
    return (pool + PoolField.TILES).to(INT64)


def _beside_barrier(pool: Pointer, number: Index, field: BarrierField | SlotField) -> Pointer:
    return pool + (PoolField.BARRIERS + field) + number * int(BarrierField.SIZE)


def _team(fn: Function, pool: Pointer, tile: Index, count: Index) -> Team:
    barrier = pool + PoolField.BARRIERS
    return Team.create(fn, tile=tile, count=count, first=0, barrier=barrier, pool=pool)


def _take_part(fn: Function, team: Team) -> Vector:
    """Wait for a job and do this tile's part of it. Returns false if the job is to stop."""
    pool = team.pointer("pool")
    team.synchronise()
    has_job = (pool + PoolField.ENTRY).to(INT64).load().differs(0)
    with fn.when(has_job):
        arguments = (pool + PoolField.ARGUMENTS).load_pointer()
        fn.call_pointer((pool + PoolField.ENTRY).load_pointer(), team.record, arguments)
        team.synchronise()
    return has_job


class Worker(NamedRoutine):
    """The life of a tile thread."""

    kind, parameters, returns = "pool.worker", "p", "p"

    def emit(self, fn: Function, pool: Pointer) -> Pointer:
        for function in "pthread_mutex_lock", "pthread_mutex_unlock":
            libc(fn, function, _beside_barrier(pool, 0, BarrierField.MUTEX))
        tile = atomic("add", pool + PoolField.NEXT_TILE, 1) + 1
        team = _team(fn, pool, tile, _tiles(pool).load())
        for _ in fn.repeat(state := [fn.constant(1, BOOL)]):
            state[0] = _take_part(fn, team)
        return fn.address(None)


class Start(NamedRoutine):
    """Makes a pool and starts its threads. If that fails, it leaves none and returns the errno."""

    kind, parameters, returns = "pool.start", "ip", "i"

    def emit(self, fn: Function, tiles: Vector, result: Pointer) -> Vector:
        barriers, place = tiles * TEAM_DEPTH, fn.local(1)
        size = barriers * int(BarrierField.SIZE) + int(PoolField.BARRIERS)
        failure = libc(fn, "posix_memalign", place, CACHE_LINE, size)
        fn.leave_if(failure.differs(0), failure)
        libc(fn, "memset", pool := place.load_pointer(), 0, size)
        for i in fn.loop(0, barriers):
            libc(fn, "pthread_mutex_init", _beside_barrier(pool, i, BarrierField.MUTEX), None)
            libc(fn, "pthread_cond_init", _beside_barrier(pool, i, BarrierField.CONDITION), None)
        # The workers wait here until it is known how many of them could be started.
        libc(fn, "pthread_mutex_lock", gate := _beside_barrier(pool, 0, BarrierField.MUTEX))
        _tiles(pool).store(1)
        for tile in fn.loop(1, tiles):
            thread = _beside_barrier(pool, tile, SlotField.THREAD)
            failure = libc(fn, "pthread_create", thread, None, fn.address_of(Worker()), pool)
            with fn.when(failure.differs(0)):
                libc(fn, "pthread_mutex_unlock", gate)
                fn.call(Stop(), pool)
                fn.leave(failure)
            _tiles(pool).store(tile + 1)
        libc(fn, "pthread_mutex_unlock", gate)
        result.store_pointer(pool)
        return fn.index(0)


class Run(NamedRoutine):
    """Runs `entry`, the caller being tile 0, and returns the status.

    Unless it `is_shared`, the other tiles sleep on. A null entry ends them.
    """

    kind, parameters, returns = "pool.run", "pppi", "i"

    def emit(
        self, fn: Function, pool: Pointer, entry: Pointer, arguments: Pointer, is_shared: Vector
    ) -> Vector:
        status = (pool + PoolField.STATUS).to(INT64)
        status.store(0)
        (pool + PoolField.ENTRY).store_pointer(entry)
        (pool + PoolField.ARGUMENTS).store_pointer(arguments)
        _take_part(fn, _team(fn, pool, 0, is_shared.differs(0).select(_tiles(pool).load(), 1)))
        return status.load()


class Stop(NamedRoutine):
    """Ends a pool's threads, and frees it."""

    kind, parameters = "pool.stop", "p"

    def emit(self, fn: Function, pool: Pointer) -> None:
        fn.call(Run(), pool, fn.address(None), fn.address(None), 1)
        for tile in fn.loop(1, _tiles(pool).load()):
            thread = _beside_barrier(pool, tile, SlotField.THREAD).load_pointer()
            libc(fn, "pthread_join", thread, None)
        libc(fn, "free", pool)


class Interrupt(NamedRoutine):
    """A signal handler. `pool.listener` holds a status to cancel and the handler to call."""

    kind, parameters = "pool.interrupt", "n"

    def emit(self, fn: Function, number: Vector) -> None:
        words: Any = ir.GlobalVariable(fn.module, ir.ArrayType(ir.IntType(64), 2), "pool.listener")
        words.initializer = ir.Constant(words.value_type, None)
        listener = fn.address(words, INT64)
        listener.load_pointer(INT64).store(CANCELLED)
        fn.call_pointer((listener + 1).load_pointer(), number)
