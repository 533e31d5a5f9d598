"""Finds the parameters that a file stores more than once, such as a tied embedding."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from ...support.dtypes import Shape
from ..files.protos import fresh_name
from .exporter import Exporter
from .reads import Role


class Tie(NamedTuple):
    """A copy is its source reshaped, perhaps after a transpose. Or it repeats the source's rows."""

    source: str
    is_transposed: bool = False
    rows: tuple[int, ...] = ()
    """For each row of the copy, which of the source's it is."""
    axis: int = -1
    """The axis of the copy that its rows lie along."""

    def with_rows_last(self, shape: Shape) -> Shape:
        return np.moveaxis(np.broadcast_to(0, shape), self.axis, -1).shape

    def copy_of(self, source: np.ndarray, shape: Shape) -> np.ndarray:
        if not self.rows:
            return (source.T if self.is_transposed else source).reshape(shape)
        return np.moveaxis(
            source[list(self.rows)].reshape(self.with_rows_last(shape)), -1, self.axis
        )

    def source_of(self, copy: np.ndarray, shape: Shape) -> np.ndarray:
        if not self.rows:
            return copy.reshape(shape[::-1]).T if self.is_transposed else copy.reshape(shape)
        return _rows(copy, self.axis)[np.unique(self.rows, return_index=True)[1]]

    def holds(self, source: np.ndarray, copy: np.ndarray) -> bool:
        return np.array_equal(self.copy_of(source, copy.shape), copy)


def _rows(x: np.ndarray, axis: int) -> np.ndarray:
    return np.moveaxis(x, axis, -1).reshape(-1, x.shape[axis])


def tie_repeated_rows(exporter: Exporter, weight: str) -> Tie | None:
    """Add a source for a weight that repeats rows of a parameter.

    That is what remains of a class token expanded to a fixed batch, or of an embedding of indices
    that are constants.
    """
    graph, parameter = exporter.graph, exporter.repeated_parameter(weight)
    if parameter is None or (x := graph.values(weight)).ndim < 2:
        return None
    name = fresh_name(f"{parameter}_rows", graph.contents.tensor_names())
    for axis in (axis for axis in reversed(range(x.ndim)) if x.shape[axis] > 1):
        rows = _rows(x, axis).astype(np.float64)
        numbers = np.unique(rows, axis=0, return_inverse=True)[1].ravel()
        is_state = any(graph.role(read) == Role.FIRST_STATE for read in graph.reads[weight])
        if is_state and axis == x.ndim - 1:  # Its batch axis is the second.
            numbers = np.arange(len(rows)) // x.shape[1]
        elif graph.is_uniform(weight):  # Only the repeats over the batch are certain.
            numbers = np.arange(len(rows)) % (len(rows) // len(x) if axis else len(rows))
        elif (rows == rows[:, :1]).all():
            continue  # The repeats are along this axis.
        if (count := int(numbers.max()) + 1) < len(rows):
            tie = Tie(name, rows=tuple(numbers.tolist()), axis=axis)
            graph.contents.add(name, tie.source_of(x, (count, x.shape[axis])))
            return tie
    return None


def find_ties(exporter: Exporter, parameters: Collection[str]) -> dict[str, Tie]:
    """By the names of the copies."""
    ties: dict[str, Tie] = {}
    for names in _look_alikes(exporter, parameters):
        is_derived = {x: any(exporter.may_be_copy(x, y) for y in names if y != x) for x in names}
        sources: list[str] = []
        for name in sorted(names, key=is_derived.__getitem__):
            if tie := _tie_to_one_of(exporter, name, sources):
                ties[name] = tie
            else:
                sources.append(name)
    return ties


def _look_alikes(exporter: Exporter, names: Collection[str]) -> Iterable[list[str]]:
    """Groups that agree in their size and in the two corners that a transpose leaves alone."""
    graph, groups = exporter.graph, defaultdict[Hashable, list[str]](list)
    sizes = Counter(graph.contents.initializers[name].size for name in names)
    for name in names:
        if sizes[graph.contents.initializers[name].size] > 1:
            x = graph.values(name)
            groups[x.dtype, x.size, float(x.flat[0]), float(x.flat[-1])].append(name)
    return (group for group in groups.values() if len(group) > 1)


def _tie_to_one_of(exporter: Exporter, copy: str, sources: list[str]) -> Tie | None:
    """Of sources that are clones of each other, the one that is nearest in the module tree."""
    graph = exporter.graph
    path = lambda name: "".join(map(exporter.module, graph.reads[name][:1])).split(".")
    distance = lambda name: [a != b for a, b in zip_longest(path(name), path(copy))]
    for source in sorted((x for x in sources if exporter.may_be_copy(copy, x)), key=distance):
        original, values = graph.values(source), graph.values(copy)
        for tie in Tie(source), Tie(source, is_transposed=True):
            if tie.holds(original, values):
                return tie
    return None
