"""Puts each op on a virtual graph: as the model says, or by PopART's rule of cost."""

from collections import Counter
from itertools import accumulate

from benday.api.extend.models import attribute, copied, nested, node_reads

from ..enums import VirtualGraphMode
from ..errors import listed, popart_exception
from .analysis import ModelAnalysis
from .nodes import PHASE, VIRTUAL_GRAPH, printed, read_by_gradient

Places = dict[int, int]
"""A number for each op, by its position in the network."""


def annotated(analysis: ModelAnalysis, name: str) -> Places:
    """The ops that have an annotation. One with subgraphs may take it from a node in them."""
    values = {
        i: next((x for inner in nested(node) if (x := attribute(inner, name)) is not None), None)
        for i, node in analysis.ops.items()
    }
    return {i: value for i, value in values.items() if value is not None}


def virtual_graphs(analysis: ModelAnalysis) -> Places:
    """Empty if virtual graphs are off."""
    match analysis.config.options.virtualGraphMode:
        case VirtualGraphMode.Manual:
            return _manual(analysis)
        case VirtualGraphMode.Auto:
            return _automatic(analysis)
        case VirtualGraphMode.ExecutionPhases:
            _check_phases(analysis)
    return {}


def require_on_device(analysis: ModelAnalysis, places: Places) -> None:
    for i, place in places.items():
        if not 0 <= place < analysis.config.virtual_graphs:
            node, producers = copied(analysis.ops[i]), analysis.network.producers
            for position, name in enumerate(node.input):
                readers = (j for j, other in analysis.ops.items() if name in other.input)
                home = producers[name] if producers.get(name) in places else next(readers)
                node.input[position] += f"_c{place}" * (bool(name) and places[home] != place)
            raise popart_exception(
                f"{printed(node, analysis.network.opsets)} has been assigned to an invalid "
                f"virtual graph {place}. numIPUs = {analysis.config.virtual_graphs}."
            )


def _manual(analysis: ModelAnalysis) -> Places:
    places = annotated(analysis, VIRTUAL_GRAPH)
    if analysis.ops and not places:
        raise popart_exception(
            "SessionOptions flag virtualGraphMode is VirtualGraphMode::Manual, but no Ops have "
            "been annotated with virtual graph information. This is an inconsistent combination."
        )
    if missing := [analysis.describe(i) for i in analysis.ops if i not in places]:
        raise popart_exception(
            "Either all Ops must have their virtual graph ids set, or none must. "
            f"Ops with no virtual graph id: {', '.join(missing)}"
        )
    return places


def _check_phases(analysis: ModelAnalysis) -> None:
    phases = analysis.config.options.executionPhaseSettings.phases
    last = max(annotated(analysis, PHASE).values(), default=0)
    if last >= phases > 1:
        raise popart_exception(
            f"[StreamingMemory] Maximum phase is {last}, but there are only {phases} phases"
        )


def _costs(analysis: ModelAnalysis) -> list[int]:
    config, fixed = analysis.config, {*analysis.model.weights, *analysis.constants}
    size = lambda names: sum(analysis.infos[name].nbytes for name in names)
    return [
        size(fixed.intersection(node.input)) * (2 if config.accumulates else 1)
        + size(set(read_by_gradient(node)) - fixed) * config.trains
        for node in analysis.ops.values()
    ]


def _candidates(analysis: ModelAnalysis) -> list[int]:
    """Where the schedule can be cut: after each op that no live tensor of its branch bypasses."""
    nodes = list(analysis.ops.values())
    unread = Counter(name for node in nodes for name in set(node_reads(node)))
    branches: list[set[str]] = []
    found: list[int] = []
    for place, node in enumerate(nodes):
        reads = set(node_reads(node))
        unread.subtract(reads)
        bypassing = {x for branch in branches if branch & reads for x in branch if unread[x]}
        branches = [branch for branch in branches if not branch & reads]
        branches.append(bypassing | set(node.output))
        if not bypassing:
            found.append(place)
    return found


def _shares(analysis: ModelAnalysis) -> list[float]:
    count, ratios = analysis.config.virtual_graphs, analysis.config.options.virtualGraphSplitRatios
    if not ratios:
        return [1 / count] * count
    if len(ratios) != count or min(ratios) <= 0 or abs(sum(ratios) - 1) > 1e-5:
        raise popart_exception(
            f"[AutoVirtualGraph] virtualGraphSplitRatios {listed(ratios)} must be {count} values "
            "in (0, 1) that add up to 1"
        )
    return ratios


def _automatic(analysis: ModelAnalysis) -> Places:
    count = analysis.config.virtual_graphs
    if count == 1:
        return dict.fromkeys(analysis.ops, 0)
    candidates, spent = _candidates(analysis), list(accumulate(_costs(analysis)))
    if len(candidates) < count - 1:
        raise popart_exception(
            f"[AutoVirtualGraph] Couldn't find enough splits for {count} IPUs. "
            f"There are only {len(candidates)}"
        )
    if len(candidates) >= count:
        candidates.pop()  # a cut after the last op would leave a virtual graph empty
    cuts: list[int] = []
    for later, share in zip(range(count - 2, -1, -1), accumulate(_shares(analysis)), strict=False):
        usable = candidates[: len(candidates) - later]
        cuts.append(min(usable, key=lambda place: abs(spent[place] - share * spent[-1])))
        candidates = [place for place in candidates if place > cuts[-1]]
    return {i: sum(cut < place for cut in cuts) for place, i in enumerate(analysis.ops)}
