"""Undoes a run that fails after some of its updates."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from ..support.executable import Executable
from .store import Store


class Rollback:
    def __init__(self, store: Store, executable: Executable) -> None:
        self._store = store
        self._written = [x for x in executable.arguments if x.kind == "variable" and x.written]
        self._copies: dict[str, np.ndarray] = {}
        """Kept between runs, since new pages would cost more than the copying."""

    @contextmanager
    def on_failure(self) -> Iterator[None]:
        for variable in self._written:
            live = self._store.writable(variable.name, variable.info)
            if variable.name not in self._copies:
                self._copies[variable.name] = np.empty_like(live)
            self._copies[variable.name][...] = live
        try:
            yield
        except BaseException:
            for name, copy in self._copies.items():
                self._store[name] = copy
            raise
