"""Turns branches, loops and host calls on values into ones on memories."""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.passes import ModulePass

from ...dialects import graph, memory, pipeline, scope
from ...dialects.attributes import info_of
from ...dialects.memory import held, load, store
from ...dialects.tensor import Tensor
from ..rewriting import inline, remove_dead_code, replace, tensors


def _fresh(values: Sequence[SSAValue]) -> list[SSAValue]:
    return [memory.declare(pipeline.LocalOp, info_of(value)) for value in values]


def _store_all(values: Sequence[Tensor], memories: Sequence[SSAValue], *index: SSAValue) -> None:
    for value, destination in zip(values, memories, strict=True):
        store(value, destination, *index)


def _branch(op: graph.IfOp) -> list[SSAValue]:
    results, blocks = _fresh(op.results), [Block(), Block()]
    scope.emit(pipeline.IfOp, [held(Tensor(op.condition))], (), [Region(b) for b in blocks])
    for branch, block in zip(op.regions, blocks, strict=True):
        with scope.inside(block):
            _store_all(inline(branch, []), results)
    return results


def _while(op: graph.WhileOp) -> list[SSAValue]:
    carried = [held(x) for x in tensors(op.initial)]
    with memory.controlled(pipeline.WhileOp, carried[0]):
        _store_all(inline(op.body, [load(m) for m in carried]), carried)
    return carried


def _for(op: graph.ForOp) -> list[SSAValue]:
    n, count = op.carried.data, op.count.data
    inputs, stacks = [held(x) for x in tensors(op.inputs)], _fresh(op.results[n:])
    carried, sequences = inputs[:n], inputs[n:]
    if count:
        with memory.counted(pipeline.RepeatOp, over="steps", count=count) as step:
            row = memory.index(step, scales=[-1], offset=count - 1) if op.reverse.data else step
            results = inline(op.body, [*map(load, carried), *(load(m, row) for m in sequences)])
            _store_all(results[n:], stacks, row)
            _store_all(results[:n], carried)
    return carried + stacks


def _host_call(op: graph.ReportOp) -> list[SSAValue]:
    memories = [held(x) for x in tensors(op.inputs)]
    scope.emit(pipeline.HostCallOp, memories, **op.settings)
    return memories[: len(op.results)]


_RULES = {graph.IfOp: _branch, graph.WhileOp: _while, graph.ForOp: _for, graph.ReportOp: _host_call}


@dataclass(frozen=True)
class LowerControlFlow(ModulePass):
    name = "lower-control-flow"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        found: list[Operation] = [x for x in op.walk(region_first=True) if type(x) in _RULES]
        for control in found:
            with scope.before(control):
                replace(control, [load(m).value for m in _RULES[type(control)](control)])
        if found:
            remove_dead_code(op)
