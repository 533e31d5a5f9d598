"""Python's slices, on an axis whose size or whose bounds may be known only at run time."""

import math
from typing import NamedTuple

from ..support import dims
from ..support.assumptions import in_force
from ..support.dims import Dim, is_static
from ..support.layout import ceil_div

ENDLESS = 1 << 60
"""Exporters write "to the end" as a huge bound. No axis is as long as this."""


class Run(NamedTuple):
    start: int
    step: int
    size: int


def run_of(key: slice, extent: int) -> Run:
    if is_static((key.start, key.stop, extent)):
        run = range(extent)[key]
        return Run(run.start if run else 0, run.step if len(run) > 1 else 1, len(run))
    if (step := int(1 if key.step is None else key.step)) == 0:
        raise ValueError("slice step cannot be zero")
    lowest, highest = (0, extent) if step > 0 else (-1, extent - 1)

    def position(bound: int | None, default: int) -> int:
        if bound is None:
            return default
        if not isinstance(bound, Dim) and abs(bound) >= ENDLESS:
            return highest if bound > 0 else lowest
        return at_least(bound + extent, lowest) if bound < 0 else at_most(bound, highest)

    first, last = (lowest, highest) if step > 0 else (highest, lowest)
    start, stop = position(key.start, first), position(key.stop, last)
    span = at_least(stop - start if step > 0 else start - stop, 0)
    return Run(start, step, ceil_div(span, abs(step)))


def at_least(size: int, bound: int) -> int:
    if _often_changes(size - bound):
        return dims.maximum(size, bound)
    return size if size >= bound else bound


def at_most(size: int, bound: int) -> int:
    if _often_changes(size - bound):
        return dims.minimum(size, bound)
    return size if size <= bound else bound


def _often_changes(difference: int) -> bool:
    """Whether its sign is better left to run time, as it hangs on a remainder or on data.

    A slice of an input is seldom cut short. There a guard decides, which keeps later sizes simple.
    """
    if not isinstance(difference, Dim):
        return False
    is_remainder = all(map(math.isfinite, difference.bounds))
    return is_remainder or not difference.symbols.isdisjoint(in_force().measured)
