"""Activations, and products that have one fused into them."""

from collections.abc import Sequence
from typing import Any

from ...dialects import functions as f
from ...dialects.tensor import Tensor
from ..ops import activations
from ..ops.arithmetic import clip
from ..ops.convolution import conv
from ..ops.linear_algebra import gemm
from ..ops.recurrent import ACTIVATIONS as RECURRENT_ACTIVATIONS
from ..registry import Limits
from .domain import biased, imports

_SHARED = "Relu Tanh Sigmoid Softsign Softplus Elu LeakyRelu ThresholdedRelu HardSigmoid ScaledTanh"
ACTIVATIONS = {name: RECURRENT_ACTIVATIONS[name.lower()] for name in _SHARED.split()} | {
    "": (lambda x: x, ()),
    "Selu": (activations.selu, ("alpha", "gamma")),
    "HardSwish": (activations.hard_swish, ()),
    "Clip": (clip, ("low", "high")),
}
"""Each with its parameters, in the order in which FusedConv lists them."""
_KNOWN_ACTIVATION = Limits({"activation": ACTIVATIONS})


@imports("Gelu", "BiasGelu")
def gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return f.gelu(biased(x, bias))


@imports("FastGelu")
def fast_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return f.gelu(biased(x, bias), approximate=True)


@imports("QuickGelu")
def quick_gelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return x * f.sigmoid(x * alpha)


@imports("FusedMatMul")
def fused_matmul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    def operand(x: Tensor, moves_batch: int, is_transposed: int) -> Tensor:
        x = x.move_axis(0, -2) if moves_batch else x
        return x.swap_axes(-2, -1) if is_transposed and x.rank > 1 else x

    product = operand(a, transBatchA, transA) @ operand(b, transBatchB, transB)
    return product if alpha == 1 else product * alpha


@imports("FusedGemm", limits=_KNOWN_ACTIVATION)
def fused_gemm(*inputs: Tensor, activation: str = "", **options: Any) -> Tensor:
    function, parameters = ACTIVATIONS[activation]
    given = {name: options.pop(f"activation_{name}", None) for name in ("alpha", "beta", "gamma")}
    settings = {name: given[name] for name in parameters if given.get(name) is not None}
    return function(gemm(*inputs, **options), **settings)


@imports("FusedConv", limits=_KNOWN_ACTIVATION)
def fused_conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **options: Any,
) -> Tensor:
    function, parameters = ACTIVATIONS[activation]
    settings = dict(zip(parameters, activation_params, strict=False))
    return function(biased(conv(x, w, bias, **options), residual), **settings)
