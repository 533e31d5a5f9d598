"""Convolutions, spelled out as matmuls or as sums of products."""

import math
from itertools import pairwise

from ...dialects import functions as f
from ...dialects import graph, scope
from ...dialects.attributes import info_of
from ...dialects.tensor import Operand, Tensor, apply, full
from ...support.assumptions import typical
from ...support.dims import Dim, bounds, is_static, same
from ...support.dtypes import Shape
from ...support.layout import ceil_div
from ..rewriting import rewrites, tensors

UNCACHED = 1 << 17
"""Two operands of this many elements each overflow a core's own cache."""
FEW_PHASES = 4
"""Up to this many phases of an axis are a kernel each, which writes its results in place.

More are merged, and their results must then be copied apart. That costs more for a result that
does not fit the cache, so there the limit is doubled.
"""


def _spatial(values: Shape | list[int]) -> Shape:
    return (0, *values, 0, 0)


@rewrites(graph.ConvolutionOp)
def split_into_phases(op: graph.ConvolutionOp) -> Tensor | None:
    """Over images with s - 1 zeros between elements, every s-th output is a plain convolution."""
    steps = enumerate(zip(op.spread.data, op.strides.data, op.dilations.data, strict=True))
    axis = next((i for i, (s, stride, dilation) in steps if s > 1 == stride == dilation), None)
    if axis is None:
        return None
    if isinstance(before := op.before.data[axis], Dim) and math.isfinite(most := bounds(before)[1]):
        return _with_padding(op, axis, int(most))
    shape, spread, before = op.info.shape, op.spread.data[axis], int(before)
    length, taps = shape[axis + 1], Tensor(op.rhs).shape[axis]
    phases = spread if isinstance(length, Dim) else min(spread, length)
    starts = range(phases)
    if phases > FEW_PHASES * (2 if typical(op.info.size) >= UNCACHED else 1) and is_static([taps]):
        # Between these cuts, phases have the same padding and the same number of taps.
        cuts = [before % spread + 1, (before - taps) % spread + 1]
        starts = {0, *(n for n in cuts if n < phases)}
    runs = [_phases(op, axis, range(*run)) for run in pairwise([*sorted(starts), phases])]
    woven = f.concat(runs, axis + 2)
    woven = woven.reshape(graph.with_size(shape, axis + 1, woven.shape[axis + 1] * phases))
    return f.sliced(woven, (0,) * woven.rank, (1,) * woven.rank, shape)


def _with_padding(op: graph.ConvolutionOp, axis: int, most: int) -> Tensor:
    """Phases need a fixed padding, so take the largest and drop the outputs that it adds."""
    before = graph.with_size(op.before.data, axis, most)
    y = apply(graph.ConvolutionOp, *tensors(op.operands), **op.settings | {"before": before})
    starts = graph.with_size((0,) * y.rank, axis + 1, most - op.before.data[axis])
    return f.sliced(y, starts, (1,) * y.rank, op.info.shape)


def _phases(op: graph.ConvolutionOp, axis: int, run: range) -> Tensor:
    """Compute a run of phases as output channels of one convolution, and put them after `axis`."""
    (images, filters), shape = tensors(op.operands), op.info.shape
    spread, width = op.spread.data[axis], len(run)
    count = ceil_div(shape[axis + 1], spread)
    low, first = divmod(int(op.before.data[axis]) - run[-1], spread)
    # In a filter's gradient the taps are a run-time size, and may leave a phase with none.
    if is_static([length := filters.shape[axis]]) and first + width > length:
        return full((*shape[: axis + 1], count, width, *shape[axis + 2 :]), 0, images.dtype)
    if width == 1:
        taps = _every(filters, axis, first, spread)
    else:
        taps = f.windows(filters.along(axis, slice(first, None)), [axis], [width], [spread], [1])
        taps = taps.flip(-1).swap_axes(-2, -1).reshape((*taps.shape[:-2], -1))
    high = count + taps.shape[axis] - 1 - images.shape[axis + 1] - low
    changes = {"spread": 1, "before": low, "after": high}
    at = {name: graph.with_size(op.settings[name], axis, n) for name, n in changes.items()}
    y = apply(graph.ConvolutionOp, images, taps, **op.settings | at)
    if width == 1:
        return y.unsqueeze(axis + 2)
    return y.reshape((*y.shape[:-1], width, shape[-1])).move_axis(-2, axis + 2)


def _every(x: Tensor, axis: int, first: int, step: int) -> Tensor:
    """`x[first::step]` along an axis. As `first < step`, the axis may have any size."""
    if is_static([x.shape[axis]]):
        return x.along(axis, slice(first, None, step))
    return f.sliced_along(x, axis, first, ceil_div(x.shape[axis] - first, step), step)


