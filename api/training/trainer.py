"""Makes training steps: it holds the loss, the optimizer and the choice of what is trained."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ...frontend.network import ModelSource, Network, open_network
from ...frontend.parameters import recover_parameters
from ...frontend.saving import save_model
from ...runtime.program import Program
from ...support.dtypes import BOOL, FLOAT32, HALVES, INT64, TensorInfo, infos_of
from ...support.errors import InputError, ModelError, unknown_name
from ...support.executable import SEED
from ...support.files import FilePath
from ...support.plan import StepLoops
from ...support.signature import Port
from ..compile.opened_model import ParsedModel
from ..compile.spec import ProgramSpec
from ..session.feeds import Feeds
from ..session.options import Options
from ..session.runner import Runner
from . import scaling
from .batch_axis import time_major_inputs
from .batches import Arrays, Batcher, BatchSplit
from .distributed import Ranks
from .inference_outputs import inference_outputs
from .lora import Adapters, LoRA
from .losses import BY_NAME, Loss
from .numerics import NOT_FINITE
from .objective import loss_reads, loss_roots
from .optimizers import SLOTS, Optimizer, scalar_name
from .schedules import LinearSchedule, Schedule
from .step import GRADIENT, LOSS, TrainingStep
from .trainable import Patterns, choose_trainable, matching
from .update import CLIP, UPDATES, ParameterGroup, Update
from .weights import Weights

SCHEDULE_START = "ScheduleStart___"
"""How many updates had been made when the learning rate got its schedule."""


class Trainer:
    def __init__(
        self,
        model: ModelSource,
        loss: Loss | str,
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
        if isinstance(loss, str) and loss in BY_NAME and not network.has_tensor(loss):
            loss = BY_NAME[loss](next(iter(network.outputs), ""))
        self.loss = loss
        feeds = _feeds_with(loss, network)
        self.reads = loss_reads(network, loss)
        roots, is_adapted = loss_roots(network, loss), lora is not None
        self.chosen = choose_trainable(self.parameters, roots, trainable, frozen, is_adapted)
        """The weights that a step changes, the copies of tied ones included."""
        doubts = self.parameters.doubts
        self._doubt = next(
            (f'cannot train "{x}": {doubts[x]}' for x in self.chosen if x in doubts), ""
        )
        """It stops only a step, so that a checkpoint can still be opened and saved as a model."""
        default = scaling.default_setting(network, options.precision)
        self.loss_scale: scaling.Setting = options.loss_scale or default
        self.ranks = ranks = Ranks(options.communicator)
        self.batcher = _batcher(network, feeds, unbatched, options, ranks, loss)
        self.runner = runner = Runner(ParsedModel(network), options, feeds)
        self.engine, store = runner.engine, runner.engine.store
        store.detach()  # Whatever happens to the model's file, the work can be saved.
        runner.evaluate_with(self.parameters.statistics.union(self.chosen))
        self.weights = Weights(runner, self.parameters)
        self._state_kind: str | None = None
        self.set_optimizer(optimizer)
        if self.loss_scale == "auto":
            store[scaling.SCALE] = np.array(scaling.INITIAL, FLOAT32)
        ranks.attach(self.engine)
        ranks.require_same(self.trainable, "the trained weights")
        self.copy_from_first_rank([*self.weights, SEED])
        store[SEED] = ranks.seed(store[SEED], options.replicas)

    def set_optimizer(self, optimizer: Optimizer) -> None:
        """One of the same kind keeps the state, and one with the same schedule its position."""
        if not isinstance(optimizer, Optimizer):
            raise InputError(f"optimizer must be one of Benday's optimizers, not {optimizer!r}")
        with self.engine.exclusive():
            store, ties = self.engine.store, self.weights.ties
            trainable = tuple(name for name in self.chosen if name not in ties)
            groups = self._grouped(optimizer, trainable)
            if self._state_kind != optimizer.STATE:
                store.discard(lambda name: name.startswith(SLOTS) and name not in self.weights)
                store[UPDATES] = store[SCHEDULE_START] = np.zeros((), INT64)
            elif self._is_new(optimizer.schedule):
                store[SCHEDULE_START] = store[UPDATES]
            self.optimizer, self.trainable = optimizer, trainable
            self._last_spec: tuple[object, ProgramSpec] | None = None
            self.update = Update(groups, clips=optimizer.max_grad_norm is not None)
            self._ties = tuple((name, ties[name]) for name in self.chosen if name in ties)
            self._state_kind, self._schedule = optimizer.STATE, optimizer.schedule
            copies = {pattern: dict(values) for pattern, values in optimizer.overrides.items()}
            self._settings = vars(optimizer) | {"overrides": copies}

    def _is_new(self, schedule: Schedule | None) -> bool:
        """An equal schedule goes on, unless it has run to its end."""
        old = self._schedule
        has_ended = isinstance(old, LinearSchedule) and self.schedule_position >= old.steps
        return schedule is not old and (schedule != old or has_ended)

    def _grouped(self, optimizer: Optimizer, names: Sequence[str]) -> tuple[ParameterGroup, ...]:
        matches = {x: matching(self.parameters, x, "overrides") for x in optimizer.overrides}
        members: dict[tuple[str, ...], list[str]] = {}
        for name in names:
            patterns = tuple(pattern for pattern, found in matches.items() if name in found)
            members.setdefault(patterns, []).append(name)
        groups: list[ParameterGroup] = []
        for patterns, names in members.items():
            values = {key: x for each in patterns for key, x in optimizer.overrides[each].items()}
            own = optimizer.overridden(values)
            groups.append(ParameterGroup(tuple(names), type(own), own.variant, own))
        return tuple(groups)

    def notice_changes(self) -> None:
        """A field of the optimizer may have been changed in place."""
        if vars(self.optimizer) != self._settings:
            self.set_optimizer(self.optimizer)

    @property
    def schedule_position(self) -> int:
        store = self.engine.store
        return int(store[UPDATES]) - int(store[SCHEDULE_START])

    def scalars(self) -> dict[str, float]:
        """The hyperparameters of the next update."""
        counts = int(self.engine.store[UPDATES]), self.schedule_position
        values = {CLIP: self.optimizer.max_grad_norm or 0.0}
        for number, group in enumerate(self.update.groups):
            own = group.optimizer.values(*counts)
            values |= {scalar_name(name, number): x for name, x in own.items()}
        return values

    def step_spec(
        self,
        inputs: Mapping[str, TensorInfo],
        split: BatchSplit,
        fetch: tuple[str, ...] = (),
        *,
        updates: bool = True,
        check_numerics: bool = False,
    ) -> ProgramSpec:
        self.notice_changes()
        if self._doubt:
            raise ModelError(self._doubt)
        base, options = self.runner.base, self.runner.options
        # Building and hashing a spec would add several percent to a small step.
        wanted = base, dict(inputs), split, fetch, updates, check_numerics
        if (last := self._last_spec) and last[0] == wanted:
            return last[1]
        results = TrainingStep(
            *(self.loss, self.trainable, self._ties, self.loss_scale, split),
            is_distributed=options.communicator is not None,
            update=self.update if updates else None,
            fetch=fetch,
            check_numerics=check_numerics,
        )
        mode = replace(base.mode, evaluating=False, stateful=updates, replicas=split.replicas)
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
        check_numerics: bool = False,
    ) -> Arrays:
        fetch = tuple(name for name in dict.fromkeys(fetch) if name != "loss")
        spec = lambda: self.step_spec(infos_of(arrays), split, fetch, check_numerics=check_numerics)

        def call(program: Program, sizes: Mapping[str, int]) -> Arrays:
            program.set_scalars(self.scalars())
            results = self.engine.execute(program, arrays, sizes=sizes)
            scaling.require_progress(self.engine.store)
            return results

        results = self.engine.run_exclusively(spec, arrays, call)
        return {"loss": results[LOSS], **{name: split.joined(name, results) for name in fetch}}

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

    def save(self, path: FilePath, outputs: Iterable[str] | None) -> None:
        network = self.runner.network
        if outputs is None:
            outputs = inference_outputs(network, self.loss, self.chosen)
        if self.ranks.rank == 0:
            with self.engine.exclusive():
                self.require_finite(path)
                weights = {name: self.engine.store[name] for name in network.initializers}
                if self.adapters:
                    network, weights = self.adapters.merged(weights)
                save_model(network, path, weights, self.runner.names(outputs))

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


def _feeds_with(loss: Loss | str, network: Network) -> Feeds:
    """The model's inputs, and those that the loss adds. Raises if the loss cannot be one."""
    ports, optional = dict(network.inputs), set(network.initializers)
    if isinstance(loss, str):
        port = network.outputs.get(loss)
        if port and any(isinstance(size, int) and size != 1 for size in port.shape or ()):
            raise InputError(f'the loss "{loss}" is {port}, but must be a float scalar')
        return Feeds(ports, optional)
    if not isinstance(loss, Loss):
        raise InputError(f"loss must be a built-in loss or the name of a tensor, not {loss!r}")
    loss_reads(network, loss)
    loss.require_real_labels(network)
    if not network.has_tensor(loss.labels):
        ports[loss.labels] = Port(loss.labels, loss.label_type(network), None)
    if loss.sample_weight is not None and not network.has_tensor(loss.sample_weight):
        ports[loss.sample_weight] = Port(loss.sample_weight, FLOAT32, None)
    if (mask := loss.padding_mask(network)) and not network.has_tensor(mask):
        ports[mask] = Port(mask, BOOL, None)
        optional.add(mask)
    return Feeds(ports, optional)


def _batcher(
    network: Network,
    feeds: Feeds,
    unbatched: Sequence[str],
    options: Options,
    ranks: Ranks,
    loss: Loss | str,
) -> Batcher:
    whole = {*([unbatched] if isinstance(unbatched, str) else unbatched)}
    for name in whole - feeds.ports.keys():
        raise InputError(unknown_name("input", name, feeds.ports))
    norms = (node for node in network.nodes if node.op_type == "BatchNormalization")
    return Batcher(
        *(feeds.ports, whole | network.initializers.keys(), options, ranks),
        own_loss=loss if isinstance(loss, str) else None,
        takes_batch_statistics=any(len(node.output) > 1 for node in norms),
        time_major=time_major_inputs(network),
    )
