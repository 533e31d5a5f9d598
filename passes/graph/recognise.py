"""Recovers composites from the arithmetic that exporters spell them out in.

A composite has a kernel or a gradient that is faster and more stable than its parts. A part
that something else uses, such as a fetched tensor, is still computed.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from ...dialects import functions as f
from ...dialects import graph
from ...dialects.attributes import Literal
from ...dialects.tensor import Tensor, apply, constant, elementwise, where
from ...dialects.traversal import users
from ...support.dims import is_static, minimum
from ...support.dtypes import FLOAT32
from ..contracts import GRAPH, Pass
from ..rewriting import Pattern, apply_patterns, find, operands_of, producer, rewrites, tensors
from .simplify import merge_transposes

DEEPEST = 4
"""No pattern looks through more products, or more sums, than this."""
MASK_FILL = -1e30
"""A fill at or below this acts as a bias: in float32, adding a score does not change it."""
FEWEST_KEYS = 16
"""With fewer, the attention kernel's vectors would be mostly empty."""


def _has_one_user(x: Tensor) -> bool:
    if x.constant is not None:
        return False
    # An optimizer's scalars have a user for every weight, so this stops at the second.
    first = next(others := users(x.value), None)
    return first is not None and all(user is first for user in others)


def _parts(x: Tensor, function: str) -> list[Tensor]:
    return operands_of(x, function) if _has_one_user(x) else []


def _product(function: str, a: Tensor, b: Tensor, depth: int = 0) -> tuple[float, list[Tensor]]:
    (c, xs), (d, ys) = _factors(a, depth + 1), _factors(b, depth + 1)
    return (c * d, xs + ys) if function == "mul" else (c / d, xs)


def _factors(x: Tensor, depth: int = 0) -> tuple[float, list[Tensor]]:
    """A value as a number times some tensors."""
    if x.splat is not None:
        return x.splat, []
    if depth < DEEPEST and (parts := _parts(x, "mul")):
        return _product("mul", parts[0], parts[1], depth)
    if depth < DEEPEST and (parts := _parts(x, "div")) and parts[1].splat:
        return _product("div", parts[0], parts[1], depth)
    return 1.0, [x]


def _is_power(y: Tensor, coefficient: float, x: Tensor, exponent: int = 1) -> bool:
    number, others = _factors(y)
    is_x = [other.constant is None and other.value is x.value for other in others]
    return is_x == [True] * exponent and math.isclose(number, coefficient, rel_tol=1e-6)


def _both_ways(pair: list[Tensor]) -> list[list[Tensor]]:
    return [pair, pair[::-1]] if len(pair) == 2 else []


@rewrites(graph.ARITHMETIC["mul"])
def gelu(op: graph.Arithmetic) -> Tensor | None:
    """x (1 + erf(x / sqrt 2)) / 2, or x (1 + tanh(sqrt(2 / pi) (x + 0.044715 x^3))) / 2"""
    if op.info.dtype != FLOAT32:
        return None
    half, factors = _product("mul", Tensor(op.inputs[0]), Tensor(op.inputs[1]))
    for x, gate in _both_ways(factors) if half == 0.5 else ():
        for one, curve in _both_ways(_parts(gate, "add")):
            if one.splat != 1 or x.constant is not None:
                continue
            if any(_is_power(z, math.sqrt(0.5), x) for z in _parts(curve, "erf")):
                return f.gelu(x)
            for slope, inner in map(_factors, _parts(curve, "tanh")):
                terms = _both_ways(_parts(inner[0], "add")) if len(inner) == 1 else []
                is_cubic = any(
                    _is_power(a, 1, x) and _is_power(b, 0.044715, x, 3) for a, b in terms
                )
                if is_cubic and math.isclose(slope, math.sqrt(2 / math.pi), rel_tol=1e-6):
                    return f.gelu(x, approximate=True)
    return None


def _mean_of(x: Tensor) -> graph.ReduceOp | None:
    """The sum that a value is the mean of."""
    parts = operands_of(x, "div")
    total = producer(parts[0], graph.ReduceOp) if parts else None
    if not total or total.combiner.data != "add":
        return None
    count = math.prod(Tensor(total.input).shape[axis] for axis in total.axes.data)
    return total if parts[1].splat == count else None


