"""Shares a batch of any size among ranks, replicas and micro-batches.

Where it does not divide, rows are repeated to fill it, and the loss gives the copies no weight.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..support.errors import InputError
from ..support.executable import IS_REAL
from ..support.signature import Port
from .batches import unequal_rows
from .training_job import Cut

if TYPE_CHECKING:
    from .training import TrainingSession


class Share(NamedTuple):
    """This rank's part of a batch."""

    arrays: dict[str, np.ndarray]
    cut: Cut
    rows: int
    """Of the whole batch."""


def count_rows(arrays: Mapping[str, np.ndarray], batched: Sequence[str]) -> int:
    sizes = {name: len(arrays[name]) for name in batched}
    if len(set(sizes.values())) > 1:
        raise unequal_rows(sizes)
    if not any(sizes.values()):
        raise InputError("the data has no rows")
    return sizes[batched[0]]


def fixed_batch_size(ports: Mapping[str, Port], batched: Sequence[str]) -> int | None:
    sizes = (shape[0] for name in batched if (shape := ports[name].shape))
    return next((size for size in sizes if isinstance(size, int)), None)


def micro_batch_size(
    trainer: TrainingSession, batched: Sequence[str], rows: int, is_trained: bool
) -> int:
    """The model's own loss cannot leave out rows, only whole micro-batches."""
    options, fixed = trainer._options, fixed_batch_size(trainer._feeds.ports, batched)
    parts = options.replicas * trainer._ranks.size * (options.accumulation or 1)
    size = fixed or math.ceil(rows / parts)
    if not isinstance(trainer._loss, str) or rows % size == 0:
        return size
    if fixed:
        raise InputError(
            f'the model fixes its batch size at {fixed}, and its loss "{trainer._loss}" cannot '
            f"leave out copies that would fill up a batch of {rows} rows: use a multiple of "
            f"{fixed} rows or a built-in loss, or free the batch size with Model.set_input_shape"
        )
    divisor = next(n for n in range(size, 0, -1) if rows % n == 0)
    if is_trained and 2 * divisor < size and _takes_batch_statistics(trainer):
        raise InputError(
            f"a batch of {rows} rows divides only into micro-batches of {divisor}, too few for "
            f"BatchNormalization: use batches of a multiple of {parts} rows, or a built-in loss"
        )
    return divisor


def _takes_batch_statistics(trainer: TrainingSession) -> bool:
    norms = (node for node in trainer._network.nodes if node.op_type == "BatchNormalization")
    return any(len(node.output) > 1 for node in norms)


def share_of(
    trainer: TrainingSession, batch: Mapping[str, np.ndarray], *, is_trained: bool = False
) -> Share:
    arrays, options, ranks = trainer._feeds.convert(batch), trainer._options, trainer._ranks
    whole = tuple(name for name, x in arrays.items() if name in trainer._unbatched or not x.ndim)
    batched = [name for name in arrays if name not in whole]
    rows, lanes = count_rows(arrays, batched), options.replicas * ranks.size
    size = micro_batch_size(trainer, batched, rows, is_trained)
    cut = Cut(math.ceil(rows / (size * lanes)), options.replicas, whole)
    filled = size * cut.accumulation * lanes
    if filled != rows or ranks.size > 1:
        # A rank takes the rows that further replicas would.
        chosen = np.arange(filled).reshape(cut.accumulation, ranks.size, -1)[:, ranks.rank].ravel()
        # The micro-batch that is partly filled repeats its own rows.
        last = (rows - 1) // size * size
        sources = np.where(chosen < rows, chosen, last + (chosen - last) % (rows - last))
        arrays |= {name: np.ascontiguousarray(arrays[name][sources]) for name in batched}
        if filled != rows:
            arrays[IS_REAL] = chosen < rows
    return Share(arrays, cut, rows)
