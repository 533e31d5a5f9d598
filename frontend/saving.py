"""Writes a network, with new weights, as a clean inference model."""

import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import BinaryIO

import numpy as np
import onnx
from onnx import helper

from ..support import wire
from ..support.arguments import require_metadata
from ..support.dtypes import TensorInfo
from ..support.errors import BendayError, InputError
from ..support.files import FilePath, atomic_write, check_destination
from ..support.signature import Port
from . import calls, notes
from .files import protos, tensors
from .files.external_data import location_of, write_external
from .files.sources import ModelReader
from .inference import infer_ports
from .loading import PRODUCER
from .network import Network

SINGLE_FILE_LIMIT = 2**31 - 2**20
"""Protobuf reads no message of 2 GB. The margin is for the framing of the tensors."""
_SIDE_ALIGNMENT = 4096


def save_model(
    network: Network,
    path: FilePath,
    weights: Mapping[str, np.ndarray],
    outputs: Sequence[str] | None = None,
    metadata: Mapping[str, str] | None = None,
) -> None:
    """Write what `outputs` need: by default, the model's own. `weights` replace initializers."""
    check_destination(path := os.fspath(path))
    model = _inference_model(network, list(network.outputs if outputs is None else outputs))
    helper.set_model_props(model, {**protos.metadata(model), **require_metadata(metadata)})

    def read(name: str) -> np.ndarray:
        if name not in weights:
            return network.read(name)
        array, original = np.asarray(weights[name]), network.initializers[name]
        found, expected = (TensorInfo(x.dtype, x.shape) for x in (array, original))
        if found != expected:
            raise InputError(f'the weight "{name}" is {found}, but the model has {expected}')
        return array

    constants = network.constants - network.contents.nested
    large = [protos.copied(t) for t in model.graph.initializer if tensors.is_large(t)]
    small = [t.name for t in model.graph.initializer if not tensors.is_large(t)]
    protos.replace_all(model.graph.initializer, (tensors.whole_tensor(n, read(n)) for n in small))
    sizes = (tensors.tensor_info(t).nbytes + 2 * t.ByteSize() for t in large)
    if model.ByteSize() + sum(sizes) < SINGLE_FILE_LIMIT:
        with atomic_write(path) as file:
            payloads = {tensor.name: tensors.payload_of(read(tensor.name)) for tensor in large}
            file.writelines(_serialise(model, large, constants, payloads))
        return

    # The side file gets a new name, so that the old model stays whole until it is replaced.
    names = (f"{path}{f'.{n}' if n else ''}.data" for n in itertools.count())
    side, obsolete = next(n for n in names if not os.path.lexists(n)), _own_side_files(path)
    try:
        with atomic_write(side) as file:
            _write_side_file(file, os.path.basename(side), large, read)
        with atomic_write(path) as file:
            file.writelines(_serialise(model, large, constants, {}))
    except BendayError:
        _remove([side])
        raise
    _remove(obsolete - {side})


def _remove(paths: Iterable[str]) -> None:
    for path in paths:
        with suppress(OSError):
            os.unlink(path)


def _own_side_files(path: str) -> set[str]:
    """The side files of the model now at `path` that are named after it."""
    try:
        initializers = ModelReader(path).proto.graph.initializer
    except BendayError:
        return set()
    folder, name = os.path.split(path)
    own = re.compile(re.escape(name) + r"(\.\d+)?\.data")
    values = (str(location_of(tensor)) for tensor in initializers)
    return {os.path.join(folder, value) for value in values if own.fullmatch(value)}


def _write_side_file(
    file: BinaryIO,
    location: str,
    large: Iterable[onnx.TensorProto],
    read: Callable[[str], np.ndarray],
) -> None:
    for tensor in large:
        file.write(bytes(-file.tell() % _SIDE_ALIGNMENT))
        write_external(file, location, tensor, read(tensor.name))


def _serialise(
    model: onnx.ModelProto,
    large: Iterable[onnx.TensorProto],
    constants: set[str],
    payloads: Mapping[str, bytes | memoryview],
) -> wire.Chunks:
    """Constants become nodes again, so that the saved model does not offer them for training."""
    nodes: wire.Chunks = []
    initializers: wire.Chunks = []
    for header in large:
        tensor: wire.Chunks = [header.SerializeToString()]
        if header.name in payloads:
            tensor += wire.field(wire.TENSOR_RAW_DATA, payloads[header.name])
        if header.name not in constants:
            initializers += wire.field(wire.GRAPH_INITIALIZER, *tensor)
            continue
        node = helper.make_node("Constant", [], [header.name]).SerializeToString()
        value = onnx.AttributeProto(name="value", type=onnx.AttributeProto.TENSOR)
        attribute = [value.SerializeToString(), *wire.field(wire.ATTRIBUTE_TENSOR, *tensor)]
        nodes += wire.field(wire.GRAPH_NODE, node, *wire.field(wire.NODE_ATTRIBUTE, *attribute))
    graph = wire.field(wire.MODEL_GRAPH, *nodes, model.graph.SerializeToString(), *initializers)
    return [protos.copied(model, "graph").SerializeToString(), *graph]


