"""The attention kernel and its gradient, a block of queries at a time.

Only one block's scores exist at any moment, in the tile's scratch, and the gradient computes them
again. Each block looks at its rows of the bias first, and leaves out the keys at either end to
which none of its queries can give any weight.
"""

import math
from itertools import accumulate
from typing import NamedTuple

from ...dialects import tile
from ...dialects.tile.schedules import AttentionSchedule
from ...support.dtypes import BFLOAT16, BOOL, FLOAT32
from ...support.factors import Factors
from ...support.layout import ceil_div
from ...support.target import CACHE_LINE
from ..threads.sharing import claim
from ..vector import maths
from ..vector.arithmetic import fold_lanes
from ..vector.function import Function
from ..vector.values import Index, Range, Vector, chunks_in, dot, smaller, unravel
from . import few_queries
from .matrices import Matrix, Panels
from .micro import DepthAxis, MicroKernel
from .routine import Dynamic, KernelRoutine, Strides, with_dynamic

BIAS = 3
"""Its number among the operands."""
MASKED, UNMASKED = -1e30, -1e20
"""A key with a bias below the first has no weight, beside one with a bias above the second."""


class AttentionForm(NamedTuple):
    """Only the numbers of features, and the strides of rows, are static."""

    batch: tuple[Index, ...]
    sizes: tuple[Index, int, Index, int]
    strides: Strides
    block: Index
    pitch: Index
    """Between rows of scores."""
    scratch: dict[str, Index]
    """Where each region starts."""
    schedule: AttentionSchedule


