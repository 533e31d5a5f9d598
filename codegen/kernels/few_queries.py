"""Attention's two products for a few queries, which read the keys and values where they lie."""

from ...support.dtypes import FLOAT32
from ..vector.function import Function
from ..vector.values import Index, Range, Vector, fma, smaller
from .matrices import Matrix
from .micro import SUMS_IN_FLIGHT, DepthAxis, MicroKernel


def score(
    fn: Function, q: Matrix, rows: Index, k: Matrix, live: Range, d: int, lanes: int, out: Matrix
) -> None:
    """The dot products of each query with the live keys, a vector of keys at a time."""
    for first in fn.loop(*live, lanes):
        # Past the last key, the last is read again. Nothing uses those scores.
        keys = [k.below(smaller(first + i, live[1] - 1)) for i in range(lanes)]
        for row in fn.loop(0, rows):
            sums = [fn.constant(0, FLOAT32, lanes)] * lanes
            for column, count in fn.chunks(d, lanes, 0, -(-d // lanes), sums):
                load = lambda x, i, at=column, n=count: x.load(i, at, n).padded(lanes, 0)
                query = load(q, row)
                sums[:] = [fma(query, load(key, 0), x) for key, x in zip(keys, sums, strict=True)]
            out.at(row, first).store(_totals(sums))


def _totals(vectors: list[Vector]) -> Vector:
    """Lane `i` is the sum of the lanes of vector `i`."""
    lanes = block = len(vectors)
    while block := block // 2:
        low = [lane + (lanes - block if lane & block else 0) for lane in range(lanes)]
        pairs = zip(vectors[:block], vectors[block:], strict=True)
        vectors = [a.shuffle(low, b) + a.shuffle([n + block for n in low], b) for a, b in pairs]
    return vectors[0]


def mix(
    fn: Function, w: Matrix, rows: Index, v: Matrix, live: Range, e: int, lanes: int, out: Matrix
) -> None:
    """Each row of weights times the values of the live keys."""
    for column in range(0, e, most := SUMS_IN_FLIGHT * lanes):
        micro = MicroKernel(FLOAT32, 1, min(e - column, most), 0, (DepthAxis(0, 1, v.down),), 0)
        for row in fn.loop(0, rows):
            weights, values = w.at(row, live[0]), v.at(live[0], column)
            fn.call(micro, weights, values, out.at(row, column), live[1] - live[0], 0, values, 0)
