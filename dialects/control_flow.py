"""Branches and loops over `Tensor`, whose bodies are Python functions."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from xdsl.dialects.builtin import TensorType
from xdsl.ir import Block, Region, SSAValue
from xdsl.utils.exceptions import VerifyException

from ..support.dims import same
from ..support.dtypes import FLOAT32, HALVES, STAND_INS, TensorInfo
from . import graph, scope
from .attributes import tensor_type
from .syntax import Op
from .tensor import Tensor, full

Body = Callable[..., Sequence[Tensor]]


def passed(x: Tensor) -> SSAValue:
    """The value that carries a tensor into or out of a region. An unrounded half stays float32."""
    return x.cast(passed_info(x.info).dtype).value


def passed_info(info: TensorInfo) -> TensorInfo:
    is_wide = info.dtype in HALVES and scope.current().defers_rounding
    return info._replace(dtype=FLOAT32 if is_wide else STAND_INS.get(info.dtype, info.dtype))


def region(arguments: Sequence[TensorInfo], body: Body) -> Region:
    block = Block(arg_types=[tensor_type(passed_info(info)) for info in arguments])
    with scope.inside(block):
        given = (Tensor(x).unrounded(i.dtype) for x, i in zip(block.args, arguments, strict=True))
        scope.emit(graph.YieldOp, [passed(y) for y in body(*given)])
    return Region(block)


class ShapesVary(VerifyException):
    """The branches of a conditional, or the steps of a loop, do not have one type."""


def _filled(tensors: Iterable[Tensor]) -> list[SSAValue]:
    """Empty tensors are constants, so they do not pass in and out of regions."""
    return [passed(x) for x in tensors if not x.info.is_empty]


def _with_empties(infos: Iterable[TensorInfo], filled: Iterable[SSAValue]) -> list[Tensor]:
    values = iter(filled)
    return [
        full(x.shape, 0, x.dtype) if x.is_empty else Tensor(next(values)).unrounded(x.dtype)
        for x in infos
    ]


def _types(infos: Iterable[TensorInfo]) -> list[TensorType]:
    return [tensor_type(passed_info(info)) for info in infos if not info.is_empty]


@contextmanager
def _traced(arguments: Sequence[TensorInfo], body: Body) -> Iterator[tuple[Region, list[Tensor]]]:
    """Trace `body` into a region. If no op takes the region, its uses of values are dropped."""
    traced = Region(Block(arg_types=_types(arguments)))
    try:
        with scope.inside(traced.block):
            results = list(body(*_with_empties(arguments, traced.block.args)))
            scope.emit(graph.YieldOp, _filled(results))
        yield traced, results
    finally:
        if traced.parent is None:
            traced.drop_all_references()


def preview(arguments: Sequence[TensorInfo], body: Body) -> list[Tensor]:
    """What `body` would return. Its ops are in no program: inspect them, but build on none."""
    with _traced(arguments, body) as (_, results):
        return results


def _require_types(found: Sequence[Tensor], expected: Sequence[Tensor]) -> None:
    if [x.info for x in found] != [x.info for x in expected]:
        raise ShapesVary(f"got {list(found)} for {list(expected)}")


def _emit_control(
    kind: type[Op],
    operands: Sequence[Tensor],
    results: Sequence[TensorInfo],
    regions: Sequence[Region],
    **settings: int,
) -> list[Tensor]:
    op = scope.emit(kind, _filled(operands), _types(results), regions, **settings)
    op.verify_()
    return _with_empties(results, op.results)


def cond(condition: Tensor, then: Body, otherwise: Body) -> list[Tensor]:
    """The results of one of two functions without arguments."""
    if condition.constant is not None:
        return list(then() if condition.constant.item() else otherwise())
    with _traced([], then) as (first, results), _traced([], otherwise) as (second, others):
        _require_types(results, others)
        infos = [x.info for x in results]
        return _emit_control(graph.IfOp, [condition.reshape(())], infos, [first, second])


def while_loop(initial: Sequence[Tensor], step: Body) -> list[Tensor]:
    """Replace the carried values by `step(*carried)` while the first, a boolean scalar, is true."""
    carried = [x.info for x in initial]
    with _traced(carried, step) as (body, results):
        _require_types(results, initial)
        return _emit_control(graph.WhileOp, initial, carried, [body])


def for_loop(
    count: int,
    initial: Sequence[Tensor],
    sequences: Sequence[Tensor],
    step: Body,
    *,
    reverse: bool = False,
) -> list[Tensor]:
    """Run `step(*carried, *rows)`, which returns the next carried values and then its outputs.

    The result is the last carried values, then each output stacked over the steps.
    """
    carried = [x.info for x in initial]
    rows = [TensorInfo(x.dtype, x.shape[1:]) for x in sequences]
    with _traced(carried + rows, step) as (body, results):
        stacked = [TensorInfo(y.dtype, (count, *y.shape)) for y in results[len(carried) :]]
        if same(count, 0):
            return [*initial, *_with_empties(stacked, [])]
        _require_types(results[: len(carried)], initial)
        return _emit_control(
            graph.ForOp,
            [*initial, *sequences],
            carried + stacked,
            [body],
            count=count,
            carried=sum(not info.is_empty for info in carried),
            reverse=reverse,
        )
