"""The faults in a node that PopART reports while it is built, and not later in a session."""

from collections.abc import Mapping, Sequence
from typing import Any

import onnx

from ..errors import listed, popart_exception
from .shapes import KnownTensors, Types, dims


def check_node(node: onnx.NodeProto, attributes: Mapping[str, Any], known: KnownTensors) -> None:
    shapes = [known.shape(id) for id in node.input]
    if node.domain or not shapes or (x := shapes[0]) is None:
        return
    kernel = attributes.get("kernel_shape")
    if node.op_type == "Conv" and len(shapes) > 1 and (weights := shapes[1]) is not None:
        if kernel and kernel != weights[2:]:
            raise popart_exception(
                f"kernel_shape, {listed(kernel)}, does not match inferred shape from weight input "
                f"'{node.input[1]}', {listed(weights[2:])}"
            )
        kernel = weights[2:]
    if node.op_type in ("Conv", "AveragePool", "MaxPool"):
        check_window(x[2:], kernel or [], attributes)
    pads = attributes.get("pads")
    if node.op_type == "Pad" and pads is not None and len(pads) != 2 * len(x):
        raise popart_exception(
            f"Padding vector (length {len(pads)}) doesn't contain 2 entries per input "
            f"dimension {len(x)}"
        )


def check_multiconv(
    name: str, convolutions: Sequence[Sequence[str]], parameters: Mapping[str, Sequence[Any]]
) -> None:
    op, counts = f"MultiConvOp '{name}'", list(map(len, convolutions))
    faults = {
        f"{op} has no input tensors. Provide at least one set of inputs": not counts,
        f"Each convolution of {op} must have at least two inputs - data and weights": (
            min(counts, default=2) < 2
        ),
        f"Each convolution of {op} can have at most three inputs - data, weights, and bias": (
            max(counts, default=2) > 3
        ),
    }
    faults |= {
        f"For {op}, number of {key} parameter sets ({len(sets)}) does not match the number of "
        f"input sets ({len(counts)})": len(sets) not in (0, len(counts))
        for key, sets in parameters.items()
    }
    for message in filter(faults.get, faults):
        raise popart_exception(message)


def check_window(
    extents: Sequence[int], kernel: Sequence[int], attributes: Mapping[str, Any]
) -> None:
    if not (rank := len(extents)):
        raise popart_exception("Input tensor has no spatial dimensions")
    strides, dilations = (attributes.get(name) or [1] * rank for name in ("strides", "dilations"))
    pads = attributes.get("pads") or [0] * (2 * rank)
    _check_steps("strides", strides, rank)
    if len(pads) != 2 * rank:
        raise popart_exception(
            f"Padding vector (length {len(pads)}) does not have 2 values for each spatial "
            f"dimension {rank}"
        )
    _check_steps("dilations", dilations, rank)
    _check_steps("inDilations", spread := attributes.get("inDilations") or [1] * rank, rank)
    if len(kernel) != rank:
        return
    extents = [(n - 1) * step + 1 for n, step in zip(extents, spread, strict=True)]
    shape: list[int] = []
    for axis, stride in enumerate(strides):
        room = extents[axis] + sum(pads[axis::rank]) - dilations[axis] * (kernel[axis] - 1) - 1
        shape.append((room + (stride - 1) * attributes.get("ceil_mode", 0)) // stride + 1)
    if min(shape) < 0:
        raise popart_exception(
            f"Window parameter values combine to give invalid spatial output shape: {listed(shape)}"
        )


def _check_steps(name: str, steps: Sequence[int], rank: int) -> None:
    if len(steps) != rank:
        raise popart_exception(
            f"Length of {name} vector {len(steps)} != number of spatial dimensions {rank}"
        )
    if min(steps) <= 0:
        raise popart_exception(f"Non-positive {name} {listed(steps)}")


def check_inferred(node: onnx.NodeProto, types: Types) -> None:
    for id, type in types.items():
        if min(dims(type), default=0) < 0:
            raise popart_exception(
                f"Output '{id}' of node '{node.name}' has invalid shape, {listed(dims(type))}. "
                "Values must be non-negative in each shape dimension."
            )
