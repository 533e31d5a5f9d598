"""The loss of one micro-batch, and the sums that `evaluate` needs."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from ...dialects import functions as f
from ...dialects import step
from ...dialects.tensor import Tensor, constant, where
from ...frontend.coverage import dependencies
from ...frontend.importer import Importer
from ...frontend.network import Network
from ...support.dims import maximum
from ...support.dtypes import FLOAT32, FLOAT64, FLOATS
from ...support.errors import InputError
from ...support.executable import IS_REAL
from .function_loss import FunctionLoss
from .losses import Loss, Terms

SUMS = "Sums___"
"""Of the losses and of their weights, then how many predictions were right, and of how many."""
PAIRS, COUNTED = "Pairs___", "Counted___"
"""A row of labels above one of predictions, and which of them count."""


class Objective(NamedTuple):
    """A micro-batch's loss, and its share: the batch's loss is the ratio of their sums."""

    loss: Tensor
    share: Tensor
    terms: int
    """How many numbers the loss is the mean of, as far as that is known."""


def loss_roots(network: Network, loss: Loss | str) -> list[str]:
    """The tensors of the model that the loss is computed from."""
    if isinstance(loss, str):
        return [loss]
    return [loss.prediction, loss.labels] if network.has_tensor(loss.labels) else [loss.prediction]


def loss_reads(network: Network, loss: Loss | str) -> set[str]:
    names = dependencies(network, loss_roots(network, loss))
    return (
        names
        if isinstance(loss, str)
        else names | {loss.labels, *filter(None, [loss.sample_weight])}
    )


def objective(importer: Importer, loss: Loss | str, *, is_whole: bool) -> Objective:
    """`is_whole` says that the micro-batch is the whole batch."""
    terms, one = _terms(importer, loss), constant(1, FLOAT32)
    with step.labelled(*(("loss", "Loss") if isinstance(loss, str) else loss.provenance)):
        losses, shares = terms.losses, terms.shares
        if shares is None:
            return Objective(losses.mean(), one, losses.size)
        count = shares.sum()
        if is_whole:
            return Objective(losses.sum() / where(count > 0, count, 1), one, losses.size)
        size = maximum(losses.size, 1)
        return Objective(losses.sum() / size, count / size, size)


def _terms(importer: Importer, loss: Loss | str) -> Terms:
    """Those of the rows that only fill up the batch are zero, and not counted."""
    terms = _own_loss(importer, loss) if isinstance(loss, str) else loss.imported(importer)
    if IS_REAL not in importer.inputs:
        return terms
    (is_real,) = importer.load([IS_REAL])
    losses = terms.losses.broadcast(is_real.shape) if isinstance(loss, str) else terms.losses
    counted = _of_real_rows(is_real, losses)
    if terms.counted is not None:
        counted &= terms.counted
    return terms._replace(losses=where(counted, losses, 0), counted=counted)


def _of_real_rows(is_real: Tensor, x: Tensor) -> Tensor:
    size, rows = x.size, is_real.size
    if size % rows:  # The elements do not belong to rows.
        return is_real.max().broadcast(x.shape)
    return is_real.reshape((rows, 1)).broadcast((rows, size // rows)).reshape(x.shape)


def _own_loss(importer: Importer, name: str) -> Terms:
    (loss,) = importer.load([name])
    if loss.size != 1 or loss.dtype not in FLOATS:
        raise InputError(f'the loss "{name}" is {loss.info}, but must be a float scalar')
    return Terms(loss.reshape(()).widened())


@dataclass(frozen=True)
class Metrics:
    """The results of evaluating a micro-batch, whose inputs include `IS_REAL`."""

    loss: Loss | str
    with_pairs: bool = False
    compares: Literal["classes", "numbers"] | None = None
    """What the predictions of a loss function are taken for, if a metric needs them."""

    def reads(self, network: Network) -> set[str]:
        return loss_reads(network, self.loss)

    def build(self, importer: Importer) -> None:
        terms = _terms(importer, self.loss)
        losses, shares, counted = terms.losses, terms.shares, terms.counted
        assert counted is not None and shares is not None
        labels, predictions = terms.labels, terms.predictions
        if isinstance(self.loss, FunctionLoss):
            labels = predictions = None
            if self.compares:
                terms = self.loss.compared(terms, importer, as_classes=self.compares == "classes")
                labels, predictions = terms.labels, terms.predictions
                assert labels is not None
                counted = _of_real_rows(importer.load([IS_REAL])[0], labels)
        correct = counted
        if labels is not None and predictions is not None:
            correct &= labels.equals(predictions)
            if self.with_pairs:
                step.output(PAIRS, f.stack([labels, predictions]).reshape((2, labels.size)))
                step.output(COUNTED, counted.reshape([labels.size]))
        sums = [x.cast(FLOAT64).sum() for x in (losses, shares, correct, counted)]
        step.output(SUMS, f.stack(sums))
