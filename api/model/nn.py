"""A few layers over the values of a `Model`. They make their weights, with PyTorch's names."""

import numpy as np

from ...support.arguments import require_share
from . import ops
from .layers import features_of, linear_layer
from .values import Value, weight_beside

__all__ = ["dropout", "layer_norm", "linear", "mean_pool"]


def linear(x: Value, outputs: int, name: str, *, bias: bool = True, seed: int = 0) -> Value:
    """`x @ weight.T + bias`. The first values depend on the name and the seed."""
    return linear_layer(x, features_of(x, name), outputs, name, bias=bias, seed=seed)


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
    features, centred = features_of(x, name), x - x.mean(-1, keepdims=True)
    y = centred / ops.Sqrt((centred * centred).mean(-1, keepdims=True) + eps)
    gain = weight_beside(x, f"{name}.weight", np.ones(features))
    return y * gain + weight_beside(x, f"{name}.bias", np.zeros(features))
