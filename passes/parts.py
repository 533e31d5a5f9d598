"""Into how many parts to cut a kernel's work, for any number of tiles.

The busiest tile decides how long a kernel takes. So it can pay to leave a few tiles without a
part: 30 parts of a good shape beat 31 of the only shape that a prime allows.
"""

from functools import lru_cache

from ..support.layout import ceil_div, round_up

PACK_COST = 14
"""What it costs to copy one element, in multiply-adds."""
FEW_TILES = 2
"""So few lose little to an uneven share, and keep the block sizes that are best for one tile."""
ALMOST = 0.9
"""A choice that has other merits need keep the tiles only so busy, beside the best."""


def divisors(size: int, most: int) -> list[int]:
    return [ways for ways in range(1, min(size, most) + 1) if size % ways == 0]


def busy_share(items: int, tiles: int) -> float:
    """The share of the tiles' time that equal items fill."""
    return items / round_up(items, tiles)


def panel_parts(panels: int, tiles: int) -> int:
    """The most equal parts of the panels that can each have as many tiles, with few left over."""
    return max(ways for ways in divisors(panels, tiles) if tiles - tiles % ways >= ALMOST * tiles)


@lru_cache(maxsize=256)
def contraction_parts(
    batch: int, strips: int, panels: int, m: int, n: int, tiles: int
) -> tuple[int, int, int]:
    """How many ways to cut the batch, the rows and the columns."""

    def cost(parts: tuple[int, ...]) -> float:
        pairs = zip((batch, strips, panels), parts, strict=True)
        b, rows, columns = (ceil_div(size, ways) / size for size, ways in pairs)
        # One tile's multiplications, and the operands that it must bring into its cache.
        return b * (rows * m * columns * n + PACK_COST * (rows * m + columns * n))

    cuts = (
        (a, b, min(panels, tiles // (a * b)))
        for a in range(min(batch, tiles), 0, -1)
        for b in range(min(strips, tiles // a), 0, -1)
    )
    return min(cuts, key=cost)
