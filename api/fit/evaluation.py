"""The loops of `evaluate` and `predict`."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ...support.dtypes import infos_of
from ...support.errors import InputError
from ...support.executable import IS_REAL
from ..training.batches import count_rows
from ..training.objective import COUNTED, PAIRS, SUMS, Metrics
from ..training.trainer import Trainer
from .datasets import Batch, Dataset
from .metrics import MetricSet


def evaluate(
    trainer: Trainer, data: Dataset, metrics: MetricSet, epoch: int = 0
) -> dict[str, float]:
    # Each rank keeps running statistics of its own, and it is rank 0's that are saved.
    trainer.copy_from_first_rank(sorted(trainer.parameters.statistics))
    totals, pairs = np.zeros(4), list[np.ndarray]()
    base = replace(trainer.runner.base, results=Metrics(trainer.loss, bool(metrics.functions)))
    for arrays, split, _ in map(data.share, data.batches(epoch)):
        rows = next(len(x) for name, x in arrays.items() if name not in split.unbatched)
        for feed in split.micro_batches({IS_REAL: np.ones(rows, bool)} | arrays):
            inputs = trainer.runner.feeds.general(infos_of(feed))
            results = trainer.engine.run(replace(base, inputs=inputs), feed)
            totals += results[SUMS]
            pairs += [results[PAIRS][:, results[COUNTED]]] if metrics.functions else []
    trainer.ranks.sum(totals)
    loss, weight, correct, count = totals.tolist()
    if not weight:
        raise InputError("there is nothing to evaluate: no batches, or every label is ignored")
    means = {"loss": loss / weight, "accuracy": correct / count}
    return metrics.values(means, trainer.ranks.joined(pairs) if metrics.functions else [])


def predict(trainer: Trainer, data: Dataset, output: str) -> np.ndarray | list[np.ndarray]:
    """An array, or a list of rows if their shapes differ from batch to batch."""
    parts = [y for batch in data.batches(0) for y in _predictions(trainer, batch, output)]
    if not parts:
        raise InputError("there is nothing to predict: the data has no batches")
    if len({y.shape[1:] for y in parts}) > 1:
        return [row for y in parts for row in y]
    return np.concatenate(parts)


def _predictions(trainer: Trainer, batch: Batch, output: str) -> Iterator[np.ndarray]:
    """A model with a fixed batch size gets copies of rows to fill it up."""
    arrays = trainer.runner.feeds.convert(batch)
    rows = count_rows(batched := trainer.batcher.rows_of(arrays))
    size = trainer.batcher.fixed_size(batched) or rows
    for start in range(0, rows, size):
        chosen = np.minimum(np.arange(start, start + size), rows - 1)
        (y,) = trainer.runner.run([output], arrays | {x: arrays[x][chosen] for x in batched})
        if y.shape[:1] != (size,):
            raise InputError(
                f'"{output}" is {list(y.shape)} for {size} rows, so it is no prediction'
            )
        yield y[: rows - start]
