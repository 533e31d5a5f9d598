"""What the rules of this domain share."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from ...dialects import functions as f
from ...dialects.tensor import Tensor, constant, where
from ...support.dtypes import INT64
from ...support.errors import ModelError
from .. import registry
from ..node import Node

imports = partial(registry.imports, domain="ai.onnx.ml")


def as_rows(x: Tensor) -> Tensor:
    """[samples, features]. A vector is one sample."""
    if x.rank not in (1, 2):
        raise ModelError(f"{x.info} must have a row of features for each sample")
    return x[None] if x.rank == 1 else x


def labels_of(integers: Sequence[int], strings: Sequence[str], node: Node) -> Tensor:
    return node.importer.strings.constant(strings) if strings else constant(integers, INT64)


def _softmax_of_nonzero(scores: Tensor) -> Tensor:
    weights = f.exp(scores - scores.max(-1, keepdims=True))
    weights = where(abs(scores) > 1e-7, weights, 0)
    return weights / weights.sum(-1, keepdims=True)


def _probit(p: Tensor) -> Tensor:
    """With Winitzki's approximation of the inverse error function, as in ONNX Runtime."""
    x, a = 2 * p - 1, 0.147
    logarithm = f.log((1 - x) * (1 + x))
    middle = 2 / (math.pi * a) + logarithm / 2
    return f.sign(x) * f.sqrt(2 * (f.sqrt(middle * middle - logarithm / a) - middle))


TRANSFORMS: dict[str, Callable[[Tensor], Tensor]] = {
    "NONE": lambda scores: scores,
    "SOFTMAX": partial(f.softmax, axis=-1),
    "LOGISTIC": f.sigmoid,
    "SOFTMAX_ZERO": _softmax_of_nonzero,
    "PROBIT": _probit,
}
"""What `post_transform` names, in the order in which TreeEnsemble numbers them."""
KNOWN_TRANSFORM = registry.Limits({"post_transform": TRANSFORMS})
