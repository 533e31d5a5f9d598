"""The pipeline dialect: one step as a program of memories, loops and groups of tiles.

Graph ops sit in its regions and meet the memories through loads and stores. A load gives the value
that the memory holds at that point, whatever is stored later. The control ops and the memories that
the runtime provides stay in the IR at the tile level, as the host program.
"""

from collections.abc import Sequence

from xdsl.dialects.builtin import IndexType, IntAttr, MemRefType, StringAttr, TensorType
from xdsl.ir import Block, Dialect, SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
    var_region_def,
)
from xdsl.traits import MemoryReadEffect, NoTerminator, Pure

from ..support.dims import lone_factor
from ..support.dtypes import BOOL, FLOAT32, Shape, TensorInfo
from ..support.layout import ceil_div, round_up
from ..support.winograd import POINTS, TAPS
from . import graph
from .attributes import FactorsAttr, Flag, Ints, Size, info_of
from .graph.base import require_axes
from .syntax import (
    NO,
    NO_FACTORS,
    NO_INTS,
    NO_SIZE,
    NO_TEXT,
    ZERO,
    Op,
    ops_among,
    require,
    require_at_least,
    require_no_arguments,
    require_top_level,
)

ONE = IntAttr(1)

# Memories


class Memory(Op):
    id = prop_def(StringAttr, default_value=NO_TEXT)
    result = result_def(MemRefType)

    def verify_(self) -> None:
        info_of(self.result)  # Rejects a type that no array can have.


class External(Memory):
    """A memory that the runtime provides, in row-major order."""

    def verify_(self) -> None:
        require(self.id.data, f"the {info_of(self.result)} memory needs an id")


@irdl_op_definition
class StreamOp(External):
    """A fed array. Batches, micro-batches and replicas each add a leading axis, if several."""

    name = "pipeline.stream"


@irdl_op_definition
class AnchorOp(External):
    """A returned array.

    One that `extends` a stream begins with that stream's rows along `axis`. It lies in memory with
    `room` for so many rows, of which the first `kept` are there before the call.
    """

    name = "pipeline.anchor"
    extends = prop_def(StringAttr, default_value=NO_TEXT)
    axis = prop_def(IntAttr, default_value=ZERO)
    room = prop_def(Size, default_value=NO_SIZE)
    kept = prop_def(Size, default_value=NO_SIZE)

    def verify_(self) -> None:
        super().verify_()
        if self.extends.data:
            require_axes(info_of(self.result), (self.axis.data,))
            is_named = lone_factor(self.room.data) and lone_factor(self.kept.data)
            require(is_named, "room and kept are symbols, to which the runtime gives values")


@irdl_op_definition
class VariableOp(External):
    """A weight or optimizer state, which outlives the call."""

    name = "pipeline.variable"


@irdl_op_definition
class ScalarOp(External):
    name = "pipeline.scalar"


@irdl_op_definition
class DerivedOp(External):
    """A function of weights that the step does not change. Its id is a hash of that function."""

    name = "pipeline.derived"


@irdl_op_definition
class LocalOp(Memory):
    """Working memory, such as an accumulator or what a loop carries."""

    name = "pipeline.local"
    row_major = prop_def(Flag, default_value=NO)
    """If not, it takes the axis order of the first value that is stored in it."""


@irdl_op_definition
class StashOp(Memory):
    """A ring with one slot for each micro-batch that is between two stages."""

    name = "pipeline.stash"

    def verify_(self) -> None:
        require(info_of(self.result).shape[:1] > (0,), "the first axis needs at least one slot")


def element(memory: SSAValue, indices: int) -> TensorInfo:
    """What is left of a memory once its leading axes are indexed."""
    dtype, shape = info_of(memory)
    require(indices <= len(shape), "there are more indices than axes")
    return TensorInfo(dtype, shape[indices:])


def _require_made_by(kind: type[Memory], *memories: SSAValue) -> None:
    require(all(isinstance(x.owner, kind) for x in memories), f"expected a {kind.name}")


