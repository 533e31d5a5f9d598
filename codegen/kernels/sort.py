"""The sort kernel: a heapsort of indices, which needs no memory of its own."""

import math

from ...dialects import tile
from ...support.dtypes import BOOL, FLOATS
from ..vector.function import Function
from ..vector.values import Index, Pointer, Vector, dot, smaller, unravel
from .routine import KernelRoutine


class SortKernel(KernelRoutine[tile.SortOp, list[tile.Strided]]):
    kind = "sort"

    def emit_kernel(self, fn: Function) -> None:
        *outer, _ = self.form[0].shape
        rows = math.prod(outer)
        for row in fn.loop(*(self.team.share(rows) if self.op.parallel.data else (0, rows))):
            at = unravel(row, outer)
            views = zip(self.operands, self.form, strict=True)
            self.sort_row(fn, *(x + dot(at, layout.strides) for x, layout in views))

    def sort_row(self, fn: Function, keys: Pointer, order: Pointer) -> None:
        candidates, length = (view.shape[-1] for view in self.form)
        key_stride, order_stride = (view.strides[-1] for view in self.form)
        slot = lambda i: order + i * order_stride

        def precedes(i: Vector, j: Vector) -> Vector:
            a, b = ((keys + k * key_stride).load() for k in (i, j))
            a, b = (b, a) if self.op.descending.data else (a, b)
            less, more = a < b, a > b
            if a.dtype in FLOATS:
                less |= a.equals(a) & b.differs(b)
                more |= a.differs(a) & b.equals(b)
            # Ties go by position, which makes the sort stable.
            return less | (~more & (i < j))

        def sift_down(root: Index, size: Index) -> None:
            for _ in fn.repeat(state := [fn.constant(1, BOOL), fn.index(root)]):
                parent = state[1]
                left, right = (fn.index(smaller(2 * parent + n, size - 1)) for n in (1, 2))
                child = precedes(slot(left).load(), slot(right).load()).select(right, left)
                above, below = slot(parent).load(), slot(child).load()
                sinks = (2 * parent + 1 < size) & precedes(above, below)
                with fn.when(sinks):
                    slot(parent).store(below)
                    slot(child).store(above)
                state[:] = sinks, child

        for i in fn.loop(0, length):
            slot(i).store(i)
        for i in fn.loop(0, length // 2):
            sift_down(length // 2 - 1 - i, length)
        # The heap holds the best so far, with the worst of them on top.
        for i in fn.loop(length, candidates * smaller(length, 1)):
            with fn.when(precedes(fn.index(i), slot(0).load())):
                slot(0).store(i)
                sift_down(0, length)
        for i in fn.loop(1, length):
            largest, last = slot(0).load(), slot(length - i).load()
            slot(0).store(last)
            slot(length - i).store(largest)
            sift_down(0, length - i)
