"""The dimensions of an exported model, and the shapes of its inputs in terms of them."""

from collections.abc import Iterator, Mapping, Sequence
from numbers import Integral

from ...support.arguments import require_count
from ...support.dims import symbol
from ...support.dtypes import TensorInfo
from ...support.errors import InputError, UnsupportedError, unknown_name
from ...support.signature import Port
from ..session.feeds import RESERVED, Identifiers
from ..session.runner import Runner

Shapes = Mapping[str, Sequence[int | None]]
"""Sizes to fix. None leaves an axis as the model has it."""
_EXAMPLES = (2, 64), (2, 224), (2, 8), (2, 6720), (1, 64), (1, 224), (1, 8), (1, 6720), (1, 1)
"""A batch and a length. The first is enough for a deep network of strides."""


def example_size(axis: int, label: str | None, batch: int = 2, length: int = 64) -> int:
    """A decoder's mask fits its tokens if nothing is past."""
    label = (label or "").lower()
    is_past = "past" in label and "+" not in label
    return 0 if is_past else batch if "batch" in label or not axis else length


def checked_shapes(shapes: Shapes | None, ports: Mapping[str, Port]) -> Shapes:
    is_size = lambda n: n is None or (isinstance(n, Integral) and 0 <= int(n) < 2**63)
    is_shape = lambda x: isinstance(x, list | tuple) and all(map(is_size, x))
    if not isinstance(given := shapes or {}, Mapping) or not all(map(is_shape, given.values())):
        raise InputError(f"shapes must map input names to sizes, not {shapes!r:.80}")
    for name in given.keys() - ports.keys():
        raise InputError(unknown_name("input", name, ports))
    return {name: [n and int(n) for n in shape] for name, shape in given.items()}


def fed_ports(runner: Runner, shapes: Shapes) -> list[Port]:
    """The model's own inputs. One that has a default is fed only if it is given a shape."""
    is_fed = lambda name: name in runner.feeds.required or name in shapes
    return [port for name, port in runner.base.model.inputs.items() if is_fed(name)]


class Dimensions:
    """Axes with one name in the model are one dimension, and so is each that has no name."""

    def __init__(self, ports: Sequence[Port], shapes: Shapes) -> None:
        self.labels: dict[str, str] = {}
        """For each symbol, in order, the model's own words for it."""
        self._axes: dict[str, int] = {}
        self._names = Identifiers(RESERVED)
        declared = {port.name: _declared(port, shapes.get(port.name)) for port in ports}
        self._sizes: dict[str, int] = {}
        for name, shape in declared.items():
            for label, size in zip(shape, shapes.get(name, ()), strict=False):
                if isinstance(label, str) and size is not None:
                    self._sizes.setdefault(label, size)
        self.inputs: dict[str, TensorInfo] = {}
        for port in ports:
            assert port.dtype is not None
            given = shapes.get(port.name) or [None] * len(declared[port.name])
            pairs = enumerate(zip(declared[port.name], given, strict=True))
            sizes = (self._size(port, axis, own) if n is None else n for axis, (own, n) in pairs)
            self.inputs[port.name] = TensorInfo(port.dtype, tuple(sizes))

    def _size(self, port: Port, axis: int, declared: int | str | None) -> int:
        if isinstance(declared, int):
            return declared
        label = declared or f"axis {axis} of {port.name}"
        if label not in self._sizes:
            name = self._names.new(declared or f"{port.name}_{axis}", "size")
            self.labels[name], self._axes[name], self._sizes[label] = label, axis, symbol(name)
        return self._sizes[label]

    def examples(self, given: Mapping[str, int]) -> Iterator[dict[str, int]]:
        """Sizes to try, until the model takes some. Those `given` go by symbol or by label."""
        symbols = {label: x for x, label in self.labels.items()} | {x: x for x in self.labels}
        for name in given.keys() - symbols.keys():
            raise InputError(unknown_name("open dimension", name, self.labels))
        own = {symbols[x]: require_count(f'the example of "{x}"', n) for x, n in given.items()}
        found = (
            tuple(example_size(self._axes[x], label, *usual) for x, label in self.labels.items())
            for usual in _EXAMPLES
        )
        return (dict(zip(self.labels, x, strict=True)) | own for x in dict.fromkeys(found))


def _declared(port: Port, given: Sequence[int | None] | None) -> Sequence[int | str | None]:
    if port.is_sequence or port.dtype is None:
        raise UnsupportedError(f'input "{port.name}" is {port}, and only tensors can be exported')
    if port.shape is None and given is None:
        raise InputError(
            f'input "{port.name}" is {port}: give its shape, as --shape {port.name}=?x8'
        )
    declared = [None] * len(given or ()) if port.shape is None else port.shape
    if given is not None and len(given) != len(declared):
        raise InputError(f'input "{port.name}" is {port}, so its shape cannot be {list(given)}')
    return declared
