"""Shares a long sum with a small result among tiles, by giving each a partial sum of its own.

A convolution's weight gradient is such a sum, over the batch. Shared by rows, every tile would read
all of both operands, much of them from the other tiles' caches.
"""

import math

from xdsl.dialects.builtin import ModuleOp

from ...dialects import graph
from ...dialects.tensor import Tensor, apply
from ...support.assumptions import typical
from ...support.dims import is_static
from ..contracts import PREPARED
from ..parts import ALMOST, FEW_TILES, busy_share, divisors
from ..rewriting import replace_each, tensors
from ..targeted import TargetedPass, group_size
from ..views import presumed_layout

SHORTEST_DEPTH, LARGEST_RESULT = 2048, 1 << 16
SHORTEST_PART = 128
"""With less depth in a part, storing and adding its sums takes much of the time."""


def _ways(size: int, depth: int, tiles: int) -> int:
    """The fewest equal parts of the first depth axis that the tiles share almost evenly.

    If those are fewer than the tiles, the schedule also cuts each by rows or columns.
    """
    if tiles <= FEW_TILES:
        return math.gcd(size, tiles)
    choices = divisors(size, depth // SHORTEST_PART)
    best = max(busy_share(ways, tiles) for ways in choices)
    return next(ways for ways in choices if busy_share(ways, tiles) >= ALMOST * best)


def _split(op: graph.MatmulOp, tiles: int) -> Tensor | None:
    left, right, result = graph.terms(op.spec.data)
    layout = presumed_layout(op.lhs)
    depth = [axis for axis in layout.order if left[axis] not in result and layout.shape[axis] != 1]
    sizes = [layout.shape[axis] for axis in depth]
    if (total := typical(math.prod(sizes))) < SHORTEST_DEPTH or not is_static(sizes[:1]):
        return None
    letter, ways = left[depth[0]], _ways(sizes[0], total, tiles)
    if ways == 1 or typical(op.info.size) > LARGEST_RESULT or op.partials.data == "half":
        return None
    part = graph.unused_letter(op.spec.data)

    def cut(x: Tensor, axis: int) -> Tensor:
        return x.reshape((*x.shape[:axis], ways, x.shape[axis] // ways, *x.shape[axis + 1 :]))

    terms = [term.replace(letter, part + letter) for term in (left, right)]
    operands = map(cut, tensors(op.operands), (left.index(letter), right.index(letter)))
    spec = f"{terms[0]},{terms[1]}->{part}{result}"
    return apply(graph.MatmulOp, *operands, **op.settings | {"spec": spec}).sum(0)


class SplitDepth(TargetedPass):
    name = "split-depth"
    accepts, leaves = PREPARED, PREPARED

    def rewrite(self, op: ModuleOp) -> None:
        replace_each(op, graph.MatmulOp, self._shared)

    def _shared(self, op: graph.MatmulOp) -> Tensor | None:
        tiles = group_size(op, self.tiles)
        return _split(op, tiles) if tiles > 1 else None
