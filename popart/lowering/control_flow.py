"""If and Loop as PopART has them: every shape is static, and 64-bit integers are no other type."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from benday.dialects.control_flow import cond, preview
from benday.dialects.tensor import Tensor, constant, full
from benday.frontend.mode import ImportMode
from benday.frontend.node import Node
from benday.frontend.ops.control_flow import NOT_STATIC, Loop, repeat
from benday.frontend.rule_changes import Call
from benday.support.dtypes import INT64, UINT64

from .operand_types import narrowed

Branch = Callable[[], Sequence[Tensor]]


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


def loop(call: Call) -> list[Tensor]:
    limit, condition = [*call.inputs, None, None][:2]
    if limit is not None and limit.constant is not None:
        first = constant(True) if condition is None else condition.reshape(())
        whole = Loop(call.attributes["body"], limit, [first, *call.inputs[2:]])
        try:
            if whole.outputs and not whole.never_breaks():
                return _padded(whole, max(int(limit.constant.item()), 0))
        except NOT_STATIC:
            pass
    return call(node=_Untrained(**vars(call.node)))


def _padded(whole: Loop, count: int) -> list[Tensor]:
    """Stacked outputs have a row for each trip that is allowed. Those not made give zeros."""
    types = [x.info for x in (constant(0, INT64), *whole.initial)]
    rows = [y.info for y in preview(types, whole.step)[len(whole.initial) :]]

    def step(number: Tensor, goes_on: Tensor, *carried: Tensor) -> list[Tensor]:
        idle = lambda: [goes_on, *carried, *(full(row.shape, 0, row.dtype) for row in rows)]
        return cond(goes_on, lambda: whole.step(number, constant(True), *carried), idle)

    return repeat(count, whole.initial, [], step)[1:]
