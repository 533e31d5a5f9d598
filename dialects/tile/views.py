"""Strided views of buffers, which are the operands of kernels."""

from typing import NamedTuple, cast

from xdsl.dialects.builtin import IndexType, MemRefType
from xdsl.ir import Block, Data, SSAValue, TypeAttribute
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

from ...support.assumptions import example
from ...support.dtypes import UNSIGNED, DType, Shape
from .. import pipeline
from ..attributes import DTYPE_OF, ELEMENT_TYPES, Ints, Size, info_of, parse_ints
from ..syntax import NO_INTS, NO_SIZE, Op, require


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
class ViewOp(Op):
    """Elements of a buffer, from `offset` plus each index times its step."""

    name = "tile.view"
    buffer = operand_def(MemRefType)
    indices = var_operand_def(IndexType)
    steps = prop_def(Ints, default_value=NO_INTS)
    offset = prop_def(Size, default_value=NO_SIZE)
    result = result_def(ViewType)
    traits = traits_def(Pure())

    def verify_(self) -> None:
        dtype, shape, strides = strided(self.result)
        require(len(self.steps.data) == len(self.indices), "one step is needed per index")
        require(len(shape) == len(strides), "one stride is needed per axis")
        require(all(size != 0 and size >= 0 for size in shape), "a view cannot be empty")
        own = info_of(self.buffer).dtype
        is_words = dtype in UNSIGNED and dtype.itemsize > own.itemsize
        require(dtype == own or is_words, "a view has its buffer's element type, or words of it")
        self.verify_bounds()

    def verify_bounds(self, *displacements: int) -> None:
        """The elements are in the buffer, even if moved by any part of each displacement.

        Of the indices, only those that count a loop's steps or the replicas have a known range.
        Run-time sizes are checked at their examples.
        """
        dtype, shape, strides = strided(self.result)
        if any(size < 1 for size in shape):
            return
        moves = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
        moves += displacements
        for index, step in zip(self.indices, self.steps.data, strict=True):
            loop = index.owner.parent_op() if isinstance(index.owner, Block) else None
            if isinstance(loop, pipeline.RepeatOp | pipeline.ReplicateOp):
                if loop.count.data < 1:
                    return
                moves.append((loop.count.data - 1) * step)
        offset, size, *moves = map(example, (self.offset.data, info_of(self.buffer).nbytes, *moves))
        size //= dtype.itemsize
        first = offset + sum(move for move in moves if move < 0)
        last = offset + sum(move for move in moves if move > 0)
        require(first >= 0 and last < size, f"elements {first} to {last} are out of bounds")


def view_op(view: SSAValue) -> ViewOp:
    return cast(ViewOp, view.owner)
