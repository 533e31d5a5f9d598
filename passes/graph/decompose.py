"""Rewrites composite ops as the few primitives that kernels are made of, after differentiation."""

import math
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp

from ...dialects import functions as f
from ...dialects import graph
from ...dialects.tensor import Tensor, where
from ..contracts import DECOMPOSED, DIFFERENTIATED, Pass
from ..rewriting import apply_patterns, rewrites, tensors
from .codes import Centred, multiplies_bfloat16
from .convolutions import convolution, multiply_and_sum, split_into_phases
from .winograd_cost import best_gradient_patch, best_patch


@rewrites(graph.SoftmaxOp)
def softmax(op: graph.SoftmaxOp) -> Tensor:
    x, axis = Tensor(op.input), op.axis.data
    weights = f.exp(x - x.max(axis, keepdims=True))
    y = weights * (1 / weights.sum(axis, keepdims=True))
    return where(f.is_nan(y), 0, y) if op.guarded.data else y


@rewrites(graph.NormalizeOp)
def normalize(op: graph.NormalizeOp) -> Tensor:
    x, epsilon = tensors(op.operands)
    mean, variance = f.moments(x, op.axes.data)
    return (x - mean) * (1 / f.sqrt(variance + epsilon))


@rewrites(graph.GeluOp)
def gelu(op: graph.GeluOp) -> Tensor:
    x = Tensor(op.input)
    if op.approximate.data:
        # (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel when u is very negative.
        return x * f.sigmoid(x * (math.sqrt(8 / math.pi) * (1 + 0.044715 * (x * x))))
    return 0.5 * x * (1 + f.erf(x * math.sqrt(0.5)))


@dataclass(frozen=True)
class Decompose(Pass):
    name = "decompose"
    accepts, leaves = DIFFERENTIATED, DECOMPOSED
    winograd: bool = False
    """Whether to leave the convolutions whole that the `winograd` pass may take."""

    def rewrite(self, op: ModuleOp) -> None:
        @rewrites(graph.ConvolutionOp)
        def direct(op: graph.ConvolutionOp) -> Tensor | None:
            is_large = self.winograd and (best_patch(op) or best_gradient_patch(op))
            is_narrow = multiplies_bfloat16(op) or all(map(Centred.of, tensors(op.operands)))
            return None if is_large or is_narrow else convolution(op)

        apply_patterns(op, [softmax, normalize, gelu, split_into_phases, direct, multiply_and_sum])
