"""The loop kernel: elementwise work, reductions, gathers and scatters."""

import math
from collections.abc import Callable, Iterator, Sequence

from xdsl.ir import Operation, SSAValue

from ...dialects import tile
from ...dialects.attributes import info_of
from ...dialects.tile.schedules import LoopSchedule
from ...dialects.tile.sweeps import Sweep, sweeps
from ...support import dtypes
from ..vector.arithmetic import arithmetic, fold_lanes
from ..vector.function import Function
from ..vector.values import Index, Pointer, Vector, chunks_in, known, larger, smaller
from .body import Body
from .routine import Dynamic, KernelRoutine, Strides, with_dynamic

Reductions = Sequence[tile.ReduceOp]
LoopForm = tuple[tuple[Index, ...], Strides, LoopSchedule]
Step = Callable[[list[Index], int], list[Vector]]


def _identity(op: tile.ReduceOp) -> float:
    return dtypes.identity(op.combiner.data, info_of(op.result).dtype)


class LoopKernel(KernelRoutine[tile.LoopOp, LoopForm]):
    kind = "loop"

    def form_of(self, op: tile.LoopOp, dynamic: Dynamic) -> LoopForm:
        axes = op.schedule.dynamic_axes
        shape = with_dynamic(op.layouts[0].shape, axes, dynamic)
        # The stride of an axis changes with the sizes of the axes within it.
        strides = [with_dynamic(x.strides, axes[:-1], dynamic) for x in op.layouts]
        return shape, strides, op.schedule

    def emit_kernel(self, fn: Function) -> None:
        self.shape, self.strides, self.schedule = self.form
        self.vector, self.sweeps = self.schedule.vector_axis, sweeps(self.op)
        self.outer, self.shared = len(self.shape) - len(self.op.inner.data), self.op.shared_axes
        if self.shared:
            self.share = self.team.share(math.prod(map(self.count, self.shared)))
        self.outer_loops([], 1)

    def body(self, coordinates: Sequence[Index], lanes: int) -> Body:
        return Body(
            self.team, self.operands, self.sizes, self.strides, coordinates, self.vector, lanes
        )

    def count(self, axis: int) -> Index:
        """The steps of an axis: vectors on the vector axis, else elements."""
        return chunks_in(self.shape[axis], self.schedule.lanes if axis == self.vector else 1)

    def steps(self, coordinates: Sequence[Index]) -> tuple[Index, Index]:
        """This tile's range of the next axis."""
        count = self.count(axis := len(coordinates))
        if axis != self.schedule.split_axis:
            return 0, count
        position: Index = 0
        for earlier in self.shared[:-1]:
            position = position * self.shape[earlier] + coordinates[earlier]
        first, last = (end - position * count for end in self.share)
        return larger(first, 0), smaller(last, count)

    def walk(
        self, axis: int, first: Index, last: Index, lanes: int, carried: list[Vector] | None = None
    ) -> Iterator[tuple[Index, int]]:
        if axis == self.vector:
            return self.fn.chunks(self.shape[axis], self.schedule.lanes, first, last, carried)
        unroll = known(last) if carried and axis in self.schedule.unrolled_axes else 1
        return ((i, lanes) for i in self.fn.loop(first, last, carried=carried, unroll=unroll))

    def outer_loops(self, coordinates: list[Index], lanes: int) -> None:
        if (axis := len(coordinates)) < self.outer:
            for i, width in self.walk(axis, *self.steps(coordinates), lanes):
                self.outer_loops([*coordinates, i], width)
            return
        kept: dict[SSAValue, Vector] = {}
        for sweep in self.sweeps:
            values = _used_by(sweep.before, kept, lanes)
            self.body(coordinates, lanes).run(sweep.before, values)
            kept |= {key: x.in_registers() for key, x in values.items() if key not in kept}
            if sweep.during or sweep.reductions:
                self.run_sweep(sweep, coordinates, lanes, kept)

    def run_sweep(
        self, sweep: Sweep, coordinates: list[Index], lanes: int, kept: dict[SSAValue, Vector]
    ) -> None:
        across, reductions = self.vector >= self.outer, sweep.reductions
        width = self.schedule.lanes if across else lanes

        def step(coordinates: list[Index], lanes: int) -> list[Vector]:
            body = self.body(coordinates, lanes)
            values = _used_by([*sweep.during, *reductions], kept, lanes)
            values.update((write.value, body.read(write)) for write in sweep.reread)
            body.run(sweep.during, values)
            return [values[op.input].splat(lanes).padded(width, _identity(op)) for op in reductions]

        totals = self.inner_loops(coordinates, lanes, reductions, step, width)
        if across:
            pairs = zip(reductions, totals, strict=True)
            totals = [fold_lanes(self.fn, x, op.combiner.data) for op, x in pairs]
        if self.schedule.split_axis >= self.outer and totals:
            totals = self.exchange(totals, reductions)
        kept.update((op.result, x.in_registers()) for op, x in zip(reductions, totals, strict=True))

    def accumulate(self, ops: Reductions, totals: list[Vector], terms: list[Vector]) -> None:
        for i, (op, x) in enumerate(zip(ops, terms, strict=True)):
            is_first = totals[i].number == _identity(op)
            totals[i] = x if is_first else arithmetic(self.fn, op.combiner.data, x, totals[i])

    def start(self, ops: Reductions, lanes: int) -> list[Vector]:
        return [self.fn.constant(_identity(op), info_of(op.result).dtype, lanes) for op in ops]

    def inner_loops(
        self, coordinates: list[Index], lanes: int, reductions: Reductions, step: Step, width: int
    ) -> list[Vector]:
        if (axis := len(coordinates)) == len(self.shape):
            return step(coordinates, lanes)

        def over(first: Index, last: Index) -> list[Vector]:
            totals = self.start(reductions, width)
            for i, active in self.walk(axis, first, last, lanes, totals):
                terms = self.inner_loops([*coordinates, i], active, reductions, step, width)
                self.accumulate(reductions, totals, terms)
            return totals

        (first, last), size = self.steps(coordinates), self.schedule.sum_block
        is_sum = any(op.combiner.data == "add" for op in reductions)
        if not (is_sum and axis in self.schedule.blocked_axes):
            return over(first, last)
        totals = self.start(reductions, width)
        for block in self.fn.loop(first, last, size, carried=totals):
            self.accumulate(reductions, totals, over(block, smaller(block + size, last)))
        return totals

    def exchange(self, partials: list[Vector], reductions: Reductions) -> list[Vector]:
        """Combine every tile's partial results, in the same order on each."""
        team, lanes = self.team, partials[0].lanes

        def slots(tile: Index) -> list[Pointer]:
            scratch, size = team.scratch_of(tile), self.op.partial_bytes
            return [(scratch + size * i).to(x.dtype) for i, x in enumerate(partials)]

        for slot, x in zip(slots(team.number("tile")), partials, strict=True):
            slot.store(x)
        team.synchronise()
        totals = self.start(reductions, lanes)
        for other in self.fn.loop(0, team.number("count"), carried=totals):
            self.accumulate(reductions, totals, [slot.load(lanes) for slot in slots(other)])
        team.synchronise()
        return totals


def _used_by(
    ops: Sequence[Operation], kept: dict[SSAValue, Vector], lanes: int
) -> dict[SSAValue, Vector]:
    """The values from other blocks that some ops read, at their true width."""
    used = (x for op in ops for x in op.operands if x in kept)
    return {x: kept[x].narrowed(lanes) for x in dict.fromkeys(used)}
