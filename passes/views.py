"""Chains of view ops, and what they do to a layout."""

from collections.abc import Iterator, Sequence
from types import UnionType
from typing import NamedTuple, TypeVar

from xdsl.ir import Operation, SSAValue, Use

from ..dialects import graph
from ..dialects.attributes import info_of
from ..dialects.tensor import Tensor, apply
from ..support.assumptions import typical
from ..support.dtypes import Shape
from ..support.layout import Layout, NeedsCopy, inverse

FEWEST_COLUMNS = 16
Shaped = TypeVar("Shaped", Tensor, Layout)


def trace(value: SSAValue) -> tuple[SSAValue, list[graph.View]]:
    """The value that this one is a view of, and the ops between them in order."""
    chain: list[graph.View] = []
    while isinstance(op := value.owner, graph.View):
        chain.append(op)
        value = op.input
    return value, chain[::-1]


def rebuilt(base: SSAValue, chain: Sequence[graph.View]) -> Tensor:
    """Build a chain of views again, for a use that comes before the ops that make them."""
    x = Tensor(base)
    for op in chain:
        x = apply(type(op), x, **op.settings)
    return x


def viewed(layout: Layout, chain: Sequence[graph.View]) -> Layout:
    """Raises NeedsCopy if strides cannot express the chain."""
    for op in chain:
        layout = getattr(layout, op.name.removeprefix("graph."))(**op.settings)
    return layout


def presumed_layout(value: SSAValue) -> Layout:
    """A value's layout, if what it is a view of turns out to be in row-major order."""
    base, chain = trace(value)
    layout = Layout.dense(info_of(base).shape)
    for op in chain:
        try:
            layout = viewed(layout, [op])
        except NeedsCopy:
            layout = Layout.dense(op.info.shape)
    return layout


def uses_through(value: SSAValue, kinds: type | UnionType) -> Iterator[Use]:
    """The uses of a value, each followed by those of its result if its op is of these kinds."""
    pending = list(value.uses)[::-1]
    while pending:
        yield (use := pending.pop())
        if isinstance(use.operation, kinds):
            pending += list(use.operation.results[0].uses)[::-1]


def readers(
    value: SSAValue, past: type | UnionType = graph.View | graph.BarrierOp | graph.WordsOp
) -> Iterator[Operation]:
    """The ops that read a value's elements, directly or through views."""
    users = (use.operation for use in uses_through(value, past))
    return (user for user in users if not isinstance(user, past))


def vector_letter(spec: str, layout: Layout) -> str:
    """The axis along which a matmul could run vectors through a result that lies so, if any."""
    left, right, result = graph.terms(spec)
    for letter, size, stride in zip(result, layout.shape, layout.strides, strict=True):
        if (
            stride == 1
            and typical(size) >= FEWEST_COLUMNS
            and (letter in left) != (letter in right)
        ):
            return letter
    return ""


class Rearrangement(NamedTuple):
    """A transpose and then a reshape, which carry a tensor into a kernel's iteration space."""

    perm: Shape
    space: Shape

    def apply(self, x: Shaped) -> Shaped:
        return x.transpose(self.perm).reshape(self.space)

    def undo(self, x: Shaped, shape: Shape) -> Shaped:
        return x.reshape(shape[axis] for axis in self.perm).transpose(inverse(self.perm))
