"""The routines by which the runtime starts the tiles, gives them a job and interrupts it."""

from typing import Any

from llvmlite import ir

from ...support.dtypes import BOOL, INT64
from ...support.executable import CANCELLED, PoolField
from ..vector.function import Function, NamedRoutine
from ..vector.values import POINTER, Index, Pointer, Vector
from .team import Team, atomic


def _whole_team(fn: Function, pool: Pointer, tile: Index) -> Team:
    count = (pool + PoolField.TILES).to(INT64).load()
    barrier = pool + PoolField.BARRIERS
    return Team.create(fn, tile=tile, count=count, first=0, barrier=barrier, pool=pool)


def _take_part(fn: Function, team: Team) -> Vector:
    """Wait for a job and do this tile's part of it. Returns false if the job is to stop."""
    pool = team.pointer("pool")
    team.synchronise()
    has_job = (pool + PoolField.ENTRY).to(INT64).load().differs(0)
    with fn.when(has_job):
        arguments = (pool + PoolField.ARGUMENTS).load_pointer()
        fn.call_c((pool + PoolField.ENTRY).load_pointer(), team.record, arguments)
        team.synchronise()
    return has_job


class Worker(NamedRoutine):
    """The life of a tile thread."""

    kind, parameters, returns = "benday_worker", "p", True

    def emit(self, fn: Function, pool: Pointer) -> Vector:
        team = _whole_team(fn, pool, atomic("add", pool + PoolField.NEXT_TILE, 1) + 1)
        for _ in fn.repeat(state := [fn.constant(1, BOOL)]):
            state[0] = _take_part(fn, team)
        return fn.index(0)


class Run(NamedRoutine):
    """Runs `entry` on every tile, the caller being tile 0. A null entry ends the workers."""

    kind, parameters, returns = "benday_run", "ppp", True

    def emit(self, fn: Function, pool: Pointer, entry: Pointer, arguments: Pointer) -> Vector:
        status = (pool + PoolField.STATUS).to(INT64)
        status.store(0)
        (pool + PoolField.ENTRY).store_pointer(entry)
        (pool + PoolField.ARGUMENTS).store_pointer(arguments)
        _take_part(fn, _whole_team(fn, pool, 0))
        return status.load()


class Interrupt(NamedRoutine):
    """A signal handler. `benday_listener` holds a status to cancel and the handler to call."""

    kind, parameters = "benday_interrupt", "i"

    def emit(self, fn: Function, number: Vector) -> None:
        words: Any = ir.GlobalVariable(
            fn.module, ir.ArrayType(ir.IntType(64), 2), "benday_listener"
        )
        words.initializer, words.type = ir.Constant(words.value_type, None), POINTER
        listener = Pointer(fn, words, INT64)
        listener.load_pointer(INT64).store(CANCELLED)
        fn.call_c((listener + 1).load_pointer(), number)
