"""`Tensor`, its element types and its functions: those of `benday.functions`, and a few more."""

# ruff: noqa: F403

from ...dialects.control_flow import preview
from ...dialects.functions import (
    barrier,
    check,
    is_finite,
    mix,
    round_stochastically,
    standing_for,
    zeros_like,
)
from ...dialects.tensor import Tensor
from ...support.dtypes import (
    BOOL,
    DTYPES,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    FLOATS,
    HALVES,
    INT32,
    INT64,
    INTEGERS,
    LARGEST_FLOAT16,
    SMALL,
    UINT32,
    UINT64,
    DType,
    Shape,
    TensorInfo,
    infos_of,
)
from . import functions
from .functions import *

__all__ = [
    "BOOL", "DTYPES", "FLOAT16", "FLOAT32", "FLOAT64", "FLOATS", "HALVES", "INT32", "INT64",
    "INTEGERS", "LARGEST_FLOAT16", "SMALL", "UINT32", "UINT64", "DType", "Shape", "Tensor",
    "TensorInfo", "barrier", "check", "infos_of", "is_finite", "mix", "preview",
    "round_stochastically", "standing_for", "zeros_like",
]  # fmt: skip
__all__ += functions.__all__
