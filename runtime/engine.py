"""What a session owns at run time: its store, its loaded programs and its pools of threads."""

import os
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from queue import SimpleQueue

import numpy as np

from ..support.errors import InputError, UnsupportedError
from ..support.executable import ANSWER, Executable
from ..support.printing import print_tensor
from .pool import Pool
from .program import Program
from .store import Store

KEPT_PROGRAMS = 32

Compile = Callable[[Sequence[np.ndarray]], Executable]
"""Compiles for the answers so far. If more must be known, the executable is one that finds out."""

_engines: "weakref.WeakSet[Engine]" = weakref.WeakSet()


class Engine:
    def __init__(self, tiles: int, concurrency: int = 1) -> None:
        self.tiles, self.concurrency = tiles, concurrency
        self.store = Store()
        self.functions: dict[str, Callable[..., None]] = {"print": print_tensor}
        self._programs: OrderedDict[Hashable, Program] = OrderedDict()
        self._is_closed = False
        self._reset()
        _engines.add(self)

    def _reset(self) -> None:
        self.store.lock = threading.RLock()
        self._compiling = threading.RLock()
        self._gate = threading.RLock()
        """Is passed by each call that starts, and held by whatever changes the weights."""
        self._idle: SimpleQueue[Pool | None] = SimpleQueue()
        """A place for each call that may run at once. Its threads start when it is first used."""
        for _ in range(self.concurrency):
            self._idle.put(None)

    def run(
        self,
        key: Hashable,
        compile: Compile,
        feeds: Mapping[str, np.ndarray],
        into: Mapping[str, np.ndarray] | None = None,
    ) -> dict[str, np.ndarray]:
        return self.execute(self.specialise(key, compile, feeds), feeds, into)

    def specialise(
        self, key: Hashable, compile: Compile, feeds: Mapping[str, np.ndarray]
    ) -> Program:
        """The program for a key and for the values, among those that the feed leads to, that decide shapes."""
        answers: list[np.ndarray] = []
        while (program := self.program(key, compile, answers)).executable.question:
            answers.append(_agreed(self.execute(program, feeds)[ANSWER], program.executable))
            key = key, answers[-1].tobytes()
        return program

    def program(
        self, key: Hashable, compile: Compile, answers: Sequence[np.ndarray] = ()
    ) -> Program:
        try:
            self._programs.move_to_end(key)
            return self._programs[key]
        except KeyError:
            self.require_open()
        with self._compiling:
            if (program := self._programs.get(key)) is None:
                program = self._programs[key] = Program(
                    compile(answers), self.store, self.functions
                )
            while len(self._programs) > KEPT_PROGRAMS + len(answers):
                self._programs.popitem(last=False)
        return program

    def execute(
        self,
        program: Program,
        feeds: Mapping[str, np.ndarray] | None,
        into: Mapping[str, np.ndarray] | None = None,
        trace: np.ndarray | None = None,
    ) -> dict[str, np.ndarray]:
        """Run a program. Without a feed, only prepare it."""
        idle = self._idle
        with self._gate:
            pool = idle.get()
        try:
            if pool is None:
                self.require_open()
                pool = Pool(self.tiles, program.executable.threading)
            if feeds is None:
                program.prepare(pool)
                return {}
            return program.run(pool, feeds, into, trace)
        finally:
            idle.put(pool)

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Wait for running calls to end, and let only this thread start others."""
        with self._gate:
            self.require_open()
            for pool in [self._idle.get() for _ in range(self.concurrency)]:
                self._idle.put(pool)
            yield

    def forget_programs(self) -> None:
        self._programs = OrderedDict()

    def require_open(self) -> None:
        if self._is_closed:
            raise InputError("the session is closed")

    def close(self) -> None:
        """Wait for running calls, then free the threads, the code and the memory."""
        with self._gate, self._compiling:
            self._is_closed = True
            for pool in [self._idle.get() for _ in range(self.concurrency)]:
                if pool:
                    pool.close()
                self._idle.put(None)
            self.forget_programs()
            self.store = Store()


def _agreed(values: np.ndarray, probe: Executable) -> np.ndarray:
    """The one value that every micro-batch gave."""
    assert probe.question
    source, shape = probe.question
    rows = values.reshape(-1, *shape)
    if not all(np.array_equal(row, rows[0]) for row in rows[1:]):
        raise UnsupportedError(
            f"{source}: its shape depends on data, and differs between micro-batches"
        )
    return rows[0, ...]


def _after_fork() -> None:
    for engine in _engines:
        engine._reset()


os.register_at_fork(after_in_child=_after_fork)