class AttentionKernel(KernelRoutine[tile.AttentionOp, AttentionForm]):
    kind = "attention"

    def form_of(self, op: tile.AttentionOp, dynamic: Dynamic) -> AttentionForm:
        batch, (m, d, n, e), regions = op.layouts[0].shape[:-2], op.sizes, op.regions_of_scratch()
        # The bias has a column for each key, so the stride of its rows is dynamic too.
        axes = lambda number: range(len(batch) + (op.biased.data and number == BIAS))
        starts = accumulate(regions.values(), initial=0)
        return AttentionForm(
            tuple(map(dynamic, batch)),
            (dynamic(m), d, dynamic(n), e),
            [with_dynamic(x.strides, axes(i), dynamic) for i, x in enumerate(op.layouts)],
            dynamic(op.schedule.query_block),
            with_dynamic(op.pitches[:1], (), dynamic)[0],
            dict(zip(regions, map(dynamic, starts), strict=False)),
            op.schedule._replace(query_block=0, key_capacity=0),
        )

    def emit_kernel(self, fn: Function) -> None:
        op, form, start = self.op, self.form, self.own_scratch()
        self.m, self.d, self.n, self.e = form.sizes
        self.schedule, self.lanes, self.block = form.schedule, form.schedule.lanes, form.block
        self.scratch = {name: start + offset for name, offset in form.scratch.items()}
        self.weights = Matrix(self.scratch["weights"], form.pitch)

        # The gradients of a head's keys sum over its queries, so there an item is a whole head.
        blocks = 1 if op.backward.data else chunks_in(self.m, self.block)
        packed = [fn.index(-1)]  # The head whose keys and values are in scratch.
        for item in claim(self.team, math.prod(form.batch) * blocks, op.parallel.data, packed):
            head = item // blocks
            matrices, self.following = map(self.matrices, (head, head + 1))
            self.bias = matrices.pop(BIAS) if op.biased.data else None
            del self.following[BIAS : BIAS + op.biased.data]
            if op.backward.data:
                self.backward(*matrices)
            else:
                self.forward(item % blocks * self.block, packed[0].differs(head), *matrices)
            packed[0] = fn.index(head)

    def matrices(self, head: Index) -> list[Matrix]:
        at = unravel(head, self.form.batch)
        views = zip(self.operands, self.form.strides, strict=True)
        return [Matrix(x + dot(at, strides), *strides[-2:]) for x, strides in views]

    def features(self, region: str) -> Matrix:
        return Matrix(self.scratch[region], self.op.pitches[1])

    def fetch_ahead(self, row: Index) -> None:
        """Ask for a row of the next head. The hardware does not prefetch such short rows."""
        for matrix in self.following:
            for column in range(0, self.schedule.prefetch, CACHE_LINE // FLOAT32.itemsize):
                matrix.at(row, column).prefetch()

    def panels(self, region: str, depth: Index, columns: Index, width: int) -> Panels:
        return Panels(
            self.scratch[region], depth, columns, width, self.lanes, self.schedule.in_words
        )

    def forward(
        self, top: Index, is_new_head: Vector, q: Matrix, k: Matrix, v: Matrix, y: Matrix
    ) -> None:
        keys = self.panels("keys_t", self.d, self.n, self.schedule.score_columns)
        values = self.panels("values", self.n, self.e, self.schedule.value_columns)
        fn, most = self.fn, self.schedule.few_queries
        are_few = bool(most) and fn.index(self.m) <= most
        with fn.when(is_new_head if are_few is False else is_new_head & ~are_few):
            keys.fill(fn, k.transposed, self.d)
            values.fill(fn, v, self.n)
        rows, sums = smaller(self.m - top, self.block), self.features("sums")
        live, queries = self.live_keys(top, rows), self.staged(q.below(top), rows, self.d)
        for is_direct in fn.either(are_few):
            if is_direct:
                few_queries.score(fn, queries, rows, k, live, self.d, self.lanes, self.weights)
            else:
                self.multiply(queries, (0, rows), (0, self.d), keys, live, self.weights)
        self.weigh(top, rows, live)
        for is_direct in fn.either(are_few):
            if is_direct:
                few_queries.mix(fn, self.weights, rows, v, live, self.e, self.lanes, sums)
            else:
                self.multiply(self.weights, (0, rows), live, values, (0, self.e), sums)
        for row in self.fn.loop(0, rows):
            factor = (self.scratch["factors"] + row).load()
            self.copy_row(sums.below(row), y.below(top + row), self.e, factor)

    def backward(
        self, q: Matrix, k: Matrix, v: Matrix, dy: Matrix, dq: Matrix, dk: Matrix, dv: Matrix
    ) -> None:
        fn, schedule, scale = self.fn, self.schedule, self.op.scale.data.elements.item()
        keys_t = self.panels("keys_t", self.d, self.n, schedule.score_columns)
        values_t = self.panels("values_t", self.e, self.n, schedule.score_columns)
        keys = self.panels("keys", self.n, self.d, schedule.query_columns)
        queries = self.panels("queries", self.block, self.d, schedule.query_columns)
        gradients = self.panels("gradients", self.block, self.e, schedule.value_columns)
        keys_t.fill(fn, k.transposed, self.d)
        values_t.fill(fn, v.transposed, self.e)
        keys.fill(fn, k, self.n)
        d_scores = self.weights._replace(start=self.scratch["d_scores"])
        sums, key_sums, value_sums = map(self.features, ("sums", "key_sums", "value_sums"))
        for i in fn.loop(0, self.n * sums.down, self.lanes):
            for totals in key_sums, value_sums:
                (totals.start + i).store(0, self.lanes)
        for top in fn.loop(0, self.m, self.block):
            rows = smaller(self.m - top, self.block)
            live, staged = self.live_keys(top, rows), self.staged(q.below(top), rows, self.d)
            self.multiply(staged, (0, rows), (0, self.d), keys_t, live, self.weights)
            self.weigh(top, rows, live)
            staged = self.staged(dy.below(top), rows, self.e)
            self.multiply(staged, (0, rows), (0, self.e), values_t, live, d_scores)
            for row in fn.loop(0, rows):
                self.differentiate_row(row, live, d_scores, scale)
            self.multiply(d_scores, (0, rows), live, keys, (0, self.d), sums)
            for row in fn.loop(0, rows):
                self.copy_row(sums.below(row), dq.below(top + row), self.d)
            for left, right, source, totals in (
                (d_scores, queries, q, key_sums),
                (self.weights, gradients, dy, value_sums),
            ):
                right.fill(fn, source.below(top), rows)
                self.multiply(
                    left.transposed, live, (0, rows), right, (0, right.columns), totals, adds=True
                )
        for row in fn.loop(0, self.n):
            self.copy_row(key_sums.below(row), dk.below(row), self.d)
            self.copy_row(value_sums.below(row), dv.below(row), self.e)

    # Products. Scratch has room for whole register blocks, so the last needs no code of its own.

    def multiply(
        self,
        lhs: Matrix,
        rows: Range,
        depth: Range,
        rhs: Panels,
        columns: Range,
        out: Matrix,
        adds: bool = False,
    ) -> None:
        fn, words = self.fn, Factors(BFLOAT16, BFLOAT16) if rhs.in_words else None
        if words:
            lhs, depth = self.in_words(lhs, rows, depth), (depth[0] // 2, chunks_in(depth[1], 2))
        axes = (DepthAxis(0, lhs.across, rhs.width),)
        height, tail = self.schedule.rows, self.schedule.tail_columns
        stretch = self.schedule.panel_block // rhs.width
        for column in fn.loop(columns[0] // rhs.width * rhs.width, columns[1], rhs.width):
            for k in fn.loop(*depth, stretch):
                right, steps = rhs.at(k, column), smaller(depth[1] - k, stretch)
                resume = 1 if adds else smaller(k - depth[0], 1)
                for is_wide in fn.either(
                    isinstance(rhs.columns, int) or columns[1] - column > tail
                ):
                    width, down = rhs.width if is_wide else tail, lhs.down
                    micro = MicroKernel(
                        FLOAT32, height, width, down, axes, out.down, resumes=True, words=words
                    )
                    for row in fn.loop(*rows, height):
                        left, sums = lhs.at(row, k), out.at(row, column)
                        fn.call(micro, left, right, sums, steps, resume, right, 0)

    def in_words(self, lhs: Matrix, rows: Range, depth: Range) -> Matrix:
        """A copy of a left operand, with words of two bfloat16 along the depth."""
        words = lhs._replace(start=self.scratch["words"])
        if lhs.across == 1:
            lhs.pair_columns(self.fn, words, rows, depth, self.lanes)
        else:
            reached = rows[0], rows[1] + self.schedule.rows
            lhs.transposed.pair_rows(self.fn, words.transposed, depth[1], reached, self.lanes)
        return words

    def staged(self, source: Matrix, rows: Index, columns: int) -> Matrix:
        """A block's rows in scratch, where reading past the last one is harmless."""
        copy = self.features("rows")
        for row in self.fn.loop(0, rows):
            self.copy_row(source.below(row), copy.below(row), columns)
        return copy

    def copy_row(
        self, source: Matrix, to: Matrix, columns: int, factor: Vector | None = None
    ) -> None:
        for column, lanes in self.fn.chunks(columns, self.lanes, 0, ceil_div(columns, self.lanes)):
            x = source.load(0, column, lanes)
            to.at(0, column).store(x if factor is None else x * factor, lanes, to.across)

    # Softmax. Its loops take whole vectors, since scratch has zero weights past the last key.

    def live_keys(self, top: Index, rows: Index) -> Range:
        """The keys that a block of queries gives any weight to. The start is a whole vector."""
        if self.bias is None:
            return 0, self.n
        fn, bias, lanes = self.fn, self.bias.below(top), self.lanes
        rows = rows if bias.down else 1
        live = [fn.index(self.n), fn.index(0)]
        for column, mask in fn.masked_chunks(0, self.n, lanes, live):
            matters = [fn.constant(0, BOOL, lanes)]
            for row in fn.loop(0, rows, carried=matters):
                matters[0] |= _within(mask, ~(bias.load(row, column, lanes, mask) < MASKED), 0)
            is_live = matters[0].any()
            live[:] = (
                is_live.select(smaller(live[0], column), live[0]),
                is_live.select(smaller(column + lanes, self.n), live[1]),
            )
        # A query with no unmasked key at all spreads its weight over the masked ones.
        is_safe = [fn.constant(1, BOOL)]
        for row in fn.loop(0, (live[1] - live[0] < self.n).select(rows, 0), carried=is_safe):
            has_key = [fn.constant(0, BOOL, lanes)]
            for column, mask in fn.masked_chunks(live[0], live[1], lanes, has_key):
                has_key[0] |= _within(mask, bias.load(row, column, lanes, mask) > UNMASKED, 0)
            is_safe[0] &= has_key[0].any()
        return is_safe[0].select(live[0], 0), is_safe[0].select(live[1], self.n)

    def weigh(self, top: Index, rows: Index, live: Range) -> None:
        """Turn the scores in `weights` into exponentials. `factors` gets what normalises them."""
        fn, weights, factors, lanes = self.fn, self.weights, self.scratch["factors"], self.lanes
        scale = self.op.scale.data.elements.item()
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
            (factors + row).store(fold_lanes(fn, peak[0], "max"))
        for row in fn.loop(0, rows):
            self.fetch_ahead(top + row)
            total, peak = [fn.constant(0, FLOAT32, lanes)], (factors + row).load()
            for column in fn.loop(*live, lanes, carried=total):
                weight = maths.exp_of_negative(weights.load(row, column, lanes) - peak)
                weights.at(row, column).store(weight)
                total[0] += weight
            (factors + row).store(factor := 1 / fold_lanes(fn, total[0], "add"))
            if self.op.guarded.data:
                with fn.when(factor.differs(factor)):
                    (factors + row).store(0)
                    for column in fn.loop(*live, lanes):
                        weights.at(row, column).store(0, lanes)

    def differentiate_row(self, row: Index, live: Range, d_scores: Matrix, scale: float) -> None:
        """Normalise a row of weights, and turn their gradient into that of the unscaled scores."""
        factor, lanes = (self.scratch["factors"] + row).load(), self.lanes
        mean = [self.fn.constant(0, FLOAT32, lanes)]
        for column in self.fn.loop(*live, lanes, carried=mean):
            weight = self.weights.load(row, column, lanes) * factor
            self.weights.at(row, column).store(weight)
            mean[0] += weight * d_scores.load(row, column, lanes)
        centre = fold_lanes(self.fn, mean[0], "add")
        for column in self.fn.loop(*live, lanes):
            weight, change = (x.load(row, column, lanes) for x in (self.weights, d_scores))
            d_scores.at(row, column).store(weight * (change - centre) * scale)
        # The last register block of keys reaches past the live ones, where it must add nothing.
        for matrix in self.weights, d_scores:
            matrix.at(row, live[1]).store(0, self.schedule.rows)


def _within(mask: Vector | None, x: Vector, otherwise: float) -> Vector:
    return x if mask is None else mask.select(x, otherwise)
