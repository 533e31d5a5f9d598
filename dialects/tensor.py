"""`Tensor`: a value whose operators build graph ops, with NumPy's broadcasting and indexing.

Operands must have one element type, unless the scope promotes them; a Python number takes the type
of the tensor beside it.
Small expressions of constants and run-time sizes are folded as they are built, so shape arithmetic
leaves no trace.

A tensor of a half type may be *unrounded*: it stands for a float32 tensor, which is what every op
reads. Only asking for its `value`, as an output does, builds the rounding. A tensor of a type that
kernels lack, such as int4 or string, always stands for another, and has no `value`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from copy import copy
from functools import reduce
from types import EllipsisType
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from xdsl.ir import SSAValue
from xdsl.utils.exceptions import VerifyException

from ..support import dims, dtypes
from ..support.assumptions import example
from ..support.dims import is_static, same
from ..support.dtypes import BOOL, INT64, SMALL, STAND_INS, DType, Shape, TensorInfo
from ..support.errors import ResourceError
from . import graph, scope
from .attributes import Literal, Provenance, info_of, is_splat, tensor_type
from .semantics import RULES, evaluate
from .shape_arithmetic import HOLD_SIZES, settled
from .slicing import Run, run_of
from .syntax import as_size

MAX_ELEMENTS = 1 << 40
"""In any tensor, even a view that takes no memory: a kernel would still have to visit them all."""
MAX_TABLE = 1 << 27
"""The most entries in a table of positions or weights, which is made while compiling."""
MAX_LIST = 1 << 20
"""The most elements in a tensor that lists sizes or axes."""

Operand: TypeAlias = "Tensor | float"
Axes: TypeAlias = int | Iterable[int] | None
Index: TypeAlias = int | slice | EllipsisType | None


def _binary(function: str) -> Callable[[Tensor, Operand], Tensor]:
    return lambda self, other: elementwise(function, self, other)


def _reflected(function: str) -> Callable[[Tensor, Operand], Tensor]:
    return lambda self, other: elementwise(function, other, self)


class Tensor:
    __slots__ = ("_value", "constant", "info", "symbolic", "wide")
    __array_ufunc__ = None

    def __init__(self, source: SSAValue | np.ndarray) -> None:
        self._value: SSAValue | None = None
        self.constant: np.ndarray | None = None
        """The elements, if they are known at compile time."""
        self.symbolic: np.ndarray | None = None
        """The elements as objects, if they are known but for some that are `Dim`s."""
        self.wide: Tensor | None = None
        """The tensor that this one stands for, if any."""
        if isinstance(source, np.ndarray):
            self.constant, self.info = source, TensorInfo(source.dtype, source.shape)
            return
        self._value, self.info = source, info_of(source)
        if isinstance(source.owner, graph.ConstantOp):
            self.constant = source.owner.value.data.array(self.info.shape)
        elif isinstance(source.owner, graph.SizesOp):
            self.symbolic = np.array(source.owner.values.data, object).reshape(self.info.shape)

    @property
    def value(self) -> SSAValue:
        """The SSA value. A folded constant becomes an op wherever it is needed."""
        if self._value is not None:
            return self._value
        if self.dtype in STAND_INS:
            raise VerifyException(f"a {self.info} tensor must be cast before it is used")
        if self.wide is not None and self.constant is None:
            operands, types = [self.wide.value], [tensor_type(self.info)]
            return scope.emit(graph.CastOp, operands, types, to=self.dtype.name).result
        if self.symbolic is not None:
            types = [tensor_type(self.info._replace(dtype=INT64))]
            op = scope.emit(graph.SizesOp, (), types, values=self.symbolic.flat, shape=self.shape)
            if self.dtype != INT64:
                op = scope.emit(
                    graph.CastOp, op.results, [tensor_type(self.info)], to=self.dtype.name
                )
            return op.result
        assert self.constant is not None
        value, type = Literal.of(self.constant), tensor_type(self.info)
        return scope.emit(graph.ConstantOp, (), [type], value=value, shape=self.shape).result

    @property
    def shape(self) -> Shape:
        return self.info.shape

    @property
    def dtype(self) -> DType:
        return self.info.dtype

    @property
    def rank(self) -> int:
        return len(self.info.shape)

    @property
    def size(self) -> int:
        return self.info.size

    @property
    def elements(self) -> np.ndarray | None:
        """As far as compiling knows them: as numbers, or as numbers and `Dim`s."""
        return self.symbolic if self.constant is None else self.constant

    @property
    def element(self) -> Tensor | None:
        """The scalar that every element is, if they are known to be one constant."""
        if (known := self.constant) is not None:
            return Tensor(known.flat[:1].reshape(())) if is_splat(known) else None
        op = None if self._value is None else self._value.owner
        return Tensor(op.input).element if isinstance(op, graph.BroadcastOp) else None

    @property
    def splat(self) -> float | None:
        """The same as a number."""
        return None if (element := self.element) is None else element.known().item()

    def known(self) -> np.ndarray:
        """The elements. The program holds for no others, so each new value costs a compile."""
        if self.constant is not None:
            return self.constant
        return self._resolved(exactly=True)

    def ints(self) -> list[int]:
        """The same as a list, for axes and the like."""
        return [int(element) for element in self._listed().known().flat]

    def sizes(self) -> list[int]:
        """The elements as sizes. One that is not a constant is a `Dim`, and costs no compile."""
        if self.elements is not None:
            return list(map(as_size, self._listed().elements.flat))  # type: ignore[union-attr]
        return list(map(as_size, self._listed().cast(INT64)._resolved(exactly=False).flat))

    def _listed(self) -> Tensor:
        if example(self.size) > MAX_LIST:
            raise VerifyException(f"{self.info} is too long for a list of sizes or axes")
        return self

    def _resolved(self, *, exactly: bool) -> np.ndarray:
        if self.symbolic is not None:
            return self.symbolic.astype(self.dtype)
        if (resolve := scope.current().resolve) is None:
            raise VerifyException(f"the value of a {self.info} tensor is needed at compile time")
        return resolve(self.reshape(map(int, self.shape)), exactly)

    def axis(self, axis: int) -> int:
        """An axis that may count from the end, counted from the start."""
        if not -self.rank <= axis < self.rank:
            raise VerifyException(f"axis {axis} is out of range for {self.info}")
        return int(axis) % self.rank

    def axes(self, axes: Axes) -> tuple[int, ...]:
        if axes is None:
            return tuple(range(self.rank))
        return tuple(sorted(map(self.axis, axes if isinstance(axes, Iterable) else [axes])))

    def __repr__(self) -> str:
        return f"Tensor({self.info})"

    def __bool__(self) -> bool:
        raise TypeError("a Tensor has no truth value at compile time: use where() or known()")

    # Element types

    def cast(self, dtype: DTypeLike) -> Tensor:
        to = np.dtype(dtype)
        if to == self.dtype:
            return self
        if self.wide is not None:
            return self.wide.cast(to)
        if to in dtypes.HALVES and scope.current().defers_rounding:
            return self.cast(dtypes.FLOAT32).unrounded(to)
        return apply(graph.CastOp, self, to=to.name)

    astype = cast

    def bitcast(self, dtype: DTypeLike) -> Tensor:
        to = np.dtype(dtype)
        return self if to == self.dtype else apply(graph.BitcastOp, self, to=to.name)

    def widened(self) -> Tensor:
        """A half type as float32; any other as it is."""
        return self.cast(dtypes.FLOAT32) if self.dtype in dtypes.HALVES else self

    def unrounded(self, dtype: DType) -> Tensor:
        """If `dtype` is a half type, this float32 tensor as one of that type, not yet rounded.

        Likewise for a type that kernels lack.
        """
        is_half = dtype in dtypes.HALVES and self.dtype == dtypes.FLOAT32
        if not (is_half or dtype in STAND_INS):
            return self
        y = copy(self)
        y._value, y.wide, y.info = None, self, self.info._replace(dtype=dtype)
        folded = fold(graph.CastOp, [self], y.info, {"to": dtype.name}) if is_half else None
        y.constant, y.symbolic = None if folded is None else folded.constant, None
        return y

    def widened_once(self) -> Tensor:
        """Make all readers of a half tensor share one cast, so its gradient sums in float32."""
        if self.dtype not in dtypes.HALVES or self.constant is not None:
            return self
        half = copy(self)
        half.wide = self.widened()
        return half

    # Views

    def reshape(self, *shape: Iterable[int] | int) -> Tensor:
        """One size may be -1."""
        sizes = tuple(map(as_size, _numbers(shape)))
        if len(free := [axis for axis, size in enumerate(sizes) if size < 0 and size == -1]) == 1:
            rest = math.prod(graph.with_size(sizes, free[0], 1))
            size = dims.quotient(self.size, rest)
            if size is None and rest > 0 and self.size % rest < 1:
                size = self.size // rest
            sizes = sizes if size is None else graph.with_size(sizes, free[0], size)
        return self if same(sizes, self.shape) else apply(graph.ReshapeOp, self, shape=sizes)

    def transpose(self, *perm: Iterable[int] | int) -> Tensor:
        order = tuple(map(int, _numbers(perm) if perm else reversed(range(self.rank))))
        if order == tuple(range(self.rank)):
            return self
        return apply(graph.TransposeOp, self, perm=order)

    @property
    def T(self) -> Tensor:
        return self.transpose()

    def move_axis(self, source: int, destination: int) -> Tensor:
        perm = [axis for axis in range(self.rank) if axis != self.axis(source)]
        perm.insert(self.axis(destination), self.axis(source))
        return self.transpose(perm)

    def swap_axes(self, first: int, second: int) -> Tensor:
        swap = {self.axis(first): self.axis(second), self.axis(second): self.axis(first)}
        return self.transpose(swap.get(axis, axis) for axis in range(self.rank))

    def broadcast(self, shape: Iterable[int]) -> Tensor:
        sizes = tuple(map(as_size, shape))
        return self if same(sizes, self.shape) else apply(graph.BroadcastOp, self, shape=sizes)

    def unsqueeze(self, axis: int) -> Tensor:
        position = axis if axis >= 0 else axis + self.rank + 1
        return self.reshape((*self.shape[:position], 1, *self.shape[position:]))

    def squeeze(self, axes: Axes) -> Tensor:
        dropped = self.axes(axes)
        return self.reshape(size for axis, size in enumerate(self.shape) if axis not in dropped)

    def along(self, axis: int, index: int | slice) -> Tensor:
        """Index one axis."""
        return self[(*[slice(None)] * self.axis(axis), index)]

    def flip(self, axes: Axes) -> Tensor:
        flipped = self.axes(axes)
        return self[tuple(slice(None, None, -1 if a in flipped else 1) for a in range(self.rank))]

    def __getitem__(self, key: Index | tuple[Index, ...]) -> Tensor:
        keys = list(key) if isinstance(key, tuple) else [key]
        rest = keys.index(...) if ... in keys else len(keys)
        missing = self.rank - sum(k is not None and k is not ... for k in keys)
        if missing < 0:
            raise VerifyException(f"too many indices for {self.info}")
        keys[rest : rest + 1] = [slice(None)] * missing
        runs: list[Run] = []
        shape: list[int] = []
        for k in keys:
            if k is None or k is ...:
                shape.append(1)
                continue
            extent = self.shape[len(runs)]
            if isinstance(k, slice):
                runs.append(run_of(k, extent))
                shape.append(runs[-1].size)
            elif -extent <= k < extent:
                runs.append(Run(k + extent if k < 0 else k, 1, 1))
            else:
                raise VerifyException(f"index {k} is out of range for an axis of {self.info}")
        if all(same(run, (0, 1, extent)) for run, extent in zip(runs, self.shape, strict=True)):
            return self.reshape(shape)
        starts, steps, sizes = zip(*runs, strict=True)
        sliced = apply(graph.SliceOp, self, starts=starts, steps=steps, shape=sizes)
        return sliced.reshape(shape)

    # Reductions

    def reduce(self, combiner: str, axes: Axes = None, *, keepdims: bool = False) -> Tensor:
        reduced = self.axes(axes)
        long = tuple(axis for axis in reduced if not same(self.shape[axis], 1))
        result = self
        if long:
            wide = apply(graph.ReduceOp, self.widened(), combiner=combiner, axes=long)
            result = wide.cast(self.dtype)
        return result if keepdims else result.squeeze(reduced)

    def sum(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        return self.reduce("add", axis, keepdims=keepdims)

    def prod(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        return self.reduce("mul", axis, keepdims=keepdims)

    def max(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        """On booleans, whether any is true."""
        return self.reduce("max", axis, keepdims=keepdims)

    def min(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        """On booleans, whether all are true."""
        return self.reduce("min", axis, keepdims=keepdims)

    def mean(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        reduced = self.axes(axis)
        count = math.prod(self.shape[each] for each in reduced)
        return (self.widened().sum(reduced, keepdims=keepdims) / count).cast(self.dtype)

    # Arithmetic. `/` and `%` truncate on integers, as in C.

    def __neg__(self) -> Tensor:
        return elementwise("neg", self)

    def __abs__(self) -> Tensor:
        return elementwise("abs", self)

    def __invert__(self) -> Tensor:
        return elementwise("not", self)

    __add__, __radd__ = _binary("add"), _reflected("add")
    __sub__, __rsub__ = _binary("sub"), _reflected("sub")
    __mul__, __rmul__ = _binary("mul"), _reflected("mul")
    __truediv__, __rtruediv__ = _binary("div"), _reflected("div")
    __pow__, __rpow__ = _binary("pow"), _reflected("pow")
    __mod__ = _binary("rem")
    __and__, __or__, __xor__ = _binary("and"), _binary("or"), _binary("xor")
    __lshift__, __rshift__ = _binary("shl"), _binary("shr")
    __lt__, __gt__ = _binary("lt"), _reflected("lt")
    __le__, __ge__ = _binary("le"), _reflected("le")
    equals, differs = _binary("eq"), _binary("ne")

    def __eq__(self, other: Any) -> Tensor:  # type: ignore[override]
        return self.equals(other) if isinstance(other, _COMPARABLE) else NotImplemented

    def __ne__(self, other: Any) -> Tensor:  # type: ignore[override]
        return self.differs(other) if isinstance(other, _COMPARABLE) else NotImplemented

    __hash__ = object.__hash__

    def __matmul__(self, other: Tensor) -> Tensor:
        """NumPy's matmul."""
        if not self.rank or not other.rank:
            raise VerifyException(f"cannot multiply {self.info} by {other.info}: one is a scalar")
        batch = broadcast_shapes(self.shape[:-2], other.shape[:-2])
        letters = "abcdefghijlopqrstuvwxyz"[: len(batch)]

        is_whole = lambda size, axis: (
            size == batch[axis] if not same(size, 1) else same(batch[axis], 1)
        )

        def term(x: Tensor, matrix: str) -> tuple[Tensor, str]:
            # An axis that one side broadcasts is left out of it, and is rows or columns.
            own = range(len(batch) - len(x.shape[:-2]), len(batch))
            kept = [axis for axis, size in zip(own, x.shape, strict=False) if is_whole(size, axis)]
            shape = (*(batch[axis] for axis in kept), *x.shape[-2:])
            return x.reshape(shape), "".join(letters[axis] for axis in kept) + matrix

        rows, columns = "m" * (self.rank > 1), "n" * (other.rank > 1)
        (lhs, left), (rhs, right) = term(self, rows + "k"), term(other, "k" + columns)
        return contract(f"{left},{right}->{letters}{rows}{columns}", lhs, rhs)


