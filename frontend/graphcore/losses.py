"""The losses that are one expression for each element or sample."""

from ...dialects import functions as f
from ...dialects import graph
from ...dialects.tensor import Tensor, full, where
from ...support.dtypes import BOOL, FLOAT16, INT64, INTEGERS
from ...support.errors import ModelError
from ..ops.losses import is_label
from ..ops.operands import require_choice
from .domain import imports

SMALLEST_HALF = 6.104e-5
"""The smallest normal float16."""


@imports("IdentityLoss")
def reduced(x: Tensor, *, reduction: str = "Mean") -> Tensor:
    require_choice("reduction", reduction, ("Sum", "Mean", "None"))
    if reduction == "None":
        return x
    return x.sum() if reduction == "Sum" else x.mean()


@imports("L1")
def l1(x: Tensor, *, reduction: str = "Mean", **attributes: float) -> Tensor:
    if x.rank == 0:
        raise ModelError("invalid tensor (rank-0): the L1 loss needs at least one axis")
    return reduced(abs(x), reduction=reduction) * attributes.get("lambda", 1.0)


def _logits_of(p: Tensor) -> Tensor | None:
    """The input of the softmax over the last axis that `p` comes straight from, if any."""
    owner = None if p.constant is not None else p.value.owner
    while isinstance(owner, graph.CastOp | graph.WatchOp | graph.ReshapeOp):
        owner = owner.operands[0].owner
    if not isinstance(owner, graph.SoftmaxOp):
        return None
    logits = Tensor(owner.input)
    return logits.reshape(p.shape) if logits.shape[owner.axis.data :] == p.shape[-1:] else None


@imports("Nll", widen=False)
def nll(
    p: Tensor,
    labels: Tensor,
    *,
    reduction: str = "Mean",
    ignoreIndex: int | None = None,
    inputIsLogProbability: int = 0,
    fuse: bool = True,
) -> Tensor:
    """A label that names no class has the probability zero.

    With `fuse`, the gradient goes past a softmax straight to its input, so `p` itself gets none.
    """
    if labels.dtype not in INTEGERS or not p.rank or labels.shape != p.shape[:-1]:
        raise ModelError(
            f"The label tensor ({labels.info}) must have shape {list(p.shape[:-1])} and hold "
            f"integers, to match all but the last axis of the probabilities ({p.info})"
        )
    wide, chosen = p.widened(), is_label(p, labels, -1)
    counts = full(labels.shape, True, BOOL)
    if ignoreIndex is not None:
        counts = labels.cast(INT64).differs(ignoreIndex)
    q = where(chosen, wide, 0).sum(-1)
    floor, divisor_floor = (SMALLEST_HALF, SMALLEST_HALF) if p.dtype == FLOAT16 else (1e-7, 1e-10)
    if inputIsLogProbability:
        losses = -q
    elif fuse and (logits := _logits_of(p)) is not None:
        error = lambda dy: (wide - chosen.cast(wide.dtype)) * dy.unsqueeze(-1)
        losses = f.custom_gradient(
            -f.log(f.maximum(q, floor)),
            [logits],
            lambda dy: [where(counts.unsqueeze(-1), error(dy), 0).cast(logits.dtype)],
        )
    else:
        losses = f.custom_gradient(
            -f.log(f.maximum(q, floor)), [q], lambda dy: [-dy / f.maximum(q, divisor_floor)]
        )
    losses = where(counts, losses, 0)
    if reduction == "Mean":
        return (losses.sum() / f.maximum(counts.cast(wide.dtype).sum(), 1)).cast(p.dtype)
    return reduced(losses, reduction=reduction).cast(p.dtype)
