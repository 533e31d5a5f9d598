"""Trades time for memory: forward values are not kept, and the backward pass makes them again."""

import math
from dataclasses import dataclass
from itertools import accumulate

from xdsl.dialects.builtin import IntAttr, ModuleOp
from xdsl.ir import Operation, SSAValue

from ...dialects import functions as f
from ...dialects import graph, marks, scope
from ...dialects.attributes import info_of
from ...dialects.tensor import Tensor
from ...dialects.traversal import producers, reads, slice_of
from ...support.assumptions import typical
from ...support.plan import Recomputation
from ..contracts import DIFFERENTIATED, Pass
from ..rewriting import remap, remove_dead_code

CHECKPOINT, RECOMPUTE = IntAttr(1), IntAttr(2)
"""The values of an op's `recompute` attribute."""


def _crossing(forward: list[Operation], part: dict[Operation, object]) -> set[Operation]:
    """The ops whose results a later part of the forward pass reads."""
    return {a for b in forward for a in producers(b) if part.get(a, part[b]) != part[b]}


def _segments(forward: list[Operation]) -> dict[Operation, object]:
    """About the square root of the depth many parts, cut where the fewest bytes are live."""
    position = {op: i for i, op in enumerate(forward)}
    last_read = {x: i for i, op in enumerate(forward) for x in reads(op) if x.owner in position}
    change = [0] * (len(forward) + 1)
    for value, last in last_read.items():
        assert isinstance(value.owner, Operation)
        change[position[value.owner] + 1] += typical(info_of(value).nbytes)
        change[last + 1] -= typical(info_of(value).nbytes)
    live = list(accumulate(change))
    count = max(2, round(math.sqrt(sum(isinstance(op, graph.Contraction) for op in forward))))
    length = len(forward) / count
    windows = (range(int((i - 0.5) * length), int((i + 0.5) * length)) for i in range(1, count))
    cuts = [min(window, key=live.__getitem__) for window in windows if window]
    return {op: sum(cut <= i for cut in cuts) for op, i in position.items()}


@dataclass(frozen=True)
class Recompute(Pass):
    name = "recompute"
    accepts, leaves = DIFFERENTIATED, DIFFERENTIATED
    policy: Recomputation = "marked"

    def rewrite(self, op: ModuleOp) -> None:
        backward = list(filter(marks.is_backward, op.ops))
        forward: list[Operation] = []
        for candidate in op.ops:
            if not backward or candidate is backward[0]:
                break
            if isinstance(candidate, graph.Primitive) and candidate.operands:
                forward.append(candidate)
        dropped = self._choose(forward) if forward else set()
        marks.remove(op, marks.NORMALISATION, "recompute")
        copies: dict[object, dict[SSAValue, SSAValue]] = {}
        for reader in backward if dropped else ():
            _recompute_for(reader, dropped, copies.setdefault(reader.attributes.get("stage"), {}))
        remove_dead_code(op)

    def _choose(self, forward: list[Operation]) -> set[Operation]:
        marked = lambda mark: {op for op in forward if op.attributes.get("recompute") == mark}
        stages: dict[Operation, object] = {op: op.attributes.get("stage") for op in forward}
        match self.policy:
            case "marked":
                chosen = marked(RECOMPUTE)
            case "normalisation":
                chosen = {op for op in forward if marks.NORMALISATION in op.attributes}
            case "all":
                chosen = set(forward)
            case "stages" | "segments":
                part = stages if self.policy == "stages" else _segments(forward)
                # The last part's values are needed at once, so dropping them would save nothing.
                chosen = {op for op in forward if part[op] != part[forward[-1]]}
                chosen -= _crossing(forward, part)
        chosen -= marked(CHECKPOINT) | _crossing(forward, stages)
        return {op for op in chosen if not isinstance(op, graph.AllGatherOp | graph.AccumulateOp)}


def _recompute_for(
    reader: Operation, dropped: set[Operation], copies: dict[SSAValue, SSAValue]
) -> None:
    wanted = [x for x in reads(reader) if x.owner in dropped]
    with scope.before(reader):
        for op in slice_of(wanted, lambda op: op in dropped and op.results[0] not in copies):
            for x in op.operands:
                # Without the barrier, CSE would merge the copy back into the original.
                if x not in copies and not isinstance(x.owner, graph.ConstantOp | graph.WeightOp):
                    copies[x] = f.barrier(Tensor(x)).value
            copy = op.clone(copies)
            copy.attributes = dict(reader.attributes)
            scope.current().builder.insert(copy)
    remap(reader, {x: copies[x] for x in wanted})