_COMPARABLE: Any = Tensor, int, float, np.number, np.ndarray, dims.Dim


def _numbers(arguments: tuple[Any, ...]) -> Iterable[int]:
    """As in NumPy, they are given one by one or as one sequence."""
    return arguments[0] if len(arguments) == 1 and isinstance(arguments[0], Iterable) else arguments


def apply(kind: type[graph.Primitive], *operands: Tensor, **settings: Any) -> Tensor:
    """Build one op, or fold it."""
    info = kind.infer(*(operand.info for operand in operands), **settings)
    if info.is_empty or (issubclass(kind, graph.View) and operands[0].info.is_empty):
        return empty(info)
    if example(info.size) > MAX_ELEMENTS:
        raise _too_large(info._replace(shape=tuple(map(example, info.shape))))
    if any(x.wide is not None for x in operands) and kind is not graph.BitcastOp:
        wide = (x.widened() if x.wide is None else x.wide for x in operands)
        return apply(kind, *wide, **settings).unrounded(info.dtype)
    if (folded := fold(kind, operands, info, settings)) is not None:
        return folded
    values = [operand.value for operand in operands]
    return Tensor(scope.emit(kind, values, [tensor_type(info)], **settings).result)


def empty(info: TensorInfo) -> Tensor:
    """A tensor with an axis of size zero. It is a constant, unless its other sizes are symbolic."""
    if info.dtype in STAND_INS:
        return empty(info._replace(dtype=STAND_INS[info.dtype])).unrounded(info.dtype)
    if info.is_static:
        return Tensor(np.empty(info.shape, info.dtype))
    zero, types = constant(0, info.dtype).value, [tensor_type(info)]
    return Tensor(scope.emit(graph.BroadcastOp, [zero], types, shape=info.shape).result)


