"""Gives every tensor a buffer and strides, and turns every op that is left into a kernel.

Views become strides. A result keeps the axis order of its inputs, so what a convolution leaves
channels-last stays so. A kernel writes straight into the store, concat or pad that its result goes
to, where that is safe, and a load is no copy unless the memory changes while it is still needed.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.rewriter import InsertPoint

from ...dialects import graph, pipeline, scope, tile
from ...dialects.attributes import info_of
from ...dialects.tensor import Tensor, constant
from ...dialects.traversal import users
from ...support.assumptions import magnitude, typical
from ...support.dtypes import Shape
from ...support.layout import Layout, NeedsCopy, inverse
from ..contracts import FUSED, LAID_OUT, Pass
from ..rewriting import erase, find, remove_dead_code, sort_uses
from ..views import readers, trace, uses_through, viewed
from . import buffers
from .buffers import Place, allocate
from .hazards import Timeline

DEEPEST_NESTING = 16
"""How many concats or pads around each other may share one buffer."""
FEW_REPEATS = 4
"""An input that is repeated no more often is large enough for its order to matter."""
_REARRANGING = graph.ReshapeOp | graph.TransposeOp
_PLACED_AT_USE = graph.ConstantOp | graph.IotaOp | graph.SizesOp | pipeline.Memory
_KEPT = (
    pipeline.Control
    | pipeline.External
    | pipeline.IndexOp
    | pipeline.PrepareLikeOp
    | pipeline.CommitOp
    | pipeline.HostCallOp
)


class LayOut(Pass):
    name = "lay-out"
    accepts, leaves = FUSED, LAID_OUT

    def rewrite(self, op: ModuleOp) -> None:
        sort_uses(op)
        lowering = _Lowering(op)
        lowering.lower_block(op.body.block)
        for old in reversed(lowering.finished):
            erase(old)
        remove_dead_code(op)


class _Lowering:
    def __init__(self, module: ModuleOp) -> None:
        self.places: dict[SSAValue, Place] = {}
        self.starts: dict[graph.ConcatOp, list[int]] = {}
        self.timeline = Timeline(module)
        self.finished: list[Operation] = []
        self.current: Operation = module
        self.kept: dict[Operation, int] = {}
        """For a concat that is an anchor which extends a stream, the rows that need no copy."""
        for store in find(module, pipeline.StoreOp):
            anchor, concat = store.memory.owner, store.value.owner
            if isinstance(anchor, pipeline.AnchorOp) and anchor.extends.data:
                assert isinstance(concat, graph.ConcatOp)
                self.places[store.value], self.kept[concat] = (
                    self.memory(store.memory),
                    anchor.kept.data,
                )

    def lower_block(self, block: Block) -> None:
        for op in list(block.ops):
            with scope.before(op):
                if not isinstance(op, _KEPT):
                    self.current = op
                    self.finished.append(op)
                    self.lower(op)
                    continue
                if isinstance(op, pipeline.HostCallOp | pipeline.Conditional):
                    op.operands = [self.memory(x).buffer for x in op.operands]
            for region in op.regions:
                self.lower_block(region.block)

    def place(self, value: SSAValue) -> Place:
        """Where a value is. A constant gets a buffer here, at its use."""
        if value in self.places:
            return self.places[value]
        op, info = value.owner, info_of(value)
        if isinstance(op, graph.IotaOp):
            return buffers.constant(np.arange(info.size, dtype=info.dtype))
        if isinstance(op, graph.SizesOp):
            return buffers.sizes(op)
        assert isinstance(op, graph.ConstantOp), op
        return buffers.constant(op.value.data.array(info.shape))

    def memory(self, memory: SSAValue, order: Shape | None = None) -> Place:
        """A local memory takes the axis order of the first value that is stored in it."""
        op, info = memory.owner, info_of(memory)
        assert isinstance(op, pipeline.Memory)
        if isinstance(op, pipeline.AnchorOp) and op.extends.data:
            roomy = Layout.dense(graph.with_size(info.shape, op.axis.data, op.room.data))
            return Place(memory, roomy._replace(shape=info.shape))
        if isinstance(op, pipeline.External):
            return Place(memory, Layout.dense(info.shape))
        if memory not in self.places:
            is_shown = any(isinstance(user, pipeline.HostCallOp) for user in users(memory))
            if is_shown or (isinstance(op, pipeline.LocalOp) and op.row_major.data):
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
            case graph.WordsOp():
                self.lower_words(op)
            case pipeline.Read():
                self.lower_load(op)
            case pipeline.StoreOp():
                self.fill(op.value, self.slot(op, self.order_of(op.value)))
            case graph.CheckOp():
                scope.emit(tile.CheckOp, [self.place(op.condition).view()], message=op.message.data)
            case graph.MeasureOp():
                self.fill(op.input, values := allocate(info_of(op.input)))
                scope.emit(tile.MeasureOp, [values.buffer], **op.settings)
            case graph.IotaOp() if not op.is_static:
                self.places[op.result] = allocate(op.info)
                buffers.iota(self.places[op.result])
            case tile.FusedOp():
                self.lower_kernel(op)
            case graph.AttentionOp() | graph.AttentionGradientOp():
                self.lower_attention(op)
            case pipeline.WinogradGradientOp():
                self.places[op.result] = allocate(info_of(op.result))
                views = [self.place(x).view() for x in (*op.operands, op.result)]
                scope.emit(tile.WinogradGradientOp, views, side=op.side.data)
            case graph.ConcatOp() | graph.PadOp():
                self.lower_assembly(op)
            case graph.Primitive() if op.operands:
                self.lower_indexing(op)
            case _:
                assert isinstance(op, _PLACED_AT_USE), op.name

    def order_of(self, value: SSAValue) -> Shape:
        return self.place(value).layout.order

    def fill(self, value: SSAValue, destination: Place) -> None:
        if (element := Tensor(value).element) is not None:
            buffers.loop([destination], lambda y: y.write(element))
        else:
            buffers.copy(self.place(value), destination)

    def lower_view(self, op: graph.View) -> None:
        source = self.place(op.input)
        try:
            self.places[op.result] = source.seen_as(viewed(source.layout, [op]))
        except NeedsCopy:
            dense = self.places[op.result] = allocate(op.info)
            buffers.copy(source, dense.seen_as(Layout.dense(source.shape)))

    def lower_words(self, op: graph.WordsOp) -> None:
        source = self.place(op.input)
        if words := source.in_words(op.axis.data, op.info.dtype):
            self.places[op.result] = words
        else:
            words = self.result_place(op.result, source.layout.order)
            buffers.join_words(source, words, op.axis.data, op.count.data)

    def lower_load(self, op: pipeline.Read) -> None:
        place = self.memory(op.memory).indexed(op.indices)
        if self.timeline.must_copy(op):
            source, place = place, allocate(info_of(op.result), place.layout.order)
            buffers.copy(source, place)
        self.places[op.result] = place

    def lower_assembly(self, op: graph.ConcatOp | graph.PadOp) -> None:
        parts = op.inputs if isinstance(op, graph.ConcatOp) else [op.input]
        for number, part in enumerate(parts):
            place = self.part_of(op, number, self.order_of(part))
            if isinstance(op, graph.ConcatOp) and op in self.kept and not number:
                rest = op.axis.data, self.kept[op], place.shape[op.axis.data] - self.kept[op]
                buffers.copy(self.place(part).narrow(*rest), place.narrow(*rest))
            else:
                self.fill(part, place)
        if isinstance(op, graph.PadOp):
            for border in buffers.borders(self.places[op.result], op):
                self.fill(op.fill, border)

    def lower_indexing(self, op: graph.Primitive) -> None:
        x, *others = (self.place(operand) for operand in op.operands)
        is_whole = x.shape == op.info.shape and not x.layout.repeats
        order = x.layout.order if is_whole or isinstance(op, graph.GatherOp) else None
        if isinstance(op, graph.ScatterOp) and not is_whole:
            order = _leading_order(others[1:], others[1].shape)
        if isinstance(op, graph.OverlapAddOp):
            order = tuple(axis for axis in x.layout.order if axis < op.info.rank)
        result = self.result_place(op.result, order)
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
        """Each result lies like its operand: with heads within positions, if they came so."""
        inputs, backward = [self.place(x) for x in op.inputs], len(op.results) > 1
        inputs = [*inputs[1:], inputs[0]] if backward else inputs
        last = len(inputs[0].shape) - 1
        orders = ((*(a for a in x.layout.order if a != last), last) for x in inputs)
        results = [
            self.result_place(y, order) for y, order in zip(op.results, orders, strict=False)
        ]
        views, biased = [x.view() for x in inputs + results], len(inputs) > 3 + backward
        scope.emit(tile.AttentionOp, views, biased=biased, backward=backward, **op.settings)

    def lower_kernel(self, op: tile.FusedOp) -> None:
        shape, inputs = op.shape.data, [self.place(x) for x in op.inputs]
        order = None
        if not op.is_product:
            whole = [x for x in inputs if x.shape == shape and not x.layout.repeats]
            made = [x for x in whole if isinstance(x.buffer.owner, tile.AllocOp)]
            order = (made or whole)[0].layout.order if whole else _leading_order(inputs, shape)
            inputs = [buffers.in_order(x, order) if order else x for x in inputs]
        places = inputs + [self.result_place(y, order) for y in op.results]
        body = Region()
        op.body.move_blocks(body)
        if op.spec.data:
            buffers.contract(op, places, body)
        elif op.side.data:
            scope.emit(tile.WinogradOp, [x.view() for x in places], (), [body], side=op.side.data)
        else:
            views = [place.broadcast(shape).view() for place in places]
            scope.emit(
                tile.LoopOp, views, (), [body], inner=op.inner.data, partials=op.partials.data
            )

    # Where results go

    def result_place(self, value: SSAValue, order: Shape | None, nesting: int = 0) -> Place:
        """Its place in the store, concat or pad that uses it, or a new buffer with this order."""
        info = info_of(value)
        natural = Layout.dense(info.shape, order)
        for user, operand, chain in _destinations(value) if nesting < DEEPEST_NESTING else ():
            if self.timeline.measures_between(self.current, user):
                continue  # Its place is not known yet.
            try:
                arriving = viewed(natural, chain).order
                is_store = isinstance(user, pipeline.StoreOp)
                place = (
                    self.slot(user, arriving)
                    if is_store
                    else self.part_of(user, operand, arriving, nesting)
                )
                place = place.seen_as(_unviewed(place.layout, chain))
            except NeedsCopy:
                continue
            if is_store:
                in_step = value.owner is self.current and self.reads_in_step(place)
                if not self.timeline.can_store_early(value, user, self.current, in_step):
                    continue
            is_in_order = info.size == 1 or place.layout.strides[natural.strides.index(1)] == 1
            # Writing out of order is slow, but no slower than the copy would be.
            if is_in_order or (is_store and len(list(readers(value))) == 1):
                self.places[value] = place
                return place
        self.places[value] = allocate(info, order)
        return self.places[value]

    def slot(self, op: pipeline.StoreOp, order: Shape) -> Place:
        return self.memory(op.memory, order).indexed(op.indices)

    def part_of(
        self, op: graph.ConcatOp | graph.PadOp, number: int, order: Shape, nesting: int = 0
    ) -> Place:
        """Where an operand lies in the result of a concat or pad."""
        whole = self.places.get(op.result) or self.result_place(
            op.result, _wanted_order(op.result) or order, nesting + 1
        )
        shape = info_of(op.operands[number]).shape
        if isinstance(op, graph.PadOp):
            steps = tuple(gap + 1 for gap in op.between.data)
            return whole.seen_as(whole.layout.slice(op.before.data, steps, shape))
        axis = op.axis.data
        if op not in self.starts:
            self.starts[op] = [0, *accumulate(info_of(x).shape[axis] for x in op.inputs)]
        return whole.narrow(axis, self.starts[op][number], shape[axis])

    def reads_in_step(self, place: Place) -> bool:
        """Whether the current op reads each element of a buffer only just before it writes it."""
        op = self.current
        if not isinstance(op, tile.FusedOp) or op.inner.data:
            return False
        inputs = enumerate(map(self.place, op.inputs))
        factors = 2 if op.is_product else 0
        return all(i >= factors and x == place for i, x in inputs if x.buffer is place.buffer)


def _leading_order(inputs: list[Place], shape: Shape) -> Shape | None:
    """That of an input which is repeated only a few times. A repeat lies just outside the
    next axis, so that the two can be merged."""
    for _, strides, _ in (x.layout for x in inputs if x.shape == shape):
        repeats = math.prod(n for n, stride in zip(shape, strides, strict=True) if not stride)
        if typical(repeats) <= FEW_REPEATS:
            onward = (map(magnitude, strides[axis:]) for axis in range(len(shape)))
            keys = [-next(filter(None, steps), math.inf) for steps in onward]
            return tuple(sorted(range(len(shape)), key=keys.__getitem__))
    return None


Destination = tuple[pipeline.StoreOp | graph.ConcatOp | graph.PadOp, int, list[graph.View]]


def _rearranged_uses(value: SSAValue) -> Iterator[tuple[Operation, int, list[graph.View]]]:
    """Each user beyond any reshapes and transposes, its operand's number, and those views."""
    for use in uses_through(value, _REARRANGING):
        if not isinstance(user := use.operation, _REARRANGING):
            yield user, use.index, trace(user.operands[use.index])[1]


def _destinations(value: SSAValue) -> Iterator[Destination]:
    """The ops of its own block that would copy a value somewhere."""
    for user, operand, chain in _rearranged_uses(value):
        if user.parent is not value.owner.parent:
            continue
        if isinstance(user, graph.ConcatOp) or (
            isinstance(user, pipeline.StoreOp | graph.PadOp) and operand == 0
        ):
            yield user, operand, chain


def _wanted_order(value: SSAValue) -> Shape | None:
    """Winograd's transforms run vectors across channels, so they want those innermost."""
    for user, operand, chain in _rearranged_uses(value):
        if isinstance(user, pipeline.WinogradGradientOp) or (
            isinstance(user, tile.FusedOp) and user.side.data and operand == 0
        ):
            with suppress(NeedsCopy):
                return _unviewed(Layout.dense(info_of(user.operands[operand]).shape), chain).order
    return None


def _unviewed(layout: Layout, chain: list[graph.View]) -> Layout:
    for op in reversed(chain):
        if isinstance(op, graph.TransposeOp):
            layout = layout.transpose(inverse(op.perm.data))
        else:
            layout = layout.reshape(info_of(op.input).shape)
    return layout
