"""Reads, checks and writes ONNX models by PopART's conventions."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, helper, numpy_helper

from benday.api.extend import models

from ..errors import popart_exception, translated
from .external_data import admit, file_of, is_stored_in, move_to_file

ModelOrFilename = str | bytes | os.PathLike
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
            f"Failed to load a ModelProto from the string '{data[:4096].decode(errors='replace')}'."
            "\nCheck that it is either a valid path to an existing onnx model file, "
            "or is a valid onnx ModelProto string."
        )
    admit(models.tensors_in(model.graph), path)
    models.standardise(model)
    return model


def load_for_editing(source: ModelOrFilename) -> onnx.ModelProto:
    model = load_model(source)
    model.producer_name = models.PRODUCER
    check_model(model)
    return model


def check_model(model: onnx.ModelProto) -> None:
    """Run ONNX's checker, allowing for untyped outputs and for PopART's external data."""
    lenient = models.copied(model)
    del lenient.graph.output[:]
    lenient.graph.output.extend(
        value for value in model.graph.output if value.type.tensor_type.HasField("shape")
    )
    if not lenient.opset_import:
        lenient.opset_import.add(domain=GRAPHCORE, version=1)
    for tensor in filter(models.is_external, models.tensors_in(lenient.graph)):
        if not os.path.isfile(location := models.location_of(tensor)):
            raise RuntimeError(
                f"The data of the tensor '{tensor.name}' should be stored in {location}, but it "
                "doesn't exist or is not accessible."
            )
        tensor.CopyFrom(TensorProto(name=tensor.name, data_type=tensor.data_type, dims=[0]))
    try:
        onnx.checker.check_model(lenient)
    except onnx.checker.ValidationError as error:
        raise popart_exception(f"The model is not valid ONNX: {error}") from None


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
    if not models.is_external(tensor):
        return numpy_helper.to_array(tensor)
    with translated():
        return models.read_external(tensor, file_of(tensor))


def initializers_named(
    model: onnx.ModelProto, ids: Sequence[str], fault: str = "Tensor '{}' is not an initializer"
) -> list[TensorProto]:
    initializers = {tensor.name: tensor for tensor in model.graph.initializer}
    for id in ids:
        if id not in initializers:
            raise popart_exception(fault.format(id))
    return [initializers[id] for id in dict.fromkeys(ids)]


def save_externally(model: onnx.ModelProto, ids: Sequence[str], filename: str) -> None:
    """Move the data of some initializers to a file, back to back."""
    if not Path(filename).parent.is_dir():
        raise popart_exception(
            f"Attempting to save initializers to '{filename}', "
            "but its parent directory does not exist"
        )
    chosen = initializers_named(model, ids)
    for tensor in filter(models.is_external, chosen):
        raise popart_exception(f"Tensor '{tensor.name}' already has an external data_location")
    # What an earlier call put in this file is nowhere else.
    kept = [tensor for tensor in models.tensors_in(model.graph) if is_stored_in(tensor, filename)]
    move_to_file(filename, [(tensor, to_array(tensor)) for tensor in (*kept, *chosen)])
