"""Dropout."""

from ...dialects.functions import check, mix, uniform
from ...dialects.tensor import Tensor, constant, full, where
from ...support.dtypes import BOOL, FLOAT32, Shape
from ..files.protos import metadata
from ..node import Node
from ..notes import DROPS_IN_TRAINING
from ..registry import imports


def draws(node: Node, shape: Shape, seed: int | None) -> Tensor:
    """Values in [0, 1), new at each call. A seed chooses the series."""
    return uniform(node.key() if seed is None else mix(node.key(), seed % 2**64), shape)


def _trains(node: Node, as_written: bool) -> bool:
    """One that was added with `benday.ops` drops whenever weights are trained."""
    is_added = DROPS_IN_TRAINING in metadata(node.proto)
    return bool(node.mode.variables) if is_added else as_written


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
    if not training or node.mode.evaluating or ratio.splat == 0:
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
    y, kept = drop(x, ratio, node=node, training=_trains(node, not is_test))
    return [y, kept.cast(x.dtype)]


# From opset 7 to 11 no attribute or input can ask for training.
@imports("Dropout", since=7)
def dropout_without_mode(x: Tensor, *, node: Node, ratio: float = 0.5) -> list[Tensor]:
    y, kept = drop(x, ratio, node=node, training=_trains(node, False))
    return [y, kept.cast(x.dtype) if node.opset < 10 else kept]


@imports("Dropout", since=12)
def dropout(
    x: Tensor,
    ratio: Tensor | None = None,
    training_mode: Tensor | None = None,
    *,
    node: Node,
    seed: int | None = None,
) -> tuple[Tensor, Tensor]:
    training = _trains(node, training_mode is not None and bool(training_mode.known().item()))
    return drop(x, 0.5 if ratio is None else ratio, node=node, training=training, seed=seed)
