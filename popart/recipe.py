"""One micro-batch and one update of a session, written over `Tensor`."""

from collections.abc import Mapping, Sequence
from itertools import count

from benday.dialects import functions as f
from benday.dialects import graph, step
from benday.dialects.tensor import Tensor, full
from benday.frontend.importer import Importer
from benday.support.dtypes import FLOAT16, FLOAT32, UINT64, DType, TensorInfo
from benday.support.executable import SEED

from . import update_rules
from .errors import popart_exception
from .ledger import Ledger
from .loss_scaling import AutomaticScaling
from .optimizers import ClipNormSettings
from .prefixes import GRADIENT, RESTORED
from .rounding import round_stochastically
from .scalars import loss_scale
from .stashes import Stash
from .survey import Survey
from .weight_update import WeightUpdate

ROUNDING_COUNT = "randomSeedModifier___"
"""How many updates this run has made. With the seed, it decides how the next one rounds."""


def wanted_gradients(survey: Survey, tracked: Sequence[str]) -> list[str]:
    wanted = [*survey.trained, *survey.sources, *tracked, *survey.printed_gradients()]
    return list(dict.fromkeys(wanted))


class Recipe:
    def __init__(
        self,
        survey: Survey,
        tracked: Sequence[str],
        stashes: Mapping[str, Stash],
        *,
        backward: bool,
    ) -> None:
        self.survey, self.config, self.tracked = survey, survey.config, tracked
        self.stashes, self.backward = stashes, backward
        is_wide = any(info.dtype.itemsize == 8 for info in survey.model.inputs.values())
        narrows = self.config.options.enableSupportedDataTypeCasting and not is_wide
        self.ledger = Ledger(self.config, narrows=narrows)
        is_automatic = self.config.options.automaticLossScalingSettings.enabled
        self.scaling = AutomaticScaling(self.ledger) if is_automatic else None
        self._draws = count()

    def reads(self, network: object) -> set[str]:
        return set(self.survey.roots)

    def build(self, importer: Importer) -> None:
        survey, ledger = self.survey, self.ledger
        for name, info in survey.infos.items():
            ledger.declare(name, info)
        tensors = dict(zip(survey.roots, importer.load(survey.roots), strict=True))
        for op in list(importer.module.ops):
            if isinstance(op, graph.AssignOp) and ledger.sees_update(op.id.data):
                ledger.offer(op.id.data, Tensor(op.input))
        for name in (x for x in tensors if not self.backward or x not in survey.trained):
            ledger.offer(name, tensors[name])
        for name in filter(tensors.__contains__, self.config.anchored_restores):
            ledger.offer(RESTORED + name, tensors[name])
        for name, stash in self.stashes.items():
            ledger.offer(stash.name, stash.written(tensors[name]))
        if self.backward:
            self._train(importer)
        # What the update has not sampled is sampled before it.
        for name in self.config.flow.anchors():
            if name in tensors:
                ledger.offer(name, tensors[name])
        for name, scalar in ledger.scalars.items():
            if not scalar.number.is_constant:
                ledger.offer(name, ledger.scalar(scalar))
        for name in ledger.state:
            ledger.offer(name, step.variable(name, self._state_info(name)))

    def _state_info(self, name: str) -> TensorInfo:
        initial = self.ledger.state[name]
        is_grouped = self.ledger.owners.get(name) in self.survey.model.grouped
        return TensorInfo(initial.dtype, initial.shape[is_grouped:])

    def _train(self, importer: Importer) -> None:
        survey, ledger = self.survey, self.ledger
        gradients = self._gradients(importer)
        tracked = [gradients[name] for name in self.tracked]
        statistics = self.scaling.observe(tracked) if self.scaling else None
        updates = [
            WeightUpdate(name, weight, survey.model, ledger, self.scaling, self._narrow)
            for name, weight in zip(survey.trained, importer.load(survey.trained), strict=True)
        ]
        rules = {u.name: update_rules.begin(u, gradients[u.name]) for u in updates}
        with step.updating():
            new = self._update(updates, rules)
            if self.scaling and statistics is not None:
                new |= self.scaling.adjusted(statistics)
            for name in filter(ledger.sees_update, new):
                ledger.offer(name, new[name])
            if self.config.rounds_stochastically:
                new[ROUNDING_COUNT] = step.variable(ROUNDING_COUNT, TensorInfo(UINT64, ())) + 1
            for name, value in new.items():
                step.assign(name, value)

    def _gradients(self, importer: Importer) -> dict[str, Tensor]:
        survey, ledger, config = self.survey, self.ledger, self.config
        assert config.loss is not None and config.optimizer is not None
        (loss,) = importer.load([config.loss])
        scale = ledger.scalar(loss_scale(config.optimizer, loss.dtype, config))
        if self.scaling:
            scale = scale * self.scaling.factor()
            ledger.offer("finalLossScale", scale)
        for name in survey.differentiated:
            ledger.declare(GRADIENT + name, survey.infos[name])
        gradients: dict[str, Tensor] = {}
        if names := wanted_gradients(survey, self.tracked):
            start = _before_rounding(loss) if scale.dtype != loss.dtype else loss
            inputs, seed = importer.load(names), scale.cast(start.dtype).broadcast(start.shape)
            gradients = dict(zip(names, f.gradients(start, inputs, seed), strict=True))
        gradients[config.loss] = scale.cast(loss.dtype).broadcast(loss.shape)
        asked = config.anchored_gradients
        exits = {name: gradients[name] for name in (config.loss, *survey.integers.exits(asked))}
        integers = survey.integers.gradients(importer, asked, exits)
        for name in filter(survey.infos.__contains__, asked):
            info = survey.infos[name]
            if name in survey.reached:
                ledger.offer(GRADIENT + name, gradients[name].cast(info.dtype))
            elif name in integers:
                ledger.offer(GRADIENT + name, integers[name].cast(info.dtype))
            elif name in survey.vanishing:
                ledger.offer(GRADIENT + name, full(info.shape, 0, info.dtype))
        return gradients

    def _update(
        self, updates: Sequence[WeightUpdate], rules: Mapping[str, update_rules.Rule]
    ) -> dict[str, Tensor]:
        optimizer = self.config.optimizer
        assert optimizer is not None
        halves: dict[str, update_rules.Halves] = {}
        for name, rule in rules.items():
            with step.labelled(name, optimizer._FAMILY):
                halves[name] = rule()
        clipped = self._clip({name: x for name, (x, _) in halves.items()}, optimizer._clipping)
        for u in updates:
            with step.labelled(u.name, optimizer._FAMILY):
                u.keep(u.name, halves[u.name][1](clipped[u.name]))
                u.show("UpdatedVar", u.new[u.name])
        return {name: value for u in updates for name, value in u.new.items()}

    def _clip(self, values: dict[str, Tensor], groups: list[ClipNormSettings]) -> dict[str, Tensor]:
        if len(groups) > 1 and any(group.allWeights for group in groups):
            raise popart_exception(
                "Multiple clip groups specified, but one has the mode 'ClipAllWeights'. "
                "That must be the only group"
            )
        for number, group in enumerate(groups):
            names = list(values) if group.allWeights else group.weightIds
            for name in (name for name in names if name not in values):
                raise popart_exception(f"Could not find a varupdate op for tensor {name}")
            if not names:
                continue
            with step.labelled(label := f"GlobalNorm___{number}", "Clip"):
                squares = [(values[x] * values[x]).sum().cast(FLOAT32) for x in names]
                self.ledger.offer_from_update(label, norm := f.sqrt(f.stack(squares).sum()))
                factor = group.maxNorm / f.maximum(norm, group.maxNorm)
                values |= {x: values[x] * factor.cast(values[x].dtype) for x in names}
        return values

    def _narrow(self, x: Tensor, dtype: DType) -> Tensor:
        """Replicas share the draws of stochastic rounding, so that their weights stay equal."""
        if not self.config.rounds_stochastically or (x.dtype, dtype) != (FLOAT32, FLOAT16):
            return x.cast(dtype)
        seed, done = (step.variable(x, TensorInfo(UINT64, ())) for x in (SEED, ROUNDING_COUNT))
        return round_stochastically(x, f.mix(f.mix(~seed, done), next(self._draws)))


def _before_rounding(loss: Tensor) -> Tensor:
    """The float32 that a half loss was rounded from, whose gradient may be too large for a half."""
    owner = loss.value.owner
    while isinstance(owner, graph.WatchOp):
        owner = owner.input.owner
    wide = Tensor(owner.inputs[0]) if isinstance(owner, graph.CastOp) else loss
    return wide if wide.dtype == FLOAT32 else loss
