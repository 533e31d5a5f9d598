"""The forms of data that `fit` and `evaluate` take, as batches in a repeatable order."""

from __future__ import annotations

import contextlib
import itertools
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from typing import Any

import numpy as np

from ...support.arguments import as_array, require_count
from ...support.errors import InputError
from ...support.files import FilePath
from ...support.signature import Port
from ..training.batches import Share, count_rows
from ..training.trainer import Trainer
from .array_files import read_arrays

Batch = Mapping[str, Any]
Data = Batch | Iterable[Batch] | Callable[[int], Iterable[Batch]] | FilePath

USUAL_BATCH_SIZE = 32


def _as_declared(value: Any, port: Port) -> np.ndarray:
    """A vector may have been saved as a column, or a column as a vector."""
    x = value if isinstance(value, np.ndarray) else as_array(value, None, f'input "{port.name}"')
    if port.shape is not None and len(port.shape) == 1 and x.shape[1:] == (1,):
        return x[:, 0]
    return x[:, None] if x.ndim == 1 and (port.shape or [])[1:] == [1] else x


class Dataset:
    def __init__(
        self,
        trainer: Trainer,
        data: Data,
        batch_size: int | None,
        shuffle: bool = False,
        *,
        is_trained: bool = False,
    ) -> None:
        self._trainer, self._shuffle, self._is_trained = trainer, shuffle, is_trained
        self._source: Any = read_arrays(data) if isinstance(data, str | os.PathLike) else data
        self.length: int | None = None
        """The batches of an epoch, if that can be known."""
        self.order: dict[str, int] = {}
        """What decides which rows are in which batch."""
        self.ignored: list[str] = []
        """The arrays that neither the model nor the loss reads."""
        if batch_size is not None:
            batch_size = require_count("batch_size", batch_size)
        if isinstance(self._source, Mapping):
            self._take_arrays(batch_size)
        elif not (callable(self._source) or isinstance(self._source, Iterable)):
            raise InputError(
                "data must be a mapping of arrays, a path, batches, or a function from the epoch "
                f"to batches, not a {type(data).__name__}"
            )
        elif isinstance(self._source, Sized):
            with contextlib.suppress(TypeError):  # A loader over a stream may refuse to tell.
                self.length = len(self._source)

    def _take_arrays(self, batch_size: int | None) -> None:
        batcher, feeds, names = self._trainer.batcher, self._trainer.runner.feeds, [*self._source]
        feeds.require(names, self._trainer.reads)
        self.ignored = [name for name in names if name not in feeds.ports]
        # Arrays stay as they are, perhaps on disk. Only batches are converted.
        self._source = {
            x: _as_declared(self._source[x], feeds.ports[x]) for x in names if x in feeds.ports
        }
        self._batched = batcher.rows_of(self._source)
        feeds.convert(self._rows(slice(1)))
        rows = count_rows(self._batched)
        if self._shuffle or (batch_size is None and rows > USUAL_BATCH_SIZE):
            batcher.require_rows(self._batched)
        if batch_size is None:
            fixed = next(iter(batcher.fixed_sizes(self._batched).values()), None)
            unit = (fixed or 1) * batcher.parts
            is_decided = fixed and batcher.options.accumulation
            batch_size = unit if is_decided else math.ceil(USUAL_BATCH_SIZE / unit) * unit
        for size in {min(rows, batch_size), rows % batch_size} - {0}:
            batcher.micro_batch_size(self._batched, size, is_trained=self._is_trained)
        self.length = math.ceil(rows / batch_size)
        self.order = {"rows": rows, "batch_size": batch_size}
        if self._shuffle:
            self.order["seed"] = batcher.options.seed % 2**64

    def share(self, batch: Batch) -> Share:
        arrays = self._trainer.runner.feeds.convert(batch)
        return self._trainer.batcher.share(arrays, is_trained=self._is_trained)

    def require_repeatable(self, what: str) -> None:
        if isinstance(self._source, Iterator):
            raise InputError(
                f"{what} is an iterator, which one epoch would use up: give a list of batches, or "
                "a function from the epoch to batches"
            )

    def batches(self, epoch: int, skip: int = 0) -> Iterator[Batch]:
        if not self.order:
            source = self._source
            batches = source if isinstance(source, Iterable) else source(epoch)
            if isinstance(batches, Mapping) or not isinstance(batches, Iterable):
                found = type(batches).__name__
                raise InputError(f"the data function must return batches, not a {found}")
            return itertools.islice(batches, skip, None)
        rows, size = self.order["rows"], self.order["batch_size"]
        parts = (slice(start, start + size) for start in range(skip * size, rows, size))
        if not self._shuffle:
            return map(self._rows, parts)
        shuffled = np.random.default_rng([self.order["seed"], epoch]).permutation(rows)
        return (self._rows(shuffled[part]) for part in parts)

    def _rows(self, which: slice | np.ndarray) -> Batch:
        return {name: x[which] if name in self._batched else x for name, x in self._source.items()}
