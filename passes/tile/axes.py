"""A kernel's iteration space as a list of axes, which scheduling reorders and merges."""

from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from xdsl.rewriter import Rewriter

from ...dialects import pipeline, tile
from ...support.assumptions import typical
from ...support.dtypes import Shape


class LoopAxis(NamedTuple):
    size: int
    strides: Shape
    """One for each operand."""
    role: Hashable = None
    """Only axes with the same role merge."""

    @property
    def usual(self) -> int:
        return typical(self.size)


def axes_of(op: tile.KernelOp, roles: Iterable[Hashable]) -> list[LoopAxis]:
    """The axes longer than one. An operand that lacks the last ones has stride zero there."""
    views = op.layouts
    axes = (
        LoopAxis(size, tuple(v.strides[i] if i < len(v.shape) else 0 for v in views), role)
        for i, (size, role) in enumerate(zip(views[0].shape, roles, strict=True))
    )
    return [axis for axis in axes if axis.size != 1]


def adjoin(outer: LoopAxis, inner: LoopAxis, operands: Iterable[int]) -> bool:
    """Whether, for these operands, two axes step as one."""
    return all(outer.strides[i] == inner.size * inner.strides[i] for i in operands)


def merged(axes: Iterable[LoopAxis]) -> list[LoopAxis]:
    result: list[LoopAxis] = []
    for axis in axes:
        if (
            result
            and result[-1].role == axis.role
            and adjoin(result[-1], axis, range(len(axis.strides)))
        ):
            axis = axis._replace(size=axis.size * result.pop().size)
        result.append(axis)
    return result


def set_axes(
    op: tile.KernelOp, axes: Sequence[LoopAxis], ranks: Sequence[int] | None = None
) -> None:
    """Retype the kernel's views. `ranks` says how many of the axes each has."""
    for number, view in enumerate(op.views):
        own = axes[: ranks[number]] if ranks else axes
        shape, strides = tuple(a.size for a in own), tuple(a.strides[number] for a in own)
        new = tile.Strided(tile.strided(view).dtype, shape, strides)
        Rewriter.replace_value_with_new_type(view, tile.ViewType(new))


def is_recurrent(op: tile.KernelOp) -> bool:
    """Whether a kernel runs at each step of a recurrence."""
    loop = op.parent_op()
    return isinstance(loop, pipeline.RepeatOp) and loop.over.data == "steps"
