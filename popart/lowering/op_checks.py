"""The faults in a node that a session's constructor reports, in PopART's words."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import onnx

from benday.api.extend.models import attribute
from benday.api.extend.rules import DataDependentShape, ShapesVary
from benday.api.extend.tensors import INTEGERS, Shape, Tensor

from ..config.configuration import Configuration
from ..config.patterns import EXCLUDABLE
from ..errors import listed, popart_exception
from ..tensorinfo import data_type_of, described
from .nodes import EXCLUDED, PARTIALS, PRODUCTS, identifier, printed
from .operand_types import BROADCASTING, scales_half


@dataclass(frozen=True)
class Op:
    node: onnx.NodeProto
    inputs: Sequence[Tensor]
    """Those that are not omitted."""
    opsets: Mapping[str, int]
    config: Configuration

    def get(self, name: str, default: Any = None) -> Any:
        return attribute(self.node, name, default)

    @property
    def opset(self) -> int:
        return self.opsets.get("", 1)

    def at(self, position: int) -> Tensor | None:
        """An input by its position in the node, where it may be omitted."""
        is_given = any(self.node.input[position : position + 1])
        return self.inputs[sum(map(bool, self.node.input[:position]))] if is_given else None

    @staticmethod
    def can_work_out(x: Tensor) -> bool:
        try:
            return x.known() is not None
        except (DataDependentShape, ShapesVary):
            return False

    def constant(self, position: int) -> list[int] | None:
        known = self.inputs[position].constant if position < len(self.inputs) else None
        return None if known is None else known.reshape(-1).tolist()

    def __str__(self) -> str:
        return printed(self.node, self.opsets)


Check = Callable[[Op], None]
_CHECKS: dict[str, list[Check]] = {}


def check_op(op: Op) -> None:
    for name in op.get(EXCLUDED, []):
        if name.decode() not in EXCLUDABLE:
            raise popart_exception(f"Invalid pattern name '{name.decode()}' in Op::excludePatterns")
    for check in _CHECKS.get(op.node.op_type, []):
        check(op)


def _checks(*op_types: str) -> Callable[[Check], Check]:
    def register(check: Check) -> Check:
        for op_type in op_types:
            _CHECKS.setdefault(op_type, []).append(check)
        return check

    return register


def _aligned(a: Shape, b: Shape) -> bool:
    return all(m == n or 1 in (m, n) for m, n in zip(a[::-1], b[::-1], strict=False))


def _require_frames(op: Op, a: Shape, b: Shape) -> None:
    if not _aligned(a, b):
        raise popart_exception(
            f"np broadcasting failed on '{op}', frames {list(a)} and {list(b)} are not aligned"
        )


@_checks(*BROADCASTING, "PRelu")
def _broadcasts(op: Op) -> None:
    operands = op.inputs[op.node.op_type == "Where" :]
    for a, b in ((a, b) for i, a in enumerate(operands) for b in operands[i + 1 :]):
        # Before opset 7, a slope lies along the channels.
        is_old_slope = op.node.op_type == "PRelu" and op.opset < 7
        if op.get("axis") is None and not is_old_slope:
            _require_frames(op, a.shape, b.shape)
        are_integers = a.dtype in INTEGERS and b.dtype in INTEGERS
        is_narrowed = are_integers and 8 in (a.dtype.itemsize, b.dtype.itemsize)
        is_allowed = op.node.op_type == "Pow" or (op.node.op_type == "Mul" and scales_half(a, b))
        if a.dtype != b.dtype and not is_narrowed and not is_allowed:
            raise popart_exception(
                f"np broadcasting failed on '{op}', incompatible types "
                f"{data_type_of(a.dtype).name} and {data_type_of(b.dtype).name} "
                f"(shapes {listed(a.shape)} and {listed(b.shape)})"
            )


@_checks("MatMul")
def _product(op: Op) -> None:
    (a, b), names = op.inputs, op.node.input
    for x, name, side in zip((a, b), names, ("lhs", "rhs"), strict=True):
        if not x.rank:
            raise popart_exception(f"{op} doesn't support scalar tensor {name} as the {side} input")
    _require_frames(op, a.shape[:-2], b.shape[:-2])
    if a.shape[-1] != b.shape[-min(b.rank, 2)]:
        raise popart_exception(
            f"{op} contracting dimensions unequal: lhs '{names[0]}' {listed(a.shape)}, "
            f"rhs '{names[1]}' {listed(b.shape)}"
        )


@_checks("Gemm")
def _general_product(op: Op) -> None:
    (a, b, *bias), names = op.inputs, op.node.input
    if a.rank != 2 or b.rank != 2:
        return
    lhs, rhs = (
        x.shape[::-1] if op.get(flag) else x.shape for x, flag in [(a, "transA"), (b, "transB")]
    )
    if lhs[1] != rhs[0]:
        raise popart_exception(
            f"{op} contracting dimensions unequal: lhs '{names[0]}' {listed(lhs)}, "
            f"rhs '{names[1]}' {listed(rhs)}"
        )
    for c in bias:
        _require_frames(op, (lhs[0], rhs[1]), c.shape)


@_checks(*PRODUCTS)
def _partials(op: Op) -> None:
    given = op.get(PARTIALS) or op.config.partials(op.node.op_type)
    for text in [given] if isinstance(given, str) else map(bytes.decode, given):
        if text.lower() in ("half", "float"):
            continue
        if "Conv" in op.node.op_type:
            raise popart_exception(f"Bad partialsType '{text}'. It must be 'float' or 'half'")
        raise popart_exception(
            f"Unable to get option 'partialsTypeMatMul' from string '{text}'. "
            "Possible values are 'float' and 'half' in any letter case."
        )


_REDUCTIONS = "Sum Mean Max Min Prod L1 L2 LogSum LogSumExp SumSquare Median"


def _require_axes(axes: Sequence[int], rank: int, *, past_end: bool = False) -> None:
    last = rank if past_end else rank - 1
    for axis in axes:
        if not -rank <= axis <= last:
            raise popart_exception(f"Axis {axis} is out of acceptable range [{-rank}, {last}]")


def _given_axes(op: Op) -> list[int]:
    return [axis for axis in op.get("axes", [op.get("axis")]) if axis is not None]


@_checks("ArgMax", "ArgMin", "Concat", "Split", "TopK", "Sort", "Squeeze", "Slice")
@_checks(*(f"Reduce{kind}" for kind in _REDUCTIONS.split()))
def _axes(op: Op) -> None:
    _require_axes(_given_axes(op), op.inputs[0].rank)


@_checks("Flatten", "Softmax", "LogSoftmax", "Hardmax")
def _split_axis(op: Op) -> None:
    """These cut a shape in two, and the second part may be empty."""
    _require_axes(_given_axes(op), op.inputs[0].rank, past_end=True)


@_checks("Unsqueeze", "OneHot")
def _new_axes(op: Op) -> None:
    axes = _given_axes(op)
    _require_axes(axes, op.inputs[0].rank + len(axes))


@_checks("CumSum", "Slice")
def _axes_as_input(op: Op) -> None:
    position = 1 if op.node.op_type == "CumSum" else 3
    if any(op.node.input[position : position + 1]):
        _require_axes(op.constant(position) or [], op.inputs[0].rank)


@_checks("Gather", "GatherElements", "GroupedGather", "Scatter", "ScatterElements", "ScatterReduce")
def _indexed_axis(op: Op) -> None:
    rank, axis = op.inputs[0].rank, op.get("axis", 0)
    if not -rank <= axis < rank:
        raise popart_exception(
            f"{op.node.op_type}Op::setup axis = {axis} is outside the acceptable range "
            f"[{-rank}, {rank - 1}]"
        )


@_checks("Reshape")
def _one_unknown(op: Op) -> None:
    if (op.get("shape") or op.constant(1) or []).count(-1) > 1:
        raise popart_exception(
            "shape input to ReshapeOp can only use -1 to specify one unknown dimension"
        )


@_checks("Transpose")
def _permutation(op: Op) -> None:
    x, perm = op.inputs[0], op.get("perm")
    if perm and len(perm) != x.rank:
        raise popart_exception(
            f"Rank of permutation tensor {listed(perm)}, rank {len(perm)} must be equal to rank "
            f"of input tensor, shape {listed(x.shape)}, rank {x.rank}."
        )


@_checks("Expand")
def _expansion(op: Op) -> None:
    if not _aligned(op.inputs[0].shape, tuple(op.constant(1) or ())):
        raise popart_exception(
            "Expand shape constraint: corresponding dimensions must have the same value or one "
            "of them must be 1"
        )


@_checks("Nll")
def _labels(op: Op) -> None:
    p, labels = op.inputs
    if labels.shape != p.shape[:-1]:
        raise popart_exception(
            f"The label tensor ({described(labels.info)}) must have shape {listed(p.shape[:-1])} "
            f"to match all but the final dimension of the probabilities tensor "
            f"({described(p.info)})"
        )


@_checks("BatchNormalization")
def _batch_norm(op: Op) -> None:
    x, *parameters = op.inputs
    if x.rank < 3:
        raise popart_exception(f"batch norm requires X to have a rank >= 3. X is rank {x.rank}")
    shape = x.shape[1:2] if op.get("spatial", 1) else x.shape[1:]
    for name, given in zip(("scale", "B", "mean", "var"), parameters, strict=False):
        if given.shape != shape:
            raise popart_exception(
                f"expected shape of batch norm input {name} to be {listed(shape)}, "
                f"but it is {listed(given.shape)}"
            )


@_checks("Dropout", "ShapedDropout")
def _ratio(op: Op) -> None:
    if not 0 <= (ratio := op.get("ratio", 0.5)) < 1:
        raise popart_exception(
            f"{identifier(op.node, op.opsets)} ratio value {ratio:g} is not valid. "
            "Please use a value in the interval [0,1)"
        )


@_checks("RandomNormal", "RandomUniform", "RandomNormalLike", "RandomUniformLike", "Multinomial")
def _no_seed(op: Op) -> None:
    if op.get("seed") is not None:
        raise popart_exception(
            f"{identifier(op.node, op.opsets)}: Optional seed attribute is not supported. "
            "Use session::setRandomSeed instead."
        )
