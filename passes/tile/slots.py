"""Gives each buffer with a run-time size a slot, which it shares with buffers of other times.

A slot is as large as its largest buffer, and each call lays the slots out one after another. A
loop kernel may write its result over an operand that is needed no longer.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from ...dialects import pipeline, tile
from ...dialects.attributes import info_of
from ...dialects.tile.sweeps import sweeps
from ...dialects.tile.views import view_op
from ...dialects.traversal import enclosing, walk
from ...support.assumptions import typical
from ...support.dims import Dim, maximum, same
from ...support.executable import part_of
from ..views import readers


@dataclass
class Slot:
    copies: int = 1
    is_scratch: bool = False
    sizes: list[int] = field(default_factory=list)
    last_use: int = -1
    latest: tile.AllocOp | None = None

    @property
    def size(self) -> int:
        return maximum(*self.sizes)


def _lifetimes(module: ModuleOp) -> Iterator[tuple[int, int, tile.AllocOp]]:
    """When each buffer is first and last needed. A use within a loop counts for all of the loop."""
    position = {op: index for index, op in enumerate(walk(module))}
    for op in position:
        if isinstance(op, tile.AllocOp) and op.parent and not info_of(op.result).is_static:
            found = map(op.parent.find_ancestor_op_in_block, readers(op.result, past=tile.ViewOp))
            times = sorted((x for x in found if x), key=position.__getitem__) or [op]
            end = walk(times[-1])[-1]
            yield position[times[0]], position[end], op


def _group(op: Operation) -> Hashable:
    """Buffers of different groups of tiles are in use at once, whatever their order in the text."""
    outer = op.parent_op()
    if outer is None or isinstance(outer, pipeline.ReplicateOp | pipeline.ConcurrentOp):
        return op.parent
    return _group(outer)


def assign_slots(module: ModuleOp, tiles: int) -> list[Slot]:
    homes, slots = tile.measured_symbols(module), list[Slot]()
    pools: dict[Hashable, list[int]] = {}
    ops = walk(module)
    for first, last, op in sorted(_lifetimes(module), key=lambda life: (life[0], -life[1])):
        size, fork = info_of(op.result).nbytes, enclosing(op, pipeline.ReplicateOp)
        pool = pools.setdefault((part_of([size], homes), _group(op)), [])
        free = [number for number in pool if slots[number].last_use < first]
        end = first + len(walk(ops[first])) - 1
        ending = (x for x in pool if slots[x].last_use == end)
        free = [x for x in ending if _can_overwrite(ops[first], slots[x].latest, op)] or free
        if (number := min(free, key=lambda x: _misfit(slots[x], size), default=None)) is None:
            pool.append(number := len(slots))
            slots.append(Slot(fork.count.data if fork else 1))
        slots[number].sizes += [size] * (size not in slots[number].sizes)
        slots[number].last_use, slots[number].latest = last, op
        op.set(slot=number)
    scratch: dict[int, Slot] = {}
    for op in walk(module):
        if isinstance(op, tile.KernelOp) and isinstance(need := op.scratch_bytes, Dim):
            scratch.setdefault(part_of([need], homes), Slot(tiles, True)).sizes.append(need)
    return [*slots, *scratch.values()]


def _can_overwrite(kernel: Operation, old: tile.AllocOp | None, new: tile.AllocOp) -> bool:
    """Whether a kernel is done with each element of one buffer when it writes that of another."""
    if not (isinstance(kernel, tile.LoopOp) and old and old.parent is new.parent is kernel.parent):
        return False
    views = list(map(view_op, kernel.views))
    sources, targets = ([i for i, x in enumerate(views) if x.buffer.owner is y] for y in (old, new))
    if kernel.ordered.data or len(sources) != 1 or len(targets) != 1:
        return False
    source, target = (kernel.layouts[i] for i in (*sources, *targets))
    is_alike = source.dtype == target.dtype and same(source.strides, target.strides)
    starts = (not views[i].indices and same(views[i].offset.data, 0) for i in (*sources, *targets))
    if not (is_alike and all(starts)) or any(same(stride, 0) for stride in target.strides):
        return False
    in_order = (op for sweep in sweeps(kernel) for op in (*sweep.before, *sweep.during))
    accesses = [x for x in in_order if isinstance(x, tile.AccessOp)]
    accesses = [x for x in accesses if x.operand.data in (*sources, *targets)]
    is_write = [isinstance(x, tile.WriteOp) for x in accesses]
    is_plain = all(len(x.operands) == isinstance(x, tile.WriteOp) for x in accesses)
    return is_plain and is_write == [x.operand.data in targets for x in accesses] == sorted(
        is_write
    )


def _misfit(slot: Slot, size: int) -> tuple[bool, int, int]:
    """Best is the smallest slot that need not grow, and then the one that is still in the cache."""
    spare = max(map(typical, slot.sizes)) - typical(size)
    return spare < 0, abs(spare), -slot.last_use
