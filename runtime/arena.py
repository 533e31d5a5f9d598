"""The working memory that all programs of a pool share."""

import numpy as np

from ..support.dtypes import UINT8
from .machine import address, allocate_pages, return_free_memory

SMALL = 16 << 20
"""So many bytes are always kept."""
MOST_PATIENCE = 64


class Arena:
    """Grows at once, and shrinks after a run of calls that each use less than half of it.

    Each time it has to grow back, that run gets longer, so sizes that alternate settle.
    """

    def __init__(self) -> None:
        self._memory, self._address = np.empty(0, UINT8), 0
        self.is_large = False
        self._small_calls, self._patience, self._has_shrunk = 0, 1, False

    def __call__(self, size: int) -> int:
        """The address of this many bytes, for one call."""
        if size > self._memory.size:
            if self._has_shrunk and size > SMALL:
                self._patience, self._has_shrunk = min(4 * self._patience, MOST_PATIENCE), False
            self._resize(size)
        elif self.is_large:
            self._small_calls = self._small_calls + 1 if 2 * size < self._memory.size else 0
            if self._small_calls >= self._patience:
                self._has_shrunk = True
                self._resize(size)
                return_free_memory()
        return self._address

    def _resize(self, size: int) -> None:
        self._memory = np.empty(0, UINT8)  # first, so that the two are never there at once
        memory = allocate_pages(size, "the model's working memory")
        self._address, self._memory = address(memory), memory
        self.is_large, self._small_calls = size > SMALL, 0
