"""Dropout."""

import numpy as np

from ...dialects.functions import check, mix, uniform
from ...dialects.tensor import Tensor, constant, full, where
from ...support.dtypes import BOOL, FLOAT32, Shape
from ..node import Node
from ..registry import imports


def is_trained(node: Node) -> bool:
    """Whether the node is part of a program that updates state or takes gradients."""
    return bool(node.request.stateful or node.request.variables or node.request.watched)


def draws(node: Node, shape: Shape, seed: int | None) -> Tensor:
    """Values in [0, 1). Outside training, a seed fixes them as ONNX's reference does."""
    if seed is None:
        return uniform(node.key(), shape)
    if is_trained(node):
        return uniform(mix(node.key(), seed % 2**64), shape)
    return constant(np.random.RandomState(seed % 2**32).random_sample(shape), FLOAT32)


def drop(
    x: Tensor,
    ratio: Tensor | float,
    *,
    node: Node,
    training: bool = True,
    mask_shape: Shape | None = None,
    seed: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The result, and which elements were kept. The mask is broadcast from `mask_shape`."""
    ratio = ratio.reshape(()) if isinstance(ratio, Tensor) else constant(ratio)
    if not training or node.request.evaluating or ratio.splat == 0:
        return x, full(x.shape, True, BOOL)
    check((ratio >= 0) & (ratio <= 1), "the ratio must be between 0 and 1")
    chances = draws(node, x.shape if mask_shape is None else mask_shape, seed)
    kept = (chances >= ratio.cast(FLOAT32)).broadcast(x.shape)
    gain = where(ratio < 1, 1 / (1 - ratio), 0).cast(x.dtype)
    return where(kept, x * gain, 0), kept


@imports("Dropout")
def dropout_by_is_test(
    x: Tensor, *, node: Node, ratio: float = 0.5, is_test: int = 0
) -> list[Tensor]:
    y, kept = drop(x, ratio, node=node, training=not is_test)
    return [y, kept.cast(x.dtype)]


# From opset 7 to 11 nothing in a model can ask for training.
@imports("Dropout", since=7)
def idle_dropout(x: Tensor, *, node: Node, ratio: float = 0.5) -> list[Tensor]:
    return [x, full(x.shape, 1, x.dtype if node.opset < 10 else BOOL)]


@imports("Dropout", since=12)
def dropout(
    x: Tensor,
    ratio: Tensor | None = None,
    training_mode: Tensor | None = None,
    *,
    node: Node,
    seed: int | None = None,
) -> tuple[Tensor, Tensor]:
    training = training_mode is not None and bool(training_mode.known().item())
    return drop(x, 0.5 if ratio is None else ratio, node=node, training=training, seed=seed)
