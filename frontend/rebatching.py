"""Frees a graph from the batch size that its exporter wrote into Reshape targets.

Shapes are inferred twice, for the old batch size and for a multiple of it. A Reshape whose input
grows and whose output does not has the size baked in.
"""

import math
from collections.abc import Collection, Iterable, Mapping

import numpy as np
import onnx

from ..support.dtypes import Shape
from ..support.errors import InputError
from ..support.signature import Port
from .files import protos, tensors
from .inference import FAILURES, infer_ports, known_tensors
from .loading import Contents

_GROWTH = 3
_ANY_SIZE = 7
"""Stands for the symbolic dimensions other than the batch."""


def relax_batch(contents: Contents, inputs: Collection[Port], name: str, batch: int) -> Contents:
    """A copy that takes any batch size, where axis 0 of the input `name` was `batch`."""
    # The other inputs may be relaxed next, or may only happen to start with the same size.
    free = {port.name for port in inputs if port.shape and not isinstance(port.shape[0], int)}
    alike = {port.name for port in inputs if port.shape and port.shape[0] == batch}
    try:
        return _relax(contents.copy(), inputs, free | alike, batch)
    except InputError:
        if alike == {name}:
            raise
        return _relax(contents.copy(), inputs, free | {name}, batch)


def require_consistent(model: onnx.ModelProto, old: Iterable[Port], new: Iterable[Port]) -> None:
    """Refuse new input shapes with which a graph is known to fail, unless it did with the old."""
    if (fault := _fault(model, list(new))) and not _fault(model, list(old)):
        raise InputError(f"the graph has the old size built in: {fault}")


def _fault(model: onnx.ModelProto, inputs: list[Port]) -> str | None:
    try:
        shapes = _static(infer_ports(model, inputs, strict=True))
    except FAILURES as error:
        return str(error).strip().splitlines()[0]
    for node in _reshapes(model.graph):
        source, target = shapes.get(node.input[0]), shapes.get(node.output[0])
        if source is not None and target is not None and math.prod(source) != math.prod(target):
            return f"{protos.describe(node)} would reshape {list(source)} to {list(target)}"
    return None


def sized(port: Port, batch: int | None = None) -> Port:
    """The port with a size for each symbol."""
    if not port.shape:
        return port
    sizes = [size if isinstance(size, int) else _ANY_SIZE for size in port.shape]
    return Port(port.name, port.dtype, [sizes[0] if batch is None else batch, *sizes[1:]])


def _relax(contents: Contents, inputs: Collection[Port], batched: set[str], batch: int) -> Contents:
    before, after = (
        [sized(port, size if port.name in batched else None) for port in inputs]
        for size in (batch, batch * _GROWTH)
    )
    fixed = all(isinstance(size, int) for port in inputs for size in (port.shape or ())[1:])
    model, taken = contents.proto, contents.tensor_names()
    known, varying = known_tensors(model.graph), protos.dependents(model.graph.node, batched)
    old, new = (_static(infer_ports(model, ports)) for ports in (before, after))
    interleaved = False  # Whether some axis holds the batch, but does not start with it.
    for node in _reshapes(model.graph):
        (data, shape), output = node.input, node.output[0]
        written = tensors.read_tensor(known[shape]).ravel().tolist() if shape in known else None
        unclear = InputError(f"it is not clear where {protos.describe(node)} puts the batch")
        if data not in old or data not in new or output not in old:
            # Without a -1, a wrong target is at least an error when the model is compiled.
            if data in varying and written and written[0] == batch and -1 in written:
                raise unclear
            continue
        source, result, now = old[data], old[output], new.get(output)
        axes = [axis for axis, (a, b) in enumerate(zip(source, new[data], strict=False)) if a != b]
        if not axes:
            continue
        axis = _batch_axis(source, axes[0], result, batch) if len(axes) == 1 else None
        interleaved |= axis is None
        if axis is None or now == (*result[:axis], result[axis] * _GROWTH, *result[axis + 1 :]):
            continue
        fits = now is None or math.prod(now) == math.prod(new[data])
        if fits and (interleaved or (shape in varying and (batch == 1 or not fixed))):
            continue  # The graph knows better than a guess.
        if interleaved or not (fixed or written):
            raise unclear
        target = list(written or result)
        if axis == axes[0] and source[axis] == result[axis]:
            target[axis] = 0  # which copies the input's size
        elif fixed or -1 not in target:
            target = [result[a] if size == -1 else size for a, size in enumerate(target)]
            target[axis] = -1
        else:
            raise unclear
        node.input[1] = name = protos.fresh_name(f"{output}/shape", taken)
        taken.add(name)
        del node.attribute[:]  # allowzero
        contents.add(name, np.array(target, np.int64))
        new = _static(infer_ports(model, after))
    require_consistent(model, before, after)
    return contents


def _batch_axis(source: Shape, axis: int, result: Shape, batch: int) -> int | None:
    """The axis of a Reshape's result that starts with the batch, as `axis` of its source does."""
    outer = math.prod(source[:axis])
    starts = [a for a in range(len(result)) if math.prod(result[:a]) == outer]
    whole = [a for a in starts if result[a] == source[axis]]
    if axis in whole:
        return axis
    # A batch of 1 could as well be the end of the axis before, unless there is none.
    candidates = starts if outer == 1 or batch > 1 else whole
    return next((a for a in candidates if result[a] % batch == 0), None)


def _reshapes(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    return [n for n in graph.node if n.op_type == "Reshape" and len(n.input) == 2 and n.output]


def _static(ports: Mapping[str, Port]) -> dict[str, Shape]:
    return {
        name: tuple(size for size in port.shape if isinstance(size, int))
        for name, port in ports.items()
        if port.shape is not None and all(isinstance(size, int) for size in port.shape)
    }
