"""Classification losses."""

from ...dialects import functions as f
from ...dialects.tensor import Tensor, constant, full, where
from ...support import dims
from ...support.dtypes import BOOL, FLOAT64, INT32, INT64, INTEGERS
from ...support.errors import ModelError
from ..node import Node
from ..registry import imports
from .operands import require_choice

LABEL_OUTSIDE = "a label is outside"


def counted_labels(scores: Tensor, labels: Tensor, axis: int, ignore_index: int | None) -> Tensor:
    """Which labels are not ignored. The call fails if one of those names no class."""
    axis = scores.axis(axis)
    classes, rows = scores.shape[axis], scores.shape[:axis] + scores.shape[axis + 1 :]
    if labels.dtype not in INTEGERS or labels.shape != rows:
        raise ModelError(
            f"labels must be integers of shape {list(rows)} for scores {scores.info}, "
            f"not {labels.info}"
        )
    labels = labels.cast(INT64)
    counts = full(rows, True, BOOL) if ignore_index is None else labels.differs(ignore_index)
    f.check(~counts | (labels >= 0) & (labels < classes), f"{LABEL_OUTSIDE} 0 to {classes - 1}")
    return counts


def is_label(scores: Tensor, labels: Tensor, axis: int) -> Tensor:
    """The labels, one-hot along `axis`. Unlike a gather, this fuses with a pass over the scores."""
    return f.positions(scores.shape, axis).cast(INT32).equals(labels.cast(INT32).unsqueeze(axis))


def cross_entropy(
    logits: Tensor,
    labels: Tensor,
    *,
    axis: int,
    ignore_index: int | None,
    label_smoothing: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """The loss of each sample, in float32 or wider, and whether it counts. If not, it is zero."""
    x, axis = logits.widened(), logits.axis(axis)
    counts = counted_labels(x, labels, axis, ignore_index)
    peak = x.max(axis, keepdims=True)
    shifted, chosen = x - peak, is_label(x, labels, axis)
    # With the label's own term kept apart, a loss near zero keeps its precision.
    others = where(chosen, 0, f.exp(shifted)).sum(axis, keepdims=True)
    expected = where(chosen, shifted, 0).sum(axis, keepdims=True)
    log_sum = f.log1p(others + f.expm1(expected))
    if label_smoothing:
        average = shifted.mean(axis, keepdims=True)
        expected = expected * (1 - label_smoothing) + average * label_smoothing

    def gradient(dy: Tensor) -> list[Tensor]:
        share = constant(label_smoothing, FLOAT64) / dims.maximum(x.shape[axis], 1)
        hit, floor = (1 - label_smoothing + share).cast(x.dtype), share.cast(x.dtype)
        error = f.exp(x - peak - log_sum) - where(is_label(x, labels, axis), hit, floor)
        return [where(counts.unsqueeze(axis), error * dy.unsqueeze(axis), 0)]

    losses = where(counts, (log_sum - expected).squeeze(axis), 0)
    return f.custom_gradient(losses, [x], gradient), counts


def reduce_losses(
    losses: Tensor, counts: Tensor, labels: Tensor, class_weights: Tensor | None, reduction: str
) -> Tensor:
    weights = counts.cast(losses.dtype)
    if class_weights is not None:
        weights = where(counts, f.take(class_weights, labels, 0), 0)
        losses = losses * weights
    require_choice("reduction", reduction, ("none", "sum", "mean"))
    if reduction == "none":
        return losses
    return losses.sum() if reduction == "sum" else losses.sum() / weights.sum()


@imports("NegativeLogLikelihoodLoss", since=12)
def negative_log_likelihood_loss(
    log_probabilities: Tensor,
    labels: Tensor,
    weights: Tensor | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> Tensor:
    counts = counted_labels(log_probabilities, labels, 1, ignore_index)
    picked = where(is_label(log_probabilities, labels, 1), log_probabilities, 0).sum(1)
    return reduce_losses(where(counts, -picked, 0), counts, labels, weights, reduction)


@imports("SoftmaxCrossEntropyLoss", since=12)
def softmax_cross_entropy_loss(
    logits: Tensor,
    labels: Tensor,
    weights: Tensor | None = None,
    *,
    node: Node,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> list[Tensor]:
    losses, counts = cross_entropy(logits, labels, axis=1, ignore_index=ignore_index)
    loss = reduce_losses(losses, counts, labels, weights, reduction)
    return [loss, f.log_softmax(logits, 1)] if node.outputs > 1 else [loss]
