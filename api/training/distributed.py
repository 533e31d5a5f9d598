"""Data-parallel training over the ranks of an mpi4py communicator.

Every collective starts with a vote, in which a rank that has failed says so instead of going on.
The others then raise too, so nobody is left waiting.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from ...support.dtypes import UINT64, DType
from ...support.errors import BendayError, InputError
from ...support.stored import bytes_of
from .stopping import deferring

if TYPE_CHECKING:
    from ...dialects.tensor import Tensor
    from ...runtime.engine import Engine

T = TypeVar("T")

ALL_REDUCE = "all_reduce"
BUCKET_BYTES = 64 << 20
"""Large enough that latency does not count, and small enough for MPI's own temporary copies."""
_LONGEST_MESSAGE = 1 << 30
_REPLICA_STRIDE = 0x9E3779B97F4A7C15
"""What each further replica adds to the seed, in `functions.mix`."""

_signalled: list[BaseException] = []
"""Signals reach the ranks at different moments, so they wait for the next vote."""


def all_reduce_across_ranks(tensors: Sequence[Tensor]) -> list[Tensor]:
    """The sums over the ranks, for use in an update, before anything is assigned."""
    from ...dialects import functions, pipeline, scope, step

    wide, sums = [x.widened() for x in tensors], list(tensors)
    buckets = _buckets(wide)
    packed = [functions.concat([wide[i].reshape((wide[i].size,)) for i in b], 0) for b in buckets]
    totals = step.exchange(ALL_REDUCE, "", packed)
    # A second commit point: if another rank has failed, this one must not update either.
    scope.emit(pipeline.CommitOp)
    for bucket, total in zip(buckets, totals, strict=True):
        start = 0
        for i in bucket:
            x = tensors[i]
            sums[i] = total[start : start + x.size].reshape(x.shape).cast(x.dtype)
            start += x.size
    return sums


def _buckets(tensors: Sequence[Tensor]) -> list[list[int]]:
    """The numbers of the tensors that travel together."""
    buckets: list[list[int]] = []
    filling: dict[DType, list[int]] = {}
    room: dict[DType, int] = {}
    for number, x in enumerate(tensors):
        if not x.size:
            continue
        if x.info.nbytes > room.get(x.dtype, 0):
            filling[x.dtype], room[x.dtype] = [], BUCKET_BYTES
            buckets.append(filling[x.dtype])
        filling[x.dtype].append(number)
        room[x.dtype] -= x.info.nbytes
    return buckets


class Ranks:
    """The processes of one job. Without a communicator there is one, and nothing is sent."""

    def __init__(self, communicator: Any = None) -> None:
        if communicator is not None and not hasattr(communicator, "Allreduce"):
            raise InputError(f"communicator must be one of mpi4py's, not {communicator!r}")
        self._communicator: Any = communicator
        self.rank: int = 0 if communicator is None else communicator.Get_rank()
        self.size: int = 1 if communicator is None else communicator.Get_size()

    def attach(self, engine: Engine) -> None:
        """Let the engine run programs that use `all_reduce_across_ranks`, within `together`."""
        engine.functions[ALL_REDUCE] = lambda _, *buckets: self.sum(*buckets)

    def seed(self, first: np.ndarray, replicas: int) -> np.ndarray:
        """From rank 0's seed, the one with which this rank draws what further replicas would."""
        return np.array((int(first) + self.rank * replicas * _REPLICA_STRIDE) % 2**64, UINT64)

    def sum(self, *arrays: np.ndarray) -> None:
        """Replace each array by its sum over the ranks."""
        if self.size > 1:
            self._vote()
            for array in arrays:
                self._all_reduce(array)

    def broadcast(self, arrays: Iterable[np.ndarray]) -> None:
        """Overwrite contiguous arrays with rank 0's."""
        if self.size > 1:
            views = list(map(bytes_of, arrays))
            self._vote()
            for view in views:
                for start in range(0, len(view), _LONGEST_MESSAGE):
                    self._communicator.Bcast(view[start : start + _LONGEST_MESSAGE])

    def from_first(self, compute: Callable[[], T]) -> T:
        """A small value, which only rank 0 computes."""
        if self.size == 1:
            return compute()
        with self.together():
            value = compute() if self.rank == 0 else None
            self._vote()
            return self._communicator.bcast(value)

    def joined(self, items: list[T]) -> list[T]:
        """The lists of all ranks, one after another."""
        if self.size == 1:
            return items
        self._vote()
        return [x for own in self._communicator.allgather(items) for x in own]

    def require_same(self, value: object, what: str) -> None:
        with self.together():
            if self.from_first(lambda: value) != value:
                raise InputError(f"{what} must be the same as on rank 0")

    @contextmanager
    def together(self) -> Iterator[None]:
        """A block that all ranks enter. If it raises on one, it raises on all."""
        if self.size == 1:
            yield
            return
        with deferring(_signalled):
            try:
                yield
            except BaseException as failure:
                if not vars(failure).get("is_shared"):
                    self._vote(failure)
                raise
            self._vote()

    def _vote(self, failure: BaseException | None = None) -> None:
        if failure is None and _signalled:
            failure = _signalled[0]
        failures = np.array([failure is not None], np.int32)
        self._all_reduce(failures)
        if not failures[0]:
            return
        reports = self._communicator.allgather(failure and _report(failure, self.rank))
        _signalled.clear()
        shared = failure or next(filter(None, reports))
        vars(shared)["is_shared"] = True
        raise shared

    def _all_reduce(self, array: np.ndarray) -> None:
        from mpi4py import MPI  # pyright: ignore

        self._communicator.Allreduce(MPI.IN_PLACE, array)


def _report(failure: BaseException, rank: int) -> BaseException:
    """What the other ranks raise."""
    if isinstance(failure, KeyboardInterrupt):
        return KeyboardInterrupt()
    if isinstance(failure, SystemExit):
        return SystemExit(failure.code)
    if isinstance(failure, BendayError):
        return type(failure)(f"rank {rank}: {failure}")
    return BendayError(f"rank {rank} failed with {failure!r}")
