"""The matrices of one attention head: where they lie, and packed into panels."""

from typing import NamedTuple

from ...support.dtypes import FLOAT32, UINT16
from ...support.layout import ceil_div
from ..vector.dot_products import to_bfloat16
from ..vector.function import Function
from ..vector.values import Index, Pointer, Range, Vector, dot, smaller
from .micro import Pack


class Matrix(NamedTuple):
    start: Pointer
    down: Index
    across: Index = 1

    def at(self, row: Index, column: Index = 0) -> Pointer:
        return self.start + dot((row, column), (self.down, self.across))

    def below(self, rows: Index) -> "Matrix":
        return self._replace(start=self.at(rows))

    @property
    def transposed(self) -> "Matrix":
        return Matrix(self.start, self.across, self.down)

    def load(self, row: Index, column: Index, lanes: int, mask: Vector | None = None) -> Vector:
        start, stride = self.at(row, column), self.across
        return start.load(lanes, stride) if mask is None else start.load_where(mask, stride)

    def pair_columns(
        self, fn: Function, to: "Matrix", rows: Range, columns: Range, lanes: int
    ) -> None:
        """Write words of two bfloat16 that are side by side. It takes whole vectors."""
        for row in fn.loop(*rows):
            for column in fn.loop(*columns, lanes):
                (to.at(row).to(UINT16) + column).store(to_bfloat16(self.load(row, column, lanes)))

    def pair_rows(
        self, fn: Function, to: "Matrix", rows: Index, columns: Range, lanes: int
    ) -> None:
        """Write words of two bfloat16, one above the other. `to` may be this matrix."""
        woven = [lane + half for lane in range(lanes) for half in (0, lanes)]
        for row in fn.loop(0, rows, 2):
            has_second = fn.index(row + 1) < rows
            for column in fn.loop(*columns, lanes):
                first = self.load(row, column, lanes)
                second = has_second.select(self.load(smaller(row + 1, rows - 1), column, lanes), 0)
                words = to_bfloat16(first).shuffle(woven, to_bfloat16(second))
                to.at(row // 2, column).to(UINT16).store(words)


class Panels(NamedTuple):
    """A right operand in scratch: panels of `width` columns, each with room for `depth` rows."""

    start: Pointer
    depth: Index
    columns: Index
    width: int
    lanes: int
    in_words: bool = False
    """Whether each row of a panel holds two of the operand, as bfloat16."""

    def at(self, row: Index, column: Index) -> Pointer:
        panel, within = column // self.width, column % self.width
        return self.start + ((panel * self.depth + row) * self.width + within)

    def fill(self, fn: Function, source: Matrix, rows: Index) -> None:
        self._copy(fn, source, rows)
        for column in fn.loop(0, self.columns, self.width) if self.in_words else ():
            panel = Matrix(self.at(0, column), self.width)
            panel.pair_rows(fn, panel, rows, (0, self.width), self.lanes)

    def _copy(self, fn: Function, source: Matrix, rows: Index) -> None:
        def pack(column: Index, count: Index) -> None:
            depth = ((0, source.down),)
            routine = Pack(FLOAT32, self.lanes, count, source.across, self.width, depth)
            fn.call(routine, source.at(0, column), self.at(0, column), rows)

        if isinstance(columns := self.columns, int):
            for number in fn.loop(0, ceil_div(columns, self.width)):
                for count in fn.widths(number, columns, self.width):
                    pack(number * self.width, count)
            return
        for column, mask in fn.masked_chunks(0, columns, self.lanes):
            if mask is None:
                pack(column, self.lanes)
            else:
                for row in fn.loop(0, rows):
                    self.at(row, column).store(source.load(row, column, self.lanes, mask))
