"""A loss that the user writes, as a function over tensors."""

from collections.abc import Callable
from dataclasses import dataclass

from ...dialects import scope, step
from ...dialects.tensor import Tensor
from ...frontend.importer import MALFORMED, Importer
from ...support.dims import same
from ...support.dtypes import FLOATS, INT64, DType
from ...support.errors import InputError
from .logits import holds_probabilities, likeliest
from .losses import Loss, Terms

Function = Callable[[Tensor, Tensor], Tensor]
_SQUARE = "pairs each row with every other: it broadcasts a column against a vector"


@dataclass(frozen=True, init=False)
class FunctionLoss(Loss):
    """The mean of `function(prediction, labels)`, which has one or more terms for each row."""

    function: Function

    def __init__(
        self,
        function: Function,
        prediction: str,
        labels: str = "labels",
        *,
        sample_weight: str | None = None,
    ) -> None:
        if not callable(function) or isinstance(function, type):
            raise InputError(
                f"a loss must be a built-in one, a name or a function, not {function!r}"
            )
        if str(getattr(function, "__module__", "")).partition(".")[0] == "torch":
            raise InputError(
                f"the loss {function!r:.60} is PyTorch's: use one of Benday's, such as \"mse\", or "
                "write it with benday.functions"
            )
        super().__init__(prediction, labels, sample_weight=sample_weight)
        vars(self).update(function=function)

    @property
    def provenance(self) -> tuple[str, str]:
        return self.labels, getattr(self.function, "__name__", "Loss")

    @property
    def other_label_type(self) -> DType:
        return INT64

    def terms(self, prediction: Tensor, labels: Tensor) -> Terms:
        if labels.dtype in FLOATS:
            labels = labels.cast(prediction.dtype)
        shorter, longer = sorted((labels.shape, prediction.shape), key=len)
        if len(shorter) == len(longer) > 1 and same(longer[-1], 1) and shorter == longer:
            shorter = longer[:-1]
        if not (len(shorter) + 1 == len(longer) and (*shorter, 1) == longer):
            return self._called(prediction, labels)
        # A column minus a vector broadcasts to a square. The function may make either from either.
        failures: list[InputError] = []
        for shape in prediction.shape, shorter if prediction.rank > len(shorter) else longer:
            try:
                terms = self._called(prediction, labels.reshape(shape))
            except InputError as error:
                failures.append(error)
                continue
            if not same(terms.losses.shape, (*shorter, *shorter[-1:])) or same(shorter[-1], 1):
                return terms._replace(labels=labels.reshape(prediction.shape))
        raise next(iter(failures), InputError(f"{self._call(prediction, labels)} {_SQUARE}"))

    def _call(self, prediction: Tensor, labels: Tensor) -> str:
        return f"the loss {self.provenance[1]}({prediction.info}, {labels.info})"

    def _called(self, prediction: Tensor, labels: Tensor) -> Terms:
        call = self._call(prediction, labels)
        try:
            with scope.changed(promotes=True):
                losses = self.function(prediction, labels)
        except MALFORMED as error:
            raise InputError(f"{call} failed: {error}") from error
        is_tensor = isinstance(losses, Tensor) and losses.dtype in FLOATS
        if not (is_tensor and losses.rank and losses.shape[0] == prediction.shape[0]):
            raise InputError(
                f"{call} gives {losses!r}, but must give floats with a term for each row: "
                "the session takes their mean"
            )
        return Terms(losses.widened(), None, labels, prediction)

    def compared(self, terms: Terms, importer: Importer, *, as_classes: bool) -> Terms:
        """With labels and predictions that metrics can set side by side."""
        labels, scores = terms.labels, terms.predictions
        assert labels is not None and scores is not None
        with step.labelled(*self.provenance):
            if labels.rank < scores.rank or labels.shape != scores.shape:
                if not as_classes and labels.dtype in FLOATS:
                    raise InputError(
                        f'a metric cannot compare "{self.prediction}", which is {scores.info}, '
                        f"with labels that are {labels.info}"
                    )
                labels = self._shaped(scores, labels, scores.shape[:-1]).cast(INT64)
                return terms._replace(labels=labels, predictions=likeliest(scores, -1))
            if not as_classes:
                return terms._replace(labels=labels.cast(scores.dtype))
            middle = 0.5 if holds_probabilities(importer.network, self.prediction) else 0
            sides = labels.cast(scores.dtype) > 0.5, scores > middle
            return terms._replace(labels=sides[0].cast(INT64), predictions=sides[1].cast(INT64))
