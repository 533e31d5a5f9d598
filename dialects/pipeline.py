"""The pipeline dialect: one step as a program of memories, loops and groups of tiles.

Graph ops sit in its regions and meet the memories through loads and stores. A load gives the value
that the memory holds at that point, whatever is stored later. The control ops and the memories that
the runtime provides stay in the IR at the tile level, as the host program.
"""

from xdsl.dialects.builtin import IndexType, IntAttr, MemRefType, StringAttr, TensorType
from xdsl.ir import Dialect, SSAValue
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

from ..support.dtypes import BOOL, TensorInfo
from .attributes import Flag, Ints, info_of
from .syntax import NO, NO_INTS, NO_TEXT, ZERO, Op, require

ONE = IntAttr(1)

# Memories


class Memory(Op):
    id = prop_def(StringAttr, default_value=NO_TEXT)
    result = result_def(MemRefType)


class External(Memory):
    """A memory that the runtime provides, in row-major order."""


@irdl_op_definition
class StreamOp(External):
    """A fed array. Batches, micro-batches and replicas each add a leading axis, if several."""

    name = "pipeline.stream"


@irdl_op_definition
class AnchorOp(External):
    """A returned array."""

    name = "pipeline.anchor"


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
    """If not, its axes lie as those of the first value that is stored in it."""


@irdl_op_definition
class StashOp(Memory):
    """A ring with one slot for each micro-batch that is between two stages."""

    name = "pipeline.stash"


def element(memory: SSAValue, indices: int) -> TensorInfo:
    """What is left of a memory once its leading axes are indexed."""
    dtype, shape = info_of(memory)
    require(indices <= len(shape), "there are more indices than axes")
    return TensorInfo(dtype, shape[indices:])


class Read(Op):
    memory = operand_def(MemRefType)
    indices = var_operand_def(IndexType)
    result = result_def(TensorType)
    traits = traits_def(MemoryReadEffect())

    def verify_(self) -> None:
        held = element(self.memory, len(self.indices))
        require(info_of(self.result) == held, f"the memory holds {held}")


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


# Indices


@irdl_op_definition
class IndexOp(Op):
    """`(the sum of operands times scales + offset) // divisor % modulus`. 0 is no modulus."""

    name = "pipeline.index"
    inputs = var_operand_def(IndexType)
    scales = prop_def(Ints, default_value=NO_INTS)
    offset = prop_def(IntAttr, default_value=ZERO)
    divisor = prop_def(IntAttr, default_value=ONE)
    modulus = prop_def(IntAttr, default_value=ZERO)
    result = result_def(IndexType)
    traits = traits_def(Pure())

    def verify_(self) -> None:
        require(len(self.scales.data) == len(self.inputs), "one scale is needed per operand")


@irdl_op_definition
class ReplicaOp(Op):
    """Which replica this is. The `replicate` pass puts all that depends on it in a fork."""

    name = "pipeline.replica"
    count = prop_def(IntAttr)
    result = result_def(IndexType)
    traits = traits_def(Pure())


# Control


class Control(Op):
    traits = traits_def(NoTerminator())


class Counted(Control):
    """Has a body that takes an index."""

    body = region_def("single_block")

    def verify_(self) -> None:
        require(self.body.block.arg_types == (IndexType(),), "the body takes one index")


@irdl_op_definition
class RepeatOp(Counted):
    name = "pipeline.repeat"
    over = prop_def(StringAttr)
    count = prop_def(IntAttr)

    @property
    def trips(self) -> int:
        return self.count.data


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


@irdl_op_definition
class StageOp(Counted):
    """In cycle `c`, runs its body on micro-batch `c - stage` if that is one of the `depth`."""

    name = "pipeline.stage"
    cycle = operand_def(IndexType)
    stage = prop_def(IntAttr)
    depth = prop_def(IntAttr)


@irdl_op_definition
class ReplicateOp(Counted):
    """Runs `count` copies of its body at once, each on a group of tiles with `frame` bytes."""

    name = "pipeline.replicate"
    count = prop_def(IntAttr)
    frame = prop_def(IntAttr, default_value=ZERO)


@irdl_op_definition
class ConcurrentOp(Control):
    """Runs its regions at once, each on a group of tiles. With too few tiles they take turns."""

    name = "pipeline.concurrent"
    groups = var_region_def("single_block")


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


@irdl_op_definition
class PrepareLikeOp(Op):
    """Fills a derived memory by the body that fills `model`, run on other variables."""

    name = "pipeline.prepare_like"
    derived = operand_def(MemRefType)
    model = operand_def(MemRefType)
    variables = var_operand_def(MemRefType)

    def verify_(self) -> None:
        require(self.derived.type == self.model.type, "the two derived memories differ in type")


@irdl_op_definition
class CommitOp(Op):
    """Ends the call if a check has failed or Ctrl-C was pressed. No variable changes before it."""

    name = "pipeline.commit"


@irdl_op_definition
class HostCallOp(Op):
    """One tile calls a Python function, which may read and write the memories."""

    name = "pipeline.host_call"
    memories = var_operand_def(MemRefType)
    function = prop_def(StringAttr)
    argument = prop_def(StringAttr)


@irdl_op_definition
class PackedMatmulOp(Op):
    """A `graph.matmul` whose right operand is in panels: [*outer, panels, *depth, panel width].

    The spec names the right operand's axes as [*outer, *depth, columns].
    """

    name = "pipeline.packed_matmul"
    lhs = operand_def(TensorType)
    rhs = operand_def(TensorType)
    spec = prop_def(StringAttr)
    partials = prop_def(StringAttr, default_value=NO_TEXT)
    result = result_def(TensorType)
    traits = traits_def(Pure())


@irdl_op_definition
class WinogradOp(Op):
    """A 3x3 convolution in output patches of `side` squared pixels, giving [N, H, W, O].

    The images [N, H', W', C] are padded to whole patches. The filters are transformed and in panels:
    [panels, (side + 2) squared, C, panel width].
    """

    name = "pipeline.winograd"
    images = operand_def(TensorType)
    filters = operand_def(TensorType)
    side = prop_def(IntAttr)
    result = result_def(TensorType)
    traits = traits_def(Pure())


@irdl_op_definition
class WinogradGradientOp(Op):
    """The gradient of `pipeline.winograd`'s filters, from its images and its result's gradient.

    Both are padded to whole patches. The patches are divided into parts, and it gives a sum for each:
    [parts, panels, (side + 2) squared, rows, panel width]. Rows past C and columns past O are
    undefined.
    """

    name = "pipeline.winograd_gradient"
    images = operand_def(TensorType)
    gradient = operand_def(TensorType)
    side = prop_def(IntAttr)
    result = result_def(TensorType)
    traits = traits_def(Pure())


Pipeline = Dialect(
    "pipeline",
    [kind for name, kind in list(globals().items()) if name.endswith("Op") and kind is not Op],
)
