"""`Dim`: a size that is known only at run time, as a polynomial over symbols.

No symbol is negative. Floor division, minimum and maximum are opaque factors. Arithmetic keeps a
normal form, and gives a plain `int` when no symbol is left, so a `Dim` goes wherever an `int` does.

A comparison that the normal form cannot settle is put to the `Oracle` in force. `==` is the
exception outside the import: there it compares forms, so it never ties a program to a size.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from functools import cached_property, lru_cache
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, Protocol

Bounds = tuple[float, float]


class Unsettled(Exception):
    """The answer to a question depends on the sizes, and there is no oracle to ask."""


class Oracle(Protocol):
    """Answers questions about sizes. `assumptions.py` has the one that compiling uses."""

    def is_negative(self, size: Dim) -> bool: ...
    def is_zero(self, size: Dim) -> bool: ...
    def fix(self, size: Dim) -> int: ...
    def canonical(self, size: Dim) -> int: ...


oracle: ContextVar[Oracle | None] = ContextVar("oracle", default=None)


class Factor(str):
    """A symbol, or a function of sizes. Its text is its identity."""

    function: str = ""
    operands: tuple[int, ...] = ()

    @staticmethod
    def of(function: str, *operands: int) -> Factor:
        factor = Factor(f"{function}({', '.join(map(str, operands))})")
        factor.function, factor.operands = function, operands
        return factor

    @property
    def size(self) -> Dim:
        return Dim({(self,): 1})

    @cached_property
    def symbols(self) -> frozenset[str]:
        return symbols_in(self.operands) if self.function else frozenset([str(self)])

    @cached_property
    def bounds(self) -> Bounds:
        if not self.function:
            return 0, math.inf
        lows, highs = zip(*map(bounds, self.operands), strict=True)
        if self.function != "div":
            pick = min if self.function == "min" else max
            return pick(lows), pick(highs)
        if not isinstance(divisor := self.operands[1], Dim):
            low, high = (x if math.isinf(x) else x // divisor for x in (lows[0], highs[0]))
            return low, high
        return min(lows[0], 0), max(highs[0], 0)


Term = tuple[Factor, ...]
Terms = Mapping[Term, int]
"""Each product of factors with its coefficient. The constant is that of the empty product."""


def _arithmetic(
    symbolic: Callable[[Any, Any], Any] | None, plain: Callable[[Any, Any], Any]
) -> Any:
    """An operator and its reflection. With a float, or without a rule, it fixes the size."""

    def apply(a: Any, b: Any) -> Any:
        if not all(isinstance(x, Dim | int | Real) for x in (a, b)):
            return NotImplemented
        if symbolic and all(isinstance(x, Dim | int | Integral) for x in (a, b)):
            return symbolic(*(x if isinstance(x, Dim) else int(x) for x in (a, b)))
        return plain(*(int(x) if isinstance(x, Dim) else x for x in (a, b)))

    return apply, lambda a, b: apply(b, a)


def _comparison(less: Callable[[Any, Any], Any], plain: Callable[[Any, Any], bool]) -> Any:
    """`less(a, b)` is negative exactly if the comparison holds."""

    def compare(a: Dim, b: Any) -> Any:
        if isinstance(b, float) and math.isinf(b):
            return plain(0, b)
        return rule(a, b)

    rule, _ = _arithmetic(lambda a, b: _is_negative(less(a, b)), plain)
    return compare


# Type checkers take it for an `int`, which it can stand in for. At run time it is none, so that
# NumPy and `range` have to ask for its value.
class Dim(int if TYPE_CHECKING else object):
    if TYPE_CHECKING:

        def __new__(cls, terms: Terms) -> Dim: ...

    def __init__(self, terms: Terms) -> None:
        self.terms = dict(sorted(terms.items(), key=lambda item: (-len(item[0]), item[0])))
        words = []
        for term, coefficient in sorted(self.terms.items(), key=lambda item: item[1] < 0):
            number = [str(abs(coefficient))] * (abs(coefficient) != 1 or not term)
            words += ["-" if coefficient < 0 else "+", " * ".join([*number, *term])]
        self.text = "-" * (words[0] == "-") + " ".join(words[1:])
        """It reads as Python, given `FUNCTIONS`."""

    @cached_property
    def symbols(self) -> frozenset[str]:
        return frozenset().union(*(x.symbols for term in self.terms for x in term))

    @cached_property
    def bounds(self) -> Bounds:
        low, high = self.bounded(lambda factor: factor.bounds)
        # `div(a, b)` is `(a - r) / b` for a small r, which shows that `n - 2 * div(n, 2)` is small.
        for (factor, *others), coefficient in ((t, n) for t, n in self.terms.items() if t):
            if factor.function == "div" and not others and type(b := factor.operands[1]) is int:
                rest = polynomial(self.terms | {(factor,): 0})
                least, most = bounds(b * rest + coefficient * factor.operands[0])
                slack = -coefficient * (b - 1)
                least, most = least + min(slack, 0), most + max(slack, 0)
                low = low if math.isinf(least) else max(low, -(-least // b))
                return low, high if math.isinf(most) else min(high, most // b)
        return low, high

    def bounded(self, bounds_of: Callable[[Factor], Bounds]) -> Bounds:
        total = 0, 0
        for term, coefficient in self.terms.items():
            ends = [coefficient]
            for factor in term:
                ends = [a * b if a and b else 0 for a in ends for b in bounds_of(factor)]
            total = total[0] + min(ends), total[1] + max(ends)
        return total

    def rebuilt(self, value_of: Callable[[Factor], int]) -> int:
        """The same polynomial of other values."""
        return sum(n * math.prod(map(value_of, term)) for term, n in self.terms.items())

    def __repr__(self) -> str:
        return self.text

    def __format__(self, specification: str) -> str:
        return self.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Dim) and other.text == self.text:
            return True
        if not isinstance(other, Dim | int | Real):
            return NotImplemented
        if (judge := oracle.get()) is None:
            return False
        difference = self - other  # type: ignore[operator]
        return judge.is_zero(difference) if isinstance(difference, Dim) else difference == 0

    def __bool__(self) -> bool:
        return self != 0

    def __index__(self) -> int:
        return _oracle(self).fix(self)

    def __float__(self) -> float:
        return float(int(self))

    def __neg__(self) -> int:
        return self * -1

    def __abs__(self) -> int:
        return maximum(self, -self)

    def __divmod__(self, other: int) -> tuple[int, int]:
        return self // other, self % other

    __add__, __radd__ = _arithmetic(lambda a, b: _add(a, b, 1), operator.add)
    __sub__, __rsub__ = _arithmetic(lambda a, b: _add(a, b, -1), operator.sub)
    __mul__, __rmul__ = _arithmetic(lambda a, b: _multiply(a, b), operator.mul)
    __floordiv__, __rfloordiv__ = _arithmetic(lambda a, b: _divide(a, b), operator.floordiv)
    __mod__, __rmod__ = _arithmetic(lambda a, b: a - a // b * b, operator.mod)
    __truediv__, __rtruediv__ = _arithmetic(None, operator.truediv)
    __pow__, __rpow__ = _arithmetic(None, operator.pow)
    __lt__ = _comparison(lambda a, b: a - b, operator.lt)
    __gt__ = _comparison(lambda a, b: b - a, operator.gt)
    __le__ = _comparison(lambda a, b: a - b - 1, operator.le)
    __ge__ = _comparison(lambda a, b: b - a - 1, operator.ge)


def symbol(name: str) -> Dim:
    return Factor(name).size


def terms_of(size: int) -> Terms:
    return size.terms if isinstance(size, Dim) else {(): size}


def polynomial(terms: Terms) -> int:
    kept = {term: coefficient for term, coefficient in terms.items() if coefficient}
    return Dim(kept) if any(kept) else kept.get((), 0)


@lru_cache(maxsize=1 << 14)
def _add(a: int, b: int, sign: int) -> int:
    terms = dict(terms_of(a))
    for term, coefficient in terms_of(b).items():
        terms[term] = terms.get(term, 0) + sign * coefficient
    return polynomial(terms)


@lru_cache(maxsize=1 << 14)
def _multiply(a: int, b: int) -> int:
    terms: dict[Term, int] = {}
    for left, m in terms_of(a).items():
        for right, n in terms_of(b).items():
            term = tuple(sorted(left + right))
            terms[term] = terms.get(term, 0) + m * n
    return polynomial(terms)


@lru_cache(maxsize=1 << 12)
def quotient(a: int, b: int) -> int | None:
    """`a / b`, if it is a polynomial."""
    (lead, scale), total = next(iter(terms_of(b).items())), 0
    while scale and not same(a, 0):
        term, coefficient = next(iter(terms_of(a).items()))
        rest = list(term)
        for factor in lead:
            if factor not in rest:
                return None
            rest.remove(factor)
        if coefficient % scale:
            return None
        step = polynomial({tuple(rest): coefficient // scale})
        total, a = total + step, a - step * b
    return total if scale else None


def _divide(a: int, b: int) -> int:
    if (exact := quotient(a, b)) is not None:
        return exact
    if b < 0:
        return _divide(-a, -b)
    if b < 1:
        raise ZeroDivisionError(f"cannot divide {a} by zero")
    if isinstance(b, Dim):
        return _opaque("div", a, b)
    terms = terms_of(a)
    if all(coefficient < 0 for term, coefficient in terms.items() if term):
        return -((b - 1 - a) // b)
    whole = polynomial({term: coefficient // b for term, coefficient in terms.items()})
    rest = {term: coefficient % b for term, coefficient in terms.items() if coefficient % b}
    if (common := math.gcd(b, *(n for term, n in rest.items() if term))) > 1:
        return whole + polynomial({term: n // common for term, n in rest.items()}) // (b // common)
    for term, coefficient in rest.items():
        if coefficient == len(term) == 1 and term[0].function == "div":
            inner, divisor = term[0].operands
            if not isinstance(divisor, Dim):
                return whole + (inner + divisor * polynomial(rest | {term: 0})) // (divisor * b)
    return whole + _opaque("div", polynomial(rest), b)


def _opaque(function: str, *operands: int) -> int:
    size = Factor.of(function, *operands).size
    return size if (judge := oracle.get()) is None else judge.canonical(size)


def _extreme(function: str, sizes: Iterable[int], sign: int) -> int:
    kept: list[int] = []
    for size in sizes:
        lone = lone_factor(size)
        for x in lone.operands if lone and lone.function == function else [size]:
            if not any(bounds(sign * (other - x))[0] >= 0 for other in kept):
                kept = [*(other for other in kept if bounds(sign * (x - other))[0] < 0), x]
    return kept[0] if len(kept) == 1 else _opaque(function, *sorted(kept, key=str))


def minimum(*sizes: int) -> int:
    """Unlike `min`, it asks nothing."""
    return min(sizes) if is_static(sizes) else _extreme("min", sizes, -1)


def maximum(*sizes: int) -> int:
    """Unlike `max`, it asks nothing."""
    return max(sizes) if is_static(sizes) else _extreme("max", sizes, 1)


FUNCTIONS: dict[str, Callable[..., int]] = {
    "div": operator.floordiv,
    "min": minimum,
    "max": maximum,
}


class _Names(dict[str, Any]):
    def __missing__(self, name: str) -> Any:
        if name in FUNCTIONS:
            return lambda *operands: Factor.of(name, *operands).size
        return symbol(name)


@lru_cache(maxsize=1 << 12)
def parse(text: str) -> Dim:
    """Reads what a `Dim` prints. It runs the text, so it is only for trusted, compiled code."""
    return eval(text, {"__builtins__": {}}, _Names())


def _oracle(size: Dim) -> Oracle:
    if (judge := oracle.get()) is None:
        raise Unsettled(f"{size} is not known yet")
    return judge


def _is_negative(size: int) -> bool:
    low, high = bounds(size)
    if low >= 0 or high < 0 or not isinstance(size, Dim):
        return high < 0
    return _oracle(size).is_negative(size)


def bounds(size: int) -> Bounds:
    """What holds whatever the symbols are."""
    return size.bounds if isinstance(size, Dim) else (size, size)


def lone_factor(size: int) -> Factor | None:
    """The factor that a size consists of, if it is no more than that."""
    (term, coefficient), *others = terms_of(size).items()
    return term[0] if coefficient == len(term) == 1 and not others else None


def symbols_in(sizes: Iterable[int]) -> frozenset[str]:
    return frozenset().union(*(size.symbols for size in sizes if isinstance(size, Dim)))


def is_static(sizes: Iterable[object]) -> bool:
    return Dim not in map(type, sizes)


def same(a: Any, b: Any) -> bool:
    """Whether two sizes, or two tuples of them, have one form. It asks nothing."""
    if isinstance(a, tuple):
        return len(a) == len(b) and all(map(same, a, b))
    if isinstance(a, Dim) or isinstance(b, Dim):
        return type(a) is type(b) and a.text == b.text
    return a == b


def substituted(size: int, values: Mapping[str, int]) -> int:
    """With some or all of the symbols replaced."""
    if not isinstance(size, Dim) or size.symbols.isdisjoint(values):
        return size

    def value_of(factor: Factor) -> int:
        if factor.function:
            return FUNCTIONS[factor.function](*(substituted(x, values) for x in factor.operands))
        return values.get(factor, factor.size)

    return size.rebuilt(value_of)
