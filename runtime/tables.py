"""Finds idle programs that hold tables as large as their inputs, such as a causal mask."""

import weakref
from collections.abc import Hashable
from dataclasses import dataclass

from ..support.executable import Executable
from .arena import SMALL
from .program import Program

_MOST_GROWTH = 8
"""Packing, widening or transforming weights makes them at most this many times larger."""


def _table_bytes(executable: Executable) -> int:
    sizes = {x.name: x.info.nbytes for x in executable.arguments}
    return sum(len(x.data) for x in executable.arguments) + sum(
        sizes[x.derived]
        for x in executable.preparations
        if sizes[x.derived] > _MOST_GROWTH * sum(sizes[name] for name in x.weights)
    )


@dataclass
class _Holder:
    program: weakref.ref[Program]
    size: int
    small_calls: int = 0


class Tables:
    """Like the arena, a program is given up after a run of calls that need less than half as much.

    Each time one comes back, that run gets longer, so sizes that alternate settle.
    """

    def __init__(self) -> None:
        self.holders: dict[Hashable, _Holder] = {}
        self._given_up: set[Hashable] = set()
        self._patience = 4

    def add(self, key: Hashable, program: Program) -> None:
        if (size := _table_bytes(program.executable)) > SMALL:
            self.holders[key] = _Holder(weakref.ref(program), size)
            if key in self._given_up:
                self._patience *= 4

    def idle_after(self, program: Program) -> list[Hashable]:
        """Count a call, and return the keys of the programs to give up."""
        holders, idle = self.holders.copy(), []
        needed = sum(x.size for x in holders.values() if x.program() is program)
        for key, holder in holders.items():
            holder.small_calls = holder.small_calls + 1 if 2 * needed < holder.size else 0
            if holder.program() is None:
                del self.holders[key]
            elif holder.small_calls >= self._patience:
                idle.append(key)
        self._given_up.update(idle)
        return idle