def _too_large(info: TensorInfo) -> ResourceError:
    """The message names the node, as this may be raised in a pass, long after the import."""
    source, size = Provenance.at(scope.current().location), info.size * info.dtype.itemsize
    error = ResourceError(
        f"{source}: it needs a {info}, which would fill {size / 2**30:,.0f} GiB of memory "
        f"and is past the limit of {MAX_ELEMENTS:,} elements"
    )
    vars(error).update(placed=True)
    return error


def fold(
    kind: type[graph.Primitive], operands: Sequence[Tensor], info: TensorInfo, settings: dict
) -> Tensor | None:
    """The result of an op as a constant, if that is cheap to know."""
    if kind is graph.ReduceOp and operands[0].info.is_empty:
        return full(info.shape, dtypes.identity(settings["combiner"], info.dtype), info.dtype)
    if issubclass(kind, graph.Contraction) and any(x.info.is_empty for x in operands):
        return full(info.shape, 0, info.dtype)
    arrays = [x.elements for x in operands if x.elements is not None]
    if len(arrays) < len(operands) or not info.is_static or not _are_static(settings):
        return _fold_splats(kind, operands, info, settings)
    if kind not in RULES or settings.get("partials") == "half":
        return None
    if any(x.symbolic is not None for x in operands):
        elements = settled(kind, arrays, settings, info) if info.size <= SMALL else None
        return None if elements is None else constant(elements, info.dtype)
    if issubclass(kind, graph.View | graph.Elementwise) and all(map(is_splat, arrays)):
        elements = [array.flat[:1] for array in arrays]
        one = elements[0] if issubclass(kind, graph.View) else evaluate(kind, elements, settings)
        is_left = _overflows(elements, one)
        return None if is_left else Tensor(np.broadcast_to(one.reshape(()), info.shape))
    if max([info.size, *(array.size for array in arrays)]) > scope.current().largest_folded:
        return None
    result = evaluate(kind, arrays, settings)
    return None if _overflows(arrays, result) else Tensor(result)


