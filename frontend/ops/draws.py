"""Random ops. Every call draws anew, from the session's seed and the node's own."""

import math
from collections.abc import Callable, Sequence

import ml_dtypes
import numpy as np

from ...dialects import functions as f
from ...dialects.tensor import Tensor
from ...support.dtypes import FLOAT32, FLOATS, HALVES, INT32, UINT64, DType, Shape
from ...support.errors import ModelError
from ..node import Node
from ..registry import imports
from .operands import element_type


def seeded_key(node: Node, seed: float | None) -> Tensor:
    return node.key() if seed is None else f.mix(node.key(), int(np.float64(seed).view(UINT64)))


def _unit(key: Tensor, shape: Shape, dtype: DType) -> Tensor:
    """Draws from [0, 1), in the type that `dtype` is computed in."""
    if dtype not in FLOATS:
        raise ModelError(f"random numbers need a float type, not {dtype.name}")
    return f.uniform(key, shape).cast(FLOAT32 if dtype in HALVES else dtype)


def _uniform(
    key: Tensor, shape: Shape, dtype: DType, *, low: float = 0.0, high: float = 1.0
) -> Tensor:
    unit = _unit(key, shape, dtype)
    if dtype in HALVES:
        levels = 2 ** (ml_dtypes.finfo(dtype).nmant + 1)
        unit = f.floor(unit * levels) / levels  # rounding to nearest could give 1
    return (low + (high - low) * unit).cast(dtype)


def _normal(
    key: Tensor, shape: Shape, dtype: DType, *, mean: float = 0.0, scale: float = 1.0
) -> Tensor:
    """The Box-Muller transform."""
    radial, angular = (_unit(f.mix(key, index), shape, dtype) for index in range(2))
    return (mean + scale * f.sqrt(-2 * f.log1p(-radial)) * f.cos(math.tau * angular)).cast(dtype)


def _import_distribution(op_type: str, draw: Callable[..., Tensor]) -> None:
    @imports(op_type, widen=False)
    def of_shape(
        *,
        node: Node,
        shape: Sequence[int],
        dtype: int = 0,
        seed: float | None = None,
        **parameters: float,
    ) -> Tensor:
        key = seeded_key(node, seed)
        return draw(key, tuple(shape), element_type(dtype, FLOAT32), **parameters)

    @imports(f"{op_type}Like", widen=False)
    def like(
        x: Tensor, *, node: Node, dtype: int = 0, seed: float | None = None, **parameters: float
    ) -> Tensor:
        return draw(seeded_key(node, seed), x.shape, element_type(dtype, x.dtype), **parameters)


_import_distribution("RandomUniform", _uniform)
_import_distribution("RandomNormal", _normal)


@imports("Bernoulli", widen=False)
def bernoulli(p: Tensor, *, node: Node, dtype: int = 0, seed: float | None = None) -> Tensor:
    hits = _unit(seeded_key(node, seed), p.shape, p.dtype) < p.widened()
    return hits.cast(element_type(dtype, p.dtype))


@imports("Multinomial")
def multinomial(
    logits: Tensor, *, node: Node, dtype: int = 0, sample_size: int = 1, seed: float | None = None
) -> Tensor:
    """A sample is the number of classes whose running weight a uniform draw reaches."""
    if logits.rank != 2 or logits.shape[1] == 0:
        raise ModelError(f"the input must have the shape [batch, classes], not {logits.info}")
    logits = f.stop_gradient(logits)
    running = f.cumulate(f.exp(logits - logits.max(1, keepdims=True)), "add", 1)[:, None]
    draws = _unit(seeded_key(node, seed), (logits.shape[0], sample_size, 1), logits.dtype)
    reached = running[..., :-1] <= draws * running[..., -1:]
    return reached.cast(element_type(dtype, INT32)).sum(2)
