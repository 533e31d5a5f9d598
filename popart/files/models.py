"""Reads, checks and writes ONNX models by PopART's conventions."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, helper, numpy_helper

from benday.frontend import loading, protos, tensors

from ..errors import popart_exception
from .external_data import admit, file_of, is_external, is_stored_in, offset_of, write_external

ModelOrFilename = str | bytes | os.PathLike
PRODUCER = loading.PRODUCER
GRAPHCORE = "ai.graphcore"


def load_model(source: ModelOrFilename) -> onnx.ModelProto:
    """The model in a file, if there is one of that name, or else in the bytes themselves."""
    data = source if isinstance(source, bytes) else os.fsencode(source)
    model = onnx.ModelProto()
    path = os.fsdecode(data) if len(data) < 4096 and os.path.isfile(data) else None
    try:
        model.ParseFromString(Path(path).read_bytes() if path else data)
    except (OSError, DecodeError):
        model.Clear()
    if not model.HasField("graph"):
        raise popart_exception(
            f"Failed to load a ModelProto from the string '{data[:200].decode(errors='replace')}'."
            "\nCheck that it is either a valid path to an existing onnx model file, "
            "or a valid onnx ModelProto string."
        )
    admit(tensors_in(model.graph), path)
    _unpack(model)
    return model


def _unpack(model: onnx.ModelProto) -> None:
    """Put the narrow tensors that PopART packs in standard form, and say so in the model."""
    by_popart = loading.written_by_popart(model)
    for tensor in tensors_in(model.graph):
        tensors.unpack_narrow(tensor, by_popart)
    if by_popart:
        model.producer_name = PRODUCER


def load_for_editing(source: ModelOrFilename) -> onnx.ModelProto:
    model = load_model(source)
    model.producer_name = PRODUCER
    check_model(model)
    return model


def check_model(model: onnx.ModelProto) -> None:
    """Run ONNX's checker, allowing for untyped outputs and for PopART's external data."""
    lenient = onnx.ModelProto()
    lenient.CopyFrom(model)
    del lenient.graph.output[:]
    lenient.graph.output.extend(
        value for value in model.graph.output if value.type.tensor_type.HasField("shape")
    )
    if not lenient.opset_import:
        lenient.opset_import.add(domain=GRAPHCORE, version=1)
    for tensor in filter(is_external, tensors_in(lenient.graph)):
        tensor.CopyFrom(TensorProto(name=tensor.name, data_type=tensor.data_type, dims=[0]))
    try:
        onnx.checker.check_model(lenient)
    except onnx.checker.ValidationError as error:
        raise popart_exception(f"The model is not valid ONNX: {error}") from None


def graphs_in(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """A graph and all that are nested in it."""
    return (body for body in protos.bodies(graph) if isinstance(body, onnx.GraphProto))


def tensors_in(graph: onnx.GraphProto) -> Iterator[TensorProto]:
    for inner in graphs_in(graph):
        yield from inner.initializer
        yield from (a.t for node in inner.node for a in node.attribute if a.HasField("t"))


def to_tensor(array: np.ndarray, name: str = "") -> TensorProto:
    """The elements go in a typed field, where programs look for them, and not in `raw_data`."""
    element = helper.np_dtype_to_tensor_dtype(array.dtype)
    if element != TensorProto.FLOAT:
        return helper.make_tensor(name, element, array.shape, array.reshape(-1))
    # A packed field is encoded as a bytes field is, so large weights need no loop over elements.
    encoded = bytearray(TensorProto(raw_data=array.tobytes()).SerializeToString())
    encoded[0] = TensorProto.FLOAT_DATA_FIELD_NUMBER << 3 | encoded[0] & 7
    tensor = TensorProto(name=name, data_type=element, dims=array.shape)
    tensor.MergeFromString(bytes(encoded))
    return tensor


def to_array(tensor: TensorProto) -> np.ndarray:
    if not is_external(tensor):
        return numpy_helper.to_array(tensor)
    location = file_of(tensor)
    dtype, count = (
        helper.tensor_dtype_to_np_dtype(tensor.data_type),
        np.prod(tensor.dims, dtype=int),
    )
    array = np.fromfile(location, dtype, count, offset=offset_of(tensor))
    if array.size != count:
        raise popart_exception(f"File '{location}' is too short for tensor '{tensor.name}'")
    return array.reshape(tuple(tensor.dims))


def initializers_named(model: onnx.ModelProto, ids: Sequence[str]) -> list[TensorProto]:
    initializers = {tensor.name: tensor for tensor in model.graph.initializer}
    for id in ids:
        if id not in initializers:
            raise popart_exception(f"Tensor '{id}' is not an initializer")
    return [initializers[id] for id in dict.fromkeys(ids)]


def save_externally(model: onnx.ModelProto, ids: Sequence[str], filename: str) -> None:
    """Move the data of some initializers to a file, back to back."""
    if not Path(filename).parent.is_dir():
        raise popart_exception(
            f"Attempting to save initializers to '{filename}', "
            "but its parent directory does not exist"
        )
    chosen = initializers_named(model, ids)
    for tensor in filter(is_external, chosen):
        raise popart_exception(f"Tensor '{tensor.name}' already has an external data_location")
    # What an earlier call put in this file is nowhere else.
    kept = [tensor for tensor in tensors_in(model.graph) if is_stored_in(tensor, filename)]
    write_external(filename, [(tensor, to_array(tensor)) for tensor in (*kept, *chosen)])
