"""Instructions that multiply the narrow numbers in two words and add all the products to a sum."""

from typing import Any

from llvmlite import ir

from ...support.dtypes import BFLOAT16, INT8, INT16, UINT8, UINT16
from ...support.factors import Factors
from .values import Vector


class _BFloat(ir.Type):
    def _to_string(self) -> str:
        return "bfloat"


_BFLOAT = _BFloat()
_MULTIPLY_PAIRS = {128: "sse2.pmadd.wd", 256: "avx2.pmadd.wd", 512: "avx512.pmaddw.d.512"}


def _elements(words: Vector, element: Any, per_word: int) -> Any:
    return words.fn.builder.bitcast(words.ir, ir.VectorType(element, words.lanes * per_word))


def to_bfloat16(x: Vector) -> Vector:
    """The bits of one register of float32, rounded. Like the products, it flushes subnormals."""
    name = f"llvm.x86.avx512bf16.cvtneps2bf16.{32 * x.lanes}"
    return x.like(x.fn.invoke(name, ir.VectorType(_BFLOAT, x.lanes), [x.ir])).bitcast(UINT16)


def add_products(total: Vector, a: Vector, b: Vector, factors: Factors) -> Vector:
    """Each vector is one register of words. Integer sums wrap around, and never saturate."""
    fn, bits, count = total.fn, 32 * total.lanes, factors.per_word
    if factors.lhs == INT16:
        return total + _products_of_pairs(a, b, factors).bitcast(total.dtype)
    if factors.lhs == BFLOAT16:
        name, element = f"x86.avx512bf16.dpbf16ps.{bits}", _BFLOAT
    elif factors.lhs == factors.rhs:
        name, element = "aarch64.neon.sdot.v4i32.v16i8", ir.IntType(8)
    else:
        name, element = f"x86.avx512.vpdpbusd.{bits}", ir.IntType(8)
        a, b = (a, b) if factors.lhs == UINT8 else (b, a)
    operands = [total.ir, _elements(a, element, count), _elements(b, element, count)]
    return total.like(fn.invoke(f"llvm.{name}", total.ir.type, operands))


def _products_of_pairs(a: Vector, b: Vector, factors: Factors) -> Vector:
    fn, short = a.fn, ir.IntType(16)
    x = _elements(a, short, 2)
    if factors.rhs == INT8:
        y = fn.builder.sext(_elements(b, ir.IntType(8), 2), x.type)
    else:
        y = _elements(b, short, 2)
    if fn.target.is_x86:
        return a.like(fn.invoke(f"llvm.x86.{_MULTIPLY_PAIRS[32 * a.lanes]}", a.ir.type, [x, y]))
    wide = ir.VectorType(ir.IntType(32), lanes := 2 * a.lanes)
    products = fn.builder.mul(fn.builder.sext(x, wide), fn.builder.sext(y, wide))
    pairs = Vector(fn, products, a.dtype, lanes)
    return pairs.shuffle(range(0, lanes, 2)) + pairs.shuffle(range(1, lanes, 2))
