"""One input's values for all rows, from which batches are cut."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...support.arguments import as_array
from ...support.dtypes import INT64
from ...support.signature import Port
from .image_folders import ImageFolder, Images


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


Column = np.ndarray | Ragged | Images


def column(value: Any, port: Port, fill: int, *, are_tokens: bool = False) -> Column:
    """`fill` pads the rows, if they are lists of integers of different lengths."""
    what = f'input "{port.name}"'
    value = value.to_numpy() if hasattr(value, "to_numpy") else value
    holds_objects = isinstance(value, np.ndarray) and value.dtype == object and value.ndim == 1
    if isinstance(value, list | tuple) or holds_objects:
        lengths = {len(row) if _is_sequence(row) else -1 for row in value}
        if len(lengths) > (not are_tokens) and -1 not in lengths:
            rows = [as_array(row, INT64, f"row {i} of {what}") for i, row in enumerate(value)]
            if all(row.ndim == 1 for row in rows):
                return Ragged(rows, fill)
    is_array = isinstance(value, np.ndarray) and not holds_objects
    x: Any = value if is_array else as_array(value, None, what)
    # A vector may have been saved as a column, or a column as a vector.
    if port.shape is not None and len(port.shape) == 1 and x.shape[1:] == (1,):
        return x[:, 0]
    return x[:, None] if x.ndim == 1 and (port.shape or [])[1:] == [1] else x


def _is_sequence(x: Any) -> bool:
    return isinstance(x, list | tuple) or bool(getattr(x, "ndim", 0))


def names_in(labels: Any) -> np.ndarray | list[np.ndarray] | None:
    """Labels that are text: as an array, or as one for each row if those are lists."""
    labels = labels.to_numpy() if hasattr(labels, "to_numpy") else labels
    may_be_text = isinstance(labels, np.ndarray) and labels.dtype.kind in "OUT" and labels.ndim
    if not (may_be_text or isinstance(labels, list | tuple)) or not len(labels):
        return None
    if not _is_sequence(labels[0]):
        return np.array(labels, object) if any(isinstance(x, str) for x in labels) else None
    first = next((row[0] for row in labels if len(row)), None)
    return [np.array(row, object) for row in labels] if isinstance(first, str) else None


def is_table(data: Any) -> bool:
    """A mapping, a DataFrame, or a tuple of arrays such as `(X, y)`. A tuple of batches is not."""
    if isinstance(data, tuple) and data:
        return not isinstance(data[-1], Mapping | tuple)
    return isinstance(data, Mapping | ImageFolder) or hasattr(data, "columns")