def convolution(op: graph.ConvolutionOp) -> Tensor:
    """A convolution is a matmul with a view of sliding windows."""
    images, filters = tensors(op.operands)
    windows = windows_of(op, padded(op, images))
    return apply(graph.MatmulOp, windows, filters, spec=spec_of(op), partials=op.partials.data)


# From here to `is_depthwise`, a matmul counts as a convolution with no windows.


def spec_of(op: graph.Contraction) -> str:
    if isinstance(op, graph.MatmulOp):
        return op.spec.data
    place, tap = "xyzuvwab"[: op.info.rank - 3], "ijklmpqr"[: op.info.rank - 3]
    return f"n{place}gc{tap},{tap}gco->n{place}go"


def padded(op: graph.Contraction, images: Tensor, fill: Operand = 0) -> Tensor:
    if not isinstance(op, graph.ConvolutionOp):
        return images
    strides, dilations, spread = op.strides.data, op.dilations.data, op.spread.data
    filters, axes = info_of(op.rhs), range(len(strides))
    # Only as much padding as some window reaches.
    reached = [
        (op.info.shape[i + 1] - 1) * strides[i] + (filters.shape[i] - 1) * dilations[i] + 1
        for i in axes
    ]
    after = [
        reached[i] - (images.shape[i + 1] - 1) * spread[i] - 1 - op.before.data[i] for i in axes
    ]
    gaps = _spatial([step - 1 for step in spread])
    whole = f.pad(images, _spatial(op.before.data), _spatial(after), fill, gaps)
    # An empty axis has no gaps, and comes out too long. So a run-time size gets another form.
    shape = (images.shape[0], *reached, *images.shape[-2:])
    return f.sliced(whole, (0,) * whole.rank, (1,) * whole.rank, shape)


def windows_of(op: graph.Contraction, images: Tensor) -> Tensor:
    if not isinstance(op, graph.ConvolutionOp):
        return images
    taps = info_of(op.rhs).shape[:-3]
    return f.windows(images, range(1, len(taps) + 1), taps, op.strides.data, op.dilations.data)


def spread_over_result(op: graph.Contraction, side: int, x: Tensor) -> Tensor | None:
    """A parameter of an operand, with the axes of the result, unless it varies within a sum."""
    *letters, result = graph.terms(spec_of(op))
    own = letters[side]
    if isinstance(op, graph.ConvolutionOp) and not side:
        own = f"n{letters[1][:-3]}gc"
    summed = [axis for axis, letter in enumerate(own) if letter not in result]
    if not all(same(x.shape[axis], 1) for axis in summed):
        return None
    return f.arranged(x.squeeze(summed), "".join(c for c in own if c in result), result)


def is_depthwise(op: graph.Contraction) -> bool:
    """Whether no operand is reused along the result's last axis."""
    left, right, _ = graph.terms(spec := spec_of(op))
    column = graph.column_letter(spec, op.info.shape)
    return column in left and column in right


@rewrites(graph.MatmulOp)
def multiply_and_sum(op: graph.MatmulOp) -> Tensor | None:
    """A depthwise product gains nothing from register blocks."""
    if op.partials.data == "half" or not is_depthwise(op):
        return None
    left, right, result = graph.terms(op.spec.data)
    letters = result + "".join(letter for letter in left if letter not in result)
    a, b = f.arranged(Tensor(op.lhs), left, letters), f.arranged(Tensor(op.rhs), right, letters)
    # The mark tells the kernel that it is a half-precision contraction, for reports.
    mark = {"partials": op.partials} if op.partials.data else {}
    with scope.changed(placement={**op.attributes, **mark}):
        terms = a * b
        cut = _inner_sum_start(
            tuple(map(typical, terms.shape)), len(result), min(typical(a.size), typical(b.size))
        )
        parts = terms.sum(range(cut, terms.rank))
    return parts.sum(range(len(result), cut))


def _inner_sum_start(shape: Shape, depth: int, smaller: int) -> int:
    """Where to split the summed axes, those from `depth` on. The later ones are summed first.

    Every tap of a filter's gradient reads the whole of the `smaller` operand. Partial sums for each
    image or row let all the taps read one piece while it is in the cache.
    """
    if smaller < UNCACHED or math.prod(shape) < 2 * smaller:
        return depth
    cuts = range(depth, len(shape))
    return max((cut for cut in cuts if 4 * math.prod(shape[:cut]) <= smaller), default=depth)
