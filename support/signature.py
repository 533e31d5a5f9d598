"""A model's declaration of an input or output, before its symbolic dimensions are known."""

from dataclasses import dataclass

from .dtypes import DTYPES, FLOAT32, FLOAT64, STRING, DType, bits_of

_ONNX_NAMES = {FLOAT32: "float", FLOAT64: "double", STRING: "string"}


def onnx_name(dtype: DType) -> str:
    name = _ONNX_NAMES.get(dtype, dtype.name).replace("_", "")
    return name.removesuffix("fn" if bits_of(dtype) < 8 else "fnu")


def element_name(sequence: str, number: int) -> str:
    """To a program, a sequence is several tensors."""
    return f"{sequence}[{number}]"


@dataclass(frozen=True)
class Port:
    """Has the fields of ONNX Runtime's `NodeArg`."""

    name: str
    dtype: DType | None
    shape: list[int | str | None] | None
    """A size, a symbol or None for each axis; None if even the rank is not declared."""
    container: str = "{}"
    """What holds the tensor, such as "seq({})"."""

    @property
    def type(self) -> str:
        element = "undefined" if self.dtype is None else onnx_name(self.dtype)
        return self.container.format(f"tensor({element})")

    @property
    def is_optional(self) -> bool:
        return self.container.startswith("optional")

    @property
    def is_sequence(self) -> bool:
        return "seq" in self.container

    def __str__(self) -> str:
        sizes = ["..."] if self.shape is None else ["?" if n is None else n for n in self.shape]
        dtype = "?" if self.dtype is None else "string" if self.dtype == STRING else self.dtype.name
        return self.container.format(f"{dtype}[{', '.join(map(str, sizes))}]")


DTYPES_BY_ONNX_NAME = {Port("", dtype, None).type: dtype for dtype in DTYPES}
