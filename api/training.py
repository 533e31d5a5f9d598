"""`TrainingSession`: a model, a loss and an optimizer, compiled into one native step."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import numpy as np

from ..frontend.parameters import recover_parameters
from ..frontend.saving import save_model
from ..runtime.engine import Compile
from ..runtime.program import Program
from ..support.dtypes import BOOL, FLOAT32, HALVES, INT64
from ..support.errors import BendayError, InputError
from ..support.executable import IS_REAL, SEED, Executable
from ..support.files import FilePath
from ..support.signature import Port
from . import scaling
from .batches import cut_batch, joined
from .checkpoints import structure
from .datasets import Data, Dataset
from .distributed import Ranks
from .feeds import Feeds, unknown_name
from .fitting import Fit, evaluate
from .fitting_jobs import Fitting
from .history import History
from .inference_outputs import inference_outputs
from .jobs import Evaluation, dependencies
from .losses import Loss
from .opened import OpenedModel, ParsedModel, open_network
from .optimizers import AdamW, Optimizer, scalar_name
from .options import Options
from .session import Session, infos_of
from .stopping import exiting_on_termination
from .trainable import choose_trainable, matching
from .training_job import CLIP, GRADIENT, LOSS, UPDATES, Cut, Group, Training, loss_roots
from .training_state import (
    SCHEDULE_START,
    SLOTS,
    copy_from_first_rank,
    load_state,
    require_finite,
    save_state,
)
from .weights import Weights

if TYPE_CHECKING:
    from ..frontend.network import ModelSource
    from .model import Model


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
        store.detach()  # Whatever happens to the model's file, the work can be saved.
        if self._options.loss_scale is None:
            setting = scaling.default_setting(network, self._options.precision)
            self._options = dataclasses.replace(self._options, loss_scale=setting)
        if not isinstance(loss, Loss | str):
            raise InputError(f"loss must be a built-in loss or the name of a tensor, not {loss!r}")
        self._loss, roots = loss, loss_roots(network, loss)
        self._reads = dependencies(network, roots)
        if isinstance(loss, Loss):
            loss.require_real_labels(network)
            self._declare_inputs(loss)
        self._require_scalar_loss()
        self._unbatched = {*([unbatched] if isinstance(unbatched, str) else unbatched)}
        for name in self._unbatched - set(self._feeds.ports):
            raise InputError(unknown_name("input", name, self._feeds.ports))
        self._unbatched |= set(network.initializers)
        self._chosen = choose_trainable(self._parameters, roots, trainable, frozen)
        self._ties = dict(self._parameters.ties)
        """Those that hold. A checkpoint may bring copies that have parted."""
        self._variables = frozenset(self._chosen)
        self._learned = {*self._chosen, *self._parameters.statistics}
        """The weights whose values come from training, here or before a checkpoint."""
        self._baked: set[str] = set()
        self._optimizer: Optimizer | None = None
        self.optimizer = optimizer or AdamW()
        if self._options.loss_scale == "auto":
            store[scaling.SCALE] = np.array(scaling.INITIAL, FLOAT32)
        self._history = History()
        self._last_written: object = None
        """Tells the checkpoint that this session wrote last from another run's."""
        self._ranks = ranks = Ranks(self._options.communicator)
        ranks.attach(self._engine)
        ranks.require_same(self._trainable, "the trained weights")
        copy_from_first_rank(self, [*self._parameters.aliases, SEED])
        store[SEED] = ranks.seed(store[SEED], self._options.replicas)

    def _open(self, model: ModelSource | Model) -> OpenedModel:
        original = open_network(model)
        self._structure, self._parameters = structure(original), recover_parameters(original)
        return ParsedModel(self._parameters.network)

    def _declare_inputs(self, loss: Loss) -> None:
        """Those that the loss reads and the model lacks."""
        network = self._network
        ports, optional = dict(network.inputs), set(network.initializers)
        if not network.has_tensor(loss.labels):
            ports[loss.labels] = Port(loss.labels, loss.label_type(network), None)
            self._reads.add(loss.labels)
        if (mask := loss.padding_mask(network)) and not network.has_tensor(mask):
            ports[mask] = Port(mask, BOOL, None)
            optional.add(mask)
        self._feeds = Feeds(ports, optional)

    def _require_scalar_loss(self) -> None:
        """As far as the model's declarations tell, before any shape is known."""
        port = self._network.outputs.get(self._loss) if isinstance(self._loss, str) else None
        if port and any(isinstance(size, int) and size != 1 for size in port.shape or ()):
            raise InputError(f'the loss "{port.name}" is {port}, but must be a float scalar')

    @property
    def _trainable(self) -> tuple[str, ...]:
        return tuple(name for name in self._chosen if name not in self._ties)

    @property
    def trainable(self) -> list[str]:
        """The names of the weights that are trained. A tied matrix is listed once."""
        return list(self._trainable)

    @property
    def weights(self) -> Weights:
        return Weights(self._parameters, self._read_weight, self._assign_weight)

    @property
    def optimizer(self) -> Optimizer:
        """Assign another to change the hyperparameters. One of the same kind keeps the state."""
        assert self._optimizer is not None
        return self._optimizer

    @optimizer.setter
    def optimizer(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            raise InputError(f"optimizer must be one of Benday's optimizers, not {optimizer!r}")
        groups = self._grouped(optimizer)
        with self._engine.exclusive():
            store = self._engine.store
            if self._optimizer is None or self._optimizer.STATE != optimizer.STATE:
                store.discard(lambda x: x.startswith(SLOTS) and x not in self._network.initializers)
                store[UPDATES] = store[SCHEDULE_START] = np.zeros((), INT64)
            elif optimizer.schedules != self._schedules:
                store[SCHEDULE_START] = store[UPDATES]
            self._optimizer, self._groups, self._schedules = optimizer, groups, optimizer.schedules
            copies = {pattern: dict(values) for pattern, values in optimizer.overrides.items()}
            self._settings = vars(optimizer) | {"overrides": copies}
            self._variant = repr(
                ([(g.optimizer.variant, g.names) for g in groups], optimizer.max_grad_norm is None)
            )

    def _grouped(self, optimizer: Optimizer) -> tuple[Group, ...]:
        matches = [matching(self._parameters, x, "overrides") for x in optimizer.overrides]
        members: dict[tuple[int, ...], list[str]] = {}
        for name in self._trainable:
            members.setdefault(
                tuple(i for i, found in enumerate(matches) if name in found), []
            ).append(name)
        overrides = list(optimizer.overrides.values())
        merged = lambda numbers: {
            key: value for i in numbers for key, value in overrides[i].items()
        }
        return tuple(
            Group(optimizer.overridden(merged(key)), tuple(names)) for key, names in members.items()
        )

    def _notice_changes(self) -> None:
        if vars(self.optimizer) != self._settings:
            self.optimizer = self.optimizer  # One of its fields was changed in place.

    @property
    def _schedule_position(self) -> int:
        store = self._engine.store
        return int(store[UPDATES]) - int(store[SCHEDULE_START])

    def step(self, feed: Mapping[str, Any], *, fetch: Iterable[str] = ()) -> dict[str, np.ndarray]:
        """Make one update from a whole batch. Returns "loss", and the tensors named in `fetch`."""
        with self._ranks.together():
            arrays = self._feeds.convert(feed)
            return self._step(arrays, self._cut(arrays), self._names(fetch) if fetch else ())

    def _step(
        self,
        arrays: dict[str, np.ndarray],
        cut: Cut,
        fetch: tuple[str, ...],
        check_numerics: bool = False,
    ) -> dict[str, np.ndarray]:
        fetch = tuple(name for name in dict.fromkeys(fetch) if name != "loss")

        def choose() -> tuple[Hashable, Compile]:
            self._notice_changes()
            return self._key_and_compiler(arrays, cut, fetch, self._groups, check_numerics)

        with self._engine.exclusive_program(choose, arrays) as program:
            self._write_scalars(program)
            results = self._engine.execute(program, arrays)
            self._require_progress()
        return {"loss": results[LOSS], **{name: joined(name, results, cut) for name in fetch}}

    def gradients(self, feed: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """The gradient of the loss for each trained weight. Nothing changes."""
        with self._ranks.together():
            arrays = self._feeds.convert(feed)
            key, compile = self._key_and_compiler(arrays, self._cut(arrays), (), None)
            results = self._engine.run(key, compile, arrays)
            if self._options.loss_scale == "auto" and scaling.overflowed(results):
                with self._engine.exclusive():
                    again = lambda: self._engine.run(key, compile, arrays)
                    results = scaling.with_smaller_scales(self._engine.store, again)
        zeros = lambda x: np.zeros(x.shape, FLOAT32 if x.dtype in HALVES else x.dtype)
        return {
            x: results[GRADIENT + x] if GRADIENT + x in results else zeros(self._engine.store[x])
            for x in self._trainable
        }

    def run(
        self, output_names: Iterable[str] | None, input_feed: Mapping[str, Any]
    ) -> list[np.ndarray]:
        """Run with the current weights, and Dropout and BatchNormalization in inference mode."""
        return self._evaluate(output_names, input_feed)

    def fit(
        self,
        data: Data,
        *,
        epochs: int = 1,
        batch_size: int | None = None,
        shuffle: bool = True,
        validation: Data | None = None,
        checkpoint: FilePath | None = None,
        checkpoint_every: int | None = None,
        resume: bool = False,
        history: FilePath | None = None,
        plot: FilePath | None = None,
        check_numerics: bool = False,
        progress: bool = True,
    ) -> list[dict[str, float]]:
        """Train on a mapping of arrays, on batches, or on a function from the epoch to batches.

        With `resume`, go on from the checkpoint if it exists, or else from where this session
        stopped, until `epochs` are done in all. Returns the metrics of each epoch.
        """
        stopping = nullcontext() if checkpoint is None else exiting_on_termination()
        with stopping, self._ranks.together():
            return Fit(
                trainer=self,
                data=Dataset(self, data, batch_size, shuffle, is_trained=True),
                validation=None if validation is None else Dataset(self, validation, batch_size),
                epochs=epochs,
                checkpoint=checkpoint,
                checkpoint_every=checkpoint_every,
                table=history,
                plot=plot,
                check_numerics=check_numerics,
                progress=progress,
            ).run(resume=resume)

    def evaluate(self, data: Data, *, batch_size: int | None = None) -> dict[str, float]:
        """The mean "loss" in inference mode and, for a classifier, the "accuracy"."""
        with self._ranks.together():
            return evaluate(self, Dataset(self, data, batch_size))

    def save(self, path: FilePath, *, outputs: Iterable[str] | None = None) -> None:
        """Write an inference model with the current weights, without labels, loss or unused nodes.

        `outputs` names the tensors that it returns, if those are not the model's own."""
        network, store = self._network, self._engine.store
        if outputs is None:
            outputs = inference_outputs(network, self._loss, self._chosen)
        if self._ranks.rank == 0:
            with self._engine.exclusive():
                require_finite(self, path)
                weights = {name: store[name] for name in network.initializers}
                save_model(network, path, weights, self._names(outputs))

    def save_checkpoint(self, path: FilePath) -> None:
        """Write the weights, optimizer state, loss scale, random state and position in the data."""
        if self._ranks.rank == 0:
            save_state(self, path)

    def load_checkpoint(self, path: FilePath) -> None:
        """Go back to a checkpoint. One that is damaged or does not fit changes nothing."""
        load_state(self, path, is_resuming=False)

    def _cut(self, arrays: Mapping[str, np.ndarray]) -> Cut:
        return cut_batch(infos_of(arrays), self._feeds.ports, self._unbatched, self._options)

    def _job(self, cut: Cut, fetch: tuple[str, ...], groups: tuple[Group, ...] | None) -> Training:
        clips = any(group.optimizer.max_grad_norm is not None for group in groups or ())
        ties = tuple((name, self._ties[name]) for name in self._chosen if name in self._ties)
        weights = self._trainable, self._variables
        return Training(self._loss, *weights, self._options, cut, fetch, groups, clips, ties)

    def _key_and_compiler(
        self,
        arrays: dict[str, np.ndarray],
        cut: Cut,
        fetch: tuple[str, ...],
        groups: tuple[Group, ...] | None,
        check_numerics: bool = False,
    ) -> tuple[Hashable, Compile]:
        inputs, variant = infos_of(arrays), groups is not None and self._variant
        key = variant, cut, fetch, check_numerics, frozenset(inputs.items())

        def compile(answers: Sequence[np.ndarray]) -> Executable:
            job, micro_batch = self._job(cut, fetch, groups), cut.micro_batch(inputs)
            if (mask := micro_batch.pop(IS_REAL, None)) or check_numerics:
                rows = mask.size if mask else 0
                job = Fitting(**vars(job), masked_rows=rows, check_numerics=check_numerics)
            return self._compiler(job, micro_batch)(answers)

        return key, compile

    def _write_scalars(self, program: Program) -> None:
        counts = int(self._engine.store[UPDATES]), self._schedule_position
        values = {CLIP: self.optimizer.max_grad_norm}
        for number, group in enumerate(self._groups):
            values |= {
                scalar_name(name, number): x for name, x in group.optimizer.values(*counts).items()
            }
        for name, array in program.scalars.items():
            array[...] = values[name]

    def _require_progress(self) -> None:
        store = self._engine.store
        if scaling.STREAK in store and store[scaling.STREAK] <= -scaling.HOPELESS:
            raise BendayError(
                f"the gradients of the last {-store[scaling.STREAK]} steps were not finite, even "
                f"with a loss scale of {store[scaling.SCALE]:g}, so no update was made: "
                "check the data and the learning rate"
            )

    def _evaluation(self, names: tuple[str, ...]) -> Evaluation:
        return Evaluation(names, self._options, evaluating=True, variables=self._variables)

    def _compiled(self, executable: Executable) -> Executable:
        self._baked |= executable.baked
        return executable

    def _read_weight(self, name: str) -> np.ndarray:
        with self._engine.exclusive():
            return self._engine.store[name].copy()

    def _assign_weight(self, name: str, value: np.ndarray) -> None:
        """The copies of a tied weight change with it."""
        with self._engine.exclusive():
            values, arrays = {name: value}, self._network.initializers
            if tie := self._ties.get(name):
                name = tie.source
                values[name] = tie.source_of(value, arrays[name].shape)
                if tie.rows and not tie.holds(values[name], value):
                    raise InputError(
                        f'these values do not repeat the rows of "{name}", as they must'
                    )
            for copy, tie in self._ties.items():
                if tie.source == name:
                    values[copy] = tie.copy_of(values[name], arrays[copy].shape)
            for name, value in values.items():
                self._write_weight(name, value)

    def _review_ties(self) -> None:
        store, possible = self._engine.store, self._parameters.ties.items()
        ties = {name: tie for name, tie in possible if tie.holds(store[tie.source], store[name])}
        if ties != self._ties:
            self._ties = ties
            self.optimizer = self.optimizer  # Its groups name the trained weights.
            self._engine.forget_programs()

    def _write_weight(self, name: str, value: np.ndarray) -> None:
        with self._engine.exclusive():
            self._engine.store[name] = value
            # A program that another thread is still compiling may have a scalar built in too.
            is_baked = name in self._baked or (name not in self._variables and not value.ndim)
            self._variables |= {name}
            if is_baked:
                self._baked.discard(name)
                self._engine.forget_programs()
