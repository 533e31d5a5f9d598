"""A `Dim` behaves as the integer that it stands for, at every size that passes its guards."""

import itertools
import math
import operator

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from xdsl.context import Context
from xdsl.parser import Parser

from benday.dialects.attributes import parse_size
from benday.support import dims
from benday.support.assumptions import Assumptions, Symbol, typical
from benday.support.dims import Unsettled, maximum, minimum, same, substituted, symbol

NAMES = "abc"
a, b, c = map(symbol, NAMES)
SYMBOLS = {name: symbol(name) for name in NAMES}
GRID = [dict(zip(NAMES, x, strict=True)) for x in itertools.product([0, 1, 2, 3, 7], repeat=3)]
COMPARISONS = operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne
repeatable = settings(max_examples=300, deadline=None, derandomize=True, database=None)


def formulas(divides_by_sizes=False, leaves=8):
    """Trees of (function, left, right), whose leaves are names and integers."""

    def grow(trees):
        functions = st.sampled_from([operator.add, operator.sub, operator.mul, minimum, maximum])
        divisors = st.sampled_from([1, 2, 2, 3, 4, 6, 16, -2, -3])
        divisions = st.sampled_from([operator.floordiv, operator.mod])
        divisors = divisors | trees if divides_by_sizes else divisors
        return st.tuples(functions, trees, trees) | st.tuples(divisions, trees, divisors)

    names = st.sampled_from(NAMES)
    return st.recursive(names | st.integers(-5, 9) | names.map(str), grow, max_leaves=leaves)


def evaluate(tree, values):
    if isinstance(tree, tuple):
        return tree[0](*(evaluate(x, values) for x in tree[1:]))
    return values.get(tree, tree)


points = st.fixed_dictionaries({name: st.integers(0, 3) | st.integers(0, 1000) for name in NAMES})


def starting_from(example, **fields):
    return Assumptions({name: Symbol(n, 256) for name, n in example.items()}, **fields)


def guards_of(assumptions):
    return list(map(str, assumptions.guards.values()))


@repeatable
@given(formulas(), points)
def test_arithmetic_agrees_with_integers_and_keeps_within_its_bounds(tree, point):
    size = evaluate(tree, SYMBOLS)
    low, high = dims.bounds(size)
    for values in point, *GRID[::7]:
        assert low <= substituted(size, values) == evaluate(tree, values) <= high


@repeatable
@given(formulas(), points)
def test_symbols_can_be_replaced_one_at_a_time(tree, point):
    size = evaluate(tree, SYMBOLS)
    for name, value in point.items():
        size = substituted(size, {name: value})
    assert same(size, evaluate(tree, point))


@repeatable
@given(formulas(divides_by_sizes=True))
def test_what_is_printed_reads_back(tree):
    with starting_from({"a": 5, "b": 7, "c": 11}).in_force():
        try:
            size = evaluate(tree, SYMBOLS)
        except ZeroDivisionError:
            assume(False)
    assert same(dims.parse(str(size)), size)
    assert same(parse_size(Parser(Context(), str(size))), size)


@repeatable
@given(formulas(), formulas(leaves=4))
def test_a_product_divides_by_its_factor(left, right):
    x, y = evaluate(left, SYMBOLS), evaluate(right, SYMBOLS)
    assume(not same(y, 0))
    assert same(dims.quotient(x * y, y), x)


def answers(questions, values):
    found = []
    for question, left, right in questions:
        try:
            found.append(question(evaluate(left, values), evaluate(right, values)))
        except ZeroDivisionError:
            found.append(None)
    return found


def fixed(size, _):
    return int(size)


small = formulas(divides_by_sizes=True, leaves=3)
questions = st.tuples(st.sampled_from([*COMPARISONS, fixed, operator.add]), small, small)


@repeatable
@given(st.lists(questions, min_size=1, max_size=4), st.sampled_from(GRID))
def test_all_sizes_that_pass_the_guards_get_the_same_answers_and_guards(questions, example):
    assume(None not in answers(questions, example))
    with (assumptions := starting_from(example)).in_force():
        found = answers(questions, SYMBOLS)
    admitted = [x for x in GRID if not any(g.fails(x) for g in assumptions.guards.values())]
    assert example in admitted
    for values in admitted:
        # An exact quotient, such as a * b / b, has a value even where its divisor is zero.
        if None not in (expected := answers(questions, values)):
            assert [substituted(x, values) for x in found] == expected
    with (again := starting_from(admitted[-1])).in_force():
        assert same(tuple(answers(questions, SYMBOLS)), tuple(found))
    assert guards_of(again) == guards_of(assumptions)


@pytest.mark.parametrize(
    "size, text",
    [
        ((a + 1) * (a - 1) - a * a, "-1"),
        (b * a * 2 - 3 + c, "2 * a * b + c - 3"),
        ((4 * a + 6) // 2, "2 * a + 3"),
        (((a + 1) // 2 + 1) // 2, "div(a + 3, 4)"),
        ((a * b + a) // a, "b + 1"),
        (6 * a % 3, "0"),
        (maximum(a, a + 1, 0), "a + 1"),
        (minimum(minimum(b, a), 3), "min(3, a, b)"),
    ],
)
def test_the_normal_form(size, text):
    assert str(size) == text


def test_what_the_form_settles_needs_no_example():
    assert a + 1 > 0 and a * b >= 0 and a % 4 < 4 and a // 2 <= a and a < math.inf
    assert a == a and a != b
    for question in lambda: a > 0, lambda: int(a), lambda: a // b:
        with pytest.raises(Unsettled):
            question()


def test_only_the_strongest_inequality_is_kept():
    with (assumptions := starting_from({"a": 9})).in_force():
        assert a > 2 and 2 * a >= 9 and a > 3 and a < 100
    assert guards_of(assumptions) == ["a >= 5", "a <= 99"]


def test_equal_sizes_become_one_symbol_during_the_import_and_not_later():
    with (importing := starting_from({"a": 3, "b": 3})).in_force():
        assert a == b and same(importing.current(a * b), a * a)
    with (lowering := starting_from({"a": 3, "b": 3}, unifies=False)).in_force():
        assert a != b
    assert (guards_of(importing), guards_of(lowering)) == (["a - b == 0"], [])


def test_a_typical_size_owes_nothing_to_the_example():
    with (assumptions := starting_from({"a": 3})).in_force():
        assert typical(2 * a + 1) == 513
    assert not assumptions.guards
