"""Identities that are exact. None reassociates floats or turns a division into a product."""

from xdsl.dialects.builtin import ModuleOp

from ...dialects import functions as f
from ...dialects import graph, scope
from ...dialects.tensor import Tensor, apply, broadcast_shapes, fold
from ...support.assumptions import magnitude
from ...support.dtypes import FLOAT32, HALVES, INTEGERS
from ..contracts import GRAPH, Pass
from ..rewriting import apply_patterns, operands_of, producer, rewrites, tensors, tidy


@rewrites(graph.Primitive)
def fold_constants(op: graph.Primitive) -> Tensor | None:
    if not op.operands or not all(isinstance(x.owner, graph.ConstantOp) for x in op.operands):
        return None
    return fold(type(op), tensors(op.operands), op.info, op.settings)


@rewrites(graph.Arithmetic)
def drop_neutral_operand(op: graph.Arithmetic) -> Tensor | None:
    """x * 1 = 1 * x = x / 1 = x; on integers, x + 0 = 0 + x = x"""
    if op.function not in ("mul", "div") and not (
        op.function == "add" and op.info.dtype in INTEGERS
    ):
        return None
    (a, b), neutral = tensors(op.inputs), int(op.function != "add")
    if b.splat == neutral:
        return a
    return b if a.splat == neutral and op.function != "div" else None


@rewrites(graph.SelectOp)
def decide_selection(op: graph.SelectOp) -> Tensor | None:
    """select(true, a, b) = a"""
    condition, chosen, other = tensors(op.inputs)
    return None if condition.splat is None else chosen if condition.splat else other


@rewrites(graph.CastOp)
def undo_widening(op: graph.CastOp) -> Tensor | None:
    """half(float32(half)) = half"""
    if op.info.dtype not in HALVES or not (inner := producer(op.inputs[0], graph.CastOp)):
        return None
    x = Tensor(inner.inputs[0])
    return x if x.dtype == op.info.dtype and inner.info.dtype == FLOAT32 else None


@rewrites(graph.Elementwise)
def compute_before_broadcast(op: graph.Elementwise) -> Tensor | None:
    """f(broadcast(a), broadcast(b)) = broadcast(f(a, b))"""
    if not all(isinstance(x.owner, graph.BroadcastOp | graph.ConstantOp) for x in op.inputs):
        return None
    sources: list[Tensor] = []
    for x in tensors(op.inputs):
        if (element := x.element) is not None:
            x = element
        elif inner := producer(x, graph.BroadcastOp):
            x = Tensor(inner.input)
        sources.append(x)
    shape = broadcast_shapes(*(x.shape for x in sources))
    if shape == op.info.shape:
        return None
    small = apply(type(op), *(x.broadcast(shape) for x in sources), **op.settings)
    return small.broadcast(op.info.shape)


@rewrites(graph.BroadcastOp)
def merge_broadcasts(op: graph.BroadcastOp) -> Tensor | None:
    """broadcast(broadcast(x)) = broadcast(x); one that repeats nothing is a reshape"""
    if Tensor(op.input).size == op.info.size:
        return Tensor(op.input).reshape(op.info.shape)
    inner = producer(op.input, graph.BroadcastOp)
    return inner and Tensor(inner.input).broadcast(op.info.shape)


@rewrites(graph.ReshapeOp)
def merge_reshapes(op: graph.ReshapeOp) -> Tensor | None:
    """reshape(reshape(x)) = reshape(x)"""
    inner = producer(op.input, graph.ReshapeOp)
    return inner and Tensor(inner.input).reshape(op.info.shape)


@rewrites(graph.TransposeOp)
def merge_transposes(op: graph.TransposeOp) -> Tensor | None:
    """transpose(transpose(x, p), q) = transpose(x, p[q])"""
    inner = producer(op.input, graph.TransposeOp)
    return inner and Tensor(inner.input).transpose(inner.perm.data[axis] for axis in op.perm.data)


@rewrites(graph.ReshapeOp)
def transpose_without_flattening(op: graph.ReshapeOp) -> Tensor | None:
    """unflatten(swap_last_two(flatten(x))) = swap_last_two(x), as PyTorch exports keys"""
    if not (swap := producer(op.input, graph.TransposeOp)) or swap.perm.data != (0, 2, 1):
        return None
    x, shape = Tensor(swap.input), op.info.shape
    if shape[-2:] != swap.info.shape[1:] or not producer(swap.input, graph.ReshapeOp):
        return None
    return x.reshape(shape[:-2] + x.shape[1:]).swap_axes(-2, -1)


