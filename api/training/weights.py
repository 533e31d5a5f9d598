"""A training session's weights, as a mapping."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from ...frontend.parameters import Parameters, Tie
from ...support.arguments import as_array
from ...support.dtypes import SMALL, TensorInfo
from ...support.errors import InputError, unknown_name
from ...support.stored import bytes_of
from ..model.listing import UnknownWeight
from ..session.runner import Runner


class Weights(Mapping[str, np.ndarray]):
    """Reading gives a read-only copy. The next call sees an assignment.

    Under the file's name a weight has the file's layout, and under PyTorch's it has PyTorch's.
    """

    def __init__(self, runner: Runner, parameters: Parameters) -> None:
        self._runner, self._engine = runner, runner.engine
        self._names, self._matrices = parameters.aliases, parameters.matrices
        self._possible_ties = parameters.ties
        self._learned = parameters.trained | parameters.statistics
        self.ties = dict(parameters.ties)
        """Those that hold. A checkpoint may bring copies that have parted."""

    def _stored(self, name: str) -> Tie:
        if name not in self:
            raise UnknownWeight(unknown_name("weight", name, self._names))
        return self._matrices.get(name) or Tie(name)

    def __getitem__(self, name: str) -> np.ndarray:
        tie = self._stored(name)
        with self._engine.exclusive():
            copy = self._engine.store[tie.source].copy()
        copy.flags.writeable = False
        return copy.T if tie.is_transposed else copy

    def __setitem__(self, name: str, value: Any) -> None:
        old, stored = self[name], self._stored(name)
        new = as_array(value, old.dtype, f'the weight "{name}"')
        if new.shape != old.shape:
            raise InputError(
                f'the weight "{name}" has the shape {list(old.shape)}, not {list(new.shape)}'
            )
        with self._engine.exclusive():
            values = self._with_copies(stored.source, new.T if stored.is_transposed else new)
            for name, x in values.items():
                self.overwrite(name, x)

    def _with_copies(self, name: str, value: np.ndarray) -> dict[str, np.ndarray]:
        store = self._engine.store
        if tie := self.ties.get(name):
            name, copy, value = tie.source, value, tie.source_of(value, store[tie.source].shape)
            if tie.rows and not tie.holds(value, copy):
                raise InputError(f'these values do not repeat the rows of "{name}", as they must')
        copies = ((copy, tie) for copy, tie in self.ties.items() if tie.source == name)
        return {name: value} | {x: tie.copy_of(value, store[x].shape) for x, tie in copies}

    def overwrite(self, name: str, value: np.ndarray) -> None:
        """Give one tensor of the store a value, whatever is tied to it."""
        store, variables = self._engine.store, self._runner.base.mode.variables
        if name in self._names and np.array_equal(bytes_of(store[name]), bytes_of(value)):
            return
        if any(name in pair for pair in self._runner.base.mode.transposes):
            self._share(())
        store[name] = value
        # The values of a small weight may be compiled in, unless it is known to change.
        if name in self._names and name not in variables and value.size <= SMALL:
            self._runner.evaluate_with(variables=variables | {name})

    def share_frozen_ties(self) -> None:
        """A frozen matrix that the file has twice, as embedding and as head, is kept once."""
        store, variables = self._engine.store, self._runner.base.mode.variables
        frozen = ((x, tie) for x, tie in self.ties.items() if x not in variables)
        pairs = ((x, tie.source) for x, tie in frozen if tie.is_transposed)
        self._share(tuple((x, y) for x, y in pairs if store[x].shape == store[y].shape[::-1]))

    def _share(self, pairs: tuple[tuple[str, str], ...]) -> None:
        store, old = self._engine.store, self._runner.base.mode.transposes
        if pairs == old:
            return
        for copy, _ in old:
            store.writable(copy, TensorInfo(store[copy].dtype, store[copy].shape))
        for copy, source in pairs:
            store.share(copy, store[source].T)
        self._runner.evaluate_with(transposes=pairs)

    def uncovered(self, names: Iterable[str]) -> list[str]:
        """The parameters and statistics that assigning to these would leave as they are."""
        source = lambda name: self.ties[name].source if name in self.ties else name
        covered = {source(self._stored(name).source) for name in names}
        return [x for x in self._names if x in self._learned and source(x) not in covered]

    def review_ties(self) -> None:
        store, ties = self._engine.store, self._possible_ties.items()
        self.ties = {name: tie for name, tie in ties if tie.holds(store[tie.source], store[name])}

    def __contains__(self, name: object) -> bool:
        return name in self._names or name in self._matrices

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)
