"""How the factors of a product are stored, if they are narrower than its sums."""

from typing import Any, NamedTuple

import numpy as np

from .dtypes import (
    BFLOAT16,
    FLOAT16,
    FLOAT32,
    FLOATS,
    INT8,
    INT16,
    INT32,
    UINT8,
    UINT32,
    DType,
    bits_of,
)

WORD = 4
"""The bytes of one lane of sums."""
CODES = {bits: np.dtype(f"uint{bits}") for bits in (2, 4, 8)}


class Factors(NamedTuple):
    """There are two kinds.

    If `lhs` is narrow, each element of both operands is a *word* of several neighbours along the
    depth, and one instruction adds up their products.

    If `lhs` is float32, the right operand is weights that the kernel unpacks. They are of a half
    type, or they are codes in blocks of depth. A block has a row of scales, then perhaps a row of
    zero points, then rows of words of codes. Without zero points, the middle code is zero.
    """

    lhs: DType
    rhs: DType
    block: int = 0
    zeros: bool = False
    across: bool = False
    """Whether a scale serves `block` columns at one step, as in the gradient of such a product.

    The row of scales then lists those of the block's steps, for each such group of columns.
    """

    @property
    def is_known(self) -> bool:
        if self.block > 0:
            is_coded = self.lhs == FLOAT32 and self.rhs in CODES.values()
            return is_coded and not self.block % self.codes_per_word
        return self in (Factors(*pair) for pair in _PAIRS)

    @property
    def are_words(self) -> bool:
        return self.lhs != FLOAT32

    @property
    def per_word(self) -> int:
        return WORD // self.lhs.itemsize

    @property
    def codes_per_word(self) -> int:
        return 8 * WORD // bits_of(self.rhs)

    @property
    def total(self) -> DType:
        return FLOAT32 if self.lhs in FLOATS else INT32

    @property
    def stored(self) -> tuple[DType, DType]:
        """The element types of the operands."""
        if self.are_words:
            return UINT32, np.dtype(f"uint{bits_of(self.rhs) * self.per_word}")
        return FLOAT32, UINT32 if self.block else self.rhs

    @property
    def block_rows(self) -> int:
        return 1 + self.zeros + self.block // self.codes_per_word

    def rows(self, depth: Any) -> Any:
        """How many rows of a panel hold so many steps of depth: a size, or an index in a kernel."""
        return depth // self.block * self.block_rows if self.block else depth

    @property
    def swapped(self) -> "Factors":
        """For words. Weights that are unpacked are always on the right."""
        return Factors(self.rhs, self.lhs)

    def __str__(self) -> str:
        flags = ", zeros" * self.zeros + ", across" * self.across
        blocks = f", block = {self.block}{flags}" if self.block else ""
        return f"<{self.lhs.name}, {self.rhs.name}{blocks}>"


_PAIRS = (
    *((UINT8, INT8), (INT8, UINT8), (INT8, INT8), (INT16, INT16), (INT16, INT8)),
    *((BFLOAT16, BFLOAT16), (FLOAT32, BFLOAT16), (FLOAT32, FLOAT16)),
)
