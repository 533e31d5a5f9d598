"""The attention kernel and its gradient, a block of queries at a time.

Only one block's scores exist at any moment, in the tile's scratch, and the gradient computes them
again. Each block looks at its rows of the bias first, and leaves out the keys at either end to
which none of its queries can give any weight.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from ..dialects import tile
from ..support.dtypes import BOOL, FLOAT32
from ..support.layout import ceil_div, round_up
from ..support.target import CACHE_LINE
from . import maths
from .function import Function
from .kernel import Given, KernelRoutine, Strides, opened
from .loop import fold_lanes
from .micro import Depth, MicroKernel, Pack
from .sharing import claim
from .team import Team
from .values import Index, Pointer, Value, chunks_in, dot, known, smaller, unravel

BIAS = 3
"""Its number among the operands."""
MASKED, UNMASKED = -1e30, -1e20
"""A key with a bias below the first has no weight, beside one with a bias above the second."""


class Matrix(NamedTuple):
    start: Pointer
    down: Index
    across: Index = 1

    def at(self, row: Index, column: Index = 0) -> Pointer:
        return self.start + dot((row, column), (self.down, self.across))

    def below(self, rows: Index) -> "Matrix":
        return self._replace(start=self.at(rows))

    @property
    def transposed(self) -> "Matrix":
        return Matrix(self.start, self.across, self.down)

    def load(self, row: Index, column: Index, lanes: int, mask: Value | None = None) -> Value:
        start, stride = self.at(row, column), known(self.across)
        return start.load(lanes, stride) if mask is None else start.load_where(mask, stride)


class Panels(NamedTuple):
    """A right operand in scratch: panels of `width` columns, each with room for `depth` rows."""

    start: Pointer
    depth: Index
    columns: Index
    width: int

    def at(self, row: Index, column: Index) -> Pointer:
        panel, within = column // self.width, column % self.width
        return self.start + ((panel * self.depth + row) * self.width + within)

    def fill(self, source: Matrix, rows: Index) -> None:
        fn, lanes = self.start.fn, self.start.fn.target.lanes(FLOAT32)

        def pack(column: Index, count: int) -> None:
            depth = ((0, known(source.down)),)
            routine = Pack(FLOAT32, count, known(source.across), self.width, depth)
            fn.call(routine, source.at(0, column), self.at(0, column), rows)

        if isinstance(columns := self.columns, int):
            for number in fn.loop(0, ceil_div(columns, self.width)):
                for count in fn.widths(number, columns, self.width):
                    pack(number * self.width, count)
            return
        for column, mask in fn.masked_chunks(0, columns, lanes):
            if mask is None:
                pack(column, lanes)
            else:
                for row in fn.loop(0, rows):
                    self.at(row, column).store(source.load(row, column, lanes, mask))


class Form(NamedTuple):
    """Only the numbers of features, and the strides of rows, are fixed."""

    batch: tuple[Index, ...]
    queries: Index
    keys: Index
    features: tuple[int, int]
    """Of a key, and of a value."""
    strides: Strides
    block: Index
    scratch: dict[str, Index]
    """Where each region starts."""
    pitches: dict[str, int]
    settings: object


Span = tuple[Index, Index]


class AttentionKernel(KernelRoutine[tile.AttentionOp, Form]):
    kind = "attention"

    def form_of(self, op: tile.AttentionOp, given: Given) -> Form:
        views, regions = [tile.strided(view) for view in op.views], op.regions_of_scratch()
        (*batch, m, d), (n, e) = views[0].shape, views[2].shape[-2:]
        # The bias has a column for each key, so the stride of its rows is open too.
        ranks = (len(batch) + (op.biased.data and i == BIAS) for i in range(len(views)))
        starts = accumulate(regions.values(), initial=0)
        return Form(
            tuple(map(given, batch)),
            given(m),
            given(n),
            (d, e),
            tuple(
                opened(x.strides, range(rank), given) for x, rank in zip(views, ranks, strict=True)
            ),
            given(op.block.data),
            dict(zip(regions, map(given, starts), strict=False)),
            op.pitches(),
            (op.scale, op.biased, op.guarded, op.backward, op.height, op.panels),
        )

    def emit_kernel(self, fn: Function, team: Team, operands: Sequence[Pointer]) -> None:
        self.lanes, op, form = fn.target.lanes(FLOAT32), self.op, self.form
        self.m, self.n, (self.d, self.e), batch = form.queries, form.keys, form.features, form.batch
        self.height, self.block, self.pitch = op.height.data, form.block, form.pitches
        start = team.scratch_of(team.number("tile")).to(FLOAT32)
        self.scratch = {name: start + offset for name, offset in form.scratch.items()}
        self.weights = Matrix(self.scratch["weights"], self.pitch["keys"])

        # The gradients of a head's keys sum over its queries, so there an item is a whole head.
        blocks = 1 if op.backward.data else chunks_in(self.m, self.block)
        packed = [fn.index(-1)]  # The head whose keys and values are in scratch.
        for item in claim(team, math.prod(batch) * blocks, op.parallel.data, packed):
            head = item // blocks
            matrices, self.following = (
                self.matrices(operands, unravel(x, batch)) for x in (head, head + 1)
            )
            self.bias = matrices.pop(BIAS) if op.biased.data else None
            del self.following[BIAS : BIAS + op.biased.data]
            if op.backward.data:
                self.backward(*matrices)
            else:
                self.forward(item % blocks * self.block, packed[0].differs(head), *matrices)
            packed[0] = fn.index(head)

    def matrices(self, operands: Sequence[Pointer], at: Sequence[Index]) -> list[Matrix]:
        return [
            Matrix(x + dot(at, s), *s[-2:])
            for x, s in zip(operands, self.form.strides, strict=True)
        ]

    def fetch_ahead(self, row: Index) -> None:
        """Ask for a row of the next head. Short, distant rows defeat the hardware prefetcher."""
        for matrix in self.following:
            for column in range(0, min(self.d, self.e), CACHE_LINE // FLOAT32.itemsize):
                matrix.at(row, column).prefetch(level=2)

    def panels(self, name: str, depth: Index, columns: Index, which: int) -> Panels:
        return Panels(self.scratch[name], depth, columns, self.op.panels.data[which])

    def forward(
        self, top: Index, is_new_head: Value, q: Matrix, k: Matrix, v: Matrix, y: Matrix
    ) -> None:
        keys, values = (
            self.panels("keys_t", self.d, self.n, 0),
            self.panels("values", self.n, self.e, 2),
        )
        with self.fn.when(is_new_head):
            keys.fill(k.transposed, self.d)
            values.fill(v, self.n)
        rows, sums = (
            smaller(self.m - top, self.block),
            Matrix(self.scratch["sums"], self.pitch["sums"]),
        )
        live = self.weigh(q, keys, top, rows)
        self.multiply(self.weights, (0, rows), live, values, (0, self.e), sums)
        for row in self.fn.loop(0, rows):
            factor = (self.scratch["factors"] + row).load()
            self.copy_row(sums.below(row), y.below(top + row), self.e, factor)

    def backward(
        self,
        q: Matrix,
        k: Matrix,
        v: Matrix,
        dy: Matrix,
        dq: Matrix,
        dk: Matrix,
        dv: Matrix,
    ) -> None:
        fn, scale = self.fn, self.op.scale.data.elements.item()
        keys_t, values_t = (
            self.panels("keys_t", self.d, self.n, 0),
            self.panels("values_t", self.e, self.n, 0),
        )
        keys = self.panels("keys", self.n, self.d, 1)
        queries, pulls = (
            self.panels("queries", self.block, self.d, 1),
            self.panels("pulls", self.block, self.e, 2),
        )
        keys_t.fill(k.transposed, self.d)
        values_t.fill(v.transposed, self.e)
        keys.fill(k, self.n)
        changes = Matrix(self.scratch["changes"], self.pitch["keys"])
        sums, key_sums, value_sums = (
            Matrix(self.scratch[x], self.pitch["sums"]) for x in ("sums", "key_sums", "value_sums")
        )
        for i in fn.loop(0, self.n * self.pitch["sums"], self.lanes):
            for totals in key_sums, value_sums:
                (totals.start + i).store(0, self.lanes)
        for top in fn.loop(0, self.m, self.block):
            rows = smaller(self.m - top, self.block)
            live = self.weigh(q, keys_t, top, rows)
            self.multiply(
                self.staged(dy.below(top), rows, self.e),
                (0, rows),
                (0, self.e),
                values_t,
                live,
                changes,
            )
            for row in fn.loop(0, rows):
                self.differentiate_row(row, live, changes, scale)
            self.multiply(changes, (0, rows), live, keys, (0, self.d), sums)
            for row in fn.loop(0, rows):
                self.copy_row(sums.below(row), dq.below(top + row), self.d)
            for left, right, source, totals in (
                (changes, queries, q, key_sums),
                (self.weights, pulls, dy, value_sums),
            ):
                right.fill(source.below(top), rows)
                self.multiply(
                    left.transposed, live, (0, rows), right, (0, right.columns), totals, adds=True
                )
        for row in fn.loop(0, self.n):
            self.copy_row(key_sums.below(row), dk.below(row), self.d)
            self.copy_row(value_sums.below(row), dv.below(row), self.e)

    # Products. Scratch has room for whole register tiles, so none of them is ragged.

    def multiply(
        self,
        lhs: Matrix,
        rows: Span,
        depth: Span,
        rhs: Panels,
        columns: Span,
        out: Matrix,
        adds: bool = False,
    ) -> None:
        fn, axes = self.fn, (Depth(0, known(lhs.across), rhs.width),)
        # A stretch of the panel stays in L1 while the block's rows pass over it.
        stretch = max(fn.target.l1 * 2 // 3 // (rhs.width * FLOAT32.itemsize), 1)
        half = round_up(rhs.width // 2, self.lanes)
        for column in fn.loop(columns[0] // rhs.width * rhs.width, columns[1], rhs.width):
            for k in fn.loop(*depth, stretch):
                right, steps = rhs.at(k, column), smaller(depth[1] - k, stretch)
                resume = 1 if adds else smaller(k - depth[0], 1)
                for is_wide in fn.either(
                    isinstance(rhs.columns, int) or columns[1] - column > half
                ):
                    width, down = rhs.width if is_wide else half, known(lhs.down)
                    micro = MicroKernel(
                        FLOAT32, self.height, width, down, axes, known(out.down), resumes=True
                    )
                    for row in fn.loop(*rows, self.height):
                        left, sums = lhs.at(row, k), out.at(row, column)
                        fn.call(micro, left, right, sums, steps, resume, right, 0)

    def staged(self, source: Matrix, rows: Index, columns: int) -> Matrix:
        """A block's rows in scratch, where reading past the last one is harmless."""
        copy = Matrix(self.scratch["rows"], self.pitch["sums"])
        for row in self.fn.loop(0, rows):
            self.copy_row(source.below(row), copy.below(row), columns)
        return copy

    def copy_row(
        self, source: Matrix, to: Matrix, columns: int, factor: Value | None = None
    ) -> None:
        for column, lanes in self.fn.chunks(columns, self.lanes, 0, ceil_div(columns, self.lanes)):
            x = source.load(0, column, lanes)
            to.at(0, column).store(x if factor is None else x * factor, lanes, known(to.across))

    # Softmax

    def vectors(self, live: Span, carried: list[Value] | None = None) -> Iterator[Index]:
        """Whole vectors of a row in scratch. Past the last key they hold no weight."""
        return self.fn.loop(*live, self.lanes, carried=carried)

    def live_keys(self, top: Index, rows: Index) -> Span:
        """The range of keys, from a whole vector on, outside which a block has no weight."""
        if self.bias is None:
            return 0, self.n
        fn, bias, lanes = self.fn, self.bias.below(top), self.lanes
        rows = rows if bias.down else 1
        span = [fn.index(self.n), fn.index(0)]
        for column, mask in fn.masked_chunks(0, self.n, lanes, span):
            matters = [fn.constant(0, BOOL, lanes)]
            for row in fn.loop(0, rows, carried=matters):
                matters[0] |= _within(mask, ~(bias.load(row, column, lanes, mask) < MASKED), 0)
            is_live = matters[0].any()
            span[:] = (
                is_live.select(smaller(span[0], column), span[0]),
                is_live.select(smaller(column + lanes, self.n), span[1]),
            )
        # A query with no unmasked key at all spreads its weight over the masked ones.
        is_safe = [fn.constant(1, BOOL)]
        for row in fn.loop(0, (span[1] - span[0] < self.n).select(rows, 0), carried=is_safe):
            has_key = [fn.constant(0, BOOL, lanes)]
            for column, mask in fn.masked_chunks(span[0], span[1], lanes, has_key):
                has_key[0] |= _within(mask, bias.load(row, column, lanes, mask) > UNMASKED, 0)
            is_safe[0] &= has_key[0].any()
        return is_safe[0].select(span[0], 0), is_safe[0].select(span[1], self.n)

    def weigh(self, q: Matrix, keys: Panels, top: Index, rows: Index) -> Span:
        """Leave a block's exponentials in `weights`, and what normalises each row in `factors`."""
        fn, weights, factors, lanes = self.fn, self.weights, self.scratch["factors"], self.lanes
        live, scale = self.live_keys(top, rows), self.op.scale.data.elements.item()
        queries = self.staged(q.below(top), rows, self.d)
        self.multiply(queries, (0, rows), (0, self.d), keys, live, weights)
        for row in fn.loop(0, rows):
            peak = [fn.constant(-math.inf, FLOAT32, lanes)]
            for column, mask in fn.masked_chunks(*live, lanes, peak):
                score = weights.load(row, column, lanes) * scale
                if self.bias:
                    bias = self.bias.load(top + row, column, lanes, mask)
                    # A masked key counts for nothing, skipped or not, even if its score is NaN.
                    score = (bias < MASKED).select(bias, score + bias)
                weights.at(row, column).store(score := _within(mask, score, -math.inf))
                # A NaN is passed over here, and shows in the sum.
                peak[0] = (score > peak[0]).select(score, peak[0])
            (factors + row).store(fold_lanes(peak[0], "max"))
        for row in fn.loop(0, rows):
            self.fetch_ahead(top + row)
            total, peak = [fn.constant(0, FLOAT32, lanes)], (factors + row).load()
            for column in self.vectors(live, total):
                weight = maths.exp_of_negative(weights.load(row, column, lanes) - peak)
                weights.at(row, column).store(weight)
                total[0] += weight
            (factors + row).store(factor := 1 / fold_lanes(total[0], "add"))
            if self.op.guarded.data:
                with fn.when(factor.differs(factor)):
                    (factors + row).store(0)
                    for column in self.vectors(live):
                        weights.at(row, column).store(0, lanes)
        return live

    def differentiate_row(self, row: Index, live: Span, changes: Matrix, scale: float) -> None:
        """Normalise a row of weights, and turn their gradient into that of the unscaled scores."""
        factor, lanes = (self.scratch["factors"] + row).load(), self.lanes
        mean = [self.fn.constant(0, FLOAT32, lanes)]
        for column in self.vectors(live, mean):
            weight = self.weights.load(row, column, lanes) * factor
            self.weights.at(row, column).store(weight)
            mean[0] += weight * changes.load(row, column, lanes)
        centre = fold_lanes(mean[0], "add")
        for column in self.vectors(live):
            weight, change = (x.load(row, column, lanes) for x in (self.weights, changes))
            changes.at(row, column).store(weight * (change - centre) * scale)
        # The last register tile of keys reaches past the live ones, where it must add nothing.
        for matrix in self.weights, changes:
            matrix.at(row, live[1]).store(0, self.height)


def _within(mask: Value | None, x: Value, otherwise: float) -> Value:
    return x if mask is None else mask.select(x, otherwise)
