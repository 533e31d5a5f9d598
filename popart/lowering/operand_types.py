"""The operand types that PopART takes, and ONNX does not."""

from collections.abc import Iterable

from benday.api.extend.rules import Call
from benday.api.extend.tensors import (
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    FLOATS,
    INT64,
    INTEGERS,
    UINT64,
    Tensor,
)

from .nodes import type_variables

BROADCASTING = (
    *("Add", "Sub", "Mul", "Div", "Pow", "Mod", "Fmod", "Remainder", "Atan2", "Where"),
    *("Equal", "Less", "Greater", "And", "Or", "Xor", "Sum", "Mean", "Max", "Min"),
    *("BitwiseAnd", "BitwiseOr", "BitwiseXor", "BitwiseXnor", "BitShift"),
)


def scales_half(a: Tensor, b: Tensor) -> bool:
    """Whether one is float16 and the other a single float32, which Mul alone allows."""
    return any(
        x.dtype == FLOAT16 and y.dtype == FLOAT32 and y.size == 1 for x, y in [(a, b), (b, a)]
    )


def narrowed(x: Tensor, peers: Iterable[Tensor]) -> Tensor:
    """An IPU has no 64-bit integers, so there they are the same as those of 32 bits."""
    narrow = (y.dtype for y in peers if y.dtype in INTEGERS and y.dtype.itemsize < 8)
    return x.cast(next(narrow, x.dtype)) if x.dtype in (INT64, UINT64) else x


def _unified(call: Call) -> list[Tensor | None]:
    """The inputs, with no 64-bit integer where its op wants the type of a narrower one."""
    node = call.node.proto
    variables, result = type_variables(node, {node.domain: call.node.opset})
    # Indices and bounds keep their width: the end of a slice is often the largest int64.
    is_data = [node.op_type in BROADCASTING or (result and x == result) for x in variables]
    data = {i: x for i, x in enumerate(call.inputs) if x is not None and is_data[i]}
    return [narrowed(x, data.values()) if i in data else x for i, x in enumerate(call.inputs)]


def with_any_types(call: Call) -> list[Tensor]:
    inputs = _unified(call)
    match call.node.proto.op_type, inputs:
        case "And" | "Or" | "Xor" | "Not", _:
            inputs = [x if x is None else x.cast(BOOL) for x in inputs]
        case "Floor" | "Ceil" | "Round", [Tensor() as x] if x.dtype in INTEGERS:
            return [x]
        case "Sqrt", [Tensor() as x] if x.dtype in INTEGERS:
            return [call(x.cast(FLOAT64))[0].cast(x.dtype)]
        case "IsInf", [Tensor() as x] if x.dtype not in FLOATS:
            inputs = [x.cast(FLOAT32)]
        case "Pad", [Tensor() as x, pads, Tensor() as fill, *rest]:
            inputs = [x, pads, fill.cast(x.dtype), *rest]
        case "ReverseSequence", [x, Tensor() as lengths]:
            inputs = [x, lengths.cast(INT64)]
    return call(*inputs)
