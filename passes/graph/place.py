"""Decides which pipeline stage, and so which group of tiles, each forward op belongs to."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, takewhile

from xdsl.dialects.builtin import IntAttr, ModuleOp
from xdsl.ir import Operation

from ...dialects import graph, marks
from ...dialects.attributes import info_of
from ...dialects.traversal import producers
from ...support.assumptions import typical
from ..contracts import GRAPH, Pass

FLOPS_PER_ELEMENT = 16
"""What an op that is bound by memory costs for each element, in floating-point operations."""


def cost(op: Operation) -> int:
    """A rough count of the work in an op."""
    return typical(_cost(op))


def _cost(op: Operation) -> int:
    if isinstance(op, graph.ForOp):
        return op.count.data * sum(map(cost, op.body.ops))
    if isinstance(op, graph.View | graph.Marker | graph.CustomGradientOp) or not op.operands:
        return 0
    elements = sum(info_of(result).size for result in op.results)
    if isinstance(op, graph.MatmulOp):
        left, _, result = graph.terms(op.spec.data)
        sizes = zip(left, info_of(op.lhs).shape, strict=True)
        return 2 * elements * math.prod(size for letter, size in sizes if letter not in result)
    if isinstance(op, graph.ConvolutionOp):
        *taps, _, channels, _ = info_of(op.rhs).shape
        return 2 * elements * channels * math.prod(taps)
    return FLOPS_PER_ELEMENT * max(typical(elements), typical(info_of(op.operands[0]).size))


def forward_ops(module: ModuleOp) -> Iterator[Operation]:
    """The ops up to the request for gradients, or all of them."""
    return takewhile(lambda op: not isinstance(op, graph.GradientOp | graph.UpdateOp), module.ops)


def _layers(ops: list[Operation], wanted: int) -> list[list[Operation]]:
    """Runs of ops that stay in one stage: a node with a contraction, and the nodes up to the next.

    If that gives fewer than `wanted` runs, each node is a run of its own.
    """
    nodes = [
        list(members) for _, members in groupby(ops, key=lambda op: op.attributes.get(marks.NODE))
    ]
    layers: list[list[Operation]] = []
    for node in nodes:
        if not layers or any(isinstance(op, graph.Contraction | graph.ForOp) for op in node):
            layers.append([])
        layers[-1] += node
    return layers if len(layers) >= wanted else nodes


@dataclass(frozen=True)
class PlaceStages(Pass):
    """With `stages`, cuts the forward pass into that many parts of equal cost. With `annotated`,
    follows the model's own marks. With neither, discards those marks."""

    name = "place-stages"
    accepts, leaves = GRAPH, GRAPH
    stages: int = 1
    annotated: bool = False

    def rewrite(self, op: ModuleOp) -> None:
        ops = [forward for forward in forward_ops(op) if forward.operands]
        places = self._follow(ops) if self.annotated else self._balance(ops)
        marks.remove(op, marks.NODE, "stage", "device")
        if len(set(places.values())) < 2:
            return
        # Neighbouring stages on one device are one stage.
        runs = groupby(sorted(set(places.values())), key=lambda place: place[1])
        numbers = {place: number for number, (_, run) in enumerate(runs) for place in run}
        for placed, place in places.items():
            placed.attributes.update(stage=IntAttr(numbers[place]), device=IntAttr(place[1]))
        last = max(places, key=places.__getitem__)
        for request in op.ops:
            if isinstance(request, graph.GradientOp):
                loss = request.output.owner
                last_op = loss if isinstance(loss, Operation) and loss in places else last
                request.attributes.update(last_op.attributes)

    def _balance(self, ops: list[Operation]) -> dict[Operation, tuple[int, int]]:
        if self.stages == 1:
            return {}
        fed: dict[Operation, None] = {}
        for op in ops:
            if any(source in fed or isinstance(source, graph.InputOp) for source in producers(op)):
                fed[op] = None
        total, done = max(sum(map(cost, fed)), 1), 0
        stages: dict[Operation, int] = {}
        for layer in _layers(list(fed), self.stages):
            work = sum(map(cost, layer))
            middle = self.stages * (2 * done + work) // (2 * total)
            stages.update(dict.fromkeys(layer, min(middle, self.stages - 1)))
            done += work
        # Work on weights alone goes with its first user, so that it never crosses between stages.
        for op in reversed(ops):
            for source in producers(op) if op in stages else ():
                if source.operands and source not in fed:
                    stages[source] = min(stages[op], stages.get(source, self.stages))
        return {op: (stage, stage) for op, stage in stages.items()}

    def _follow(self, ops: list[Operation]) -> dict[Operation, tuple[int, int]]:
        places: dict[Operation, tuple[int, int]] = {}
        for op in ops:
            device, stage = marks.number(op, "device"), marks.number(op, "stage")
            if device is not None:
                places[op] = (device if stage is None else stage, device)
            elif earlier := [places[source] for source in producers(op) if source in places]:
                places[op] = max(earlier)
        return places
