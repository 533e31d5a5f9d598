"""The built-in losses. Each is a mean over its terms, and none broadcasts its target."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from math import inf
from typing import NamedTuple

from ...dialects import functions as f
from ...dialects import step
from ...dialects.tensor import Tensor, constant, where
from ...frontend.importer import Importer
from ...frontend.network import Network
from ...frontend.ops.losses import LABEL_OUTSIDE, cross_entropy
from ...frontend.ops.operands import aligned
from ...support.arguments import as_array, require_amount
from ...support.dtypes import BOOL, FLOAT32, FLOAT64, FLOATS, INT64, INTEGERS, DType, Shape
from ...support.errors import InputError
from .logits import binary_logits, class_logits, holds_probabilities, likeliest

NO_CLASS = "a label is not a whole number"
_RELABELLING = ("Identity", "Cast", "Reshape", "Squeeze", "Unsqueeze", "Flatten", "ArgMax")


class Terms(NamedTuple):
    losses: Tensor
    counted: Tensor | None = None
    """Which of them the mean is over, if not all. The others are zero."""
    labels: Tensor | None = None
    predictions: Tensor | None = None
    """Of each term, for metrics. Those of a classifier are classes."""
    weights: Tensor | None = None
    """What the losses have been multiplied by, and count for in the mean."""

    def weighted(self, weights: Tensor) -> "Terms":
        weights = weights.cast(self.losses.dtype).broadcast(self.losses.shape)
        total = weights if self.weights is None else weights * self.weights
        return self._replace(losses=self.losses * weights, weights=total)

    @property
    def shares(self) -> Tensor | None:
        """What each counts for in the mean, if not all count for one."""
        if self.weights is None or self.counted is None:
            return self.weights if self.counted is None else self.counted.cast(self.losses.dtype)
        return where(self.counted, self.weights, 0)


@dataclass(frozen=True)
class Loss:
    """`labels` names a tensor of the model, or declares a new input."""

    prediction: str
    labels: str = "labels"
    sample_weight: str | None = field(default=None, kw_only=True)
    """Names a new input, with a weight for each row."""

    @property
    def provenance(self) -> tuple[str, str]:
        """What errors and profiles call its ops."""
        return self.labels, type(self).__name__

    def label_type(self, network: Network) -> DType:
        """The element type of the new input."""
        weights = (x for x in network.initializers.values() if x.ndim)
        return FLOAT64 if any(x.dtype == FLOAT64 for x in weights) else FLOAT32

    def label_shape(self, prediction: Shape) -> Shape:
        """The usual one."""
        return prediction

    @property
    def other_label_type(self) -> DType | None:
        """What labels of the other kind, floats or integers, become if they are not converted."""
        return None

    def padding_mask(self, network: Network) -> str | None:
        """The input that says which labels are padding, if it is fed."""
        return None

    def terms(self, prediction: Tensor, labels: Tensor) -> Terms:
        raise NotImplementedError

    def imported(self, importer: Importer) -> Terms:
        prediction, labels = importer.load([self.prediction, self.labels])
        with step.labelled(*self.provenance):
            if prediction.dtype not in FLOATS:
                raise InputError(
                    f'"{self.prediction}" is {prediction.info}, but a loss needs floats'
                )
            scores = self._scores(
                prediction, holds_probabilities(importer.network, self.prediction)
            )
            terms = self.terms(scores, self._without_padding(labels, importer))
            if self.sample_weight is None:
                return terms
            (weights,), rows = importer.load([self.sample_weight]), terms.losses.shape[:1]
            if weights.shape not in (rows, (*rows, 1)):
                raise InputError(f'"{self.sample_weight}" is {weights.info}, not one for each row')
            f.check(weights >= 0, f'a weight in "{self.sample_weight}" is negative or NaN')
            return terms.weighted(weights.reshape((*rows, *[1] * (terms.losses.rank - 1))))

    def require_real_labels(self, network: Network) -> None:
        if _earlier_forms(network, self.prediction) & _earlier_forms(network, self.labels):
            raise InputError(
                f'the labels "{self.labels}" are the prediction "{self.prediction}" itself, which '
                "teaches nothing: give labels= a name that the model does not have, and feed that"
            )

    def _scores(self, prediction: Tensor, are_probabilities: bool) -> Tensor:
        """The prediction, in the form that `terms` takes."""
        return prediction.widened()

    def _without_padding(self, labels: Tensor, importer: Importer) -> Tensor:
        return labels

    def _shaped(self, prediction: Tensor, labels: Tensor, shape: Shape) -> Tensor:
        """Labels may be saved as a column, or as a vector for a prediction that is one."""
        if labels.shape not in (shape, (*shape, 1)) and (*labels.shape, 1) != shape:
            raise InputError(
                f'"{self.labels}" has the shape {list(labels.shape)}, but '
                f'{type(self).__name__} needs {list(shape)} for "{self.prediction}", '
                f"which is {prediction.info}"
            )
        return labels.reshape(shape)


def _earlier_forms(network: Network, name: str) -> set[str]:
    """A tensor, and those that it is only another form of."""
    found = {name}
    while name in network.producers:
        node = network.nodes[network.producers[name]]
        if node.op_type not in _RELABELLING or not node.input:
            break
        found.add(name := node.input[0])
    return found


@dataclass(frozen=True, init=False)
class CrossEntropy(Loss):
    """Of logits against class indices, or against probabilities of the logits' shape.

    With `shift=1`, each position predicts the next label.
    """

    _: KW_ONLY
    axis: int
    ignore_index: int
    shift: int
    label_smoothing: float
    weight: tuple[float, ...] | None

    def __init__(
        self,
        logits: str,
        labels: str = "labels",
        *,
        axis: int = -1,
        ignore_index: int = -100,
        shift: int = 0,
        label_smoothing: float = 0.0,
        weight: Sequence[float] | None = None,
        sample_weight: str | None = None,
    ) -> None:
        if not 0 <= label_smoothing <= 1 or shift < 0:
            raise InputError("label_smoothing must be in [0, 1], and shift cannot be negative")
        classes = None if weight is None else as_array(weight, FLOAT64, "weight")
        if classes is not None and not (classes.ndim == 1 and all(0 <= x < inf for x in classes)):
            raise InputError(f"weight must list a number from 0 up for each class, not {weight!r}")
        super().__init__(logits, labels, sample_weight=sample_weight)
        vars(self).update(axis=axis, ignore_index=ignore_index, shift=shift)
        vars(self).update(label_smoothing=label_smoothing)
        vars(self).update(weight=None if classes is None else tuple(classes.tolist()))

    def label_type(self, network: Network) -> DType:
        return INT64

    def label_shape(self, prediction: Shape) -> Shape:
        return tuple(n for i, n in enumerate(prediction) if i != self.axis % len(prediction))

    @property
    def other_label_type(self) -> DType:
        return FLOAT32

    def _scores(self, prediction: Tensor, are_probabilities: bool) -> Tensor:
        return class_logits(prediction, are_probabilities)

    def padding_mask(self, network: Network) -> str | None:
        """Tokens that are their own labels have their padding in them, where others have -100."""
        if not self.shift or self.labels not in network.needed([self.prediction])[1]:
            return None
        if (prefix := self.labels.removesuffix("input_ids")) not in ("", self.labels):
            return f"{prefix}attention_mask"
        # Under other names, True or 0.0 often marks the padding instead.
        given = (network.inputs.get(name) for name in ("attention_mask", "input_mask", "mask"))
        is_clear = lambda port: port.name != "mask" or port.dtype in INTEGERS
        return next((port.name for port in given if port and is_clear(port)), "attention_mask")

    def _without_padding(self, labels: Tensor, importer: Importer) -> Tensor:
        name = self.padding_mask(importer.network)
        if name is None or labels.dtype not in INTEGERS:
            return labels
        if name not in importer.inputs:
            self._require_no_other_mask(importer.network, name)
            return labels
        (mask,) = importer.load([name])
        if mask.rank != labels.rank or not mask.rank:
            return labels  # It masks pairs of positions.
        # With a key-value cache, the mask also covers the earlier tokens.
        mask = mask[..., -labels.shape[-1] :]
        if mask.shape != labels.shape:
            raise InputError(f'"{name}" is {mask.info}, and does not fit "{self.labels}"')
        if mask.dtype in FLOATS:
            is_binary = (mask.min() >= 0) & (mask.max() > 0)
            f.check(is_binary, f'"{name}" must be 1 for tokens and 0 for padding')
        return where(mask.cast(BOOL), labels.cast(INT64), self.ignore_index)

    def _require_no_other_mask(self, network: Network, wanted: str) -> None:
        tokens = network.inputs.get(self.labels)
        for name, port in network.inputs.items():
            if "mask" in name and tokens and port.shape and port.shape == tokens.shape:
                raise InputError(
                    f'it is not clear which values of "{name}" mark padding: also feed "{wanted}", '
                    f"with 1 for tokens and 0 for padding, or give labels with {self.ignore_index}"
                )

    def terms(self, prediction: Tensor, labels: Tensor) -> Terms:
        if not -prediction.rank <= self.axis < prediction.rank:
            raise InputError(
                f'"{self.prediction}" is {prediction.info}, and has no axis {self.axis}'
            )
        axis = prediction.axis(self.axis)
        if prediction.shape[axis] == 1:
            raise InputError(
                f'"{self.prediction}" is {prediction.info}, and cross-entropy over one class is '
                "always 0: use BinaryCrossEntropy for one logit, or give the classes' axis="
            )
        rows = prediction.shape[:axis] + prediction.shape[axis + 1 :]
        if labels.rank == prediction.rank and labels.shape == prediction.shape and not self.shift:
            return self._soft(prediction, labels.cast(prediction.dtype), axis)
        labels = self._shaped(prediction, labels, rows)
        if labels.dtype in FLOATS:
            f.check(labels.equals(f.floor(labels)), NO_CLASS)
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
            label_smoothing=0 if self.weight else self.label_smoothing,
        )
        terms = Terms(losses, counted, labels, likeliest(prediction, axis))
        return self._by_class(terms, prediction, axis) if self.weight else terms

    def _soft(self, logits: Tensor, labels: Tensor, axis: int) -> Terms:
        """As in PyTorch, class weights do not change what a row counts for in the mean."""
        f.check((labels >= 0) & (labels <= 1), f"{LABEL_OUTSIDE} 0 to 1")
        shares, smoothing = labels, self.label_smoothing
        if smoothing:
            shares = (
                shares * (1 - smoothing) + constant(smoothing, logits.dtype) / logits.shape[axis]
            )
        if self.weight:
            shares *= aligned(self._class_weights(logits, axis), axis, logits.rank)
        # A class that is masked out has the logarithm -inf, and no share.
        logarithms = where(shares > 0, f.log_softmax(logits, axis), 0)
        classes = (likeliest(x, axis) for x in (labels, logits))
        return Terms(-(shares * logarithms).sum(axis), None, *classes)

    def _class_weights(self, logits: Tensor, axis: int) -> Tensor:
        weights, classes = constant(self.weight or (), logits.dtype), logits.shape[axis]
        if weights.size != classes:
            raise InputError(
                f'weight has {weights.size} classes, but "{self.prediction}" has {classes}'
            )
        return weights

    def _by_class(self, terms: Terms, logits: Tensor, axis: int) -> Terms:
        """As in PyTorch, the share that smoothing gives to a class has that class's weight."""
        weights, labels, counted = self._class_weights(logits, axis), terms.labels, terms.counted
        assert labels is not None and counted is not None
        terms = terms.weighted(f.take(weights, labels, 0))
        if not (share := self.label_smoothing):
            return terms
        spread = -(f.log_softmax(logits, axis) * aligned(weights, axis, logits.rank)).mean(axis)
        losses = (1 - share) * terms.losses + share * where(counted, spread, 0)
        return terms._replace(losses=losses)


