"""A model's declaration of an input or output, before its symbolic dimensions are known."""

from dataclasses import dataclass

from .dtypes import BOOL, FLOAT32, FLOAT64, DType

_ONNX_NAMES = {FLOAT32: "float", FLOAT64: "double", BOOL: "bool"}


@dataclass(frozen=True)
class Port:
    """Has the fields of ONNX Runtime's `NodeArg`."""

    name: str
    dtype: DType | None
    shape: list[int | str | None] | None
    """A size, a symbol or None for each axis; None if even the rank is not declared."""

    @property
    def type(self) -> str:
        if self.dtype is None:
            return "tensor(undefined)"
        return f"tensor({_ONNX_NAMES.get(self.dtype, self.dtype.name)})"

    def __str__(self) -> str:
        sizes = ["..."] if self.shape is None else ["?" if n is None else n for n in self.shape]
        dtype = "?" if self.dtype is None else self.dtype.name
        return f"{dtype}[{', '.join(map(str, sizes))}]"
