"""From a model and a configuration to `ProgramSpec`s, with every check of the constructor."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from onnx import helper

from benday.api.extend.models import Network, attribute, copied, nested, replace_all
from benday.api.extend.programs import Compilation, Plan, ProgramSpec, StepLoops, key_of

from ..config.configuration import Configuration
from ..config.optimizers import Optimizer
from ..config.prefixes import PREFIXES
from ..errors import popart_exception
from ..update import loss_scaling
from ..update.scalars import compound_scalars, loss_scale
from ..update.tensor_table import TensorTable
from ..update.weight_update import state_names
from . import placement
from .analysis import ModelAnalysis, import_mode
from .nodes import RECOMPUTE, STAGE, VIRTUAL_GRAPH, annotate
from .pipelining import Pipeline, check_forward_only, recomputation
from .session_model import KeyedModel, SessionModel
from .stashes import Stash
from .step import Step
from .tracked_gradients import Edge, tracked_gradients

MAIN, FORWARD_ONLY = "", "implicitPipeliningFwdOnly"
"""The handles of programs."""
ROUNDING_SEED = "randomSeedModifier___"


class Translation:
    def __init__(self, model: SessionModel, config: Configuration, tiles: int) -> None:
        self.model, self.config, options = model, config, config.options
        loss_scaling.check_settings(config)
        self.analysis = analysis = ModelAnalysis(model, config)
        self.graphs = placement.virtual_graphs(analysis)
        if options.createImplicitPipeliningFwdOnlyProgram:
            check_forward_only(config)
        self.pipeline = Pipeline(analysis, self.graphs) if options.enablePipelining else None
        analysis.check_loss()
        recompute = recomputation(analysis)
        if self.pipeline:
            self.pipeline.check()
        is_automatic = options.automaticLossScalingSettings.enabled
        sums, edges = tracked_gradients(analysis) if is_automatic else ([], [])
        network = self._edited(edges) if edges or self.pipeline else model.network
        stashes = self.pipeline.stashes() if self.pipeline else {}
        self.per_replica = self._per_replica(stashes.values())
        self.tracked = [*sums, *map(_edge_name, edges)]
        restores = self.pipeline.later_restores() if self.pipeline else {}
        step = Step(analysis, self.tracked, stashes, restores, backward=config.trains)
        plan = Plan(self._loops(), 1, self.pipeline is not None, recompute, exact=True)
        dither = ROUNDING_SEED if config.rounds_stochastically else ""
        spec = ProgramSpec(
            KeyedModel(network, model.initial),
            tuple(sorted(model.inputs.items())),
            step,
            import_mode(model, config, step.wanted_gradients),
            replace(plan, saturates=not config.checks_floats, dither=dither),
            tiles=tiles,
        )
        self.specs = {MAIN: spec}
        if options.createImplicitPipeliningFwdOnlyProgram:
            stateful = spec.mode.stateful and not config.trains
            mode = replace(spec.mode, watched=frozenset(), stateful=stateful)
            forward = replace(step, tracked=(), backward=False)
            self.specs[FORWARD_ONLY] = replace(spec, results=forward, mode=mode)
        # PopART reports a graph's faults in the constructor, so the first passes run now.
        self.compilation = Compilation(spec)
        self.table: TensorTable = self.compilation.built
        self.table.require_anchors()
        if not analysis.has_work():
            raise popart_exception(
                "All operations in the main graph were pruned, nothing to compute"
            )
        self.compilation.pipeline()

    def code_key(self) -> str | None:
        """A hash of all that decides the programs. The values of most weights do not."""
        names = self.compilation.importer.baked | self.model.network.constants
        values = {name: self.model.initial[name] for name in names}
        spec = self.specs[MAIN]
        return key_of(replace(spec, model=KeyedModel(spec.model.network, values)))

    def check_for_device(self) -> None:
        """The refusals that wait until `prepareDevice`."""
        self.config.check_for_device()
        placement.require_on_device(self.analysis, self.graphs)
        loss_scaling.check_threshold(self.config)
        self.analysis.check_kernels()

    def changed_scalars(self, optimizer: Optimizer) -> dict[str, np.ndarray]:
        """The values, under another optimizer, of the scalars that are not constant."""
        config, infos = self.config, self.analysis.infos
        scalars = [loss_scale(optimizer, infos[config.loss or ""].dtype, config)]
        for name in self.analysis.trained:
            scalars += compound_scalars(optimizer, name, infos[name].dtype, config).values()
        varying = {name for name, x in self.table.scalars.items() if not x.number.is_constant}
        return {
            name: x.array() for name, x in {x.name: x for x in scalars}.items() if name in varying
        }

    def _per_replica(self, stashes: Iterable[Stash]) -> tuple[str, ...]:
        """The variables that may differ between replicas."""
        names = [*self.model.grouped, *self.analysis.assigned]
        names += (name for weight in self.model.grouped for name in state_names(weight))
        names += (name for stash in stashes for name in (stash.name, stash.counter))
        return tuple(sorted(set(names))) if self.config.replicas > 1 else ()

    @property
    def exchange_period(self) -> int:
        """How many micro-batches are fetched from callbacks at once: all that fill a pipeline."""
        return self.config.pipeline_depth if self.pipeline else 1

    def _loops(self) -> StepLoops:
        config = self.config
        # Without accumulation, the batches are what flows through a pipeline.
        flows = self.pipeline is not None and not config.accumulates
        period, total = self.exchange_period, config.batches * config.accumulation
        return StepLoops(
            1 if flows else config.batches,
            config.batches if flows else config.accumulation,
            config.replicas,
            stale=config.has_stale_weights,
            broadcast=tuple(self.model.broadcast),
            per_replica=self.per_replica,
            seed_step=2**32 + config.all_replicas,
            pauses="" if period == total else "batches" if self.pipeline else "micro-batches",
        )

    def _edited(self, edges: Sequence[Edge]) -> Network:
        """The network with its stages written in, and a name for each tracked edge."""
        contents = self.model.network.contents.copy()
        nodes = [copied(node) for node in self.model.network.nodes]
        if self.pipeline:
            for i, node in enumerate(nodes):
                for inner in nested(node):
                    annotate(inner, STAGE, self.pipeline.stages.get(i))
                    annotate(inner, VIRTUAL_GRAPH, self.pipeline.graphs.get(i))
        # Each goes just before its reader, so that the nodes keep their order.
        for i, position in sorted(edges, reverse=True):
            reader = next(node for node in nodes[i:] if not node.output[0].startswith(_EDGE))
            name = _edge_name((i, position))
            marks = {key: attribute(reader, key) for key in (STAGE, VIRTUAL_GRAPH, RECOMPUTE)}
            nodes.insert(i, helper.make_node("Identity", [reader.input[position]], [name], **marks))
            reader.input[position] = name
        replace_all(contents.proto.graph.node, nodes)
        if edges and "" not in self.model.network.opsets:
            contents.proto.opset_import.add(domain="", version=1)
        return Network(contents)


_EDGE = PREFIXES["AutomaticLossScale"]


def _edge_name(edge: Edge) -> str:
    return f"{_EDGE}{edge[0]}_{edge[1]}"
