"""The built-in losses. Each is a mean over its terms, and none broadcasts its target."""

from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

from ..dialects import functions as f
from ..dialects.tensor import Tensor, where
from ..frontend.network import Network
from ..frontend.ops.losses import cross_entropy
from ..support.dtypes import FLOAT32, FLOAT64, FLOATS, INT64, INTEGERS, DType
from ..support.errors import InputError


class Terms(NamedTuple):
    losses: Tensor
    counted: Tensor | None = None
    """Which of them the mean is over, if not all. The others are zero."""
    correct: Tensor | None = None
    """For a classifier, which it got right."""


@dataclass(frozen=True)
class Loss:
    """`labels` names a tensor of the model, or declares a new input."""

    prediction: str
    labels: str = "labels"

    def label_type(self, network: Network) -> DType:
        """The element type of the new input."""
        weights = (x for x in network.initializers.values() if x.ndim)
        return FLOAT64 if any(x.dtype == FLOAT64 for x in weights) else FLOAT32

    def terms(self, prediction: Tensor, labels: Tensor) -> Terms:
        raise NotImplementedError

    def _require_shape(self, prediction: Tensor, labels: Tensor, shape: tuple[int, ...]) -> None:
        if prediction.dtype not in FLOATS:
            raise InputError(f'"{self.prediction}" is {prediction.info}, but a loss needs floats')
        if labels.shape != shape:
            raise InputError(
                f'"{self.labels}" has the shape {list(labels.shape)}, but '
                f'{type(self).__name__} needs {list(shape)} for "{self.prediction}", '
                f"which is {prediction.info}"
            )


@dataclass(frozen=True, init=False)
class CrossEntropy(Loss):
    """Of logits against class indices. With `shift=1`, each position predicts the next label."""

    _: KW_ONLY
    axis: int
    ignore_index: int
    shift: int
    label_smoothing: float

    def __init__(
        self,
        logits: str,
        labels: str = "labels",
        *,
        axis: int = -1,
        ignore_index: int = -100,
        shift: int = 0,
        label_smoothing: float = 0.0,
    ) -> None:
        if not 0 <= label_smoothing <= 1 or shift < 0:
            raise InputError("label_smoothing must be in [0, 1], and shift cannot be negative")
        settings = {
            "axis": axis,
            "ignore_index": ignore_index,
            "shift": shift,
            "label_smoothing": label_smoothing,
        }
        vars(self).update(prediction=logits, labels=labels, **settings)

    def label_type(self, network: Network) -> DType:
        return INT64

    def terms(self, prediction: Tensor, labels: Tensor) -> Terms:
        if not -prediction.rank <= self.axis < prediction.rank:
            raise InputError(
                f'"{self.prediction}" is {prediction.info}, and has no axis {self.axis}'
            )
        axis = prediction.axis(self.axis)
        self._require_shape(
            prediction, labels, prediction.shape[:axis] + prediction.shape[axis + 1 :]
        )
        if labels.dtype not in INTEGERS:
            raise InputError(f'"{self.labels}" is {labels.info}, but must hold class indices')
        labels = labels.cast(INT64)
        if self.shift:
            if labels.rank < 2 or labels.shape[-1] <= self.shift:
                raise InputError(
                    f'"{self.labels}" is {labels.info}: no sequences to shift by {self.shift}'
                )
            # Moving the labels, and ignoring the last positions, leaves the logits whole.
            others = [0] * (labels.rank - 1)
            labels = f.pad(labels, [*others, -self.shift], [*others, self.shift], self.ignore_index)
        losses, counted = cross_entropy(
            prediction,
            labels,
            axis=axis,
            ignore_index=self.ignore_index,
            label_smoothing=self.label_smoothing,
        )
        is_peak = prediction.equals(prediction.max(axis, keepdims=True))
        first_peak = where(
            is_peak, f.positions(prediction.shape, axis), prediction.shape[axis]
        ).min(axis)
        return Terms(losses, counted, first_peak.equals(labels) & counted)


class MeanSquaredError(Loss):
    def terms(self, prediction: Tensor, labels: Tensor) -> Terms:
        self._require_shape(prediction, labels, prediction.shape)
        error = prediction.widened() - labels.cast(prediction.widened().dtype)
        return Terms(error * error)


class BinaryCrossEntropy(Loss):
    """Of logits against probabilities."""

    def __init__(self, logits: str, labels: str = "labels") -> None:
        super().__init__(logits, labels)

    def terms(self, prediction: Tensor, labels: Tensor) -> Terms:
        self._require_shape(prediction, labels, prediction.shape)
        x = prediction.widened()
        y = labels.cast(x.dtype)
        losses = f.relu(x) - x * y + f.log1p(f.exp(-abs(x)))
        losses = f.custom_gradient(losses, [x, y], lambda dy: [dy * (f.sigmoid(x) - y), -dy * x])
        return Terms(losses, correct=(x > 0).equals(y > 0.5))
