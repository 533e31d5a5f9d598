"""Tables in CSV files, as spreadsheets and scripts write them."""

import csv
import itertools
import os
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from ...support.errors import InputError, UnsupportedError
from ...support.files import FilePath

SUFFIXES = ".csv", ".tsv", ".txt"
_SEPARATORS = ",;\t|"
_SAMPLE = 1 << 16
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,]\d{3})+")
"""A number whose comma or point may separate thousands."""
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-"}


class CsvColumn:
    def __init__(self, table: "CsvTable", name: str, cells: Sequence[str]) -> None:
        self._table, self.name, self.cells = table, name, cells

    def place(self, row: int) -> str:
        return f'{self._table.path}, line {self._table.lines[row]}, column "{self.name}"'

    @property
    def is_text(self) -> bool:
        """A few words among numbers are mistakes."""
        filled = [x for x in self.cells if x.casefold() not in _MISSING]
        return 2 * sum(map(_is_number, filled)) < len(filled) or not any(self.cells)

    def texts(self) -> np.ndarray:
        if "" in self.cells:
            raise InputError(f"{self.place(self.cells.index(''))} is empty")
        return np.array(self.cells, object)

    def numbers(self) -> np.ndarray:
        table = self._table
        cells = (
            [x.replace(",", ".") for x in self.cells] if table.has_decimal_commas else self.cells
        )
        for row, (cell, given) in enumerate(zip(cells, self.cells, strict=True)):
            if not _NUMBER.fullmatch(cell) or (table.has_decimal_commas and "." in given):
                fault = f'has "{given:.40}", which is not a plain number' if given else "is empty"
                advice = "; write numbers with one decimal mark, and no separator of thousands"
                raise InputError(f"{self.place(row)} {fault}{advice * _has_marks(given)}")
        is_whole = all(cell.lstrip("+-").isdigit() and len(cell) < 19 for cell in cells)
        return np.array(list(map(int, cells))) if is_whole else np.array(cells, np.float64)


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.replace(",", ".")))


def _are_headings(row: list[str]) -> bool:
    """A few may be whole numbers, such as years. All may be if they count up, as pandas writes."""
    numbers = list(filter(_is_number, row))
    if not all(map(str.isdecimal, numbers)):
        return False
    steps = {int(b) - int(a) for a, b in itertools.pairwise(numbers)}
    return 2 * len(numbers) < len(row) or steps == {1} or numbers == ["0"]


def _has_marks(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+]?\d[\d.,' \xa0\u202f]*", cell))


class CsvTable:
    """As much of a DataFrame as `fit` needs. Cells stay text until a column's use is known."""

    def __init__(self, path: FilePath) -> None:
        self.path = os.fspath(path)
        lines, rows = _filled_rows(self.path)
        start = self._header(lines, rows)
        self.columns, self.lines, body = rows[start], lines[start + 1 :], rows[start + 1 :]
        for line, row in zip(self.lines, body, strict=True):
            if len(row) > len(self.columns):
                raise InputError(
                    f"{self.path}, line {line} has {len(row)} cells, and the header on line "
                    f"{lines[start]} has {len(self.columns)}"
                )
            row += [""] * (len(self.columns) - len(row))
        columns = zip(self.columns, zip(*body, strict=True), strict=True)
        filled = [(name, cells) for name, cells in columns if name or any(cells)]
        self.columns, self._cells = [name for name, _ in filled], dict(filled)
        if twice := [x for x, n in Counter(map(str.casefold, self.columns)).items() if n > 1]:
            fault = f'names two columns "{twice[0]}"' if twice[0] else "leaves columns unnamed"
            raise InputError(f"{self.path}, line {lines[start]} {fault}")
        commas = (x for row in body for x in row if "," in x and _is_number(x))
        self.has_decimal_commas = any(not _GROUPED.fullmatch(x) for x in commas)

    def _header(self, lines: list[int], rows: list[list[str]]) -> int:
        """Of the rows of text above the first full row with a number, the last of the fullest."""
        if len(rows) < 2:
            raise InputError(f"{self.path} needs a header and at least one row below it")
        width = max(Counter(map(len, rows)).items(), key=lambda item: item[::-1])[0]
        has_number = lambda row: any(map(_is_number, row))
        first = next((i for i, row in enumerate(rows) if len(row) >= width and has_number(row)), 1)
        names = lambda i: sum(cell.casefold() not in _MISSING for cell in rows[i])
        texts = [i for i in range(first) if not has_number(rows[i])]
        start = max(reversed(texts), key=names, default=None)
        is_title = start is None or len(rows[start]) < width - 1
        if is_title and first + 1 < len(rows) and _are_headings(rows[first]):
            return first
        if start is None or (is_title and len(rows[start]) == 1):
            line = lines[first]
            raise InputError(
                f"{self.path} has no header: a line before {line} must name the columns"
            )
        return start

    def __getitem__(self, name: str) -> CsvColumn:
        return CsvColumn(self, name, self._cells[name])


def _filled_rows(path: str) -> tuple[list[int], list[list[str]]]:
    """Their line numbers, and their cells up to the last that is not empty."""
    try:
        from clevercsv import Detector
    except ImportError:
        raise UnsupportedError(
            f"reading {path} needs the extra: pip install 'benday[csv]'"
        ) from None
    lines, rows = list[int](), list[list[str]]()
    try:
        with open(path, newline="", encoding="utf-8-sig") as file:
            if "\0" in (sample := "".join(file.readlines(_SAMPLE))):
                raise InputError(f'{path} has a zero byte, so is no text: save it as "CSV UTF-8"')
            dialect = Detector().detect(sample, list(_SEPARATORS))
            file.seek(0)
            separator = (dialect and dialect.delimiter) or ","
            reader = csv.reader(file, delimiter=separator, skipinitialspace=True, strict=True)
            for row in reader:
                cells = [cell.strip() for cell in row]
                while cells and not cells[-1]:
                    cells.pop()
                if cells:
                    lines.append(reader.line_num)
                    rows.append(cells)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f'{path} is not in UTF-8: save it as "CSV UTF-8"') from None
    except csv.Error as error:
        raise InputError(
            f"{path} has a stray quotation mark, or a cell too long, from line "
            f"{max(lines, default=0) + 1} on: {error}"
        ) from None
    return lines, rows
