"""The loop of `evaluate`."""

from dataclasses import replace

import numpy as np

from ...support.dtypes import infos_of
from ...support.errors import InputError
from ...support.executable import IS_REAL
from ..training.objective import SUMS, Metrics
from ..training.trainer import Trainer
from .datasets import Dataset


def evaluate(trainer: Trainer, data: Dataset, epoch: int = 0) -> dict[str, float]:
    # Each rank keeps running statistics of its own, and it is rank 0's that are saved.
    trainer.copy_from_first_rank(sorted(trainer.parameters.statistics))
    totals = np.zeros(4)  # What `SUMS` has, and how many micro-batches had an accuracy.
    base = replace(trainer.runner.base, results=Metrics(trainer.loss))
    for arrays, split, _ in map(data.share, data.batches(epoch)):
        rows = next(len(x) for name, x in arrays.items() if name not in split.unbatched)
        for feed in split.micro_batches({IS_REAL: np.ones(rows, bool)} | arrays):
            inputs = trainer.runner.feeds.general(infos_of(feed))
            sums = trainer.engine.run(replace(base, inputs=inputs), feed)[SUMS]
            totals += [*sums, 1] if len(sums) == 3 else [*sums, 0, 0]
    trainer.ranks.sum(totals)
    loss, count, correct, has_accuracy = totals.tolist()
    if not count:
        raise InputError("there is nothing to evaluate: no batches, or every label is ignored")
    return {"loss": loss / count} | ({"accuracy": correct / count} if has_accuracy else {})
