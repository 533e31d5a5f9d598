"""The loops of `evaluate` and `predict`."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ...support.dtypes import infos_of
from ...support.errors import InputError
from ...support.executable import IS_REAL
from ..training.batches import Arrays, Share, count_rows
from ..training.culprits import culprit
from ..training.objective import COUNTED, PAIRS, SUMS
from ..training.trainer import Trainer
from .datasets import Batch, Dataset
from .metrics import MetricSet


def evaluate(
    trainer: Trainer, data: Dataset, metrics: MetricSet, epoch: int = 0
) -> dict[str, float]:
    # Each rank keeps running statistics of its own, and it is rank 0's that are saved.
    trainer.copy_from_first_rank(sorted(trainer.parameters.statistics))
    totals, pairs = np.zeros(4), list[np.ndarray]()
    for number, batch in enumerate(map(trainer.convert, data.batches(epoch))):
        try:
            for results in _micro_batches(trainer, data.share(batch), metrics):
                totals += results[SUMS]
                pairs += [results[PAIRS][:, results[COUNTED]]] if metrics.functions else []
        except InputError as error:
            found = culprit(trainer, error, batch, data.row_numbers(epoch, number))
            error.args = (f"{error}{found} (at batch {number + 1} of the evaluation)",)
            raise
    trainer.ranks.sum(totals)
    loss, weight, correct, count = totals.tolist()
    if not weight:
        raise InputError("there is nothing to evaluate: no batches, or every label is ignored")
    means = {"loss": loss / weight, "accuracy": correct / (count or 1)}
    return metrics.values(means, trainer.ranks.joined(pairs) if metrics.functions else [])


def _micro_batches(trainer: Trainer, share: Share, metrics: MetricSet) -> Iterator[Arrays]:
    (arrays, split, _), base = share, replace(trainer.runner.base, results=metrics.results)
    rows = next(len(x) for name, x in arrays.items() if name not in split.unbatched)
    for feed in split.micro_batches({IS_REAL: np.ones(rows, bool)} | arrays):
        inputs = trainer.runner.feeds.general(infos_of(feed))
        yield trainer.engine.run(replace(base, inputs=inputs), feed)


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
    arrays = trainer.convert(batch)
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
