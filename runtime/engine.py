"""What a session owns at run time: its store, its loaded programs and its pools of threads."""

import itertools
import os
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

import numpy as np

from ..support.errors import InputError, UnsupportedError
from ..support.executable import ANSWER, SEED, Executable
from ..support.printing import print_tensor
from .pool import Pool
from .program import Program
from .store import Store
from .tables import Tables

KEPT_PROGRAMS = 32

Compile = Callable[[Sequence[np.ndarray]], Executable]
"""Compiles for the answers so far. If more must be known, the executable is one that finds out."""
Choose = Callable[[], tuple[Hashable, Compile]]
"""Gives the key of the program that is wanted now, and how to compile it."""


@dataclass(eq=False)
class _Place:
    """Room for one call. It is taken by `with`, which no Ctrl-C can leave half done."""

    lock: threading.RLock = field(default_factory=threading.RLock)
    is_busy: bool = False
    pool: Pool | None = None
    """Its threads start when it is first used."""

    def pass_over(self) -> None:
        """Count a call that went elsewhere, so that a place that stays idle gives memory back."""
        if not self.is_busy and (pool := self.pool) and pool.arena.is_large:
            with self.lock:
                pool.arena(0)


class Engine:
    def __init__(self, tiles: int, concurrency: int = 1) -> None:
        self.tiles, self.concurrency = tiles, concurrency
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
        self._places = [_Place() for _ in range(self.concurrency)]
        self._turns = itertools.cycle(self._places)

    def run(
        self,
        key: Hashable,
        compile: Compile,
        feeds: Mapping[str, np.ndarray],
        into: Mapping[str, np.ndarray] | None = None,
    ) -> dict[str, np.ndarray]:
        if not self._is_random:
            program = self.specialise(key, compile, feeds)
            if not self._is_random:
                return self.execute(program, feeds, into)
        # Calls that draw take turns, so that each, with its probes, has a seed of its own.
        with self.exclusive_program(lambda: (key, compile), feeds) as program:
            return self.execute(program, feeds, into)

    @contextmanager
    def exclusive_program(
        self, choose: Choose, feeds: Mapping[str, np.ndarray]
    ) -> Iterator[Program]:
        """`specialise` within `exclusive`, except that other calls go on during a compile."""
        reached = -1
        while True:
            with self.exclusive():
                key, compile = choose()
                answers: list[np.ndarray] = []
                # If the others undid the last compile, by drawing say, they wait for the next.
                while (
                    program := self.program(key, compile, answers)
                    if len(answers) <= reached
                    else self._loaded(key)
                ):
                    if not program.executable.question:
                        yield program
                        return
                    key = key, self._ask(program, feeds, answers)
            self.program(key, compile, answers)
            reached = len(answers)

    def specialise(
        self, key: Hashable, compile: Compile, feeds: Mapping[str, np.ndarray]
    ) -> Program:
        """The program for a key, and for the values that decide shapes with this feed."""
        answers: list[np.ndarray] = []
        while (program := self.program(key, compile, answers)).executable.question:
            key = key, self._ask(program, feeds, answers)
        return program

    def _ask(
        self, probe: Program, feeds: Mapping[str, np.ndarray], answers: list[np.ndarray]
    ) -> bytes:
        """Add a probe's answer to the others, and return it as part of a key."""
        answers.append(_agreed(self.execute(probe, feeds)[ANSWER], probe.executable))
        return answers[-1].tobytes()

    def _loaded(self, key: Hashable) -> Program | None:
        try:
            self._programs.move_to_end(key)
            return self._programs[key]
        except KeyError:
            return None

    def program(
        self, key: Hashable, compile: Compile, answers: Sequence[np.ndarray] = ()
    ) -> Program:
        if program := self._loaded(key):
            return program
        with self._starting_to_compile:
            lock = self._compiling.setdefault(key, threading.RLock())
        with lock:
            self.require_open()
            # If the programs are forgotten meanwhile, so is this one.
            programs = self._programs
            if program := programs.get(key):
                return program
            executable = compile(answers)
            with self.store.lock:
                self._is_random |= any(x.name == SEED for x in executable.arguments)
                program = programs[key] = Program(executable, self.store, self.functions)
                self._tables.add(key, program)
                while len(programs) > KEPT_PROGRAMS + len(answers):
                    programs.popitem(last=False)
        return program

    def execute(
        self,
        program: Program,
        feeds: Mapping[str, np.ndarray] | None,
        into: Mapping[str, np.ndarray] | None = None,
        trace: np.ndarray | None = None,
    ) -> dict[str, np.ndarray]:
        """Run a program. Without a feed, only prepare it."""
        with self._gate:
            place = self._free_place()
            if self._tables.holders and not program.executable.question:
                for key in self._tables.idle_after(program):
                    self._programs.pop(key, None)
        with place.lock:
            if place.is_busy:
                raise InputError("a session cannot be called from within one of its own calls")
            try:
                place.is_busy = True
                if place.pool is None:
                    self.require_open()
                    place.pool = Pool(self.tiles, program.executable.threading)
                if feeds is None:
                    program.prepare(place.pool)
                    return {}
                return program.run(place.pool, feeds, into, trace)
            finally:
                place.is_busy = False

    def _free_place(self) -> _Place:
        for index, place in enumerate(self._places, 1):
            if not place.is_busy:
                for spare in self._places[index:]:
                    spare.pass_over()
                return place
        # Waiting with the gate shut keeps a thread that calls in a loop from always being first.
        with (place := next(self._turns)).lock:
            return place

    @contextmanager
    def _alone(self) -> Iterator[None]:
        with self._gate, ExitStack() as held:
            for place in self._places:
                held.enter_context(place.lock)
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

    def forget_programs(self) -> None:
        self._programs = OrderedDict()

    def require_open(self) -> None:
        if self._is_closed:
            raise InputError("the session is closed")

    def close(self) -> None:
        """Wait for running calls, then free the threads, the code and the memory."""
        with self._alone(), self._not_compiling():
            if any(place.is_busy for place in self._places):
                raise InputError("a session cannot be closed from within one of its own calls")
            self._is_closed = True
            for place in self._places:
                pool, place.pool = place.pool, None
                if pool:
                    pool.close()
            self.forget_programs()
            self.store = Store()


def _agreed(values: np.ndarray, probe: Executable) -> np.ndarray:
    """The one value that every micro-batch gave."""
    assert probe.question
    source, shape = probe.question
    rows = values.reshape(-1 if values.size else 1, *shape)
    if not all(np.array_equal(row, rows[0]) for row in rows[1:]):
        raise UnsupportedError(
            f"{source}: its shape depends on data, and differs between micro-batches"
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
