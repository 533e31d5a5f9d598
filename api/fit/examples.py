"""Data that gives one row at a time, as a PyTorch `Dataset` does."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ...support.errors import InputError
from ...support.signature import Port
from .reader import Reader


class Examples:
    def __init__(self, source: Sequence[Any], reader: Reader) -> None:
        self._source, self._reader = source, reader

    def __len__(self) -> int:
        return len(self._source)

    def row(self, number: int) -> Mapping[str, Any]:
        row = self._source[int(number)]
        return self._reader.named(row if isinstance(row, Mapping | tuple | list) else [row])

    def table(self, numbers: Iterable[int]) -> dict[str, list[Any]]:
        rows = {number: self.row(number) for number in numbers}
        names = list(next(iter(rows.values())))
        for number, row in rows.items():
            if lacking := [name for name in names if name not in row]:
                raise InputError(f'row {number} of the data lacks "{lacking[0]}"')
        return {name: [row[name] for row in rows.values()] for name in names}

    def learn_classes(self) -> None:
        """This reads every row, so it is done only for labels that are names."""
        reader, name = self._reader, self._reader.labels or ""
        labels = lambda number: np.ravel(np.array(self.row(number).get(name), object))
        if reader.encoding.classes is None and any(isinstance(x, str) for x in labels(0)):
            reader.learn([x for number in range(len(self)) for x in labels(number)])


def examples_in(data: Any, reader: Reader, ports: Mapping[str, Port]) -> Examples | None:
    """None if its items are batches, which have as many axes as the model's inputs."""
    if not (hasattr(data, "__getitem__") and hasattr(data, "__len__") and len(data)):
        return None
    examples = Examples(data, reader)
    ranks = (
        (len(shape), _rank(x))
        for name, x in examples.row(0).items()
        if name in ports and (shape := ports[name].shape)
    )
    declared, found = next(ranks, (0, 0))
    return examples if found == declared - 1 else None


def _rank(x: Any) -> int:
    return 1 + _rank(x[0] if len(x) else 0) if isinstance(x, list | tuple) else np.ndim(x)
