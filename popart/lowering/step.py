"""One micro-batch and one update of a session, written over `Tensor`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

from benday.api.extend import steps
from benday.api.extend import tensors as f
from benday.api.extend.models import Network
from benday.api.extend.rules import Importer
from benday.api.extend.tensors import FLOAT64, FLOATS, Tensor, TensorInfo

from ..config.prefixes import GRADIENT, RESTORED
from ..update import update_rules
from ..update.loss_scaling import AutomaticScaling
from ..update.optimizer_step import new_values
from ..update.scalars import loss_scale
from ..update.tensor_table import TensorTable
from ..update.weight_update import WeightUpdate
from ..version import source_hash
from .analysis import ModelAnalysis
from .float_rules import require_finite
from .stashes import Stash


@dataclass(frozen=True, eq=False)
class Step:
    """The `results` of a session's `ProgramSpec`."""

    analysis: ModelAnalysis
    tracked: Sequence[str]
    """The tensors whose gradients automatic loss scaling looks at."""
    stashes: Mapping[str, Stash]
    restores: Mapping[str, str]
    """The anchors on a tensor's later restores, with that tensor."""
    backward: bool

    @property
    def fingerprint(self) -> object:
        """What the cache's key says about this, and about the import rules."""
        settings = {name: vars(x) for name, x in self.analysis.model.settings.items()}
        return source_hash(), self.analysis.config.fingerprint, repr(settings), self.backward

    @property
    def wanted_gradients(self) -> list[str]:
        analysis = self.analysis
        wanted = analysis.trained, analysis.sources, self.tracked, analysis.printed_gradients()
        return list(dict.fromkeys(chain(*wanted))) if self.backward else []

    def reads(self, network: Network) -> set[str]:
        return set(self.analysis.roots)

    def build(self, importer: Importer) -> TensorTable:
        return _StepBuilder(self).build(importer)


class _StepBuilder:
    def __init__(self, step: Step) -> None:
        self.step, self.analysis, self.config = step, step.analysis, step.analysis.config
        is_wide = any(info.dtype.itemsize == 8 for info in self.analysis.model.inputs.values())
        narrows = self.config.options.enableSupportedDataTypeCasting and not is_wide
        self.table = TensorTable(self.config, narrows=narrows)
        is_automatic = self.config.options.automaticLossScalingSettings.enabled
        self.scaling = AutomaticScaling(self.table) if is_automatic else None

    def build(self, importer: Importer) -> TensorTable:
        analysis, table = self.analysis, self.table
        for name, info in analysis.infos.items():
            table.declare(name, info)
        tensors = dict(zip(analysis.roots, importer.load(analysis.roots), strict=True))
        for name, value in steps.assignments(importer):
            if table.sees_update(name):
                table.register(name, value)
        for name in (x for x in tensors if not self.step.backward or x not in analysis.trained):
            table.register(name, tensors[name])
        for name in filter(tensors.__contains__, self.config.anchored_restores):
            table.register(RESTORED + name, tensors[name])
        for anchor, name in self.step.restores.items():
            table.register(anchor, *importer.load([name]))
        for name, stash in self.step.stashes.items():
            table.register(stash.name, stash.written(tensors[name]))
        if self.step.backward:
            self._train(importer)
        # An anchored weight that the update has not sampled gives its value before the update.
        for name in self.config.flow.anchors():
            if name in tensors:
                table.register(name, tensors[name])
        for name, scalar in table.scalars.items():
            if not scalar.number.is_constant:
                table.register(name, table.scalar(scalar))
        for name in table.state:
            table.register(name, steps.variable(name, self._state_info(name)))
        return table

    def _state_info(self, name: str) -> TensorInfo:
        initial = self.table.state[name]
        is_grouped = self.table.owners.get(name) in self.analysis.model.grouped
        return TensorInfo(initial.dtype, initial.shape[is_grouped:])

    def _train(self, importer: Importer) -> None:
        analysis, table = self.analysis, self.table
        gradients = self._gradients(importer)
        tracked = [gradients[name] for name in self.step.tracked]
        statistics = self.scaling.observe(tracked) if self.scaling else None
        updates = list(map(self._weight_update, analysis.trained, importer.load(analysis.trained)))
        rules = [update_rules.begin(u, gradients[u.name]) for u in updates]
        early = set(table.anchored)
        with steps.updating():
            new = new_values(updates, rules, table)
            if self.scaling and statistics is not None:
                new |= self.scaling.adjusted(statistics)
            for name in filter(table.sees_update, new):
                table.register(name, new[name])
            for u in updates if self.config.checks_floats else ():
                with steps.labelled(u.name, u.optimizer.FAMILY):
                    require_finite(u.new.values(), [u.w, *importer.load([self._loss])])
            for name, value in new.items():
                steps.assign(name, value)
        table.from_update = table.anchored - early

    @property
    def _loss(self) -> str:
        assert self.config.loss is not None
        return self.config.loss

    def _weight_update(self, name: str, weight: Tensor) -> WeightUpdate:
        model = self.analysis.model
        initial, groups = model.initial[name], model.settings[name].groups(self.config.replicas)
        return WeightUpdate(name, weight, initial, groups, self.table, self.scaling)

    def _gradients(self, importer: Importer) -> dict[str, Tensor]:
        analysis, table, config = self.analysis, self.table, self.config
        assert config.optimizer is not None
        (loss,) = importer.load([self._loss])
        scale = table.scalar(loss_scale(config.optimizer, loss.dtype, config))
        if self.scaling:
            scale = scale * self.scaling.factor()
            table.register("finalLossScale", scale)
        for name in analysis.differentiated:
            table.declare(GRADIENT + name, analysis.infos[name])
        asked, casts = config.anchored_gradients, analysis.integers.casts
        own = {self._loss: scale.cast(loss.dtype).broadcast(loss.shape)}
        integers = analysis.integers.gradients(importer, [*asked, *casts], own)
        gradients: dict[str, Tensor] = {}
        if names := self.step.wanted_gradients:
            start = steps.before_rounding(loss) if scale.dtype != loss.dtype else loss
            seed = scale.cast(start.dtype).broadcast(start.shape)
            if casts:  # A sum whose gradient for each of these floats is that of its integers.
                pairs = zip(importer.load(casts.values()), map(integers.get, casts), strict=True)
                terms = [(x.cast(FLOAT64) * dy).sum() for x, dy in pairs if dy is not None]
                start, seed = f.stack(terms).sum(), f.constant(1, FLOAT64)
            found = steps.gradients(start, importer.load(names), seed)
            gradients = dict(zip(names, found, strict=True))
        for name, gradient in (
            gradients.items() if config.checks_floats and loss.dtype in FLOATS else ()
        ):
            with steps.labelled(GRADIENT + name, "Gradient"):
                require_finite([gradient], [loss])
        gradients |= own
        for name in filter(analysis.infos.__contains__, asked):
            info = analysis.infos[name]
            if name in analysis.reached:
                table.register(GRADIENT + name, gradients[name].cast(info.dtype))
            elif name in integers:
                table.register(GRADIENT + name, integers[name].cast(info.dtype))
            elif name in analysis.vanishing:
                table.register(GRADIENT + name, f.full(info.shape, 0, info.dtype))
        return gradients
