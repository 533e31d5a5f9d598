"""Makes the gradient of a norm zero where the norm is zero, as PyTorch does for `std` and `cdist`.

Exporters spell these out as the root of a sum of squares. The root's slope at zero is infinite and
the squares' is zero, so the chain rule alone gives NaN. Any other root keeps its infinite slope.
"""

import math
from collections.abc import Collection

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from ...dialects import functions as f
from ...dialects import graph, scope
from ...dialects.tensor import Tensor, apply, where
from ...dialects.traversal import walk
from ..rewriting import replace, tensors
from ..views import trace


def _function(op: object) -> str:
    return op.function if isinstance(op, graph.Elementwise) else ""


def _is_zero(x: SSAValue) -> bool:
    return Tensor(x).splat == 0


def _is_square(op: Operation) -> bool:
    """a a, (w a) a, a product of a tensor with a view of itself, or a power above one"""
    if isinstance(op, graph.MatmulOp):
        return trace(op.lhs)[0] is trace(op.rhs)[0]
    if _function(op) != "mul":
        return _exponent(op) > 1
    a, b = op.operands
    factors = lambda x: x.owner.operands if _function(x.owner) == "mul" else ()
    return a is b or a in factors(b) or b in factors(a)


def _is_clamp(op: Operation) -> bool:
    """max(x, 0), which is how |a|² + |b|² - 2 a b is kept from rounding below zero"""
    if _function(op) == "max":
        return any(map(_is_zero, op.operands))
    if _function(op) != "select" or _function(test := op.operands[0].owner) != "lt":
        return False
    (x, bound), (_, chosen, other) = test.operands, op.operands  # type: ignore[union-attr]
    return x is other and _is_zero(bound) and _is_zero(chosen)


def _keeps_squares(op: Operation, squares: Collection[SSAValue]) -> bool:
    """Whether an op only moves, weighs or adds up squares."""
    if not any(x in squares for x in op.operands):
        return False
    function = _function(op)
    if function == "mul" or isinstance(op, graph.Contraction):
        return True
    if function in ("add", "sub"):
        return all(x in squares or _is_zero(x) for x in op.operands)
    if function in ("select", "max", "min") or isinstance(op, graph.ConcatOp | graph.ScatterOp):
        choices = (x for x in tensors(op.operands) if x.dtype == Tensor(op.results[0]).dtype)
        return all(x.constant is not None or x.value in squares for x in choices)
    passes_on = function in ("div", "abs", "relu", "cast") or isinstance(op, _PASS_ON)
    return passes_on and op.operands[0] in squares


_PASS_ON = (
    graph.View
    | graph.Marker
    | graph.CustomGradientOp
    | graph.PadOp
    | graph.GatherOp
    | graph.ReduceOp
    | graph.CumulateOp
)


def _exponent(op: Operation) -> float:
    if _function(op) == "pow":
        return Tensor(op.operands[1]).splat or 0
    return 0.5 if _function(op) == "sqrt" else 0


def _flatten_at_zero(root: graph.Arithmetic) -> None:
    """Where x is 0, take the root's slope at infinity, which is 0. A mask would hide NaNs too."""
    x, exponent = Tensor(root.inputs[0]), _exponent(root)
    away = lambda z: where(z.equals(0), math.inf, z)
    with scope.before(root):
        y = apply(type(root), *tensors(root.inputs))
        if exponent == 0.5:
            rule = lambda dy: [dy / (2 * away(y))]
        else:
            rule = lambda dy: [dy * exponent * away(x) ** (exponent - 1)]
        replace(root, [f.custom_gradient(y, [x], rule).value])


def guard_zero_norms(module: ModuleOp) -> None:
    squares: set[SSAValue] = set()
    for op in walk(module):
        if isinstance(op, graph.Arithmetic) and 0 < _exponent(op) < 1 and op.inputs[0] in squares:
            _flatten_at_zero(op)
        elif _is_square(op) or _is_clamp(op) or _keeps_squares(op, squares):
            squares.update(op.results)
