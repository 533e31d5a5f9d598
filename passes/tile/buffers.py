"""Strided views of buffers, and the loop kernels that the layout pass builds on them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from xdsl.ir import Block, Region, SSAValue

from ...dialects import graph, pipeline, scope, tile
from ...dialects.attributes import info_of, tensor_type
from ...dialects.memory import memory_type
from ...dialects.tensor import Tensor, elementwise
from ...support.dtypes import DType, Shape, TensorInfo
from ...support.layout import Layout


class Place(NamedTuple):
    """Where a tensor is."""

    buffer: SSAValue
    layout: Layout
    indices: tuple[tuple[SSAValue, int], ...] = ()
    """Run-time indices, each with the number of elements that it moves by."""

    @property
    def dtype(self) -> DType:
        return info_of(self.buffer).dtype

    @property
    def shape(self) -> Shape:
        return self.layout.shape

    def seen_as(self, layout: Layout) -> "Place":
        return self._replace(layout=layout)

    def broadcast(self, shape: Shape) -> "Place":
        return self.seen_as(self.layout.broadcast(shape))

    def narrow(self, axis: int, start: int, size: int) -> "Place":
        return self.seen_as(self.layout.narrow(axis, start, size))

    def indexed(self, indices: Sequence[SSAValue]) -> "Place":
        (shape, strides, offset), n = self.layout, len(indices)
        steps = tuple(zip(indices, strides[:n], strict=True))
        return Place(self.buffer, Layout(shape[n:], strides[n:], offset), self.indices + steps)

    def view(self) -> SSAValue:
        return scope.emit(
            tile.ViewOp,
            [self.buffer, *(index for index, _ in self.indices)],
            [tile.ViewType(tile.Strided(self.dtype, self.shape, self.layout.strides))],
            steps=[step for _, step in self.indices],
            offset=self.layout.offset,
        ).result


def allocate(info: TensorInfo, order: Sequence[int] | None = None, id: str = "") -> Place:
    buffer = scope.emit(tile.AllocOp, (), [memory_type(info)], id=id).result
    return Place(buffer, Layout.dense(info.shape, order))


def is_external(place: Place) -> bool:
    return isinstance(place.buffer.owner, pipeline.External | tile.ConstantOp)


class Operand(NamedTuple):
    """A kernel's operand, as its body sees it."""

    number: int
    dtype: DType

    def read(self, *index: Tensor, **table: int) -> Tensor:
        type = tensor_type(TensorInfo(self.dtype, ()))
        indices = [x.value for x in index]
        return Tensor(scope.emit(tile.ReadOp, indices, [type], operand=self.number, **table).result)

    def write(self, x: Tensor, *index: Tensor, **table: int) -> None:
        scope.emit(tile.WriteOp, [y.value for y in (x, *index)], operand=self.number, **table)


def loop(places: Sequence[Place], body: Callable[..., None], **settings: Any) -> None:
    if not places[-1].layout.size:
        return
    block = Block()
    with scope.inside(block):
        body(*(Operand(number, place.dtype) for number, place in enumerate(places)))
    views = [place.broadcast(places[-1].shape).view() for place in places]
    scope.emit(tile.LoopOp, views, (), [Region(block)], **settings)


def copy(source: Place, destination: Place) -> None:
    if source != destination:
        loop([source, destination], lambda x, y: y.write(x.read()))


def _rows(table: Place, axis: int, shape: Shape) -> tuple[Place, dict[str, int]]:
    """A table's first row over a whole iteration space, and how an index moves from it."""
    steps = {"stride": table.layout.strides[axis], "extent": table.shape[axis]}
    return table.narrow(axis, 0, 1).broadcast(shape), steps


def gather(table: Place, indices: Place, result: Place, axis: int) -> None:
    rows, steps = _rows(table, axis, result.shape)
    loop([rows, indices, result], lambda t, i, y: y.write(t.read(i.read(), **steps)))


def scatter(table: Place, indices: Place, updates: Place, axis: int, combiner: str) -> None:
    rows, steps = _rows(table, axis, updates.shape)

    def body(i: Operand, u: Operand, t: Operand) -> None:
        index, x = i.read(), u.read()
        if combiner != "replace":
            x = elementwise(combiner, t.read(index, **steps), x)
        t.write(x, index, **steps)

    loop([indices, updates, rows], body, inner=[axis], ordered=True)


def cumulate(x: Place, result: Place, axis: int, combiner: str) -> None:
    rest = x.shape[axis] - 1
    copy(x.narrow(axis, 0, 1), result.narrow(axis, 0, 1))
    loop(
        [result.narrow(axis, 0, rest), x.narrow(axis, 1, rest), result.narrow(axis, 1, rest)],
        lambda last, x, y: y.write(elementwise(combiner, last.read(), x.read())),
        inner=[axis],
        ordered=True,
    )


def overlap_add(x: Place, result: Place, op: graph.OverlapAddOp) -> None:
    settings = {name: value for name, value in op.settings.items() if name != "shape"}
    inner = sorted([*op.axes.data, *range(op.info.rank, len(x.shape))])
    windows = result.seen_as(result.layout.windows(**settings))
    loop([x, windows], lambda x, y: y.write(y.read() + x.read()), inner=inner, ordered=True)


def sort(x: Place, result: Place, axis: int, descending: bool) -> None:
    perm = [*(a for a in range(len(x.shape)) if a != axis), axis]
    views = [place.seen_as(place.layout.transpose(perm)).view() for place in (x, result)]
    scope.emit(tile.SortOp, views, descending=descending)