class _Regression(Loss):
    def terms(self, prediction: Tensor, labels: Tensor) -> Terms:
        labels = self._shaped(prediction, labels, prediction.shape).cast(prediction.dtype)
        return Terms(self.penalty(prediction - labels), None, labels, prediction)

    def penalty(self, error: Tensor) -> Tensor:
        raise NotImplementedError


class MeanSquaredError(_Regression):
    def penalty(self, error: Tensor) -> Tensor:
        return error * error


class MeanAbsoluteError(_Regression):
    def penalty(self, error: Tensor) -> Tensor:
        return abs(error)


@dataclass(frozen=True)
class Huber(_Regression):
    """Half the square of an error up to `delta`, and a straight line beyond."""

    delta: float = field(default=1.0, kw_only=True)

    def __post_init__(self) -> None:
        require_amount("delta", self.delta)

    def penalty(self, error: Tensor) -> Tensor:
        size = abs(error)
        return where(size < self.delta, error * error / 2, self.delta * (size - self.delta / 2))


class BinaryCrossEntropy(Loss):
    """Of logits against probabilities."""

    def __init__(
        self, logits: str, labels: str = "labels", *, sample_weight: str | None = None
    ) -> None:
        super().__init__(logits, labels, sample_weight=sample_weight)

    def _scores(self, prediction: Tensor, are_probabilities: bool) -> Tensor:
        return binary_logits(prediction, are_probabilities)

    def terms(self, prediction: Tensor, labels: Tensor) -> Terms:
        labels = self._shaped(prediction, labels, prediction.shape)
        x, y = prediction, labels.cast(prediction.dtype)
        f.check((y >= 0) & (y <= 1), f"{LABEL_OUTSIDE} 0 to 1")
        losses = f.relu(x) - x * y + f.log1p(f.exp(-abs(x)))
        losses = f.custom_gradient(losses, [x, y], lambda dy: [dy * (f.sigmoid(x) - y), -dy * x])
        return Terms(losses, None, (y > 0.5).cast(INT64), (x > 0).cast(INT64))


CLASSIFYING = CrossEntropy | BinaryCrossEntropy
BY_NAME: dict[str, type[Loss]] = {
    "cross-entropy": CrossEntropy,
    "mse": MeanSquaredError,
    "bce": BinaryCrossEntropy,
    "mae": MeanAbsoluteError,
    "huber": Huber,
}
