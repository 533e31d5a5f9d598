"""Finds the value or the row for which a step or an evaluation failed."""

import re
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ...frontend.ops.losses import LABEL_OUTSIDE
from ...support.dtypes import FLOATS, infos_of
from ...support.errors import NOT_FINITE, InputError
from .batches import Arrays, count_rows
from .losses import NO_CLASS, CrossEntropy, Loss
from .trainer import Trainer


def culprit(
    trainer: Trainer,
    error: InputError,
    batch: Arrays,
    numbers: Sequence[int] | np.ndarray | None = None,
    *,
    searches: bool = False,
) -> str:
    """Words to add to the error. `numbers` are those that the batch's rows have in the data.

    If no value stands out and it `searches`, it runs the step on parts of the batch.
    """
    batched = trainer.batcher.rows_of(batch)
    place = lambda row: f"row {row} of the batch" if numbers is None else f"row {numbers[row]}"
    for name, is_bad in _suspects(trainer.loss, str(error), batch):
        if is_bad.any():
            index = tuple(np.argwhere(is_bad)[0])
            return f': "{name}" has {batch[name][index]}' + (
                f" in {place(index[0])}" if name in batched else ""
            )
    if searches and trainer.ranks.size == 1 and trainer.batcher.time_major.isdisjoint(batched):
        row = _failing_row(count_rows(batched), lambda rows: _fails(trainer, batch, rows))
        return "" if row is None else f", for {place(row)}"
    return ""


def _suspects(loss: Loss | str, message: str, batch: Arrays) -> Iterator[tuple[str, np.ndarray]]:
    if isinstance(loss, Loss) and (labels := batch.get(loss.labels)) is not None:
        counts = labels != loss.ignore_index if isinstance(loss, CrossEntropy) else True
        if highest := re.search(rf"{LABEL_OUTSIDE} 0 to (\d+)", message):
            yield loss.labels, counts & ~((labels >= 0) & (labels <= int(highest[1])))
        if NO_CLASS in message:
            yield loss.labels, labels != np.floor(labels)
        if loss.sample_weight in batch and f'"{loss.sample_weight}" is negative' in message:
            yield loss.sample_weight, ~(batch[loss.sample_weight] >= 0)
    if NOT_FINITE in message:
        floats = {name: x for name, x in batch.items() if x.dtype in FLOATS}
        yield from ((name, np.isnan(x)) for name, x in floats.items())
        # Masks are infinite on purpose.
        yield from ((name, np.isinf(x)) for name, x in floats.items() if "mask" not in name)


def _failing_row(count: int, fails: Callable[[np.ndarray], bool]) -> int | None:
    """One that fails where others do not. Each trial is filled up, so they share one program."""
    rows, is_special = np.arange(count), count == 1
    while len(rows) > 1:
        first, second = np.array_split(rows, 2)
        failing = [half for half in (first, second) if fails(np.resize(half, count))]
        if not failing:
            return None
        rows, is_special = failing[0], is_special or len(failing) == 1
    return int(rows[0]) if is_special else None


def _fails(trainer: Trainer, batch: Arrays, rows: np.ndarray) -> bool:
    chosen = batch | {name: batch[name][rows] for name in trainer.batcher.rows_of(batch)}
    arrays, split, _ = trainer.batcher.share(chosen, is_trained=True)
    spec = trainer.step_spec(infos_of(arrays), split, updates=False, check_numerics=True)
    try:
        trainer.engine.run(spec, arrays)
    except InputError:
        return True
    return False
