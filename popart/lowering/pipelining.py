"""Pipeline stages and recomputation, and the forms of them that PopART refuses."""

from collections import defaultdict
from itertools import groupby

from benday.api.extend.models import node_reads
from benday.api.extend.programs import Recomputation

from ..config.configuration import Configuration
from ..config.prefixes import RESTORED, STASHED
from ..enums import AccumulateOuterFragmentSchedule, RecomputationType, RecomputeType
from ..errors import listed, popart_exception
from .analysis import ModelAnalysis
from .nodes import RECOMPUTE, STAGE
from .placement import Places, annotated
from .stashes import Stash

Readers = dict[str, set[tuple[int, int]]]
"""The stages, forward and backward, whose live ops read each tensor, with their virtual graphs."""

_POLICIES: dict[RecomputationType, Recomputation] = {
    RecomputationType.NoRecompute: "marked",
    RecomputationType.Standard: "segments",
    RecomputationType.NormOnly: "normalisation",
    RecomputationType.RecomputeAll: "all",
    RecomputationType.Pipeline: "stages",
}


def _marked(analysis: ModelAnalysis, mark: RecomputeType) -> list[int]:
    return [i for i, value in annotated(analysis, RECOMPUTE).items() if value == mark.value]


def recomputation(analysis: ModelAnalysis) -> Recomputation:
    config, options = analysis.config, analysis.config.options
    policy = _POLICIES[options.autoRecomputation]
    if not config.trains:
        return "marked"
    is_implicit = options.enablePipelining and not config.is_explicit
    if _marked(analysis, RecomputeType.Recompute):
        if is_implicit:
            raise popart_exception(
                "When pipelining is enabled, user annotation for recomputation is not allowed"
            )
        if policy != "marked":
            raise popart_exception("A mixture of auto and manual recomputation is not supported")
    if policy == "stages" and not options.enablePipelining:
        raise popart_exception(
            "Invalid RecomputationType::Pipeline in autoAnnotate: pipelining is not enabled"
        )
    return "stages" if is_implicit and policy != "marked" else policy


def check_forward_only(config: Configuration) -> None:
    is_pipelined = config.options.enablePipelining
    faults = {
        "with explicit pipelining": is_pipelined and config.is_explicit,
        "without implicit pipelining": not is_pipelined,
        "without gradient accumulation": not config.accumulates,
    }
    for words in filter(faults.get, faults):
        raise popart_exception(
            f"Implicit pipelining forward-only program is not supported {words}."
        )


