"""The attention kernel and its gradient, a block of queries at a time.

Only one block's scores exist at any moment, in the tile's scratch, and the gradient computes them
again. Each block looks at its rows of the bias first, and leaves out the keys at either end to
which none of its queries can give any weight.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..dialects import tile
from ..support.dtypes import BOOL, FLOAT32
from ..support.layout import ceil_div
from ..support.target import CACHE_LINE
from . import maths
from .function import Function
from .kernel import KernelRoutine
from .loop import fold_lanes
from .micro import Depth, MicroKernel, Pack
from .sharing import claim
from .team import Team
from .values import Index, Pointer, Value, dot, smaller, unravel

MASKED, UNMASKED = -1e30, -1e20
"""A key with a bias below the first has no weight, beside one with a bias above the second."""


class Matrix(NamedTuple):
    start: Pointer
    down: int
    across: int = 1

    def at(self, row: Index, column: Index = 0) -> Pointer:
        return self.start + dot((row, column), (self.down, self.across))

    def below(self, rows: Index) -> "Matrix":
        return self._replace(start=self.at(rows))

    @property
    def transposed(self) -> "Matrix":
        return Matrix(self.start, self.across, self.down)


class Panels(NamedTuple):
    """A right operand in scratch: panels of `width` columns, each with room for `depth` rows."""

    start: Pointer
    depth: int
    columns: int
    width: int

    @property
    def all(self) -> tuple[int, int]:
        return 0, ceil_div(self.columns, self.width)

    def panel(self, number: Index) -> Pointer:
        return self.start + number * (self.depth * self.width)

    def fill(self, source: Matrix, rows: Index) -> None:
        fn = self.start.fn
        for number in fn.loop(*self.all):
            for count in fn.widths(number, self.columns, self.width):
                pack = Pack(FLOAT32, count, source.across, self.width, ((0, source.down),))
                fn.call(pack, source.at(0, number * self.width), self.panel(number), rows)


Span = tuple[Index, Index]


class AttentionKernel(KernelRoutine[tile.AttentionOp]):
    kind = "attention"

    def emit_kernel(self, fn: Function, team: Team, operands: Sequence[Pointer]) -> None:
        self.fn, self.lanes, op = fn, fn.target.lanes(FLOAT32), self.op
        *batch, self.m, self.d = self.views[0].shape
        self.n, self.e = self.views[2].shape[-2:]
        self.height, self.block = op.height.data, op.block.data
        self.scratch: dict[str, Pointer] = {}
        start = team.scratch_of(team.number("tile")).to(FLOAT32)
        for name, size in op.regions_of_scratch().items():
            self.scratch[name], start = start, start + size
        self.pitch = op.pitches()
        self.weights = Matrix(self.scratch["weights"], self.pitch["keys"])

        # The gradients of a head's keys sum over its queries, so there an item is a whole head.
        blocks = 1 if op.backward.data else ceil_div(self.m, self.block)
        packed = [fn.index(-1)]  # The head whose keys and values are in scratch.
        for item in claim(team, math.prod(batch) * blocks, op.parallel.data, packed):
            head = item // blocks
            matrices, self.following = (
                self.matrices(operands, unravel(x, batch)) for x in (head, head + 1)
            )
            self.bias = matrices.pop(3) if op.biased.data else None
            del self.following[3 : 3 + op.biased.data]
            if op.backward.data:
                self.backward(*matrices)
            else:
                self.forward(item % blocks * self.block, packed[0].differs(head), *matrices)
            packed[0] = fn.index(head)

    def matrices(self, operands: Sequence[Pointer], at: Sequence[Index]) -> list[Matrix]:
        return [
            Matrix(x + dot(at, s), *s[-2:]) for x, s in zip(operands, self.strides, strict=True)
        ]

    def fetch_ahead(self, row: Index) -> None:
        """Ask for a row of the next head. Short, distant rows defeat the hardware prefetcher."""
        for matrix in self.following:
            for column in range(0, min(self.d, self.e), CACHE_LINE // FLOAT32.itemsize):
                matrix.at(row, column).prefetch(level=2)

    def panels(self, name: str, depth: int, columns: int, which: int) -> Panels:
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
        self.multiply(self.weights, (0, rows), live, values, values.all, sums)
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
                self.key_panels(live),
                changes,
            )
            for row in fn.loop(0, rows):
                self.differentiate_row(row, live, changes, scale)
            self.multiply(changes, (0, rows), live, keys, keys.all, sums)
            for row in fn.loop(0, rows):
                self.copy_row(sums.below(row), dq.below(top + row), self.d)
            for left, right, source, totals in (
                (changes, queries, q, key_sums),
                (self.weights, pulls, dy, value_sums),
            ):
                right.fill(source.below(top), rows)
                self.multiply(left.transposed, live, (0, rows), right, right.all, totals, adds=True)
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
        panels: Span,
        out: Matrix,
        adds: bool = False,
    ) -> None:
        fn, axes = self.fn, (Depth(0, lhs.across, rhs.width),)
        micro = MicroKernel(FLOAT32, self.height, rhs.width, lhs.down, axes, out.down, resumes=True)
        # A stretch of the panel stays in L1 while the block's rows pass over it.
        stretch = max(fn.target.l1 * 2 // 3 // (rhs.width * FLOAT32.itemsize), 1)
        for panel in fn.loop(*panels):
            for k in fn.loop(*depth, stretch):
                right, steps = rhs.panel(panel) + k * rhs.width, smaller(depth[1] - k, stretch)
                resume = 1 if adds else smaller(k - depth[0], 1)
                for row in fn.loop(*rows, self.height):
                    fn.call(
                        micro,
                        lhs.at(row, k),
                        right,
                        out.at(row, panel * rhs.width),
                        steps,
                        resume,
                        right,
                    )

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
            x = source.at(0, column).load(lanes, source.across)
            to.at(0, column).store(x if factor is None else x * factor, lanes, to.across)

    # Softmax

    def vectors(
        self, live: Span, carried: list[Value] | None = None
    ) -> Iterator[tuple[Index, int]]:
        last = (live[1] + self.lanes - 1) // self.lanes
        return self.fn.chunks(self.n, self.lanes, live[0] // self.lanes, last, carried)

    def key_panels(self, live: Span) -> Span:
        width = self.op.panels.data[0]
        return live[0] // width, (live[1] + width - 1) // width

    def live_keys(self, top: Index, rows: Index) -> Span:
        """The range of keys, in whole vectors, outside which a block's weights are all zero."""
        if self.bias is None:
            return 0, self.n
        fn, bias = self.fn, self.bias.below(top)
        rows = rows if bias.down else 1
        span = [fn.index(self.n), fn.index(0)]
        for column, lanes in self.vectors((0, self.n), span):
            matters = [fn.constant(0, BOOL, lanes)]
            for row in fn.loop(0, rows, carried=matters):
                matters[0] |= ~(bias.at(row, column).load(lanes, bias.across) < MASKED)
            is_live = fold_lanes(matters[0], "max")
            span[:] = (
                is_live.select(smaller(span[0], column), span[0]),
                is_live.select(column + lanes, span[1]),
            )
        # A query with no unmasked key at all spreads its weight over the masked ones.
        is_safe = [fn.constant(1, BOOL)]
        for row in fn.loop(0, (span[1] - span[0] < self.n).select(rows, 0), carried=is_safe):
            has_key = [fn.constant(0, BOOL, self.lanes)]
            for column, lanes in self.vectors((span[0], span[1]), has_key):
                found = bias.at(row, column).load(lanes, bias.across) > UNMASKED
                has_key[0] |= found.splat(lanes).padded(self.lanes, 0)
            is_safe[0] &= fold_lanes(has_key[0], "max")
        return is_safe[0].select(span[0], 0), is_safe[0].select(span[1], self.n)

    def weigh(self, q: Matrix, keys: Panels, top: Index, rows: Index) -> Span:
        """Leave a block's exponentials in `weights`, and what normalises each row in `factors`."""
        fn, weights, factors = self.fn, self.weights, self.scratch["factors"]
        live, scale = self.live_keys(top, rows), self.op.scale.data.elements.item()
        self.multiply(
            self.staged(q.below(top), rows, self.d),
            (0, rows),
            (0, self.d),
            keys,
            self.key_panels(live),
            weights,
        )
        for row in fn.loop(0, rows):
            peak = [fn.constant(-math.inf, FLOAT32, self.lanes)]
            for column, lanes in self.vectors(live, peak):
                score = weights.at(row, column).load(lanes) * scale
                if self.bias:
                    bias = self.bias.at(top + row, column).load(lanes, self.bias.across)
                    # A masked key counts for nothing, skipped or not, even if its score is NaN.
                    score = (bias < MASKED).select(bias, score + bias)
                weights.at(row, column).store(score)
                # A NaN is passed over here, and shows in the sum.
                score = score.padded(self.lanes, -math.inf)
                peak[0] = (score > peak[0]).select(score, peak[0])
            (factors + row).store(fold_lanes(peak[0], "max"))
        for row in fn.loop(0, rows):
            self.fetch_ahead(top + row)
            total, peak = [fn.constant(0, FLOAT32, self.lanes)], (factors + row).load()
            for column, lanes in self.vectors(live, total):
                weight = maths.exp_of_negative(weights.at(row, column).load(lanes) - peak)
                weights.at(row, column).store(weight)
                total[0] += weight.padded(self.lanes, 0)
            (factors + row).store(factor := 1 / fold_lanes(total[0], "add"))
            if self.op.guarded.data:
                with fn.when(factor.differs(factor)):
                    (factors + row).store(0)
                    for column, lanes in self.vectors(live):
                        weights.at(row, column).store(0, lanes)
        return live

    def differentiate_row(self, row: Index, live: Span, changes: Matrix, scale: float) -> None:
        """Normalise a row of weights, and turn their gradient into that of the unscaled scores."""
        factor, mean = (
            (self.scratch["factors"] + row).load(),
            [self.fn.constant(0, FLOAT32, self.lanes)],
        )
        for column, lanes in self.vectors(live, mean):
            weight = self.weights.at(row, column).load(lanes) * factor
            self.weights.at(row, column).store(weight)
            mean[0] += (weight * changes.at(row, column).load(lanes)).padded(self.lanes, 0)
        centre = fold_lanes(mean[0], "add")
        for column, lanes in self.vectors(live):
            weight, change = (x.at(row, column).load(lanes) for x in (self.weights, changes))
            changes.at(row, column).store(weight * (change - centre) * scale)
        # The last register tile of keys reaches past the live ones, where it must add nothing.
        for matrix in self.weights, changes:
            matrix.at(row, live[1]).store(0, self.height)
