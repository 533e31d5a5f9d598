"""Which epoch of a run is the best, and when to give up on a better one."""

import math
from dataclasses import dataclass

import numpy as np

from ...support.dtypes import INT64
from ...support.errors import InputError, quoted
from ..training.trainer import Trainer
from .history import Record
from .metrics import MetricSet, is_lower_better

BEST = "Best___"
"""Before a weight's name: its value after the best epoch. Alone: the index of that epoch."""
LAST = "Last___"
"""Before a weight's name: its value at the end of a run that then went back to the best."""


@dataclass(frozen=True)
class Selection:
    """It reads all that it needs from the history, so a resumed run decides alike."""

    metric: str
    keeps_best: bool
    patience: int | None
    greater_is_better: bool | None = None
    """By default, the metric's name decides."""

    @property
    def _sign(self) -> int:
        greater = self.greater_is_better
        return 1 if (is_lower_better(self.metric) if greater is None else not greater) else -1

    def __str__(self) -> str:
        return f"the {'lowest' if self._sign > 0 else 'highest'} {self.metric}"

    def require_among(self, metrics: MetricSet) -> None:
        if self.metric not in metrics.names:
            raise InputError(
                f'keep_best is "{self.metric}", but the metrics are {quoted(metrics.names)}'
            )

    def best(self, epochs: list[Record]) -> int:
        """The index of the first epoch that no other beats."""
        scores = (
            self._sign * record.get(f"validation_{self.metric}", math.nan) for record in epochs
        )
        ranked = [math.inf if math.isnan(score) else score for score in scores]
        return ranked.index(min(ranked))

    def has_given_up(self, epochs: list[Record]) -> bool:
        if self.patience is None or not epochs:
            return False
        return len(epochs) - self.best(epochs) > self.patience


def _changing(trainer: Trainer) -> list[str]:
    """With those that were trained earlier in the run."""
    earlier = (name for name in trainer.weights if BEST + name in trainer.engine.store)
    return sorted({*trainer.chosen, *trainer.parameters.statistics, *earlier})


def remember_best(trainer: Trainer, epoch: int) -> None:
    with trainer.engine.exclusive():
        for name in _changing(trainer):
            trainer.engine.store[BEST + name] = trainer.engine.store[name]
        trainer.engine.store[BEST] = np.array(epoch, INT64)


def extend_best(trainer: Trainer) -> None:
    """Weights that are unfrozen now still have the values of the best epoch."""
    with trainer.engine.exclusive():
        store = trainer.engine.store
        for name in (x for x in trainer.chosen if BEST in store and BEST + x not in store):
            store[BEST + name] = store[name]


def restore_best(trainer: Trainer, epoch: int) -> bool:
    """It cannot if the run was resumed with another `keep_best` than it had at that epoch."""
    with trainer.engine.exclusive():
        store = trainer.engine.store
        if BEST not in store or int(store[BEST]) != epoch:
            return False
        for name in (name for name in _changing(trainer) if BEST + name in store):
            store[LAST + name] = store[name]
            trainer.weights.overwrite(name, store[BEST + name])
    return True


def leave_best(trainer: Trainer, *, to_last: bool) -> None:
    """A run goes on from its last weights, unless the best ones have been changed since."""
    with trainer.engine.exclusive():
        store = trainer.engine.store
        if not (kept := [name for name in trainer.weights if LAST + name in store]):
            return
        is_best = lambda x: BEST + x in store and np.array_equal(store[x], store[BEST + x])
        for name in kept if to_last and all(map(is_best, kept)) else ():
            trainer.weights.overwrite(name, store[LAST + name])
        store.discard({LAST + name for name in kept}.__contains__)


def forget_best(trainer: Trainer) -> None:
    with trainer.engine.exclusive():
        store = trainer.engine.store
        if any(name.startswith(BEST) for name in store.names()):
            store.discard(lambda name: name.startswith(BEST) and name not in trainer.weights)
