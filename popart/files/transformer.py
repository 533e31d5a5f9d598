"""`GraphTransformer`, which edits a saved model."""

import os
from collections.abc import Callable, Sequence

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from benday.api.extend.models import graphs_in, tensors_in

from ..arguments import checked
from ..errors import popart_exception
from .models import (
    ModelOrFilename,
    initializers_named,
    load_for_editing,
    save_externally,
    to_array,
    to_tensor,
)


def _conversion(old: int, new: int) -> Callable[["GraphTransformer"], None]:
    return lambda self: self._retype(old, new)


class GraphTransformer:
    def __init__(self, modelProtoOrFilename: ModelOrFilename) -> None:
        self._model = load_for_editing(modelProtoOrFilename)

    def getModelProto(self) -> bytes:
        return self._model.SerializeToString()

    def _retype(self, old: int, new: int, *, clip: bool = False) -> None:
        dtype = helper.tensor_dtype_to_np_dtype(new)
        tensors = [t for t in tensors_in(self._model.graph) if t.data_type == old]
        arrays = [_narrowed(tensor, dtype, clip) for tensor in tensors]
        for tensor, array in zip(tensors, arrays, strict=True):
            written = numpy_helper.from_array if new == TensorProto.FLOAT16 else to_tensor
            tensor.CopyFrom(written(array, tensor.name))
        for graph in graphs_in(self._model.graph):
            for value in (*graph.input, *graph.output, *graph.value_info):
                if value.type.tensor_type.elem_type == old:
                    value.type.tensor_type.elem_type = new
            for attribute in (a for node in graph.node for a in node.attribute):
                if attribute.name in ("to", "dtype") and attribute.i == old:
                    attribute.i = new

    convertFloatsToHalfs = _conversion(TensorProto.FLOAT, TensorProto.FLOAT16)
    convertDoublesToFloats = _conversion(TensorProto.DOUBLE, TensorProto.FLOAT)
    convertDoublesToHalfs = _conversion(TensorProto.DOUBLE, TensorProto.FLOAT16)
    convertBFloats16ToFloat32 = _conversion(TensorProto.BFLOAT16, TensorProto.FLOAT)
    convertUINT8ToINT32 = _conversion(TensorProto.UINT8, TensorProto.INT32)
    convertUINT16ToINT32 = _conversion(TensorProto.UINT16, TensorProto.INT32)
    convertINT8ToINT32 = _conversion(TensorProto.INT8, TensorProto.INT32)
    convertINT16ToINT32 = _conversion(TensorProto.INT16, TensorProto.INT32)

    def convertINT64ToINT32(self, clip: bool = False) -> None:
        self._retype(TensorProto.INT64, TensorProto.INT32, clip=clip)

    @checked
    def convertInitializersToConstants(self, ids: Sequence[str]) -> None:
        graph, fault = self._model.graph, "TensorId {} not in the model initalizers"  # sic
        for position, tensor in enumerate(initializers_named(self._model, ids, fault)):
            graph.node.insert(
                position, helper.make_node("Constant", [], [tensor.name], value=tensor)
            )
        _drop_inputs(graph, set(ids))

    def convertAllFixedPointInitializersToConstants(self) -> None:
        self.convertInitializersToConstants(
            [
                tensor.name
                for tensor in self._model.graph.initializer
                if helper.tensor_dtype_to_np_dtype(tensor.data_type).kind in "biu"
            ]
        )

    def removeUnusedInputs(self) -> None:
        graph = self._model.graph
        used = {id for inner in graphs_in(graph) for node in inner.node for id in node.input}
        used.update(value.name for inner in graphs_in(graph) for value in inner.output)
        _drop_inputs(graph, {value.name for value in (*graph.input, *graph.initializer)} - used)

    def prepareNodesForTraining(self) -> None:
        """Give each BatchNormalization the five outputs that put it in training mode."""
        extras = ("running_mean", "running_var", "saved_mean", "saved_var")
        for node in (node for graph in graphs_in(self._model.graph) for node in graph.node):
            if node.op_type == "BatchNormalization":
                node.output.extend(
                    [f"{node.output[0]}/{n}" for n in extras[len(node.output) - 1 :]]
                )

    @checked
    def saveInitializersExternally(self, ids: Sequence[str], filename: str | os.PathLike) -> None:
        save_externally(self._model, ids, os.fspath(filename))


def _narrowed(tensor: TensorProto, dtype: np.dtype, clip: bool) -> np.ndarray:
    array = to_array(tensor)
    if array.dtype == np.int64:
        clipped = np.clip(array, np.iinfo(dtype).min, np.iinfo(dtype).max)
        if not clip and np.any(clipped != array):
            raise popart_exception(
                "In convertINT64ToINT32, cannot cast int64 to int32: number is too large. "
                f"It is in tensor '{tensor.name}'; pass clip=True to clip it"
            )
        array = np.asarray(clipped)
    with np.errstate(over="ignore"):
        return array.astype(dtype)


def _drop_inputs(graph: onnx.GraphProto, ids: set[str]) -> None:
    for values in graph.input, graph.initializer:
        for index in reversed(range(len(values))):
            if values[index].name in ids:
                del values[index]
