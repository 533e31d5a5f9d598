"""`Value`: a tensor of a `Model`, with NumPy's operators and indexing."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from ...frontend.editing import Editor
from ...support.arguments import as_array
from ...support.dtypes import BOOL, FLOAT32, FLOATS, INT64, DType, beside, promoted
from ...support.errors import InputError
from .nodes import Named, add_op

Axis = int | Sequence[int] | None
_LAST, _FIRST = 2**63 - 1, -(2**63)


class Values:
    """The one `Value` of each tensor of a model, which follows the tensor if it is renamed."""

    def __init__(self, editor: Editor) -> None:
        self.editor = editor
        self._names: dict[str, Named] = {}

    def __getitem__(self, name: str) -> Value:
        return Value(self, self._names.setdefault(name, Named(name)))

    def rename(self, moved: Mapping[str, str]) -> None:
        for old in moved.keys() & self._names.keys():
            self._names[moved[old]] = named = self._names.pop(old)
            named.name = moved[old]

    def name_of(self, value: Value) -> str:
        if value._values is not self:
            raise InputError(f'the value "{value.name}" belongs to another model')
        return value.name

    def apply(self, op_type: str, /, *inputs: Any, **keywords: Any) -> Any:
        """Add a node. The result is a value, or a tuple of them if it has several outputs."""

        named = lambda x: Named(self.name_of(x)) if isinstance(x, Value) else x
        names = add_op(self.editor, op_type, inputs, keywords, named)
        return self[names[0]] if len(names) == 1 else tuple(self[name] for name in names)


def owner_of(arguments: Iterable[Any]) -> Values | None:
    """Those of the model that the first value among some arguments belongs to."""
    return next((x._values for x in values_in(arguments)), None)


def weight_beside(x: Value, name: str, array: np.ndarray) -> Value:
    """Add a weight of the value's own type to its model."""
    dtype = x.dtype if x.dtype is not None and x.dtype in FLOATS else FLOAT32
    x._values.editor.add_weight(name, array.astype(dtype))
    return x._values[name]


def alike(x: Any, y: Any) -> tuple[Any, ...]:
    """Two operands in one type, if either is a value."""
    if isinstance(x, Value):
        return x._promoted(y)
    return y._promoted(x)[::-1] if isinstance(y, Value) else (x, y)


def values_in(arguments: Iterable[Any]) -> list[Value]:
    return [x for x in arguments if isinstance(x, Value)]


Binary = Callable[["Value", Any], "Value"]


def _operators(build: str | Callable[[Value, Value], Value]) -> tuple[Binary, Binary]:
    """An operator and its reflection, whose operands are brought to one type."""

    def combine(a: Value, b: Value) -> Value:
        return a._op(build, b) if isinstance(build, str) else build(a, b)

    return lambda a, b: combine(*a._promoted(b)), lambda a, b: combine(*a._promoted(b)[::-1])


def _divide(a: Value, b: Value) -> Value:
    if a.dtype is not None and a.dtype not in FLOATS:
        a, b = a.astype(FLOAT32), b.astype(FLOAT32)
    return a._op("Div", b)


def _floor_divide(a: Value, b: Value) -> Value:
    return (a / b)._op("Floor") if a.dtype in FLOATS else (a - a % b)._op("Div", b)


def _remainder(a: Value, b: Value) -> Value:
    if a.dtype not in FLOATS:
        return a._op("Mod", b)
    rest = a._op("Mod", b, fmod=1)  # with the sign of a, where NumPy's has that of b
    return (((rest < 0) & (b > 0)) | ((rest > 0) & (b < 0)))._op("Where", rest + b, rest)


def _logical(name: str) -> Callable[[Value, Value], Value]:
    return lambda a, b: a._op(name if a.dtype is None or a.dtype == BOOL else f"Bitwise{name}", b)