def _inference_model(network: Network, outputs: Sequence[str]) -> onnx.ModelProto:
    if not outputs:
        raise InputError(f"{network.label} has no outputs to save")
    for name in outputs:
        if not network.has_tensor(name):
            raise InputError(f'{network.label} has no tensor "{name}" to save as an output')
    contents = network.contents.copy()
    model, graph = contents.proto, contents.proto.graph
    for body in reversed(protos.model_bodies(model)):
        nodes = [new for node in body.node for new in _for_inference(node, network.opsets.get(""))]
        protos.replace_all(body.node, nodes)

    # Only now is it known what is needed: a training_mode input, say, no longer is.
    edited = Network(contents)
    kept, read = edited.needed(outputs)
    protos.replace_all(graph.node, (edited.nodes[index] for index in kept))
    protos.replace_all(graph.initializer, (t for t in graph.initializer if t.name in read))
    # Before IR version 4, every initializer had to be listed, and none could be fed.
    fed = read - network.initializers.keys() if model.ir_version < 4 else read
    protos.replace_all(graph.input, (value for value in graph.input if value.name in fed))
    notes.forget_shapes(graph)
    del graph.quantization_annotation[:], model.training_info[:]
    _declare_outputs(model, outputs, network.outputs)
    _drop_unused_definitions(model, network.opsets)
    model.ir_version, model.producer_name = max(model.ir_version, 4), PRODUCER
    model.ClearField("producer_version")
    if not graph.name:
        graph.name = "model"
    return model


def _for_inference(node: onnx.NodeProto, opset: int | None) -> Iterator[onnx.NodeProto]:
    """The node as it runs in inference, and nodes that give the outputs which it then lacks."""
    switches = not node.domain and node.op_type in ("Dropout", "BatchNormalization")
    for index, attribute in reversed(list(enumerate(node.attribute))):
        mode = switches and attribute.name in ("training_mode", "is_test")
        if mode or attribute.name.startswith("__"):
            del node.attribute[index]
    if switches and opset is not None and opset < 7:
        node.attribute.append(helper.make_attribute("is_test", 1))
    statistics = []
    if switches and node.op_type == "Dropout":
        del node.input[1 + (notes.DROPS_IN_TRAINING in protos.metadata(node)) :]
    elif switches:
        statistics = list(zip(itertools.cycle(node.input[3:5]), node.output[1:]))
        del node.output[1:]
    yield node
    yield from (helper.make_node("Identity", [old], [new]) for old, new in statistics if new)


def _declare_outputs(
    model: onnx.ModelProto, names: Sequence[str], declared: Mapping[str, Port]
) -> None:
    originals = {value.name: value for value in model.graph.output}
    is_whole = lambda port: port.is_sequence or (port.dtype is not None and port.shape is not None)
    whole = {name for name, port in declared.items() if is_whole(port)}
    ports = {} if whole.issuperset(names) else {**declared, **infer_ports(model)}
    values = (
        originals[n] if n in whole else tensors.declare(ports.get(n) or Port(n, None, None))
        for n in dict.fromkeys(names)
    )
    protos.replace_all(model.graph.output, values)


def _drop_unused_definitions(model: onnx.ModelProto, opsets: Mapping[str, int]) -> None:
    functions, domains = calls.local_functions(model), {""}
    called: set[calls.FunctionKey] = set()
    pending: list[protos.Body] = [model.graph]
    while pending:
        for node in (node for body in protos.bodies(pending.pop()) for node in body.node):
            domains.add(node.domain)
            if (key := calls.callee_key(node)) in functions and key not in called:
                called.add(key)
                pending += [functions[key], *protos.graphs_in(functions[key].attribute_proto)]
    protos.replace_all(model.functions, (f for key, f in functions.items() if key in called))
    imports = (helper.make_opsetid(d, version) for d, version in opsets.items() if d in domains)
    protos.replace_all(model.opset_import, imports)
