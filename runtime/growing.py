"""Lets a cache that is fed back, call after call, grow without being copied.

The arrays of a cache are views of one block. A caller that feeds them back, and has dropped those
before, gets a block with spare room. The next call adds its rows there, so the arrays that went in
and those that come out share memory. Both are read-only for as long as both exist.
"""

from __future__ import annotations

import math
import sys
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..support.dims import substituted
from ..support.dtypes import Shape
from ..support.executable import Growth
from .machine import allocate_pages, total_memory

WORTH_SHARING = 1 << 18
"""A cache of fewer bytes than this is copied in a few microseconds."""


@dataclass(eq=False)
class _Generation:
    """The arrays that one call returned. Every view of them, and nothing else, holds `block`."""

    memory: memoryview
    block: weakref.ref[np.ndarray]
    arrays: list[weakref.ref[np.ndarray]]
    shape: Shape
    axis: int
    room: int
    previous: weakref.ref[np.ndarray] | None
    """The block that they were made from."""

    def are(self, fed: Sequence[np.ndarray], axis: int) -> bool:
        """A caller that has made an array read-only keeps it so."""
        pairs = zip(self.arrays, fed, strict=False)
        is_same = all(
            ref() is x and x.shape == self.shape and x.flags.writeable for ref, x in pairs
        )
        return is_same and (len(self.arrays), self.axis) == (len(fed), axis)

    def set_writable(self, is_writable: bool) -> None:
        for ref in self.arrays:
            if (array := ref()) is not None:
                array.flags.writeable = is_writable


_unshared: dict[int, _Generation] = {}
"""By the id of the block. Popping one claims it, so that two threads never both extend it."""


def _release(generation: _Generation) -> None:
    if (block := generation.block()) is not None:
        generation.set_writable(True)
        _unshared[id(block)] = generation


def without_room(growth: Growth, sizes: Mapping[str, int]) -> dict[str, int]:
    """A growth's two symbols, for anchors that are plain new arrays."""
    return {growth.room: substituted(growth.rows, sizes), growth.kept: 0}


def grow(
    growth: Growth, feeds: Mapping[str, np.ndarray], sizes: dict[str, int]
) -> tuple[list[np.ndarray], bool]:
    """The arrays for a growth's anchors, and whether the fed rows are in them already.

    It adds the growth's two symbols to `sizes`.
    """
    sizes |= without_room(growth, sizes)
    fed, axis, rows = [feeds[x] for x in growth.streams], growth.axis, sizes[growth.room]
    dtype, (*_, before) = fed[0].dtype, fed[0].shape[: axis + 1]
    with_rows = lambda n: (*fed[0].shape[:axis], n, *fed[0].shape[axis + 1 :])
    bytes_for = lambda n: len(fed) * math.prod(with_rows(n)) * dtype.itemsize
    if bytes_for(rows) < WORTH_SHARING:
        return [np.empty(with_rows(rows), dtype) for _ in fed], False

    old = _unshared.pop(id(fed[0].base), None)
    if old and not old.are(fed, axis):
        _unshared[id(fed[0].base)], old = old, None
    is_looping = old is not None and not (old.previous and old.previous() is not None)
    # Each fed array holds the block once, and so does this call. Any other view could see a change.
    if old and is_looping and rows <= old.room and sys.getrefcount(fed[0].base) == len(fed) + 1:
        memory, room, sizes[growth.kept] = old.memory, old.room, before
    else:
        room = 2 * rows if is_looping and bytes_for(4 * rows) < total_memory() else rows
        memory = allocate_pages(bytes_for(room), "the cache").data
    sizes[growth.room] = room
    block = np.frombuffer(memory, dtype)
    used = (*[slice(None)] * (1 + axis), slice(rows))
    arrays = list(block.reshape(len(fed), *with_rows(room))[used])
    refs = list(map(weakref.ref, arrays))
    layout = with_rows(rows), axis, room
    new = _Generation(memory, weakref.ref(block), refs, *layout, old and old.block)
    weakref.finalize(block, _unshared.pop, id(block), None)
    if old and (is_shared := memory is old.memory):
        _share(old, new)
        return arrays, is_shared
    for generation in filter(None, (old, new)):
        _release(generation)
    return arrays, False


def _share(*pair: _Generation) -> None:
    for one, other in pair, pair[::-1]:
        one.set_writable(False)
        weakref.finalize(other.block(), _release, one)
