"""Ops whose output size depends on data. Only the count leaves the graph to decide the shape."""

import math

from ...dialects import functions as f
from ...dialects.control_flow import for_loop, while_loop
from ...dialects.tensor import Tensor, constant, full, iota, where
from ...support.dims import same
from ...support.dtypes import BOOL, INT64, Shape
from ...support.errors import ModelError
from ..registry import imports
from .indexing import strides_of
from .operands import checked_indices, read_size


def _true_positions(mask: Tensor) -> Tensor:
    """Where the flattened mask is true, in order."""
    flat = mask.reshape([mask.size])
    count = read_size(flat.cast(INT64).sum())
    # False elements all land in one spare slot at the end.
    slots = where(flat, f.cumulate(flat.cast(INT64), "add", 0) - 1, count)
    return f.scatter(full([count + 1], 0, INT64), slots, iota(mask.size), 0)[:count]


def _coordinates(flat: Tensor, shape: Shape) -> Tensor:
    """Positions in a flattened tensor as one row for each axis."""
    return flat / constant(strides_of(shape), INT64)[:, None] % constant(shape, INT64)[:, None]


@imports("NonZero")
def non_zero(x: Tensor) -> Tensor:
    return _coordinates(_true_positions(x.cast(BOOL)), x.shape)


@imports("Compress", widen=False)
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    if condition.rank != 1:
        raise ModelError(f"the condition must be a vector, not {condition.info}")
    x, axis = (x.reshape([x.size]), 0) if axis is None else (x, x.axis(axis))
    return f.take(x, checked_indices(_true_positions(condition), x.shape[axis], x), axis)


def _lexicographic_order(rows: Tensor) -> Tensor:
    """Stable sorts by each column, from the last to the first."""
    count, width = rows.shape
    if rows.info.is_empty:
        return iota(count)
    if same(width, 1):
        return f.argsort(rows[:, 0], 0)

    def sort_by(order: Tensor, column: Tensor) -> list[Tensor]:
        return [f.gather(order, f.argsort(f.gather(column, order, 0), 0), 0)]

    return for_loop(width, [iota(count)], [rows.swap_axes(0, 1)], sort_by, reverse=True)[0]


@imports("Unique")
def unique(x: Tensor, *, axis: int | None = None, sorted: int = 1) -> list[Tensor]:
    x, axis = (x.reshape([x.size]), 0) if axis is None else (x, x.axis(axis))
    slices, count = f.stop_gradient(x).move_axis(axis, 0), x.shape[axis]
    rows = slices.reshape((count, math.prod(slices.shape[1:])))
    order = _lexicographic_order(rows)
    earlier, later = (f.take(rows, at, 0) for at in (f.gather(order, iota(count) - 1, 0), order))
    changes = (earlier.differs(later) & ~(f.is_nan(earlier) & f.is_nan(later))).max(1)
    opens_run = changes | iota(count).equals(0)
    starts = _true_positions(opens_run)
    first = f.gather(order, starts, 0)
    counts = f.concat([starts, constant([count], INT64)], 0)[1:] - starts
    inverse = f.scatter(iota(count), order, f.cumulate(opens_run.cast(INT64), "add", 0) - 1, 0)
    if not sorted:
        arrival = f.argsort(first, 0)
        first, counts = f.gather(first, arrival, 0), f.gather(counts, arrival, 0)
        inverse = f.gather(f.argsort(arrival, 0), inverse, 0)
    return [f.take(x, first, axis), first, inverse, counts]


def _corners(boxes: Tensor, centred: int) -> Tensor:
    """Each box as its two lower and then its two upper coordinates."""
    a, b = boxes[..., :2], boxes[..., 2:]
    return f.concat([a - b / 2, a + b / 2] if centred else [f.minimum(a, b), f.maximum(a, b)], -1)


def _intersection_over_union(a: Tensor, b: Tensor) -> Tensor:
    def area(low: Tensor, high: Tensor) -> Tensor:
        sides = f.relu(high - low)
        return sides[..., 0] * sides[..., 1]

    shared = area(f.maximum(a[..., :2], b[..., :2]), f.minimum(a[..., 2:], b[..., 2:]))
    return shared / (area(a[..., :2], a[..., 2:]) + area(b[..., :2], b[..., 2:]) - shared)


@imports("NonMaxSuppression")
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    most: Tensor | None = None,
    overlap_threshold: Tensor | None = None,
    score_threshold: Tensor | None = None,
    *,
    center_point_box: int = 0,
) -> Tensor:
    """Each step keeps the best box left, in every image and class at once."""
    if scores.rank != 3 or boxes.shape != (scores.shape[0], scores.shape[2], 4):
        raise ModelError(f"boxes {boxes.info} and scores {scores.info} do not belong together")
    if most is None or scores.info.is_empty:
        return full((0, 3), 0, INT64)
    limit = most.reshape(())
    threshold = 0 if overlap_threshold is None else f.stop_gradient(overlap_threshold).reshape(())
    order = f.argsort(scores, 2, descending=True)
    corners = f.gather(
        _corners(f.stop_gradient(boxes), center_point_box)[:, None], order[..., None], 2
    )
    # A spare box is the best where none is left, or where there was none to begin with.
    choices = f.pad(corners, (0, 0, 0, 0), (0, 0, 1, 0))
    place = f.positions(scores.shape, 2)
    candidates = full(scores.shape, True, BOOL)
    if score_threshold is not None:
        candidates = f.gather(scores, order, 2) > score_threshold.reshape(())

    def keep_best(_: Tensor, steps: Tensor, left: Tensor, kept: Tensor) -> list[Tensor]:
        best = where(left, place, scores.shape[2]).min(2, keepdims=True)
        overlap = _intersection_over_union(corners, f.gather(choices, best[..., None], 2))
        left = left & place.differs(best) & ~(overlap > threshold)
        return [left.max() & (steps + 1 < limit), steps + 1, left, kept | place.equals(best)]

    start = [limit > 0, constant(0, INT64), candidates, full(scores.shape, False, BOOL)]
    chosen = _true_positions(while_loop(start, keep_best)[3])
    image, label, _ = (_coordinates(chosen, scores.shape)[axis] for axis in range(3))
    return f.stack([image, label, f.gather(order.reshape([-1]), chosen, 0)], 1)
