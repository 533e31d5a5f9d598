"""What prepares features for a model, and what labels its scores."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...dialects import functions as f
from ...dialects.tensor import Tensor, constant, where
from ...support.dtypes import FLOAT32, FLOATS, INT64, STRING
from ...support.errors import ModelError
from ..node import Node
from ..registry import Limits
from ..values.containers import Maps
from .domain import as_rows, imports


def _per_feature(x: Tensor, values: Sequence[float], name: str) -> Tensor:
    if len(values) != 1 and len(values) != x.shape[-1]:
        raise ModelError(f"{name} has {len(values)} values, for the features of {x.info}")
    return constant(values, x.dtype)


def _as_floats(x: Tensor) -> Tensor:
    return x if x.dtype in FLOATS else x.cast(FLOAT32)


@imports("Scaler")
def scaler(x: Tensor, *, offset: Sequence[float] = (0,), scale: Sequence[float] = (1,)) -> Tensor:
    x = _as_floats(x)
    return ((x - _per_feature(x, offset, "offset")) * _per_feature(x, scale, "scale")).cast(FLOAT32)


_NORMS = {
    "MAX": lambda x: x.max(-1, keepdims=True),
    "L1": lambda x: abs(x).sum(-1, keepdims=True),
    "L2": lambda x: f.sqrt((x * x).sum(-1, keepdims=True)),
}


@imports("Normalizer", limits=Limits({"norm": _NORMS}))
def normalizer(x: Tensor, *, norm: str = "MAX") -> Tensor:
    size = _NORMS[norm](x := x.cast(FLOAT32))
    return x / where(size.equals(0), 1, size)


@imports("Imputer")
def imputer(
    x: Tensor,
    *,
    imputed_value_floats: Sequence[float] = (),
    imputed_value_int64s: Sequence[int] = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Tensor:
    missing = replaced_value_float if imputed_value_floats else replaced_value_int64
    values = _per_feature(x, imputed_value_floats or imputed_value_int64s, "the imputed value")
    return where(f.is_nan(x) if math.isnan(missing) else x.equals(missing), values, x)


@imports("Binarizer")
def binarizer(x: Tensor, *, threshold: float = 0.0) -> Tensor:
    return (_as_floats(x) > threshold).cast(x.dtype)


@imports("ArrayFeatureExtractor", widen=False)
def array_feature_extractor(x: Tensor, columns: Tensor) -> Tensor:
    columns = columns.reshape([columns.size])
    f.check((columns >= 0) & (columns < x.shape[-1]), f"an index is out of range for {x.info}")
    return f.take(x[None] if x.rank == 1 else x, columns, -1)


@imports("FeatureVectorizer")
def feature_vectorizer(*inputs: Tensor, inputdimensions: Sequence[int]) -> Tensor:
    """Each input is cut, or filled with zeros, to its width."""
    rows = (as_rows(x.reshape((x.shape[0], -1)) if x.rank > 2 else x) for x in inputs)
    pairs = zip(rows, inputdimensions, strict=True)
    return f.concat([f.pad(x.cast(FLOAT32), [0, 0], [0, n - x.shape[1]]) for x, n in pairs], 1)


@imports("OneHotEncoder", limits=Limits({"cats_strings": ()}))
def one_hot_encoder(x: Tensor, *, cats_int64s: Sequence[int], zeros: int = 1) -> Tensor:
    is_hot = x.cast(INT64)[..., None].equals(constant(cats_int64s, INT64))
    if not zeros:
        f.check(is_hot.max(-1), "a value is none of the categories")
    return is_hot.cast(FLOAT32)


def _find(keys: np.ndarray, x: Tensor) -> Tensor:
    """Where the last key that equals each element is, or else the number of keys."""
    order = np.argsort(keys, stable=True)  # NaN comes last.
    ordered, at = constant(keys[order]), constant(0, INT64).broadcast(x.shape)
    for bit in reversed(range((len(keys) - 1).bit_length())):
        further = f.minimum(at + (1 << bit), len(keys) - 1)
        at = where((f.take(ordered, further, 0) <= x) | f.is_nan(x), further, at)
    key = f.take(ordered, at, 0)
    is_found = key.equals(x) | (f.is_nan(key) & f.is_nan(x))
    return where(is_found, f.take(constant(order, INT64), at, 0), len(keys))


@imports("LabelEncoder", since=2, widen=False, limits=Limits({"keys_strings": ()}))
def label_encoder(x: Tensor, *, node: Node, **tables: Any) -> Tensor:
    def table(role: str) -> Tensor:
        if (given := tables.get(f"{role}_tensor")) is not None:
            return given
        if texts := tables.get(f"{role}_strings"):
            return node.importer.strings.constant(texts)
        if floats := tables.get(f"{role}_floats"):
            return constant(floats, FLOAT32)
        return constant(tables[f"{role}_int64s"], INT64)

    keys, values = table("keys").known().astype(x.dtype), table("values")
    if not 0 < keys.size == values.size:
        raise ModelError(f"it has {keys.size} keys and {values.size} values")
    if values.dtype == STRING:
        default = node.importer.strings.constant([tables.get("default_string", "_Unused")])
    elif values.dtype in FLOATS:
        default = constant([tables.get("default_float", -0.0)], values.dtype)
    else:
        default = constant([tables.get("default_int64", -1)], values.dtype)
    default = tables.get("default_tensor", default).reshape([1])
    return f.take(f.concat([values, default], 0), _find(keys, x), 0)


@imports("ZipMap")
def zip_map(
    x: Tensor, *, classlabels_int64s: Sequence[int] = (), classlabels_strings: Sequence[str] = ()
) -> Maps:
    keys = classlabels_strings or classlabels_int64s
    if x.shape[-1] != len(keys):
        raise ModelError(f"it has {len(keys)} labels for the columns of {x.info}")
    return Maps(keys, as_rows(x))
