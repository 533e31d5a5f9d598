"""Replaces each cluster of ops by one `tile.fused` kernel with a scalar body."""

from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.rewriter import InsertPoint

from ...dialects import graph, pipeline, scope, tile
from ...dialects.attributes import info_of, tensor_type
from ...dialects.tensor import Tensor, apply
from ...dialects.traversal import producers, users, walk
from ...support.assumptions import typical
from ...support.dtypes import DType, TensorInfo
from ...support.layout import NeedsCopy
from ..contracts import FUSED, HOST_CONTROL, Pass
from ..graph.simplify import fold_constants, merge_reshapes, merge_transposes
from ..rewriting import apply_patterns, move, producer, rewrites, sort_uses, tensors, tidy
from ..views import presumed_layout, readers, rebuilt, trace, uses_through, viewed
from .clusters import Cluster, Product, find_clusters
from .hazards import Timeline

MOST_HOISTED = 4096
"""An op on at most this many elements moves up, so that it does not prevent a later fusion."""


@rewrites(graph.View)
def compute_after_view(op: graph.View) -> Tensor | None:
    """view(f(a, b)) = f(view(a), view(b)), where that puts f next to the op that uses it"""
    inner, end = producer(op.input, graph.Elementwise), op
    if not inner or not op.input.has_one_use() or inner.parent is not op.parent:
        return None
    chain: list[graph.View] = []
    while isinstance(end, graph.ReshapeOp | graph.TransposeOp):
        chain.append(end)
        end = end.result.get_user_of_unique_use()
    if not chain or not isinstance(end, graph.Elementwise | graph.ReduceOp):
        return None
    try:
        for x in inner.inputs:
            viewed(presumed_layout(x), chain)
    except NeedsCopy:
        return None
    operands = (apply(type(op), x, **op.settings) for x in tensors(inner.inputs))
    with scope.changed(location=inner.location):
        return apply(type(inner), *operands, **inner.settings)


def _hoist(block: Block) -> None:
    """Move loads, views and small computations up to the last thing that they depend on."""
    level: dict[Operation, float] = {}
    written: dict[SSAValue, int] = {}
    fence, commit, measure = -1, -1, -2
    for index, op in enumerate(block.ops):
        ready = max((level.get(source, -1) for source in producers(op)), default=-1)
        is_free = isinstance(op, graph.View | pipeline.IndexOp)
        if op.results and not op.operands and not op.regions:
            level[op] = measure
            continue
        elif is_free or (
            isinstance(op, graph.Elementwise) and typical(op.info.size) <= MOST_HOISTED
        ):
            level[op] = ready
        elif isinstance(op, pipeline.Read):
            level[op] = max(ready, fence, written.get(op.memory, -1))
        else:
            level[op] = index
        if isinstance(op, pipeline.StoreOp):
            written[op.memory] = index
        elif op.regions or isinstance(op, pipeline.HostCallOp):
            fence = index
        # What feeds a variable stays behind the commit point, where it can be written in place.
        if isinstance(op, graph.Elementwise) and _updates(op):
            level[op] = index
        # A failure that lets the update finish must not come before one that stops it.
        if isinstance(op, pipeline.CommitOp):
            commit = index
        elif isinstance(op, graph.ExpectOp):
            level[op] = max(level[op], commit)
        # No size can be used before it is measured.
        if isinstance(op, graph.MeasureOp):
            measure = index
        else:
            level[op] = max(level[op], measure + 0.5)
    for op in sorted(block.ops, key=level.__getitem__):
        op.detach()
        block.add_op(op)


def _updates(op: graph.Elementwise) -> bool:
    stores = (user for user in users(op.result) if isinstance(user, pipeline.StoreOp))
    return any(isinstance(store.memory.owner, pipeline.VariableOp) for store in stores)


def _escapes(value: SSAValue, cluster: Cluster) -> bool:
    return any(user not in cluster.members for user in readers(value, graph.View))


