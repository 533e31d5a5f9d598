"""Makes training steps: it holds the loss, the optimizer and the choice of what is trained."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...frontend.network import ModelSource, open_network
from ...frontend.parameters import recover_parameters
from ...frontend.saving import save_model
from ...runtime.program import Program
from ...support.dtypes import FLOAT32, HALVES, INT64, TensorInfo, infos_of
from ...support.errors import NOT_FINITE, InputError, ModelError
from ...support.executable import SEED
from ...support.files import FilePath
from ...support.plan import StepLoops
from ..compile.opened_model import ParsedModel
from ..compile.spec import ProgramSpec
from ..session.decoders import PAST, TOKENS, implied_inputs, without_past
from ..session.options import Options
from ..session.runner import Runner
from . import scaling
from .batches import Arrays, BatchSplit
from .distributed import Ranks
from .function_loss import Function
from .inference_outputs import inference_outputs
from .inputs import batcher_for, feeds_with, loss_for
from .lora import Adapters, LoRA
from .losses import Loss
from .objective import loss_reads, loss_roots
from .optimizers import SLOTS, Optimizer, scalar_name
from .schedules import LinearSchedule, Position, Schedule
from .step import GRADIENT, LOSS, NORM, TrainingStep
from .trainable import Patterns, choose_trainable, frozen_norms, matching
from .update import CLIP, UPDATES, ParameterGroup, Update, UpdateCounts
from .weights import Weights

SCHEDULE_START = "ScheduleStart___"
"""How many updates had been made when the learning rate got its schedule."""
Run = tuple[int, int | None]
"""How many steps a run of `fit` has made, and how many it makes in all if that is known."""


class Trainer:
    def __init__(
        self,
        model: ModelSource,
        loss: Loss | str | Function,
        optimizer: Optimizer,
        options: Options,
        trainable: Patterns | None = None,
        frozen: Patterns | None = None,
        unbatched: Sequence[str] = (),
        lora: LoRA | None = None,
    ) -> None:
        original = open_network(model)
        self.structure, self.parameters = original.structure, recover_parameters(original)
        self.adapters = None if lora is None else Adapters(lora, self.parameters, options.seed)
        if self.adapters:
            self.parameters = self.adapters.parameters
        network = self.parameters.network
        self.loss = loss = loss_for(network, loss)
        feeds = feeds_with(loss, network)
        self.reads, self.implied = loss_reads(network, loss), implied_inputs(feeds.required)
        default = scaling.default_setting(network, options.precision)
        self.loss_scale: scaling.Setting = options.loss_scale or default
        self.ranks = ranks = Ranks(options.communicator)
        self.batcher = batcher_for(network, feeds, unbatched, options, ranks, loss)
        self.runner = runner = Runner(ParsedModel(network), options, feeds)
        self.engine, store = runner.engine, runner.engine.store
        store.detach()  # Whatever happens to the model's file, the work can be saved.
        self.ever_chosen: set[str] = set()
        self._choose(trainable, frozen, with_added=lora is not None)
        self.weights = Weights(runner, self.parameters)
        self.counts = UpdateCounts()
        self._state_kind: str | None = None
        self.set_optimizer(optimizer)
        if self.loss_scale == "auto":
            store[scaling.SCALE] = np.array(scaling.INITIAL, FLOAT32)
        ranks.attach(self.engine)
        ranks.require_same(self.trainable, "the trained weights")
        self.copy_from_first_rank([*self.weights, SEED])
        store[SEED] = ranks.seed(store[SEED], options.replicas)

    def _choose(
        self, trainable: Patterns | None, frozen: Patterns | None, with_added: bool
    ) -> None:
        parameters, roots = self.parameters, loss_roots(self.parameters.network, self.loss)
        self.chosen = choose_trainable(parameters, roots, trainable, frozen, with_added)
        """The weights that a step changes, the copies of tied ones included."""
        self.ever_chosen.update(self.chosen)
        self._frozen_norms = frozen_norms(parameters, self.chosen)
        doubted = (x for x in self.chosen if x in parameters.doubts)
        self._doubt = next((f'cannot train "{x}": {parameters.doubts[x]}' for x in doubted), "")
        """It stops only a step, so that a checkpoint can still be opened and saved as a model."""
        variables = self.runner.base.mode.variables
        self.runner.evaluate_with(variables=variables.union(parameters.statistics, self.chosen))

    def set_trainable(self, patterns: Patterns | None) -> None:
        """A weight that is frozen keeps its optimizer state, for when it is trained again."""
        with self.engine.exclusive(), self.ranks.together():
            self._choose(patterns, None, with_added=patterns is None and self.adapters is not None)
            self.set_optimizer(self.optimizer)
            self.ranks.require_same(self.trainable, "the trained weights")

    def convert(self, feed: Mapping[str, Any]) -> Arrays:
        """The arrays of a feed, with what a decoder's tokens imply if it is given no past."""
        arrays, ports = self.runner.feeds.convert(feed), self.runner.feeds.ports
        if not self.implied or TOKENS not in arrays or any(x.startswith(PAST) for x in arrays):
            return arrays
        return arrays | without_past((ports[x] for x in self.implied if x not in arrays), arrays)

    def set_optimizer(self, optimizer: Optimizer) -> None:
        """One of the same kind keeps the state, and one with the same schedule its position."""
        if not isinstance(optimizer, Optimizer):
            raise InputError(f"optimizer must be one of Benday's optimizers, not {optimizer!r}")
        with self.engine.exclusive():
            store, ties = self.engine.store, self.weights.ties
            trainable = tuple(name for name in self.chosen if name not in ties)
            is_kept = self._state_kind == optimizer.STATE
            counts = self.counts.training(trainable, int(store[UPDATES])) if is_kept else None
            counts = counts or UpdateCounts().training(trainable, 0)
            groups = self._grouped(optimizer, counts.missed)
            if not is_kept:
                store.discard(lambda name: name.startswith(SLOTS) and name not in self.weights)
                store[UPDATES] = store[SCHEDULE_START] = np.zeros((), INT64)
            elif self._is_new(optimizer.schedule):
                store[SCHEDULE_START] = store[UPDATES]
            self.optimizer, self.trainable, self.counts = optimizer, trainable, counts
            self.weights.share_frozen_ties()
            self._last_spec: tuple[object, ProgramSpec] | None = None
            self.update = Update(groups, clips=optimizer.max_grad_norm is not None)
            self._hyperparameters = self.hyperparameters()
            self._ties = tuple((name, ties[name]) for name in self.chosen if name in ties)
            self._state_kind, self._schedule = optimizer.STATE, optimizer.schedule
            copies = {pattern: dict(values) for pattern, values in optimizer.overrides.items()}
            self._settings = vars(optimizer) | {"overrides": copies}

    def _is_new(self, schedule: Schedule | None) -> bool:
        """An equal schedule goes on, unless it has run to its end."""
        old = self._schedule
        steps = old.steps if isinstance(old, LinearSchedule) else None
        has_ended = steps is not None and self.schedule_position >= steps
        return schedule is not old and (schedule != old or has_ended)

    def _grouped(self, optimizer: Optimizer, missed: dict[str, int]) -> tuple[ParameterGroup, ...]:
        matches = {x: matching(self.parameters, x, "overrides") for x in optimizer.overrides}
        members: dict[tuple[tuple[str, ...], int], list[str]] = {}
        for name, count in missed.items():
            patterns = tuple(pattern for pattern, found in matches.items() if name in found)
            members.setdefault((patterns, count), []).append(name)
        groups: list[ParameterGroup] = []
        for (patterns, _), names in members.items():
            values = {key: x for each in patterns for key, x in optimizer.overrides[each].items()}
            own = optimizer.overridden(values)
            groups.append(ParameterGroup(tuple(names), type(own), own.variant, own))
        return tuple(groups)

    def notice_changes(self) -> None:
        """A field of the optimizer may have been changed in place."""
        if vars(self.optimizer) != self._settings:
            self.set_optimizer(self.optimizer)

    @property
    def updates(self) -> int:
        self.engine.require_open()
        return int(self.engine.store[UPDATES])

    @property
    def schedule_position(self) -> int:
        return self.updates - int(self.engine.store[SCHEDULE_START])

    def hyperparameters(self) -> dict[str, float]:
        """The operands of a step, but for the rates."""
        values = {CLIP: self.optimizer.max_grad_norm or 0.0}
        for number, group in enumerate(self.update.groups):
            own = group.optimizer.hyperparameters | {"missed": self.counts.missed[group.names[0]]}
            values |= {scalar_name(name, number): x for name, x in own.items()}
        return values

    def scalars(self, run: Run = (0, None)) -> dict[str, float]:
        """All the operands of the next update."""
        position, groups = Position(self.schedule_position, *run), enumerate(self.update.groups)
        return self._hyperparameters | {
            scalar_name("lr", number): group.optimizer.rate(position) for number, group in groups
        }

    def step_spec(
        self,
        inputs: Mapping[str, TensorInfo],
        split: BatchSplit,
        fetch: tuple[str, ...] = (),
        *,
        updates: bool = True,
        check_numerics: bool = False,
        reports_norm: bool = False,
        is_atomic: bool = False,
    ) -> ProgramSpec:
        self.notice_changes()
        if self._doubt:
            raise ModelError(self._doubt)
        base, options = self.runner.base, self.runner.options
        # Building and hashing a spec would add several percent to a small step.
        wanted = base, dict(inputs), split, fetch, updates, check_numerics, reports_norm, is_atomic
        if (last := self._last_spec) and last[0] == wanted:
            return last[1]
        results = TrainingStep(
            *(self.loss, self.trainable, self._ties, self.loss_scale, split),
            is_distributed=options.communicator is not None,
            update=replace(self.update, is_atomic=is_atomic) if updates else None,
            fetch=fetch,
            check_numerics=check_numerics,
            reports_norm=reports_norm,
        )
        mode = replace(base.mode, evaluating=False, stateful=updates, replicas=split.replicas)
        mode = replace(mode, frozen_norms=self._frozen_norms)
        loops = StepLoops(
            1, split.accumulation, split.replicas, unbatched=split.unbatched, dry=not updates
        )
        recompute = "segments" if options.recompute else "marked"
        plan = replace(base.plan, loops=loops, stages=options.stages, recompute=recompute)
        general = self.runner.feeds.general(split.micro_batch(inputs))
        spec = replace(base, inputs=general, results=results, mode=mode, plan=plan)
        self._last_spec = wanted, spec
        return spec

    def step(
        self,
        arrays: Arrays,
        split: BatchSplit,
        fetch: tuple[str, ...] = (),
        run: Run = (0, None),
        **checks: bool,
    ) -> Arrays:
        """`checks` are `check_numerics` and `reports_norm`."""
        fetch = tuple(name for name in dict.fromkeys(fetch) if name != "loss")
        spec = lambda: self.step_spec(infos_of(arrays), split, fetch, **checks)

        def call(program: Program, sizes: Mapping[str, int]) -> Arrays:
            program.set_scalars(self.scalars(run))
            results = self.engine.execute(program, arrays, sizes=sizes)
            scaling.require_progress(self.engine.store)
            return results

        results = self.engine.run_exclusively(spec, arrays, call)
        outcome = {"loss": results[LOSS], **{name: split.joined(name, results) for name in fetch}}
        return outcome | {NORM: results[NORM]} if NORM in results else outcome

    def gradients(self, arrays: Arrays) -> Arrays:
        spec = self.step_spec(infos_of(arrays), self.batcher.split(arrays), updates=False)
        results, store = self.engine.run(spec, arrays), self.engine.store
        if self.loss_scale == "auto" and scaling.overflowed(results):
            with self.engine.exclusive():
                results = scaling.with_smaller_scales(store, lambda: self.engine.run(spec, arrays))
        zeros = lambda x: np.zeros(x.shape, FLOAT32 if x.dtype in HALVES else x.dtype)
        return {
            name: results[GRADIENT + name] if GRADIENT + name in results else zeros(store[name])
            for name in self.trainable
        }

    def require_finite(self, path: FilePath) -> None:
        """No step makes such a weight, but an assignment can."""
        for name in self.trainable:
            if not np.isfinite(self.engine.store[name]).all():
                raise InputError(f'the weight "{name}" {NOT_FINITE}, so {path} was not written')

    def save(
        self, path: FilePath, outputs: Iterable[str] | None, metadata: Mapping[str, str]
    ) -> None:
        network = self.runner.network
        if outputs is None:
            outputs = inference_outputs(network, self.loss, self.chosen)
        if self.ranks.rank == 0:
            with self.engine.exclusive():
                self.require_finite(path)
                weights = {name: self.engine.store[name] for name in network.initializers}
                if self.adapters:
                    network, weights = self.adapters.merged(weights)
                save_model(network, path, weights, self.runner.names(outputs), metadata)

    def copy_from_first_rank(self, names: Iterable[str]) -> None:
        ranks, store = self.ranks, self.engine.store
        if ranks.size == 1:
            return
        with self.engine.exclusive(), ranks.together():
            infos = infos_of({name: store[name] for name in names})
            ranks.require_same((self.structure, infos), "the model")
            for name in infos:
                ranks.broadcast([value := store[name].copy()])
                self.weights.overwrite(name, value)
