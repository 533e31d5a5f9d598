"""The scalar code within kernels, and kernels as they are before buffers are chosen."""

from __future__ import annotations

from xdsl.dialects.builtin import IntAttr, StringAttr, TensorType
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    opt_operand_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.traits import IsolatedFromAbove, NoTerminator, Pure

from ..attributes import Flag, Ints
from ..syntax import NO, NO_INTS, NO_TEXT, ZERO, Op


class Access(Op):
    """With an index, moves that many times `stride` from the operand's element, within `extent`."""

    operand = prop_def(IntAttr)
    stride = prop_def(IntAttr, default_value=ZERO)
    extent = prop_def(IntAttr, default_value=ZERO)


@irdl_op_definition
class ReadOp(Access):
    name = "tile.read"
    index = opt_operand_def(TensorType)
    result = result_def(TensorType)


@irdl_op_definition
class WriteOp(Access):
    name = "tile.write"
    value = operand_def(TensorType)
    index = opt_operand_def(TensorType)


@irdl_op_definition
class ProductOp(Op):
    """The element of the result that a contraction has just summed."""

    name = "tile.product"
    result = result_def(TensorType)


@irdl_op_definition
class ReduceOp(Op):
    """The operand combined over the kernel's inner axes."""

    name = "tile.reduce"
    input = operand_def(TensorType)
    combiner = prop_def(StringAttr)
    result = result_def(TensorType)


@irdl_op_definition
class FusedOp(Op):
    """A kernel on tensors, before buffers are chosen. Writes number its results after its operands.

    With a `spec` or a Winograd `side`, the body is the epilogue of the first two operands' product.
    """

    name = "tile.fused"
    inputs = var_operand_def(TensorType)
    outputs = var_result_def(TensorType)
    shape = prop_def(Ints)
    inner = prop_def(Ints, default_value=NO_INTS)
    spec = prop_def(StringAttr, default_value=NO_TEXT)
    packed = prop_def(Flag, default_value=NO)
    side = prop_def(IntAttr, default_value=ZERO)
    partials = prop_def(StringAttr, default_value=NO_TEXT)
    body = region_def("single_block")
    traits = traits_def(Pure(), NoTerminator(), IsolatedFromAbove())

    @property
    def is_product(self) -> bool:
        return bool(self.spec.data or self.side.data)
