"""One micro-batch and one update of a session, written over `Tensor`."""

from collections.abc import Mapping, Sequence
from itertools import count

from benday.dialects import functions as f
from benday.dialects import graph, step
from benday.dialects.tensor import Tensor, full
from benday.frontend.graphcore.rounding import round_stochastically
from benday.frontend.importer import Importer
from benday.support.dtypes import FLOAT16, FLOAT32, UINT64, DType, TensorInfo
from benday.support.executable import SEED

from ..config.optimizers import ClipNormSettings
from ..config.prefixes import GRADIENT, RESTORED
from ..errors import popart_exception
from ..update import update_rules
from ..update.loss_scaling import AutomaticScaling
from ..update.scalars import loss_scale
from ..update.tensor_table import TensorTable
from ..update.weight_update import WeightUpdate
from .analysis import ModelAnalysis
from .stashes import Stash

ROUNDING_COUNT = "randomSeedModifier___"
"""How many updates this run has made. With the seed, it decides how the next one rounds."""


def wanted_gradients(analysis: ModelAnalysis, tracked: Sequence[str]) -> list[str]:
    wanted = [*analysis.trained, *analysis.sources, *tracked, *analysis.printed_gradients()]
    return list(dict.fromkeys(wanted))


class Recipe:
    def __init__(
        self,
        analysis: ModelAnalysis,
        tracked: Sequence[str],
        stashes: Mapping[str, Stash],
        *,
        backward: bool,
    ) -> None:
        self.analysis, self.config, self.tracked = analysis, analysis.config, tracked
        self.stashes, self.backward = stashes, backward
        is_wide = any(info.dtype.itemsize == 8 for info in analysis.model.inputs.values())
        narrows = self.config.options.enableSupportedDataTypeCasting and not is_wide
        self.table = TensorTable(self.config, narrows=narrows)
        is_automatic = self.config.options.automaticLossScalingSettings.enabled
        self.scaling = AutomaticScaling(self.table) if is_automatic else None
        self._draws = count()

    def reads(self, network: object) -> set[str]:
        return set(self.analysis.roots)

    def build(self, importer: Importer) -> None:
        analysis, table = self.analysis, self.table
        for name, info in analysis.infos.items():
            table.declare(name, info)
        tensors = dict(zip(analysis.roots, importer.load(analysis.roots), strict=True))
        for op in list(importer.module.ops):
            if isinstance(op, graph.AssignOp) and table.sees_update(op.id.data):
                table.offer(op.id.data, Tensor(op.input))
        for name in (x for x in tensors if not self.backward or x not in analysis.trained):
            table.offer(name, tensors[name])
        for name in filter(tensors.__contains__, self.config.anchored_restores):
            table.offer(RESTORED + name, tensors[name])
        for name, stash in self.stashes.items():
            table.offer(stash.name, stash.written(tensors[name]))
        if self.backward:
            self._train(importer)
        # What the update has not sampled is sampled before it.
        for name in self.config.flow.anchors():
            if name in tensors:
                table.offer(name, tensors[name])
        for name, scalar in table.scalars.items():
            if not scalar.number.is_constant:
                table.offer(name, table.scalar(scalar))
        for name in table.state:
            table.offer(name, step.variable(name, self._state_info(name)))

    def _state_info(self, name: str) -> TensorInfo:
        initial = self.table.state[name]
        is_grouped = self.table.owners.get(name) in self.analysis.model.grouped
        return TensorInfo(initial.dtype, initial.shape[is_grouped:])

    def _train(self, importer: Importer) -> None:
        analysis, table = self.analysis, self.table
        gradients = self._gradients(importer)
        tracked = [gradients[name] for name in self.tracked]
        statistics = self.scaling.observe(tracked) if self.scaling else None
        updates = [
            WeightUpdate(name, weight, analysis.model, table, self.scaling, self._narrow)
            for name, weight in zip(analysis.trained, importer.load(analysis.trained), strict=True)
        ]
        rules = {u.name: update_rules.begin(u, gradients[u.name]) for u in updates}
        with step.updating():
            new = self._update(updates, rules)
            if self.scaling and statistics is not None:
                new |= self.scaling.adjusted(statistics)
            for name in filter(table.sees_update, new):
                table.offer(name, new[name])
            if self.config.rounds_stochastically:
                new[ROUNDING_COUNT] = step.variable(ROUNDING_COUNT, TensorInfo(UINT64, ())) + 1
            for name, value in new.items():
                step.assign(name, value)

    def _gradients(self, importer: Importer) -> dict[str, Tensor]:
        analysis, table, config = self.analysis, self.table, self.config
        assert config.loss is not None and config.optimizer is not None
        (loss,) = importer.load([config.loss])
        scale = table.scalar(loss_scale(config.optimizer, loss.dtype, config))
        if self.scaling:
            scale = scale * self.scaling.factor()
            table.offer("finalLossScale", scale)
        for name in analysis.differentiated:
            table.declare(GRADIENT + name, analysis.infos[name])
        gradients: dict[str, Tensor] = {}
        if names := wanted_gradients(analysis, self.tracked):
            start = _before_rounding(loss) if scale.dtype != loss.dtype else loss
            inputs, seed = importer.load(names), scale.cast(start.dtype).broadcast(start.shape)
            gradients = dict(zip(names, f.gradients(start, inputs, seed), strict=True))
        gradients[config.loss] = scale.cast(loss.dtype).broadcast(loss.shape)
        asked = config.anchored_gradients
        exits = {name: gradients[name] for name in (config.loss, *analysis.integers.exits(asked))}
        integers = analysis.integers.gradients(importer, asked, exits)
        for name in filter(analysis.infos.__contains__, asked):
            info = analysis.infos[name]
            if name in analysis.reached:
                table.offer(GRADIENT + name, gradients[name].cast(info.dtype))
            elif name in integers:
                table.offer(GRADIENT + name, integers[name].cast(info.dtype))
            elif name in analysis.vanishing:
                table.offer(GRADIENT + name, full(info.shape, 0, info.dtype))
        return gradients

    def _update(
        self, updates: Sequence[WeightUpdate], rules: Mapping[str, update_rules.Rule]
    ) -> dict[str, Tensor]:
        optimizer = self.config.optimizer
        assert optimizer is not None
        halves: dict[str, update_rules.Halves] = {}
        for name, rule in rules.items():
            with step.labelled(name, optimizer.FAMILY):
                halves[name] = rule()
        clipped = self._clip({name: x for name, (x, _) in halves.items()}, optimizer.clipping)
        for u in updates:
            with step.labelled(u.name, optimizer.FAMILY):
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
                self.table.offer_from_update(label, norm := f.sqrt(f.stack(squares).sum()))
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
