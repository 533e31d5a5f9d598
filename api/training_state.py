"""All that training changes in a session: taking it for a checkpoint, and putting it back."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from ..runtime.machine import allocate
from ..support.dtypes import FLOAT32, HALVES, INT64, UINT64, TensorInfo
from ..support.errors import ModelError
from ..support.executable import SEED
from ..support.files import FilePath
from ..support.stored import bytes_of
from . import scaling
from .checkpoints import Checkpoint, read_checkpoint, structure, write_checkpoint
from .session import infos_of
from .trainable import float_weights
from .training_job import UPDATES

if TYPE_CHECKING:
    from .training import TrainingSession

SLOTS = ("Accl___", "Accl1___", "Accl2___", "Accl3___", "Master___")
"""The prefixes of what an optimizer keeps for a weight."""


def _possible_state(trainer: TrainingSession) -> dict[str, TensorInfo]:
    """The tensors that a checkpoint of this model may have."""
    arrays = trainer._network.initializers
    weights = infos_of({name: arrays[name] for name in float_weights(trainer._network)})
    wide = lambda x: x._replace(dtype=FLOAT32) if x.dtype in HALVES else x
    counters = {SEED: UINT64, UPDATES: INT64, scaling.SCALE: FLOAT32, scaling.STREAK: INT64}
    return {
        **{slot + name: wide(info) for name, info in weights.items() for slot in SLOTS},
        **{name: TensorInfo(dtype, ()) for name, dtype in counters.items()},
        **weights,
    }


def save_state(trainer: TrainingSession, path: FilePath) -> None:
    with trainer._engine.exclusive():
        store, possible = trainer._engine.store, _possible_state(trainer)
        tensors = {x: store[x].reshape(info.shape) for x, info in possible.items() if x in store}
        model, kind = structure(trainer._network), trainer.optimizer.STATE
        write_checkpoint(path, Checkpoint(model, kind, tensors, trainer._history))


def load_state(trainer: TrainingSession, path: FilePath) -> None:
    """Rank 0 reads the file. Nothing changes until all of it has been checked."""
    ranks, store, possible = trainer._ranks, trainer._engine.store, _possible_state(trainer)
    with trainer._engine.exclusive(), ranks.together():
        tensors: dict[str, np.ndarray] = {}

        def read() -> tuple[Checkpoint, list[str]]:
            checkpoint = read_checkpoint(path)
            if fault := _mismatch(trainer, checkpoint, possible):
                raise ModelError(f"{path} is a checkpoint of {fault}")
            tensors.update(checkpoint.tensors)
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
        trainer._history = checkpoint.history


def _mismatch(
    trainer: TrainingSession, checkpoint: Checkpoint, possible: dict[str, TensorInfo]
) -> str | None:
    for name in [*float_weights(trainer._network), SEED, UPDATES]:
        if name not in checkpoint.tensors:
            return f'another model: it lacks "{name}"'
    for name, info in infos_of(checkpoint.tensors).items():
        if name not in possible:
            return f'another model: this one has no "{name}"'
        if info != possible[name]:
            return f'another model: its "{name}" is {info}, and here that is {possible[name]}'
    if checkpoint.model != structure(trainer._network):
        return "another model: the weights fit, but the nodes differ"
    if checkpoint.optimizer != trainer.optimizer.STATE:
        return f"another optimizer: {checkpoint.optimizer}, not {type(trainer.optimizer).__name__}"
    return None


def _adopt(trainer: TrainingSession, name: str, value: np.ndarray) -> None:
    store = trainer._engine.store
    if name not in trainer._network.initializers:
        store[name] = value
    elif not np.array_equal(bytes_of(store[name]), bytes_of(value)):
        # A weight that stays as it is must not change how the model is compiled.
        trainer._write_weight(name, value)


def copy_from_first_rank(trainer: TrainingSession, names: Iterable[str]) -> None:
    ranks, store = trainer._ranks, trainer._engine.store
    if ranks.size == 1:
        return
    with trainer._engine.exclusive(), ranks.together():
        infos = infos_of({name: store[name] for name in names})
        ranks.require_same((structure(trainer._network), infos), "the model")
        for name in infos:
            ranks.broadcast([value := store[name].copy()])
            _adopt(trainer, name, value)
