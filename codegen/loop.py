"""The loop kernel: elementwise work, reductions, gathers and scatters."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from xdsl.ir import Operation, SSAValue

from ..dialects import tile
from ..dialects.attributes import info_of
from ..dialects.sweeps import Sweep, sweeps
from ..support import dtypes
from .function import Function, in_registers, narrowed
from .kernel import Given, KernelRoutine, Strides, opened
from .scalars import Point, arithmetic
from .team import Team
from .values import Index, Pointer, Value, chunks_in, smaller

SUM_BLOCK = 256
"""Long sums are sums of partial sums of this many terms, which bounds their rounding error."""

Step = Callable[[list[Index], int], list[Value]]


def _identity(op: tile.ReduceOp) -> float:
    return dtypes.identity(op.combiner.data, info_of(op.result).dtype)


def fold_lanes(x: Value, combiner: str) -> Value:
    x = x.padded(1 << (x.lanes - 1).bit_length(), dtypes.identity(combiner, x.dtype))
    while x.lanes > 1:
        half = x.lanes // 2
        x = arithmetic(combiner, x.shuffle(range(half)), x.shuffle(range(half, x.lanes)))
    return x


class Nest(NamedTuple):
    shape: tuple[Index, ...]
    strides: Strides
    is_long: tuple[bool, ...]
    """For each axis, whether a sum over it is made in blocks."""
    schedule: object


class LoopKernel(KernelRoutine[tile.LoopOp, Nest]):
    kind = "loop"

    def form_of(self, op: tile.LoopOp, given: Given) -> Nest:
        views, axes = [tile.strided(view) for view in op.views], op.open.data
        shape, vector = views[0].shape, op.vector.data
        # A stride changes with the sizes within it.
        outer = axes[:-1]
        steps = (shape[i] // (op.lanes.data if i == vector else 1) for i in range(len(shape)))
        return Nest(
            opened(shape, axes, given),
            tuple(opened(view.strides, outer, given) for view in views),
            tuple(i in op.inner.data and count > 2 * SUM_BLOCK for i, count in enumerate(steps)),
            op.properties,
        )

    def emit_kernel(self, fn: Function, team: Team, operands: Sequence[Pointer]) -> None:
        self.operands = operands
        self.shape, self.vector = self.form.shape, self.op.vector.data
        self.outer = len(self.shape) - len(self.op.inner.data)
        self.sweeps = sweeps(self.op)
        self.outer_loops([], 1)

    def point(self, coordinates: Sequence[Index], lanes: int) -> Point:
        return Point(self.team, self.operands, self.form.strides, coordinates, self.vector, lanes)

    def steps(self, axis: int) -> tuple[Index, Index]:
        """This tile's range of an axis: in vectors on the vector axis, else in elements."""
        count = chunks_in(self.shape[axis], self.op.lanes.data if axis == self.vector else 1)
        return self.team.share(count) if axis == self.op.split.data else (0, count)

    def walk(
        self, axis: int, first: Index, last: Index, lanes: int, carried: list[Value] | None = None
    ) -> Iterator[tuple[Index, int]]:
        if axis == self.vector:
            return self.fn.chunks(self.shape[axis], self.op.lanes.data, first, last, carried)
        is_cheap = all(len(sweep.during) < 6 for sweep in self.sweeps)
        is_cheap = is_cheap and carried and axis >= len(self.shape) - 2
        unroll = tile.SHORT_AXIS if is_cheap else 1
        return ((i, lanes) for i in self.fn.loop(first, last, carried=carried, unroll=unroll))

    def outer_loops(self, coordinates: list[Index], lanes: int) -> None:
        if (axis := len(coordinates)) < self.outer:
            for i, width in self.walk(axis, *self.steps(axis), lanes):
                self.outer_loops([*coordinates, i], width)
            return
        kept: dict[SSAValue, Value] = {}
        for sweep in self.sweeps:
            values = _used_by(sweep.before, kept, lanes)
            self.point(coordinates, lanes).run(sweep.before, values)
            kept |= {key: in_registers(x) for key, x in values.items() if key not in kept}
            if sweep.during or sweep.reductions:
                self.run_sweep(sweep, coordinates, lanes, kept)

    def run_sweep(
        self, sweep: Sweep, coordinates: list[Index], lanes: int, kept: dict[SSAValue, Value]
    ) -> None:
        across = self.vector >= self.outer
        width = self.op.lanes.data if across else lanes

        def step(coordinates: list[Index], lanes: int) -> list[Value]:
            point = self.point(coordinates, lanes)
            known = _used_by([*sweep.during, *sweep.reductions], kept, lanes)
            known.update((write.value, point.read(write)) for write in sweep.reread)
            point.run(sweep.during, known)
            return [
                known[op.input].splat(lanes).padded(width, _identity(op)) for op in sweep.reductions
            ]

        totals = self.inner_loops(coordinates, lanes, sweep.reductions, step, width)
        if across:
            totals = [
                fold_lanes(x, op.combiner.data)
                for x, op in zip(totals, sweep.reductions, strict=True)
            ]
        if self.op.split.data >= self.outer and totals:
            totals = self.exchange(totals, sweep.reductions)
        kept.update(
            (op.result, in_registers(x)) for op, x in zip(sweep.reductions, totals, strict=True)
        )

    def start(self, reductions: Sequence[tile.ReduceOp], lanes: int) -> list[Value]:
        return [
            self.fn.constant(_identity(op), info_of(op.result).dtype, lanes) for op in reductions
        ]

    def inner_loops(
        self,
        coordinates: list[Index],
        lanes: int,
        reductions: Sequence[tile.ReduceOp],
        step: Step,
        width: int,
    ) -> list[Value]:
        if (axis := len(coordinates)) == len(self.shape):
            return step(coordinates, lanes)

        def over(first: Index, last: Index) -> list[Value]:
            totals = self.start(reductions, width)
            for i, active in self.walk(axis, first, last, lanes, totals):
                terms = self.inner_loops([*coordinates, i], active, reductions, step, width)
                totals[:] = _combined(reductions, totals, terms)
            return totals

        first, last = self.steps(axis)
        if not self.form.is_long[axis] or not any(op.combiner.data == "add" for op in reductions):
            return over(first, last)
        totals = self.start(reductions, width)
        for block in self.fn.loop(first, last, SUM_BLOCK, carried=totals):
            totals[:] = _combined(reductions, totals, over(block, smaller(block + SUM_BLOCK, last)))
        return totals

    def exchange(self, partials: list[Value], reductions: Sequence[tile.ReduceOp]) -> list[Value]:
        """Combine every tile's partial results, in the same order on each."""
        team, lanes = self.team, partials[0].lanes

        def slots(tile: Index) -> list[Pointer]:
            scratch = team.scratch_of(tile)
            return [
                (scratch + self.op.partial_bytes * i).to(x.dtype) for i, x in enumerate(partials)
            ]

        for slot, x in zip(slots(team.number("tile")), partials, strict=True):
            slot.store(x)
        team.synchronise()
        totals = self.start(reductions, lanes)
        for other in self.fn.loop(0, team.number("count"), carried=totals):
            totals[:] = _combined(reductions, totals, [slot.load(lanes) for slot in slots(other)])
        team.synchronise()
        return totals


def _used_by(
    ops: Sequence[Operation], kept: dict[SSAValue, Value], lanes: int
) -> dict[SSAValue, Value]:
    """The values from other blocks that some ops read, at their true width."""
    used = (x for op in ops for x in op.operands if x in kept)
    return {x: narrowed(kept[x], min(lanes, kept[x].lanes)) for x in dict.fromkeys(used)}


def _combined(ops: Sequence[tile.ReduceOp], totals: list[Value], terms: list[Value]) -> list[Value]:
    triples = zip(ops, totals, terms, strict=True)
    return [
        x if total.number == _identity(op) else arithmetic(op.combiner.data, x, total)
        for op, total, x in triples
    ]
