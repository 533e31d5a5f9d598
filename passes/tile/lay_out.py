"""Gives every tensor a buffer and strides, and turns every op that is left into a kernel.

Views become strides. A result keeps the axis order of its inputs, so what a convolution leaves
channels-last stays so. A kernel writes straight into the store, concat or pad that its result goes
to, where that is safe, and a load is no copy unless the memory changes while it is still needed.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint

from ...dialects import graph, pipeline, scope, tile
from ...dialects.attributes import Literal, info_of
from ...dialects.memory import memory_type
from ...dialects.tensor import Tensor, constant
from ...dialects.traversal import ancestor_in, users
from ...support.dtypes import Shape, TensorInfo
from ...support.layout import Layout, NeedsCopy, inverse
from ..rewriting import erase, find, remove_dead_code
from . import buffers
from .buffers import Place, allocate
from .views import readers, viewed

_KEPT = (
    pipeline.Control
    | pipeline.External
    | pipeline.IndexOp
    | pipeline.CommitOp
    | pipeline.HostCallOp
)


@dataclass(frozen=True)
class LayOut(ModulePass):
    name = "lay-out"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        lowering = _Lowering(op)
        lowering.lower_block(op.body.block)
        for old in reversed(lowering.finished):
            erase(old)
        remove_dead_code(op)


class _Lowering:
    def __init__(self, module: ModuleOp) -> None:
        self.places: dict[SSAValue, Place] = {}
        self.position = {op: index for index, op in enumerate(module.walk())}
        self.finished: list[Operation] = []
        self.commits = find(module, pipeline.CommitOp)

    def lower_block(self, block: Block) -> None:
        for op in list(block.ops):
            with scope.before(op):
                if not isinstance(op, _KEPT):
                    self.finished.append(op)
                    self.lower(op)
                    continue
                if isinstance(op, pipeline.HostCallOp | pipeline.Conditional):
                    op.operands = [self.memory(x).buffer for x in op.operands]
            for region in op.regions:
                self.lower_block(region.block)

    def place(self, value: SSAValue) -> Place:
        """A constant gets its place where it is read."""
        if value in self.places:
            return self.places[value]
        op, info = value.owner, info_of(value)
        if isinstance(op, graph.IotaOp):
            return _constant(np.arange(info.size, dtype=info.dtype))
        assert isinstance(op, graph.ConstantOp), op
        return _constant(op.value.data.array(info.shape))

    def memory(self, memory: SSAValue, order: Shape | None = None) -> Place:
        """A local memory takes the axis order of the first value that is stored in it."""
        op, info = memory.owner, info_of(memory)
        assert isinstance(op, pipeline.Memory)
        if isinstance(op, pipeline.External):
            return Place(memory, Layout.dense(info.shape))
        if memory not in self.places:
            if any(isinstance(user, pipeline.HostCallOp) for user in users(memory)):
                order = None
            lead = info.rank - len(order or ())
            assert op.parent is not None
            with scope.at(InsertPoint.at_start(op.parent), like=op):
                axes = [*range(lead), *(lead + axis for axis in order or ())]
                self.places[memory] = allocate(info, axes, op.id.data)
        return self.places[memory]

    def lower(self, op: Operation) -> None:
        match op:
            case graph.View():
                self.lower_view(op)
            case graph.BarrierOp():
                self.places[op.result] = self.place(op.input)
            case pipeline.Read():
                self.lower_load(op)
            case pipeline.StoreOp():
                self.fill(op.value, self.slot(op, self.order_of(op.value)))
            case graph.CheckOp():
                scope.emit(tile.CheckOp, [self.place(op.condition).view()], message=op.message.data)
            case tile.FusedOp():
                self.lower_kernel(op)
            case graph.AttentionOp() | graph.AttentionGradientOp():
                self.lower_attention(op)
            case graph.ConcatOp() | graph.PadOp():
                self.lower_assembly(op)
            case graph.Primitive() if op.operands:
                self.lower_indexing(op)
            case _:
                assert isinstance(op, graph.ConstantOp | graph.IotaOp | pipeline.Memory), op.name

    def order_of(self, value: SSAValue) -> Shape:
        return self.place(value).layout.order

    def fill(self, value: SSAValue, destination: Place) -> None:
        if (x := Tensor(value)).constant is not None and x.splat is not None:
            element = constant(x.constant.flat[0])
            buffers.loop([destination], lambda y: y.write(element))
        else:
            buffers.copy(self.place(value), destination)

    def lower_view(self, op: graph.View) -> None:
        source = self.place(op.input)
        try:
            self.places[op.result] = source.seen_as(viewed(source.layout, [op]))
        except NeedsCopy:
            dense = self.places[op.result] = allocate(op.info)
            buffers.copy(source, dense.seen_as(dense.layout.reshape(source.shape)))

    def lower_load(self, op: pipeline.Read) -> None:
        place = self.memory(op.memory).indexed(op.indices)
        block = op.parent
        assert block is not None
        last = self.last_read(op.result, block)
        if any(self.position[op] < when <= last for when in self.writes(op.memory, block)):
            source, place = place, allocate(info_of(op.result), place.layout.order)
            buffers.copy(source, place)
        self.places[op.result] = place

    def lower_assembly(self, op: graph.ConcatOp | graph.PadOp) -> None:
        parts = op.inputs if isinstance(op, graph.ConcatOp) else [op.input]
        for number, part in enumerate(parts):
            self.fill(part, self.part_of(op, number, self.order_of(part)))
        if isinstance(op, graph.PadOp):
            for border in _borders(self.places[op.result], op):
                self.fill(op.fill, border)

    def lower_indexing(self, op: graph.Primitive) -> None:
        x, *others = (self.place(operand) for operand in op.operands)
        is_whole = x.shape == op.info.shape and not x.layout.repeats
        order = x.layout.order if is_whole or isinstance(op, graph.GatherOp) else None
        if isinstance(op, graph.OverlapAddOp):
            order = tuple(axis for axis in x.layout.order if axis < op.info.rank)
        result = self.result_place(op.result, order, op)
        match op:
            case graph.GatherOp():
                buffers.gather(x, others[0], result, op.axis.data)
            case graph.ScatterOp():
                self.fill(op.table, result)
                buffers.scatter(result, others[0], others[1], op.axis.data, op.combiner.data)
            case graph.CumulateOp():
                buffers.cumulate(x, result, op.axis.data, op.combiner.data)
            case graph.ArgsortOp():
                buffers.sort(x, result, op.axis.data, op.descending.data)
            case _:
                assert isinstance(op, graph.OverlapAddOp), op.name
                buffers.loop([result], lambda y: y.write(constant(0, y.dtype)))
                buffers.overlap_add(x, result, op)

    def lower_attention(self, op: graph.AttentionOp | graph.AttentionGradientOp) -> None:
        """Each result lies like its operand, with heads within positions if that is how they came."""
        inputs, backward = [self.place(x) for x in op.inputs], len(op.results) > 1
        inputs = [*inputs[1:], inputs[0]] if backward else inputs
        last = len(inputs[0].shape) - 1
        orders = ((*(a for a in x.layout.order if a != last), last) for x in inputs)
        results = [
            self.result_place(y, order, op) for y, order in zip(op.results, orders, strict=False)
        ]
        views, biased = [x.view() for x in inputs + results], len(inputs) > 3 + backward
        scope.emit(tile.AttentionOp, views, biased=biased, backward=backward, **op.settings)

    def lower_kernel(self, op: tile.FusedOp) -> None:
        shape, inputs = op.shape.data, [self.place(x) for x in op.inputs]
        order = None
        if not op.is_product:
            whole = [x for x in inputs if x.shape == shape and not x.layout.repeats]
            order = min(whole, key=buffers.is_external).layout.order if whole else None
        places = inputs + [self.result_place(y, order, op) for y in op.results]
        body = Region()
        op.body.move_blocks(body)
        if op.spec.data:
            _contract(op, places, body)
        elif op.side.data:
            scope.emit(tile.WinogradOp, [x.view() for x in places], (), [body], side=op.side.data)
        else:
            views = [place.broadcast(shape).view() for place in places]
            scope.emit(
                tile.LoopOp, views, (), [body], inner=op.inner.data, partials=op.partials.data
            )

    # Where results go

    def result_place(self, value: SSAValue, order: Shape | None, writer: Operation | None) -> Place:
        """Somewhere that the value is going anyway, or else a new buffer with this axis order.

        `writer` is the one op that writes it, or None if several do.
        """
        info = info_of(value)
        natural = Layout.dense(info.shape, order)
        for user, operand, chain in _destinations(value):
            try:
                arriving = viewed(natural, chain)
                if isinstance(user, pipeline.StoreOp):
                    place = self.slot(user, arriving.order)
                else:
                    place = self.part_of(user, operand, arriving.order)
                place = place.seen_as(_unviewed(place.layout, chain))
            except NeedsCopy:
                continue
            if isinstance(user, pipeline.StoreOp) and not self.can_store_early(
                value, user, place, writer
            ):
                continue
            innermost = natural.strides.index(1) if info.size > 1 else None
            # Writing out of order is slow, but no slower than the copy would be.
            is_last_use = isinstance(user, pipeline.StoreOp) and len(list(readers(value))) == 1
            if innermost is None or place.layout.strides[innermost] == 1 or is_last_use:
                self.places[value] = place
                return place
        self.places[value] = allocate(info, order)
        return self.places[value]

    def slot(self, op: pipeline.StoreOp, order: Shape) -> Place:
        return self.memory(op.memory, order).indexed(op.indices)

    def part_of(self, op: graph.ConcatOp | graph.PadOp, number: int, order: Shape) -> Place:
        """Where an operand lies in the result of a concat or pad."""
        whole = self.places.get(op.result) or self.result_place(op.result, order, None)
        shape = info_of(op.operands[number]).shape
        if isinstance(op, graph.PadOp):
            steps = tuple(gap + 1 for gap in op.between.data)
            return whole.seen_as(whole.layout.slice(op.before.data, steps, shape))
        axis = op.axis.data
        return whole.narrow(
            axis, sum(info_of(x).shape[axis] for x in op.inputs[:number]), shape[axis]
        )

    # Whether memories can be shared

    def times(self, ops: Iterator[Operation], block: Block) -> list[int]:
        """When ops run, as far as they are within a block."""
        outer = (ancestor_in(block, op) for op in ops)
        return [self.position[op] for op in outer if op in self.position]

    def last_read(self, value: SSAValue, block: Block) -> int:
        return max(self.times(readers(value), block), default=-1)

    def writes(self, memory: SSAValue, block: Block) -> list[int]:
        writers = pipeline.StoreOp | pipeline.HostCallOp
        return self.times((op for op in users(memory) if isinstance(op, writers)), block)

    def can_store_early(
        self, value: SSAValue, store: pipeline.StoreOp, place: Place, writer: Operation | None
    ) -> bool:
        """Whether a value can be written to the memory now, and not when the store comes."""
        block, current = store.parent, scope.current().builder.insertion_point.insert_before
        assert block is not None and current is not None
        now, then = self.position[current], self.position[store]
        others = self.times((op for op in users(store.memory) if op is not store), block)
        last = max(then, self.last_read(value, block))
        if any(now <= when < then for when in others):
            return False
        if any(then < when <= last for when in self.writes(store.memory, block)):
            return False
        if any(self.position.get(x.owner, -1) > now for x in store.indices):  # pyright: ignore
            return False
        is_lasting = isinstance(store.memory.owner, pipeline.VariableOp)
        if is_lasting and any(now < self.position[commit] < then for commit in self.commits):
            return False
        for load in users(store.memory):
            if isinstance(load, pipeline.Read) and self.aliases(load, place):
                read_until = self.last_read(load.result, block)
                if read_until > now or (read_until == now and not self.in_step(writer, place)):
                    return False
        return True

    def aliases(self, load: pipeline.Read, place: Place) -> bool:
        return load.result in self.places and self.places[load.result].buffer is place.buffer

    def in_step(self, writer: Operation | None, place: Place) -> bool:
        """Whether a kernel reads each element of a buffer only just before it writes it."""
        if not isinstance(writer, tile.FusedOp) or writer.inner.data:
            return False
        factors = 2 if writer.is_product else 0
        same = [
            (i, x) for i, x in enumerate(map(self.place, writer.inputs)) if x.buffer is place.buffer
        ]
        return all(i >= factors and x == place for i, x in same)


def _constant(array: np.ndarray) -> Place:
    literal = Literal.of(array)
    shape = array.shape if literal.elements.size > 1 else ()
    type = memory_type(TensorInfo(array.dtype, shape))
    buffer = scope.emit(tile.ConstantOp, (), [type], value=literal).result
    return Place(buffer, Layout.dense(shape).broadcast(array.shape))


Destination = tuple[pipeline.StoreOp | graph.ConcatOp | graph.PadOp, int, list[graph.View]]


def _destinations(value: SSAValue, chain: tuple[graph.View, ...] = ()) -> Iterator[Destination]:
    """The ops that would copy a value somewhere, each with the operand and the views on the way."""
    for use in value.uses:
        user = use.operation
        if user.parent is not value.owner.parent:
            continue
        if isinstance(user, graph.ReshapeOp | graph.TransposeOp):
            yield from _destinations(user.result, (*chain, user))
        elif isinstance(user, graph.ConcatOp) or (
            isinstance(user, pipeline.StoreOp | graph.PadOp) and use.index == 0
        ):
            yield user, use.index, list(chain)


def _unviewed(layout: Layout, chain: list[graph.View]) -> Layout:
    for op in reversed(chain):
        if isinstance(op, graph.TransposeOp):
            layout = layout.transpose(inverse(op.perm.data))
        else:
            layout = layout.reshape(info_of(op.input).shape)
    return layout


def _borders(whole: Place, op: graph.PadOp) -> Iterator[Place]:
    """The parts of a pad's result that hold the fill."""
    for axis, size in enumerate(info_of(op.input).shape):
        before, after, gap = op.before.data[axis], op.after.data[axis], op.between.data[axis]
        yield whole.narrow(axis, 0, before)
        yield whole.narrow(axis, whole.shape[axis] - after, after)
        shape, strides, offset = whole.layout
        offset += before * strides[axis]
        spaced = graph.with_size(strides, axis, strides[axis] * (gap + 1))
        gaps = (*graph.with_size(shape, axis, size - 1), gap)
        yield whole.seen_as(Layout.of(gaps, (*spaced, strides[axis]), offset + strides[axis]))
        whole = whole.seen_as(Layout.of(graph.with_size(shape, axis, size), spaced, offset))


