"""Functions over `Tensor`: the vocabulary of import rules, gradients, losses and optimizers."""

import math
from collections.abc import Callable, Iterable, Sequence

from ..support.dims import same
from ..support.dtypes import FLOAT32, FLOATS, HALVES, INT64, INTEGERS, UINT32, UINT64, DType, Shape
from . import graph, scope
from .attributes import tensor_type
from .control_flow import passed, region
from .slicing import at_least
from .syntax import as_size
from .tensor import Axes, Operand, Tensor, apply, constant, elementwise, full, iota, where


def _unary(function: str) -> Callable[[Tensor], Tensor]:
    return lambda x: elementwise(function, x)


exp, expm1, log, log1p, sqrt = map(_unary, ("exp", "expm1", "log", "log1p", "sqrt"))
tanh, erf, sigmoid, relu = map(_unary, ("tanh", "erf", "sigmoid", "relu"))
sin, cos, floor, ceil, round_even = map(_unary, ("sin", "cos", "floor", "ceil", "round"))


def maximum(a: Operand, b: Operand) -> Tensor:
    return elementwise("max", a, b)


def minimum(a: Operand, b: Operand) -> Tensor:
    return elementwise("min", a, b)


def is_nan(x: Tensor) -> Tensor:
    return x.differs(x)


def is_finite(x: Tensor) -> Tensor:
    return abs(x.widened()) < math.inf


def sign(x: Tensor) -> Tensor:
    return where(is_nan(x), stop_gradient(x), (x > 0).cast(x.dtype) - (x < 0).cast(x.dtype))


def zeros_like(x: Tensor) -> Tensor:
    return full(x.shape, 0, x.dtype)


def positions(shape: Shape, axis: int) -> Tensor:
    """The index along `axis`, shaped to broadcast against `shape`."""
    return iota(shape[axis]).reshape(graph.with_size((1,) * len(shape), axis % len(shape), -1))


def sum_to(x: Tensor, shape: Shape) -> Tensor:
    """Undo a broadcast from `shape`."""
    padded = (1,) * (x.rank - len(shape)) + shape
    return x.sum([a for a in range(x.rank) if same(padded[a], 1)], keepdims=True).reshape(shape)


# Moving elements


def arranged(x: Tensor, letters: str, order: str) -> Tensor:
    """The axes, which `letters` name, in `order`, with size one for a letter that `x` lacks."""
    shape = [x.shape[letters.index(letter)] if letter in letters else 1 for letter in order]
    return x.transpose(letters.index(c) for c in order if c in letters).reshape(shape)


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    axis = parts[0].axis(axis)
    graph.ConcatOp.infer(*(part.info for part in parts), axis=axis)
    parts = [part for part in parts if not same(part.shape[axis], 0)] or parts[:1]
    return parts[0] if len(parts) == 1 else apply(graph.ConcatOp, *parts, axis=axis)


def stack(parts: Sequence[Tensor], axis: int = 0) -> Tensor:
    return concat([part.unsqueeze(axis) for part in parts], axis)


def pad(
    x: Tensor,
    before: Sequence[int],
    after: Sequence[int],
    fill: Operand = 0,
    between: Sequence[int] | None = None,
) -> Tensor:
    """Pad every axis with a scalar. A negative amount removes elements instead."""
    low, high = (tuple(at_least(n, 0) for n in side) for side in (before, after))
    gaps = tuple(between or (0,) * x.rank)
    value = fill.reshape(()) if isinstance(fill, Tensor) else constant(fill, x.dtype)
    shape = graph.PadOp.infer(x.info, value.info, before=low, after=high, between=gaps).shape
    if x.info.is_empty:
        x = value.broadcast(shape)
    elif not same(shape, x.shape):
        x = apply(graph.PadOp, x, value, before=low, after=high, between=gaps)
    starts = [kept - wanted for kept, wanted in zip(low, before, strict=True)]
    sides = zip(shape, starts, high, after, strict=True)
    sizes = [size - start - kept + wanted for size, start, kept, wanted in sides]
    return sliced(x, starts, (1,) * x.rank, [size if size >= 0 else 0 for size in sizes])


def sliced(x: Tensor, starts: Iterable[int], steps: Iterable[int], shape: Iterable[int]) -> Tensor:
    """A slice whose shape is known, and need not be worked out from its bounds."""
    settings = {"starts": tuple(starts), "steps": tuple(steps), "shape": tuple(shape)}
    is_whole = same((*settings.values(),), ((0,) * x.rank, (1,) * x.rank, x.shape))
    return x if is_whole else apply(graph.SliceOp, x, **settings)


def sliced_along(x: Tensor, axis: int, start: int, size: int, step: int = 1) -> Tensor:
    """The same on one axis."""
    starts, steps = (graph.with_size((n,) * x.rank, axis, m) for n, m in ((0, start), (1, step)))
    return sliced(x, starts, steps, graph.with_size(x.shape, axis, size))


