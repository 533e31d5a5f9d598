"""Ops that work on each element alone."""

from functools import partial

from ...dialects import functions as f
from ...dialects.tensor import Tensor, elementwise, where
from ...support.dtypes import FLOATS, INTEGERS
from ...support.errors import ModelError
from ..ops.activations import swish
from .domain import imports

imports("Swish")(swish)
imports("Gelu")(partial(f.gelu, approximate=True))
imports("GeluErf")(f.gelu)
imports("Expm1")(f.expm1)
imports("Log1p")(f.log1p)
imports("Detach", widen=False)(f.stop_gradient)


@imports("Nop", widen=False)
def nop(x: Tensor) -> Tensor:
    return f.barrier(f.stop_gradient(x))


@imports("Scale")
def scale(x: Tensor, *, scale: float = 1.0) -> Tensor:
    return x * scale


@imports("ScaledAdd")
def scaled_add(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor | None = None,
    b_scale: Tensor | None = None,
    *,
    scale0: float = 1.0,
    scale1: float = 1.0,
) -> Tensor:
    first = a * (scale0 if a_scale is None else a_scale.cast(a.dtype))
    return f.stop_gradient(first + b * (scale1 if b_scale is None else b_scale.cast(b.dtype)))


@imports("Atan2")
def atan2(y: Tensor, x: Tensor) -> Tensor:
    return elementwise("atan2", y, x)


@imports("Fmod")
def fmod(a: Tensor, b: Tensor) -> Tensor:
    return a % f.stop_gradient(b)


@imports("Remainder")
def remainder(a: Tensor, b: Tensor) -> Tensor:
    return fmod(fmod(a, b) + f.stop_gradient(b), b)


@imports("IncrementMod")
def increment_mod(x: Tensor, *, increment: float, modulus: float) -> Tensor:
    return f.stop_gradient((x + increment) % modulus)


@imports("NearbyInt")
def round_to_even(x: Tensor) -> Tensor:
    return f.round_even(x) if x.dtype in FLOATS else x


@imports("Round")
def round_away(x: Tensor) -> Tensor:
    if x.dtype not in FLOATS:
        return x
    even = f.round_even(x)
    return where((abs(x) - abs(even)).equals(0.5), even + f.sign(x), even)


def _bitwise(function: str, *operands: Tensor) -> Tensor:
    for x in operands:
        if x.dtype not in INTEGERS:
            raise ModelError(f"a bitwise op takes integers, not {x.info}")
    return ~_bitwise("xor", *operands) if function == "xnor" else elementwise(function, *operands)


for _function in ("not", "and", "or", "xor", "xnor"):
    imports(f"Bitwise{_function.title()}")(partial(_bitwise, _function))
