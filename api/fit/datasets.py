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
from ...support.errors import InputError
from ...support.files import FilePath
from ..training.batches import Share, count_rows
from ..training.losses import CrossEntropy
from ..training.trainer import Trainer
from .array_files import read_arrays
from .columns import Ragged, by_name, column, is_table

Batch = Mapping[str, Any]
Data = Batch | tuple[Any, ...] | Iterable[Any] | Callable[[int], Iterable[Any]] | FilePath

USUAL_BATCH_SIZE = 32


class Dataset:
    def __init__(
        self,
        trainer: Trainer,
        data: Data,
        batch_size: int | None,
        shuffle: bool = False,
        *,
        is_trained: bool = False,
        reads: set[str] | None = None,
    ) -> None:
        """`reads` are the tensors that are needed, if they are not those of the loss."""
        self._trainer, self._shuffle, self._is_trained = trainer, shuffle, is_trained
        self._reads = trainer.reads if reads is None else reads
        self._source: Any = read_arrays(data) if isinstance(data, str | os.PathLike) else data
        self._chosen: np.ndarray | None = None
        """The numbers of its rows, if it does not have all."""
        self.length: int | None = None
        """The batches of an epoch, if that can be known."""
        self.order: dict[str, int] = {}
        """What decides which rows are in which batch."""
        self.ignored: list[str] = []
        """The arrays that neither the model nor the loss reads."""
        if batch_size is not None:
            batch_size = require_count("batch_size", batch_size)
        if is_table(self._source):
            self._take_columns(self._named(self._source), batch_size)
        elif isinstance(self._source, np.ndarray):
            self._take_columns(self._named([self._source]), batch_size)
        elif not (callable(self._source) or isinstance(self._source, Iterable)):
            raise InputError(
                "data must be a mapping or tuple of arrays, a DataFrame, a path, batches, or a "
                f"function from the epoch to batches, not a {type(data).__name__}"
            )
        elif isinstance(self._source, Sized):
            with contextlib.suppress(TypeError):  # A loader over a stream may refuse to tell.
                self.length = len(self._source)

    def _named(self, table: Any) -> Batch:
        """A tuple may have labels that are not needed."""
        inputs = self._trainer.runner.feeds.required
        is_whole = isinstance(table, tuple | list) and len(table) == len(inputs)
        return by_name(table, inputs if is_whole else [x for x in inputs if x in self._reads])

    def _take_columns(self, table: Batch, batch_size: int | None) -> None:
        batcher, feeds, loss = self._trainer.batcher, self._trainer.runner.feeds, self._trainer.loss
        self.ignored = [str(name) for name in table if name not in feeds.ports]
        inputs = self._trainer.runner.network.inputs
        padding = {}
        if isinstance(loss, CrossEntropy) and loss.labels not in inputs:
            padding[loss.labels] = loss.ignore_index
        # Arrays stay as they are, perhaps on disk. Only batches are converted.
        self._source = columns = {
            x: column(table[x], feeds.ports[x], padding.get(x, 0))
            for x in table
            if x in feeds.ports
        }
        tokens = next((x for x in columns.values() if isinstance(x, Ragged)), None)
        if tokens and "attention_mask" in feeds.ports:
            columns.setdefault("attention_mask", tokens.mask())
        feeds.require([*columns, *self.ignored], self._reads)
        self._batched = batcher.rows_of(self._source)
        feeds.convert(self._rows(slice(1)))
        rows = count_rows(self._batched)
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
            raise InputError(f"validation={share} needs data as arrays, and not as batches")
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
            return map(self._named, itertools.islice(batches, skip, None))
        rows, size = self.order["rows"], self.order["batch_size"]
        parts = (slice(start, start + size) for start in range(skip * size, rows, size))
        if not self._shuffle:
            return map(self._rows, parts)
        shuffled = np.random.default_rng([self.order["seed"], epoch]).permutation(rows)
        return (self._rows(shuffled[part]) for part in parts)

    def _rows(self, which: slice | np.ndarray) -> Batch:
        which = which if self._chosen is None else self._chosen[which]
        return {name: x[which] if name in self._batched else x for name, x in self._source.items()}
