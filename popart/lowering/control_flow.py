"""If and Loop as PopART has them: shapes are static, and 64-bit integers mix with narrower ones."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from benday.api.extend.rules import Call, ImportMode, Node
from benday.api.extend.tensors import INT64, UINT64, Tensor, preview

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
    return call(node=_Untrained(**vars(call.node)), padded=True)
