"""A few layers over the values of a `Model`. They make their weights, with PyTorch's names."""

import math
import zlib

import numpy as np

from ...support.arguments import require_count, require_share
from ...support.errors import InputError
from . import ops
from .values import Value, weight_beside

__all__ = ["dropout", "layer_norm", "linear", "mean_pool"]


def linear(x: Value, outputs: int, name: str, *, bias: bool = True, seed: int = 0) -> Value:
    """`x @ weight.T + bias`. The first values depend on the name and the seed."""
    inputs, outputs = _features(x, name), require_count("outputs", outputs)
    random, bound = np.random.default_rng([seed, zlib.crc32(name.encode())]), 1 / math.sqrt(inputs)
    draw = lambda *shape: random.uniform(-bound, bound, shape)
    y = x @ weight_beside(x, f"{name}.weight", draw(outputs, inputs)).T
    return y + weight_beside(x, f"{name}.bias", draw(outputs)) if bias else y


def dropout(x: Value, p: float = 0.5) -> Value:
    """It drops in training steps, and nowhere else."""
    return ops.Dropout(x, ratio=p) if require_share("p", p) else x


def mean_pool(x: Value, mask: Value | None = None) -> Value:
    """The mean of [batch, position, feature] over the positions that the mask does not make 0."""
    if mask is None:
        return x.mean(1)
    weights = (mask if x.dtype is None else mask.astype(x.dtype))[:, :, None]
    count = weights.sum(1)
    return (x * weights).sum(1) / (count + (count == 0))


def layer_norm(x: Value, name: str, *, eps: float = 1e-5) -> Value:
    """Over the last axis. It is spelled out, so that it serves every opset."""
    features, centred = _features(x, name), x - x.mean(-1, keepdims=True)
    y = centred / ops.Sqrt((centred * centred).mean(-1, keepdims=True) + eps)
    gain = weight_beside(x, f"{name}.weight", np.ones(features))
    return y * gain + weight_beside(x, f"{name}.bias", np.zeros(features))


def _features(x: Value, layer: str) -> int:
    if not isinstance(x, Value):
        raise InputError(f'the layer "{layer}" takes a value of a Model, not {type(x).__name__}')
    if not x.shape or not isinstance(size := x.shape[-1], int) or size < 1:
        raise InputError(f'the layer "{layer}" needs to know the size of the last axis of {x!r}')
    return size
