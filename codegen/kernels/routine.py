"""What the emitters of all kernel ops share."""

from collections.abc import Callable, Container, Sequence
from typing import Any, ClassVar, Generic, TypeVar

from ...dialects import tile
from ...dialects.structure import fingerprint, structure
from ...dialects.traversal import walk
from ...support.dims import Dim
from ...support.target import CACHE_LINE
from ..threads.team import Team
from ..vector.function import Function, Routine
from ..vector.values import Index, Pointer, chunks_in, dot
from .body import Body

KernelT = TypeVar("KernelT", bound=tile.KernelOp)
ProductT = TypeVar("ProductT", bound=tile.ProductKernelOp)
FormT = TypeVar("FormT")
Dynamic = Callable[[int], Index]
"""Turns a number into an argument of the kernel, so that the code does not depend on it."""
Strides = Sequence[Sequence[Index]]
"""For each operand, one for each axis."""


class KernelRoutine(Routine, Generic[KernelT, FormT]):
    """The code of a kernel op. It takes the team, a pointer for each view, and dynamic numbers.

    Ops share the code if they differ only in those numbers. The *form* holds the sizes, strides
    and schedule, with the dynamic ones as arguments. An emitter must not take those from its op.
    """

    IN_FORM: ClassVar[tuple[str, ...]] = ("schedule",)
    """The properties that the form stands for."""

    def __init__(self, op: KernelT) -> None:
        self.op = op
        self.numbers: list[int] = []
        self._static_form = self.form_of(op, self.numbers.append)
        accesses = (x for x in walk(op) if isinstance(x, tile.AccessOp))
        steps = (n for x in accesses for n in (x.stride.data, x.extent.data))
        self._in_body = [n for n in steps if isinstance(n, Dim)]
        self.numbers += self._in_body
        self.parameters = "p" * (1 + len(op.views)) + "i" * len(self.numbers)

    def form_of(self, op: KernelT, dynamic: Callable[[int], Any]) -> Any:
        """By default the form is the layouts, in which only run-time sizes are dynamic."""
        sizes: Any = lambda numbers: with_dynamic(numbers, (), dynamic)
        return [tile.Strided(x.dtype, sizes(x.shape), sizes(x.strides)) for x in op.layouts]

    def identity(self) -> str:
        # Messages are the host program's, so updates of different weights share their code.
        body = fingerprint((op for region in self.op.regions for op in region.ops), ["message"])
        dtypes = (x.dtype.name for x in self.op.layouts)
        return repr((self._static_form, structure(self.op, dtypes, self.IN_FORM), body))

    def emit(self, fn: Function, record: Pointer, *arguments: Any) -> None:
        self.fn, self.team, layouts = fn, Team(fn, record), self.op.layouts
        if not self.op.parallel.data:
            with fn.when(self.team.number("tile").differs(0)):
                fn.leave()
        numbers = iter(arguments[len(layouts) :])
        self.form: FormT = self.form_of(self.op, lambda _: next(numbers))
        self.sizes: dict[int, Index] = dict(zip(self._in_body, numbers, strict=True))
        typed = zip(arguments, layouts, strict=False)
        self.operands: list[Pointer] = [x.to(layout.dtype) for x, layout in typed]
        self.emit_kernel(fn)

    def emit_kernel(self, fn: Function) -> None:
        raise NotImplementedError

    def own_scratch(self) -> Pointer:
        return self.team.scratch_of(self.team.number("tile")).to(self.operands[0].dtype)


def with_dynamic(
    numbers: Sequence[int], axes: Container[int], dynamic: Dynamic
) -> tuple[Index, ...]:
    """Sizes or strides, with the `Dim`s and those of some axes as arguments. Zero stays zero."""
    is_dynamic = lambda axis, n: isinstance(n, Dim) or (n and axis in axes)
    return tuple(dynamic(n) if is_dynamic(axis, n) else n for axis, n in enumerate(numbers))


class ProductRoutine(KernelRoutine[ProductT, FormT]):
    """Its epilogue works on `width` columns of one row of the result, from the element `start`."""

    def prefetch_row(self, strides: Strides, start: Sequence[Index], width: Index) -> None:
        if not isinstance(width, int):
            return
        for number in self.op.epilogue.prefetch_views:
            row = self.operands[number] + dot(start, strides[number])
            for column in range(0, width, CACHE_LINE // row.dtype.itemsize):
                (row + column).prefetch()

    def finish_row(
        self, strides: Strides, start: Sequence[Index], width: Index, sums: Pointer
    ) -> None:
        ops, lanes = self.op.body.ops, self.op.epilogue.lanes
        lanes = min(width, lanes) if isinstance(width, int) else lanes
        for column, count in self.fn.chunks(width, lanes, 0, chunks_in(width, lanes)):
            total, at = (sums + column).load(count), [*start[:-1], start[-1] + column]
            body = Body(self.team, self.operands, self.sizes, strides, at, -1, count)
            body.run(ops, {x.result: total for x in ops if isinstance(x, tile.ProductOp)})
