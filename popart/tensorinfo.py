"""`TensorInfo`, and the names that an element type has in PopART, NumPy and ONNX."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from benday.api.extend import tensors

from .arguments import checked, dispatch
from .enums import DataType
from .errors import listed, popart_exception

_SPELLINGS = {DataType.FLOAT: "float32", DataType.DOUBLE: "float64"}
_ONNX_NAMES = {DataType.FLOAT8_143: "FLOAT8E4M3FNUZ", DataType.FLOAT8_152: "FLOAT8E5M2FNUZ"}
_ARRAY_TYPES = (tensors.BOOL, *tensors.INTEGERS, tensors.FLOAT16, tensors.FLOAT32)


def lower_case_name(data_type: DataType) -> str:
    return _SPELLINGS.get(data_type, data_type.name.lower())


def data_type_named(name: str) -> DataType:
    if name not in DataType.__members__:
        raise popart_exception(f"no ONNX type {name}, they're {listed(DataType.__members__)}.")
    return DataType[name]


def data_type_of(dtype: np.dtype) -> DataType:
    """PopART's name for any element type of Benday's."""
    return next(member for member in DataType if lower_case_name(member) == dtype.name)


def array_data_type(dtype: np.dtype) -> DataType:
    """The type of an array that a program passes in."""
    if dtype not in _ARRAY_TYPES:
        raise popart_exception(f"No numpy type {dtype} registered in map to DataType")
    return data_type_of(dtype)


def numpy_dtype(data_type: DataType) -> np.dtype:
    if data_type in (*_ONNX_NAMES, DataType.STRING, DataType.UNDEFINED):
        raise popart_exception(f"The data type {data_type.name} is not supported")
    return np.dtype(lower_case_name(data_type))


def to_onnx(data_type: DataType) -> int:
    return TensorProto.DataType.Value(_ONNX_NAMES.get(data_type, data_type.name))


def from_onnx(element: int) -> DataType:
    return next((member for member in DataType if to_onnx(member) == element), DataType.UNDEFINED)


class TensorInfo:
    """An element type and a shape: `TensorInfo(dtype, shape)` or `TensorInfo(array)`."""

    def __init__(self, *args: Any) -> None:
        dispatch("__init__", [TensorInfo._like, TensorInfo._declare], (self, *args), {})

    def _like(self, array: np.ndarray) -> None:
        self._declare(array.dtype, array.shape)

    def _declare(self, dtype: str | DataType | np.dtype | type, shape: Sequence[int]) -> None:
        if isinstance(dtype, str):
            dtype = data_type_named(dtype)
        elif not isinstance(dtype, DataType):
            is_double = np.dtype(dtype) == tensors.FLOAT64
            dtype = DataType.DOUBLE if is_double else array_data_type(np.dtype(dtype))
        self._type = dtype
        self._shape = tuple(shape)

    @checked
    def set(self, dataType: DataType | str, shape: Sequence[int] | None = None) -> None:
        self._declare(dataType, self._shape if shape is None else shape)

    def shape(self) -> list[int]:
        return list(self._shape)

    def metaShape(self) -> list[int]:
        """The whole shape of a sharded tensor. Nothing is sharded on a CPU."""
        return []

    def rank(self) -> int:
        return len(self._shape)

    def nelms(self) -> int:
        return math.prod(self._shape)

    def nbytes(self) -> int:
        narrow = self._type in (DataType.FLOAT8_143, DataType.FLOAT8_152)
        return self.nelms() * (1 if narrow else numpy_dtype(self._type).itemsize)

    def dim(self, i: int) -> int:
        if not 0 <= i < self.rank():
            raise popart_exception(f"Invalid input dimension {i}, tensor of rank {self.rank()}")
        return self._shape[i]

    def dataType(self) -> DataType:
        return self._type

    def data_type(self) -> str:
        return self._type.name

    def data_type_lcase(self) -> str:
        return lower_case_name(self._type)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TensorInfo) and vars(self) == vars(other)

    def __repr__(self) -> str:
        return f"{self._type.name} {listed(self._shape)}"


@checked
def getTensorInfo(array: np.ndarray) -> TensorInfo:
    return TensorInfo(array_data_type(array.dtype), array.shape)


def from_benday(info: tensors.TensorInfo) -> TensorInfo:
    return TensorInfo(data_type_of(info.dtype), info.shape)


def described(info: tensors.TensorInfo) -> str:
    """A type and shape as PopART's messages print them."""
    return f"{data_type_of(info.dtype).name:8}{listed(info.shape)}"
