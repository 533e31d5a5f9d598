"""The tile dialect: buffers, strided views of them, and scheduled kernels.

A tile is one core with its private caches. Every tile of a group runs the host program, calls each
kernel for its share of the work, and meets the others at barriers. A kernel's operands are views
of one shape, its iteration space. Its body is scalar code: elementwise graph ops on rank-0 tensors,
between reads and writes that name the operands by number.
"""

from __future__ import annotations

import math
from typing import NamedTuple, cast

from xdsl.dialects.builtin import IndexType, IntAttr, MemRefType, StringAttr, TensorType
from xdsl.ir import Data, Dialect, SSAValue, TypeAttribute
from xdsl.irdl import (
    irdl_attr_definition,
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
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.traits import IsolatedFromAbove, NoTerminator, Pure

from ..support.dtypes import DType, Shape
from ..support.layout import ceil_div, round_up
from ..support.target import CACHE_LINE
from .attributes import DTYPE_OF, ELEMENT_TYPES, Elements, Flag, Ints, info_of, parse_ints
from .syntax import NO, NO_INTS, NO_TEXT, ZERO, Op, require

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


# Buffers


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


# Scalar code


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


# Kernels


class Kernel(Op):
    views = var_operand_def(ViewType)
    partials = prop_def(StringAttr, default_value=NO_TEXT)
    parallel = prop_def(Flag, default_value=NO)
    """Whether the tiles share the work. If not, the first does it all."""
    scratch = prop_def(IntAttr, default_value=ZERO)
    """How many bytes of its own each tile needs."""

    @property
    def written(self) -> set[int]:
        return {op.operand.data for op in self.walk() if isinstance(op, WriteOp)}

    @property
    def points(self) -> int:
        return math.prod(strided(self.views[0]).shape)

    @property
    def flops(self) -> int:
        return self.points * sum(bool(op.operands and op.results) for op in self.walk())


class KernelWithBody(Kernel):
    body = region_def("single_block")
    traits = traits_def(NoTerminator(), IsolatedFromAbove())

    def verify_(self) -> None:
        for op in self.body.ops:
            if isinstance(op, Access):
                require(0 <= op.operand.data < len(self.views), "no such operand")
                value = op.results[0] if op.results else op.operands[0]
                dtype = strided(self.views[op.operand.data]).dtype
                require(info_of(value) == (dtype, ()), f"the operand holds {dtype.name}")


@irdl_op_definition
class LoopOp(KernelWithBody):
    """A loop nest, with the `inner` axes innermost.

    Reductions run over the inner axes, in one pass or several (see `sweeps.py`). If `ordered`,
    steps along the inner axes may depend on earlier ones. Axis `vector` advances `lanes` at a time,
    and the tiles share out axis `split`.
    """

    name = "tile.loop"
    inner = prop_def(Ints, default_value=NO_INTS)
    ordered = prop_def(Flag, default_value=NO)
    vector = prop_def(IntAttr, default_value=NONE)
    lanes = prop_def(IntAttr, default_value=ONE)
    split = prop_def(IntAttr, default_value=NONE)

    def verify_(self) -> None:
        super().verify_()
        require(len({strided(view).shape for view in self.views}) == 1, "views differ in shape")


@irdl_op_definition
class ContractOp(KernelWithBody):
    """Sums the product of the first two views over their last axes, and runs the body on the sums.

    `axes` counts the batch, row, column and depth axes, in that order; later views have no depth
    axes. `tile` is the rows and columns held in registers, and `block` the rows, columns and depth
    (of the first depth axis) worked on at once. `parts` shares batch, rows and columns among tiles.
    If `packed`, the second view is the first column of consecutive panels of that width.
    """

    name = "tile.contract"
    axes = prop_def(Ints)
    packed = prop_def(IntAttr, default_value=ZERO)
    tile = prop_def(Ints, default_value=NO_INTS)
    block = prop_def(Ints, default_value=NO_INTS)
    parts = prop_def(Ints, default_value=NO_INTS)
    line = prop_def(IntAttr, default_value=ZERO)
    """How many of the last row axes are evenly spaced, so that a register tile can span them."""
    pack_lhs = prop_def(Flag, default_value=NO)
    pack_rhs = prop_def(Flag, default_value=NO)
    prefetch = prop_def(IntAttr, default_value=ZERO)
    """How many bytes of the next block of panels to request at each step of depth."""

    def verify_(self) -> None:
        super().verify_()
        lhs, rhs, *others = (strided(view).shape for view in self.views)
        require(len(self.axes.data) == 4 and sum(self.axes.data) == len(lhs), "axes miscounted")
        result = lhs[: sum(self.axes.data[:3])]
        require(lhs == rhs and all(shape == result for shape in others), "views differ in shape")

    @property
    def flops(self) -> int:
        return 2 * self.points

    @property
    def lhs_pitch(self) -> int:
        """The distance between steps of depth in a packed block of the left operand."""
        return _uneven(self.block.data[0])

    def regions_of_scratch(self) -> dict[str, int]:
        """The size of each in elements. Sums wait there for a whole block if depth is cut."""
        first, *others = strided(self.views[0]).shape[-self.axes.data[3] :]
        rows, columns, steps = self.block.data
        depth = steps * math.prod(others)
        return {
            "sums": rows * columns if steps < first else math.prod(self.tile.data),
            "rhs": depth * columns * self.pack_rhs.data,
            "lhs": depth * self.lhs_pitch * self.pack_lhs.data,
        }


@irdl_op_definition
class WinogradOp(KernelWithBody):
    """The kernel of `pipeline.winograd`. Views after the first two have the result's shape.

    It takes `block` output tiles at a time, in register tiles of `height` of them. The tiles of a
    group share the output tiles in `row_parts`, and the panels in `column_parts`.
    """

    name = "tile.winograd"
    side = prop_def(IntAttr)
    height = prop_def(IntAttr, default_value=ZERO)
    block = prop_def(IntAttr, default_value=ZERO)
    row_parts = prop_def(IntAttr, default_value=ONE)
    column_parts = prop_def(IntAttr, default_value=ONE)
    prefetch = prop_def(IntAttr, default_value=ZERO)

    @property
    def flops(self) -> int:
        """Of the products that it really makes."""
        _, points, channels, _ = strided(self.views[1]).shape
        return 2 * math.prod(strided(self.views[2]).shape) * points * channels // self.side.data**2

    @property
    def planes(self) -> tuple[int, int]:
        """How far apart one point's inputs are from the next one's in scratch, and its sums."""
        _, _, channels, panel = strided(self.views[1]).shape
        return _uneven(self.block.data * channels), _uneven(self.block.data * panel)


def _uneven(floats: int) -> int:
    """Rounded up to an odd number of cache lines, so that rows do not compete for a cache set."""
    line = CACHE_LINE // 4
    return (ceil_div(floats, line) | 1) * line


@irdl_op_definition
class AttentionOp(Kernel):
    """The kernel of `graph.attention`, on q, k, v, the bias if `biased`, and the result.

    If `backward`, the result is its gradient instead, and those of q, k and v follow. It takes
    `block` queries at a time. `panels` has the widths of the register tiles across keys, across the
    features of keys and across those of values, and `height` is their height.
    """

    name = "tile.attention"
    scale = prop_def(Elements)
    biased = prop_def(Flag, default_value=NO)
    guarded = prop_def(Flag, default_value=NO)
    backward = prop_def(Flag, default_value=NO)
    block = prop_def(IntAttr, default_value=ZERO)
    height = prop_def(IntAttr, default_value=ZERO)
    panels = prop_def(Ints, default_value=NO_INTS)

    @property
    def written(self) -> set[int]:
        return set(range(len(self.views))[-3 if self.backward.data else -1 :])

    @property
    def flops(self) -> int:
        """As if no key were masked."""
        *queries, d = strided(self.views[0]).shape
        n, e = strided(self.views[2]).shape[-2:]
        return 2 * math.prod(queries) * n * (3 * d + 2 * e if self.backward.data else d + e)

    def _extents(self) -> list[tuple[int, int]]:
        """The number of keys, and of their and the values' features: as they are, and in panels."""
        (n, d), e = strided(self.views[1]).shape[-2:], strided(self.views[2]).shape[-1]
        return [
            (x, round_up(x, panel)) for x, panel in zip((n, d, e), self.panels.data, strict=True)
        ]

    def pitches(self) -> dict[str, int]:
        """The distance between rows in scratch: those across keys, and those across features."""
        (_, keys), (_, d), (_, e) = self._extents()
        return {"keys": _uneven(keys + self.height.data), "sums": max(d, e)}

    def regions_of_scratch(self) -> dict[str, int]:
        """The size of each in floats."""
        (n, wide_n), (d, wide_d), (e, wide_e) = self._extents()
        block, pitch = self.block.data, self.pitches()
        scores, rows = block * pitch["keys"], block * pitch["sums"]
        sizes = {
            "keys_t": d * wide_n,
            "weights": scores,
            "rows": rows,
            "sums": rows,
            "factors": block,
        }
        if self.backward.data:
            totals = (n + self.height.data) * pitch["sums"]
            sizes |= {"values_t": e * wide_n, "keys": n * wide_d, "changes": scores}
            sizes |= {"queries": rows, "pulls": rows, "key_sums": totals, "value_sums": totals}
        else:
            sizes["values"] = n * wide_e
        return {name: _uneven(size) for name, size in sizes.items()}


@irdl_op_definition
class SortOp(Kernel):
    """Writes to the second view the order that sorts the first along their last axis."""

    name = "tile.sort"
    descending = prop_def(Flag, default_value=NO)

    @property
    def written(self) -> set[int]:
        return {1}


# The host program's own steps


@irdl_op_definition
class CheckOp(Op):
    name = "tile.check"
    condition = operand_def(ViewType)
    message = prop_def(StringAttr)


@irdl_op_definition
class BarrierOp(Op):
    name = "tile.barrier"


Tile = Dialect(
    "tile",
    [kind for name, kind in list(globals().items()) if name.endswith("Op") and kind is not Op],
    [ViewType],
)
