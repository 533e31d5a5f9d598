"""Matrix products, Einsum and determinants."""

import re
import string
from collections.abc import Sequence

from ...dialects.control_flow import for_loop
from ...dialects.functions import arranged, cast_back, check, gather, positions, sliced
from ...dialects.tensor import Tensor, broadcast_shapes, contract, full, iota, where
from ...support.dims import same
from ...support.dtypes import FLOATS
from ...support.errors import ModelError
from ..registry import imports
from .arithmetic import as_float
from .reductions import arg_max

Term = tuple[Tensor, str]
"""An operand of Einsum, with a letter for each of its axes."""


@imports("MatMul")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    return a @ b


def _scaled(x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else x * factor


@imports("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    broadcast: int = 1,
) -> Tensor:
    if b.rank != 2:
        raise ModelError(f"the second operand must be a matrix, not {b.info}")
    y = (a.swap_axes(-1, -2) if transA and a.rank > 1 else a) @ (b.swap_axes(0, 1) if transB else b)
    if a.dtype not in FLOATS and (alpha % 1 or beta % 1 or min(alpha, beta) < 0):
        y = as_float(y)
    y = _scaled(y, alpha)
    if c is not None and beta != 0:
        y = y + _scaled(c.cast(y.dtype), beta).broadcast(y.shape)
    return cast_back(y, a.dtype)


@imports("GroupedMatMul")
def grouped_matmul(
    x: Tensor, weights: Tensor, groups: Tensor, bias: Tensor | None = None, *, transB: int = 0
) -> Tensor:
    """Every group's product, then a choice among them: no row needs its own copy of a matrix."""
    check(
        (groups >= 0) & (groups < weights.shape[0]), f"an index is out of range for {weights.info}"
    )
    products = contract("mk,gnk->mgn" if transB else "mk,gkn->mgn", x, weights)
    return gather(products if bias is None else products + bias, groups[..., None], 1)


def _spell_out(equation: str, operands: Sequence[Tensor]) -> tuple[list[str], str]:
    """The letters of each operand and of the result, with spare letters for an ellipsis."""
    inputs, arrow, result = equation.replace(" ", "").partition("->")
    terms = inputs.split(",")
    well_formed = all(re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", t) for t in (*terms, result))
    if not well_formed or len(terms) != len(operands):
        raise ModelError(f'"{equation}" is not an equation for {len(operands)} operands')
    if not arrow:
        result = "..." + "".join(sorted(c for c in inputs if c.isalpha() and inputs.count(c) == 1))
    hidden = [x.rank - len(t.replace("...", "")) for x, t in zip(operands, terms, strict=True)]
    spare = "".join(c for c in string.ascii_letters if c not in equation)[: max(hidden)]
    terms = [t.replace("...", spare[len(spare) - n :]) for t, n in zip(terms, hidden, strict=True)]
    result = result.replace("...", spare)
    ranks_agree = [len(term) for term in terms] == [x.rank for x in operands]
    if not ranks_agree or len(set(result) & set("".join(terms))) != len(result):
        raise ModelError(f'"{equation}" does not fit {", ".join(str(x.info) for x in operands)}')
    return terms, result


def _diagonals(x: Tensor, letters: str) -> Term:
    """A view in which each repeated letter is one axis."""
    for letter in letters:
        while (first := letters.index(letter)) != (last := letters.rindex(letter)):
            size, square = x.shape[first], x.move_axis(last, -1).move_axis(first, -1)
            if size != x.shape[last]:
                raise ModelError(f'the axes "{letter}" of {x.info} differ in size')
            outer = square.shape[:-2]
            flat, steps = square.reshape((*outer, size * size)), (*[1] * len(outer), size + 1)
            x = sliced(flat, [0] * flat.rank, steps, (*outer, size))
            letters = letters[:first] + letters[first + 1 : last] + letters[last + 1 :] + letter
    return x, letters


def _without_ones(terms: Sequence[Term]) -> list[Term]:
    """Without its letter, an axis of size one broadcasts."""
    axes = [dict(zip(letters, x.shape, strict=True)) for x, letters in terms]

    def is_long(letter: str, size: int) -> bool:
        (whole,) = broadcast_shapes(*((own[letter],) for own in axes if letter in own))
        return not same(size, 1) and size == whole

    kept = [{c: size for c, size in own.items() if is_long(c, size)} for own in axes]
    return [
        (x.reshape(own.values()), "".join(own)) for (x, _), own in zip(terms, kept, strict=True)
    ]


def _summed(term: Term, needed: str) -> Term:
    x, letters = term
    unneeded = [axis for axis, letter in enumerate(letters) if letter not in needed]
    return x.sum(unneeded), "".join(letter for letter in letters if letter in needed)


def _product(first: Term, second: Term, needed: str) -> Term:
    lhs, left = first = _summed(first, second[1] + needed)
    rhs, right = second = _summed(second, left + needed)
    kept = "".join(letter for letter in dict.fromkeys(needed) if letter in left + right)
    if set(left + right) == set(kept):
        return arranged(*first, kept) * arranged(*second, kept), kept
    return contract(f"{left},{right}->{kept}", lhs, rhs), kept


@imports("Einsum")
def einsum(*operands: Tensor, equation: str) -> Tensor:
    spelled, result = _spell_out(equation, operands)
    terms = _without_ones(list(map(_diagonals, operands, spelled)))
    product = terms.pop(0)
    while terms:
        # An operand that shares a letter goes first, which avoids outer products.
        linked = (i for i, (_, letters) in enumerate(terms) if set(letters) & set(product[1]))
        factor = terms.pop(next(linked, 0))
        product = _product(product, factor, result + "".join(letters for _, letters in terms))
    return arranged(*_summed(product, result), result)


@imports("Det")
def determinant(x: Tensor) -> Tensor:
    """Gaussian elimination. Complete pivoting keeps the gradient right for a singular matrix."""
    if x.rank < 2 or x.shape[-1] != x.shape[-2]:
        raise ModelError(f"{x.info} is not square")
    batch, size = x.shape[:-2], x.shape[-1]
    if x.info.is_empty:
        return full(batch, 1, x.dtype)
    x = x.reshape((-1, size, size))
    rows, columns = positions(x.shape, 1), positions(x.shape, 2)

    def eliminate(matrix: Tensor, product: Tensor, k: Tensor) -> list[Tensor]:
        candidates = where((rows >= k) & (columns >= k), abs(matrix), -1)
        best = arg_max(candidates.reshape((-1, 1, size * size)), axis=2)
        for axis, index, chosen in (1, rows, best / size), (2, columns, best % size):
            swapped = where(index.equals(k), chosen, where(index.equals(chosen), k, index))
            matrix = gather(matrix, swapped, axis)
            product = where(chosen.equals(k), product, -product)
        at = k.reshape((1, 1, 1))
        row, column = gather(matrix, at, 1), gather(matrix, at, 2)
        pivot = gather(row, at, 2)
        return [matrix - column / where(pivot.equals(0), 1, pivot) * row, product * pivot]

    one = full((x.shape[0], 1, 1), 1, x.dtype)
    return for_loop(size, [x, one], [iota(size)], eliminate)[1].reshape(batch)
