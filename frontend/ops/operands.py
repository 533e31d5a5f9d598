"""How rules read the operands and attributes that many ops have in common."""

from collections.abc import Collection, Sequence

import onnx

from ...dialects.functions import check
from ...dialects.tensor import Operand, Tensor, where
from ...support.dtypes import DTYPES, INT64, NARROW, DType
from ...support.errors import ModelError, UnsupportedError

Integers = Tensor | Sequence[int]
"""An attribute in older opsets that is an input in newer ones."""


def integers(values: Integers | None) -> list[int]:
    return values.ints() if isinstance(values, Tensor) else list(values or ())


def read_sizes(values: Integers | None) -> list[int]:
    """Like `integers`, for those that may change from call to call."""
    return values.sizes() if isinstance(values, Tensor) else list(values or ())


def read_size(value: Tensor | int) -> int:
    return value.reshape(()).sizes()[0] if isinstance(value, Tensor) else value


def integer(value: Tensor | int) -> int:
    return value.reshape(()).ints()[0] if isinstance(value, Tensor) else value


def element_type(code: int, default: DType | None = None) -> DType:
    """The dtype that a `TensorProto.DataType` stands for. Zero leaves it to the default."""
    if not code and default is not None:
        return default
    name = onnx.TensorProto.DataType.Name(code).lower()
    if not code or (dtype := onnx.helper.tensor_dtype_to_np_dtype(code)) not in (*DTYPES, *NARROW):
        raise UnsupportedError(f"the element type {name} is not supported")
    return dtype


def require_choice(name: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise ModelError(f'{name} is "{value}", but must be one of {", ".join(choices)}')


def distinct_axes(x: Tensor, axes: Integers | None) -> list[int]:
    """The axes in their given order, counted from the start. None stands for all."""
    found = list(range(x.rank)) if axes is None else [x.axis(axis) for axis in integers(axes)]
    if len(set(found)) != len(found):
        raise ModelError(f"axes {found} name an axis twice")
    return found


def aligned(x: Tensor, axis: int, rank: int) -> Tensor:
    """`x`, shaped to broadcast against a tensor of `rank` from `axis` on."""
    return x.reshape(x.shape + (1,) * (rank - axis - x.rank))


def checked_indices(indices: Tensor, size: Operand, table: Tensor) -> Tensor:
    """Indices counted from the start. One outside [-size, size) fails the call."""
    wide = indices.cast(INT64)
    wrapped = where(wide < 0, wide + size, wide)
    check((wrapped >= 0) & (wrapped < size), f"an index is out of range for {table.info}")
    return wrapped
