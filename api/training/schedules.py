"""Learning rates as functions of the number of updates made, to give to an optimizer as `lr`."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Self

from ...support.arguments import require_amount

Schedule = Callable[[int], float]


@dataclass(frozen=True)
class ConstantSchedule:
    """Rises in a line to `peak` over the first `warmup` updates, and stays there."""

    peak: float
    _: KW_ONLY
    warmup: int = 0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            require_amount(name, value)

    def __call__(self, updates: int) -> float:
        if updates < self.warmup:
            return self.peak * min((updates + 1) / self.warmup, 1)
        return self._after_warmup(updates - self.warmup)

    def with_peak(self, peak: float) -> Self:
        """The same curve, scaled."""
        return dataclasses.replace(self, peak=peak)

    def _after_warmup(self, updates: int) -> float:
        return self.peak


@dataclass(frozen=True)
class LinearSchedule(ConstantSchedule):
    """After the warm-up, falls in a line to `final`, which it reaches after `steps` in all."""

    steps: int
    _: KW_ONLY
    final: float = 0.0

    def with_peak(self, peak: float) -> Self:
        final = self.final * peak / self.peak if self.peak else 0.0
        return dataclasses.replace(self, peak=peak, final=final)

    def _after_warmup(self, updates: int) -> float:
        done = min(updates / max(self.steps - self.warmup, 1), 1)
        return self.final + (self.peak - self.final) * self._left(done)

    def _left(self, done: float) -> float:
        return 1 - done


class CosineSchedule(LinearSchedule):
    """After the warm-up, falls along half a cosine to `final`, after `steps` in all."""

    def _left(self, done: float) -> float:
        return (1 + math.cos(math.pi * done)) / 2
