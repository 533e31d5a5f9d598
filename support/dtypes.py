"""Element types, as NumPy dtypes, and the type of a tensor."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import ml_dtypes
import numpy as np

from .dims import is_static, same

DType = np.dtype
Shape = tuple[int, ...]
"""A size that is known only at run time is a `Dim`."""

SMALL = 1024
"""The most elements of a tensor whose values the compiler looks at: it folds no larger result, and
larger initializers stay in their files."""

BOOL = np.dtype(np.bool_)
INT8, INT16, INT32, INT64 = (np.dtype(f"int{bits}") for bits in (8, 16, 32, 64))
UINT8, UINT16, UINT32, UINT64 = (np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64))
FLOAT16, FLOAT32, FLOAT64 = (np.dtype(f"float{bits}") for bits in (16, 32, 64))
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)

HALVES = (FLOAT16, BFLOAT16)
FLOATS = (*HALVES, FLOAT32, FLOAT64)
SIGNED = (INT8, INT16, INT32, INT64)
UNSIGNED = (UINT8, UINT16, UINT32, UINT64)
INTEGERS = (*SIGNED, *UNSIGNED)
NUMBERS = (*INTEGERS, *FLOATS)
DTYPES = (BOOL, *NUMBERS)


def lowest(dtype: DType) -> float:
    """The value that no element of this type is below."""
    if dtype in FLOATS:
        return -math.inf
    return False if dtype == BOOL else int(np.iinfo(dtype).min)


def highest(dtype: DType) -> float:
    """The value that no element of this type is above."""
    if dtype in FLOATS:
        return math.inf
    return True if dtype == BOOL else int(np.iinfo(dtype).max)


def identity(combiner: str, dtype: DType) -> float:
    """What a reduction of no elements gives."""
    return {"add": 0, "mul": 1, "max": lowest(dtype), "min": highest(dtype)}[combiner]


class TensorInfo(NamedTuple):
    dtype: DType
    shape: Shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def gradient(self) -> "TensorInfo":
        """The type of its gradient. That of quantised integers is float32."""
        return self if self.dtype in FLOATS else self._replace(dtype=FLOAT32)

    @property
    def is_static(self) -> bool:
        return is_static(self.shape)

    @property
    def is_empty(self) -> bool:
        """Whatever the run-time sizes are."""
        return same(self.size, 0)

    def __str__(self) -> str:
        return f"{self.dtype.name}{list(self.shape)}"


def infos_of(arrays: Mapping[str, np.ndarray]) -> dict[str, TensorInfo]:
    return {name: TensorInfo(x.dtype, x.shape) for name, x in arrays.items()}
