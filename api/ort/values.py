"""`OrtValue`: an array, or any other output, in a wrapper that shares its memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ...support.dtypes import DType
from ...support.errors import InputError, UnsupportedError
from ...support.signature import Port


def require_cpu(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise UnsupportedError(f'the device "{device_type}" is not supported: only "cpu" is')


def dtype_of(element_type: DTypeLike | int) -> DType:
    """From one of NumPy's types, or from ONNX's number for a type."""
    if not isinstance(element_type, int):
        return np.dtype(element_type)
    from ...frontend.files.tensors import element_type as by_code

    return by_code(element_type, "the value")


class OrtValue:
    def __init__(self, value: Any) -> None:
        self.value = value

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: np.ndarray, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        require_cpu(device_type)
        return cls(np.asarray(numpy_obj))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: np.ndarray, element_type: int) -> OrtValue:
        return cls(data.view(dtype_of(element_type)))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: DTypeLike | int,
        device_type: str = "cpu",
        device_id: int = 0,
    ) -> OrtValue:
        require_cpu(device_type)
        return cls(np.zeros(shape, dtype_of(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any) -> OrtValue:
        return cls(np.from_dlpack(data))

    def numpy(self) -> np.ndarray:
        if not self.is_tensor():
            raise InputError(f"the OrtValue holds a {type(self.value).__name__}, not a tensor")
        return self.value

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self._in_order().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.numpy().__dlpack_device__()

    def data_ptr(self) -> int:
        return self._in_order().ctypes.data

    def _in_order(self) -> np.ndarray:
        """A cache comes back strided, which a pointer cannot tell."""
        self.value = np.require(self.numpy(), requirements="C")
        return self.value

    def update_inplace(self, data: np.ndarray | OrtValue) -> None:
        old, new = self.numpy(), np.asarray(data)
        if (old.dtype, old.size) != (new.dtype, new.size):
            raise InputError(f"{new.size} {new.dtype} cannot replace {old.size} {old.dtype}")
        if not old.flags.writeable:
            old = self.value = old.copy()
        old[...] = new.reshape(old.shape)

    def shape(self) -> list[int]:
        return list(self.numpy().shape)

    def data_type(self) -> str:
        return Port("", self.numpy().dtype, None).type

    def element_type(self) -> int:
        from onnx.helper import np_dtype_to_tensor_dtype

        return np_dtype_to_tensor_dtype(self.numpy().dtype)

    def tensor_size_in_bytes(self) -> int:
        return self.numpy().nbytes

    def device_name(self) -> str:
        return "cpu"

    def has_value(self) -> bool:
        return self.value is not None

    def is_tensor(self) -> bool:
        return isinstance(self.value, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self.value, list)

    def is_sparse_tensor(self) -> bool:
        return False


def unwrapped(value: Any) -> Any:
    return value.value if isinstance(value, OrtValue) else value
