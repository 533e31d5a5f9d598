"""Shares a kernel's items of work among tiles that may not all run at the same speed.

Each tile works through a range of its own, so the same data stays in the same cache from call to
call. One that runs out takes items from the far end of another's range. Results do not depend on
which tile computes an item.
"""

from collections.abc import Iterator

from ...support.executable import SlotField
from ..vector.function import Function, NamedRoutine
from ..vector.values import Index, Pointer, Vector
from .team import Team, atomic, atomic_load

# A tile's range is one word: a tag for the kernel call, the next item, and the end.
ITEM_BITS = 28
ITEM_MASK = (1 << ITEM_BITS) - 1
TAGS = 127
"""More than the kernel calls that can lie between two barriers."""


class NextItem(NamedRoutine):
    """Takes an item, or returns -1 if there are none left."""

    kind, parameters, returns = "pool.next_item", "p", "i"

    def emit(self, fn: Function, record: Pointer) -> Vector:
        team = Team(fn, record)
        tile, count, tag = team.number("tile"), team.number("count"), team.number("tag")
        for distance in fn.loop(0, count):
            word = team.slot_of((tile + distance) % count, SlotField.RANGE)
            is_own = fn.index(distance).equals(0)
            for _ in fn.repeat(state := [is_own]):
                seen = atomic_load(word)
                following, end = (seen >> ITEM_BITS) & ITEM_MASK, seen & ITEM_MASK
                state[0] = (seen >> 2 * ITEM_BITS).equals(tag) & (following < end)
                with fn.when(state[0]):
                    shorter = seen + is_own.select(1 << ITEM_BITS, -1)
                    swap = fn.builder.cmpxchg(word.ir, seen.ir, shorter.ir, "seq_cst")
                    with fn.when(is_own.like(fn.builder.extract_value(swap, 1))):
                        fn.leave(is_own.select(following, end - 1))
        return fn.index(-1)


def claim(team: Team, total: Index, is_parallel: bool, carried: list[Vector]) -> Iterator[Index]:
    """Emit the body for each item that this tile gets. Every tile of the team must call this."""
    fn = team.fn
    if not is_parallel:
        yield from fn.loop(0, total, carried=carried)
        return
    tag, (first, last) = (team.number("tag") + 1) % TAGS, team.share(total)
    team.set(tag=tag)
    # If there are more items than the word can count, each tile just does its own range.
    fits = fn.index(total) <= ITEM_MASK
    offer = (tag << 2 * ITEM_BITS) | ((first + 1) << ITEM_BITS) | last
    atomic("xchg", team.slot_of(team.number("tile"), SlotField.RANGE), fits.select(offer, 0))
    state = [first < last, first, *carried]
    with fn.when(state[0]):
        for _ in fn.repeat(state):
            carried[:] = state[2:]
            yield state[1]
            item = fits.select(fn.call(NextItem(), team.record), state[1] + 1)
            state[:] = fits.select(item >= 0, item < last), item, *carried
