"""Splits a batch among ranks, replicas and micro-batches, and joins what they return."""

import math
from collections.abc import Collection, Iterator, Mapping, Set
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...support.dtypes import FLOATS, TensorInfo
from ...support.errors import InputError
from ...support.executable import IS_REAL
from ...support.signature import Port
from ..session.options import Options
from .distributed import Ranks

ROWS, MEAN, SAME = "Rows___", "Mean___", "Same___"
"""Prefixes of a step's outputs, which say how micro-batches combine into the fetched tensor."""

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class BatchSplit:
    """How one rank's rows divide into micro-batches."""

    accumulation: int = 1
    replicas: int = 1
    unbatched: tuple[str, ...] = ()

    @property
    def count(self) -> int:
        return self.accumulation * self.replicas

    def micro_batch(self, inputs: Mapping[str, TensorInfo]) -> dict[str, TensorInfo]:
        smaller = lambda x: x._replace(shape=(x.shape[0] // self.count, *x.shape[1:]))
        return {name: x if name in self.unbatched else smaller(x) for name, x in inputs.items()}

    def micro_batches(self, arrays: Arrays) -> Iterator[Arrays]:
        parts = {n: np.split(x, self.count) for n, x in arrays.items() if n not in self.unbatched}
        return (arrays | {name: x[i] for name, x in parts.items()} for i in range(self.count))

    def joined(self, name: str, results: Arrays) -> np.ndarray:
        """A fetched tensor: the micro-batches' rows in order, or the mean of their scalars."""
        kind = next(prefix for prefix in (ROWS, MEAN, SAME) if prefix + name in results)
        x, leading = results[kind + name], (self.accumulation > 1) + (self.replicas > 1)
        if not leading:
            return x
        if kind == ROWS:
            return x.reshape(self.count * x.shape[leading], *x.shape[leading + 1 :])
        if kind == MEAN and x.dtype in FLOATS:
            return np.asarray(x.astype(np.float64).mean(), x.dtype)
        return x.reshape(-1) if kind == MEAN else x[(0,) * leading + (...,)].copy()


class Share(NamedTuple):
    """This rank's part of a batch."""

    arrays: Arrays
    split: BatchSplit
    rows: int
    """Of the whole batch."""


@dataclass(frozen=True)
class Batcher:
    ports: Mapping[str, Port]
    unbatched: Collection[str]
    options: Options
    ranks: Ranks
    own_loss: str | None
    """The loss, if it is a tensor of the model. It can leave out micro-batches, but not rows."""
    takes_batch_statistics: bool
    time_major: Set[str]
    """The inputs whose axis 0 is not the batch."""

    @property
    def parts(self) -> int:
        """The micro-batches of a step on all ranks, as far as the options say."""
        return (self.options.accumulation or 1) * self.options.replicas * self.ranks.size

    def rows_of(self, inputs: Mapping[str, Any]) -> dict[str, int]:
        return {n: x.shape[0] for n, x in inputs.items() if x.shape and n not in self.unbatched}

    def fixed_sizes(self, names: Collection[str]) -> dict[str, int]:
        """The batch sizes that the model declares for some of these inputs."""
        shapes = ((name, self.ports[name].shape) for name in names)
        return {name: x[0] for name, x in shapes if x and isinstance(x[0], int)}

    def fixed_size(self, names: Collection[str]) -> int | None:
        """The first of those, if there is any."""
        return next(iter(self.fixed_sizes(names).values()), None)

    def require_rows(self, names: Collection[str]) -> None:
        """Before these inputs are cut or shuffled."""
        for name in filter(self.time_major.__contains__, names):
            raise InputError(
                f'axis 0 of "{name}", which is {self.ports[name]}, is not the batch, so it cannot '
                "be cut or shuffled: export the model batch-first, or give whole batches and use "
                "no accumulation or replicas"
            )

    def split(self, inputs: Mapping[str, TensorInfo] | Arrays) -> BatchSplit:
        """For this rank's rows, which must divide evenly."""
        rows, replicas = self.rows_of(inputs), self.options.replicas
        fixed = self.fixed_sizes(rows)
        fed = (max(rows[name] // max(size * replicas, 1), 1) for name, size in fixed.items())
        accumulation = self.options.accumulation or next(fed, 1)
        if (count := accumulation * replicas) > 1:
            self.require_rows(rows)
        for name, size in rows.items():
            if name in fixed and size != fixed[name] * count:
                raise InputError(
                    f'input "{name}" has {size} rows, but needs {fixed[name] * count}: the model '
                    f"fixes its batch size at {fixed[name]}, and the step has {count} of those"
                )
            if size % count or (size == 0 and count > 1):
                raise InputError(
                    f'input "{name}" has {size} rows, which cannot be cut into {count} '
                    f"micro-batches (accumulation {accumulation} times replicas {replicas})"
                )
        if count > 1 and len({size for name, size in rows.items() if name not in fixed}) > 1:
            raise _unequal(rows)
        return BatchSplit(accumulation, replicas, tuple(sorted(inputs.keys() - rows.keys())))

    def share(self, arrays: Arrays, *, is_trained: bool) -> Share:
        """For a batch of any size. Copies of its rows fill it up, which `IS_REAL` marks."""
        batched, ranks = self.rows_of(arrays), self.ranks
        rows, lanes = count_rows(batched), self.options.replicas * ranks.size
        size = self.micro_batch_size(batched, rows, is_trained=is_trained)
        whole = tuple(sorted(arrays.keys() - batched.keys()))
        split = BatchSplit(math.ceil(rows / (size * lanes)), self.options.replicas, whole)
        filled = size * split.accumulation * lanes
        if split.count * ranks.size > 1 or filled != rows:
            self.require_rows(batched)
        if filled != rows or ranks.size > 1:
            # A rank takes the rows that further replicas would.
            places = np.arange(filled).reshape(split.accumulation, ranks.size, -1)
            chosen = places[:, ranks.rank].ravel()
            # The micro-batch that is partly filled repeats its own rows.
            last = (rows - 1) // size * size
            sources = np.where(chosen < rows, chosen, last + (chosen - last) % (rows - last))
            arrays = arrays | {x: np.ascontiguousarray(arrays[x][sources]) for x in batched}
            if filled != rows:
                arrays[IS_REAL] = chosen < rows
        return Share(arrays, split, rows)

    def micro_batch_size(self, batched: Collection[str], rows: int, *, is_trained: bool) -> int:
        fixed = self.fixed_size(batched)
        size = fixed or math.ceil(rows / self.parts)
        if self.own_loss is None or rows % size == 0:
            return size
        if fixed:
            raise InputError(
                f'the model fixes its batch size at {fixed}, and its loss "{self.own_loss}" cannot '
                f"leave out copies that would fill up a batch of {rows} rows: use a multiple of "
                f"{fixed} rows or a built-in loss, or free the size with Model.set_input_shape"
            )
        divisor = next(n for n in range(size, 0, -1) if rows % n == 0)
        if is_trained and self.takes_batch_statistics and 2 * divisor < size:
            raise InputError(
                f"a batch of {rows} rows divides only into micro-batches of {divisor}, too few for "
                f"BatchNormalization: use a multiple of {self.parts} rows, or a built-in loss"
            )
        return divisor


def count_rows(rows: Mapping[str, int]) -> int:
    if len(set(rows.values())) > 1:
        raise _unequal(rows)
    if not any(rows.values()):
        raise InputError("the data has no rows")
    return max(rows.values())


def _unequal(rows: Mapping[str, int]) -> InputError:
    found = ", ".join(f'"{name}" has {size}' for name, size in rows.items())
    return InputError(
        f"the inputs differ in their number of rows: {found}; "
        "name those that are no batch in unbatched="
    )
