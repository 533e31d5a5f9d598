"""Control flow, and the ops that steer differentiation. Regions may use any outer value."""

from collections.abc import Iterable

from xdsl.dialects.builtin import IntAttr, TensorType
from xdsl.ir import Region, SSAValue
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
from xdsl.traits import IsTerminator, Pure, RecursiveMemoryEffect
from xdsl.utils.exceptions import VerifyException

from ...support.dtypes import BOOL, TensorInfo
from ..attributes import Flag, Size, info_of
from ..syntax import NO, Op, require, require_at_least, require_no_arguments, require_top_level
from .base import Primitive, require_condition


@irdl_op_definition
class YieldOp(Op):
    name = "graph.yield"
    values = var_operand_def(TensorType)
    traits = traits_def(IsTerminator(), Pure())

    def verify_(self) -> None:
        parents = IfOp | WhileOp | ForOp | CustomGradientOp
        require(
            isinstance(self.parent_op(), parents), "it must end a branch, loop or gradient rule"
        )


def yielded(region: Region) -> tuple[SSAValue, ...]:
    terminator = region.block.last_op
    if not isinstance(terminator, YieldOp):
        raise VerifyException("a region must end in graph.yield")
    return tuple(terminator.operands)


def _infos(values: Iterable[SSAValue]) -> list[TensorInfo]:
    return [info_of(value) for value in values]


@irdl_op_definition
class IfOp(Op):
    name = "graph.if"
    condition = operand_def(TensorType)
    outputs = var_result_def(TensorType)
    then = region_def("single_block")
    otherwise = region_def("single_block")
    traits = traits_def(RecursiveMemoryEffect())

    def verify_(self) -> None:
        require_condition(self.condition)
        require_no_arguments(self)
        for branch in self.regions:
            require(_infos(yielded(branch)) == _infos(self.outputs), "the branches' types differ")


@irdl_op_definition
class WhileOp(Op):
    """Replace the carried values by what the body yields, for as long as the first is true."""

    name = "graph.while"
    initial = var_operand_def(TensorType)
    outputs = var_result_def(TensorType)
    body = region_def("single_block")
    traits = traits_def(RecursiveMemoryEffect())

    def verify_(self) -> None:
        carried = _infos(self.initial)
        require(carried[:1] == [(BOOL, ())], "the first carried value must be a boolean scalar")
        for values in (self.body.block.args, yielded(self.body), self.outputs):
            require(_infos(values) == carried, "carried values must keep their types")


@irdl_op_definition
class ForOp(Op):
    """Run the body `count` times, last step first if `reverse`.

    The first `carried` operands, arguments, yields and results pass from step to step. The other
    operands are read one row a step, and the other yields are stacked.
    """

    name = "graph.for"
    inputs = var_operand_def(TensorType)
    outputs = var_result_def(TensorType)
    count = prop_def(Size)
    carried = prop_def(IntAttr)
    reverse = prop_def(Flag, default_value=NO)
    body = region_def("single_block")
    traits = traits_def(RecursiveMemoryEffect())

    def verify_(self) -> None:
        n, count = self.carried.data, self.count.data
        require_at_least(0, self, "count", "carried")
        require(n <= len(self.inputs), f"it has fewer than {n} operands to carry")
        for inner, outer in (self.body.block.args, self.inputs), (yielded(self.body), self.outputs):
            rows = [TensorInfo(dtype, (count, *shape)) for dtype, shape in _infos(inner[n:])]
            require(_infos(outer) == _infos(inner[:n]) + rows, "the body's types do not fit")
        require(
            _infos(self.inputs[:n]) == _infos(self.outputs[:n]), "carried types must not change"
        )


class Marker(Primitive):
    """An identity that tells the compiler something."""

    input = operand_def(TensorType)

    @classmethod
    def infer(cls, x: TensorInfo) -> TensorInfo:
        return x


@irdl_op_definition
class StopGradientOp(Marker):
    name = "graph.stop_gradient"


@irdl_op_definition
class WatchOp(Marker):
    """An identity whose gradient counts only its own uses, not the operand's other ones."""

    name = "graph.watch"


@irdl_op_definition
class BarrierOp(Marker):
    """An identity that no rewrite sees through."""

    name = "graph.barrier"


@irdl_op_definition
class CustomGradientOp(Op):
    """The value of `output`, whose gradient `rule` turns into those of `inputs`."""

    name = "graph.custom_gradient"
    output = operand_def(TensorType)
    inputs = var_operand_def(TensorType)
    result = result_def(TensorType)
    rule = region_def("single_block")
    traits = traits_def(Pure())

    def verify_(self) -> None:
        output = info_of(self.output)
        require(info_of(self.result) == output, "the result must have the output's type")
        require(_infos(self.rule.block.args) == [output.gradient], "the rule takes one gradient")
        due = [x.gradient for x in _infos(self.inputs)]
        require(_infos(yielded(self.rule)) == due, "one gradient per input is due")


@irdl_op_definition
class GradientOp(Op):
    """The gradients of `inputs`, given that the gradient of `output` is `seed`.

    If they are `checked` and not finite, the call fails and names the node that began it.
    """

    name = "graph.gradient"
    output = operand_def(TensorType)
    seed = operand_def(TensorType)
    inputs = var_operand_def(TensorType)
    checked = prop_def(Flag, default_value=NO)
    gradients = var_result_def(TensorType)
    traits = traits_def(Pure())

    def verify_(self) -> None:
        require_top_level(self)
        require(info_of(self.seed) == info_of(self.output), "the seed must have the output's type")
        require(_infos(self.gradients) == _infos(self.inputs), "one gradient per input is due")
