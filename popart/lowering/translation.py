"""From a model and a configuration to a compilation, with every check of the constructor."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from onnx import helper

from benday.api.compile.compilation import Compilation
from benday.api.compile.opened_model import ParsedModel
from benday.api.compile.spec import ProgramSpec, listed
from benday.api.session.options import Options, tiles_per_call
from benday.frontend import protos
from benday.frontend.network import Network
from benday.support.plan import Plan, Recomputation, StepLoops

from ..config.configuration import Configuration
from ..config.optimizers import Optimizer
from ..errors import popart_exception
from ..update import loss_scaling
from ..update.scalars import compound_scalars, loss_scale
from . import placement
from .analysis import ModelAnalysis, import_mode
from .nodes import RECOMPUTE, STAGE, VIRTUAL_GRAPH, annotate, attribute, nested
from .pipelining import Pipeline, recomputation
from .session_model import SessionModel
from .step import Recipe, wanted_gradients


class Translation:
    def __init__(self, model: SessionModel, config: Configuration) -> None:
        self.model, self.config, options = model, config, config.options
        loss_scaling.check_settings(config)
        self.analysis = analysis = ModelAnalysis(model, config)
        self.graphs = placement.virtual_graphs(analysis)
        self._recompute: Recomputation = recomputation(analysis)
        self.pipeline = Pipeline(analysis, self.graphs) if options.enablePipelining else None
        is_automatic = options.automaticLossScalingSettings.enabled
        sums, edges = loss_scaling.tracked(analysis) if is_automatic else ([], [])
        self._tracked = [*sums, *map(_edge_name, edges)]
        self._network = self._edited(edges) if edges or self.pipeline else model.network
        self._stashes = self.pipeline.stashes() if self.pipeline else {}
        recipe = Recipe(analysis, self._tracked, self._stashes, backward=config.trains)
        self.table = recipe.table
        self.compilation = self._compilation(recipe)
        self.table.require_anchors()
        if not analysis.has_work():
            raise popart_exception(
                "All operations in the main graph were pruned, nothing to compute"
            )
        self.compilation.pipeline()

    def forward_only(self) -> Compilation:
        return self._compilation(Recipe(self.analysis, (), self._stashes, backward=False))

    def check_for_device(self) -> None:
        """The refusals that wait until `prepareDevice`."""
        self.config.check_for_device()
        placement.require_on_device(self.analysis, self.graphs)
        loss_scaling.check_threshold(self.config)
        self.analysis.check_patterns()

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

    @property
    def per_replica(self) -> tuple[str, ...]:
        """The variables that may differ between replicas."""
        if self.config.replicas == 1:
            return ()
        grouped, owners = self.model.grouped, self.table.owners
        state = [name for name in owners if owners[name] in grouped]
        state += [name for x in self._stashes.values() for name in (x.name, x.counter)]
        return tuple(sorted({*grouped, *state, *self.analysis.assigned}))

    def _edited(self, edges: Sequence[loss_scaling.Edge]) -> Network:
        """The network with its stages written in, and a name for each tracked edge."""
        contents = self.model.network.contents.copy()
        nodes = [protos.copied(node) for node in self.model.network.nodes]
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
        protos.replace_all(contents.proto.graph.node, nodes)
        if edges and "" not in self.model.network.opsets:
            contents.proto.opset_import.add(domain="", version=1)
        return Network(contents)

    def _compilation(self, recipe: Recipe) -> Compilation:
        config, model = self.config, self.model
        watched = wanted_gradients(self.analysis, self._tracked) if recipe.backward else ()
        request = import_mode(model, config, watched)
        if config.trains and not recipe.backward:
            request = replace(request, stateful=False)
        inputs, tiles = listed(model.inputs), tiles_per_call(Options())
        spec = ProgramSpec(ParsedModel(self._network), inputs, recipe, request, tiles=tiles)
        compilation = Compilation(spec)
        # Without accumulation, the batches are what flows through a pipeline.
        flows = self.pipeline is not None and not config.accumulates
        step = StepLoops(
            1 if flows else config.batches,
            config.batches if flows else config.accumulation,
            config.replicas,
            stale=config.has_stale_weights,
            broadcast=tuple(model.broadcast),
            per_replica=self.per_replica,
            seed_step=2**32 + config.all_replicas,
        )
        # Only the recipe has found out what state there is.
        plan = Plan(step, 1, self.pipeline is not None, self._recompute, exact=True)
        compilation.spec = replace(spec, plan=plan)
        return compilation


_EDGE = "AutomaticLossScaleProxy___"


def _edge_name(edge: loss_scaling.Edge) -> str:
    return f"{_EDGE}{edge[0]}_{edge[1]}"
