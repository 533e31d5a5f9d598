"""The routine that works out what one call's sizes mean: its guards, its table and its memory."""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce

from ...support.assumptions import RELATIONS, Guard
from ...support.dims import Dim, Factor, Term
from ...support.dtypes import BOOL, INT64
from ...support.executable import MOST_WORK, TOO_LARGE, PlanField
from ..vector.function import Function, NamedRoutine
from ..vector.values import Pointer, Vector, larger, smaller

_INT64 = range(-(2**63), 2**63)


class CheckedSizes:
    """Computes `Dim`s in 64 bits, each term once, and keeps track of whether any overflowed."""

    def __init__(self, fn: Function, symbols: Mapping[str, Vector]) -> None:
        self._fn, self.has_overflowed = fn, fn.constant(0, BOOL)
        self._factors: dict[str, Vector] = dict(symbols)
        self._terms: dict[tuple[Term, int], Vector] = {}
        self._sizes: dict[str, Vector] = {}

    def __call__(self, size: int) -> Vector:
        if not isinstance(size, Dim):
            if (size := int(size)) not in _INT64:
                self.has_overflowed, size = self._fn.constant(1, BOOL), 0
            return self._fn.index(size)
        if size.text not in self._sizes:
            terms = [self._term(*item) for item in size.terms.items()]
            self._sizes[size.text] = reduce(self._checked("sadd"), terms)
        return self._sizes[size.text]

    def _term(self, term: Term, coefficient: int) -> Vector:
        if (term, coefficient) not in self._terms:
            factors = [*map(self._factor, term), *[self(coefficient)] * (coefficient != 1)]
            self._terms[term, coefficient] = reduce(self._checked("smul"), factors or [self(1)])
        return self._terms[term, coefficient]

    def _factor(self, factor: Factor) -> Vector:
        if factor not in self._factors:
            combine = {"div": _floor_divided, "min": smaller, "max": larger}[factor.function]
            self._factors[factor] = self._fn.index(reduce(combine, map(self, factor.operands)))
        return self._factors[factor]

    def _checked(self, operation: str) -> Callable[[Vector, Vector], Vector]:
        def apply(a: Vector, b: Vector) -> Vector:
            builder = self._fn.builder
            pair = getattr(builder, f"{operation}_with_overflow")(a.ir, b.ir)
            self.has_overflowed |= a.like(builder.extract_value(pair, 1), BOOL)
            return a.like(builder.extract_value(pair, 0))

        return apply

    def require(self, guard: Guard, failure: int, too_large: int) -> None:
        """Leave the function with one of two results, unless the guard holds."""
        size = self(guard.size)
        self._fn.leave_if(self.has_overflowed, too_large)
        if guard.bound in _INT64:
            self._fn.leave_if(~size.compare(guard.relation, guard.bound), failure)
        elif not RELATIONS[guard.relation](0, guard.bound):  # Any int64 compares as 0 does.
            self._fn.leave_if(self._fn.constant(1, BOOL), too_large)


def _floor_divided(a: Vector, b: Vector) -> Vector:
    """Some guard fails if the divisor is below 1."""
    b = (b < 1).select(1, b)
    quotient = a / b
    return quotient - (quotient * b > a).select(1, 0)


class Plan(NamedRoutine):
    """Checks the guards of a part, and writes its words. Returns 0, or why it could not."""

    parameters, returns = "pp", "i"

    def __init__(
        self, name: str, symbols: Sequence[str], guards: Mapping[int, Guard], words: Sequence[int]
    ) -> None:
        self.kind, self.symbols, self.guards, self.words = name, symbols, guards, words

    def emit(self, fn: Function, values: Pointer, words: Pointer) -> Vector:
        given = {name: (values.to(INT64) + i).load() for i, name in enumerate(self.symbols)}
        size = CheckedSizes(fn, given)
        for number, guard in self.guards.items():
            size.require(guard, number + 1, TOO_LARGE)
        for position, word in enumerate(self.words):
            (words.to(INT64) + position).store(size(word))
        is_endless = size(self.words[PlanField.WORK]) > MOST_WORK
        return (size.has_overflowed | is_endless).select(TOO_LARGE, 0)
