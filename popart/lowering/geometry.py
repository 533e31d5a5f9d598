"""The standard ops whose shapes or positions PopART works out in its own way, up to opset 11."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from benday.api.extend import tensors as f
from benday.api.extend.rules import Call
from benday.api.extend.tensors import FLOAT32, Tensor


def _scan(call: Call) -> list[Tensor]:
    """A vector is scanned in pieces of one element, and the body's outputs are concatenated."""
    if call.node.opset < 9:
        return call()
    attributes, inputs = dict(call.attributes), list(call.inputs)
    states = len(inputs) - attributes["num_scan_inputs"]
    joined = attributes.pop("scan_output_axes", [])
    axes = list(attributes.get("scan_input_axes") or [0] * (len(inputs) - states))
    for number, x in enumerate(inputs[states:]):
        if x.rank == 1:
            inputs[states + number], axes[number] = x.unsqueeze(1), x.axis(axes[number])
    results = replace(call, attributes=attributes)(*inputs, scan_input_axes=axes)
    pairs = zip(results[states:], joined or [0] * (len(results) - states), strict=True)
    return [*results[:states], *(y if y.rank == 1 else _concatenated(y, axis) for y, axis in pairs)]


def _concatenated(pieces: Tensor, axis: int) -> Tensor:
    count, *shape = pieces.shape
    if not -len(shape) <= axis < len(shape):
        raise ValueError(f"a scan output of rank {len(shape)} has no axis {axis}")
    shape[axis := axis % len(shape)] *= count
    return pieces.move_axis(0, axis).reshape(shape)


def resize(call: Call, *, literal: bool = True) -> list[Tensor]:
    """Opsets 10 and 11 are one op. PyTorch's choice of neighbour is the default of the first."""
    is_first, attributes = call.node.opset < 11, dict(call.attributes)
    x, *others = call.inputs
    roi, scales, sizes, *_ = [*[None] * is_first, *others, None, None, None]
    if attributes.get("nearest_mode", "pytorch" if is_first else None) == "pytorch":
        attributes["nearest_mode"] = "floor"
        if attributes.get("mode", "nearest") == "nearest":
            attributes["coordinate_transformation_mode"] = "asymmetric"
            if scales is not None and scales.size == x.rank:
                factors, extents = scales.known().astype(FLOAT32), np.array(x.shape, FLOAT32)
                scales = f.constant(np.where(np.floor(factors * extents) == extents, 1, factors))
    opset = max(call.node.opset, 11)
    return call.instead("Resize", opset, x, roi, scales, sizes, literal=literal, **attributes)


def _conv_transpose(call: Call) -> list[Tensor]:
    """An odd amount to crop goes on the other side than in ONNX."""
    if not call.attributes.get("output_shape"):
        return call()
    is_upper = call.attributes.get("auto_pad") == "SAME_UPPER"
    return call(pads=None, auto_pad="SAME_LOWER" if is_upper else "SAME_UPPER")


def _scatter(call: Call) -> list[Tensor]:
    """The indices choose from the leading corner of the updates."""
    x, indices, updates = call.inputs
    return call(x, indices, updates[tuple(map(slice, indices.shape[: updates.rank]))])


GEOMETRY: dict[str, Callable[[Call], list[Tensor]]] = {
    "Scan": _scan,
    "Resize": resize,
    "ConvTranspose": _conv_transpose,
    "Scatter": _scatter,
    "ScatterElements": _scatter,
}
