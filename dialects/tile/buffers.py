"""Buffers, strided views of them, and the steps of the host program that guard them."""

from __future__ import annotations

from typing import NamedTuple, cast

from xdsl.dialects.builtin import IndexType, IntAttr, MemRefType, StringAttr
from xdsl.ir import Data, SSAValue, TypeAttribute
from xdsl.irdl import (
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.traits import Pure

from ...support.dtypes import DType, Shape
from ..attributes import DTYPE_OF, ELEMENT_TYPES, Elements, Ints, info_of, parse_ints
from ..syntax import NO_INTS, NO_TEXT, ZERO, Op, require

ONE, NONE = IntAttr(1), IntAttr(-1)


class Strided(NamedTuple):
    dtype: DType
    shape: Shape
    strides: Shape


@irdl_attr_definition
class ViewType(Data[Strided], TypeAttribute):
    """`!tile.view<f32, [2, 3], [3, 1]>`: element type, shape, and strides in elements."""

    name = "tile.view"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Strided:
        with parser.in_angle_brackets():
            dtype = DTYPE_OF[parser.parse_type()]
            parser.parse_punctuation(",")
            shape = parse_ints(parser)
            parser.parse_punctuation(",")
            return Strided(dtype, shape, parse_ints(parser))

    def print_parameter(self, printer: Printer) -> None:
        dtype, shape, strides = self.data
        printer.print_string(f"<{ELEMENT_TYPES[dtype]}, {list(shape)}, {list(strides)}>")


def strided(view: SSAValue) -> Strided:
    return cast(ViewType, view.type).data


@irdl_op_definition
class ArenaOp(Op):
    """The step's working memory: `size` bytes, the first `scratch` for each tile's own use."""

    name = "tile.arena"
    size = prop_def(IntAttr)
    scratch = prop_def(IntAttr)


@irdl_op_definition
class AllocOp(Op):
    """A buffer at a byte offset in the arena. In a replica, the offset is that of replica 0."""

    name = "tile.alloc"
    id = prop_def(StringAttr, default_value=NO_TEXT)
    offset = prop_def(IntAttr, default_value=NONE)
    result = result_def(MemRefType)


@irdl_op_definition
class ConstantOp(Op):
    name = "tile.constant"
    value = prop_def(Elements)
    result = result_def(MemRefType)
    traits = traits_def(Pure())


@irdl_op_definition
class ViewOp(Op):
    """Elements of a buffer, from `offset` plus each index times its step."""

    name = "tile.view"
    buffer = operand_def(MemRefType)
    indices = var_operand_def(IndexType)
    steps = prop_def(Ints, default_value=NO_INTS)
    offset = prop_def(IntAttr, default_value=ZERO)
    result = result_def(ViewType)
    traits = traits_def(Pure())

    def verify_(self) -> None:
        require(len(self.steps.data) == len(self.indices), "one step is needed per index")
        view, buffer = strided(self.result), info_of(self.buffer)
        spans = [(size - 1) * stride for size, stride in zip(view.shape, view.strides, strict=True)]
        first = self.offset.data + sum(span for span in spans if span < 0)
        last = self.offset.data + sum(span for span in spans if span > 0)
        require(view.dtype == buffer.dtype, "a view has its buffer's element type")
        require(first >= 0 and last < buffer.size, f"elements {first} to {last} are out of bounds")


@irdl_op_definition
class CheckOp(Op):
    name = "tile.check"
    condition = operand_def(ViewType)
    message = prop_def(StringAttr)


@irdl_op_definition
class BarrierOp(Op):
    name = "tile.barrier"