class Pipeline:
    """Each op's stage, with neighbouring stages on one virtual graph merged."""

    def __init__(self, analysis: ModelAnalysis, graphs: Places) -> None:
        self.analysis, self.config = analysis, analysis.config
        if not self.config.is_explicit and not (graphs and self.config.virtual_graphs > 1):
            raise popart_exception(
                "Pipelining requires more than 1 IPU and the 'virtualGraphMode' session option "
                "to not be VirtualGraphMode::Off."
            )
        self.graphs = graphs or dict.fromkeys(analysis.ops, 0)
        self.stages = self._given_stages()
        self._check_order()
        self._merge()
        last = max(self.stages.values(), default=0)
        loss = analysis.network.producers.get(self.config.loss or "")
        self.loss_stage = self.stages.get(-1 if loss is None else loss, last)
        self._count = max(last, 2 * self.loss_stage * self.config.trains) + 1

    def check(self) -> None:
        """What PopART finds only once it has the backward pass."""
        self._check_weights()
        self._check_depth(self._count)
        if self.config.trains:
            self._check_training()

    def _given_stages(self) -> Places:
        analysis = self.analysis
        stages = annotated(analysis, STAGE) or self.graphs
        if missing := [analysis.describe(i) for i in analysis.ops if i not in stages]:
            raise popart_exception(
                "Only some ops have had their pipeline stage set. "
                f"Ops missing the pipeline stage: {', '.join(missing)}"
            )
        first: dict[int, int] = {}
        for i, stage in stages.items():
            if self.graphs[other := first.setdefault(stage, i)] != self.graphs[i]:
                raise popart_exception(
                    f"Ops {analysis.describe(other)} and {analysis.describe(i)} "
                    f"have the same pipeline stage {stage}, but different virtual graph ids "
                    f"{self.graphs[other]} and {self.graphs[i]}. All ops with the same pipeline "
                    "stage must also have the same virtual graph id"
                )
        if first and len(first) != max(first) - min(first) + 1:
            raise popart_exception(
                f"The set of pipeline stages for all Ops contains a gap: {listed(sorted(first))}"
            )
        return stages

    def _producer_stage(self, name: str) -> int | None:
        return self.stages.get(self.analysis.network.producers.get(name, -1))

    def _check_order(self) -> None:
        for i, node in self.analysis.ops.items():
            for name in node_reads(node):
                if (made := self._producer_stage(name)) is not None and made > self.stages[i]:
                    raise popart_exception(
                        f"Tensor {name} is consumed in an earlier pipeline stage than it is "
                        f"produced: in {self.stages[i]}, and in {made}"
                    )

    def _check_weights(self) -> None:
        homes: dict[str, int] = {}
        variables = set(self.analysis.model.variables)
        for i, node in self.analysis.ops.items():
            for name in variables.intersection(node_reads(node)):
                if homes.setdefault(name, self.graphs[i]) != self.graphs[i]:
                    raise popart_exception(
                        f"Can not copy variable tensor {name} between virtual graphs when "
                        f"pipelining. It is used on {homes[name]} and {self.graphs[i]}"
                    )

    def _merge(self) -> None:
        places = sorted({(stage, self.graphs[i]) for i, stage in self.stages.items()})
        runs = enumerate(groupby(places, key=lambda place: place[1]))
        numbers = {stage: number for number, (_, run) in runs for stage, _ in run}
        self.stages = {i: numbers[stage] for i, stage in self.stages.items()}

    def _check_depth(self, count: int) -> None:
        config = self.config
        if config.pipeline_depth < count:
            what = "gradient accumulation factor" if config.accumulates else "batchesPerStep"
            raise popart_exception(
                f"For pipelining, depth ({what}) must equal at least the number of pipeline "
                f"stages ({count})"
            )

    def _check_training(self) -> None:
        config, options = self.config, self.config.options
        if config.is_explicit and not options.explicitRecomputation:
            raise popart_exception(
                "[Pipeline::addDynamicStashOps] Explicit pipelining requires explicit "
                "recomputation. Set explicitRecomputation, or call enableExplicitIR(True)"
            )
        schedule = options.accumulateOuterFragmentSettings.schedule
        clips = config.optimizer is not None and config.optimizer.clipping
        if clips and schedule is AccumulateOuterFragmentSchedule.Serial:
            raise popart_exception(
                "Incompatible accumulateOuterFragmentSchedule used with gradient clipping, "
                "SessionOptions::accumulateOuterFragmentSettings.schedule can not be set to "
                "AccumulateOuterFragmentSchedule::Serial"
            )
        if options.autoRecomputation is RecomputationType.Pipeline and not config.is_explicit:
            self._check_restores()

    def _readers(self) -> Readers:
        readers: Readers = defaultdict(set)
        for i, node in self.analysis.ops.items():
            for name in node_reads(node) if i in self.analysis.live else ():
                readers[name].add((self.stages[i], self.graphs[i]))
            for name in self.analysis.kept_for_gradient(node):
                readers[name].add((2 * self.loss_stage - self.stages[i], self.graphs[i]))
        return readers

    def later_restores(self) -> dict[str, str]:
        """The anchors on a tensor's second restore and on later ones, each with that tensor."""
        analysis, readers, found = self.analysis, self._readers(), {}
        for anchored in self.config.anchored_restores:
            name = anchored.rpartition("_")[0]
            places = readers[name] and readers[name] | self._origin(name, readers)
            restores = len(places) - len({graph for _, graph in places})
            is_later = anchored in (f"{name}_{number}" for number in range(1, restores))
            if is_later and anchored not in analysis.infos:
                found[RESTORED + anchored] = name
        return found

    def _origin(self, name: str, readers: Readers) -> set[tuple[int, int]]:
        """The stage and virtual graph where a tensor that can be stashed first is."""
        if (i := self.analysis.network.producers.get(name)) in self.analysis.ops:
            return {(self.stages[i], self.graphs[i])}
        return {min(readers[name])} if name in self.analysis.model.inputs else set()

    def stashes(self) -> dict[str, Stash]:
        """Those that are anchored, by the tensor that each holds."""
        readers, found = self._readers(), {}
        anchored = filter(readers.__contains__, self.config.anchored_stashes)
        for name, (stage, graph) in ((x, y) for x in anchored for y in self._origin(x, readers)):
            slots = max((s for s, g in readers[name] if g == graph), default=stage) - stage + 1
            if slots > 1:
                found[name] = Stash(STASHED + name, slots, stage, graph, self.config.pipeline_depth)
        return found

    def _check_restores(self) -> None:
        """Implicit pipelining recomputes a stage only once, from its inputs and checkpoints."""
        analysis, readers = self.analysis, self._readers()
        marked = _marked(analysis, RecomputeType.Checkpoint)
        checkpoints = {name for i in marked for name in analysis.ops[i].output}
        for stage, graph in sorted({(stage, self.graphs[i]) for i, stage in self.stages.items()}):
            nodes = [analysis.ops[i] for i in sorted(analysis.live) if self.stages[i] == stage]
            later = {
                name: {s for s, g in places if g == graph and s > stage}
                for name, places in readers.items()
            }
            for name in dict.fromkeys(name for node in nodes for name in node_reads(node)):
                is_own = name in analysis.model.inputs or name in checkpoints
                if not is_own and self._producer_stage(name) in (None, stage):
                    continue
                family = {name}
                for node in nodes:
                    if not family.isdisjoint(node_reads(node)):
                        family.update(set(node.output) - checkpoints)
                indirect = {s for x in family - {name} for s in later.get(x, ())}
                if len(indirect - later[name]) > 1:
                    raise popart_exception(
                        "SessionOptions::autoRecomputation == RecomputationType::Pipeline is not "
                        f"compatible with this graph. To-stash Tensor '{name}' must be restored "
                        "for recomputation of a descendent that is not a direct consumer on more "
                        "than 1 PipelineStage, but this is currently not supported"
                    )
                if is_own and indirect and self.config.flow.isAnchored(name):
                    raise popart_exception(
                        "A recompute Op consumes a stashed Tensor, therefore the stashing must be "
                        f"in-place, but '{name}' is anchored"
                    )