def _contract(op: tile.FusedOp, places: list[Place], body: Region) -> None:
    """Order the axes as batch, rows, columns and depth, with the columns in the right operand."""
    (left, right, result), (lhs, rhs, *others) = graph.terms(op.spec.data), places
    column = graph.column_letter(op.spec.data, op.shape.data)
    sizes = dict(zip(result + left, op.shape.data + lhs.shape, strict=True))
    panel = rhs.shape[-1] if op.packed.data else 0
    if panel:
        position = sum(letter in result for letter in right) - 1
        strides = list(rhs.layout.strides[:-1])
        del strides[position]
        rhs = rhs.seen_as(Layout(tuple(map(sizes.__getitem__, right)), (*strides, 0)))
    elif column not in right:
        left, right, lhs, rhs = right, left, rhs, lhs
    sizes.update(zip(right, rhs.shape, strict=True))
    batch, rows, columns = (
        [c for c in result if (c in left, c in right) == sides]
        for sides in ((True, True), (True, False), (False, True))
    )
    depth = [letter for letter in right if letter not in result]

    def view(place: Place, term: str, letters: list[str]) -> SSAValue:
        strides = dict(zip(term, place.layout.strides, strict=True))
        steps = tuple(strides.get(letter, 0) for letter in letters)
        shape = tuple(map(sizes.__getitem__, letters))
        return place.seen_as(Layout(shape, steps, place.layout.offset)).view()

    outer = batch + rows + columns
    views = [view(lhs, left, outer + depth), view(rhs, right, outer + depth)]
    views += [view(place, result, outer) for place in others]
    counts = [len(group) for group in (batch, rows, columns, depth)]
    scope.emit(
        tile.ContractOp, views, (), [body], axes=counts, packed=panel, partials=op.partials.data
    )