class Read(Op):
    memory = operand_def(MemRefType)
    indices = var_operand_def(IndexType)
    result = result_def(TensorType)
    traits = traits_def(MemoryReadEffect())

    def verify_(self) -> None:
        held = element(self.memory, len(self.indices))
        require(info_of(self.result) == held, f"the memory holds {held}")
        is_stash = isinstance(self.memory.owner, StashOp)
        require(is_stash == isinstance(self, RestoreOp), "restore reads stashes, and load the rest")


@irdl_op_definition
class LoadOp(Read):
    name = "pipeline.load"


@irdl_op_definition
class RestoreOp(Read):
    """A load from a stash."""

    name = "pipeline.restore"


@irdl_op_definition
class StoreOp(Op):
    name = "pipeline.store"
    value = operand_def(TensorType)
    memory = operand_def(MemRefType)
    indices = var_operand_def(IndexType)

    def verify_(self) -> None:
        held = element(self.memory, len(self.indices))
        require(info_of(self.value) == held, f"the memory holds {held}")
        require(not isinstance(self.memory.owner, StreamOp | ScalarOp), "the memory is read-only")


# Indices


@irdl_op_definition
class IndexOp(Op):
    """`(the sum of operands times scales + offset) // divisor % modulus`. 0 is no modulus."""

    name = "pipeline.index"
    inputs = var_operand_def(IndexType)
    scales = prop_def(Ints, default_value=NO_INTS)
    offset = prop_def(Size, default_value=NO_SIZE)
    divisor = prop_def(IntAttr, default_value=ONE)
    modulus = prop_def(IntAttr, default_value=ZERO)
    result = result_def(IndexType)
    traits = traits_def(Pure())

    def verify_(self) -> None:
        require(len(self.scales.data) == len(self.inputs), "one scale is needed per operand")
        require_at_least(1, self, "divisor")
        require_at_least(0, self, "modulus")


@irdl_op_definition
class ReplicaOp(Op):
    """Which replica this is. The `replicate` pass puts all that depends on it in a fork."""

    name = "pipeline.replica"
    count = prop_def(IntAttr)
    result = result_def(IndexType)
    traits = traits_def(Pure())

    def verify_(self) -> None:
        require_at_least(1, self, "count")


# Control


class Control(Op):
    traits = traits_def(NoTerminator())

    def verify_(self) -> None:
        require_no_arguments(self)


class Counted(Control):
    """Has a body that takes an index."""

    body = region_def("single_block")

    def verify_(self) -> None:
        require(self.body.block.arg_types == (IndexType(),), "the body takes one index")


@irdl_op_definition
class RepeatOp(Counted):
    name = "pipeline.repeat"
    over = prop_def(StringAttr)
    count = prop_def(Size)

    @property
    def trips(self) -> int:
        return self.count.data

    def verify_(self) -> None:
        super().verify_()
        require_at_least(0, self, "count")
        loops = "batches", "micro-batches", "steps"
        require(self.over.data in loops, f"over must be one of {loops}")


@irdl_op_definition
class CyclesOp(Counted):
    """The loop of a pipeline: cycles in which it fills, has all stages busy, and flushes."""

    name = "pipeline.cycles"
    fill = prop_def(IntAttr)
    main = prop_def(IntAttr)
    flush = prop_def(IntAttr)

    @property
    def trips(self) -> int:
        return self.fill.data + self.main.data + self.flush.data

    def verify_(self) -> None:
        super().verify_()
        require_at_least(0, self, "fill", "main", "flush")
        require(self.flush.data <= self.fill.data, "it cannot flush for longer than it fills")


@irdl_op_definition
class StageOp(Counted):
    """In cycle `c`, runs its body on micro-batch `c - stage` if that is one of the `depth`."""

    name = "pipeline.stage"
    cycle = operand_def(IndexType)
    stage = prop_def(IntAttr)
    depth = prop_def(IntAttr)

    def verify_(self) -> None:
        super().verify_()
        require_at_least(0, self, "stage")
        require_at_least(1, self, "depth")
        loop = self.cycle.owner.parent_op() if isinstance(self.cycle.owner, Block) else None
        require(isinstance(loop, CyclesOp), "the cycle must be the index of a pipeline.cycles")


