"""All that training changes in a session: taking it for a checkpoint, and putting it back."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from ..runtime.machine import allocate
from ..support.dtypes import FLOAT32, HALVES, INT64, UINT64, TensorInfo
from ..support.errors import InputError, ModelError
from ..support.executable import SEED
from ..support.files import FilePath
from ..support.stored import bytes_of
from . import scaling
from .checkpoints import Checkpoint, read_checkpoint, write_checkpoint
from .feeds import quoted
from .optimizers import Optimizer
from .schedules import ConstantSchedule
from .session import infos_of
from .training_job import NOT_FINITE, UPDATES

if TYPE_CHECKING:
    from .training import TrainingSession

SLOTS = ("Accl___", "Accl1___", "Accl2___", "Accl3___", "Master___")
"""The prefixes of what an optimizer keeps for a weight."""
SCHEDULE_START = "ScheduleStart___"
"""How many updates had been made when the learning rate got its schedule."""


def _possible_state(trainer: TrainingSession) -> dict[str, TensorInfo]:
    """The tensors that a checkpoint of this model may have."""
    arrays = trainer._network.initializers
    weights = infos_of({name: arrays[name] for name in trainer._parameters.aliases})
    wide = lambda x: x._replace(dtype=FLOAT32) if x.dtype in HALVES else x
    counters = dict.fromkeys((UPDATES, SCHEDULE_START, scaling.STREAK), INT64)
    counters |= {SEED: UINT64, scaling.SCALE: FLOAT32}
    return {
        **{slot + name: wide(info) for name, info in weights.items() for slot in SLOTS},
        **{name: TensorInfo(dtype, ()) for name, dtype in counters.items()},
        **weights,
    }


def require_finite(trainer: TrainingSession, path: FilePath) -> None:
    """No step makes such a weight, but an assignment can."""
    for name in trainer.trainable:
        if not np.isfinite(trainer._engine.store[name]).all():
            raise InputError(f'the weight "{name}" {NOT_FINITE}, so {path} was not written')


def _described(optimizer: Optimizer) -> str:
    """Its schedules, in words that are the same in another process."""
    return ", ".join(
        repr(rate) if isinstance(rate, ConstantSchedule) else f"a function from {float(rate(0))}"
        for rate in optimizer.schedules
    )


def save_state(trainer: TrainingSession, path: FilePath) -> None:
    with trainer._engine.exclusive():
        trainer._notice_changes()
        require_finite(trainer, path)
        store, possible = trainer._engine.store, _possible_state(trainer)
        tensors = {x: store[x].reshape(info.shape) for x, info in possible.items() if x in store}
        optimizer, learned = trainer.optimizer, sorted(trainer._learned)
        contents = tensors, trainer._history, learned, _described(optimizer)
        write_checkpoint(path, Checkpoint(trainer._structure, optimizer.STATE, *contents))
        trainer._last_written = file_version(path)


def file_version(path: FilePath) -> tuple[int, ...]:
    status = os.lstat(path)
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


def load_state(trainer: TrainingSession, path: FilePath, *, is_resuming: bool) -> None:
    """Rank 0 reads the file. Nothing changes until all of it has been checked."""
    ranks, store, possible = trainer._ranks, trainer._engine.store, _possible_state(trainer)
    with trainer._engine.exclusive(), ranks.together():
        trainer._notice_changes()
        tensors: dict[str, np.ndarray] = {}

        def read() -> tuple[Checkpoint, list[str]]:
            checkpoint = read_checkpoint(path)
            if checkpoint.learned is None and checkpoint.model == trainer._structure:
                _upgrade(trainer, checkpoint)
            if fault := _mismatch(trainer, checkpoint, possible):
                raise ModelError(f"{path} is a checkpoint of {fault}")
            if is_resuming:
                _require_same_base(trainer, checkpoint, path)
            tensors.update(checkpoint.tensors)
            tensors[SCHEDULE_START] = _schedule_start(trainer, checkpoint, is_resuming)
            return dataclasses.replace(checkpoint, tensors={}), list(tensors)

        checkpoint, names = ranks.from_first(read)
        if ranks.rank:
            tensors.update({name: allocate(possible[name], f'"{name}"') for name in names})
        ranks.broadcast(tensors.values())
        tensors[SEED] = ranks.seed(tensors[SEED], trainer._options.replicas)
        if trainer._options.loss_scale == "auto":
            tensors.setdefault(scaling.SCALE, np.array(scaling.INITIAL, FLOAT32))
        else:
            tensors.pop(scaling.STREAK, None)
        store.discard(lambda name: name in possible and name not in trainer._network.initializers)
        while tensors:
            _adopt(trainer, *tensors.popitem())
        trainer._review_ties()
        trainer._history, trainer._last_written = checkpoint.history, None
        trainer._learned.update(checkpoint.learned or ())


def _upgrade(trainer: TrainingSession, checkpoint: Checkpoint) -> None:
    """Version 1 has the file's initializers, and not the weights that were recovered from it."""
    parameters, tensors = trainer._parameters, checkpoint.tensors
    arrays = parameters.network.initializers
    origins = {tie.source: (copy, tie) for copy, tie in parameters.ties.items() if tie.rows}
    origins |= {name: (origin, None) for name, origin in parameters.split_from.items()}
    for name in [name for name in parameters.aliases if name not in tensors]:
        origin, tie = origins.get(name, ("", None))
        if origin not in tensors:
            tensors[name] = parameters.network.read(name)
            continue
        for prefix in (x for x in ("", *SLOTS) if x + origin in tensors):
            value = tensors[prefix + origin]
            tensors[prefix + name] = tie.source_of(value, arrays[name].shape) if tie else value
    tensors[SCHEDULE_START] = np.zeros((), INT64)
    # Plain SGD leaves no state, so all that is known not to be trained is what is frozen now.
    has_state = {name for name in parameters.aliases for slot in SLOTS if slot + name in tensors}
    frozen = parameters.trained.difference(trainer._chosen, has_state)
    checkpoint.learned = [name for name in parameters.aliases if name not in frozen]


