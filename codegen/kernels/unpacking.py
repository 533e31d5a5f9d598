"""Routines that read a panel of narrow weights. `support/factors.py` describes how those lie."""

from collections.abc import Iterator
from dataclasses import dataclass

from ...support.dtypes import FLOAT32, INT32, bits_of
from ...support.factors import Factors
from ...support.target import CACHE_LINE
from ..vector import conversions
from ..vector.function import Function, Routine
from ..vector.values import Index, Pointer, Vector, fma
from .micro import STREAM_LEAD, SUMS_IN_FLIGHT


@dataclass(frozen=True)
class _PanelReader(Routine):
    factors: Factors
    width: int

    def row(self, panel: Pointer, number: Index) -> Pointer:
        """Panels are read once, from start to end, so each row asks for one further on."""
        row = panel.to(self.factors.stored[1]) + number * self.width
        for offset in range(0, self.width * row.dtype.itemsize, CACHE_LINE):
            (row + (STREAM_LEAD + offset) // row.dtype.itemsize).prefetch()
        return row

    def halves(self, panel: Pointer, step: Index) -> Vector:
        return conversions.cast(conversions.read(self.row(panel, step), self.width), FLOAT32)

    def blocks(
        self, fn: Function, panel: Pointer, steps: Index, carried: list[Vector] | None = None
    ) -> Iterator[tuple[Index, Pointer, Vector, Vector]]:
        """Each block's first step of depth, its codes, its scales and its zero points."""
        factors, floats = self.factors, lambda row: row.to(FLOAT32).load(self.width)
        for number in fn.loop(0, steps // factors.block, carried=carried):
            block = panel.to(INT32) + number * (factors.block_rows * self.width)
            middle = fn.constant(1 << bits_of(factors.rhs) - 1, FLOAT32)
            zeros = floats(self.row(block, 1)) if factors.has_zeros else middle
            codes = block + (1 + factors.has_zeros) * self.width
            yield number * factors.block, codes, floats(self.row(block, 0)), zeros

    def codes(
        self, fn: Function, start: Pointer, carried: list[Vector] | None = None
    ) -> Iterator[tuple[Index, int, Vector]]:
        """Each step of a block: the first step of its word, its place there, and its codes."""
        count, bits = self.factors.codes_per_word, bits_of(self.factors.rhs)
        for number in fn.loop(0, self.factors.block // count, carried=carried):
            words = self.row(start, number).load(self.width)
            for place in range(count):
                code = (words >> place * bits) & (1 << bits) - 1
                yield number * count, place, code.convert("sitofp", FLOAT32)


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
        for start, codes, scales, zeros in self.blocks(fn, panel, steps):
            for first, place, code in self.codes(fn, codes):
                (to + (start + first + place) * self.width).store((code - zeros) * scales)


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
        # The scale and the zero point are applied once for a block, not for each code.
        for start, codes, scales, zeros in self.blocks(fn, panel, steps, total):
            sums = [zero] * ways + [fn.constant(0, FLOAT32)] * 2
            for first, place, code in self.codes(fn, codes, sums):
                x = element(start + first + place)
                sums[place % ways] = fma(x, code, sums[place % ways])
                sums[ways + place % 2] += x
            centred = fma(-(sums[-2] + sums[-1]), zeros, sum(sums[1:ways], sums[0]))
            total[0] = fma(centred, scales, total[0])
        out.store(total[0])
