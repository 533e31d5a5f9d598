"""What a session owns at run time: its store, its loaded programs and its pools of threads."""

import itertools
import os
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sized
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Generic, Protocol, Self, TypeVar

import numpy as np

from ..support.errors import InputError, UnsupportedError
from ..support.executable import PROBED, SEED, Executable, Probe
from ..support.printing import print_tensor
from .pool import Pool
from .program import Program
from .store import Store
from .tables import Tables

KEPT_PROGRAMS = 32


class Spec(Protocol):
    """Describes a program, and is its key."""

    @property
    def known(self) -> Sized:
        """The values of the tensors that decide shapes, as far as they have been computed."""
        ...

    def knowing(self, value: np.ndarray) -> Self: ...


SpecT = TypeVar("SpecT", bound=Spec)


@dataclass(eq=False)
class _Slot:
    """Room for one call. It is taken by `with`, which no Ctrl-C can leave half done."""

    lock: threading.RLock = field(default_factory=threading.RLock)
    is_busy: bool = False
    pool: Pool | None = None
    """Its threads start when it is first used."""

    def pass_over(self) -> None:
        """Count a call that went elsewhere, so that a slot that stays idle gives memory back."""
        if not self.is_busy and (pool := self.pool) and pool.arena.is_large:
            with self.lock:
                pool.arena(0)


