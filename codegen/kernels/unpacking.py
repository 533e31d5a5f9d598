"""Routines that read a panel of narrow weights. `support/factors.py` describes how those lie."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ...support.dtypes import FLOAT32, UINT32, bits_of
from ...support.factors import Factors
from ...support.target import CACHE_LINE
from ..vector import conversions
from ..vector.function import Function, Routine
from ..vector.values import Index, Pointer, Vector, fma
from .micro import SUMS_IN_FLIGHT

_FRACTION_BITS = 23
_LEAD = 4096
"""Each row of a panel requests the bytes so far ahead of it."""


@dataclass(frozen=True)
class _PanelReader(Routine):
    factors: Factors
    width: int

    def row(self, panel: Pointer, number: Index) -> Pointer:
        row = panel.to(self.factors.stored[1]) + number * self.width
        for offset in range(0, self.width * row.dtype.itemsize, CACHE_LINE):
            (row + (_LEAD + offset) // row.dtype.itemsize).prefetch()
        return row

    def halves(self, panel: Pointer, step: Index) -> Vector:
        return conversions.cast(conversions.read(self.row(panel, step), self.width), FLOAT32)

    def blocks(
        self, fn: Function, panel: Pointer, steps: Index, carried: list[Vector] | None = None
    ) -> Iterator[tuple[Index, Pointer, Vector]]:
        """Each block's first step of depth, where it lies, and its scales."""
        for number in fn.loop(0, steps // self.factors.block, carried=carried):
            block = panel.to(UINT32) + number * (self.factors.block_rows * self.width)
            yield number * self.factors.block, block, self.floats(block, 0)

    def floats(self, block: Pointer, number: int) -> Vector:
        return self.row(block, number).to(FLOAT32).load(self.width)

    def spread(self, block: Pointer, number: int, step: Index) -> Vector:
        """One step's scales or zero points, where each serves a group of columns."""
        row, group = block.to(FLOAT32) + (number * self.width + step), self.factors.block
        spread = row.load().splat(self.width)
        for first in range(group, self.width, group):
            lanes = [self.width if lane >= first else lane for lane in range(self.width)]
            spread = spread.shuffle(lanes, (row + first).load())
        return spread

    def centred(
        self, fn: Function, block: Pointer, carried: list[Vector] | None = None
    ) -> Iterator[tuple[Index, int, Vector]]:
        """Each step of a block, its place in its word, and its codes less their zero points."""
        factors, count, bits = self.factors, self.factors.codes_per_word, bits_of(self.factors.rhs)
        zeros = self.floats(block, 1) if factors.zeros else None
        middle = 0 if factors.zeros else 1 << bits - 1
        for number in fn.loop(0, factors.block // count, carried=carried):
            words = self.row(block, 1 + factors.zeros + number).load(self.width)
            for half, word in enumerate((words, words >> 16)):
                for shift in range(0, 16, bits):
                    code, place = _field(word, shift, bits, middle), (16 * half + shift) // bits
                    step = number * count + place
                    if zeros is not None:
                        code -= self.spread(block, 1, step) if factors.across else zeros
                    yield step, place, code


def _field(words: Vector, shift: int, bits: int, less: int) -> Vector:
    """Some low bits of each word, less a number, as float32.

    They stay where they are, as the fraction of a float in which they count ones. That is quicker
    than shifting and converting them.
    """
    power = np.float32(2 ** (_FRACTION_BITS - shift))
    number = words & ((1 << bits) - 1 << shift) | int(power.view(UINT32))
    return number.bitcast(FLOAT32) - (float(power) + less)


@dataclass(frozen=True)
class Unpack(_PanelReader):
    """Writes a panel out as float32, for all the rows of the left operand to pass over."""

    kind, parameters = "unpack", "ppi"

    def emit(self, fn: Function, panel: Pointer, to: Pointer, steps: Vector) -> None:
        to = to.to(FLOAT32)
        if not self.factors.block:
            for step in fn.loop(0, steps):
                (to + step * self.width).store(self.halves(panel, step))
            return
        for start, block, scales in self.blocks(fn, panel, steps):
            for step, _, code in self.centred(fn, block):
                own = self.spread(block, 0, step) if self.factors.across else scales
                (to + (start + step) * self.width).store(code * own)


@dataclass(frozen=True)
class RowTimesPanel(_PanelReader):
    """The micro-kernel for a single row, which unpacks the weights in registers."""

    kind, parameters = "row", "pppii"

    stride: Index
    """Between the row's elements."""

    def emit(
        self, fn: Function, row: Pointer, panel: Pointer, out: Pointer, steps: Vector, adds: Vector
    ) -> None:
        row, out = row.to(FLOAT32), out.to(FLOAT32)
        total = [zero := fn.constant(0, FLOAT32, self.width)]
        for _ in fn.loop(0, adds, carried=total):
            total[0] = out.load(self.width)
        element = lambda step: (row + step * self.stride).load()
        ways = max(SUMS_IN_FLIGHT * fn.target.lanes(FLOAT32) // self.width, 1)
        if not self.factors.block:
            sums, whole = [*total, *[zero] * (ways - 1)], steps // ways * ways
            for start, stop, count in (0, whole, ways), (whole, steps, 1):
                for first in fn.loop(start, stop, count, carried=sums):
                    for i in range(count):
                        sums[i] = fma(element(first + i), self.halves(panel, first + i), sums[i])
            return out.store(sum(sums[1:], sums[0]))
        for start, block, scales in self.blocks(fn, panel, steps, total):
            sums = [zero] * ways
            for step, place, code in self.centred(fn, block, sums):
                sums[place % ways] = fma(element(start + step), code, sums[place % ways])
            total[0] = fma(sum(sums[1:], sums[0]), scales, total[0])
        out.store(total[0])
