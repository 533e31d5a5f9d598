"""The forms in which people hold their rows, as one column for each of a model's inputs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...support.arguments import as_array
from ...support.dtypes import INT64
from ...support.errors import InputError, quoted
from ...support.signature import Port


class Ragged:
    """Rows of different lengths, such as tokens. Each batch is padded to its own longest."""

    def __init__(self, rows: Sequence[np.ndarray], fill: int) -> None:
        self.rows, self.fill, self.shape = rows, fill, (len(rows), 0)

    def __getitem__(self, which: slice | np.ndarray) -> np.ndarray:
        numbers = range(len(self.rows))[which] if isinstance(which, slice) else which
        rows = [self.rows[number] for number in numbers]
        padded = np.full((len(rows), max(map(len, rows), default=0)), self.fill, INT64)
        for target, row in zip(padded, rows, strict=True):
            target[: len(row)] = row
        return padded

    def mask(self) -> "Ragged":
        return Ragged([np.ones(len(row), bool) for row in self.rows], 0)


Column = np.ndarray | Ragged


def column(value: Any, port: Port, fill: int) -> Column:
    """`fill` pads the rows, if they are lists of integers of different lengths."""
    what = f'input "{port.name}"'
    value = value.to_numpy() if hasattr(value, "to_numpy") else value
    holds_objects = isinstance(value, np.ndarray) and value.dtype == object and value.ndim == 1
    if isinstance(value, list | tuple) or holds_objects:
        lengths = {len(row) if isinstance(row, list | tuple | np.ndarray) else -1 for row in value}
        if len(lengths) > 1 and -1 not in lengths:
            rows = [as_array(row, INT64, f"row {i} of {what}") for i, row in enumerate(value)]
            if all(row.ndim == 1 for row in rows):
                return Ragged(rows, fill)
    x = (
        value
        if isinstance(value, np.ndarray) and not holds_objects
        else as_array(value, None, what)
    )
    # A vector may have been saved as a column, or a column as a vector.
    if port.shape is not None and len(port.shape) == 1 and x.shape[1:] == (1,):
        return x[:, 0]
    return x[:, None] if x.ndim == 1 and (port.shape or [])[1:] == [1] else x


def is_table(data: Any) -> bool:
    """A mapping, a DataFrame, or a tuple of arrays such as `(X, y)`."""
    is_tuple = isinstance(data, tuple) and bool(data) and all(hasattr(x, "shape") for x in data)
    return isinstance(data, Mapping) or hasattr(data, "columns") or is_tuple


def by_name(table: Any, inputs: Sequence[str]) -> Any:
    """The members of a tuple are the inputs in order, with the labels last."""
    if hasattr(table, "columns"):
        return {name: table[name] for name in table.columns}
    if not isinstance(table, tuple | list):
        return table
    if len(table) != len(inputs):
        raise InputError(f"the data has {len(table)} arrays, but the inputs are {quoted(inputs)}")
    return dict(zip(inputs, table, strict=True))
