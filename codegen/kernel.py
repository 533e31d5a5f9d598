"""What the emitters of all kernel ops share."""

from collections.abc import Sequence
from typing import Generic, TypeVar

from ..dialects import tile
from .function import Function, Routine
from .team import Team
from .values import Pointer

KernelT = TypeVar("KernelT", bound=tile.Kernel)


class KernelRoutine(Routine, Generic[KernelT]):
    """Takes the team and a pointer for each view. Ops that differ only in offsets share it."""

    def __init__(self, op: KernelT) -> None:
        self.op = op
        self.views = [tile.strided(view) for view in op.views]
        self.strides = [view.strides for view in self.views]
        self.parameters = "p" * (1 + len(self.views))

    def identity(self) -> str:
        numbers = {y: n for n, y in enumerate(y for op in self.op.walk() for y in op.results)}
        ops = (
            (op.name, [numbers.get(x) for x in op.operands], sorted(op.settings.items()))  # pyright: ignore
            for op in self.op.walk()
        )
        return repr((self.views, *ops))

    def emit(self, fn: Function, *arguments: Pointer) -> None:
        team = Team(arguments[0])
        if not self.op.parallel.data:
            with fn.when(team.number("tile").differs(0)):
                fn.leave()
        typed = zip(arguments[1:], self.views, strict=True)
        self.emit_kernel(fn, team, [pointer.to(view.dtype) for pointer, view in typed])

    def emit_kernel(self, fn: Function, team: Team, operands: Sequence[Pointer]) -> None:
        raise NotImplementedError
