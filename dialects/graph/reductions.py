"""Ops that combine many elements: reductions, contractions and the composites built on them."""

import string

from xdsl.dialects.builtin import IntAttr, StringAttr, TensorType
from xdsl.irdl import irdl_op_definition, operand_def, prop_def

from ...support.dims import same
from ...support.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, DType, Shape, TensorInfo
from ...support.factors import Factors
from ..attributes import FactorsAttr, Flag, Ints, Size
from ..syntax import NO, NO_FACTORS, NO_SIZE, NO_TEXT, require
from .base import Primitive, require_axes, require_combiner, require_partials, require_same_dtype
from .movement import window_count, with_size

SUMMABLE = (FLOAT32, FLOAT64, INT32, INT64)


def terms(spec: str) -> tuple[str, str, str]:
    """The axis letters of a matmul's left operand, right operand and result."""
    operands, arrow, result = spec.partition("->")
    lhs, comma, rhs = operands.partition(",")
    require(arrow and comma, f'bad spec "{spec}"')
    return lhs, rhs, result


def sum_type(lhs: DType, rhs: DType, factors: Factors | None) -> DType:
    if factors is None:
        require(lhs == rhs, "the factors differ in element type")
        return lhs
    fit = (lhs, rhs) == factors.stored
    require(fit, f"factors {factors} are not stored as {lhs.name} and {rhs.name}")
    return factors.total


def unused_letter(spec: str) -> str:
    return next(letter for letter in string.ascii_letters if letter not in spec)


def column_letter(spec: str, shape: Shape) -> str:
    """The letter of the result's last axis that is longer than one, along which vectors run."""
    return "".join(c for c, size in zip(terms(spec)[2], shape, strict=True) if size not in (0, 1))[
        -1:
    ]


@irdl_op_definition
class ReduceOp(Primitive):
    """Combine along `axes`, which remain with size one."""

    name = "graph.reduce"
    input = operand_def(TensorType)
    combiner = prop_def(StringAttr)
    axes = prop_def(Ints)

    @classmethod
    def infer(cls, x: TensorInfo, *, combiner: str, axes: Shape) -> TensorInfo:
        require_axes(x, axes)
        require_combiner(combiner)
        require(x.dtype != BOOL or combiner in ("max", "min"), "booleans have only max and min")
        return TensorInfo(x.dtype, tuple(1 if a in axes else n for a, n in enumerate(x.shape)))


@irdl_op_definition
class CumulateOp(Primitive):
    """Each element combined with all before it along `axis`."""

    name = "graph.cumulate"
    input = operand_def(TensorType)
    combiner = prop_def(StringAttr)
    axis = prop_def(IntAttr)

    @classmethod
    def infer(cls, x: TensorInfo, *, combiner: str, axis: int) -> TensorInfo:
        ReduceOp.infer(x, combiner=combiner, axes=(axis,))
        return x


@irdl_op_definition
class ArgsortOp(Primitive):
    """The indices that sort along `axis`. Equal elements keep their order, and NaN is largest."""

    name = "graph.argsort"
    input = operand_def(TensorType)
    axis = prop_def(IntAttr)
    descending = prop_def(Flag, default_value=NO)
    first = prop_def(Size, default_value=NO_SIZE)
    """If it is given, only this many indices are wanted."""

    @classmethod
    def infer(
        cls, x: TensorInfo, *, axis: int, descending: bool = False, first: int = 0
    ) -> TensorInfo:
        require_axes(x, (axis,))
        require(0 <= first <= x.shape[axis], f"axis {axis} of {x} has no {first} elements")
        return TensorInfo(
            INT64, with_size(x.shape, axis, x.shape[axis] if same(first, 0) else first)
        )


class Contraction(Primitive):
    """A sum of products.

    `partials` is set where the operands were widened from a half type. "half" rounds the running
    sum to float16 after every 16 products, and "float" does not.
    """

    lhs = operand_def(TensorType)
    rhs = operand_def(TensorType)
    partials = prop_def(StringAttr, default_value=NO_TEXT)

    @staticmethod
    def require_summable(lhs: TensorInfo, rhs: TensorInfo, partials: str) -> None:
        require_same_dtype(lhs, rhs)
        require(lhs.dtype in SUMMABLE, f"{lhs.dtype.name} must be widened before it is summed")
        require_partials(partials)