class Engine(Generic[SpecT]):
    def __init__(
        self, compile: Callable[[SpecT], Executable], tiles: int, concurrency: int = 1
    ) -> None:
        self.compile, self.tiles, self.concurrency = compile, tiles, concurrency
        self.store = Store()
        self.functions: dict[str, Callable[..., None]] = {"print": print_tensor}
        self._programs: OrderedDict[Hashable, Program] = OrderedDict()
        self._tables = Tables()
        self._is_closed = self._is_random = False
        self._reset()
        with _registering:
            _engines[self] = None

    def _reset(self) -> None:
        self._compiling = weakref.WeakValueDictionary[Hashable, threading.RLock]()
        """A lock for each program that is being compiled, so that it is compiled once."""
        self._starting_to_compile = threading.RLock()
        self._gate = threading.RLock()
        """Is passed by each call that starts, and held by whatever changes the weights."""
        self._slots = [_Slot() for _ in range(self.concurrency)]
        self._turns = itertools.cycle(self._slots)

    def run(self, spec: SpecT, feeds: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        if not self._is_random:
            program = self.specialise(spec, feeds)
            if not self._is_random:
                return self.execute(program, feeds)
        # Calls that draw take turns, so that each, with its probes, has a seed of its own.
        with self.exclusive_program(lambda: spec, feeds) as program:
            return self.execute(program, feeds)

    @contextmanager
    def exclusive_program(
        self, current_spec: Callable[[], SpecT], feeds: Mapping[str, np.ndarray]
    ) -> Iterator[Program]:
        """`specialise` within `exclusive`, except that other calls go on during a compile.

        They may change what is wanted, so the spec is asked for again afterwards.
        """
        reached = -1
        while True:
            with self.exclusive():
                spec = current_spec()
                # If the others undid the last compile, by drawing say, they wait for the next.
                while program := (self.program if len(spec.known) <= reached else self._loaded)(
                    spec
                ):
                    if not (probe := program.executable.probe):
                        yield program
                        return
                    spec = spec.knowing(_agreed(self.execute(program, feeds)[PROBED], probe))
            self.program(spec)
            reached = len(spec.known)

    def specialise(self, spec: SpecT, feeds: Mapping[str, np.ndarray]) -> Program:
        """The program for a spec, and for the values that decide shapes with this feed."""
        while probe := (program := self.program(spec)).executable.probe:
            spec = spec.knowing(_agreed(self.execute(program, feeds)[PROBED], probe))
        return program

    def _loaded(self, spec: SpecT) -> Program | None:
        try:
            self._programs.move_to_end(spec)
            return self._programs[spec]
        except KeyError:
            return None

    def program(self, spec: SpecT) -> Program:
        if program := self._loaded(spec):
            return program
        with self._starting_to_compile:
            lock = self._compiling.setdefault(spec, threading.RLock())
        with lock:
            self.require_open()
            if program := self._loaded(spec):
                return program
            executable = self.compile(spec)
            with self.store.lock:
                program = self._programs[spec] = self.load(executable)
                self._tables.add(spec, program)
                while len(self._programs) > KEPT_PROGRAMS + len(spec.known):
                    self._programs.popitem(last=False)
        return program

    def load(self, executable: Executable) -> Program:
        """Bind compiled code to this engine's store, for `execute`."""
        self._is_random |= any(x.name == SEED for x in executable.arguments)
        return Program(executable, self.store, self.functions)

    def execute(
        self,
        program: Program,
        feeds: Mapping[str, np.ndarray] | None,
        into: Mapping[str, np.ndarray] | None = None,
        trace: np.ndarray | None = None,
    ) -> dict[str, np.ndarray]:
        """Run a program. Without a feed, only prepare it."""
        with self._gate:
            slot = self._free_slot()
            if self._tables.holders and not program.executable.probe:
                for spec in self._tables.idle_after(program):
                    self._programs.pop(spec, None)
        with slot.lock:
            if slot.is_busy:
                raise InputError("a session cannot be called from within one of its own calls")
            try:
                slot.is_busy = True
                if slot.pool is None:
                    self.require_open()
                    slot.pool = Pool(self.tiles, program.executable.threading)
                if feeds is None:
                    program.prepare(slot.pool)
                    return {}
                return program.run(slot.pool, feeds, into, trace)
            finally:
                slot.is_busy = False

    def _free_slot(self) -> _Slot:
        for index, slot in enumerate(self._slots, 1):
            if not slot.is_busy:
                for spare in self._slots[index:]:
                    spare.pass_over()
                return slot
        # Waiting with the gate shut keeps a thread that calls in a loop from always being first.
        with (slot := next(self._turns)).lock:
            return slot

    @contextmanager
    def _alone(self) -> Iterator[None]:
        with self._gate, ExitStack() as held:
            for slot in self._slots:
                held.enter_context(slot.lock)
            yield

    @contextmanager
    def _not_compiling(self) -> Iterator[None]:
        with self._starting_to_compile, ExitStack() as held:
            for lock in list(self._compiling.values()):
                held.enter_context(lock)
            yield

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Wait for running calls to end, and let only this thread start others."""
        with self._alone():
            self.require_open()
            yield

    def require_open(self) -> None:
        if self._is_closed:
            raise InputError("the session is closed")

    def close(self) -> None:
        """Wait for running calls, then free the threads, the code and the memory."""
        with self._alone(), self._not_compiling():
            if any(slot.is_busy for slot in self._slots):
                raise InputError("a session cannot be closed from within one of its own calls")
            self._is_closed = True
            for slot in self._slots:
                pool, slot.pool = slot.pool, None
                if pool:
                    pool.close()
            self._programs.clear()
            self._tables = Tables()
            self.store = Store()


def _agreed(values: np.ndarray, probe: Probe) -> np.ndarray:
    """The one value that every micro-batch gave."""
    rows = values.reshape(-1 if values.size else 1, *probe.shape)
    if not all(np.array_equal(row, rows[0]) for row in rows[1:]):
        raise UnsupportedError(
            f"{probe.node}: its shape depends on data, and differs between micro-batches"
        )
    return rows[0, ...]


_engines = weakref.WeakKeyDictionary[Engine, None]()
"""Oldest first, which is the order of locking: a profile makes an engine while it holds one."""
_registering = threading.RLock()
_forking = threading.local()


def _before_fork() -> None:
    """Let other threads finish compiling and changing weights: the child could not."""
    _forking.held = held = ExitStack()
    with _registering:
        engines = list(_engines)
    for engine in engines:
        for lock in engine._gate, engine._not_compiling(), engine.store.lock:
            held.enter_context(lock)
    held.enter_context(_registering)


def _after_fork_in_child() -> None:
    _forking.held.close()
    for engine in _engines:
        engine._reset()


os.register_at_fork(
    before=_before_fork,
    after_in_parent=lambda: _forking.held.close(),
    after_in_child=_after_fork_in_child,
)
