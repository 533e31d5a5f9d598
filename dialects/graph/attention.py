"""Attention stays whole, so that neither it nor its gradient ever stores the matrix of scores."""

from xdsl.dialects.builtin import TensorType
from xdsl.irdl import irdl_op_definition, prop_def, traits_def, var_operand_def, var_result_def
from xdsl.traits import Pure

from ...support.dtypes import FLOAT32, TensorInfo
from ..attributes import Elements, Flag, Literal, info_of
from ..syntax import NO, Op, require
from .base import Primitive, require_same_dtype


@irdl_op_definition
class AttentionOp(Primitive):
    """`softmax(scale * q @ k.T + bias) @ v`, for q [*B, M, D], k [*B, N, D], v [*B, N, E] and an
    optional bias [*B, M, N]. If `guarded`, a row of weights that would be NaN is zero. If `mixed`,
    the operands of its products may be rounded to bfloat16, where that is faster."""

    name = "graph.attention"
    inputs = var_operand_def(TensorType)
    scale = prop_def(Elements)
    guarded = prop_def(Flag, default_value=NO)
    mixed = prop_def(Flag, default_value=NO)

    @classmethod
    def infer(
        cls,
        q: TensorInfo,
        k: TensorInfo,
        v: TensorInfo,
        *bias: TensorInfo,
        scale: Literal,
        guarded: bool = False,
        mixed: bool = False,
    ) -> TensorInfo:
        require_same_dtype(q, k, v, *bias, TensorInfo(FLOAT32, ()))
        require(q.rank >= 2 and q.rank == k.rank == v.rank, "the ranks differ")
        batch, (m, d), (n, e) = q.shape[:-2], q.shape[-2:], v.shape[-2:]
        fit = k.shape == (*batch, n, d) and v.shape == (*batch, n, e)
        require(fit and all(x.shape == (*batch, m, n) for x in bias), "the shapes do not fit")
        require((scale.dtype, scale.elements.size) == (FLOAT32, 1), "the scale is one float32")
        return TensorInfo(q.dtype, (*batch, m, e))

    def verify_(self) -> None:
        require(len(self.inputs) in (3, 4), "it takes q, k, v and at most one bias")
        super().verify_()


@irdl_op_definition
class AttentionGradientOp(Op):
    """The gradients of q, k and v, from that of attention's result and then its operands."""

    name = "graph.attention_gradient"
    inputs = var_operand_def(TensorType)
    gradients = var_result_def(TensorType)
    scale = prop_def(Elements)
    guarded = prop_def(Flag, default_value=NO)
    mixed = prop_def(Flag, default_value=NO)
    traits = traits_def(Pure())

    def verify_(self) -> None:
        require(len(self.inputs) in (4, 5), "it takes a gradient, q, k, v and at most one bias")
        dy, *operands = map(info_of, self.inputs)
        require(AttentionOp.infer(*operands, **self.settings) == dy, "the gradient does not fit")
        require(
            list(map(info_of, self.gradients)) == operands[:3], "results must be like q, k and v"
        )
