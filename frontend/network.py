"""A loaded ONNX model, in the form that the importer reads."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Protocol, TypeAlias, runtime_checkable

import numpy as np
import onnx

from ..support.errors import ModelError, UnsupportedError
from ..support.signature import Port
from .calls import local_functions, opsets_of
from .files.protos import ancestors, node_reads
from .files.sources import Locate, Serialised
from .files.tensors import read_port
from .loading import Contents, load, naming
from .ordering import sort_model


@runtime_checkable
class Editable(Protocol):
    """A `benday.Model`."""

    def network(self) -> Network: ...


ModelSource: TypeAlias = "Serialised | Editable | Network"


def open_network(model: ModelSource) -> Network:
    """One that nothing else refers to."""
    if isinstance(model, Network):
        return Network(model.contents.copy())
    return model.network() if isinstance(model, Editable) else Network(model)


class Network:
    """Checked and sorted, and never changed afterwards."""

    def __init__(self, source: Serialised | Contents, *, locate: Locate | None = None) -> None:
        """`locate` finds side files, which must otherwise lie in the model's folder."""
        self.contents = contents = source if isinstance(source, Contents) else load(source, locate)
        self.label = contents.label
        """What errors call the model."""
        self.proto = contents.proto
        """The model without the data of its large initializers."""
        self.initializers = contents.initializers
        """Read-only. Those in `stored` are mapped files: use `read` for their elements."""
        self.stored = contents.stored
        self.constants = contents.constants
        """Initializers that were large constants in the file, and are never trained."""
        self.functions = local_functions(self.proto)
        graph = self.proto.graph
        with naming(self.label):
            self.opsets = _checked_opsets(self.proto)
            sort_model(self.proto)
            self.inputs = {value.name: self._input(value) for value in graph.input}
            """Every graph input. One that is also an initializer need not be fed."""
            self.outputs = {value.name: read_port(value, "output") for value in graph.output}
        self.nodes = list(graph.node)
        """Producers first."""
        self.producers = {
            name: i for i, node in enumerate(self.nodes) for name in node.output if name
        }
        self._makers = {name: self.nodes[index] for name, index in self.producers.items()}

    def _input(self, value: onnx.ValueInfoProto) -> Port:
        port = read_port(value, "input")
        if port.dtype is None and (default := self.initializers.get(port.name)) is not None:
            return Port(port.name, default.dtype, list(default.shape))
        return port

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the graph and the small initializers, but not of the large ones' values."""
        digest = hashlib.sha256(self.proto.SerializeToString(deterministic=True))
        digest.update(repr(sorted(self.constants)).encode())
        return digest.hexdigest()

    @property
    def structure(self) -> str:
        """A hash of the nodes and their wiring alone. Checkpoints hold it, so it never changes."""
        nodes = sorted([n.domain, n.op_type, list(n.input), list(n.output)] for n in self.nodes)
        return hashlib.sha256(json.dumps(nodes).encode()).hexdigest()

    def read(self, name: str) -> np.ndarray:
        return self.contents.read(name)

    def has_tensor(self, name: str) -> bool:
        return name in self.producers or name in self.inputs or name in self.initializers

    def needed(
        self,
        names: Iterable[str],
        nodes: Iterable[int] = (),
        reads: Callable[[onnx.NodeProto], Iterable[str]] = node_reads,
    ) -> tuple[list[int], set[str]]:
        """The nodes that tensors and other nodes depend on, in order, and the names they read.

        `reads` says which of a node's operands count.
        """
        given = set(nodes)
        roots = [*names, *(name for index in given for name in reads(self.nodes[index]))]
        seen = ancestors(roots, self._makers, reads)
        return sorted(given.union(self.producers[x] for x in seen if x in self.producers)), seen


def _checked_opsets(model: onnx.ModelProto) -> dict[str, int]:
    opsets, newest = opsets_of(model), onnx.defs.onnx_opset_version()
    if "" not in opsets and any(not node.domain for node in model.graph.node):
        if model.ir_version >= 3:
            raise ModelError("it does not say which opset it uses: it may be cut short")
        opsets[""] = 1
    for declared in (opsets, *map(opsets_of, model.functions)):
        if not 1 <= (version := declared.get("", 1)) <= newest:
            raise UnsupportedError(
                f"it uses opset {version}, and the installed onnx knows opsets 1 to {newest}"
            )
    return opsets
