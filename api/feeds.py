"""Turns what a caller feeds into the arrays that a model declares."""

import difflib
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from ..support.dtypes import DTYPES, FLOAT64, FLOATS, DType, Shape, TensorInfo
from ..support.errors import InputError, ResourceError
from ..support.signature import Port

_NAMES_SHOWN = 20


class Feeds:
    def __init__(self, ports: Mapping[str, Port], defaults: Collection[str] = ()) -> None:
        """`defaults` are the inputs that need not be fed."""
        self.ports = dict(ports)
        self.required = [name for name in ports if name not in defaults]
        # NumPy keeps one object for each built-in type, which makes `is` the quickest test.
        self._dtypes = {
            name: None if port.dtype is None else np.dtype(port.dtype.type)
            for name, port in ports.items()
        }

    def convert(self, feed: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """C-contiguous arrays of the declared types.

        An array that is already so is passed on as it is, and may be read-only or unaligned.
        """
        try:
            items = feed.items()
        except AttributeError:
            raise InputError(
                f"a feed maps input names to arrays, but this is a {type(feed).__name__}; "
                f"the inputs are {quoted(self.ports)}"
            ) from None
        arrays, dtypes = {}, self._dtypes
        for name, x in items:
            if type(x) is np.ndarray and x.dtype is dtypes.get(name) and x.flags.c_contiguous:
                arrays[name] = x
            elif name in dtypes:
                arrays[name] = as_array(x, dtypes[name], f'input "{name}"')
            else:
                raise InputError(unknown_name("input", name, self.ports))
        return arrays

    def require(self, fed: Collection[str], needed: Collection[str] | None = None) -> None:
        """Refuse a feed that lacks an input. With `needed`, inputs that are not in it may lack."""
        missing = [n for n in self.required if n not in fed and (needed is None or n in needed)]
        if missing:
            listed = ", ".join(f'"{name}" ({self.ports[name]})' for name in missing)
            others = [name for name in fed if name not in self.ports]
            hint = f", and has {quoted(others)}, which the model does not read" * bool(others)
            raise InputError(f"the feed lacks the input{'s' * (len(missing) > 1)} {listed}{hint}")

    def check_shapes(self, shapes: Mapping[str, Shape]) -> None:
        """Check ranks and fixed sizes. As in ONNX Runtime, equal symbols may differ in size."""
        for name, shape in shapes.items():
            if (port := self.ports.get(name)) is None:
                raise InputError(unknown_name("input", name, self.ports))
            if fault := _shape_fault(shape, port.shape):
                raise InputError(
                    f'input "{name}" has the shape {list(shape)}, '
                    f"but the model expects {port}: {fault}"
                )


def _shape_fault(shape: Shape, declared: list[int | str | None] | None) -> str | None:
    if declared is None:
        return None
    if len(shape) != len(declared):
        return f"the rank must be {len(declared)}, not {len(shape)}"
    for axis, (size, fixed) in enumerate(zip(shape, declared, strict=True)):
        if isinstance(fixed, int) and size != fixed:
            return f"axis {axis} must have the size {fixed}, not {size}"
    return None


def as_array(value: Any, dtype: DType | None, what: str) -> np.ndarray:
    """A C-contiguous array of `dtype`, or of its own type. Floats may round; integers may not."""
    try:
        array = _numbers(value, what)
        target = array.dtype.newbyteorder("=") if dtype is None else dtype
        if target not in DTYPES:
            raise InputError(f"{what} has the element type {target}, which is not supported")
        with np.errstate(all="ignore"):
            converted = array.astype(target, order="C", copy=False)
            if array.dtype != target and not (array.dtype in FLOATS and target in FLOATS):
                _require_same_values(array, converted, what)
    except MemoryError:
        raise ResourceError(f"there is not enough memory to convert {what}") from None
    return converted


def _numbers(value: Any, what: str) -> np.ndarray:
    try:
        array = np.asarray(value)
        if array.dtype == object:
            array = np.asarray(array.tolist())
    except (TypeError, ValueError, RuntimeError, OverflowError) as error:
        raise InputError(f"{what} cannot be read as an array of numbers: {error}") from None
    if array.dtype.kind not in "biuf" and array.dtype not in DTYPES:
        found = f"an array of {array.dtype}" if array.ndim else f"{value!r:.40}"
        raise InputError(f"{what} must hold real numbers of at most 64 bits, but is {found}")
    if array.dtype.kind == "f" and array.dtype.itemsize > 8:
        return array.astype(FLOAT64)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _require_same_values(array: np.ndarray, converted: np.ndarray, what: str) -> None:
    # The way back misses a wrap-around, and a comparison in float64 misses the low bits.
    before, after = (x.astype(FLOAT64) if x.dtype in FLOATS else x for x in (array, converted))
    changed = (before != after) | (converted.astype(array.dtype) != array)
    if changed.any():
        info = TensorInfo(array.dtype, array.shape)
        raise InputError(
            f"{what} is {info}, but must be {converted.dtype}, "
            f"which cannot hold its value {array[changed].flat[0]}"
        )


def quoted(names: Iterable[str]) -> str:
    listed = [f'"{name}"' for name in names]
    more = len(listed) - _NAMES_SHOWN
    return (", ".join(listed[:_NAMES_SHOWN]) or "none") + f" and {more} more" * (more > 0)


def unknown_name(kind: str, name: object, valid: Collection[str]) -> str:
    """The message for a name that is not among the `valid` ones."""
    close = difflib.get_close_matches(str(name), list(valid), n=1)
    hint = f' (did you mean "{close[0]}"?)' if close else ""
    return f'the model has no {kind} "{name}"{hint}; its {kind}s are {quoted(valid)}'
