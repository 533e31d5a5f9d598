"""Ties the run-time sizes on the two sides of a Reshape to each other.

An exporter may reshape the values by the length of the keys, or the tokens by that of the
positions. Only once the two are one symbol is such a reshape seen to move nothing.
"""

import math
from collections import Counter
from collections.abc import Sequence

from ...support.assumptions import typical
from ...support.dims import Dim, lone_factor, symbol, symbols_in, terms_of


def match_axes(old: Sequence[int], new: Sequence[int]) -> None:
    """Each `==` here is asked for its effect: if it holds, the two sizes become one."""
    symbolic = lambda shape: Counter(n for n in shape if isinstance(n, Dim))
    static = lambda shape: math.prod(n for n in shape if not isinstance(n, Dim))
    gone, come = list(symbolic(old) - symbolic(new)), list(symbolic(new) - symbolic(old))
    if len(gone) == len(come) == 1 and static(old) == static(new):
        if all(len(term) < 2 for term in terms_of(gone[0] - come[0])):
            _ = gone[0] == come[0]
    elif len(terms_of(math.prod(gone))) == 1:
        # A batch is matched only with a batch, and a length with a length.
        factors = list(map(symbol, sorted(symbols_in(gone) - symbols_in(new))))
        for size in (n for n in come if lone_factor(n) and n.symbols.isdisjoint(symbols_in(old))):
            _ = size in (factor for factor in factors if typical(factor) == typical(size))
