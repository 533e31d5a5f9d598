"""Decides which ops share a kernel.

An elementwise op with one user goes wherever that user goes, so the unit of decision is a *tree*
of such ops. A tree joins the cluster that makes the last of its inputs, if each element that it
needs from that cluster is at the same point of the iteration space, or is the result of a reduction
over it. That one rule gives epilogues, softmax, the normalisations, their gradients and the
optimizer's update within the kernel of the weight's gradient.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace

from xdsl.ir import Block, Operation, SSAValue

from ...dialects import graph, pipeline
from ...dialects.attributes import info_of
from ...dialects.tensor import Tensor
from ...dialects.traversal import producers, slice_of, users
from ...support.assumptions import typical
from ...support.dtypes import Shape
from ...support.layout import Layout, NeedsCopy
from ..views import Rearrangement, presumed_layout, trace, vector_letter, viewed

MOST_MEMBERS = 128
"""Past this many ops, a kernel runs out of registers and compiles slowly."""
MANY = 1 << 14
"""Gathering fewer elements than this costs less than another kernel would."""

Product = graph.MatmulOp | pipeline.PackedMatmulOp | pipeline.WinogradOp


@dataclass(eq=False)
class Cluster:
    first: Operation
    """The kernel takes this op's place."""
    shape: Shape
    inner: Shape = ()
    """The axes that its reductions run over."""
    members: dict[Operation, Rearrangement] = field(default_factory=dict)
    """How each op's operands lie in the iteration space, or in what its reductions leave of it."""
    is_read: bool = False
    """Whether an op outside it has been seen to read it."""

    @property
    def outer_shape(self) -> Shape:
        return tuple(1 if axis in self.inner else size for axis, size in enumerate(self.shape))

    def placement(self, op: Operation) -> Rearrangement:
        """How a member's result lies."""
        if isinstance(op, graph.ReduceOp):
            return self.members[op]._replace(space=self.outer_shape)
        return self.members[op]

    def layout_of(self, value: SSAValue) -> tuple[Layout, Shape] | None:
        """For a view of a member, its layout within that member's space, and that space."""
        base, chain = trace(value)
        if not isinstance(op := base.owner, Operation) or op not in self.members:
            return None
        placement = self.placement(op)
        layout = placement.undo(Layout.dense(placement.space), info_of(base).shape)
        return viewed(layout, chain), placement.space

    def joined(self, tree: list[Operation], leaves: list[SSAValue]) -> Cluster | None:
        """This cluster with a tree added, if it fits."""
        root, shape = tree[-1], info_of(tree[-1].operands[-1]).shape
        size, reduces = math.prod(shape), isinstance(root, graph.ReduceOp)
        if size != math.prod(self.shape) and (reduces or size != math.prod(self.outer_shape)):
            return None
        if len(self.members) + len(tree) > MOST_MEMBERS or (
            reduces and isinstance(self.first, Product)
        ):
            return None
        space = self.shape if size == math.prod(self.shape) else self.outer_shape
        try:
            found = {leaf: self.layout_of(leaf) for leaf in leaves}
            own = [entry for entry in found.values() if entry]
            orders = (layout.order for layout, _ in own if not layout.repeats)
            move = Rearrangement(next(orders, tuple(range(len(shape)))), space)
            if any(move.apply(layout) != Layout.dense(its).broadcast(space) for layout, its in own):
                return None
            for leaf in (leaf for leaf, entry in found.items() if not entry):
                layout = move.apply(presumed_layout(leaf))
                if isinstance(trace(leaf)[0].owner, pipeline.Read) and self._crosses(layout):
                    return None
            inner = self.inner
            if reduces:
                kept = move.apply(Layout.dense(info_of(root.results[0]).shape).broadcast(shape))
                inner = tuple(a for a, n in enumerate(space) if n != 1 and not kept.strides[a])
        except NeedsCopy:
            return None
        if self.inner and inner != self.inner:
            return None
        return replace(self, inner=inner, members=self.members | dict.fromkeys(tree, move))

    def _crosses(self, layout: Layout) -> bool:
        """Whether a matmul's epilogue would have to gather all of an operand, such as a filter."""
        if (
            not isinstance(self.first, graph.MatmulOp)
            or layout.repeats
            or typical(layout.size) < MANY
        ):
            return False
        is_in_order = layout.strides[max(a for a, n in enumerate(layout.shape) if n != 1)] == 1
        return not (is_in_order or vector_letter(self.first.spec.data, layout))

    def absorbing(self, other: Cluster) -> Cluster | None:
        """This cluster with an earlier one that nothing has read yet."""
        inner = self.inner or other.inner
        if other.is_read or other.shape != self.shape or isinstance(other.first, Product):
            return None
        if (other.inner and other.inner != inner) or (inner and isinstance(self.first, Product)):
            return None
        return replace(self, inner=inner, members=other.members | self.members)


