"""DequantizePacked: the block formats of GGUF. A decoder takes one row of bytes for each block."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from ...dialects.functions import concat, take
from ...dialects.tensor import Tensor, constant, where
from ...support.dtypes import FLOAT16, FLOAT32, INT8, INT32, DType
from ...support.errors import ModelError
from ..registry import Limits, imports
from .operands import element_type

NONLINEAR_LEVELS = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
DOUBLED_FLOAT4_LEVELS = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)


def _number(blocks: Tensor, at: int, dtype: DType = FLOAT16) -> Tensor:
    """The little-endian float at byte `at` of each block, as a float32 column."""
    word = f"uint{8 * dtype.itemsize}"
    shifted = blocks[:, at : at + dtype.itemsize].cast(word) << constant(
        range(0, 8 * dtype.itemsize, 8), word
    )
    return shifted.sum(1, keepdims=True).bitcast(dtype).cast(FLOAT32)


def _fields(data: Tensor, bits: int, run: int) -> Tensor:
    """The lowest `bits` of `run` bytes, then their next `bits`, and so on for every run."""
    runs = data.cast(INT32).reshape((data.shape[0], -1, 1, run))
    fields = (runs >> constant(range(0, 8, bits), INT32)[:, None]) & (2**bits - 1)
    return fields.reshape((data.shape[0], -1))


def _scaled(codes: Tensor, scales: Tensor, offsets: Tensor | None = None) -> Tensor:
    """The scales and offsets share out a block's codes evenly."""
    y = codes.cast(FLOAT32).reshape((*scales.shape, -1)) * scales[..., None]
    return y if offsets is None else y + offsets[..., None]


def _times(factor: Tensor, codes: Tensor) -> Tensor:
    return factor * codes.cast(FLOAT32)


def _levels(table: Sequence[int], data: Tensor) -> Tensor:
    return take(constant(table, FLOAT32), _fields(data, 4, 16), 0)


def _short_block(blocks: Tensor, *, bits: int, affine: bool) -> Tensor:
    codes = _fields(blocks[:, -16:], 4, 16)
    if bits == 5:
        codes |= _fields(blocks[:, -20:-16], 1, 1) << 4
    if affine:
        return _scaled(codes, _number(blocks, 0), _number(blocks, 2))
    return _scaled(codes - 2 ** (bits - 1), _number(blocks, 0))


def _byte_block(blocks: Tensor, *, start: int, count: int, scale: DType = FLOAT16) -> Tensor:
    return _scaled(blocks[:, start : start + count].bitcast(INT8), _number(blocks, 0, scale))


def _q2_k(blocks: Tensor) -> Tensor:
    scales = _times(_number(blocks, 80), blocks[:, :16] & 15)
    offsets = _times(-_number(blocks, 82), blocks[:, :16] >> 4)
    return _scaled(_fields(blocks[:, 16:80], 2, 32), scales, offsets)


def _q3_k(blocks: Tensor) -> Tensor:
    codes = _fields(blocks[:, 32:96], 2, 32) | _fields(blocks[:, :32], 1, 32) << 2
    scales = _fields(blocks[:, 96:104], 4, 8) | _fields(blocks[:, 104:108], 2, 4) << 4
    return _scaled(codes - 4, _times(_number(blocks, 108), scales - 32))


def _q4_or_q5_k(blocks: Tensor, *, bits: int) -> Tensor:
    def six_bit(own: Tensor, nibbles: Tensor) -> Tensor:
        return concat([own & 63, nibbles | (own >> 6) << 4], 1)

    codes, shared = _fields(blocks[:, -128:], 4, 32), blocks[:, 12:16]
    if bits == 5:
        codes |= _fields(blocks[:, 16:48], 1, 32) << 4
    scales = _times(_number(blocks, 0), six_bit(blocks[:, 4:8], shared & 15))
    offsets = _times(-_number(blocks, 2), six_bit(blocks[:, 8:12], shared >> 4))
    return _scaled(codes, scales, offsets)


def _q6_k(blocks: Tensor) -> Tensor:
    codes = _fields(blocks[:, :128], 4, 64) | _fields(blocks[:, 128:192], 2, 32) << 4
    return _scaled(codes - 32, _times(_number(blocks, 208), blocks[:, 192:208].bitcast(INT8)))


def _iq4_nl(blocks: Tensor) -> Tensor:
    return _scaled(_levels(NONLINEAR_LEVELS, blocks[:, 2:]), _number(blocks, 0))


def _iq4_xs(blocks: Tensor) -> Tensor:
    scales = _fields(blocks[:, 4:8], 4, 1) | _fields(blocks[:, 2:4], 2, 1) << 4
    levels = _levels(NONLINEAR_LEVELS, blocks[:, 8:])
    return _scaled(levels, _times(_number(blocks, 0), scales - 32))


def _mxfp4(blocks: Tensor) -> Tensor:
    # The bits of 2 ** (exponent - 128), which is subnormal for the two lowest exponents.
    exponent = blocks[:, :1].cast(INT32)
    bits = where(exponent < 2, (exponent + 1) << 21, (exponent - 1) << 23)
    return _scaled(_levels(DOUBLED_FLOAT4_LEVELS, blocks[:, 1:]), bits.bitcast(FLOAT32))


FORMATS: dict[str, tuple[int, int, Callable[[Tensor], Tensor]]] = {
    "gguf:q4_0": (32, 18, partial(_short_block, bits=4, affine=False)),
    "gguf:q4_1": (32, 20, partial(_short_block, bits=4, affine=True)),
    "gguf:q5_0": (32, 22, partial(_short_block, bits=5, affine=False)),
    "gguf:q5_1": (32, 24, partial(_short_block, bits=5, affine=True)),
    "gguf:q8_0": (32, 34, partial(_byte_block, start=2, count=32)),
    "gguf:q8_1": (32, 36, partial(_byte_block, start=4, count=32)),
    "gguf:q2_k": (256, 84, _q2_k),
    "gguf:q3_k": (256, 110, _q3_k),
    "gguf:q4_k": (256, 144, partial(_q4_or_q5_k, bits=4)),
    "gguf:q5_k": (256, 176, partial(_q4_or_q5_k, bits=5)),
    "gguf:q6_k": (256, 210, _q6_k),
    "gguf:q8_k": (256, 292, partial(_byte_block, start=4, count=256, scale=FLOAT32)),
    "gguf:iq4_nl": (32, 18, _iq4_nl),
    "gguf:iq4_xs": (256, 136, _iq4_xs),
    "gguf:mxfp4": (32, 17, _mxfp4),
}
"""The elements and bytes of a block, and its decoder."""


@imports("DequantizePacked", limits=Limits({"format": FORMATS}))
def dequantize_packed(
    data: Tensor, *, format: str, shape: Sequence[int], output_dtype: int = 0
) -> Tensor:
    elements, size, decode = FORMATS[format]
    count = math.prod(shape) // elements
    if shape[-1] % elements or data.shape != (count * size,):
        raise ModelError(f"{data.info} is not {list(shape)} elements in whole blocks of {format}")
    values = decode(data.reshape((count, size))) if count else data
    return values.reshape(shape).cast(element_type(output_dtype, FLOAT32))
