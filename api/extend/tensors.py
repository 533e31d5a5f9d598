"""Element types, and the operations on `Tensor` that `benday.functions` does not have."""

from ...dialects.control_flow import preview
from ...dialects.functions import barrier, check, mix, zeros_like
from ...dialects.tensor import Tensor
from ...frontend.graphcore.rounding import round_stochastically
from ...support.dtypes import (
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    FLOATS,
    HALVES,
    INT32,
    INT64,
    INTEGERS,
    SMALL,
    UINT32,
    UINT64,
    DType,
    Shape,
    TensorInfo,
)

__all__ = [
    "BOOL", "FLOAT16", "FLOAT32", "FLOAT64", "FLOATS", "HALVES", "INT32", "INT64", "INTEGERS",
    "SMALL", "UINT32", "UINT64", "DType", "Shape", "Tensor", "TensorInfo", "barrier", "check",
    "mix", "preview", "round_stochastically", "zeros_like",
]  # fmt: skip