def _unbroadcast(x: Tensor) -> Tensor:
    op = producer(x, graph.BroadcastOp)
    return Tensor(op.input) if op else x


@rewrites(graph.ARITHMETIC["div"])
def normalisation(op: graph.Arithmetic) -> Tensor | None:
    """c / sqrt(mean(c c) + epsilon), where c = x - mean(x)"""
    centred, deviation = tensors(op.inputs)
    difference, root = operands_of(centred, "sub"), _parts(_unbroadcast(deviation), "sqrt")
    if not difference or not root or difference[0].constant is not None or op.info.dtype != FLOAT32:
        return None
    x, total = difference[0], _mean_of(_unbroadcast(difference[1]))
    for variance, epsilon in _both_ways(_parts(root[0], "add")):
        squares = _mean_of(variance)
        if not total or not squares or epsilon.splat is None or total.input is not x.value:
            continue
        if squares.axes == total.axes and _is_power(Tensor(squares.input), 1, centred, 2):
            return f.normalize(x, total.axes.data, epsilon.splat)
    return None


@rewrites(graph.ReshapeOp)
def group_normalisation(op: graph.ReshapeOp) -> Tensor | None:
    """reshape(normalize(reshape(x)) * a + b), over a row for each group, as PyTorch exports it"""
    y, affine = Tensor(op.input), []
    for function in "add", "mul":
        if parts := _parts(y, function):
            y, affine = parts[0], [(function, parts[1]), *affine]
    norm = producer(y, graph.NormalizeOp) if _has_one_user(y) else None
    rows = producer(norm.input, graph.ReshapeOp) if norm and norm.axes.data == (2,) else None
    if not norm or not rows or y.rank != 3 or (x := Tensor(rows.input)).rank < 4:
        return None
    (batch, groups, _), channels = y.shape, x.shape[1]
    fits = x.shape == op.info.shape and x.shape[0] == batch and is_static([groups, channels])
    given = [_unbroadcast(z) if z.element is None else z.element for _, z in affine]
    if not fits or channels % groups or any(z.shape not in ((), (groups, 1)) for z in given):
        return None
    y = f.normalize_groups(x, groups, Tensor(norm.epsilon))
    for (function, _), z in zip(affine, given, strict=True):
        each = z.broadcast((groups, channels // groups)).reshape((channels, *[1] * (x.rank - 2)))
        y = elementwise(function, y, each)
    return y


def _unscaled(x: Tensor) -> tuple[float, Tensor]:
    number, others = _factors(x)
    return (number, others[0]) if len(others) == 1 else (1.0, x)


class _Scores(NamedTuple):
    product: graph.MatmulOp
    scale: float
    biases: tuple[Tensor, ...] = ()
    masks: tuple[tuple[Tensor, float, float], ...] = ()
    """Selections that act as biases: a condition, and the bias where it is true and is false."""


def _scores(x: Tensor, differentiated: bool, depth: int = 0) -> _Scores | None:
    if depth > DEEPEST:
        return None
    scale, core = _unscaled(x)
    if _has_one_user(core) and (matmul := producer(core, graph.MatmulOp)):
        return _Scores(matmul, scale)
    for inner, bias in _both_ways(_parts(x, "add")):
        if found := _scores(inner, differentiated, depth + 1):
            return found._replace(biases=(*found.biases, bias))
    select = producer(x, graph.SelectOp) if _has_one_user(x) else None
    condition, *choices = tensors(select.inputs) if select else [x]
    for inner, masked in _both_ways(choices):
        fill = masked.splat
        if (
            fill is not None
            and fill <= MASK_FILL
            and (found := _scores(inner, differentiated, depth + 1))
        ):
            # In a fully masked row, a finite fill and a bias differ in their gradients, and in
            # whether other biases still count.
            if fill != -math.inf and (differentiated or found.biases or found.masks):
                return None
            biases = (0.0, fill) if inner is choices[0] else (fill, 0.0)
            return found._replace(masks=(*found.masks, (condition, *biases)))
    return None


def _expanded(x: Tensor, term: str, letters: str, sizes: dict[str, int]) -> Tensor:
    return f.arranged(x, term, letters).broadcast(sizes[letter] for letter in letters)


def attention(op: graph.MatmulOp, differentiated: bool) -> Tensor | None:
    """softmax(scale q k + bias) v"""
    weights, v = tensors(op.operands)
    softmax = producer(weights, graph.SoftmaxOp) if _has_one_user(weights) else None
    if not softmax or op.info.dtype != FLOAT32 or op.partials.data or weights.rank < 2:
        return None
    if softmax.axis.data != weights.rank - 1 or not (
        found := _scores(Tensor(softmax.input), differentiated)
    ):
        return None
    product, scale, biases, conditions = found
    of_q, of_k, of_scores = graph.terms(product.spec.data)
    of_weights, of_v, of_result = graph.terms(op.spec.data)
    depth, width = set(of_q) - set(of_scores), set(of_v) - set(of_weights)
    if len(depth) != 1 or len(width) != 1 or of_scores[-2] in of_k or of_scores[-1] in of_q:
        return None
    if (
        product.partials.data
        or of_weights[-2] in of_v
        or set(of_result) != {*of_weights[:-1], *width}
    ):
        return None
    if is_static(weights.shape[-1:]) and weights.shape[-1] < FEWEST_KEYS:
        return None
    (q_scale, q), (k_scale, k) = map(_unscaled, tensors(product.operands))
    (d,), (e,), batch = depth, width, of_scores[:-2]
    first = dict(zip(of_q + of_k, q.shape + k.shape, strict=True))
    second = dict(zip(of_weights + of_v, weights.shape + v.shape, strict=True))
    # The kernel is written for its numbers of features, and for at least one key.
    if not is_static([first[d], second[e]]) or weights.shape[-1] < minimum(1, *op.info.shape):
        return None
    biases = [*biases, *(where(test, constant(a, FLOAT32), b) for test, a, b in conditions)]
    y = apply(
        graph.AttentionOp,
        _expanded(q, of_q, batch + of_scores[-2] + d, first),
        _expanded(k, of_k, batch + of_scores[-1] + d, first),
        _expanded(v, of_v, of_weights[:-2] + of_weights[-1] + e, second),
        *([sum(biases[1:], biases[0])] if biases else []),
        scale=Literal.of(np.array(scale * q_scale * k_scale, FLOAT32)),
        guarded=softmax.guarded.data,
    )
    return y.transpose((of_weights[:-1] + e).index(letter) for letter in of_result)


def _before_repeating(x: Tensor) -> Tensor | None:
    """[*B, groups, heads of a group, N, D], if `x` is such a broadcast with those axes merged."""
    merge = producer(x, graph.ReshapeOp)
    if not merge or not producer(merge.input, graph.BroadcastOp):
        return None
    apart = Tensor(merge.input)
    fits = (
        apart.rank == x.rank + 1 > 3
        and apart.shape[:-4] + apart.shape[-2:] == x.shape[:-3] + x.shape[-2:]
    )
    return apart if fits and math.prod(apart.shape[-4:-2]) == x.shape[-3] else None


@rewrites(graph.AttentionOp)
def grouped_heads(op: graph.AttentionOp) -> Tensor | None:
    """Heads that share keys and values get an axis of their own, so that those are not copied."""
    q, k, v, *bias = tensors(op.inputs)
    keys, values = map(_before_repeating, (k, v))
    if keys is None or values is None or keys.shape[:-1] != values.shape[:-1]:
        return None
    q, *bias = (x.reshape(keys.shape[:-2] + x.shape[-2:]) for x in (q, *bias))
    return apply(graph.AttentionOp, q, keys, values, *bias, **op.settings).reshape(op.info.shape)


@dataclass(frozen=True)
class Recognise(Pass):
    name = "recognise"
    accepts, leaves = GRAPH, GRAPH
    attention: bool = True

    def rewrite(self, op: ModuleOp) -> None:
        differentiated = bool(find(op, graph.GradientOp))
        fused = Pattern(graph.MatmulOp, lambda matmul: attention(matmul, differentiated))
        of_attention = [fused, merge_transposes, grouped_heads] if self.attention else []
        apply_patterns(op, [gelu, normalisation, group_normalisation, *of_attention])