def _followers(block: Block) -> set[Operation]:
    """The ops that go wherever their one user does. A tree that grows too large is cut."""
    sizes: dict[Operation, int] = {}
    for op in block.ops:
        if isinstance(op, graph.Elementwise) and len(found := set(users(op.result))) == 1:
            user, size = found.pop(), 1 + sum(sizes.get(x, 0) for x in set(producers(op)))
            is_near = isinstance(user, graph.Elementwise | graph.ReduceOp) and user.parent is block
            if is_near and size < MOST_MEMBERS // 2:
                sizes[op] = size
    return set(sizes)


def find_clusters(block: Block) -> list[Cluster]:
    """The block's clusters, in the order in which they run."""
    position = {op: index for index, op in enumerate(block.ops)}
    home: dict[Operation, Cluster] = {}
    followers, fence = _followers(block), -1

    def sources(values: list[SSAValue]) -> list[Operation]:
        bases = (trace(value)[0].owner for value in values)
        return [op for op in bases if isinstance(op, Operation) and op in position and op.operands]

    def when(op: Operation) -> int:
        return position[home[op].first if op in home else op]

    def place(tree: list[Operation], leaves: list[SSAValue]) -> Cluster:
        inputs = sorted(sources(leaves), key=when)
        if inputs and inputs[-1] in home and when(inputs[-1]) > fence:
            latest = wider = home[inputs[-1]]
            for other in dict.fromkeys(
                home[op] for op in inputs if op in home and when(op) > fence
            ):
                wider = (other is not latest and wider.absorbing(other)) or wider
            for candidate in dict.fromkeys([wider, latest]):
                if cluster := candidate.joined(tree, leaves):
                    return cluster
        root, shape = tree[-1], info_of(tree[-1].operands[-1]).shape
        move = Rearrangement(tuple(range(len(shape))), shape)
        inner = root.axes.data if isinstance(root, graph.ReduceOp) else ()
        return Cluster(root, shape, inner, dict.fromkeys(tree, move))

    for op in block.ops:
        if isinstance(op, graph.View) or op in followers:
            continue
        leaves = list(op.operands)
        if isinstance(op, Product):
            shape = info_of(op.result).shape
            home[op] = Cluster(op, shape, (), {op: Rearrangement(tuple(range(len(shape))), shape)})
        elif isinstance(op, graph.Elementwise | graph.ReduceOp):
            tree = slice_of(op.results, lambda x, root=op: x is root or x in followers)
            used = (x for member in tree for x in member.operands if x.owner not in tree)
            leaves = [x for x in dict.fromkeys(used) if Tensor(x).splat is None]
            cluster = place(tree, leaves)
            home.update(dict.fromkeys(cluster.members, cluster))
        elif op.regions or isinstance(op, pipeline.CommitOp | graph.MeasureOp):
            fence = position[op]
        for source in sources(leaves):
            if source in home and home[source] is not home.get(op):
                home[source].is_read = True
    return sorted(set(home.values()), key=lambda cluster: position[cluster.first])
