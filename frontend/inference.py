"""What ONNX's own inference can tell of types and shapes while dimensions are still symbolic."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import onnx
from onnx import shape_inference

from ..support.errors import BendayError
from ..support.signature import Port
from .files import tensors
from .files.protos import copied

FAILURES = (shape_inference.InferenceError, onnx.checker.ValidationError, RuntimeError, ValueError)
_INVENTED = "unk__"
"""How inference starts the symbols that it makes up."""


def infer_ports(
    model: onnx.ModelProto, inputs: Iterable[Port] | None = None, *, strict: bool = False
) -> dict[str, Port]:
    """What is known of each tensor of the main graph. A strict failure is one of `FAILURES`.

    With other `inputs`, the shapes that the model declares for its outputs no longer count.
    """
    model = copied(model)
    graph = model.graph
    model.ir_version = max(model.ir_version, 4)
    del graph.value_info[:]
    if inputs is not None:
        del graph.input[:], graph.output[:]
        graph.input.extend(map(tensors.declare, inputs))
    for value in graph.output:
        if known_port(value).dtype is None:
            value.ClearField("type")
    try:
        graph = shape_inference.infer_shapes(model, strict_mode=strict, data_prop=True).graph
    except FAILURES:
        if strict:
            raise
    ports = {}
    for tensor in graph.initializer:
        dtype, shape = tensors.tensor_info(tensor)
        ports[tensor.name] = Port(tensor.name, dtype, list(shape))
    for value in (*graph.value_info, *graph.output, *graph.input):
        if (port := known_port(value)).dtype is not None:
            ports[port.name] = port
    return ports


def completed_outputs(model: onnx.ModelProto, declared: Mapping[str, Port]) -> list[Port]:
    """With the types and sizes that the model leaves out, as far as they can be inferred."""
    is_open = lambda x: x.shape is None or not all(isinstance(n, int) for n in x.shape)
    found = infer_ports(model) if any(map(is_open, declared.values())) else {}
    return [found.get(name, port) if is_open(port) else port for name, port in declared.items()]


def known_port(value: onnx.ValueInfoProto) -> Port:
    try:
        port = tensors.read_port(value)
    except BendayError:
        return Port(value.name, None, None)
    sizes = port.shape and [None if str(n).startswith(_INVENTED) else n for n in port.shape]
    return replace(port, shape=sizes)


def known_tensors(graph: onnx.GraphProto) -> dict[str, onnx.TensorProto]:
    """The small initializers and Constant nodes, by name."""
    known = {t.name: t for t in graph.initializer if not tensors.is_large(t)}
    for node in graph.node:
        for attribute in node.attribute if node.op_type == "Constant" and node.output else ():
            if attribute.name == "value":
                known[node.output[0]] = attribute.t
            elif attribute.name == "value_ints":
                known[node.output[0]] = onnx.helper.make_tensor(
                    "", onnx.TensorProto.INT64, [len(attribute.ints)], attribute.ints
                )
    return known
