"""The passes that a loop kernel makes over its inner axes.

A reduction's result is known only after a whole pass, so what uses it runs in a later one. Softmax
takes three: for the maximum, for the sum and to divide. A value that an earlier pass has written
is read back, and any other is computed again.
"""

from dataclasses import dataclass, field

from xdsl.ir import Operation, SSAValue

from ..traversal import producers, slice_of
from .bodies import AccessOp, ReduceOp, WriteOp
from .kernels import LoopOp


@dataclass
class Sweep:
    before: list[Operation] = field(default_factory=list)
    """Ops that do not vary along the inner axes, which run once."""
    reread: list[WriteOp] = field(default_factory=list)
    during: list[Operation] = field(default_factory=list)
    reductions: list[ReduceOp] = field(default_factory=list)


def sweeps(kernel: LoopOp) -> list[Sweep]:
    def moves(op: Operation) -> bool:
        if not isinstance(op, AccessOp):
            return False
        strides = kernel.layouts[op.operand.data].strides
        return any(strides[axis] or kernel.ordered.data for axis in kernel.inner.data)

    result = [Sweep()]
    ready: dict[Operation, int] = {}
    varying: set[Operation] = set()
    for op in kernel.body.ops:
        ready[op] = number = max((ready[source] for source in producers(op)), default=0)
        if isinstance(op, ReduceOp):
            result[number].reductions.append(op)
            ready[op] += 1
            result += [Sweep()] * (ready[op] == len(result))
        elif moves(op) or not varying.isdisjoint(producers(op)):
            varying.add(op)
            if isinstance(op, WriteOp):
                result[number].during.append(op)
        else:
            result[number].before.append(op)

    stored: dict[SSAValue, WriteOp] = {}
    for sweep in result:
        writes = [op for op in sweep.during if isinstance(op, WriteOp)]
        wanted = [x for op in (*sweep.reductions, *writes) for x in op.operands]
        computed = slice_of(wanted, (varying - {x.owner for x in stored}).__contains__)
        used = dict.fromkeys([*wanted, *(x for op in computed for x in op.operands)])
        sweep.reread = [stored[x] for x in used if x in stored]
        sweep.during = [*computed, *writes]
        for write in writes:
            stored = {x: old for x, old in stored.items() if old.operand != write.operand}
            stored[write.value] = write
    return result