def windows(
    x: Tensor,
    axes: Iterable[int],
    sizes: Iterable[int],
    strides: Iterable[int],
    dilations: Iterable[int],
) -> Tensor:
    """Sliding windows over `axes`. The axes within a window come last."""
    return apply(
        graph.WindowsOp,
        x,
        axes=tuple(map(x.axis, axes)),
        sizes=tuple(sizes),
        strides=tuple(strides),
        dilations=tuple(dilations),
    )


def gather(table: Tensor, indices: Tensor, axis: int) -> Tensor:
    """NumPy's `take_along_axis`, with indices clamped to the axis."""
    return apply(graph.GatherOp, table, indices.cast(INT64), axis=table.axis(axis))


def take(table: Tensor, indices: Tensor, axis: int) -> Tensor:
    """NumPy's `take`, with indices clamped to the axis."""
    axis = table.axis(axis)
    shape = (*table.shape[:axis], *indices.shape, *table.shape[axis + 1 :])
    if (known := indices.elements) is not None and known.size:
        first = as_size(known.flat[0])
        is_run = all(same(index, first + i) for i, index in enumerate(known.flat))
        if is_run and 0 <= first <= table.shape[axis] - known.size:
            return sliced_along(table, axis, first, known.size).reshape(shape)
    rows = indices.reshape(graph.with_size((1,) * table.rank, axis, indices.size))
    return gather(table, rows, axis).reshape(shape)


def scatter(
    table: Tensor, indices: Tensor, updates: Tensor, axis: int, combiner: str = "replace"
) -> Tensor:
    """The table, with updates combined into the elements that `gather` would read."""
    if updates.info.is_empty:
        return table
    operands = (table, indices.cast(INT64), updates)
    return apply(graph.ScatterOp, *operands, axis=table.axis(axis), combiner=combiner)


def cumulate(x: Tensor, combiner: str, axis: int) -> Tensor:
    return apply(graph.CumulateOp, x.widened(), combiner=combiner, axis=x.axis(axis)).cast(x.dtype)


def argsort(x: Tensor, axis: int, *, descending: bool = False, first: int = 0) -> Tensor:
    axis = x.axis(axis)
    return apply(graph.ArgsortOp, x.widened(), axis=axis, descending=descending, first=first)


# Composites


def softmax(x: Tensor, axis: int) -> Tensor:
    return apply(graph.SoftmaxOp, x.widened(), axis=x.axis(axis)).cast(x.dtype)


def log_softmax(x: Tensor, axis: int) -> Tensor:
    """The largest weight, which is 1, stays out of the sum: results near zero keep their digits."""
    shifted = x - stop_gradient(x.max(axis, keepdims=True))
    peak = shifted.equals(0)
    ties = peak.cast(x.dtype).sum(axis, keepdims=True) - 1
    y = shifted - log1p(where(peak, 0, exp(shifted)).sum(axis, keepdims=True) + ties)
    return custom_gradient(y, [x], lambda dy: [dy - exp(y) * dy.sum(axis, keepdims=True)])


def moments(x: Tensor, axes: Axes) -> tuple[Tensor, Tensor]:
    """The mean and biased variance, in two passes so that a large mean does no harm."""
    reduced = x.axes(axes)
    mean = x.mean(reduced, keepdims=True)
    centred = x - mean
    return mean, (centred * centred).mean(reduced, keepdims=True)


def normalize(x: Tensor, axes: Axes, epsilon: float) -> Tensor:
    wide = x.widened()
    y = apply(graph.NormalizeOp, wide, constant(epsilon, wide.dtype), axes=x.axes(axes))
    return y.cast(x.dtype)


