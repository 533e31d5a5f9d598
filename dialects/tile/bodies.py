"""The scalar code within kernels, and kernels as they are before buffers are chosen."""

from collections.abc import Sequence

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

from ...support.dtypes import INT64, DType, TensorInfo
from ...support.factors import Factors
from ...support.winograd import POINTS
from .. import graph
from ..attributes import FactorsAttr, Flag, Ints, Size, info_of
from ..graph.base import require_axes, require_combiner, require_partials
from ..graph.reductions import sum_type
from ..syntax import NO, NO_FACTORS, NO_INTS, NO_SIZE, NO_TEXT, ZERO, Op, require


class OpWithBody(Op):
    body = region_def("single_block")

    def verify_body(
        self, dtypes: Sequence[DType], is_product: bool, factors: Factors | None = None
    ) -> None:
        """`dtypes` are those of the operands, as the body numbers them."""
        allowed = AccessOp | graph.Elementwise | graph.ConstantOp
        allowed |= ProductOp if is_product else ReduceOp
        require(not self.body.block.args, "the body takes no arguments")
        total = sum_type(dtypes[0], dtypes[1], factors) if is_product else dtypes[0]
        for op in self.body.ops:
            require(isinstance(op, allowed), f"this kernel's body cannot hold {op.name}")
            value = info_of((op.results or op.operands)[0])
            require(not value.rank, f"a body computes on scalars, not on {value}")
            if isinstance(op, ProductOp):
                require(value.dtype == total, f"the product is {total.name}")
            elif isinstance(op, AccessOp):
                number = op.operand.data
                require(0 <= number < len(dtypes), f"there is no operand {number}")
                require(number >= 2 or not is_product, "an epilogue cannot access the factors")
                dtype = dtypes[number]
                require(value.dtype == dtype, f"operand {number} holds {dtype.name}")


class BodyOp(Op):
    def verify_(self) -> None:
        require(isinstance(self.parent_op(), OpWithBody), "it belongs in the body of a kernel")


class AccessOp(BodyOp):
    """Accesses the current element of the kernel's operand with the number `operand`.

    With an index, it accesses the element `index * stride` further on instead. The index is first
    clamped to the range from 0 to `extent - 1`.
    """

    operand = prop_def(IntAttr)
    stride = prop_def(Size, default_value=NO_SIZE)
    extent = prop_def(Size, default_value=NO_SIZE)

    def verify_(self) -> None:
        super().verify_()
        assert isinstance(self, ReadOp | WriteOp)
        if self.index is None:
            require(not self.stride.data and not self.extent.data, "a stride needs an index")
        else:
            require(info_of(self.index) == (INT64, ()), "an index is an int64 scalar")
            require(
                self.extent.data != 0 and self.extent.data >= 0, "an index needs a positive extent"
            )


@irdl_op_definition
class ReadOp(AccessOp):
    name = "tile.read"
    index = opt_operand_def(TensorType)
    result = result_def(TensorType)


@irdl_op_definition
class WriteOp(AccessOp):
    name = "tile.write"
    value = operand_def(TensorType)
    index = opt_operand_def(TensorType)


@irdl_op_definition
class ProductOp(BodyOp):
    """The element of the result that a contraction has just summed."""

    name = "tile.product"
    result = result_def(TensorType)


@irdl_op_definition
class ReduceOp(BodyOp):
    """The operand combined over the kernel's inner axes."""

    name = "tile.reduce"
    input = operand_def(TensorType)
    combiner = prop_def(StringAttr)
    result = result_def(TensorType)

    def verify_(self) -> None:
        super().verify_()
        require_combiner(self.combiner.data)
        require(self.result.type == self.input.type, "the result has the operand's type")


def require_side(side: int) -> None:
    require(side in POINTS, f"a patch's side is one of {list(POINTS)}, not {side}")


@irdl_op_definition
class FusedOp(OpWithBody):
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
    factors = prop_def(FactorsAttr, default_value=NO_FACTORS)
    traits = traits_def(Pure(), NoTerminator(), IsolatedFromAbove())

    @property
    def is_product(self) -> bool:
        return bool(self.spec.data or self.side.data)

    def verify_(self) -> None:
        infos, shape = [info_of(x) for x in (*self.inputs, *self.outputs)], self.shape.data
        spec, side, inner = self.spec.data, self.side.data, self.inner.data
        factors = 2 if self.is_product else 0
        require(len(self.inputs) >= factors, "a product needs two factors")
        require(sum(map(bool, (spec, side, inner))) < 2, "spec, side and inner exclude each other")
        require(spec or not self.packed.data, "only a product with a spec can be packed")
        require_partials(self.partials.data)
        require_axes(TensorInfo(INT64, shape), inner)
        reduced = tuple(1 if axis in inner else size for axis, size in enumerate(shape))
        for x in infos[factors:]:
            require(x.shape in (shape, reduced), f"{x} does not fit the shape {list(shape)}")
        if side:
            require_side(side)
        if spec and not self.packed.data:
            product = graph.MatmulOp.infer(*infos[:2], spec=spec, factors=self.factors.data)
            require(product.shape == shape, f"the product is {product}")
        self.verify_body([x.dtype for x in infos], self.is_product, self.factors.data)
        written = {op.operand.data for op in self.body.ops if isinstance(op, WriteOp)}
        results = set(range(len(self.inputs), len(infos)))
        require(written == results, "the body must write every result, and no input")