def _overflows(operands: Sequence[np.ndarray], result: np.ndarray) -> bool:
    """Such a float16 is not folded, since `round-halves` may want it to saturate."""
    is_infinite = lambda x: bool(np.isinf(x).any())
    is_half = result.dtype == dtypes.FLOAT16
    return is_half and is_infinite(result) and not any(map(is_infinite, operands))


def _are_static(settings: dict) -> bool:
    return all(is_static(x if isinstance(x, tuple) else [x]) for x in settings.values())


def _fold_splats(
    kind: type[graph.Primitive], operands: Sequence[Tensor], info: TensorInfo, settings: dict
) -> Tensor | None:
    """One value in a shape with run-time sizes is always the broadcast of a scalar."""
    if not issubclass(kind, graph.View | graph.Elementwise) or kind not in RULES:
        return None
    elements = [element for x in operands if (element := x.element) is not None]
    if len(elements) < len(operands) or (kind is graph.BroadcastOp and not operands[0].rank):
        return None
    one = elements[0] if issubclass(kind, graph.View) else apply(kind, *elements, **settings)
    return one.broadcast(info.shape)


def constant(value: ArrayLike, dtype: DTypeLike | None = None) -> Tensor:
    """Some of the elements may be `Dim`s."""
    if not isinstance(value, int | float) and (given := np.asarray(value)).dtype == object:
        if not is_static(given.flat):
            to = np.dtype(INT64 if dtype is None else dtype)
            sizes = Tensor(np.empty(given.shape, to if to in HOLD_SIZES else INT64))
            sizes.constant, sizes.symbolic = None, given
            return sizes.cast(to)
        value = given.tolist()
    with np.errstate(over="ignore"):
        array = np.asarray(value, dtype)
    if array.dtype in dtypes.NARROW:
        return Tensor(array.astype(dtypes.FLOAT32)).unrounded(array.dtype)
    if array.dtype not in dtypes.DTYPES:
        raise VerifyException(f"{array.dtype} is not a supported element type")
    return Tensor(array)


