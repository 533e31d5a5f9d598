"""What an import rule can ask about its node and the session."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import onnx

from ..dialects.tensor import Tensor
from ..support.dtypes import TensorInfo
from ..support.errors import ModelError
from .measuring import Measurer
from .mode import ImportMode
from .values.strings import StringTable

Names = ChainMap[str, Any]
"""Each is a `Tensor`, unless the model has containers."""


class Importing(Protocol):
    """The importer, as rules see it."""

    inputs: Mapping[str, TensorInfo]
    measurer: Measurer
    mode: ImportMode
    names: Names
    salts: tuple[Tensor, ...]
    strings: StringTable

    def read(self, name: str, names: Names) -> Tensor: ...
    def literal(self, tensor: onnx.TensorProto) -> Tensor: ...
    def import_node(self, node: onnx.NodeProto, names: Names) -> None: ...
    def key(self) -> Tensor: ...
    def assign(self, name: str, value: Tensor) -> None: ...


@dataclass(frozen=True)
class Node:
    proto: onnx.NodeProto
    opset: int
    """The version of the node's domain."""
    importer: Importing

    @property
    def mode(self) -> ImportMode:
        return self.importer.mode

    @property
    def outputs(self) -> int:
        """How many outputs the node has, up to the last one that is named."""
        return max((i + 1 for i, name in enumerate(self.proto.output) if name), default=0)

    def key(self) -> Tensor:
        """A random key that differs between nodes, micro-batches, replicas and loop steps."""
        return self.importer.key()

    def assign(self, position: int, value: Tensor) -> None:
        """Overwrite the weight that an input is, if it is one and the session keeps state."""
        self.importer.assign(self.proto.input[position], value)


@dataclass(frozen=True)
class Subgraph:
    """A graph attribute, as a function from its inputs to its outputs."""

    proto: onnx.GraphProto
    importer: Importing
    outer: Names

    def __call__(self, *inputs: Tensor, step: Tensor | None = None) -> list[Tensor]:
        """A loop passes its `step` counter, so that random ops draw anew each time."""
        names = self.outer.new_child(
            {t.name: self.importer.literal(t) for t in self.proto.initializer}
        )
        declared = [value.name for value in self.proto.input]
        if len(inputs) > len(declared) or not all(n in names for n in declared[len(inputs) :]):
            raise ModelError(f"its subgraph takes {len(declared)} inputs, not {len(inputs)}")
        names.update(zip(declared, inputs, strict=False))
        salts = self.importer.salts
        self.importer.salts = salts if step is None else (*salts, step)
        try:
            for node in self.proto.node:
                self.importer.import_node(node, names)
        finally:
            self.importer.salts = salts
        return [self.importer.read(value.name, names) for value in self.proto.output]
