"""The metrics that `fit` and `evaluate` can add to the loss and the accuracy."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

import numpy as np

from ...support.errors import InputError, quoted
from ..training.function_loss import FunctionLoss
from ..training.losses import CLASSIFYING, CrossEntropy, Loss
from ..training.objective import Metrics

Function = Callable[[np.ndarray, np.ndarray], float]
"""Takes the labels and then the predictions, as scikit-learn's do."""
Metric = str | Function

_COSTS = "loss", "error", "deviance", "perplexity", "mae", "mse", "rmse", "mape"


def is_lower_better(name: str) -> bool:
    """By the last word, as in scikit-learn's `mean_squared_error` and `hinge_loss`."""
    return name.lower().split("_")[-1] in _COSTS


def _f1_of(each: int, labels: np.ndarray, predictions: np.ndarray) -> float:
    actual, found = labels == each, predictions == each
    return 2 * int((actual & found).sum()) / (int(actual.sum() + found.sum()) or math.nan)


def f1(labels: np.ndarray, predictions: np.ndarray) -> float:
    """The mean over the classes that occur."""
    return float(np.mean([_f1_of(x, labels, predictions) for x in np.union1d(labels, predictions)]))


def mae(labels: np.ndarray, predictions: np.ndarray) -> float:
    return float(np.abs(labels.astype(np.float64) - predictions).mean())


class MetricSet:
    """Checked against a loss before anything runs."""

    def __init__(
        self, metrics: Iterable[Metric] | Metric, loss: Loss | str, classes: Sequence[str] = ()
    ) -> None:
        wanted = [metrics] if isinstance(metrics, str) or callable(metrics) else list(metrics)
        classifies, is_own = isinstance(loss, CLASSIFYING), isinstance(loss, FunctionLoss)
        self.names = ["loss", *["accuracy"] * classifies]
        self.functions: dict[str, Function] = {}
        self.need_validation = any(metric != "loss" for metric in wanted)
        per_class = {f"f1[{name}]": partial(_f1_of, i) for i, name in enumerate(classes)}
        of_classes = {"accuracy": {"accuracy": None}, "f1": {"f1": f1}}
        of_classes |= {"f1_per_class": per_class} if classes else {}
        offered: dict[str, Mapping[str, Function | None]] = {"loss": {"loss": None}}
        offered |= of_classes if classifies or is_own else {}
        offered |= {"mae": {"mae": mae}} if isinstance(loss, Loss) and not classifies else {}
        offered |= {"perplexity": {"perplexity": None}} if isinstance(loss, CrossEntropy) else {}
        for metric in wanted:
            if callable(metric) and isinstance(loss, Loss):
                if (name := getattr(metric, "__name__", "metric")) in self.names:
                    raise InputError(f'metrics has two that are called "{name}"')
                self._add({name: metric})
            elif isinstance(metric, str) and metric in offered:
                self._add(offered[metric])
            else:
                raise InputError(f"metrics has {metric!r}, but this loss offers {quoted(offered)}")
        compares = "classes" if any(x in of_classes for x in map(str, wanted)) else "numbers"
        is_compared = is_own and self.need_validation
        self.results = Metrics(loss, bool(self.functions), compares if is_compared else None)

    def _add(self, metrics: Mapping[str, Function | None]) -> None:
        self.names += [name for name in metrics if name not in self.names]
        self.functions |= {name: function for name, function in metrics.items() if function}

    def values(self, means: dict[str, float], pairs: list[np.ndarray]) -> dict[str, float]:
        """`pairs` has the labels and the predictions of each micro-batch, as two rows."""
        found = dict(means)
        if "perplexity" in self.names:
            found["perplexity"] = math.exp(min(means["loss"], 700))
        if self.functions:
            labels, predictions = np.concatenate(pairs, axis=1)
            found |= {name: float(f(labels, predictions)) for name, f in self.functions.items()}
        return {name: found[name] for name in self.names}