@rewrites(graph.PadOp)
def pad_before_transpose(op: graph.PadOp) -> Tensor | None:
    """pad(transpose(x)) = transpose(pad(x)), so a convolution and its gradient share a pad"""
    if not (inner := producer(op.input, graph.TransposeOp)):
        return None
    perm = inner.perm.data
    amounts = {
        name: tuple(values[perm.index(axis)] for axis in range(len(perm)))
        for name, values in op.settings.items()
    }
    return apply(graph.PadOp, Tensor(inner.input), Tensor(op.fill), **amounts).transpose(perm)


@rewrites(graph.ARITHMETIC["add"])
def join_padded_parts(op: graph.Arithmetic) -> Tensor | None:
    """pad(a) + pad(b) = pad(concat(a, b)) where b starts as a ends: the gradient of a split"""
    pads = [pad for x in op.inputs if (pad := producer(x, graph.PadOp))]
    if len(pads) < 2 or any(Tensor(pad.fill).splat != 0 or any(pad.between.data) for pad in pads):
        return None
    first, second = sorted(pads, key=lambda pad: [*map(magnitude, pad.before.data)])
    sides = zip(*(side.data for pad in pads for side in (pad.before, pad.after)), strict=True)
    axes = [axis for axis, amounts in enumerate(sides) if amounts[:2] != amounts[2:]]
    if len(axes) != 1:
        return None
    a, b, axis = Tensor(first.input), Tensor(second.input), axes[0]
    if first.before.data[axis] + a.shape[axis] != second.before.data[axis]:
        return None
    return f.pad(f.concat([a, b], axis), first.before.data, second.after.data)


@rewrites(graph.ConcatOp)
def merge_concats(op: graph.ConcatOp) -> Tensor | None:
    """concat(concat(a, b), c) = concat(a, b, c)"""
    parts: list[Tensor] = []
    for x in op.inputs:
        inner = producer(x, graph.ConcatOp)
        parts += tensors(
            inner.inputs if inner and inner.axis == op.axis and x.has_one_use() else [x]
        )
    return f.concat(parts, op.axis.data) if len(parts) > len(op.inputs) else None


@rewrites(graph.MatmulOp)
def absorb_operand_transposes(op: graph.MatmulOp) -> Tensor | None:
    """matmul("mk,kn->mn", a, transpose(b)) = matmul("mk,nk->mn", a, b)"""
    *letters, result = graph.terms(op.spec.data)
    operands = tensors(op.operands)
    for side, x in enumerate(op.operands):
        if inner := producer(x, graph.TransposeOp):
            perm, operands[side] = inner.perm.data, Tensor(inner.input)
            letters[side] = "".join(letters[side][perm.index(axis)] for axis in range(len(perm)))
            spec = f"{','.join(letters)}->{result}"
            return apply(graph.MatmulOp, *operands, spec=spec, partials=op.partials.data)
    return None


@rewrites(graph.TransposeOp)
def absorb_result_transpose(op: graph.TransposeOp) -> Tensor | None:
    """transpose(matmul("hqk,hkd->hqd")) = matmul("hqk,hkd->qhd"), if the last axis stays last"""
    inner, perm = producer(op.input, graph.MatmulOp), op.perm.data
    if not inner or perm[-1] != len(perm) - 1 or not op.input.has_one_use():
        return None
    left, right, result = graph.terms(inner.spec.data)
    spec = f"{left},{right}->{''.join(result[axis] for axis in perm)}"
    with scope.changed(location=inner.location, placement=inner.attributes):
        return apply(graph.MatmulOp, *tensors(inner.operands), **inner.settings | {"spec": spec})


@rewrites(graph.SelectOp)
def guard_softmax(op: graph.SelectOp) -> Tensor | None:
    """select(y != y, 0, y) = guarded softmax, where y is a softmax"""
    condition, chosen, y = op.inputs
    if not (softmax := producer(y, graph.SoftmaxOp)) or Tensor(chosen).splat != 0:
        return None
    if [x.value for x in operands_of(condition, "ne")] != [y, y]:
        return None
    return apply(graph.SoftmaxOp, Tensor(softmax.input), axis=softmax.axis.data, guarded=True)


PATTERNS = (
    fold_constants,
    drop_neutral_operand,
    decide_selection,
    undo_widening,
    compute_before_broadcast,
    merge_broadcasts,
    merge_reshapes,
    merge_transposes,
    transpose_without_flattening,
    pad_before_transpose,
    join_padded_parts,
    merge_concats,
    absorb_operand_transposes,
    absorb_result_transpose,
    guard_softmax,
)


class Simplify(Pass):
    name = "simplify"
    accepts, leaves = GRAPH, GRAPH

    def rewrite(self, op: ModuleOp) -> None:
        apply_patterns(op, PATTERNS)
        tidy(op)