@irdl_op_definition
class MatmulOp(Contraction):
    """A product in Einstein's notation, such as "mk,kn->mn".

    Every letter is in at least two terms and once in each, so swapping terms gives the gradients.
    With `factors`, the operands are words of narrow numbers.
    """

    name = "graph.matmul"
    spec = prop_def(StringAttr)
    factors = prop_def(FactorsAttr, default_value=NO_FACTORS)

    @classmethod
    def infer(
        cls,
        lhs: TensorInfo,
        rhs: TensorInfo,
        *,
        spec: str,
        partials: str = "",
        factors: Factors | None = None,
    ) -> TensorInfo:
        if factors:
            total = sum_type(lhs.dtype, rhs.dtype, factors)
            lhs, rhs = lhs._replace(dtype=total), rhs._replace(dtype=total)
        cls.require_summable(lhs, rhs, partials)
        left, right, result = terms(spec)
        letters = left + right + result
        once_each = all(len(set(term)) == len(term) for term in (left, right, result))
        require(once_each and all(letters.count(c) > 1 for c in letters), f'bad spec "{spec}"')
        sizes = dict(zip(left + right, lhs.shape + rhs.shape, strict=False))
        if (lhs.shape, rhs.shape) != tuple(tuple(map(sizes.get, term)) for term in (left, right)):
            require(False, f'cannot multiply {lhs} by {rhs} as "{spec}"')
        return TensorInfo(lhs.dtype, tuple(sizes[letter] for letter in result))


@irdl_op_definition
class ConvolutionOp(Contraction):
    """Correlate images [N, *S, G, C] with filters [*K, G, C, O], giving [N, *S', G, O].

    The images are first spread out (`spread` - 1 zeros between elements) and padded, by amounts
    that may be negative. With those, both gradients are convolutions too.
    """

    name = "graph.convolution"
    strides = prop_def(Ints)
    dilations = prop_def(Ints)
    spread = prop_def(Ints)
    before = prop_def(Ints)
    after = prop_def(Ints)

    @classmethod
    def infer(
        cls, images: TensorInfo, filters: TensorInfo, *, partials: str = "", **geometry: Shape
    ) -> TensorInfo:
        cls.require_summable(images, filters, partials)
        rank = images.rank - 3
        require(rank >= 0, f"images {images} lack an axis of batch, groups or channels")
        if filters.rank != images.rank or images.shape[-2:] != filters.shape[-3:-1]:
            require(False, f"the channels of images {images} and filters {filters} differ")
        for name, values in geometry.items():
            require(len(values) == rank, f"{name} must have {rank} entries, not {len(values)}")
        steps = geometry["strides"] + geometry["dilations"] + geometry["spread"]
        require(min(steps, default=1) > 0, "strides and dilations must be positive")
        shape = [images.shape[0]]
        for axis in range(rank):
            at = {name: values[axis] for name, values in geometry.items()}
            extent = (images.shape[axis + 1] - 1) * at["spread"] + 1 + at["before"] + at["after"]
            shape.append(window_count(extent, filters.shape[axis], at["strides"], at["dilations"]))
        return TensorInfo(images.dtype, (*shape, images.shape[-2], filters.shape[-1]))


@irdl_op_definition
class SoftmaxOp(Primitive):
    """Softmax along `axis`. If `guarded`, what would be NaN is zero."""

    name = "graph.softmax"
    input = operand_def(TensorType)
    axis = prop_def(IntAttr)
    guarded = prop_def(Flag, default_value=NO)

    @classmethod
    def infer(cls, x: TensorInfo, *, axis: int, guarded: bool = False) -> TensorInfo:
        require_axes(x, (axis,))
        require(x.dtype in (FLOAT32, FLOAT64), f"softmax is not defined on {x.dtype.name}")
        return x


@irdl_op_definition
class NormalizeOp(Primitive):
    """`(x - mean) / sqrt(variance + epsilon)` over `axes`, with the biased variance."""

    name = "graph.normalize"
    input = operand_def(TensorType)
    epsilon = operand_def(TensorType)
    axes = prop_def(Ints)

    @classmethod
    def infer(cls, x: TensorInfo, epsilon: TensorInfo, *, axes: Shape) -> TensorInfo:
        require_axes(x, axes)
        require(x.dtype in (FLOAT32, FLOAT64), f"cannot normalise {x.dtype.name}")
        require(epsilon == (x.dtype, ()), f"epsilon must be a {x.dtype.name} scalar")
        return x


@irdl_op_definition
class GeluOp(Primitive):
    """`x` times the normal distribution function of `x`, or its tanh approximation."""

    name = "graph.gelu"
    input = operand_def(TensorType)
    approximate = prop_def(Flag, default_value=NO)

    @classmethod
    def infer(cls, x: TensorInfo, *, approximate: bool = False) -> TensorInfo:
        require(x.dtype in (FLOAT32, FLOAT64), f"GELU is not defined on {x.dtype.name}")
        return x
