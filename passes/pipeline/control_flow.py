"""Turns branches, loops and host calls on values into ones on memories."""

from collections.abc import Sequence

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, Region, SSAValue

from ...dialects import graph, memory, pipeline, scope
from ...dialects.attributes import info_of
from ...dialects.memory import held, load, store
from ...dialects.tensor import Tensor
from ..contracts import HOST_CONTROL, PREPARED, Pass
from ..rewriting import inline, remove_dead_code, replace, tensors


def _fresh(values: Sequence[SSAValue]) -> list[SSAValue]:
    return [memory.declare(pipeline.LocalOp, info_of(value)) for value in values]


def _store_all(values: Sequence[Tensor], memories: Sequence[SSAValue], *index: SSAValue) -> None:
    for value, destination in zip(values, memories, strict=True):
        store(value, destination, *index)


def _branch(op: graph.IfOp) -> list[Tensor]:
    results, blocks = _fresh(op.results), [Block(), Block()]
    scope.emit(pipeline.IfOp, [held(Tensor(op.condition))], (), [Region(b) for b in blocks])
    for branch, block in zip(op.regions, blocks, strict=True):
        with scope.inside(block):
            _store_all(inline(branch, []), results)
    return [load(m) for m in results]


def _while(op: graph.WhileOp) -> list[Tensor]:
    carried = [held(x) for x in tensors(op.initial)]
    with scope.body_of(pipeline.WhileOp, carried[0]):
        _store_all(inline(op.body, [load(m) for m in carried]), carried)
    return [load(m) for m in carried]


def _for(op: graph.ForOp) -> list[Tensor]:
    """A carried value that is also stacked is kept only in the stack, which gets an extra row."""
    n, count, back = op.carried.data, op.count.data, int(op.reverse.data)
    yielded, inputs = list(graph.yielded(op.body)), tensors(op.inputs)
    homes = {yielded.index(y, n): i for i, y in enumerate(yielded[:n]) if y in yielded[n:]}
    stacked = set(homes.values())
    carried = [
        memory.declare(pipeline.LocalOp, x.info, leading=[count + 1] * (i in stacked))
        for i, x in enumerate(inputs[:n])
    ]
    at = lambda i, row: [row] if i in stacked else []
    first, last = (memory.index(offset=count * side) for side in (back, 1 - back))
    for i, home in enumerate(carried):
        store(inputs[i], home, *at(i, first))
    sequences = [held(x) for x in inputs[n:]]
    stacks = {j: _fresh([op.results[j]])[0] for j in range(n, len(yielded)) if j not in homes}
    if count:
        with memory.counted(pipeline.RepeatOp, over="steps", count=count) as step:
            row = memory.index(step, scales=[-1], offset=count - 1) if back else step
            old, new = (memory.index(row, offset=side) for side in (back, 1 - back))
            states = [load(home, *at(i, old)) for i, home in enumerate(carried)]
            results = inline(op.body, [*states, *(load(m, row) for m in sequences)])
            _store_all([results[j] for j in stacks], list(stacks.values()), row)
            for i, home in enumerate(carried):
                store(results[i], home, *at(i, new))
    outputs = {j: load(stack) for j, stack in stacks.items()}
    outputs |= {j: load(carried[i])[1 - back : count + 1 - back] for j, i in homes.items()}
    finals = [load(home, *at(i, last)) for i, home in enumerate(carried)]
    return [*finals, *(outputs[j] for j in range(n, len(yielded)))]


def _host_call(op: graph.ReportOp) -> list[Tensor]:
    memories = [held(x) for x in tensors(op.inputs)]
    scope.emit(pipeline.HostCallOp, memories, **op.settings)
    return [load(m) for m in memories[: len(op.results)]]


_RULES = {graph.IfOp: _branch, graph.WhileOp: _while, graph.ForOp: _for, graph.ReportOp: _host_call}


class LowerControlFlow(Pass):
    name = "lower-control-flow"
    accepts, leaves = PREPARED, HOST_CONTROL

    def rewrite(self, op: ModuleOp) -> None:
        found: list[Operation] = [x for x in op.walk(region_first=True) if type(x) in _RULES]
        for control in found:
            with scope.before(control):
                replace(control, [x.value for x in _RULES[type(control)](control)])
        if found:
            remove_dead_code(op)
