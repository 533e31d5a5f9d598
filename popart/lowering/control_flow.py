"""If and Loop as PopART has them: shapes are static, and 64-bit integers mix with narrower ones."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from benday.api.extend import tensors as f
from benday.api.extend.rules import Call, ImportMode, Loop, Node, Subgraph
from benday.api.extend.tensors import INT64, UINT64, Tensor, preview

from .operand_types import narrowed

Branch = Callable[[], Sequence[Tensor]]
_MOST_TRIPS, _MOST_BYTES = 1 << 24, 1 << 30
"""A trip limit beyond either of these only means "until the condition ends it"."""
_ROWS, _ROOM = 1 << 16, 1 << 28
"""What such a loop gets instead, if data decides its trips."""
_MOST_REHEARSED = 256


def branches(call: Call) -> list[Tensor]:
    """A 64-bit result of one branch takes the type that the other gives."""
    (condition,) = call.inputs
    then, otherwise = call.attributes["then_branch"], call.attributes["else_branch"]
    if condition.constant is not None:
        return call()

    def matching(branch: Branch, other: Branch) -> Sequence[Tensor]:
        results = branch()
        if all(y.dtype not in (INT64, UINT64) for y in results):
            return results
        return [narrowed(y, [z]) for y, z in zip(results, preview([], other), strict=True)]

    return call(
        then_branch=lambda: matching(then, otherwise), else_branch=lambda: matching(otherwise, then)
    )


class _Untrained(Node):
    """A trip count that is fed stays a run-time value, at the price of the loop's gradient."""

    @property
    def mode(self) -> ImportMode:
        return replace(super().mode, variables=frozenset(), watched=frozenset(), stateful=False)


@dataclass(frozen=True)
class _Bounded(Subgraph):
    """A loop's body, which fails the run if it would go on after the last row that has room."""

    rows: int

    def __call__(self, *inputs: Tensor, step: Tensor | None = None) -> list[Tensor]:
        goes_on, *results = super().__call__(*inputs, step=step)
        message = f"the loop needs more than {self.rows} trips: give it a trip limit that fits"
        f.check(~goes_on.reshape(()) | (inputs[0].reshape(()) < self.rows - 1), message)
        return [goes_on, *results]


def _known_trips(whole: Loop) -> int | None:
    """How many a loop makes, if constants end it soon."""
    condition, *initial = whole.initial
    trips, goes_on = 0, condition.splat

    def rehearse(*carried: Tensor) -> list[Tensor]:
        nonlocal trips, goes_on
        while goes_on and trips < _MOST_REHEARSED:
            again, *results = whole.step(f.constant(trips, INT64), f.constant(True), *carried)
            trips, goes_on, carried = trips + 1, again.splat, (*results[: len(carried)],)
        return []

    preview([], partial(rehearse, *initial))
    return trips if goes_on is False else None


def loop(call: Call) -> list[Tensor]:
    """A stacked output has a row for each trip up to the limit, if those can fit in memory."""
    limit, condition, *initial = [*call.inputs, *[None] * (2 - len(call.inputs))]
    body, run = (
        call.attributes["body"],
        partial(call, node=_Untrained(**vars(call.node)), padded=True),
    )
    most = 0 if limit is None else limit.splat or 0
    if most <= _MOST_REHEARSED or len(body.proto.output) == 1 + len(initial):
        return run()
    condition = f.constant(True) if condition is None else condition
    types = [x.info for x in (f.constant(0, INT64), *initial)]
    whole = Loop(body, limit, [condition, *initial])
    goes_on, *results = preview(types, lambda i, *xs: whole.step(i, f.constant(True), *xs))
    size = sum(y.info.nbytes for y in results[len(initial) :])
    if (condition.splat and goes_on.splat) or (most <= _MOST_TRIPS and most * size <= _MOST_BYTES):
        return run()
    if (rows := _known_trips(whole)) is None:
        rows = max(min(_ROWS, _ROOM // max(size, 1)), 1)
        body = _Bounded(**vars(body), rows=rows)
    return run(f.constant(rows, INT64), condition, *initial, body=body)