class Value:
    __array_ufunc__ = None

    def __init__(self, values: Values, named: Named) -> None:
        self._values, self._named = values, named

    @property
    def name(self) -> str:
        return self._named.name

    @property
    def dtype(self) -> DType | None:
        """None if it cannot be inferred, as after an op of one's own."""
        return self._values.editor.port(self.name).dtype

    @property
    def shape(self) -> tuple[int | str | None, ...] | None:
        """A size, a symbol or None for each axis; None if even the rank cannot be inferred."""
        shape = self._values.editor.port(self.name).shape
        return None if shape is None else tuple(shape)

    def __repr__(self) -> str:
        return f"{self.name}: {self._values.editor.port(self.name)}"

    def __bool__(self) -> NoReturn:
        raise TypeError("a value has no elements until a session runs: use benday.ops.Where")

    def __iter__(self) -> NoReturn:
        raise TypeError("a value cannot be iterated over: index it, or use benday.ops.Split")

    def __hash__(self) -> int:
        return id(self._named)

    def _op(self, op_type: str, *others: Any, **keywords: Any) -> Value:
        return self._values.apply(op_type, self, *others, **keywords)

    def _constant(self, array: np.ndarray) -> Value:
        return self._values[self._values.editor.add_constant(array)]

    def _promoted(self, other: Any) -> tuple[Value, Value]:
        """Numbers and arrays take this value's type, and a float type wins over an integer one."""
        if not isinstance(other, Value):
            array = as_array(other, None, "the operand")
            dtype = beside(array.dtype, self.dtype)
            floating = array.astype(float) if dtype in FLOATS else array
            other = self._constant(as_array(floating, dtype, "the operand"))
        if self.dtype is None or other.dtype is None or self.dtype == other.dtype:
            return self, other
        common = promoted(self.dtype, other.dtype)
        return self.astype(common), other.astype(common)

    __add__, __radd__ = _operators("Add")
    __sub__, __rsub__ = _operators("Sub")
    __mul__, __rmul__ = _operators("Mul")
    __pow__, __rpow__ = _operators("Pow")
    __matmul__, __rmatmul__ = _operators("MatMul")
    __truediv__, __rtruediv__ = _operators(_divide)
    __floordiv__, __rfloordiv__ = _operators(_floor_divide)
    __mod__, __rmod__ = _operators(_remainder)
    __and__, __rand__ = _operators(_logical("And"))
    __or__, __ror__ = _operators(_logical("Or"))
    __xor__, __rxor__ = _operators(_logical("Xor"))
    __lt__, __gt__ = _operators("Less")
    __le__, __ge__ = _operators(lambda a, b: (a < b) | (a == b))

    def __eq__(self, other: Any) -> Value:  # type: ignore[override]
        if other is None or isinstance(other, str):
            return NotImplemented
        a, b = self._promoted(other)
        if a.dtype in FLOATS and self._values.editor.opset < 11:  # Equal then took no floats.
            return ~((a < b) | (a > b) | a._op("IsNaN") | b._op("IsNaN"))
        return a._op("Equal", b)

    def __ne__(self, other: Any) -> Value:  # type: ignore[override]
        return NotImplemented if (equal := self.__eq__(other)) is NotImplemented else ~equal

    def __neg__(self) -> Value:
        return self._op("Neg")

    def __pos__(self) -> Value:
        return self

    def __abs__(self) -> Value:
        return self._op("Abs")

    def __invert__(self) -> Value:
        return self._op("Not" if self.dtype is None or self.dtype == BOOL else "BitwiseNot")

    def astype(self, dtype: DTypeLike) -> Value:
        same = self.dtype is not None and self.dtype == np.dtype(dtype)
        return self if same else self._op("Cast", to=np.dtype(dtype))

    cast, equals = astype, __eq__

    def broadcast(self, shape: Any) -> Value:
        return self._op("Expand", shape)

    def reshape(self, *shape: Any) -> Value:
        """One size may be -1. As in ONNX, 0 keeps the size of the same axis."""
        single = len(shape) == 1 and isinstance(shape[0], Value | list | tuple)
        return self._op("Reshape", shape=shape[0] if single else shape)

    def transpose(self, *axes: Any) -> Value:
        order = np.ravel(axes).astype(int)
        return self._op("Transpose", perm=order % len(order) if axes else None)

    @property
    def T(self) -> Value:
        return self.transpose()

    def _reduce(self, op_type: str, axis: Axis, keepdims: bool) -> Value:
        axes = None if axis is None else [self._axis(int(a)) for a in np.ravel(axis)]
        return self if axes == [] else self._op(op_type, axes=axes, keepdims=int(keepdims))

    def sum(self, axis: Axis = None, *, keepdims: bool = False) -> Value:
        counted = self.astype(INT64) if self.dtype == BOOL else self
        return counted._reduce("ReduceSum", axis, keepdims)

    def mean(self, axis: Axis = None, *, keepdims: bool = False) -> Value:
        floating = self if self.dtype is None or self.dtype in FLOATS else self.astype(FLOAT32)
        return floating._reduce("ReduceMean", axis, keepdims)

    def max(self, axis: Axis = None, *, keepdims: bool = False) -> Value:
        return self._reduce("ReduceMax", axis, keepdims)

    def min(self, axis: Axis = None, *, keepdims: bool = False) -> Value:
        return self._reduce("ReduceMin", axis, keepdims)

    def _axis(self, axis: int) -> int:
        """Counted from the start where the rank is known, as opsets before 11 require."""
        shape = self.shape
        return axis + len(shape) if shape is not None and -len(shape) <= axis < 0 else axis

    def __getitem__(self, key: Any) -> Value:
        """Integers, slices, None, an ellipsis, and at most one array or value of integers."""
        keys = [self._key(k) for k in (key if isinstance(key, tuple) else (key,))]
        kinds = [type(k) for k in keys]
        if kinds.count(type(...)) > 1 or kinds.count(Value) > 1:
            raise InputError("an index may have one ellipsis and one array at most")
        picks = [place for place, kind in enumerate(kinds) if kind in (int, Value)]
        if Value in kinds and picks[-1] - picks[0] >= len(picks):
            raise InputError("an array and integers in one index must be next to each other")
        used = sum(kind in (int, slice, Value) for kind in kinds)
        if self.shape is not None and used > len(self.shape):
            raise InputError(f"{used} indices are too many for {self!r}")
        # Each side of the ellipsis goes from the inside out, so no axis moves before its turn.
        split = kinds.index(type(...)) if type(...) in kinds else len(keys)
        steps = [(keys[i], _consumed(keys[:i])) for i in reversed(range(split))]
        steps += [(keys[i], -1 - _consumed(keys[i + 1 :])) for i in range(split + 1, len(keys))]
        return functools.reduce(lambda value, step: value._index(*step), steps, self)

    def _key(self, key: Any) -> Any:
        if key is None or key is ... or isinstance(key, slice):
            return key
        index = key if isinstance(key, Value) else as_array(key, None, "an index")
        if index.dtype is not None and index.dtype.kind not in "iu":
            raise InputError(f"an index must hold integers, not {index.dtype}")
        if isinstance(index, Value):
            return index.astype(INT64)
        return self._constant(index.astype(INT64)) if index.ndim else int(index)

    def _index(self, key: int | slice | Value | None, axis: int) -> Value:
        if key is None:
            last = axis < 0 and self.shape is not None
            return self._op("Unsqueeze", axes=[axis + len(self.shape or ()) + 1 if last else axis])
        axis = self._axis(axis)
        if isinstance(key, slice):
            return self._slice(key, axis)
        if isinstance(key, int) and self.shape and isinstance(size := self.shape[axis], int):
            if not -size <= key < size:
                raise InputError(f"index {key} is out of range for axis {axis} of {self!r}")
            key %= size
        return self._op("Gather", key, axis=axis)

    def _slice(self, key: slice, axis: int) -> Value:
        try:
            parts = (key.start, key.stop, key.step)
            start, stop, step = (None if n is None else operator.index(n) for n in parts)
        except TypeError:
            raise InputError("a slice takes integers; for others use benday.ops.Slice") from None
        if step == 0:
            raise InputError("a slice's step cannot be zero")
        if start is None and stop is None and step in (None, 1):
            return self
        first, last = (0, _LAST) if step is None or step > 0 else (_LAST, _FIRST)
        return self._op(
            "Slice",
            starts=[first if start is None else start],
            ends=[last if stop is None else stop],
            axes=[axis],
            steps=None if step in (None, 1) else [step],
        )


def _consumed(keys: Sequence[Any]) -> int:
    return sum(key is not None for key in keys)
