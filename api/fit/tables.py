"""Matches the columns of a DataFrame or a CSV file to a model's inputs."""

from collections.abc import Collection, Mapping
from numbers import Number
from typing import Any

import numpy as np

from ...support.arguments import as_array
from ...support.dtypes import FLOATS
from ...support.errors import InputError, quoted
from ...support.signature import Port
from .csv_files import CsvColumn, CsvTable
from .encoding import Encoding, spelling


def find_column(table: Any, name: str) -> Any:
    """The heading that is this name, perhaps in another letter case, or else None."""
    alike = [x for x in table.columns if spelling(x) == spelling(name)]
    return name if name in alike else alike[0] if len(alike) == 1 else None


def _label(table: Any) -> str:
    return table.path if isinstance(table, CsvTable) else "the table"


def inputs_in(
    table: Any, ports: Mapping[str, Port], needed: Collection[str], encoding: Encoding
) -> tuple[dict[str, Any], list[str]]:
    """Each input's values, and the columns that are left over.

    An input takes the column of its name. One that is a row of floats may take the others.
    """
    headings = {name: x for name in ports if (x := find_column(table, name)) is not None}
    rest = [x for x in table.columns if x not in headings.values()]
    is_row = lambda port: port.dtype in FLOATS and len(port.shape or ()) == 2
    # Among the features of an input "x" there may be one that is called so, too.
    for name, heading in list(headings.items()):
        width = (ports[name].shape or [1])[-1]
        if is_row(ports[name]) and width != 1 and _holds_scalars(table[heading]):
            del headings[name]
            rest = [x for x in table.columns if x not in headings.values()]
    missing = [name for name in needed if name not in headings]
    gathered = next((name for name in missing if is_row(ports[name])), None)
    if lacking := [name for name in missing if name != gathered]:
        raise InputError(
            f"{_label(table)} has no column {quoted(lacking)}; its columns are "
            f"{quoted(table.columns)}"
        )
    inputs = {name: table[heading] for name, heading in headings.items()}
    if gathered is not None:
        inputs[gathered], used = features(table, rest, ports[gathered], encoding)
        rest = [x for x in rest if x not in used]
    return inputs, list(map(str, rest))


def features(
    table: Any, free: list[Any], port: Port, encoding: Encoding
) -> tuple[np.ndarray, list[Any]]:
    """The columns that the model was trained on, or else those of the `free` that hold numbers."""
    if encoding.features is None:
        is_index = lambda name: str(name) in ("", "Unnamed: 0")
        chosen = [x for x in free if not is_index(x) and not _holds_text(table[x])]
    else:
        chosen = [find_column(table, name) for name in encoding.features]
        if lacking := [x for x, y in zip(encoding.features, chosen, strict=True) if y is None]:
            raise InputError(
                f"{_label(table)} lacks the features {quoted(lacking)}; its columns are "
                f"{quoted(table.columns)}"
            )
    width = (port.shape or [None])[-1]
    if not chosen or (isinstance(width, int) and width != len(chosen)):
        others = [x for x in free if x not in chosen and encoding.features is None]
        raise InputError(
            f'input "{port.name}" is {port}, but {_label(table)} has {len(chosen)} columns of '
            f"numbers for it, {quoted(chosen)}"
            + f", and has text in {quoted(others)}" * bool(others)
            + ": name the features with --features, or in the session's features"
        )
    values = np.stack([_numbers(table[x], f'column "{x}"') for x in chosen], 1)
    encoding.features = encoding.features or list(map(str, chosen))
    return values, chosen


def _holds_scalars(column: Any) -> bool:
    return isinstance(column, CsvColumn) or not np.ndim(next(iter(column), 0))


def _holds_text(column: Any) -> bool:
    if isinstance(column, CsvColumn):
        return column.is_text
    cells = np.asarray(column)
    is_missing = lambda x: x is None or str(x) in ("nan", "<NA>")
    first = next((x for x in cells if not is_missing(x)), None)
    return cells.dtype.kind in "USMm" or not isinstance(first, Number | np.bool_)


def _numbers(column: Any, what: str) -> np.ndarray:
    values = column.numbers() if isinstance(column, CsvColumn) else as_array(column, None, what)
    return values.astype(np.float64)
