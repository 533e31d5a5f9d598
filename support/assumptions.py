"""What a program takes for granted about its run-time sizes.

Compiling starts from an example of each symbol. A question that the form of a `Dim` cannot settle
is answered from the example, and the answer is recorded as a *guard*. The program is right for
every size that passes its guards. Nothing else may depend on the example, so all those sizes would
compile to this very program, and results do not depend on which of them came first.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from . import dims
from .dims import Bounds, Dim, Factor, polynomial, substituted

RELATIONS = {">=": int.__ge__, "<=": int.__le__, "==": int.__eq__, "!=": int.__ne__}
_HUGE = 1 << 20


class Guard(NamedTuple):
    size: Dim
    relation: str
    bound: int
    cause: str = ""
    """The node or pass that asked."""

    def fails(self, values: Mapping[str, int]) -> bool:
        """A guard on a symbol that is not among the values does not fail yet."""
        if not self.size.symbols <= values.keys():
            return False
        try:
            return not RELATIONS[self.relation](substituted(self.size, values), self.bound)
        except ZeroDivisionError:
            return True

    def __str__(self) -> str:
        return f"{self.size} {self.relation} {self.bound}"


class Symbol(NamedTuple):
    example: int
    typical: int
    """What schedules are tuned for. Unlike the example, it is the same in every compilation."""


class ExampleNeeded(Exception):
    """The program is about to be tied to an example that is only a guess."""


@dataclass(eq=False)
class Assumptions:
    symbols: dict[str, Symbol] = field(default_factory=dict)
    guards: dict[str, Guard] = field(default_factory=dict)
    aliases: dict[Factor, int] = field(default_factory=dict)
    """Factors that guards make equal to other sizes, which then stand for them."""
    measured: list[str] = field(default_factory=list)
    """The symbols that depend on data, in the order in which the program finds them."""
    guessed: set[str] = field(default_factory=set)
    unifies: bool = True
    """Whether `==` is a question, as it is during the import."""
    cause: Callable[[], str] | None = str
    """Says who is asking. A verifier sets None, as its questions need no guards."""
    _solved: dict[str, int] = field(default_factory=dict)
    """The symbols that are expressed by others."""
    _ranges: dict[str, Bounds] = field(default_factory=dict)
    _values: dict[tuple[Dim, int], int] = field(default_factory=dict)

    @contextmanager
    def in_force(self) -> Iterator[None]:
        token = dims.oracle.set(self)
        try:
            yield
        finally:
            dims.oracle.reset(token)

    def value(self, size: int, which: int) -> int:
        """With each symbol at its example (0), its typical value (1), or a huge one (2)."""
        if not isinstance(size, Dim):
            return size
        if (size, which) not in self._values:
            values = {name: (*self.symbols[name], _HUGE)[which] for name in size.symbols}
            try:
                self._values[size, which] = substituted(size, values)
            except ZeroDivisionError:
                self._values[size, which] = 0
        return self._values[size, which]

    def add_measured(self, name: str, symbol: Symbol) -> None:
        """Data can be negative, which no `Dim` is. Such a value is fixed."""
        self.symbols[name] = symbol
        self.measured.append(name)
        if symbol.example >= 0:
            self.assume(dims.symbol(name), ">=")
        else:
            self.assume(dims.symbol(name) - symbol.example, "==")
            self._solved[name] = symbol.example

    def forget(self, names: Iterable[str]) -> None:
        """Drop measured symbols, and all that was assumed of them."""
        gone = set(names)
        self.measured = [name for name in self.measured if name not in gone]
        stays = lambda *sizes: gone.isdisjoint(dims.symbols_in(sizes))
        guards, self.guards, self._ranges = self.guards.values(), {}, {}
        for guard in (x for x in guards if stays(x.size)):
            self.add(guard)
        self.aliases = {x: size for x, size in self.aliases.items() if gone.isdisjoint(x.symbols)}
        self._solved = {name: size for name, size in self._solved.items() if name not in gone}
        self.symbols = {name: x for name, x in self.symbols.items() if name not in gone}
        self.guessed, self._values = self.guessed - gone, {}

    def is_negative(self, size: Dim) -> bool:
        low, high = self._bounds(current := self.current(size))
        if low >= 0 or high < 0:
            return high < 0
        answer = self.value(current, 0) < 0
        self.assume(-1 - current if answer else current, ">=")
        return answer

    def is_zero(self, size: Dim) -> bool:
        if not self.unifies:
            return False
        current = self.current(size)
        if not isinstance(current, Dim):
            return current == 0
        low, high = self._bounds(current)
        if low > 0 or high < 0:
            return False
        if self.value(current, 0):
            self.assume(current, "!=")
            return False
        self.assume(current, "==")
        self._unify(current)
        return True

    def fix(self, size: Dim) -> int:
        """Tie the program to the example of a size."""
        if not isinstance(current := self.current(size), Dim):
            return current
        if current.symbols & self.guessed:
            raise ExampleNeeded
        value = self.value(current, 0)
        if self.unifies:
            self.is_zero(Dim(dims.terms_of(current - value)))
        else:
            self.assume(current - value, "==")
        return value

    def canonical(self, size: Dim) -> int:
        if self.aliases.keys().isdisjoint(factor for term in size.terms for factor in term):
            return size
        own = lambda x: self.aliases[x] if x in self.aliases else Dim({(x,): 1})
        new = size.rebuilt(own)
        return self.canonical(new) if isinstance(new, Dim) else new

    def current(self, size: int) -> int:
        """A size that may have been computed before some symbols were found to be equal."""
        size = substituted(size, self._solved)
        return self.canonical(size) if isinstance(size, Dim) else size

    @property
    def equalities(self) -> int:
        return sum(guard.relation == "==" for guard in self.guards.values())

    def assume(self, size: int, relation: str) -> None:
        """Record how a size compares with zero."""
        if self.cause is None:
            return
        scale, core, constant = _factored(size)
        if relation == ">=" and scale < 0:
            self.add(Guard(core, "<=", constant // -scale, self.cause()))
        elif relation == ">=" or not constant % scale:
            self.add(Guard(core, relation, -(constant // scale), self.cause()))

    def add(self, guard: Guard) -> None:
        """An inequality replaces a weaker one."""
        core, relation, bound, _ = guard
        key = f"{core} {relation}" if relation in (">=", "<=") else str(guard)
        self.guards[key] = self.guards.get(str(guard), guard)
        low, high = self._ranges.get(core.text, (-math.inf, math.inf))
        if relation != "!=":
            low, high = (low if relation == "<=" else bound), (high if relation == ">=" else bound)
            self._ranges[core.text] = low, high

    def _bounds(self, size: int) -> Bounds:
        if not isinstance(size, Dim):
            return size, size
        scale, core, constant = _factored(size)
        learnt = lambda text, known: _narrowed(known, self._ranges.get(text, known))
        ends = _narrowed(
            learnt(core.text, core.bounds), core.bounded(lambda x: learnt(x, x.bounds))
        )
        low, high = sorted(scale * end + constant for end in ends)
        return low, high

    def _unify(self, zero: Dim) -> None:
        """Make a size that is zero have that form, by expressing a factor by the others."""
        scale, core, constant = _factored(zero)
        equation, order = core + constant // scale, list(self.symbols)
        solutions = [
            (term[0], Dim({term: 1}) - coefficient * equation)
            for term, coefficient in core.terms.items()
            if len(term) == abs(coefficient) == 1
            and sum(term[0] in other for other in core.terms) == 1
        ]
        # An expression cannot wait for a symbol that the program finds later.
        found = lambda names: max(map(self._moment, names), default=0)
        solutions = [x for x in solutions if found(x[0].symbols) == found(core.symbols)]

        def preference(solution: tuple[Factor, int]) -> tuple[bool, bool, int]:
            factor, value = solution
            return (
                dims.bounds(value)[0] >= 0,
                not factor.function,
                max(map(order.index, factor.symbols)),
            )

        if not solutions:
            for name in sorted(core.symbols):
                self.fix(dims.symbol(name))
            return
        factor, value = max(solutions, key=preference)
        if factor.function or factor in dims.symbols_in([value]):
            self.aliases[factor] = value
            return
        self.aliases = {
            key: x
            for key, x in self.aliases.items()
            if factor not in key.symbols | dims.symbols_in([x])
        }
        self._solved = {name: substituted(x, {factor: value}) for name, x in self._solved.items()}
        self._solved[factor] = value

    def _moment(self, name: str) -> int:
        return self.measured.index(name) + 1 if name in self.measured else 0


def _factored(size: int) -> tuple[int, Dim, int]:
    """As `scale * core + constant`, where the core is the same for all such sizes."""
    terms = dict(dims.terms_of(size))
    constant = terms.pop((), 0)
    scale = math.gcd(*terms.values()) * (1 if next(iter(terms.values())) > 0 else -1)
    return (
        scale,
        Dim(dims.terms_of(polynomial({t: n // scale for t, n in terms.items()}))),
        constant,
    )


def _narrowed(a: Bounds, b: Bounds) -> Bounds:
    return max(a[0], b[0]), min(a[1], b[1])


def in_force() -> Assumptions:
    assumptions = dims.oracle.get()
    assert isinstance(assumptions, Assumptions)
    return assumptions


def example(size: int) -> int:
    """For messages and limits. No choice in a program may depend on it."""
    return in_force().value(size, 0) if isinstance(size, Dim) else size


def typical(size: int) -> int:
    """For choices that affect only speed."""
    return max(in_force().value(size, 1), 1) if isinstance(size, Dim) else size


def magnitude(size: int) -> int:
    """Puts strides in order: one that is a multiple of another is the larger."""
    return abs(in_force().value(size, 2) if isinstance(size, Dim) else size)


class Example(NamedTuple):
    """What is known of the call that a program is compiled for."""

    sizes: Mapping[str, int] = {}
    feed: Mapping[str, Any] = {}