def full(shape: Iterable[int], value: float, dtype: DTypeLike) -> Tensor:
    return constant(value, dtype).broadcast(shape)


def iota(count: int) -> Tensor:
    """0, 1, ..., count - 1, as int64."""
    require_table(count)
    return apply(graph.IotaOp, count=as_size(count))


def tabulating() -> AbstractContextManager[None]:
    """Within this, a table of fixed sizes becomes a constant even if it is large."""
    return scope.changed(largest_folded=MAX_TABLE)


def require_table(entries: float) -> None:
    if (entries := example(entries)) > MAX_TABLE:  # type: ignore[arg-type]
        raise ResourceError(
            f"it needs memory for {entries:,.0f} table entries, past the limit of {MAX_TABLE:,}"
        )


def broadcast_shapes(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    result: list[int] = []
    for sizes in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True):
        longest = 1
        for size in sizes:
            # Two run-time sizes are taken to be equal if they can be, even if both are one.
            if same(longest, 1) or not (same(size, 1) or size in (longest, 1)):
                if longest != 1:
                    found = " and ".join(str(list(shape)) for shape in shapes)
                    raise VerifyException(f"shapes {found} do not broadcast")
                longest = size
        result.append(longest)
    return tuple(result)


def as_tensors(operands: Sequence[Operand]) -> list[Tensor]:
    """Tensors, with each Python number in the type of the first operand that has one."""
    dtype = next((x.dtype for x in operands if isinstance(x, Tensor)), None)
    if scope.current().promotes:
        own = [x.dtype for x in operands if isinstance(x, Tensor)]
        dtype = reduce(dtypes.promoted, own, BOOL)
        for x in operands:
            if not isinstance(x, Tensor):
                literal = INT64 if isinstance(x, dims.Dim) else np.asarray(x).dtype
                dtype = dtypes.beside(literal, dtype)
        operands = [x.cast(dtype) if isinstance(x, Tensor) else x for x in operands]
    return [x if isinstance(x, Tensor) else constant(x, dtype) for x in operands]


def elementwise(function: str, *operands: Operand) -> Tensor:
    tensors = as_tensors(operands)
    shape = broadcast_shapes(*(x.shape for x in tensors))
    return apply(graph.ARITHMETIC[function], *(x.broadcast(shape) for x in tensors))


def where(condition: Tensor, chosen: Operand, other: Operand) -> Tensor:
    tensors = [condition, *as_tensors([chosen, other])]
    shape = broadcast_shapes(*(x.shape for x in tensors))
    return apply(graph.SelectOp, *(x.broadcast(shape) for x in tensors))


def contract(spec: str, lhs: Tensor, rhs: Tensor) -> Tensor:
    """A sum of products such as "mk,kn->mn", in which every letter is in at least two terms."""
    if lhs.dtype == rhs.dtype and lhs.dtype not in (*graph.reductions.SUMMABLE, BOOL):
        wide = dtypes.FLOAT32 if lhs.dtype in dtypes.HALVES else INT64
        return contract(spec, lhs.cast(wide), rhs.cast(wide)).cast(lhs.dtype)
    return apply(graph.MatmulOp, lhs, rhs, spec=spec, partials=scope.current().partials)
