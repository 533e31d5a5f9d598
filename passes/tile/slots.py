"""Gives each buffer with a run-time size a slot, which it shares with buffers of other times.

A slot is as large as its largest buffer, and each call lays the slots out one after another.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from ...dialects import pipeline, tile
from ...dialects.attributes import info_of
from ...dialects.traversal import enclosing, walk
from ...support.assumptions import typical
from ...support.dims import Dim, maximum
from ...support.executable import part_of
from ..views import readers


@dataclass
class Slot:
    copies: int = 1
    is_scratch: bool = False
    sizes: list[int] = field(default_factory=list)
    last_use: int = -1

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
    for first, last, op in sorted(_lifetimes(module), key=lambda life: (life[0], -life[1])):
        size, fork = info_of(op.result).nbytes, enclosing(op, pipeline.ReplicateOp)
        pool = pools.setdefault((part_of([size], homes), _group(op)), [])
        free = [number for number in pool if slots[number].last_use < first]
        if (number := min(free, key=lambda x: _misfit(slots[x], size), default=None)) is None:
            pool.append(number := len(slots))
            slots.append(Slot(fork.count.data if fork else 1))
        slots[number].sizes += [size] * (size not in slots[number].sizes)
        slots[number].last_use = last
        op.set(slot=number)
    scratch: dict[int, Slot] = {}
    for op in walk(module):
        if isinstance(op, tile.KernelOp) and isinstance(need := op.scratch_bytes, Dim):
            scratch.setdefault(part_of([need], homes), Slot(tiles, True)).sizes.append(need)
    return [*slots, *scratch.values()]


def _misfit(slot: Slot, size: int) -> tuple[bool, int, int]:
    """Best is the smallest slot that need not grow, and then the one that is still in the cache."""
    spare = max(map(typical, slot.sizes)) - typical(size)
    return spare < 0, abs(spare), -slot.last_use