@irdl_op_definition
class ReplicateOp(Counted):
    """Runs `count` copies of its body at once, each on a group of tiles with `frame` bytes."""

    name = "pipeline.replicate"
    count = prop_def(IntAttr)
    frame = prop_def(IntAttr, default_value=ZERO)

    def verify_(self) -> None:
        super().verify_()
        require_at_least(1, self, "count")
        require_at_least(0, self, "frame")


@irdl_op_definition
class ConcurrentOp(Control):
    """Runs its regions at once, each on a group of tiles. With too few tiles they take turns."""

    name = "pipeline.concurrent"
    groups = var_region_def("single_block")

    def verify_(self) -> None:
        require(self.groups, "it needs at least one region")
        require_no_arguments(self)


@irdl_op_definition
class WhenZeroOp(Control):
    name = "pipeline.when_zero"
    index = operand_def(IndexType)
    body = region_def("single_block")


class Conditional(Control):
    """Branches on a memory that holds one boolean."""

    condition = operand_def(MemRefType)

    def verify_(self) -> None:
        require(info_of(self.condition) == (BOOL, ()), "the condition must hold a boolean scalar")
        require_no_arguments(self)


@irdl_op_definition
class IfOp(Conditional):
    name = "pipeline.if"
    then = region_def("single_block")
    otherwise = region_def("single_block")


@irdl_op_definition
class WhileOp(Conditional):
    name = "pipeline.while"
    body = region_def("single_block")


@irdl_op_definition
class PrepareOp(Control):
    """Fills a derived memory. It runs before the first step, and again when its weights change."""

    name = "pipeline.prepare"
    derived = operand_def(MemRefType)
    body = region_def("single_block")
    arena = prop_def(IntAttr, default_value=ZERO)

    def verify_(self) -> None:
        require_top_level(self)
        require_no_arguments(self)
        require_at_least(0, self, "arena")
        _require_made_by(DerivedOp, self.derived)


@irdl_op_definition
class PrepareLikeOp(Op):
    """Fills a derived memory by the body that fills `model`, run on other variables."""

    name = "pipeline.prepare_like"
    derived = operand_def(MemRefType)
    model = operand_def(MemRefType)
    variables = var_operand_def(MemRefType)

    def verify_(self) -> None:
        require_top_level(self)
        _require_made_by(DerivedOp, self.derived, self.model)
        _require_made_by(VariableOp, *self.variables)
        require(self.derived.type == self.model.type, "the two derived memories differ in type")


@irdl_op_definition
class CommitOp(Op):
    """Ends the call if a check has failed or Ctrl-C was pressed. No variable changes before it."""

    name = "pipeline.commit"

    def verify_(self) -> None:
        outer = self.parent_op()
        while outer and not isinstance(outer, ConcurrentOp | ReplicateOp | PrepareOp):
            outer = outer.parent_op()
        require(outer is None, "all tiles of the step must reach the commit point together")


@irdl_op_definition
class HostCallOp(Op):
    """One tile calls a Python function, which may read and write the memories."""

    name = "pipeline.host_call"
    memories = var_operand_def(MemRefType)
    function = prop_def(StringAttr)
    argument = prop_def(StringAttr)

    def verify_(self) -> None:
        require(self.function.data, "it needs the name of a function")


# Products whose weights are packed


def input_sides(sides: Sequence[int], side: int) -> Shape:
    """How many pixels Winograd's algorithm reads along each axis, for whole output patches."""
    return tuple(round_up(size, side) + TAPS - 1 for size in sides)


def _require_shape(name: str, value: SSAValue, shape: Shape) -> None:
    require(info_of(value).shape == shape, f"the {name} must have shape {list(shape)}")


def _require_winograd(op: Op, side: int, *ranks: int) -> None:
    """`ranks` are those of the operands and then of the result."""
    require(side in POINTS, f"side must be one of {list(POINTS)}")
    found = [(x.dtype, x.rank) for x in map(info_of, (*op.operands, *op.results))]
    require(found == [(FLOAT32, n) for n in ranks], f"expected float32 of ranks {list(ranks)}")


