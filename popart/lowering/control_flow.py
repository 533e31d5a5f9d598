"""If and Loop as PopART has them: shapes are static, and 64-bit integers mix with narrower ones."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from benday.api.extend import tensors as f
from benday.api.extend.rules import Call, ImportMode, Node, Subgraph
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


class _Bounded(Subgraph):
    """A loop's body, which fails the run if it would go on after the last row that has room."""

    rows: int

    def __call__(self, *inputs: Tensor, step: Tensor | None = None) -> list[Tensor]:
        goes_on, *results = super().__call__(*inputs, step=step)
        message = f"the loop needs more than {self.rows} trips: give it a trip limit that fits"
        f.check(~goes_on.reshape(()) | (inputs[0].reshape(()) < self.rows - 1), message)
        return [goes_on, *results]


def _trips(body: Subgraph, condition: Tensor, initial: Sequence[Tensor]) -> tuple[int | None, int]:
    """How many a loop makes, if constants decide that, and the bytes of what a trip gives."""
    ranks = [len(value.type.tensor_type.shape.dim) for value in body.proto.input[:2]]
    found: list[tuple[int | None, int]] = []

    def rehearse() -> list[Tensor]:
        goes_on, carried = f.constant(True), initial
        for number in range(_MOST_REHEARSED):
            scalars = zip((f.constant(number, INT64), goes_on), ranks, strict=True)
            goes_on, *results = body(*(x.reshape([1] * n) for x, n in scalars), *carried)
            carried, has_ended = results[: len(initial)], goes_on.splat is False
            trips = number + 1 if has_ended and condition.splat else None
            found.append((trips, sum(y.info.nbytes for y in results)))
            if not (goes_on.splat and condition.splat):
                break
        return []

    preview([], rehearse)
    return found[-1]


def loop(call: Call) -> list[Tensor]:
    """A stacked output has a row for each trip up to the limit, if those can fit in memory."""
    limit, condition, *initial = [*call.inputs, *[None] * (2 - len(call.inputs))]
    body = call.attributes["body"]
    settings = {"node": _Untrained(**vars(call.node)), "padded": True}
    stacks = len(body.proto.output) > 1 + len(initial)
    if not stacks or condition is None or limit is None or (limit.splat or 0) <= _MOST_REHEARSED:
        return call(**settings)
    trips, size = _trips(body, condition, initial)
    if limit.splat <= _MOST_TRIPS and limit.splat * size <= _MOST_BYTES:
        return call(**settings)
    if trips is None:
        settings["body"] = bounded = _Bounded(**vars(body))
        trips = vars(bounded)["rows"] = max(min(_ROWS, _ROOM // max(size, 1)), 1)
    return call(f.constant(trips, INT64), condition, *initial, **settings)
