"""The micro-kernel behind every matmul, convolution and gradient of them, and its packing."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...support.dtypes import FLOAT16, FLOAT32, DType
from ...support.factors import Factors
from ...support.layout import round_up
from ...support.target import CACHE_LINE
from ..vector.conversions import cast
from ..vector.dot_products import add_products
from ..vector.function import Function, Routine
from ..vector.values import Index, Pointer, Vector, dot, first_lanes, fma, smaller

HALF_RUN = 16
"""How many products are summed in float32 between roundings of half partials."""
STREAM_LEAD = 1024
"""A single row passes over a panel once, and requests the bytes so far ahead of it."""
SUMS_IN_FLIGHT = 8
"""So many vectors of sums hide the latency of a multiply-add."""


class DepthAxis(NamedTuple):
    """An axis that is summed over. The size of the first is given at run time, and is 0 here."""

    size: Index
    lhs: Index
    rhs: Index


def _nest(
    fn: Function, sizes: Sequence[Index], carried: list[Vector], unroll: int
) -> Iterator[list[Index]]:
    """Nested loops. The innermost is written out if it has at most `unroll` steps."""
    if not sizes:
        yield []
        return
    for outer in _nest(fn, sizes[:-1], carried, 1):
        yield from ([*outer, i] for i in fn.loop(0, sizes[-1], carried=carried, unroll=unroll))


def _in_groups(
    fn: Function, sizes: Sequence[Index], carried: list[Vector], unroll: int
) -> Iterator[list[Index]]:
    """One loop that takes `unroll` steps at a time, and then the steps that are left."""
    (steps,) = sizes
    whole = steps // unroll * unroll if unroll > 1 else 0
    for first in fn.loop(0, whole, unroll, carried=carried):
        yield from ([first + i] for i in range(unroll))
    yield from ([i] for i in fn.loop(whole, steps, carried=carried))


@dataclass(frozen=True)
class MicroKernel(Routine):
    """sums[row, :] = the sum over depth of lhs[row, depth] * rhs[depth, :], in registers."""

    kind, parameters = "micro", "pppiipi"

    dtype: DType
    rows: int
    columns: int
    row_stride: Index
    depth: tuple[DepthAxis, ...]
    sums_stride: Index
    resumes: bool = False
    """Whether the caller may ask to add to the sums that are there."""
    prefetches: int = 0
    """How many lines it requests at each step, from `ahead`, which moves on by `rate` bytes."""
    half_partials: bool = False
    unroll: int = 1
    filled: Index | None = None
    """How many rows the left operand has, if it may have fewer. The last one is then repeated."""
    words: Factors | None = None
    """If they are given, the operands are words of these, and `dtype` is that of the sums."""

    def emit(
        self,
        fn: Function,
        lhs: Pointer,
        rhs: Pointer,
        out: Pointer,
        steps: Vector,
        resume: Vector,
        ahead: Pointer,
        rate: Vector,
    ) -> None:
        stored = self.words.stored if self.words else (self.dtype, self.dtype)
        lhs, rhs, out = lhs.to(stored[0]), rhs.to(stored[1]), out.to(self.dtype)
        # An instruction for words takes one register. LLVM splits a plain vector by itself.
        lanes = fn.target.lanes(self.dtype) if self.words else self.columns
        rows, columns = range(self.rows), range(0, self.columns, lanes)
        places = [(row, column) for row in rows for column in columns]
        count, zero = len(places), fn.constant(0, self.dtype, lanes)
        sum_at = lambda row, column: out + (row * self.sums_stride + column)
        sizes, lhs_strides, rhs_strides = zip(*self.depth, strict=True)
        last = self.rows - 1 if self.filled is None else self.filled - 1
        starts = [lhs + (row and smaller(row, last)) * self.row_stride for row in rows]
        # The running sums, then the count of steps, then the rounded totals of half partials.
        state = [zero] * count + [fn.index(0)] + [zero] * (count * self.half_partials)
        for _ in fn.loop(0, resume, carried=state) if self.resumes else ():
            state[:count] = [sum_at(*place).load(lanes) for place in places]

        def round_run() -> None:
            for i in range(count):
                total = state[count + 1 + i] + state[i]
                state[count + 1 + i], state[i] = cast(cast(total, FLOAT16), FLOAT32), zero

        nest = _nest if len(sizes) > 1 else _in_groups
        for coordinates in nest(fn, [steps, *sizes[1:]], state, self.unroll):
            for line in range(self.prefetches):
                (ahead + state[count] * rate + line * CACHE_LINE).prefetch()
            along = dot(coordinates, lhs_strides)
            first, panel_row = lhs + along, rhs + dot(coordinates, rhs_strides)
            right = [(panel_row + column).load(lanes) for column in columns]
            for row in rows:
                is_near = self.filled is None and isinstance(self.row_stride, int)
                a = first + row * self.row_stride if is_near else starts[row] + along
                left = a.load().splat(lanes)
                for i, b in enumerate(right, row * len(right)):
                    state[i] = self.add_product(state[i], left, b)
            state[count] += 1
            if self.half_partials:
                run = (state[count] - 1) % HALF_RUN + 1
                for _ in fn.loop(HALF_RUN - 1, run, carried=state):
                    round_run()
        if self.half_partials:
            round_run()
        for place, total in zip(places, state[count + 1 :] or state[:count], strict=True):
            sum_at(*place).store(total)

    def add_product(self, total: Vector, a: Vector, b: Vector) -> Vector:
        return add_products(total, a, b, self.words) if self.words else fma(a, b, total)


@dataclass(frozen=True)
class TransposeSquare(Routine):
    """Transposes a square of vectors, by swapping ever smaller blocks."""

    kind, parameters = "transpose", "pipi"

    dtype: DType
    size: int

    def emit(
        self, fn: Function, source: Pointer, source_stride: Vector, to: Pointer, stride: Vector
    ) -> None:
        source, to = source.to(self.dtype), to.to(self.dtype)
        rows = [(source + source_stride * row).load(self.size) for row in range(self.size)]
        n, block = self.size, self.size // 2
        while block:
            low = [lane + (n - block if lane & block else 0) for lane in range(n)]
            for i in (i for i in range(n) if not i & block):
                a, b = rows[i], rows[i + block]
                rows[i] = a.shuffle(low, b)
                rows[i + block] = a.shuffle([lane + block for lane in low], b)
            block //= 2
        for row, vector in enumerate(rows):
            (to + stride * row).store(vector)


@dataclass(frozen=True)
class Pack(Routine):
    """Copy `count` strided elements at each step of depth into rows `width` apart.

    Zeros fill up the last vector of each row.
    """

    kind, parameters = "pack", "ppi"

    dtype: DType
    lanes: int
    count: Index
    stride: Index
    width: int
    depth: tuple[tuple[Index, Index], ...]
    """Each axis's size and stride. The size of the first is given at run time, and is 0 here."""
    unroll: int = 1

    def emit(self, fn: Function, source: Pointer, to: Pointer, steps: Vector) -> None:
        source, to = source.to(self.dtype), to.to(self.dtype)
        sizes, strides = zip(*self.depth, strict=True)
        *outer, length = [steps, *sizes[1:]]
        done = [fn.index(0)]
        for at in _nest(fn, outer, done, self.unroll):
            self.pack_line(fn, source + dot(at, strides), to + done[0] * self.width, length)
            done[0] += length

    def pack_line(self, fn: Function, source: Pointer, to: Pointer, length: Index) -> None:
        lanes, step, columns = self.lanes, self.depth[-1][1], self.count
        if not isinstance(columns, int):
            for k in fn.loop(0, length):
                for at in fn.loop(0, self.width, lanes):
                    mask = first_lanes(fn, columns - at, lanes)
                    x = (source + k * step + at * self.stride).load_where(mask, self.stride)
                    (to + k * self.width + at).store(x)
            return

        def copy(first: Index, last: Index, column: int) -> None:
            """Steps `first` to `last`, from a column on."""
            size = round_up(columns, lanes) if self.stride in (0, 1) else lanes
            for k in fn.loop(first, last) if column < columns else ():
                for at in range(column, columns, size):
                    count = min(size, columns - at)
                    x = (source + k * step + at * self.stride).load(count, self.stride).splat(count)
                    (to + k * self.width + at).store(x.padded(size, 0))

        squares = columns // lanes if step == 1 and self.stride not in (0, 1) else 0
        whole = length // lanes * lanes if squares else 0
        for square in fn.loop(0, squares):
            for k in fn.loop(0, whole, lanes):
                corner = source + square * (lanes * self.stride) + k
                place = to + k * self.width + square * lanes
                fn.call(TransposeSquare(self.dtype, lanes), corner, self.stride, place, self.width)
        copy(0, whole, squares * lanes)
        copy(whole, length, 0)
