"""`TrainingSession`: a model, a loss and an optimizer, compiled into one native step."""

from __future__ import annotations

import os
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..frontend.saving import save_model
from ..runtime.program import Program
from ..support.dtypes import FLOAT32, INT64
from ..support.errors import BendayError, InputError
from ..support.executable import Executable
from ..support.signature import Port
from . import scaling
from .batches import cut_batch, joined
from .feeds import Feeds, unknown_name
from .jobs import Evaluation, dependencies
from .losses import Loss
from .optimizers import AdamW, Optimizer, scalar_name
from .options import Options
from .session import Session, infos_of
from .trainable import Patterns, choose_trainable, float_weights
from .training_job import CLIP, GRADIENT, LOSS, UPDATES, Cut, Group, Training
from .weights import Weights

if TYPE_CHECKING:
    from ..frontend.network import ModelSource
    from .model import Model

_STATE_PREFIXES = ("Accl___", "Accl1___", "Accl2___", "Accl3___")


class TrainingSession(Session):
    def __init__(
        self,
        model: ModelSource | Model,
        loss: Loss | str,
        optimizer: Optimizer | None = None,
        *,
        trainable: Sequence[str] | None = None,
        frozen: Sequence[str] | None = None,
        unbatched: Sequence[str] = (),
        options: Options | None = None,
    ) -> None:
        """`loss` is a built-in loss, or the name of a scalar in the model. `trainable` and `frozen`
        are glob patterns. Inputs in `unbatched` go whole to every micro-batch."""
        super().__init__(model, options)
        network, store = self._network, self._engine.store
        if not isinstance(loss, Loss | str):
            raise InputError(f"loss must be a built-in loss or the name of a tensor, not {loss!r}")
        self._loss, roots = loss, [loss if isinstance(loss, str) else loss.prediction]
        if isinstance(loss, Loss) and network.has_tensor(loss.labels):
            roots.append(loss.labels)
        elif isinstance(loss, Loss):
            labels = {loss.labels: Port(loss.labels, loss.LABEL_TYPE, None)}
            self._feeds = Feeds(network.inputs | labels, network.initializers)
        dependencies(network, roots)
        self._require_scalar_loss()
        self._unbatched = {*([unbatched] if isinstance(unbatched, str) else unbatched)}
        for name in self._unbatched - set(self._feeds.ports):
            raise InputError(unknown_name("input", name, self._feeds.ports))
        self._unbatched |= set(network.initializers)
        self._trainable = choose_trainable(network, store, roots, trainable, frozen)
        self._variables = frozenset(self._trainable)
        self._baked: set[str] = set()
        self._patterns = Patterns(network)
        self._optimizer: Optimizer | None = None
        self.optimizer = optimizer or AdamW()
        if self._options.loss_scale == "auto":
            store[scaling.SCALE] = np.array(scaling.INITIAL, FLOAT32)

    def _require_scalar_loss(self) -> None:
        """As far as the model's declarations tell, before any shape is known."""
        port = self._network.outputs.get(self._loss) if isinstance(self._loss, str) else None
        if port and any(isinstance(size, int) and size != 1 for size in port.shape or ()):
            raise InputError(f'the loss "{port.name}" is {port}, but must be a float scalar')

    @property
    def trainable(self) -> list[str]:
        """The names of the weights that are trained."""
        return list(self._trainable)

    @property
    def weights(self) -> Weights:
        return Weights(float_weights(self._network), self._read_weight, self._write_weight)

    @property
    def optimizer(self) -> Optimizer:
        """Assign another to change the hyperparameters. One of the same kind keeps the state."""
        assert self._optimizer is not None
        return self._optimizer

    @optimizer.setter
    def optimizer(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            raise InputError(f"optimizer must be one of Benday's optimizers, not {optimizer!r}")
        matches = [self._patterns.matching(pattern, "overrides") for pattern in optimizer.overrides]
        members: dict[tuple[int, ...], list[str]] = {}
        for name in self._trainable:
            members.setdefault(
                tuple(i for i, found in enumerate(matches) if name in found), []
            ).append(name)
        overrides = list(optimizer.overrides.values())
        merged = lambda numbers: {
            key: value for i in numbers for key, value in overrides[i].items()
        }
        groups = tuple(
            Group(optimizer.overridden(merged(key)), tuple(names)) for key, names in members.items()
        )
        with self._engine.exclusive():
            store = self._engine.store
            if self._optimizer is None or self._optimizer.STATE != optimizer.STATE:
                store.discard(
                    lambda x: x.startswith(_STATE_PREFIXES) and x not in self._network.initializers
                )
                store[UPDATES] = np.zeros((), INT64)
            self._optimizer, self._groups = optimizer, groups
            self._settings = dict(vars(optimizer))
            self._variant = repr(
                ([(g.optimizer.variant, g.names) for g in groups], optimizer.max_grad_norm is None)
            )

    def step(self, feed: Mapping[str, Any], *, fetch: Iterable[str] = ()) -> dict[str, np.ndarray]:
        """Make one update from a whole batch. Returns "loss", and the tensors named in `fetch`."""
        arrays = self._feeds.convert(feed)
        return self._step(arrays, self._cut(arrays), self._names(fetch) if fetch else ())

    def _step(
        self, arrays: dict[str, np.ndarray], cut: Cut, fetch: tuple[str, ...]
    ) -> dict[str, np.ndarray]:
        fetch = tuple(name for name in dict.fromkeys(fetch) if name != "loss")
        with self._engine.exclusive():
            if vars(self.optimizer) != self._settings:
                self.optimizer = self.optimizer  # One of its fields was changed in place.
            program = self._program(arrays, cut, fetch, self._groups)
            self._write_scalars(program)
            results = self._engine.execute(program, arrays)
            self._require_progress()
        return {"loss": results[LOSS], **{name: joined(name, results, cut) for name in fetch}}

    def gradients(self, feed: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """The gradient of the loss for each trained weight. Nothing changes."""
        arrays = self._feeds.convert(feed)
        results = self._engine.execute(self._program(arrays, self._cut(arrays), (), None), arrays)
        zeros = lambda name: np.zeros_like(self._engine.store[name])
        return {
            x: results[GRADIENT + x] if GRADIENT + x in results else zeros(x)
            for x in self._trainable
        }

    def run(
        self, output_names: Iterable[str] | None, input_feed: Mapping[str, Any]
    ) -> list[np.ndarray]:
        """Run the model with the current weights, and Dropout and BatchNormalization in inference mode."""
        return self._evaluate(output_names, input_feed)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write an inference model with the current weights, without labels, loss or unused nodes."""
        with self._engine.exclusive():
            store = self._engine.store
            weights = {name: store[name] for name in float_weights(self._network)}
            save_model(self._network, path, weights, self._inference_outputs())

    def _inference_outputs(self) -> list[str]:
        """The model's outputs, less any that need the labels or are the loss."""
        network = self._network
        training_only = self._loss if isinstance(self._loss, str) else self._loss.labels
        is_input = (
            isinstance(self._loss, Loss)
            and training_only in network.needed([self._loss.prediction])[1]
        )
        kept = [x for x in self._outputs if is_input or training_only not in network.needed([x])[1]]
        return kept or (
            list(self._outputs) if isinstance(self._loss, str) else [self._loss.prediction]
        )

    def _cut(self, arrays: Mapping[str, np.ndarray]) -> Cut:
        return cut_batch(infos_of(arrays), self._feeds.ports, self._unbatched, self._options)

    def _job(self, cut: Cut, fetch: tuple[str, ...], groups: tuple[Group, ...] | None) -> Training:
        clips = self.optimizer.max_grad_norm is not None
        return Training(
            self._loss, self._trainable, self._variables, self._options, cut, fetch, groups, clips
        )

    def _program(
        self,
        arrays: dict[str, np.ndarray],
        cut: Cut,
        fetch: tuple[str, ...],
        groups: tuple[Group, ...] | None,
    ) -> Program:
        inputs = infos_of(arrays)
        key: Hashable = (groups is not None and self._variant, cut, fetch, *inputs.items())
        compile = lambda answers: self._compiler(
            self._job(cut, fetch, groups), cut.micro_batch(inputs)
        )(answers)
        return self._engine.specialise(key, compile, arrays)

    def _write_scalars(self, program: Program) -> None:
        updates = int(self._engine.store[UPDATES])
        values = {CLIP: self.optimizer.max_grad_norm}
        for number, group in enumerate(self._groups):
            values |= {
                scalar_name(name, number): x for name, x in group.optimizer.values(updates).items()
            }
        for name, array in program.scalars.items():
            array[...] = values[name]

    def _require_progress(self) -> None:
        store = self._engine.store
        if scaling.STREAK in store and store[scaling.STREAK] <= -scaling.HOPELESS:
            raise BendayError(
                f"the gradients of the last {-store[scaling.STREAK]} steps were not finite, even with a loss "
                f"scale of {store[scaling.SCALE]:g}, so no update was made: check the data and the learning rate"
            )

    def _evaluation(self, names: tuple[str, ...]) -> Evaluation:
        return Evaluation(names, self._options, evaluating=True, variables=self._variables)

    def _compiled(self, executable: Executable) -> Executable:
        self._baked |= executable.baked
        return executable

    def _read_weight(self, name: str) -> np.ndarray:
        with self._engine.exclusive():
            return self._engine.store[name].copy()

    def _write_weight(self, name: str, value: np.ndarray) -> None:
        with self._engine.exclusive():
            self._engine.store[name] = value
            self._variables |= {name}
            if name in self._baked:
                self._baked.remove(name)
                self._engine.forget_programs()
