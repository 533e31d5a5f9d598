"""Small codes packed into bytes or words."""

import math

from ...dialects import functions
from ...dialects.graph import with_size
from ...dialects.tensor import Tensor, constant, iota
from ...support.dtypes import INT64, UINT8
from ...support.errors import ModelError
from ..registry import imports
from .operands import element_type, read_size


def _grouping(bits: int | None, radix: int | None, group_size: int | None) -> tuple[int, int, int]:
    """The radix, the codes in a group, and the bits that a group takes."""
    if bits is not None and radix is None and group_size is None and 1 <= bits <= 8:
        return 2**bits, 1, bits
    if (
        bits is None
        and radix
        and group_size
        and radix > 1
        and 0 < group_size < 63 / math.log2(radix)
    ):
        return radix, group_size, (radix**group_size - 1).bit_length()
    raise ModelError("it needs either 1 to 8 bits, or a radix and a group_size that fit 63 bits")


def _places(radix: int, count: int) -> Tensor:
    return constant([radix**place for place in range(count)], INT64)


def _joined(digits: Tensor, radix: int, count: int) -> Tensor:
    """Runs of `count` digits along the last axis as numbers, the lowest digit first."""
    none, short = (0,) * digits.rank, -digits.shape[-1] % count
    whole = functions.pad(digits, none, with_size(none, digits.rank - 1, short))
    runs = whole.reshape((*whole.shape[:-1], whole.shape[-1] // count, count))
    return (runs * _places(radix, count)).sum(-1)


def _digits(numbers: Tensor, radix: int, count: int) -> Tensor:
    """The inverse of `_joined`."""
    column = numbers[..., None]
    digits = (column >> iota(count)) & 1 if radix == 2 else column / _places(radix, count) % radix
    return digits.reshape((*numbers.shape[:-1], numbers.shape[-1] * count))


@imports("Pack")
def pack(
    codes: Tensor,
    *,
    axis: int = -1,
    bits: int | None = None,
    radix: int | None = None,
    group_size: int | None = None,
    output_type: int = 0,
) -> Tensor:
    radix, size, width = _grouping(bits, radix, group_size)
    word = element_type(output_type, UINT8)
    stream = _digits(_joined(codes.move_axis(axis, -1).cast(INT64), radix, size), 2, width)
    return _joined(stream, 2, 8 * word.itemsize).cast(word).move_axis(-1, axis)


@imports("Unpack")
def unpack(
    words: Tensor,
    count: Tensor,
    *,
    axis: int = -1,
    bits: int | None = None,
    radix: int | None = None,
    group_size: int | None = None,
) -> Tensor:
    (radix, size, width), total = _grouping(bits, radix, group_size), read_size(count)
    used, word_bits = -(-total // size) * width, 8 * words.dtype.itemsize
    if total < 0 or words.shape[words.axis(axis)] != -(-used // word_bits):
        raise ModelError(f"axis {axis} of {words.info} does not hold {total} codes")
    stream = _digits(words.move_axis(axis, -1).cast(INT64), 2, word_bits)[..., :used]
    codes = _digits(_joined(stream, 2, width), radix, size)[..., :total]
    return codes.cast(UINT8).move_axis(-1, axis)
