"""`Builder`, which writes an ONNX model one op at a time."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper

from ..arguments import checked, dispatch
from ..config.dataflow import InputSettings
from ..config.debug import DebugInfo, Named, name_of
from ..config.replica_groups import VariableSettings
from ..enums import DataType, RecomputeType
from ..errors import popart_exception
from ..files.models import (
    GRAPHCORE,
    ModelOrFilename,
    check_model,
    load_for_editing,
    save_externally,
    to_tensor,
)
from ..files.writing import write_file
from ..lowering.nodes import EXCLUDED, RECOMPUTE
from ..tensorinfo import TensorInfo, array_data_type, from_onnx, lower_case_name, to_onnx
from .annotations import Annotations, Context
from .core import BuilderCore
from .graphcore_ops import AiGraphcore
from .onnx_ops import AiOnnx, opset_class
from .shapes import dims

defaultAiOnnxOpset = 10
defaultAiOnnxMlOpset = 1
defaultAiGraphcoreOpset = 1

OPSETS = range(6, 12)
REPLICATION_FACTOR = "__replicationFactor"


def _selector(version: int) -> property:
    return property(lambda builder: builder.aiOnnxOpsetVersion(version))


class Builder(Annotations):
    def __init__(
        self,
        modelProtoOrFilename: ModelOrFilename | None = None,
        opsets: Mapping[str, int] | None = None,
        builderCore: BuilderCore | None = None,
    ) -> None:
        loaded = None if modelProtoOrFilename is None else load_for_editing(modelProtoOrFilename)
        self.core = builderCore or BuilderCore(model=loaded)
        self._onnx: AiOnnx | None = None
        self.aiGraphcore = self.aiGraphcoreOpset1 = AiGraphcore(self.core)
        if (version := self.core.opsets.get("")) is not None:
            if version < OPSETS.start:
                raise popart_exception(
                    f"Encountered ONNX opset version {version}, "
                    f"Minimum supported opset is {OPSETS.start}"
                )
            self._onnx = opset_class(version)(self.core)
        if opsets is not None:
            self.aiOnnxOpsetVersion(opsets["ai.onnx"])
            if opsets[GRAPHCORE] != defaultAiGraphcoreOpset:
                raise ValueError(f"Unsupported {GRAPHCORE} version: {opsets[GRAPHCORE]}")

    # Opsets

    def aiOnnxOpsetVersion(self, version: int) -> AiOnnx:
        """The ops of an ONNX opset, which becomes the builder's if it has none yet."""
        if self._onnx is None:
            if version not in OPSETS:
                raise ValueError(f"Unsupported or unrecognized ai.onnx version: {version}")
            self._onnx = opset_class(version)(self.core)
        if self._onnx.version != version:
            raise RuntimeError(
                f"Invalid opset 'aiOnnxOpset{version}' selected. "
                f"Opset for domain ai.onnx already defined as {self._onnx.version}"
            )
        return self._onnx

    @property
    def aiOnnx(self) -> AiOnnx:
        return self._onnx or self.aiOnnxOpsetVersion(defaultAiOnnxOpset)

    aiOnnxOpset6, aiOnnxOpset7, aiOnnxOpset8 = map(_selector, (6, 7, 8))
    aiOnnxOpset9, aiOnnxOpset10, aiOnnxOpset11 = map(_selector, (9, 10, 11))

    # Inputs and outputs

    def addInputTensor(self, *args: Any, **kwargs: Any) -> str:
        """Takes a `TensorInfo`, or a type name and a shape; then `InputSettings`; then a name."""
        forms = [Builder._input, Builder._input_by_name, Builder._set_input, Builder._set_by_name]
        return dispatch("addInputTensor", forms, (self, *args), kwargs)

    def _input(self, tensorInfo: TensorInfo, debugContext: Named = "") -> str:
        return self._set_input(tensorInfo, InputSettings(), debugContext)

    def _input_by_name(self, dataType: str, shape: Sequence[int], debugContext: Named = "") -> str:
        return self._input(TensorInfo(dataType, shape), debugContext)

    def _set_by_name(
        self, dataType: str, shape: Sequence[int], settings: InputSettings, debugContext: Named = ""
    ) -> str:
        return self._input_by_name(dataType, shape, debugContext)  # PopART drops the settings too

    def _set_input(
        self, tensorInfo: TensorInfo, settings: InputSettings, debugContext: Named = ""
    ) -> str:
        metadata = {
            "__tile_set": settings.tileSet().value,
            "__exchange_strategy": settings.exchangeStrategy().value,
            "__replicated_stream_mode": settings.replicatedStreamMode().value,
        }
        type = helper.make_tensor_type_proto(to_onnx(tensorInfo.dataType()), tensorInfo.shape())
        return self._declare(name_of(debugContext) or "input", type, metadata)

    def _declare(self, name: str, type: onnx.TypeProto, metadata: Mapping[str, int]) -> str:
        id = self.core.new_id(name)
        debug_id = DebugInfo(id, "popartbuilder").getId()
        self.core.declare(id, type, {"__debug_id/input": debug_id, **metadata})
        return id

    def addInitializedInputTensor(self, *args: Any, **kwargs: Any) -> str:
        """Takes an array; then `VariableSettings`; then a name."""
        forms = [Builder._weight, Builder._grouped_weight]
        return dispatch("addInitializedInputTensor", forms, (self, *args), kwargs)

    def _weight(self, initVal: np.ndarray, debugContext: Named = "") -> str:
        return self._grouped_weight(initVal, VariableSettings(), debugContext)

    def _grouped_weight(
        self, initVal: np.ndarray, variableSettings: VariableSettings, debugContext: Named = ""
    ) -> str:
        variableSettings.verify()
        group, element = variableSettings.getSharedVariableDomain(), array_data_type(initVal.dtype)
        metadata = {
            "__comm_group_type": group.type.value,
            "__comm_group_size": group.replicaGroupSize,
            "__variable_settings": variableSettings.getRetrievalMode().value,
        }
        if variableSettings.stride is not None:
            metadata["__comm_group_stride"] = variableSettings.stride
        name = name_of(debugContext) or "init_input"
        seen = list(initVal.shape)
        if self.core.replicas:
            seen = variableSettings.shapeOnReplica(seen, self.core.replicas, name)
        type = helper.make_tensor_type_proto(to_onnx(element), initVal.shape)
        id = self._declare(name, type, metadata)
        self.core.graph.initializer.append(tensor := to_tensor(initVal, id))
        if seen == list(initVal.shape):
            self.core.learn(id, tensor)
        else:
            self.core.known.types[id] = helper.make_tensor_type_proto(tensor.data_type, seen)
        return id

    @checked
    def addUntypedInputTensor(self, debugContext: Named = "") -> str:
        if self.core.parent is None:
            raise popart_exception("Can not add untyped tensors to the top-level graph.")
        return self._declare(name_of(debugContext) or "input", onnx.TypeProto(), {})

    @checked
    def addInputTensorFromParentGraph(self, tensorId: str) -> None:
        parent = self.core.parent
        if parent is None or tensorId not in parent.known.types:
            raise popart_exception(
                f"Failed to add unrecognised Tensor {tensorId} from parent graph."
            )
        self.core.declare(tensorId, parent.known.types[tensorId], {})
        self.core.borrowed.add(tensorId)

    @checked
    def addOutputTensor(self, outputName: str) -> None:
        self.core.graph.output.append(self.core.value_info(outputName))

    # Nodes

    def reshape_const(
        self, aiOnnx: AiOnnx, args: Sequence[str], shape: Sequence[int], debugContext: Named = ""
    ) -> str:
        sizes = aiOnnx.constant(
            np.array(shape, np.int64).reshape(-1), debugContext=f"{name_of(debugContext)}_const"
        )
        return aiOnnx.reshape([args[0], sizes], debugContext=debugContext)

    @checked
    def checkpointOutput(self, nodeOutputNames: Sequence[str]) -> list[str]:
        marks = {RECOMPUTE: RecomputeType.Checkpoint.value, EXCLUDED: ["PreUniRepl", "PostNRepl"]}
        version = self._onnx.version if self._onnx else defaultAiOnnxOpset
        add = self.core.add_node
        return [
            add("Identity", [id], marks, "Checkpoint", domain="", version=version)[0]
            for id in nodeOutputNames
        ]

    @checked
    def customOp(
        self,
        opName: str,
        opVersion: int,
        domain: str,
        inputs: Sequence[str],
        attributes: dict[str, Sequence[int] | Sequence[float] | int | float | str],
        numOutputs: int = 1,
        name: Named = "",
    ) -> list[str]:
        """Add any node. A session refuses one that has no import rule: C++ ops do not load."""
        domain = "" if domain == "ai.onnx" else domain
        version = 1 if domain else self.aiOnnx.version
        return self.core.add_node(
            opName, inputs, attributes, name, domain=domain, version=version, outputs=numOutputs
        )

    # Graphs and scopes

    def createSubgraphBuilder(self) -> Builder:
        return Builder(builderCore=BuilderCore(self.core))

    @checked
    def setGraphName(self, name: str) -> None:
        self.core.graph.name = name

    @checked
    def nameScope(self, name: str) -> Context:
        scopes = self.core.scopes
        return Context(lambda: scopes.append(name) or scopes.pop)

    @checked
    def getNameScope(self, name: str = "") -> str:
        return self.core.scoped(name)

    @checked
    def embedReplicationFactor(self, replicationFactor: int) -> None:
        metadata = self.core.model.metadata_props
        entry = next((entry for entry in metadata if entry.key == REPLICATION_FACTOR), None)
        (entry or metadata.add(key=REPLICATION_FACTOR)).value = str(replicationFactor)
        self.core.replicas = replicationFactor

    # Queries

    def _type(self, id: str) -> onnx.TypeProto:
        if id not in self.core.known.types:
            raise popart_exception(f"{id} is not an known tensor.")
        return self.core.known.types[id]

    @checked
    def getTensorShape(self, id: str) -> list[int]:
        return dims(self._type(id))

    @checked
    def getTensorDataType(self, id: str) -> DataType:
        return from_onnx(self._type(id).tensor_type.elem_type)

    @checked
    def getTensorDtypeString(self, id: str) -> str:
        return lower_case_name(self.getTensorDataType(id))

    def getInputTensorIds(self) -> list[str]:
        return [value.name for value in self.core.graph.input]

    def getOutputTensorIds(self) -> list[str]:
        return [value.name for value in self.core.graph.output]

    def getValueTensorIds(self) -> list[str]:
        return [id for node in self.core.graph.node for id in node.output if id]

    def getTrainableTensorIds(self) -> list[str]:
        return [tensor.name for tensor in self.core.graph.initializer]

    @checked
    def isInitializer(self, id: str) -> bool:
        return id in self.getTrainableTensorIds()

    # Saving

    def getModelProto(self) -> bytes:
        return self.core.model.SerializeToString()

    @checked
    def saveModelProto(self, filename: str | os.PathLike) -> None:
        check_model(self.core.model)
        write_file(filename, self.getModelProto())

    @checked
    def saveInitializersExternally(self, ids: Sequence[str], filename: str | os.PathLike) -> None:
        save_externally(self.core.model, ids, os.fspath(filename))
