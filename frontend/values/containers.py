"""Sequences, maps and optionals. They exist only during the import, and no region carries one."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from ...dialects import functions as f
from ...dialects.control_flow import ShapesVary
from ...dialects.tensor import Tensor
from ...support.dims import same
from ...support.dtypes import TensorInfo
from ...support.errors import ModelError


class Container:
    noun = ""

    @property
    def info(self) -> TensorInfo:
        """A branch or a loop that asks for it is then inlined."""
        raise ShapesVary(f"{self.noun} has no shape")


class Absent(Container):
    """An optional without a value. One with a value is that value."""

    noun = "an empty optional"


@dataclass(frozen=True, eq=False)
class Maps(Container):
    """A map for each row of `values`."""

    noun = "a sequence of maps"
    keys: Sequence[int | str]
    values: Tensor


@dataclass(frozen=True, eq=False)
class TensorSequence(Container):
    noun = "a sequence"
    stacks: tuple[Tensor, ...] = ()
    """Each has a run of the elements along axis 0, so their number may be a run-time size."""

    @staticmethod
    def of(elements: Iterable[Tensor]) -> TensorSequence:
        return TensorSequence(tuple(x[None] for x in elements))

    @property
    def length(self) -> int:
        return sum(stack.shape[0] for stack in self.stacks)

    def elements(self) -> list[Tensor]:
        """The program then holds for this length alone."""
        return [stack[i] for stack in self.stacks for i in range(stack.shape[0])]

    def stacked(self) -> Tensor | None:
        """All elements in one tensor, if they have one shape."""
        shapes = [stack.shape[1:] for stack in self.stacks]
        is_uniform = shapes and all(same(shape, shapes[0]) for shape in shapes)
        return f.concat(self.stacks, 0) if is_uniform else None

    def cut(self, position: int) -> tuple[TensorSequence, TensorSequence]:
        """The elements before a position, which may count from the end, and the others."""
        if not -self.length <= position <= self.length:
            raise ModelError(f"position {position} is outside a sequence of {self.length}")
        left, before, after = position + self.length * (position < 0), [], []
        for stack in self.stacks:
            taken = min(left, stack.shape[0])
            before += [stack[:taken]] if taken > 0 else []
            after += [stack[taken:]] if taken < stack.shape[0] else []
            left -= taken
        return TensorSequence(tuple(before)), TensorSequence(tuple(after))

    def __add__(self, other: TensorSequence) -> TensorSequence:
        return TensorSequence(self.stacks + other.stacks)


Value: TypeAlias = Tensor | Container