@irdl_op_definition
class PackedMatmulOp(Op):
    """A `graph.matmul` whose right operand is in panels: [*outer, panels, *depth, panel width].

    The spec names the right operand's axes as [*outer, *depth, columns]. If the `factors` are in
    blocks, the last axis of depth has the rows of those blocks.
    """

    name = "pipeline.packed_matmul"
    lhs = operand_def(TensorType)
    rhs = operand_def(TensorType)
    spec = prop_def(StringAttr)
    partials = prop_def(StringAttr, default_value=NO_TEXT)
    factors = prop_def(FactorsAttr, default_value=NO_FACTORS)
    result = result_def(TensorType)
    traits = traits_def(Pure())

    def verify_(self) -> None:
        lhs, rhs, result = map(info_of, (self.lhs, self.rhs, self.result))
        left, right, kept = graph.terms(self.spec.data)
        sizes = dict(zip(left + kept, lhs.shape + result.shape, strict=False))
        matrix = TensorInfo(rhs.dtype, tuple(sizes.get(letter, 0) for letter in right))
        expected = graph.MatmulOp.infer(lhs, matrix, **self.settings)
        require(result == expected, f"result is {result}, expected {expected}")
        require(
            right and right[-1] not in left, "the last axis of the right operand is its columns"
        )
        require(rhs.rank and rhs.size, "the panels are empty")
        (*rows, columns), width = matrix.shape, rhs.shape[-1]
        if (factors := self.factors.data) and factors.block:
            require(rows and not rows[-1] % factors.block, "the depth is not whole blocks")
            rows[-1] = factors.rows(rows[-1])
        rows.insert(sum(letter in kept for letter in right[:-1]), ceil_div(columns, width))
        _require_shape("panels", self.rhs, (*rows, width))


@irdl_op_definition
class WinogradOp(Op):
    """A 3x3 convolution in output patches of `side` by `side` pixels, giving [N, H, W, O].

    The images [N, H', W', C] are padded to whole patches. The filters are transformed and packed:
    [panels, (side + 2) squared, C, panel width].
    """

    name = "pipeline.winograd"
    images = operand_def(TensorType)
    filters = operand_def(TensorType)
    side = prop_def(IntAttr)
    result = result_def(TensorType)
    traits = traits_def(Pure())

    def verify_(self) -> None:
        _require_winograd(self, side := self.side.data, 4, 4, 4)
        batch, *sides, outputs = info_of(self.result).shape
        channels, width = info_of(self.filters).shape[-2:]
        _require_shape("images", self.images, (batch, *input_sides(sides, side), channels))
        panels = ceil_div(outputs, max(width, 1))
        _require_shape("filters", self.filters, (panels, (side + 2) ** 2, channels, width))


@irdl_op_definition
class WinogradGradientOp(Op):
    """The gradient of `pipeline.winograd`'s filters, from its images and its result's gradient.

    Both are padded to whole patches. It gives a partial sum for each part of the patches:
    [parts, panels, (side + 2) squared, rows, panel width]. Rows past C and columns past O are
    undefined.
    """

    name = "pipeline.winograd_gradient"
    images = operand_def(TensorType)
    gradient = operand_def(TensorType)
    side = prop_def(IntAttr)
    result = result_def(TensorType)
    traits = traits_def(Pure())

    def verify_(self) -> None:
        _require_winograd(self, side := self.side.data, 4, 4, 5)
        batch, *sides, outputs = info_of(self.gradient).shape
        channels = info_of(self.images).shape[-1]
        parts, _, _, rows, width = info_of(self.result).shape
        require(not any(size % side for size in sides), "the gradient must be whole patches")
        _require_shape("images", self.images, (batch, *input_sides(sides, side), channels))
        panels = ceil_div(outputs, max(width, 1))
        shape = max(parts, 1), panels, (side + 2) ** 2, max(rows, channels), width
        _require_shape("result", self.result, shape)


Pipeline = Dialect("pipeline", ops_among(globals()))
