"""Turns what a caller feeds into the arrays that a model declares."""

import itertools
import keyword
import operator
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ...support.arguments import as_array
from ...support.dims import FUNCTIONS, symbol
from ...support.dtypes import FLOATS, DType, Shape, TensorInfo
from ...support.errors import InputError, quoted, unknown_name
from ...support.signature import Port, element_name
from ..compile.spec import Inputs

RESERVED = *FUNCTIONS, *keyword.kwlist
"""No symbol has such a name, as the text of a size reads as Python."""


class Identifiers:
    """Makes different names of letters and digits from any labels."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)

    def new(self, label: str | None, fallback: str) -> str:
        words = re.findall("[A-Za-z][A-Za-z0-9]*|(?<=_)[0-9]+", label or "")
        stem = "_".join(words if words and words[0][0].isalpha() else [fallback])
        names = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
        self._taken.add(name := next(x for x in names if x not in self._taken))
        return name


class Feeds:
    def __init__(
        self,
        ports: Mapping[str, Port],
        defaults: Collection[str] = (),
        other_types: Mapping[str, DType] | None = None,
    ) -> None:
        """`defaults` are the inputs that need not be fed.

        An input with one of `other_types` takes both floats and integers, each as they are.
        """
        self.ports, self._other_types = dict(ports), other_types or {}
        self.required = [name for name in ports if name not in defaults]
        # NumPy keeps one object for each built-in type, which makes `is` the quickest test.
        self._dtypes = {
            name: None if port.dtype is None else np.dtype(port.dtype.type)
            for name, port in ports.items()
            if not port.is_sequence and port.shape != []
        }

    def convert(self, feed: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """Arrays of the declared types.

        One that is already so is passed on as it is, and may be read-only, strided or unaligned.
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
            if type(x) is np.ndarray and x.dtype is dtypes.get(name):
                arrays[name] = x
            elif (other := self._other_types.get(name)) is not None:
                x = as_array(x, None, what := f'input "{name}"')
                is_other = (x.dtype in FLOATS) == (other in FLOATS)
                arrays[name] = as_array(x, other if is_other else self.ports[name].dtype, what)
            elif name in self.ports:
                arrays |= _arrays_for(self.ports[name], x)
            else:
                raise InputError(unknown_name("input", name, self.ports))
        return arrays

    def require(self, fed: Collection[str], needed: Collection[str] | None = None) -> None:
        """Refuse a feed that lacks an input. With `needed`, inputs that are not in it may lack."""
        wanted = (n for n in self.required if needed is None or n in needed)
        missing = [n for n in wanted if n not in fed and not self.ports[n].is_optional]
        if missing:
            listed = ", ".join(f'"{name}" ({self.ports[name]})' for name in missing)
            others = [name for name in fed if name not in self.ports]
            hint = f", and has {quoted(others)}, which the model does not read" * bool(others)
            raise InputError(f"the feed lacks the input{'s' * (len(missing) > 1)} {listed}{hint}")

    def declared(self, shapes: Mapping[str, Sequence[int]] | None) -> dict[str, TensorInfo]:
        """The inputs' types, from these shapes and from those that the model fixes."""
        try:
            given: dict[str, Shape] = {
                name: tuple(map(operator.index, shape)) for name, shape in (shapes or {}).items()
            }
        except (AttributeError, TypeError):
            raise InputError(f"shapes must map input names to sizes, not {shapes!r:.80}") from None
        self.check_shapes(given)
        infos: dict[str, TensorInfo] = {}
        for name in dict.fromkeys([*self.required, *given]):
            port = self.ports[name]
            shape = given.get(name, port.shape)
            sizes = tuple(n for n in shape or () if isinstance(n, int) and n >= 0)
            if port.dtype is None or shape is None or len(sizes) < len(shape):
                raise InputError(f'input "{name}" is {port}: give its shape')
            infos[name] = TensorInfo(port.dtype, sizes)
        return infos

    def general(self, inputs: Mapping[str, TensorInfo]) -> Inputs:
        """For a spec that serves these inputs, and any that differ in the axes that are free."""
        self.check_shapes({name: x.shape for name, x in inputs.items() if name in self.ports})
        return self.with_symbols((name, x.dtype, x.rank) for name, x in inputs.items())

    def with_symbols(self, fed: Iterable[tuple[str, DType, int]]) -> Inputs:
        """Each free axis is a symbol of its own. The model's name for it is only a label."""
        names, inputs = Identifiers(RESERVED), []
        size = lambda n, fallback: n if isinstance(n, int) else symbol(names.new(n, fallback))
        for name, dtype, rank in sorted(fed):
            declared = (port := self.ports.get(name)) and port.shape
            sizes = (size(n, f"axis{axis}") for axis, n in enumerate(declared or [None] * rank))
            inputs.append((name, TensorInfo(dtype, tuple(sizes))))
        return tuple(inputs)

    def check_shapes(self, shapes: Mapping[str, Shape]) -> None:
        """Check ranks and fixed sizes. As in ONNX Runtime, equal symbols may differ in size."""
        for name, shape in shapes.items():
            if (port := self.ports.get(name) or self.ports.get(name.rpartition("[")[0])) is None:
                raise InputError(unknown_name("input", name, self.ports))
            if fault := _shape_fault(shape, port.shape):
                raise InputError(
                    f'input "{name}" has the shape {list(shape)}, '
                    f"but the model expects {port}: {fault}"
                )


def _arrays_for(port: Port, value: Any) -> dict[str, np.ndarray]:
    """A sequence is its elements, and under its own name a scalar that says it was fed."""
    name = port.name
    if value is None and port.is_optional:
        return {}
    if not port.is_sequence:
        array = as_array(value, port.dtype, f'input "{name}"')
        is_scalar = port.shape == [] and array.shape == (1,)  # ONNX Runtime allows both.
        return {name: array.reshape(()) if is_scalar else array}
    if not isinstance(value, list | tuple):
        raise InputError(f'input "{name}" must be a list of arrays, not a {type(value).__name__}')
    elements = ((element_name(name, number), x) for number, x in enumerate(value))
    arrays = {own: as_array(x, port.dtype, f'input "{own}"') for own, x in elements}
    return {name: np.zeros((), port.dtype), **arrays}


def _shape_fault(shape: Shape, declared: list[int | str | None] | None) -> str | None:
    if declared is None:
        return None
    if len(shape) != len(declared):
        return f"the rank must be {len(declared)}, not {len(shape)}"
    for axis, (size, fixed) in enumerate(zip(shape, declared, strict=True)):
        if isinstance(fixed, int) and size != fixed:
            return f"axis {axis} must have the size {fixed}, not {size}"
    return None
