"""The gradient of each primitive: from the result's gradient `dy`, one for each operand.

None stands for zero. The driver sums over the uses of a value, so no rule does.
"""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any, TypeVar

from xdsl.ir import Operation

from ...dialects import functions as f
from ...dialects import graph, scope
from ...dialects.tensor import Tensor, apply, elementwise, where
from ...support.dims import maximum
from ..rewriting import inline, tensors

OpT = TypeVar("OpT", bound=Operation)
Gradients = Sequence[Tensor | None]
Rule = Callable[[OpT, Tensor], Gradients]

RULES: dict[type[Operation], Rule[Any]] = {}


def gradient(*kinds: type[OpT]) -> Callable[[Rule[OpT]], Rule[OpT]]:
    def register(rule: Rule[OpT]) -> Rule[OpT]:
        RULES.update(dict.fromkeys(kinds, rule))
        return rule

    return register


def _share(dy: Tensor, wins: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """The gradient of the winner of a maximum or minimum. A tie is shared."""
    return where(wins, dy, where(a.equals(b), dy * 0.5, 0))


# Each is a function of dy, the result y and the operands.
DERIVATIVES: dict[str, Callable[..., Tensor | Gradients]] = {
    "add": lambda dy, y, a, b: (dy, dy),
    "sub": lambda dy, y, a, b: (dy, -dy),
    "mul": lambda dy, y, a, b: (dy * b, dy * a),
    "div": lambda dy, y, a, b: (dy / b, -dy * (y / b)),
    "rem": lambda dy, y, a, b: (dy, -dy * f.round_even((a - y) / b)),
    "pow": lambda dy, y, a, b: (
        where(b.equals(0), 0, dy * b * a ** (b - 1)),
        where(a.equals(0) & (b >= 0), 0, dy * y * f.log(a)),
    ),
    "atan2": lambda dy, y, a, b: (dy * b / (a * a + b * b), -dy * a / (a * a + b * b)),
    "max": lambda dy, y, a, b: (_share(dy, a > b, a, b), _share(dy, b > a, a, b)),
    "min": lambda dy, y, a, b: (_share(dy, a < b, a, b), _share(dy, b < a, a, b)),
    "neg": lambda dy, y, x: -dy,
    "abs": lambda dy, y, x: where(x > 0, dy, where(x < 0, -dy, 0)),
    "relu": lambda dy, y, x: where(y <= 0, 0, dy),
    "exp": lambda dy, y, x: dy * y,
    "expm1": lambda dy, y, x: dy * f.exp(x),
    "log": lambda dy, y, x: dy / x,
    "log1p": lambda dy, y, x: dy / (1 + x),
    "sqrt": lambda dy, y, x: dy / (2 * y),
    "tanh": lambda dy, y, x: dy * (1 - y * y),
    "sigmoid": lambda dy, y, x: dy * (y * (1 - y)),
    "erf": lambda dy, y, x: dy * (f.exp(-(x * x)) * (2 / math.sqrt(math.pi))),
    "sin": lambda dy, y, x: dy * f.cos(x),
    "cos": lambda dy, y, x: -dy * f.sin(x),
    "tan": lambda dy, y, x: dy * (1 + y * y),
    "asin": lambda dy, y, x: dy / f.sqrt((1 - x) * (1 + x)),
    "acos": lambda dy, y, x: -dy / f.sqrt((1 - x) * (1 + x)),
    "atan": lambda dy, y, x: dy / (1 + x * x),
    "sinh": lambda dy, y, x: dy * elementwise("cosh", x),
    "cosh": lambda dy, y, x: dy * elementwise("sinh", x),
    "asinh": lambda dy, y, x: dy / f.sqrt(x * x + 1),
    "acosh": lambda dy, y, x: dy / f.sqrt((x - 1) * (x + 1)),
    "atanh": lambda dy, y, x: dy / ((1 - x) * (1 + x)),
    **dict.fromkeys(("floor", "ceil", "round"), lambda dy, y, x: f.zeros_like(x)),
}


@gradient(*(graph.ARITHMETIC[function] for function in DERIVATIVES))
def arithmetic(op: graph.Arithmetic, dy: Tensor) -> Gradients:
    result = DERIVATIVES[op.function](dy, Tensor(op.result), *tensors(op.inputs))
    return [result] if isinstance(result, Tensor) else result


@gradient(graph.SelectOp)
def select(op: graph.SelectOp, dy: Tensor) -> Gradients:
    condition = Tensor(op.inputs[0])
    return None, where(condition, dy, 0), where(condition, 0, dy)


@gradient(graph.CastOp)
def cast(op: graph.CastOp, dy: Tensor) -> Gradients:
    return [dy.cast(Tensor(op.inputs[0]).dtype)]


@gradient(graph.WatchOp, graph.BarrierOp)
def identity(op: graph.Marker, dy: Tensor) -> Gradients:
    return [dy]


@gradient(graph.CustomGradientOp)
def custom(op: graph.CustomGradientOp, dy: Tensor) -> Gradients:
    return [None, *inline(op.rule, [dy])]


@gradient(graph.AllGatherOp)
def all_gather(op: graph.AllGatherOp, dy: Tensor) -> Gradients:
    """Each replica gets the sum of the gradients that all replicas have for its row."""
    total = apply(graph.AllGatherOp, dy, **op.settings).sum(0)
    return [f.take(total, apply(graph.ReplicaOp), 0)]


@gradient(graph.ReshapeOp)
def reshape(op: graph.ReshapeOp, dy: Tensor) -> Gradients:
    return [dy.reshape(Tensor(op.input).shape)]


@gradient(graph.TransposeOp)
def transpose(op: graph.TransposeOp, dy: Tensor) -> Gradients:
    return [dy.transpose(op.perm.data.index(axis) for axis in range(dy.rank))]


@gradient(graph.BroadcastOp)
def broadcast(op: graph.BroadcastOp, dy: Tensor) -> Gradients:
    return [f.sum_to(dy, Tensor(op.input).shape)]


@gradient(graph.SliceOp)
def slice_(op: graph.SliceOp, dy: Tensor) -> Gradients:
    starts, steps = op.starts.data, op.steps.data
    spans = [
        n + maximum(n - 1, 0) * (abs(step) - 1) for n, step in zip(dy.shape, steps, strict=True)
    ]
    runs = zip(starts, steps, spans, strict=True)
    before = [start if step > 0 else start + 1 - span for start, step, span in runs]
    sides = zip(Tensor(op.input).shape, before, spans, strict=True)
    after = [extent - low - span for extent, low, span in sides]
    forwards = dy.flip(axis for axis, step in enumerate(steps) if step < 0)
    return [f.pad(forwards, before, after, between=[abs(step) - 1 for step in steps])]


@gradient(graph.PadOp)
def pad(op: graph.PadOp, dy: Tensor) -> Gradients:
    before, after, between = op.before.data, op.after.data, op.between.data
    inner = f.sliced(dy, before, (gap + 1 for gap in between), Tensor(op.input).shape)
    if Tensor(op.fill).constant is not None:
        return inner, None
    return inner, (dy * f.pad(f.zeros_like(inner), before, after, 1, between)).sum()


@gradient(graph.ConcatOp)
def concat(op: graph.ConcatOp, dy: Tensor) -> Gradients:
    ends = [0, *accumulate(part.shape[op.axis.data] for part in tensors(op.inputs))]
    return [dy.along(op.axis.data, slice(*ends[i : i + 2])) for i in range(len(op.inputs))]


@gradient(graph.WindowsOp)
def windows(op: graph.WindowsOp, dy: Tensor) -> Gradients:
    return [apply(graph.OverlapAddOp, dy, shape=Tensor(op.input).shape, **op.settings)]


@gradient(graph.OverlapAddOp)
def overlap_add(op: graph.OverlapAddOp, dy: Tensor) -> Gradients:
    return [f.windows(dy, op.axes.data, op.sizes.data, op.strides.data, op.dilations.data)]


@gradient(graph.GatherOp)
def gather(op: graph.GatherOp, dy: Tensor) -> Gradients:
    table, indices = tensors(op.operands)
    return f.scatter(f.zeros_like(table), indices, dy, op.axis.data, "add"), None


@gradient(graph.ScatterOp)
def scatter(op: graph.ScatterOp, dy: Tensor) -> Gradients:
    table, indices, updates = tensors(op.operands)
    axis, y = op.axis.data, Tensor(op.result)
    read = lambda x: f.gather(x, indices, axis)
    into = lambda x, values, combiner: f.scatter(x, indices, values, axis, combiner)
    match op.combiner.data:
        case "add":
            return dy, None, read(dy)
        case "replace":
            order = f.positions(updates.shape, axis).broadcast(updates.shape)
            last = into(f.zeros_like(table).cast(order.dtype) - 1, order, "max")
            return where(last < 0, dy, 0), None, where(read(last).equals(order), read(dy), 0)
        case "mul":
            nonzero = lambda x: where(x.equals(0), 1, x)
            is_zero = lambda x: x.equals(0).cast(x.dtype)
            product = dy * into(nonzero(table), nonzero(updates), "mul")
            zeros = into(is_zero(table), is_zero(updates), "add")
            return (
                _others(product, zeros, table),
                None,
                _others(read(product), read(zeros), updates),
            )
        case _:
            kept, won = table.equals(y).cast(y.dtype), updates.equals(read(y)).cast(y.dtype)
            each = dy / into(kept, won, "add")
            return each * kept, None, read(each) * won


def _others(product: Tensor, zeros: Tensor, x: Tensor) -> Tensor:
    """The product of all factors but `x`, given that of the non-zero ones and how many are 0."""
    is_zero = x.equals(0)
    return where(zeros > is_zero.cast(x.dtype), 0, product / where(is_zero, 1, x))


@gradient(graph.ReduceOp)
def reduce(op: graph.ReduceOp, dy: Tensor) -> Gradients:
    x, axes = Tensor(op.input), op.axes.data
    match op.combiner.data:
        case "add":
            return [dy.broadcast(x.shape)]
        case "mul":
            product = where(x.equals(0), 1, x).prod(axes, keepdims=True)
            return [_others(dy * product, x.equals(0).cast(x.dtype).sum(axes, keepdims=True), x)]
        case _:
            won = x.equals(Tensor(op.result))
            return [where(won, dy / won.cast(x.dtype).sum(axes, keepdims=True), 0)]


@gradient(graph.CumulateOp)
def cumulate(op: graph.CumulateOp, dy: Tensor) -> Gradients:
    x, y, axis = Tensor(op.input), Tensor(op.result), op.axis.data
    onwards = lambda terms: f.cumulate(terms.flip(axis), "add", axis).flip(axis)
    match op.combiner.data:
        case "add":
            return [onwards(dy)]
        case "mul":
            zeros = f.cumulate(x.equals(0).cast(x.dtype), "add", axis)
            first_zero = x.equals(0) & zeros.equals(1)
            past_it = onwards(dy * f.cumulate(where(first_zero, 1, x), "mul", axis))
            return [where(zeros.equals(0), onwards(dy * y) / x, where(first_zero, past_it, 0))]
        case _:
            leader = f.cumulate(where(x.equals(y), f.positions(x.shape, axis), 0), "max", axis)
            return [f.scatter(f.zeros_like(x), leader, dy, axis, "add")]


@gradient(graph.MatmulOp)
def matmul(op: graph.MatmulOp, dy: Tensor) -> Gradients:
    (lhs, rhs), (left, right, result) = tensors(op.operands), graph.terms(op.spec.data)
    product = lambda spec, a, b: apply(graph.MatmulOp, a, b, spec=spec, partials=op.partials.data)
    return (
        product(f"{result},{right}->{left}", dy, rhs),
        product(f"{left},{result}->{right}", lhs, dy),
    )


@gradient(graph.ConvolutionOp)
def convolution(op: graph.ConvolutionOp, dy: Tensor) -> Gradients:
    images, filters = tensors(op.operands)
    strides, dilations, spread = op.strides.data, op.dilations.data, op.spread.data
    axes, before = range(len(strides)), op.before.data
    reach = [(filters.shape[i] - 1) * dilations[i] for i in axes]
    excess = [
        (images.shape[i + 1] - 1) * spread[i] - (dy.shape[i + 1] - 1) * strides[i] + before[i]
        for i in axes
    ]
    convolve = lambda *operands, **at: apply(graph.ConvolutionOp, *operands, **op.settings | at)
    d_images = convolve(
        dy,
        filters.flip(axes).swap_axes(-2, -1),
        strides=spread,
        spread=strides,
        before=tuple(reach[i] - before[i] for i in axes),
        after=tuple(excess),
    )
    # With batch and channels exchanged, the filters' gradient is the images correlated with dy.
    d_filters = convolve(
        images.swap_axes(0, -1),
        dy.move_axis(0, -2),
        strides=dilations,
        dilations=strides,
        after=tuple(reach[i] - excess[i] for i in axes),
    )
    return d_images, d_filters.move_axis(0, -2)


@gradient(graph.SoftmaxOp)
def softmax(op: graph.SoftmaxOp, dy: Tensor) -> Gradients:
    y = Tensor(op.result)
    # A fully masked row is NaN. If the model then discards it, no NaN may flow back.
    weigh = lambda x: x * y if op.guarded.data else where(x.equals(0), 0, x * y)
    return [weigh(dy - weigh(dy).sum(op.axis.data, keepdims=True))]


@gradient(graph.NormalizeOp)
def normalize(op: graph.NormalizeOp, dy: Tensor) -> Gradients:
    (x, epsilon), y, axes = tensors(op.operands), Tensor(op.result), op.axes.data
    mean = lambda terms: terms.mean(axes, keepdims=True)
    along_mean, along_y = mean(dy), mean(dy * y)
    scale = 1 / f.sqrt(f.moments(x, axes)[1] + epsilon)
    return (dy - along_mean - y * along_y) * scale, None


@gradient(graph.GeluOp)
def gelu(op: graph.GeluOp, dy: Tensor) -> Gradients:
    # The barrier makes this work from x alone, so the forward pass keeps no other tensor.
    x = f.barrier(Tensor(op.input))
    if op.approximate.data:
        t = f.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * (x * x * x)))
        density = (1 - t * t) * (math.sqrt(0.5 / math.pi) * (1 + 3 * 0.044715 * (x * x)))
    else:
        t = f.erf(x * math.sqrt(0.5))
        density = f.exp(x * x * -0.5) * math.sqrt(0.5 / math.pi)
    return [dy * (0.5 * (1 + t) + x * density)]


@gradient(graph.AttentionOp)
def attention(op: graph.AttentionOp, dy: Tensor) -> Gradients:
    types = op.operand_types[:3]
    fused = scope.emit(graph.AttentionGradientOp, [dy.value, *op.inputs], types, **op.settings)
    q, k, v, *bias = tensors(op.inputs)
    if not bias:
        return tensors(fused.results)
    # A bias that is trained needs the scores after all. Otherwise this is dead code.
    scores = q @ k.swap_axes(-2, -1) * op.scale.data.elements.item() + bias[0]
    weights = apply(graph.SoftmaxOp, scores, axis=q.rank - 1, guarded=op.guarded.data)
    d_weights = dy @ v.swap_axes(-2, -1)
    d_bias = weights * (d_weights - (weights * d_weights).sum(-1, keepdims=True))
    return [*tensors(fused.results), d_bias]
