"""The methods of `Builder` that put attributes on nodes and read them back."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from onnx import AttributeProto, helper

from ..arguments import checked
from ..config.settings import TensorLocation
from ..enums import RecomputeType
from ..errors import popart_exception
from ..lowering.nodes import (
    COMM_GROUP,
    DITHERING,
    EXCLUDED,
    MEMORY,
    PARTIALS,
    PHASE,
    RECOMPUTE,
    STAGE,
    VIRTUAL_GRAPH,
)
from .core import BuilderCore, make_attribute

Outputs = str | set[str]
"""All the outputs of one node."""


class Context:
    """A `with` block that can be entered many times. `enter` returns what undoes it."""

    def __init__(self, enter: Callable[[], Callable[[], object]]) -> None:
        self._enter = enter
        self._undo: list[Callable[[], object]] = []

    def __enter__(self) -> None:
        self._undo.append(self._enter())

    def __exit__(self, *exception: object) -> None:
        self._undo.pop()()


def _getter(kind: int, description: str) -> Callable[[Annotations, str, Outputs], Any]:
    @checked
    def getNodeAttribute(self: Any, attributeName: str, nodeOutputNames: Outputs) -> Any:
        attribute = self._attribute(attributeName, nodeOutputNames)
        if attribute is None:
            raise popart_exception(f"Node does not have an attribute {attributeName}.")
        if attribute.type != kind:
            raise popart_exception(f"Attribute {attributeName} is not {description}.")
        value = helper.get_attribute_value(attribute)
        if kind == AttributeProto.STRINGS:
            return [text.decode() for text in value]
        return value.decode() if kind == AttributeProto.STRING else value

    return getNodeAttribute


class Annotations:
    core: BuilderCore

    # Any attribute

    def _attribute(self, name: str, outputs: Outputs) -> AttributeProto | None:
        return next((a for a in self.core.node(outputs).attribute if a.name == name), None)

    @checked
    def addNodeAttribute(
        self,
        attributeName: str,
        attributeValue: Sequence[int] | Sequence[float] | Sequence[str] | int | float | str,
        nodeOutputNames: Outputs,
    ) -> None:
        if self.nodeHasAttribute(attributeName, nodeOutputNames):
            raise popart_exception(f"Node already has attribute {attributeName}.")
        attribute = make_attribute(attributeName, attributeValue)
        self.core.node(nodeOutputNames).attribute.append(attribute)

    @checked
    def nodeHasAttribute(self, attributeName: str, nodeOutputNames: Outputs) -> bool:
        return self._attribute(attributeName, nodeOutputNames) is not None

    @checked
    def removeNodeAttribute(self, attributeName: str, nodeOutputNames: Outputs) -> None:
        if (attribute := self._attribute(attributeName, nodeOutputNames)) is None:
            raise popart_exception(f"Cannot remove attribute {attributeName} as it does not exist.")
        self.core.node(nodeOutputNames).attribute.remove(attribute)

    @checked
    def getAllNodeAttributeNames(self, nodeOutputNames: Outputs) -> list[str]:
        return [attribute.name for attribute in self.core.node(nodeOutputNames).attribute]

    getInt64NodeAttribute = _getter(AttributeProto.INT, "an integer")
    getInt64VectorNodeAttribute = _getter(AttributeProto.INTS, "an integer vector")
    getFloatNodeAttribute = _getter(AttributeProto.FLOAT, "a float")
    getFloatVectorNodeAttribute = _getter(AttributeProto.FLOATS, "a float vector")
    getStringNodeAttribute = _getter(AttributeProto.STRING, "a string")
    getStringVectorNodeAttribute = _getter(AttributeProto.STRINGS, "a string vector")

    # Annotations that have a context form

    def _context(self, name: str, value: Callable[[Any], Any]) -> Context:
        """`value` gives the attribute within the context from the one outside it, or None."""
        annotations = self.core.annotations

        def enter() -> Callable[[], object]:
            outer = annotations.get(name)
            annotations[name] = value(outer)
            if outer is None:
                return lambda: annotations.pop(name)
            return lambda: annotations.update({name: outer})

        return Context(enter)

    def _annotate(
        self, name: str, first: Any, value: Any, encode: Callable[[Any], Any] = int
    ) -> Any:
        """Tag the node with the outputs `first`; or give a context, whose value may come first."""
        if isinstance(first, str | set):
            return self.addNodeAttribute(name, encode(value), first)
        return self._context(name, lambda _: encode(value if first is None else first))

    def _current(self, name: str, description: str) -> int:
        if name not in self.core.annotations:
            raise popart_exception(f"{description} not set in current scope.")
        return self.core.annotations[name]

    @checked
    def virtualGraph(self, nodeOutputNames: int | Outputs | None = None, value: int = 0) -> Any:
        return self._annotate(VIRTUAL_GRAPH, nodeOutputNames, value)

    @checked
    def pipelineStage(self, nodeOutputNames: int | Outputs | None = None, value: int = 0) -> Any:
        return self._annotate(STAGE, nodeOutputNames, value)

    @checked
    def executionPhase(self, nodeOutputNames: int | Outputs | None = None, value: int = 0) -> Any:
        return self._annotate(PHASE, nodeOutputNames, value)

    @checked
    def recomputeOutput(
        self,
        nodeOutputNames: RecomputeType | Outputs | None = None,
        value: RecomputeType = RecomputeType.Undefined,
    ) -> Any:
        return self._annotate(RECOMPUTE, nodeOutputNames, value)

    @checked
    def outputTensorLocation(
        self,
        nodeOutputNames: TensorLocation | Outputs | None = None,
        value: TensorLocation | None = None,
    ) -> Any:
        def encode(at: TensorLocation) -> list[int]:
            tiles, group = (at.loadTileSet, at.storageTileSet), at.shardingDomain
            fields = at.storage, *tiles, at.replicatedTensorSharding, group.type
            return [*map(int, fields), group.replicaGroupSize]

        name = "__output_tensor_location"
        return self._annotate(name, nodeOutputNames, value or TensorLocation(), encode)

    @checked
    def schedulePriority(self, value: float) -> Context:
        return self._context("__schedule_priority", lambda _: value)

    @checked
    def commGroup(self, type: int = 0, groupSize: int = 0) -> Context:
        return self._context(COMM_GROUP, lambda _: [type, groupSize])

    @checked
    def outlineAttributes(self, attributes: dict[Any, Any]) -> Context:
        def merged(outer: list[str] | None) -> list[str]:
            pairs = {str(key): str(value) for key, value in attributes.items()}
            pairs.update(zip(outer[::2], outer[1::2], strict=True) if outer else ())
            return [text for pair in sorted(pairs.items()) for text in pair]

        return self._context("__outline", merged)

    @checked
    def getVirtualGraph(self, nodeOutputNames: Outputs | None = None) -> int:
        if nodeOutputNames is None:
            return self._current(VIRTUAL_GRAPH, "Virtual graph")
        return self.getInt64NodeAttribute(VIRTUAL_GRAPH, nodeOutputNames)

    def getPipelineStage(self) -> int:
        return self._current(STAGE, "Pipeline stage")

    def getExecutionPhase(self) -> int:
        return self._current(PHASE, "Execution phase")

    def hasVirtualGraph(self) -> bool:
        return VIRTUAL_GRAPH in self.core.annotations

    def hasPipelineStage(self) -> bool:
        return STAGE in self.core.annotations

    def hasExecutionPhase(self) -> bool:
        return PHASE in self.core.annotations

    # Annotations of one node

    def _require_op(self, method: str, outputs: Outputs, *op_types: str) -> None:
        if (found := self.core.node(outputs).op_type) not in op_types:
            raise popart_exception(
                f"Builder::{method} should only be called on operators: {', '.join(op_types)}; "
                f"but was given: {found}"
            )

    @checked
    def recomputeOutputInBackwardPass(
        self, nodeOutputName: Outputs, value: RecomputeType = RecomputeType.Recompute
    ) -> None:
        self.addNodeAttribute(RECOMPUTE, value.value, nodeOutputName)

    @checked
    def getRecomputeOutputInBackwardPass(self, nodeOutputName: Outputs) -> bool:
        return self.getInt64NodeAttribute(RECOMPUTE, nodeOutputName) != 0

    @checked
    def setInplacePreferences(self, nodeOutputName: str, prefs: dict[str, float]) -> None:
        names = sorted(prefs)
        self.addNodeAttribute("__inplace_op_names", names, nodeOutputName)
        self.addNodeAttribute("__inplace_op_priorities", [prefs[n] for n in names], nodeOutputName)

    @checked
    def setSerializeMatMul(
        self, nodeOutputName: Outputs, mode: str, factor: int = 0, keep_precision: bool = False
    ) -> None:
        if mode == "none":
            return
        if mode not in (modes := ("input_channels", "reducing_dim", "output_channels")):
            raise popart_exception(
                f"Unsupported mat mul serialization mode '{mode}'. "
                f"Supported modes are {', '.join(map(repr, modes))} or 'none'"
            )
        for key, value in ("mode", mode), ("factor", factor), ("precision", keep_precision):
            self.addNodeAttribute(f"__serialize_matmul_{key}", value, nodeOutputName)

    @checked
    def setPartialsType(self, nodeOutputName: str, partialsType: str) -> None:
        self._require_op("setPartialsType", nodeOutputName, "Conv", "MatMul")
        self.addNodeAttribute(PARTIALS, partialsType, nodeOutputName)

    @checked
    def getPartialsType(self, nodeOutputName: str) -> str:
        if not self.nodeHasAttribute(PARTIALS, nodeOutputName):
            return "FLOAT"
        return self.getStringNodeAttribute(PARTIALS, nodeOutputName)

    @checked
    def setAvailableMemoryProportion(
        self, nodeOutputName: Outputs, availableMemoryProportion: float
    ) -> None:
        if not 0 < availableMemoryProportion <= 1:
            raise popart_exception("availableMemoryProportion must be in (0,1]")
        if self.nodeHasAttribute(MEMORY, nodeOutputName):
            self.removeNodeAttribute(MEMORY, nodeOutputName)
        self.addNodeAttribute(MEMORY, availableMemoryProportion, nodeOutputName)

    @checked
    def setEnableConvDithering(self, nodeOutputName: str, enableConvDithering: int) -> None:
        self._require_op("setEnableConvDithering", nodeOutputName, "Conv")
        if enableConvDithering not in (0, 1):
            raise popart_exception("enableConvDithering must be a bool value")
        self.addNodeAttribute(DITHERING, enableConvDithering, nodeOutputName)

    @checked
    def excludePatterns(self, nodeOutputName: Outputs, patternNames: Sequence[str]) -> None:
        self.addNodeAttribute(EXCLUDED, patternNames, nodeOutputName)