def normalize_groups(x: Tensor, groups: int, epsilon: Operand) -> Tensor:
    """Normalise each group of channels of [N, C, *S].

    Only the channels' means are split into groups, so `x` can keep its channels last.
    """

    def mean(terms: Tensor) -> Tensor:
        means = terms.mean(range(2, x.rank), keepdims=True)
        grouped = means.reshape((x.shape[0], groups, x.shape[1] // groups))
        return grouped.mean(2, keepdims=True).broadcast(grouped.shape).reshape(means.shape)

    centred = x - mean(x)
    return centred * (1 / sqrt(mean(centred * centred) + epsilon))


def gelu(x: Tensor, *, approximate: bool = False) -> Tensor:
    return apply(graph.GeluOp, x.widened(), approximate=approximate).cast(x.dtype)


def convolve(
    images: Tensor,
    filters: Tensor,
    *,
    strides: Iterable[int],
    dilations: Iterable[int],
    before: Iterable[int],
    after: Iterable[int],
    spread: Iterable[int] | None = None,
) -> Tensor:
    """Correlate images [N, *S, G, C] with filters [*K, G, C, O], giving [N, *S', G, O]."""
    return apply(
        graph.ConvolutionOp,
        images,
        filters,
        strides=tuple(strides),
        dilations=tuple(dilations),
        before=tuple(before),
        after=tuple(after),
        spread=tuple(spread or (1,) * (images.rank - 3)),
        partials=scope.current().partials,
    )


# Randomness


def seed() -> Tensor:
    """The uint64 key of this micro-batch."""
    return apply(graph.SeedOp)


def mix(key: Tensor, counter: Operand) -> Tensor:
    """Element `counter` of the SplitMix64 sequence from `key`: a new key, or 64 random bits."""
    step = counter.cast(UINT64) if isinstance(counter, Tensor) else constant(counter, UINT64)
    z = key + (step + 1) * 0x9E3779B97F4A7C15
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9
    z = (z ^ (z >> 27)) * 0x94D049BB133111EB
    return z ^ (z >> 31)


def uniform(key: Tensor, shape: Shape) -> Tensor:
    """float32 values in [0, 1), which depend on nothing but the key and their position."""
    counter = constant(0, INT64)
    for axis, size in enumerate(shape):
        counter = counter * size + positions(shape, axis)
    return (mix(key, counter) >> 40).cast(UINT32).cast(FLOAT32) * 2.0**-24


def round_stochastically(x: Tensor, key: Tensor) -> Tensor:
    """One of the two float16 values beside a float32, as a float32, so that the mean is `x`."""
    power = (x.bitcast(UINT32) & 0x7F800000).bitcast(FLOAT32)
    gap = maximum(power, 2.0**-14) * 2.0**-10
    below = floor(x / gap)
    chosen = (below + (uniform(key, x.shape) < x / gap - below).cast(FLOAT32)) * gap
    return where(is_nan(chosen), x, chosen)


# Effects


def check(condition: Tensor, message: str) -> None:
    """Fail the call, before anything is updated, unless every element is true."""
    if condition.splat or (holds := condition.min()).splat:
        return
    scope.emit(graph.CheckOp, [holds.value], message=message)


def report(function: str, argument: str, *tensors: Tensor) -> None:
    """Call `function(argument, *arrays)` on the host."""
    values = [x.value for x in tensors]
    scope.emit(graph.ReportOp, values, function=function, argument=argument)


# Steering the compiler


def stop_gradient(x: Tensor) -> Tensor:
    return x if x.constant is not None else apply(graph.StopGradientOp, x)


def watch(x: Tensor) -> Tensor:
    return apply(graph.WatchOp, x)


def barrier(x: Tensor) -> Tensor:
    return apply(graph.BarrierOp, x)


def custom_gradient(
    y: Tensor, inputs: Sequence[Tensor], rule: Callable[[Tensor], Sequence[Tensor]]
) -> Tensor:
    """`y`, with `rule` giving the gradient of each input from the gradient of `y`."""
    if y.info.is_empty or all(x.constant is not None for x in inputs):
        return y
    body = region([y.info.gradient], rule)
    operands = [passed(x) for x in (y, *inputs)]
    op = scope.emit(graph.CustomGradientOp, operands, [operands[0].type], [body])
    return Tensor(op.result).unrounded(y.dtype)


def standing_for(y: Tensor, x: Tensor) -> Tensor:
    """The value `y` with the gradient of `x`, which differs only in rounding or edge cases."""
    return custom_gradient(y, [x], lambda dy: [dy.cast(x.info.gradient.dtype)])


def cast_back(y: Tensor, dtype: DType) -> Tensor:
    """Cast a result that was computed in floats. A cast to integers passes the gradient on."""
    is_cut = y.dtype in FLOATS and dtype in INTEGERS
    return standing_for(y.cast(dtype), y) if is_cut else y.cast(dtype)


def rounded(x: Tensor, dtype: DType) -> Tensor:
    """A cast that rounds even where the scope defers rounding. Its gradient is not rounded."""
    if dtype not in HALVES or not scope.current().defers_rounding:
        return x.cast(dtype)
    if x.dtype == dtype and x.wide is None:
        return x
    y = apply(graph.CastOp, x.widened(), to=dtype.name)
    return standing_for(y, x.widened())


def gradients(
    output: Tensor, inputs: Sequence[Tensor], seed: Tensor, *, checked: bool = False
) -> list[Tensor]:
    """The gradient of each input, given that the gradient of `output` is `seed`."""
    y, *xs = (x if x.wide is None else x.wide for x in (output, *inputs))
    operands = [x.value for x in (y, seed.cast(y.dtype), *xs)]
    op = scope.emit(graph.GradientOp, operands, [tensor_type(x.info) for x in xs], checked=checked)
    return [Tensor(dx).unrounded(x.dtype) for dx, x in zip(op.results, inputs, strict=True)]