def _mismatch(
    trainer: TrainingSession, checkpoint: Checkpoint, possible: dict[str, TensorInfo]
) -> str | None:
    for name in [*trainer._parameters.aliases, SEED, UPDATES]:
        if name not in checkpoint.tensors:
            return f'another model: it lacks "{name}"'
    for name, info in infos_of(checkpoint.tensors).items():
        if name not in possible:
            return f'another model: this one has no "{name}"'
        if info != possible[name]:
            return f'another model: its "{name}" is {info}, and here that is {possible[name]}'
    if checkpoint.model != trainer._structure:
        return "another model: the weights fit, but the nodes differ"
    if checkpoint.optimizer != trainer.optimizer.STATE:
        return f"another optimizer: {checkpoint.optimizer}, not {type(trainer.optimizer).__name__}"
    return None


def _require_same_base(trainer: TrainingSession, checkpoint: Checkpoint, path: FilePath) -> None:
    """Whether the old values or the new ones are wanted, only the user knows."""
    store, learned = trainer._engine.store, set(checkpoint.learned or ())
    frozen = (name for name in trainer._parameters.aliases if name not in learned)
    if replaced := [x for x in frozen if not _is_same(store[x], checkpoint.tensors[x])]:
        raise ModelError(
            f"{path} is of a run with other values for the frozen {quoted(replaced)}: give this "
            "run a checkpoint of its own, or go back to the old values with load_checkpoint"
        )


def _schedule_start(
    trainer: TrainingSession, checkpoint: Checkpoint, is_resuming: bool
) -> np.ndarray:
    """Another schedule begins anew, but one that a run is resumed with stands in for the old."""
    stored, updates = checkpoint.tensors[SCHEDULE_START], checkpoint.tensors[UPDATES]
    if checkpoint.schedule in (None, _described(trainer.optimizer)):
        return stored
    if not is_resuming:
        return updates.copy()
    own = trainer._engine.store[SCHEDULE_START]
    return own.copy() if 0 < own <= updates else stored


def _is_same(first: np.ndarray, second: np.ndarray) -> bool:
    return np.array_equal(bytes_of(first), bytes_of(second))


def _adopt(trainer: TrainingSession, name: str, value: np.ndarray) -> None:
    store = trainer._engine.store
    if name not in trainer._network.initializers:
        store[name] = value
    elif not _is_same(store[name], value):
        # A weight that stays as it is must not change how the model is compiled.
        trainer._write_weight(name, value)


def copy_from_first_rank(trainer: TrainingSession, names: Iterable[str]) -> None:
    ranks, store = trainer._ranks, trainer._engine.store
    if ranks.size == 1:
        return
    with trainer._engine.exclusive(), ranks.together():
        infos = infos_of({name: store[name] for name in names})
        ranks.require_same((trainer._structure, infos), "the model")
        for name in infos:
            ranks.broadcast([value := store[name].copy()])
            _adopt(trainer, name, value)
