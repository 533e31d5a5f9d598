"""Linear models."""

from collections.abc import Sequence

import numpy as np

from ...dialects import functions as f
from ...dialects.tensor import Tensor, constant
from ...support.dtypes import FLOAT32
from ...support.errors import ModelError
from ..node import Node
from ..ops.reductions import arg_max
from .domain import KNOWN_TRANSFORM, TRANSFORMS, as_rows, imports, labels_of


def _scores(
    x: Tensor, coefficients: Sequence[float], intercepts: Sequence[float], count: int
) -> Tensor:
    x = as_rows(x).cast(FLOAT32)
    if len(coefficients) != count * x.shape[1]:
        raise ModelError(f"it has {len(coefficients)} coefficients for {count} scores of {x.info}")
    scores = x @ constant(np.reshape(coefficients, (count, -1)).T, FLOAT32)
    return scores + constant(intercepts, FLOAT32) if intercepts else scores


@imports("LinearRegressor", limits=KNOWN_TRANSFORM)
def linear_regressor(
    x: Tensor,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    targets: int = 1,
    post_transform: str = "NONE",
) -> Tensor:
    return TRANSFORMS[post_transform](_scores(x, coefficients, intercepts, targets))


@imports("LinearClassifier", limits=KNOWN_TRANSFORM)
def linear_classifier(
    x: Tensor,
    *,
    node: Node,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    multi_class: int = 0,
    post_transform: str = "NONE",
) -> list[Tensor]:
    labels = labels_of(classlabels_ints, classlabels_strings, node)
    scores = _scores(x, coefficients, intercepts, len(intercepts) or labels.size)
    if scores.shape[1] > 1 or labels.size != 2:
        best = arg_max(scores, axis=1, keepdims=0)
        return [f.take(labels, best, 0), TRANSFORMS[post_transform](scores)]
    other = 1 - scores if post_transform == "NONE" else -scores
    both = TRANSFORMS[post_transform](f.concat([other, scores], 1))
    return [f.take(labels, scores[:, 0] > 0, 0), both]
