"""Checks of the numbers and arrays that users pass."""

import math
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from .dtypes import DTYPES, FLOAT64, FLOATS, DType, TensorInfo, stored_as
from .errors import InputError, ResourceError


def require_count(name: str, value: object) -> int:
    """Gives a Python integer, since those of NumPy overflow."""
    if not isinstance(value, numbers.Integral) or int(value) < 1:
        raise InputError(f"{name} must be a positive integer, not {value!r}")
    return int(value)


def require_amount(name: str, value: object) -> None:
    if not isinstance(value, numbers.Real) or not 0 <= float(value) < math.inf:
        raise InputError(f"{name} must be a finite number that is not negative, not {value!r}")


def require_share(name: str, value: object) -> float:
    if not isinstance(value, numbers.Real) or not 0 <= float(value) < 1:
        raise InputError(f"{name} must be at least 0 and less than 1, not {value!r}")
    return float(value)


def as_array(value: Any, dtype: DType | None, what: str) -> np.ndarray:
    """A C-contiguous array of `dtype`, or of its own type. Floats may round; integers may not."""
    try:
        array = _numbers(value, what)
        target = array.dtype.newbyteorder("=") if dtype is None else dtype
        if stored_as(target) not in DTYPES:
            raise InputError(f"{what} has the element type {target}, which is not supported")
        with np.errstate(all="ignore"):
            converted = array.astype(target, order="C", copy=False)
            if array.dtype != target and not (array.dtype in FLOATS and target in FLOATS):
                _require_same_values(array, converted, what)
    except MemoryError:
        raise ResourceError(f"there is not enough memory to convert {what}") from None
    return converted


def _numbers(value: Any, what: str) -> np.ndarray:
    try:
        array = np.asarray(value)
        if array.dtype == object:
            array = np.asarray(array.tolist())
    except (TypeError, ValueError, RuntimeError, OverflowError) as error:
        raise InputError(f"{what} cannot be read as an array of numbers: {error}") from None
    if array.dtype.kind not in "biuf" and stored_as(array.dtype) not in DTYPES:
        found = f"an array of {array.dtype}" if array.ndim else f"{value!r:.40}"
        raise InputError(f"{what} must hold real numbers of at most 64 bits, but is {found}")
    if array.dtype.kind == "f" and array.dtype.itemsize > 8:
        return array.astype(FLOAT64)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _require_same_values(array: np.ndarray, converted: np.ndarray, what: str) -> None:
    # The way back misses a wrap-around, and a comparison in float64 misses the low bits.
    before, after = (x.astype(FLOAT64) if x.dtype in FLOATS else x for x in (array, converted))
    changed = (before != after) | (converted.astype(array.dtype) != array)
    if changed.any():
        info = TensorInfo(array.dtype, array.shape)
        raise InputError(
            f"{what} is {info}, but must be {converted.dtype}, "
            f"which cannot hold its value {array[changed].flat[0]}"
        )


def require_flag(name: str, value: object) -> bool:
    if not isinstance(value, numbers.Real | np.bool_) or value not in (0, 1):
        raise InputError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def require_metadata(metadata: object) -> dict[str, str]:
    if not isinstance(metadata, Mapping | None):
        raise InputError(f"metadata must map text to text, and is a {type(metadata).__name__}")
    for key, value in (metadata or {}).items():
        if not (isinstance(key, str) and isinstance(value, str)):
            raise InputError(f"metadata must map text to text, and has {key!r}: {value!r:.80}")
    return dict(metadata or {})
