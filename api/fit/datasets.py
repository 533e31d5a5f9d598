"""The forms of data that `fit` and `evaluate` take, as batches in a repeatable order."""

from __future__ import annotations

import contextlib
import copy
import itertools
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from typing import Any

import numpy as np

from ...support.arguments import require_count
from ...support.errors import InputError, quoted
from ...support.files import FilePath
from ..training.batches import Arrays, Share, count_rows
from ..training.trainer import Trainer
from .columns import is_table
from .data_files import read_data
from .encoding import Encoding
from .examples import Examples, examples_in
from .reader import Reader

Batch = Mapping[str, Any]
Data = Batch | tuple[Any, ...] | Iterable[Any] | Callable[[int], Iterable[Any]] | FilePath | Any
Rows = slice | np.ndarray

USUAL_BATCH_SIZE = 32


class Dataset:
    def __init__(
        self,
        trainer: Trainer,
        encoding: Encoding,
        data: Data,
        batch_size: int | None,
        shuffle: bool = False,
        *,
        is_trained: bool = False,
        reads: set[str] | None = None,
        argument: str = "data",
    ) -> None:
        """`reads` are the tensors that are needed, if they are not those of the loss."""
        self._trainer, self._shuffle, self._is_trained = trainer, shuffle, is_trained
        self._reader = reader = Reader(trainer, encoding, reads)
        self._source = source = read_data(data) if isinstance(data, str | os.PathLike) else data
        self._chosen: np.ndarray | None = None
        """The numbers of its rows, if it does not have all."""
        self.length: int | None = None
        """The batches of an epoch, if that can be known."""
        self.order: dict[str, int] = {}
        """What decides which rows are in which batch."""
        self.remarks: list[str] = []
        if batch_size is not None:
            batch_size = require_count("batch_size", batch_size)
        if is_table(source) or (hasattr(source, "shape") and hasattr(source, "ndim")):
            self._take_table(reader.named(source if is_table(source) else [source]), batch_size)
        elif examples := examples_in(source, reader, trainer.runner.feeds.ports):
            self._take_examples(examples, batch_size)
        elif not (
            callable(source) or isinstance(source, Iterable) or hasattr(source, "__getitem__")
        ):
            raise InputError(
                f"{argument} must be a mapping or tuple of arrays, a DataFrame, a Dataset, a path, "
                f"batches, or a function from the epoch to batches, not {data!r:.40}"
            )
        elif isinstance(source, Sized):
            with contextlib.suppress(TypeError):  # A loader over a stream may refuse to tell.
                self.length = len(source)
        if reader.ignored:
            self.remarks.append(f"ignoring {quoted(reader.ignored)}, which the model does not read")

    def _take_table(self, table: Batch, batch_size: int | None) -> None:
        columns = self._reader.columns(table, learns=self._is_trained)
        self._batched = batched = self._trainer.batcher.rows_of(columns)
        self._take: Callable[[Rows], Batch] = lambda which: {
            name: x[which] if name in batched else x for name, x in columns.items()
        }
        rows = count_rows(batched)
        self._trainer.convert(self._take(slice(1)))
        self._choose_size(rows, batch_size)
        if self._is_trained:
            self.remarks += self._reader.remarks_on(columns)

    def _take_examples(self, examples: Examples, batch_size: int | None) -> None:
        if self._is_trained:
            examples.learn_classes()
        numbers = np.arange(len(examples))
        self._take = lambda which: self._reader.batch(examples.table(numbers[which]))
        self._batched = self._trainer.batcher.rows_of(self._trainer.convert(self._take(slice(1))))
        self._choose_size(len(examples), batch_size)

    def _choose_size(self, rows: int, batch_size: int | None) -> None:
        batcher = self._trainer.batcher
        if self._shuffle or (batch_size is None and rows > USUAL_BATCH_SIZE):
            batcher.require_rows(self._batched)
        if batch_size is None:
            fixed = batcher.fixed_size(self._batched)
            unit = (fixed or 1) * batcher.parts
            is_decided = fixed and batcher.options.accumulation
            batch_size = unit if is_decided else math.ceil(USUAL_BATCH_SIZE / unit) * unit
        self._cut(rows, batch_size)

    def _cut(self, rows: int, batch_size: int) -> None:
        batcher = self._trainer.batcher
        for size in {min(rows, batch_size), rows % batch_size} - {0}:
            batcher.micro_batch_size(self._batched, size, is_trained=self._is_trained)
        self.length = math.ceil(rows / batch_size)
        self.order = {"rows": rows, "batch_size": batch_size}
        if self._shuffle:
            self.order["seed"] = batcher.options.seed % 2**64

    def split_off(self, share: float) -> Dataset:
        """Give up a share of the rows, which the session's seed draws, for validation."""
        if not self.order:
            raise InputError(f"validation={share} needs data as rows, and not as batches")
        rows, size = self.order["rows"], self.order["batch_size"]
        if not (0 < share < 1 and 0 < (count := round(rows * share)) < rows):
            raise InputError(f"validation={share} must leave some of the {rows} rows on each side")
        self._trainer.batcher.require_rows(self._batched)
        drawn = np.random.default_rng(self._trainer.batcher.options.seed % 2**64).permutation(rows)
        held_out = copy.copy(self)
        held_out._shuffle = held_out._is_trained = False
        for part, chosen in (held_out, drawn[:count]), (self, drawn[count:]):
            part._chosen = np.sort(chosen)
            part._cut(len(chosen), size)
        return held_out

    @property
    def shuffles_itself(self) -> bool:
        return "Random" in type(getattr(self._source, "sampler", None)).__name__

    def share(self, arrays: Arrays) -> Share:
        return self._trainer.batcher.share(arrays, is_trained=self._is_trained)

    def require_repeatable(self, what: str) -> None:
        if isinstance(self._source, Iterator):
            raise InputError(
                f"{what} is an iterator, which one epoch would use up: give a list of batches, or "
                "a function from the epoch to batches"
            )

    def batches(self, epoch: int, skip: int = 0) -> Iterator[Batch]:
        if self.order:
            return map(self._take, self._cuts(epoch, skip))
        source: Any = self._source
        if isinstance(source, Iterable):
            batches = source
        else:
            batches = (
                source(epoch) if callable(source) else map(source.__getitem__, range(len(source)))
            )
        if isinstance(batches, Mapping) or not isinstance(batches, Iterable):
            raise InputError(
                f"the data function must return batches, not a {type(batches).__name__}"
            )
        return map(self._reader.batch, itertools.islice(batches, skip, None))

    def row_numbers(self, epoch: int, batch: int) -> np.ndarray | None:
        """Those that a batch's rows have in the data, unless the user made the batch."""
        if not self.order:
            return None
        rows = next(self._cuts(epoch, batch))
        return np.arange(self.order["rows"])[rows] if isinstance(rows, slice) else rows

    def _cuts(self, epoch: int, skip: int) -> Iterator[Rows]:
        rows, size, numbers = self.order["rows"], self.order["batch_size"], self._chosen
        if self._shuffle:
            shuffled = np.random.default_rng([self.order["seed"], epoch]).permutation(rows)
            numbers = shuffled if numbers is None else numbers[shuffled]
        parts = (slice(start, start + size) for start in range(skip * size, rows, size))
        return (part if numbers is None else numbers[part] for part in parts)
