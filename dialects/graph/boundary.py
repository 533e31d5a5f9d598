"""Where values enter and leave a graph, and the effects that it has on the way."""

from xdsl.dialects.builtin import IntAttr, StringAttr, TensorType
from xdsl.ir import SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.traits import NoTerminator, Pure

from ...support.dims import lone_factor
from ...support.dtypes import INT64, UINT64, Shape, TensorInfo
from ..attributes import Elements, Flag, Ints, Literal, Size, info_of
from ..syntax import (
    NO,
    NO_INTS,
    Op,
    require,
    require_at_least,
    require_no_arguments,
    require_top_level,
)
from .base import Primitive, require_condition


def _require_named(id: StringAttr, value: SSAValue) -> None:
    """The session finds a tensor by its id, and must be able to hold it in an array."""
    require(id.data, f"the {info_of(value)} tensor needs an id")


@irdl_op_definition
class ConstantOp(Primitive):
    name = "graph.constant"
    value = prop_def(Elements)
    shape = prop_def(Ints, default_value=NO_INTS)

    @classmethod
    def infer(cls, *, value: Literal, shape: Shape = ()) -> TensorInfo:
        info = TensorInfo(value.dtype, shape)
        require(info.is_static, "a constant has a static shape, which a broadcast can extend")
        require(value.elements.size in (1, info.size), f"wrong number of elements for {info}")
        return info


@irdl_op_definition
class SizesOp(Primitive):
    """Run-time sizes as the elements of a small tensor, in row-major order."""

    name = "graph.sizes"
    values = prop_def(Ints)
    shape = prop_def(Ints, default_value=NO_INTS)

    @classmethod
    def infer(cls, *, values: Shape, shape: Shape = ()) -> TensorInfo:
        info = TensorInfo(INT64, shape)
        require(info.is_static and len(values) == info.size, f"wrong number of values for {info}")
        return info


@irdl_op_definition
class MeasureOp(Op):
    """Gives each symbol the value of an element. Only the ops after it may use the symbols."""

    name = "graph.measure"
    input = operand_def(TensorType)
    symbols = prop_def(Ints)
    ends = prop_def(Flag, default_value=NO)
    """Whether the program goes no further, because the rest could not be compiled without them."""

    def verify_(self) -> None:
        require_symbols(self.symbols.data, info_of(self.input))


def require_symbols(symbols: Shape, values: TensorInfo) -> None:
    factors = map(lone_factor, symbols)
    require(all(x and not x.function for x in factors), "it measures plain symbols")
    require(values == (INT64, (len(symbols),)), "it needs a vector with an int64 for each symbol")


@irdl_op_definition
class IotaOp(Primitive):
    """0, 1, ..., count - 1."""

    name = "graph.iota"
    count = prop_def(Size)

    @classmethod
    def infer(cls, *, count: int) -> TensorInfo:
        require(count >= 0, f"cannot count to {count}")
        return TensorInfo(INT64, (count,))


@irdl_op_definition
class SeedOp(Primitive):
    """The random key of this micro-batch on this replica."""

    name = "graph.seed"

    @classmethod
    def infer(cls) -> TensorInfo:
        return TensorInfo(UINT64, ())


@irdl_op_definition
class ReplicaOp(Primitive):
    """The index of this replica."""

    name = "graph.replica"

    @classmethod
    def infer(cls) -> TensorInfo:
        return TensorInfo(INT64, ())


@irdl_op_definition
class AllGatherOp(Primitive):
    """The operand of every replica, stacked. Other collectives are arithmetic on this."""

    name = "graph.all_gather"
    input = operand_def(TensorType)
    replicas = prop_def(IntAttr)

    @classmethod
    def infer(cls, x: TensorInfo, *, replicas: int) -> TensorInfo:
        require(replicas > 0, "replicas must be at least 1")
        return TensorInfo(x.dtype, (replicas, *x.shape))


class Named(Op):
    """A value that comes from outside."""

    id = prop_def(StringAttr)
    result = result_def(TensorType)
    traits = traits_def(Pure())

    def verify_(self) -> None:
        _require_named(self.id, self.result)


@irdl_op_definition
class InputOp(Named):
    """One micro-batch of a fed tensor."""

    name = "graph.input"


@irdl_op_definition
class WeightOp(Named):
    """The current value of a tensor in the session's store."""

    name = "graph.weight"


@irdl_op_definition
class ScalarOp(Named):
    """A value that the host sets between calls, such as a learning rate."""

    name = "graph.scalar"


@irdl_op_definition
class OutputOp(Op):
    """Return a value: that of every `period`-th micro-batch, the "final" one, or their "sum"."""

    name = "graph.output"
    input = operand_def(TensorType)
    id = prop_def(StringAttr)
    sample = prop_def(StringAttr, default_value=StringAttr("all"))
    period = prop_def(IntAttr, default_value=IntAttr(1))
    shared = prop_def(Flag, default_value=NO)
    """Whether all replicas have the same value, so that one copy is enough."""

    def verify_(self) -> None:
        require(self.sample.data in ("all", "final", "sum"), "sample is all, final or sum")
        require_at_least(1, self, "period")
        _require_named(self.id, self.input)


@irdl_op_definition
class AccumulateOp(Primitive):
    """The sum, or the running mean, of the operand over this batch's micro-batches so far."""

    name = "graph.accumulate"
    input = operand_def(TensorType)
    id = prop_def(StringAttr)
    mean = prop_def(Flag, default_value=NO)

    @classmethod
    def infer(cls, x: TensorInfo, *, id: str, mean: bool = False) -> TensorInfo:
        require(id, "an accumulator needs an id")
        return x


@irdl_op_definition
class UpdateOp(Op):
    """What happens once for each batch. It sees accumulated values after the last micro-batch."""

    name = "graph.update"
    body = region_def("single_block")
    traits = traits_def(NoTerminator())

    def verify_(self) -> None:
        require_top_level(self)
        require_no_arguments(self)


@irdl_op_definition
class AssignOp(Op):
    """Give a weight the value that later micro-batches will see."""

    name = "graph.assign"
    input = operand_def(TensorType)
    id = prop_def(StringAttr)

    def verify_(self) -> None:
        _require_named(self.id, self.input)


@irdl_op_definition
class RevertOp(Op):
    """In an update: if a scalar is true, undo what this batch's micro-batches have assigned."""

    name = "graph.revert"
    condition = operand_def(TensorType)

    def verify_(self) -> None:
        require(isinstance(self.parent_op(), UpdateOp), "it must be in a graph.update")
        require_condition(self.condition)


@irdl_op_definition
class CheckOp(Op):
    """Make the call fail with `message` unless a scalar is true."""

    name = "graph.check"
    condition = operand_def(TensorType)
    message = prop_def(StringAttr)

    def verify_(self) -> None:
        require_condition(self.condition)


@irdl_op_definition
class ReportOp(Op):
    """Hand tensors to the host function that the session knows as `function`.

    If the op has results, they are the operands as the function leaves them.
    """

    name = "graph.report"
    inputs = var_operand_def(TensorType)
    outputs = var_result_def(TensorType)
    function = prop_def(StringAttr)
    argument = prop_def(StringAttr)

    def verify_(self) -> None:
        require(self.function.data, "it needs the name of a function")
        require(self.result_types in ((), self.operand_types), "results must be like the operands")
