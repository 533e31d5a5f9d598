"""Ops that make a tensor, or rearrange one in a way that is fixed at compile time."""

from collections.abc import Sequence

from ...dialects.tensor import Tensor, full
from ...support import dtypes
from ...support.errors import ModelError, UnsupportedError
from ..ops.shapes import depth_to_space, reshape, strided_slice
from .domain import imports

ELEMENT_TYPES = {
    0: dtypes.UINT8,
    1: dtypes.INT8,
    4: dtypes.UINT16,
    5: dtypes.INT16,
    6: dtypes.INT32,
    7: dtypes.INT64,
    8: dtypes.UINT32,
    9: dtypes.UINT64,
    10: dtypes.BOOL,
    11: dtypes.FLOAT32,
    12: dtypes.FLOAT16,
    13: dtypes.BFLOAT16,
    14: dtypes.FLOAT64,
}
"""By PopART's numbers, which are not ONNX's."""

imports("Reshape", widen=False)(reshape)
imports("DepthToSpace", widen=False)(depth_to_space)


@imports("Init")
def init(
    *,
    shape: Sequence[int],
    data_type: int,
    init_type: int = 1,
    tensor_type: int = 0,
    batch_axis: int = -1,
) -> Tensor:
    """Zeros, even where any content would do."""
    if data_type not in ELEMENT_TYPES:
        raise UnsupportedError(f"the element type with the number {data_type} is not supported")
    return full(shape, 0, ELEMENT_TYPES[data_type])


@imports("TensorRemap", widen=False)
def remap(x: Tensor, *, remap_type: int = 0) -> Tensor:
    return x


@imports("Slice", widen=False)
def cut(
    x: Tensor, *, starts: Sequence[int], ends: Sequence[int], axes: Sequence[int] = ()
) -> Tensor:
    return strided_slice(x, starts, ends, axes or None)


@imports("Reverse", widen=False)
def reverse(x: Tensor, *, dimensions: Sequence[int]) -> Tensor:
    for axis in dimensions:
        if not 0 <= axis < x.rank:
            raise ModelError(f"invalid dimension '{axis}' for input tensor of rank {x.rank}")
        if dimensions.count(axis) > 1:
            raise ModelError(f"Dimension {axis} appears multiple times in {list(dimensions)}")
    return x.flip(dimensions)


@imports("Subsample", widen=False)
def subsample(x: Tensor, *, strides: Sequence[int]) -> Tensor:
    if min(strides, default=1) < 1:
        raise ModelError(f"strides {list(strides)} must be positive")
    return x[tuple(slice(None, None, stride) for stride in strides)]
