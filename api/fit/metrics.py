"""The metrics that `fit` and `evaluate` can add to the loss and the accuracy."""

import math
from collections.abc import Callable, Iterable

import numpy as np

from ...support.errors import InputError, quoted
from ..training.losses import BinaryCrossEntropy, CrossEntropy, Loss

Function = Callable[[np.ndarray, np.ndarray], float]
"""Takes the labels and then the predictions, as scikit-learn's do."""
Metric = str | Function

_COSTS = "loss", "error", "deviance", "perplexity", "mae", "mse", "rmse", "mape"


def is_lower_better(name: str) -> bool:
    """By the last word, as in scikit-learn's `mean_squared_error` and `hinge_loss`."""
    return name.lower().split("_")[-1] in _COSTS


def f1(labels: np.ndarray, predictions: np.ndarray) -> float:
    """The mean over the classes that occur."""
    scores = []
    for each in np.union1d(labels, predictions):
        actual, found = labels == each, predictions == each
        scores.append(2 * (actual & found).sum() / (actual.sum() + found.sum()))
    return float(np.mean(scores))


def mae(labels: np.ndarray, predictions: np.ndarray) -> float:
    return float(np.abs(labels.astype(np.float64) - predictions).mean())


class MetricSet:
    """Checked against a loss before anything runs."""

    def __init__(self, metrics: Iterable[Metric] | Metric, loss: Loss | str) -> None:
        classifies = isinstance(loss, CrossEntropy | BinaryCrossEntropy)
        self.names = ["loss", *["accuracy"] * classifies]
        self.functions: dict[str, Function] = {}
        offered: dict[str, Function | None] = dict.fromkeys(self.names)
        if isinstance(loss, Loss):
            offered |= {"f1": f1} if classifies else {"mae": mae}
        if isinstance(loss, CrossEntropy):
            offered["perplexity"] = None
        for metric in [metrics] if isinstance(metrics, str) or callable(metrics) else metrics:
            if callable(metric) and isinstance(loss, Loss):
                name, function = getattr(metric, "__name__", "metric"), metric
                if name in self.names:
                    raise InputError(f'metrics has two that are called "{name}"')
            elif isinstance(metric, str) and metric in offered:
                name, function = metric, offered[metric]
            else:
                raise InputError(f"metrics has {metric!r}, but this loss offers {quoted(offered)}")
            self.names += [name] * (name not in self.names)
            self.functions |= {name: function} if function else {}

    def values(self, means: dict[str, float], pairs: list[np.ndarray]) -> dict[str, float]:
        """`pairs` has the labels and the predictions of each micro-batch, as two rows."""
        found = dict(means)
        if "perplexity" in self.names:
            found["perplexity"] = math.exp(min(means["loss"], 700))
        if self.functions:
            labels, predictions = np.concatenate(pairs, axis=1)
            found |= {name: float(f(labels, predictions)) for name, f in self.functions.items()}
        return {name: found[name] for name in self.names}
