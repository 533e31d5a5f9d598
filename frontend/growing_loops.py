"""Loops in which a carried value changes its shape, or that stack an unknown number of rows.

Such a value cannot stay in a buffer from step to step, as every step plans its memory anew. So the
runtime holds it in between, and the loop itself carries only its sizes, which each step measures.
No gradient passes through the runtime, so these loops are only for inference.
"""

from collections.abc import Callable, Sequence

from ..dialects import functions as f
from ..dialects import step
from ..dialects.control_flow import Body, ShapesVary, while_loop
from ..dialects.tensor import Tensor, constant, full
from ..support.assumptions import ExampleNeeded
from ..support.dims import same, symbols_in
from ..support.dtypes import INT64, TensorInfo
from ..support.errors import ModelError
from ..support.executable import FETCH_ROWS, HOLD_ROWS
from .measuring import Measurer

Axes = list[tuple[int, int]]
"""Each is the number of a carried value, and an axis of it."""


class _NewAxes(Exception):
    def __init__(self, axes: Axes) -> None:
        self.axes = axes


def _changed(before: Sequence[Tensor], after: Sequence[Tensor]) -> Axes:
    pairs = list(enumerate(zip(before, after, strict=False)))
    if any((x.dtype, x.rank) != (y.dtype, y.rank) for _, (x, y) in pairs):
        raise ShapesVary("a carried value changes its type or its rank")
    return [
        (i, a) for i, (x, y) in pairs for a in range(x.rank) if not same(x.shape[a], y.shape[a])
    ]


def growing_loop(initial: Sequence[Tensor], body: Body, measurer: Measurer) -> list[Tensor]:
    """A `while_loop` whose second carried value counts the steps, and whose body may add outputs.

    The result is the last carried values, then each output stacked over the steps.
    """
    axes: Axes = []
    while True:
        try:
            with measurer.loop_symbols() as measure:
                return _build(initial, body, axes, measure, measurer.new_name())
        except _NewAxes as more:
            axes = sorted({*axes, *more.axes})
        except (ExampleNeeded, ModelError) as error:
            raise ShapesVary("the body needs fixed sizes") from error


def _build(
    initial: Sequence[Tensor],
    body: Body,
    axes: Axes,
    measure: Callable[[Tensor, Sequence[int]], list[int]],
    name: str,
) -> list[Tensor]:
    held, rows = {number for number, _ in axes}, list[TensorInfo]()
    sizes_of = lambda values: [values[number].shape[axis] for number, axis in axes]

    def hand_over(values: Sequence[Tensor]) -> list[Tensor]:
        for number in sorted(held):
            f.report(HOLD_ROWS, f"{name} {number}", values[number])
        steady = [x for number, x in enumerate(values) if number not in held]
        return [*steady, constant(sizes_of(values), INT64)]

    def fetch(number: int, info: TensorInfo) -> Tensor:
        return step.exchange(FETCH_ROWS, f"{name} {number}", [full(info.shape, 0, info.dtype)])[0]

    def take_back(steady: Sequence[Tensor], sizes: Sequence[int]) -> list[Tensor]:
        found, others = dict(zip(axes, sizes, strict=True)), iter(steady)
        shape = lambda i, x: tuple(found.get((i, axis), n) for axis, n in enumerate(x.shape))
        return [
            fetch(i, TensorInfo(x.dtype, shape(i, x))) if i in held else next(others)
            for i, x in enumerate(initial)
        ]

    def one_step(*carried: Tensor) -> list[Tensor]:
        sizes = measure(carried[-1], sizes_of(initial)) if axes else []
        results = body(*(values := take_back(carried, sizes)))
        if more := set(_changed(values, results)) - set(axes):
            raise _NewAxes(list(more))
        for number, row in enumerate(results[len(initial) :], len(initial)):
            if symbols_in(row.shape) & symbols_in(sizes):
                raise ShapesVary("the rows of an output differ in shape")
            f.report(HOLD_ROWS, f"{name} {number}", row)
            rows.append(row.info)
        return hand_over(results[: len(initial)])

    last = while_loop(hand_over(initial), one_step)
    sizes, count = last[-1].sizes(), last[1].sizes()[0] if rows else 0
    stacks = (TensorInfo(row.dtype, (count, *row.shape)) for row in rows)
    return [*take_back(last, sizes), *(fetch(*x) for x in enumerate(stacks, len(initial)))]
