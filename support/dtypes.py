"""Element types, as NumPy dtypes, and the type of a tensor."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import ml_dtypes
import numpy as np

from .dims import is_static, same, substituted

DType = np.dtype
Shape = tuple[int, ...]
"""A size that is known only at run time is a `Dim`."""

LARGEST_FLOAT16 = 65504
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
"""The types that kernels compute in."""

FLOAT8_E8M0 = np.dtype(ml_dtypes.float8_e8m0fnu)
NARROW_INTEGERS = tuple(map(np.dtype, ("int4", "uint4", "int2", "uint2")))
NARROW_FLOATS = (
    *map(np.dtype, ("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz")),
    *map(np.dtype, ("float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn")),
    FLOAT8_E8M0,
)
NARROW = (*NARROW_INTEGERS, *NARROW_FLOATS)
"""An array has a byte for each element of these, and a program takes that for a uint8."""
STRING = np.dtype(object)
STAND_INS = {STRING: INT64} | dict.fromkeys(NARROW, FLOAT32)
"""The types that exist only during the import, each with the type that stands for it."""


def bits_of(dtype: DType) -> int:
    """In a file."""
    if dtype not in NARROW:
        return 8 * dtype.itemsize
    return (ml_dtypes.iinfo if dtype in NARROW_INTEGERS else ml_dtypes.finfo)(dtype).bits


def stored_as(dtype: DType) -> DType:
    return UINT8 if dtype in NARROW else dtype


def lowest(dtype: DType) -> float:
    """The value that no element of this type is below."""
    if dtype in FLOATS:
        return -math.inf
    return False if dtype == BOOL else int(ml_dtypes.iinfo(dtype).min)


def highest(dtype: DType) -> float:
    """The value that no element of this type is above."""
    if dtype in FLOATS:
        return math.inf
    return True if dtype == BOOL else int(ml_dtypes.iinfo(dtype).max)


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

    def at(self, sizes: Mapping[str, int]) -> "TensorInfo":
        """With the numbers of one call."""
        return self._replace(shape=tuple(substituted(n, sizes) for n in self.shape))

    def __str__(self) -> str:
        return f"{self.dtype.name}{list(self.shape)}"


def infos_of(arrays: Mapping[str, np.ndarray]) -> dict[str, TensorInfo]:
    return {name: TensorInfo(x.dtype, x.shape) for name, x in arrays.items()}


def _kind(dtype: DType) -> int:
    return 2 if dtype in FLOATS else int(dtype != BOOL)


def promoted(a: DType, b: DType) -> DType:
    """The type in which two tensors combine. As in PyTorch, a float wins over any integer."""
    if _kind(a) != _kind(b) or a == b:
        return max(a, b, key=_kind)
    return FLOAT32 if {a, b} == set(HALVES) else np.promote_types(a, b)


def beside(literal: DType, tensor: DType | None) -> DType:
    """The type that a number or array takes beside a tensor: the tensor's, if that can hold it."""
    if tensor is not None and _kind(tensor) >= _kind(literal):
        return tensor
    return FLOAT32 if literal in FLOATS else literal
