"""Learning rates as functions of the number of updates made, to give to an optimizer as `lr`."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple, Self

from ...support.arguments import require_amount
from ...support.errors import InputError

Schedule = Callable[[int], float]


class Position(NamedTuple):
    """Where an update stands."""

    updates: int
    """How many have been made with its schedule."""
    step: int = 0
    steps: int | None = None
    """In a run of `fit` whose length is known: the steps that are done, and all of them."""


def rate_at(schedule: Schedule, position: Position) -> float:
    if isinstance(schedule, LinearSchedule) and schedule.steps is None and position.steps:
        return dataclasses.replace(schedule, steps=position.steps)(position.step)
    return schedule(position.updates)


@dataclass(frozen=True)
class ConstantSchedule:
    """Rises in a line to `peak` over the first `warmup` updates, and stays there."""

    peak: float
    _: KW_ONLY
    warmup: float = 0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if (name, value) != ("steps", None):
                require_amount(name, value)
        if type(self) is ConstantSchedule and 0 < self.warmup < 1:
            raise InputError(f"a constant schedule's warmup counts steps, so is not {self.warmup}")

    def __call__(self, updates: int) -> float:
        if updates < (warmup := self._warmup):
            return self.peak * min((updates + 1) / warmup, 1)
        return self._after_warmup(updates - warmup)

    @property
    def _warmup(self) -> float:
        return self.warmup

    def with_peak(self, peak: float) -> Self:
        """The same curve, scaled."""
        return dataclasses.replace(self, peak=peak)

    def _after_warmup(self, updates: float) -> float:
        return self.peak


@dataclass(frozen=True)
class LinearSchedule(ConstantSchedule):
    """After the warm-up, falls in a line to `final`, which it reaches after `steps` in all.

    Without `steps`, it spans each run of `fit`. A `warmup` under 1 is a share of the steps.
    """

    steps: int | None = None
    _: KW_ONLY
    final: float = 0.0

    def with_peak(self, peak: float) -> Self:
        final = self.final * peak / self.peak if self.peak else 0.0
        return dataclasses.replace(self, peak=peak, final=final)

    @property
    def _length(self) -> int:
        if self.steps is None:
            raise InputError(
                f"{self} takes its length from fit, and only where the data has one: "
                "give steps= to the schedule, or to fit"
            )
        return self.steps

    @property
    def _warmup(self) -> float:
        return math.ceil(self.warmup * self._length) if 0 < self.warmup < 1 else self.warmup

    def _after_warmup(self, updates: float) -> float:
        done = min(updates / max(self._length - self._warmup, 1), 1)
        return self.final + (self.peak - self.final) * self._left(done)

    def _left(self, done: float) -> float:
        return 1 - done


class CosineSchedule(LinearSchedule):
    """After the warm-up, falls along half a cosine to `final`, after `steps` in all."""

    def _left(self, done: float) -> float:
        return (1 + math.cos(math.pi * done)) / 2
