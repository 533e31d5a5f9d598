"""Ops on segments: reductions by index, and sequences that are packed into one tensor."""

from collections.abc import Sequence

from ...dialects import functions as f
from ...dialects.control_flow import for_loop
from ...dialects.graph import with_size
from ...dialects.tensor import Tensor, full, iota, where
from ...support.dims import same
from ...support.dtypes import INT32, INT64, Shape, identity
from ...support.errors import ModelError
from ..node import Subgraph
from ..ops.operands import aligned, checked_indices, require_choice
from .domain import imports

COMBINERS = {"sum": "add", "max": "max", "min": "min", "mul": "mul", "none": "replace"}


def padded_index_shape(shape: Shape, rank: int, axis: int, grouped: bool) -> Shape:
    """A vector lies along the axis, and any other index gains trailing axes."""
    if len(shape) == grouped + 1 and axis >= grouped:
        return with_size((*shape[:grouped], *[1] * (rank - grouped)), axis, shape[-1])
    return (*shape, *[1] * (rank - len(shape)))


def _spread_indices(indices: Tensor, x: Tensor, axis: int, grouped: bool) -> Tensor:
    """Indices that have the shape of `x`, or are one vector along the axis for each group."""
    if indices.rank > x.rank:
        raise ModelError(f"Invalid rank for indices input {indices.info}: the data is {x.info}")
    ones = (*x.shape[:grouped], *[1] * (x.rank - grouped))
    vector = with_size(ones, axis, x.shape[axis])
    if indices.rank == grouped + 1 and indices.shape == (*x.shape[:grouped], x.shape[axis]):
        return indices.reshape(vector)
    indices = aligned(indices, 0, x.rank)
    if indices.shape in (x.shape, vector):
        return indices
    if all(size in (1, wanted) for size, wanted in zip(indices.shape, x.shape, strict=True)):
        raise ModelError("Partial broadcasting of indices is not currently supported")
    raise ModelError(f"Failed to expand 'indices' shape {indices.info} to match 'src' {x.info}")


@imports("ScatterReduce")
def scatter_reduce(
    x: Tensor,
    indices: Tensor,
    initial: Tensor | None = None,
    *,
    axis_size: int,
    axis: int = -1,
    reduction: str = "sum",
    group_size: int = 1,
    enable_index_broadcast: int = 1,
) -> Tensor:
    require_choice("reduction", reduction, COMBINERS)
    if not -x.rank <= axis < x.rank:
        raise ModelError(f"axis = {axis} is outside the acceptable range [{-x.rank}, {x.rank - 1}]")
    if axis_size < 1:
        raise ModelError(f"axis_size = {axis_size} is not valid (must be > 0)")
    axis, combiner = x.axis(axis), COMBINERS[reduction]
    if enable_index_broadcast:
        indices = _spread_indices(indices, x, axis, group_size > 1)
    else:
        indices = indices.reshape(padded_index_shape(indices.shape, x.rank, axis, group_size > 1))
        x = x[tuple(map(slice, indices.shape))]
    shape = with_size(x.shape, axis, axis_size) if initial is None else initial.shape
    untouched = full(shape, reduction == "mul", x.dtype) if initial is None else initial
    # The data may reach only the leading corner of the other axes.
    corner = with_size(x.shape, axis, shape[axis])
    start = untouched[tuple(map(slice, corner))]
    indices = checked_indices(indices, shape[axis], untouched)
    if initial is None and combiner in ("max", "min"):
        y = _combine(full(corner, identity(combiner, x.dtype), x.dtype), indices, x, axis, combiner)
        y = where(_touched(y, indices, x, axis), y, 0)
    else:
        y = _combine(start, indices, x, axis, combiner)
    if same(corner, shape):
        return y
    rest = [whole - part for whole, part in zip(shape, corner, strict=True)]
    grown = lambda part: f.pad(part, [0] * x.rank, rest)
    return where(grown(full(corner, 1, INT32)) > 0, grown(y), untouched)


def _touched(table: Tensor, indices: Tensor, x: Tensor, axis: int) -> Tensor:
    return f.scatter(full(table.shape, 0, INT32), indices, full(x.shape, 1, INT32), axis) > 0


def _combine(table: Tensor, indices: Tensor, x: Tensor, axis: int, combiner: str) -> Tensor:
    """A scatter in which ties and overwritten elements get the whole gradient, not a share."""
    y = f.scatter(table, indices, x, axis, combiner)
    read = lambda source: f.gather(source, indices, axis)

    def gradient(dy: Tensor) -> list[Tensor]:
        if combiner == "replace":
            return [where(_touched(y, indices, x, axis), 0, dy), read(dy)]
        return [where(table.equals(y), dy, 0), where(x.equals(read(y)), read(dy), 0)]

    return y if combiner in ("add", "mul") else f.custom_gradient(y, [table, x], gradient)


def _copy_runs(
    source: Tensor, destination: Tensor, counts: Tensor, origins: Tensor, targets: Tensor
) -> Tensor:
    """The destination, with `counts[i]` rows from `origins[i]` copied to `targets[i]`."""
    counts, origins, targets = (x.cast(INT64).reshape([x.size]) for x in (counts, origins, targets))
    fits = (origins + counts <= source.shape[0]) & (targets + counts <= destination.shape[0])
    f.check((counts <= 0) | fits & (origins >= 0) & (targets >= 0), "a sequence is out of range")
    within = iota(destination.shape[0]).unsqueeze(1) - targets
    rows = where((within >= 0) & (within < counts), origins + within, -1).max(1)
    return where(aligned(rows >= 0, 0, source.rank), f.take(source, rows, 0), destination)


@imports("SequenceSlice", widen=False)
def sequence_slice(
    source: Tensor,
    destination: Tensor,
    counts: Tensor,
    origins: Tensor,
    targets: Tensor,
    *,
    zeroUnused: int = 0,
) -> Tensor:
    background = f.zeros_like(destination) if zeroUnused else destination
    return f.stop_gradient(_copy_runs(source, background, counts, origins, targets))


@imports("PackedDataBlock", widen=False)
def packed_data_block(
    *inputs: Tensor,
    maxSequenceLengths: Sequence[int],
    resultSize: int,
    callbackBatchSize: int,
    callback: Subgraph,
) -> Tensor:
    """The inputs are data, offsets and lengths for each argument; then the result's last two."""
    if len(inputs) != 3 * len(maxSequenceLengths) + 2:
        raise ModelError(f"{len(inputs)} inputs do not fit {len(maxSequenceLengths)} lengths")
    *packed, targets, counts = inputs
    steps, spare = divmod(counts.size, callbackBatchSize)
    if spare:
        raise ModelError(f"{counts.size} sequences are not whole batches of {callbackBatchSize}")

    def unpack(data: Tensor, offsets: Tensor, lengths: Tensor, longest: int) -> Tensor:
        batched = (steps, callbackBatchSize, 1)
        offsets, lengths = (x.cast(INT64).reshape(batched) for x in (offsets, lengths))
        rows = f.take(data, offsets + iota(longest), 0)
        return where(aligned(iota(longest) < lengths, 0, rows.rank), rows, 0)

    padded = map(unpack, packed[0::3], packed[1::3], packed[2::3], maxSequenceLengths)
    run = lambda step, *batches: callback(*batches, step=step)
    (results,) = for_loop(steps, [], [iota(steps), *padded], run)
    longest, row = results.shape[2], results.shape[3:]
    source = results.reshape((counts.size * longest, *row))
    zeros = full((resultSize, *row), 0, results.dtype)
    return _copy_runs(source, zeros, counts, iota(counts.size) * longest, targets)
