"""What a session owns at run time: its store, its loaded programs and its pools of threads."""

import itertools
import os
import threading
import weakref
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Generic, Protocol, TypeVar

import numpy as np

from ..support.assumptions import Example
from ..support.errors import InputError
from ..support.executable import SEED, Executable
from ..support.printing import print_tensor
from .call import Arrays, Mismatch
from .loaded import LoadedPrograms
from .planning import Sizes
from .pool import Pool
from .program import Program
from .store import Store

_NO_SIZES: Sizes = {}


class Spec(Protocol):
    """Describes the programs that compute one thing, each for some of its sizes."""

    def sizes_of(self, feed: Arrays) -> Sizes: ...


SpecT = TypeVar("SpecT", bound=Spec)
ResultT = TypeVar("ResultT")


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
        self, compile: Callable[[SpecT, Example], Executable], tiles: int, concurrency: int = 1
    ) -> None:
        self.compile, self.tiles, self.concurrency = compile, tiles, concurrency
        self.store = Store()
        self.functions: dict[str, Callable[..., None]] = {"print": print_tensor}
        self.programs = LoadedPrograms()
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

    def run(self, spec: SpecT, feeds: Arrays, into: Arrays | None = None) -> dict[str, np.ndarray]:
        sizes = known = spec.sizes_of(feeds)
        while not self._is_random:
            program = self.programs.find(spec, sizes, known) or self.program(spec, known, feeds)
            if self._is_random:
                break
            try:
                return self.execute(program, feeds, into, None, sizes)
            except Mismatch as mismatch:
                known = {**known, **mismatch.sizes}
        # Calls that draw take turns, so that each has a seed of its own.
        execute = lambda program, sizes: self.execute(program, feeds, into, sizes=sizes)
        return self.run_exclusively(lambda: spec, feeds, execute)

    def run_exclusively(
        self,
        current_spec: Callable[[], SpecT],
        feeds: Arrays,
        call: Callable[[Program, Sizes], ResultT],
    ) -> ResultT:
        """`call` the right program within `exclusive`, though other calls go on during a compile.

        They may change what is wanted, so the spec is asked for again afterwards.
        """
        measured: Sizes = {}
        reached = -1
        while True:
            with self.exclusive():
                spec = current_spec()
                sizes = spec.sizes_of(feeds)
                while True:
                    known = {**measured, **sizes}
                    program = self.programs.find(spec, sizes, known)
                    # If the others undid the last compile, by drawing say, they wait for the next.
                    if program is None and len(known) > reached:
                        break
                    try:
                        return call(program or self.program(spec, known, feeds), sizes)
                    except Mismatch as mismatch:
                        measured = {**measured, **mismatch.sizes}
            self.program(spec, known, feeds)
            reached = len(known)

    def program(self, spec: SpecT, sizes: Sizes, feeds: Arrays) -> Program:
        """One whose guards these sizes pass. The feed serves as an example, and may be empty."""
        with self._starting_to_compile:
            lock = self._compiling.setdefault(spec, threading.RLock())
        with lock:
            self.require_open()
            if program := self.programs.find(spec, sizes, sizes, thoroughly=True):
                return program
            self.programs.explain(spec, sizes)
            executable = self.compile(spec, Example(sizes, feeds))
            with self.store.lock:
                self.programs.add(spec, program := self.load(executable))
        return program

    def load(self, executable: Executable) -> Program:
        """Bind compiled code to this engine's store, for `execute`."""
        self._is_random |= any(x.name == SEED for x in executable.arguments)
        return Program(executable, self.store, self.functions)

    def execute(
        self,
        program: Program,
        feeds: Arrays | None,
        into: Arrays | None = None,
        trace: np.ndarray | None = None,
        sizes: Sizes = _NO_SIZES,
    ) -> dict[str, np.ndarray]:
        """Run a program. Without a feed, only prepare it."""
        with self._gate:
            slot = self._free_slot()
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
                return program.run(slot.pool, feeds, sizes, into, trace)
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
            self.programs = LoadedPrograms()
            self.store = Store()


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
