"""Ops that move elements and compute nothing."""

import math

from xdsl.dialects.builtin import IntAttr, StringAttr, TensorType
from xdsl.irdl import irdl_op_definition, operand_def, prop_def, var_operand_def
from xdsl.utils.exceptions import VerifyException

from ...support.dims import Dim, maximum, minimum, same
from ...support.dtypes import BOOL, INT64, UINT16, UINT32, Shape, TensorInfo
from ..attributes import Ints
from ..syntax import require
from .base import Primitive, require_axes, require_combiner, require_same_dtype


def with_size(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def window_count(extent: int, size: int, stride: int, dilation: int) -> int:
    count = (extent - (size - 1) * dilation - 1) // stride + 1
    return count if count >= 0 else 0


def are_sizes(shape: Shape) -> bool:
    return all(size >= 0 for size in shape)


def fits(shape: Shape, full: Shape) -> bool:
    """Whether `shape` broadcasts to `full`, a shape of the same rank."""
    sizes = zip(shape, full, strict=False)
    return len(shape) == len(full) and all(
        same(size, 1) or size in (wanted, 1) for size, wanted in sizes
    )


class View(Primitive):
    """An op that becomes strides and costs nothing at run time."""

    input = operand_def(TensorType)


@irdl_op_definition
class ReshapeOp(View):
    name = "graph.reshape"
    shape = prop_def(Ints)

    @classmethod
    def infer(cls, x: TensorInfo, *, shape: Shape) -> TensorInfo:
        # The two counts need not have one form, so `==` would ask for too much.
        if not (are_sizes(shape) and x.size <= math.prod(shape) <= x.size):
            require(False, f"cannot reshape {x} to {list(shape)}")
        return TensorInfo(x.dtype, shape)


@irdl_op_definition
class TransposeOp(View):
    """Reorder axes: axis `i` of the result is axis `perm[i]` of the input."""

    name = "graph.transpose"
    perm = prop_def(Ints)

    @classmethod
    def infer(cls, x: TensorInfo, *, perm: Shape) -> TensorInfo:
        if sorted(perm) != list(range(x.rank)):
            require(False, f"perm {list(perm)} must name each axis of {x} once")
        return TensorInfo(x.dtype, tuple(x.shape[axis] for axis in perm))


@irdl_op_definition
class BroadcastOp(View):
    """Repeat along axes of size one and along new leading axes."""

    name = "graph.broadcast"
    shape = prop_def(Ints)

    @classmethod
    def infer(cls, x: TensorInfo, *, shape: Shape) -> TensorInfo:
        if not fits((1,) * (len(shape) - x.rank) + x.shape, shape) or not are_sizes(shape):
            require(False, f"cannot broadcast {x} to {list(shape)}")
        return TensorInfo(x.dtype, shape)


@irdl_op_definition
class SliceOp(View):
    """Along each axis, `shape` elements from `starts` on, `steps` apart. Steps may be negative."""

    name = "graph.slice"
    starts = prop_def(Ints)
    steps = prop_def(Ints)
    shape = prop_def(Ints)

    @classmethod
    def infer(cls, x: TensorInfo, *, starts: Shape, steps: Shape, shape: Shape) -> TensorInfo:
        require(len(starts) == len(steps) == len(shape) == x.rank, "one entry is needed per axis")
        for extent, start, step, size in zip(x.shape, starts, steps, shape, strict=True):
            last = start + (size - 1) * step
            low, high = (start, last) if step > 0 else (last, start)
            # The order spares a run-time size the question whether it is zero.
            if size < 0 or not ((step and low >= 0 and high < extent) or size < 1):
                require(False, f"elements {start} to {last} are outside an axis of {x}")
        return TensorInfo(x.dtype, shape)


@irdl_op_definition
class WindowsOp(View):
    """Sliding windows. Each of `axes` counts positions, and gains a last axis within the window."""

    name = "graph.windows"
    axes = prop_def(Ints)
    sizes = prop_def(Ints)
    strides = prop_def(Ints)
    dilations = prop_def(Ints)

    @classmethod
    def infer(
        cls, x: TensorInfo, *, axes: Shape, sizes: Shape, strides: Shape, dilations: Shape
    ) -> TensorInfo:
        require_axes(x, axes)
        require(len(axes) == len(sizes) == len(strides) == len(dilations), "lengths differ")
        steps = min((*strides, *dilations), default=1)
        # A filter's gradient has windows as long as the result, which may be empty at run time.
        are_filled = all(n >= 0 if isinstance(n, Dim) else n > 0 for n in sizes)
        require(steps > 0 and are_filled, "windows must be positive")
        shape = x.shape
        for axis, *window in zip(axes, sizes, strides, dilations, strict=True):
            shape = with_size(shape, axis, window_count(shape[axis], *window))
        return TensorInfo(x.dtype, shape + sizes)


@irdl_op_definition
class OverlapAddOp(Primitive):
    """The adjoint of `windows`: add every window back onto the elements that it covers."""

    name = "graph.overlap_add"
    input = operand_def(TensorType)
    shape = prop_def(Ints)
    axes = prop_def(Ints)
    sizes = prop_def(Ints)
    strides = prop_def(Ints)
    dilations = prop_def(Ints)

    @classmethod
    def infer(cls, x: TensorInfo, *, shape: Shape, **windows: Shape) -> TensorInfo:
        result = TensorInfo(x.dtype, shape)
        require(WindowsOp.infer(result, **windows) == x, f"{x} is not the windows of {result}")
        return result


@irdl_op_definition
class WordsOp(Primitive):
    """The bits of each `count` neighbours along `axis` as one integer, with the first lowest."""

    name = "graph.words"
    input = operand_def(TensorType)
    axis = prop_def(IntAttr)
    count = prop_def(IntAttr)

    @classmethod
    def infer(cls, x: TensorInfo, *, axis: int, count: int) -> TensorInfo:
        require_axes(x, (axis,))
        word = {2: UINT16, 4: UINT32}.get(count * x.dtype.itemsize)
        if word is None or count < 2 or x.dtype == BOOL or x.shape[axis] % count > 0:
            raise VerifyException(f"axis {axis} of {x} does not make words of {count}")
        return TensorInfo(word, with_size(x.shape, axis, x.shape[axis] // count))


@irdl_op_definition
class PadOp(Primitive):
    """Put a scalar before, after and between the elements of each axis."""

    name = "graph.pad"
    input = operand_def(TensorType)
    fill = operand_def(TensorType)
    before = prop_def(Ints)
    after = prop_def(Ints)
    between = prop_def(Ints)

    @classmethod
    def infer(
        cls, x: TensorInfo, fill: TensorInfo, *, before: Shape, after: Shape, between: Shape
    ) -> TensorInfo:
        require(fill == (x.dtype, ()), f"the fill must be a {x.dtype.name} scalar")
        require(len(before) == len(after) == len(between) == x.rank, "one entry is needed per axis")
        require(are_sizes((*before, *after, *between)), "padding cannot be negative")
        axes = zip(x.shape, before, after, between, strict=True)
        shape = (low + size + maximum(size - 1, 0) * gap + high for size, low, high, gap in axes)
        return TensorInfo(x.dtype, tuple(shape))


@irdl_op_definition
class ConcatOp(Primitive):
    name = "graph.concat"
    inputs = var_operand_def(TensorType)
    axis = prop_def(IntAttr)

    @classmethod
    def infer(cls, *inputs: TensorInfo, axis: int) -> TensorInfo:
        require(inputs, "there is nothing to concatenate")
        require_same_dtype(*inputs)
        require_axes(inputs[0], (axis,))
        first, *others = ((x.rank, with_size(x.shape, axis, 0)) for x in inputs)
        if any(other != first for other in others):
            require(False, f"only axis {axis} may differ in {', '.join(map(str, inputs))}")
        total = sum(x.shape[axis] for x in inputs)
        return TensorInfo(inputs[0].dtype, with_size(inputs[0].shape, axis, total))


@irdl_op_definition
class GatherOp(Primitive):
    """`result[.., i, ..] = table[.., indices[.., i, ..], ..]`, with indices clamped to the axis.

    The operands have one rank, and broadcast against each other on the other axes.
    """

    name = "graph.gather"
    table = operand_def(TensorType)
    indices = operand_def(TensorType)
    axis = prop_def(IntAttr)

    @classmethod
    def infer(cls, table: TensorInfo, indices: TensorInfo, *, axis: int) -> TensorInfo:
        require_axes(table, (axis,))
        require(indices.dtype == INT64 and indices.rank == table.rank, f"bad indices {indices}")
        rows = with_size(table.shape, axis, 1)
        shape = tuple(a if same(b, 1) else b for a, b in zip(rows, indices.shape, strict=True))
        require(fits(rows, shape), f"indices {indices} do not broadcast against {table}")
        require(table.shape[axis] >= minimum(1, *shape), f"axis {axis} of {table} is empty")
        return TensorInfo(table.dtype, shape)


@irdl_op_definition
class ScatterOp(Primitive):
    """The table, with each update combined, in order, into the element that `gather` would read."""

    name = "graph.scatter"
    table = operand_def(TensorType)
    indices = operand_def(TensorType)
    updates = operand_def(TensorType)
    axis = prop_def(IntAttr)
    combiner = prop_def(StringAttr)

    @classmethod
    def infer(
        cls,
        table: TensorInfo,
        indices: TensorInfo,
        updates: TensorInfo,
        *,
        axis: int,
        combiner: str,
    ) -> TensorInfo:
        require_combiner(combiner, "replace")
        expected = GatherOp.infer(table, indices, axis=axis)
        require(updates == expected, f"updates are {updates}, expected {expected}")
        return table
