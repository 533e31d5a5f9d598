"""Strided views of buffers, and the kernels that the layout pass builds on them."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from xdsl.ir import Block, Region, SSAValue

from ...dialects import graph, scope, tensor, tile
from ...dialects.attributes import Literal, info_of, tensor_type
from ...dialects.memory import memory_type
from ...dialects.tensor import Tensor, elementwise
from ...dialects.tile.schedules import ContractAxes
from ...support.assumptions import typical
from ...support.dims import maximum, minimum, quotient
from ...support.dtypes import DType, Shape, TensorInfo
from ...support.layout import Layout
from ..views import vector_letter


class Place(NamedTuple):
    """Where a tensor is."""

    buffer: SSAValue
    layout: Layout
    indices: tuple[tuple[SSAValue, int], ...] = ()
    """Run-time indices, each with the number of elements that it moves by."""
    word: DType | None = None
    """If it is given, this is the element type, and each element is several of the buffer's."""

    @property
    def dtype(self) -> DType:
        return info_of(self.buffer).dtype if self.word is None else self.word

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

    def in_words(self, axis: int, word: DType) -> "Place | None":
        """The same memory as words of neighbours along an axis, if it lies so."""
        (shape, strides, offset), count = self.layout, word.itemsize // self.dtype.itemsize
        steps = [offset, *graph.with_size(strides, axis, count), *(n for _, n in self.indices)]
        fewer = [n for step in steps if (n := quotient(step, count)) is not None]
        if strides[axis] != 1 or len(fewer) < len(steps):
            return None
        shape = graph.with_size(shape, axis, shape[axis] // count)
        layout = Layout.of(shape, fewer[1 : len(shape) + 1], fewer[0])
        indices = zip((index for index, _ in self.indices), fewer[len(shape) + 1 :], strict=True)
        return Place(self.buffer, layout, tuple(indices), word)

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


class Operand(NamedTuple):
    """A kernel's operand, as its body sees it."""

    number: int
    dtype: DType

    def read(self, *index: Tensor, **table: Any) -> Tensor:
        type = tensor_type(TensorInfo(self.dtype, ()))
        indices = [x.value for x in index]
        return Tensor(scope.emit(tile.ReadOp, indices, [type], operand=self.number, **table).result)

    def write(self, x: Tensor, *index: Tensor, **table: Any) -> None:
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


def join_words(x: Place, result: Place, axis: int, count: int) -> None:
    bits, steps = 8 * x.dtype.itemsize, graph.with_size((1,) * len(x.shape), axis, count)
    starts = (graph.with_size((0,) * len(x.shape), axis, first) for first in range(count))
    parts = [x.seen_as(x.layout.slice(start, steps, result.shape)) for start in starts]

    def body(*operands: Operand) -> None:
        word, *others = (y.read().bitcast(f"uint{bits}").cast(result.dtype) for y in operands[:-1])
        for place, other in enumerate(others, 1):
            word |= other << place * bits
        operands[-1].write(word)

    loop([*parts, result], body)


def in_order(x: Place, order: Shape) -> Place:
    """Copy a small, broadcast operand, such as a depthwise filter, if it is in another order."""
    shape, strides, _ = x.layout
    distinct = tuple(size if stride else 1 for size, stride in zip(shape, strides, strict=True))
    innermost = [axis for axis in order if shape[axis] != 1][-1:]
    if all(strides[axis] in (0, 1) for axis in innermost) or typical(
        math.prod(distinct)
    ) * 8 > typical(x.layout.size):
        return x
    result = allocate(TensorInfo(x.dtype, distinct), order)
    copy(x.seen_as(x.layout._replace(shape=distinct)), result)
    return result.broadcast(shape)


def _rows(table: Place, axis: int, shape: Shape) -> tuple[Place, dict[str, int]]:
    """A table's first row, broadcast to `shape`, and the stride and extent of an index into it."""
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
    rest = x.shape[axis] - (first := minimum(x.shape[axis], 1))
    copy(x.narrow(axis, 0, first), result.narrow(axis, 0, first))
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


def constant(array: np.ndarray) -> Place:
    literal = Literal.of(array)
    shape = array.shape if literal.elements.size > 1 else ()
    type = memory_type(TensorInfo(array.dtype, shape))
    buffer = scope.emit(tile.ConstantOp, (), [type], value=literal).result
    return Place(buffer, Layout.dense(shape).broadcast(array.shape))


def sizes(op: graph.SizesOp) -> Place:
    buffer = scope.emit(tile.SizesOp, (), [memory_type(op.info)], values=op.values.data).result
    return Place(buffer, Layout.dense(op.info.shape))


def iota(result: Place) -> None:
    """Each element is one more than the last."""
    rest = result.shape[0] - (first := minimum(result.shape[0], 1))
    loop([result.narrow(0, 0, first)], lambda y: y.write(tensor.constant(0, y.dtype)))
    places = [result.narrow(0, 0, rest), result.narrow(0, 1, rest)]
    loop(places, lambda last, y: y.write(last.read() + 1), inner=[0], ordered=True)


def borders(whole: Place, op: graph.PadOp) -> Iterator[Place]:
    """The parts of a pad's result that hold the fill."""
    for axis, size in enumerate(info_of(op.input).shape):
        before, after, gap = op.before.data[axis], op.after.data[axis], op.between.data[axis]
        yield whole.narrow(axis, 0, before)
        yield whole.narrow(axis, whole.shape[axis] - after, after)
        shape, strides, offset = whole.layout
        offset += before * strides[axis]
        spaced = graph.with_size(strides, axis, strides[axis] * (gap + 1))
        gaps = (*graph.with_size(shape, axis, maximum(size - 1, 0)), gap)
        yield whole.seen_as(Layout.of(gaps, (*spaced, strides[axis]), offset + strides[axis]))
        whole = whole.seen_as(Layout.of(graph.with_size(shape, axis, size), spaced, offset))


def contract(op: tile.FusedOp, places: list[Place], body: Region) -> None:
    """Order the axes as batch, rows, columns and depth, with the columns in the right operand."""
    (left, right, result), (lhs, rhs, *others) = graph.terms(op.spec.data), places
    column = graph.column_letter(op.spec.data, op.shape.data)
    sizes = dict(zip(result + left, op.shape.data + lhs.shape, strict=True))
    panel = rhs.shape[-1] if op.packed.data else 0
    if others and not panel:
        column = vector_letter(op.spec.data, others[-1].layout) or column
    factors = op.factors.data
    if panel and factors and factors.block:
        # Blocks have no strides along the depth.
        outer = sum(letter in result for letter in right) - 1
        strides = rhs.layout.strides[:outer] + (0,) * (len(right) - outer)
        rhs = rhs.seen_as(Layout(tuple(map(sizes.__getitem__, right)), strides))
    elif panel:
        position = sum(letter in result for letter in right) - 1
        strides = list(rhs.layout.strides[:-1])
        del strides[position]
        rhs = rhs.seen_as(Layout(tuple(map(sizes.__getitem__, right)), (*strides, 0)))
    elif column not in right:
        left, right, lhs, rhs = right, left, rhs, lhs
        factors = factors and factors.swapped
    sizes.update(zip(right, rhs.shape, strict=True))
    batch, rows, columns = (
        [c for c in result if (c in left, c in right) == sides]
        for sides in ((True, True), (True, False), (False, True))
    )
    columns.sort(key=lambda letter: letter == column)
    depth = [letter for letter in right if letter not in result]

    def view(place: Place, term: str, letters: list[str]) -> SSAValue:
        strides = dict(zip(term, place.layout.strides, strict=True))
        steps = tuple(strides.get(letter, 0) for letter in letters)
        shape = tuple(map(sizes.__getitem__, letters))
        return place.seen_as(Layout(shape, steps, place.layout.offset)).view()

    outer = batch + rows + columns
    views = [view(lhs, left, outer + depth), view(rhs, right, outer + depth)]
    views += [view(place, result, outer) for place in others]
    counts = ContractAxes(*map(len, (batch, rows, columns, depth)))
    settings = {"packed": panel, "partials": op.partials.data, "factors": factors}
    scope.emit(tile.ContractOp, views, (), [body], axes=counts, **settings)