def _outline(cluster: Cluster, timeline: Timeline) -> None:
    first, body = cluster.first, Block()
    outputs = [op for op in cluster.members if _escapes(op.results[0], cluster)]
    inputs: list[SSAValue] = list(first.operands) if isinstance(first, Product) else []
    scalars: dict[object, SSAValue] = {}

    def emit(kind: type, operands: list[SSAValue], dtype: DType, **settings: object) -> SSAValue:
        op = kind.make(operands, [tensor_type(TensorInfo(dtype, ()))], **settings)
        body.add_op(op)
        return op.results[0]

    def scalar(value: SSAValue, user: Operation) -> SSAValue:
        if (base := trace(value)[0]).owner in cluster.members:
            return scalars[base]
        x, way = Tensor(value), cluster.members[user]
        if (element := x.element) is not None:
            with scope.at(InsertPoint.at_end(body)):
                return element.value
        if (value, way) not in scalars:
            inputs.append(way.apply(rebuilt(*trace(value))).value)
            scalars[value, way] = emit(tile.ReadOp, [], x.dtype, operand=len(inputs) - 1)
        return scalars[value, way]

    with scope.before(first):
        for op in cluster.members:
            dtype = info_of(op.results[0]).dtype
            if isinstance(op, Product):
                result = emit(tile.ProductOp, [], dtype)
            elif isinstance(op, graph.ReduceOp):
                result = emit(
                    tile.ReduceOp, [scalar(op.input, op)], dtype, combiner=op.combiner.data
                )
            else:
                assert isinstance(op, graph.Elementwise)
                result = emit(type(op), [scalar(x, op) for x in op.inputs], dtype, **op.settings)
            scalars[op.results[0]] = result
        for number, op in enumerate(outputs, len(inputs)):
            body.add_op(tile.WriteOp.make([scalars[op.results[0]]], operand=number))
        infos = (
            TensorInfo(info_of(op.results[0]).dtype, cluster.placement(op).space) for op in outputs
        )
        kernel = scope.emit(
            tile.FusedOp,
            inputs,
            [tensor_type(info) for info in infos],
            [Region(body)],
            shape=cluster.shape,
            inner=cluster.inner,
        )
        kernel.attributes.clear()
        for op in cluster.members:
            if isinstance(partials := op.get_attr_or_prop("partials"), StringAttr):
                kernel.partials, kernel.location = partials, op.location
        if isinstance(first, pipeline.WinogradOp):
            kernel.set(side=first.side.data)
        elif isinstance(first, graph.MatmulOp | pipeline.PackedMatmulOp):
            is_packed = isinstance(first, pipeline.PackedMatmulOp)
            kernel.set(spec=first.spec.data, packed=is_packed, factors=first.factors.data)
        for op, result in zip(outputs, kernel.results, strict=True):
            old = op.results[0]
            new = cluster.placement(op).undo(Tensor(result), info_of(old).shape).value
            _bring_views(old, first, timeline)
            old.replace_all_uses_with(new)


def _bring_views(value: SSAValue, here: Operation, timeline: Timeline) -> None:
    """Move a value's views here: the kernel that makes it may come after where they were.

    One that follows a later measure stays, as it may become a copy of a size that is found there.
    """
    for use in list(uses_through(value, graph.View)):
        view = use.operation
        if isinstance(view, graph.View) and not timeline.measures_between(here, view):
            move(view)


class Fuse(Pass):
    name = "fuse"
    accepts, leaves = HOST_CONTROL, FUSED

    def rewrite(self, op: ModuleOp) -> None:
        apply_patterns(op, [compute_after_view, fold_constants, merge_reshapes, merge_transposes])
        sort_uses(op)
        timeline = Timeline(op)
        for block in [region.block for inner in walk(op) for region in inner.regions]:
            _hoist(block)
            for cluster in find_clusters(block):
                _outline(cluster, timeline)
        tidy(op)
