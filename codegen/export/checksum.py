"""zlib's CRC-32, at the speed of memory and with no instruction or table of its own.

x^300 + x^155 + x^117 + x^89 + 1 is a multiple of the CRC's polynomial, and so is its 64th power.
So adding a word of the message to the four that lie `DISTANCES` behind it, in its place, keeps
the checksum. That leaves only the last 300 words to be divided bit by bit.
"""

from functools import reduce
from operator import xor

from ...support.dtypes import INT64, UINT8
from ..vector.function import Function, NamedRoutine
from ..vector.libc import libc
from ..vector.values import Index, Pointer, Vector, larger, smaller

POLYNOMIAL, ALL_ONES = 0xEDB88320, 0xFFFFFFFF
DISTANCES = 145, 183, 211, 300
REACH, BLOCK, LANES = max(DISTANCES), 2048, 4


class Checksum(NamedRoutine):
    """Goes on from an earlier checksum."""

    kind, parameters, returns = "file.checksum", "ipi", "i"

    def emit(self, fn: Function, earlier: Vector, data: Pointer, size: Vector) -> Vector:
        before = fn.local(REACH + BLOCK)
        block, state = before + REACH, earlier ^ ALL_ONES
        libc(fn, "memset", before, 0, 8 * REACH)
        words = fn.index(larger(size // 8 - REACH, 0)) // LANES * LANES
        # The state belongs on the first word, which is the only one that reaches back this far.
        before.store((words > 0).select(state, 0))

        def received(x: Vector, place: Pointer, position: Index) -> Vector:
            per_word = 8 // place.dtype.itemsize
            terms = ((place + position + -per_word * n).load(x.lanes) for n in DISTANCES)
            return reduce(xor, terms, x)

        for first in fn.loop(0, words, BLOCK):
            count = smaller(words - first, BLOCK)
            for i in fn.loop(0, count, LANES):
                (block + i).store(received((data.to(INT64) + first + i).load(LANES), block, i))
            libc(fn, "memmove", before, before + count, 8 * REACH)
        libc(fn, "memset", block, 0, 8 * (REACH + LANES + 1))
        crc, tail = [(words > 0).select(0, state)], data + 8 * words
        for i in fn.loop(0, size - 8 * words, carried=crc):
            crc[0] ^= received((tail + i).load(), block.to(UINT8), i).convert("zext", INT64)
            for _ in range(8):
                crc[0] = (crc[0] >> 1) ^ (-(crc[0] & 1) & POLYNOMIAL)
        return crc[0] ^ ALL_ONES
