"""Files of `torch.onnx.export(dynamo=False)`.

Parameters and buffers are initializers under their own names, and literals are Constant nodes.
What is computed from parameters alone, such as the transpose of a matrix, is stored under a made-up
name. Of tensors that are equal one is stored, and Identity nodes give it the others' names.
"""

import re
from collections import defaultdict

import numpy as np
import onnx

from ..files import protos
from .exporter import Exporter
from .reads import Graph, Kind, Origin, Read

# Simplifiers and ONNX Runtime's optimiser make up names too.
_MADE_UP = re.compile(r"onnx::.*|/.*|\d+|_v_\d+|ortshared_.*")
_LITERAL = re.compile(r"(.*/)?Constant(OfShape)?(_\d+)?_output_0")
_BUFFER = re.compile(r"(.*\.)?(running_\w+|inv_freq|masked_bias|(cos|sin)_cached)")
_MASK = re.compile(r"(.*[._])?mask")


def is_named(weight: str) -> bool:
    return not _MADE_UP.fullmatch(weight)


class TorchScript(Exporter):
    @staticmethod
    def wrote(model: onnx.ModelProto) -> bool:
        has_its_names = (f"{node.name}_output_0" in node.output for node in model.graph.node)
        return model.producer_name == "pytorch" or any(has_its_names)

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self._merges: defaultdict[str, list[onnx.NodeProto]] = defaultdict(list)
        self._stored_as = {name: name for name in graph.weights}
        proto = graph.contents.proto
        merge = r"(Identity_\d+)?" if proto.producer_name == "pytorch" else r"Identity_\d+"
        self._is_optimised = any(x.domain == "com.microsoft" for x in proto.opset_import)
        """ONNX Runtime's optimiser removes the Identity nodes, and with them the merged names."""
        for name in graph.weights:
            for node, _ in graph.reads[name]:
                if node.op_type == "Identity" and re.fullmatch(merge, node.name):
                    for other in (x for x in node.output if x != node.name and graph.reads[x]):
                        self._merges[name].append(node)
                        self._stored_as[other] = name
        self._modules = {name.rpartition(".")[0] for name in self._stored_as if is_named(name)}
        self._scopes = {Exporter.module(self, Read(node, 0)) for node in graph.nodes}

    def restore(self) -> dict[str, str]:
        """Give each of the merged tensors an initializer of its own."""
        contents, separated = self.graph.contents, dict[str, str]()
        for stored, merges in self._merges.items():
            distinct, is_plain = [stored], self.graph.is_plain(stored)
            for node in merges:
                name = node.output[0]
                if same := [x for x in distinct if self._are_one(name, x, is_plain)]:
                    node.input[0] = same[0]
                else:
                    distinct.append(name)
                    separated[name] = stored
                    contents.duplicate(stored, name)
        for body in reversed(list(protos.bodies(contents.proto.graph))):
            kept = (node for node in body.node if separated.keys().isdisjoint(node.output))
            protos.replace_all(body.node, kept)
        return separated

    def origin(self, read: Read) -> Origin:
        name, graph = read.tensor, self.graph
        is_mask = _MASK.fullmatch(name) and set(np.unique(graph.values(name))) == {0, 1}
        if is_mask or _LITERAL.fullmatch(name) or _BUFFER.fullmatch(name):
            return Origin(name, Kind.CONSTANT)
        if self._is_optimised and self._stands_in(read):
            return Origin(self.name_for(read), Kind.PARAMETER_OR_BUFFER)
        return Origin(name, Kind.PARAMETER_OR_BUFFER if is_named(name) else Kind.UNKNOWN)

    def name_for(self, read: Read) -> str:
        leaf = read.tensor.rpartition(".")[2]
        return f"{self.module(read)}.{leaf}" if self._stands_in(read) else read.tensor

    def _stands_in(self, read: Read) -> bool:
        """Whether a module reads the ones or zeros of another in place of its own."""
        name, module = read.tensor, self.module(read)
        is_foreign = bool(module) and is_named(name) and not name.startswith(f"{module}.")
        return is_foreign and len(self.graph.reads[name]) > 1 and self.graph.is_uniform(name)

    def module(self, read: Read) -> str:
        """The second call of `dense` is `dense_1`, unless a module has that very name."""
        path = super().module(read)
        called_again = re.sub(r"_\d+$", "", path)
        return called_again if path not in self._modules and called_again in self._scopes else path

    def may_be_copy(self, copy: str, source: str) -> bool:
        is_one = not is_named(copy) and self._are_one(copy, source, is_plain=False)
        return is_one and not self.graph.is_plain(copy)

    def padding_row(self, read: Read) -> int | None:
        """It starts as zeros and stays so, which no other row does."""
        (rows,) = np.nonzero(~self.graph.values(read.tensor).any(1))
        return int(rows[0]) if len(rows) == 1 and not self.graph.is_uniform(read.tensor) else None

    def _are_one(self, first: str, second: str, is_plain: bool) -> bool:
        """Whether two names with equal values are one parameter, and not two that start equal."""
        if is_named(first) and is_named(second):
            return False
        (module, call), (other, other_call) = self._site(first), self._site(second)
        if module == other:
            return not is_plain or call == other_call
        if is_plain:
            return False
        if (are_clones := self._are_clones(module, other)) is not None:
            return not are_clones
        if is_named(first) or is_named(second):
            return module.rpartition(".")[2] != other.rpartition(".")[2]
        self.doubts[first] = self.doubts[second] = (
            f'"{module}" and "{other}" have equal weights, and the file does not show whether '
            "those are tied or were copied: export with do_constant_folding=False or dynamo=True"
        )
        return False

    def _site(self, name: str) -> tuple[str, str]:
        """The module that a tensor belongs to, and the node within it that reads the tensor."""
        reads = [x for x in self.graph.reads[name] if x.node.op_type != "Identity"]
        if not reads:
            return name.rpartition(".")[0], name
        return self.module(reads[0]), reads[0].node.name.rpartition("/")[2]

    def _are_clones(self, first: str, second: str) -> bool | None:
        """As after `copy.deepcopy`, which is how `nn.TransformerEncoder` makes its layers.

        The parameters that kept their names tell: those of the two layers, or else of their blocks.
        """
        while True:
            pairs = [
                (self._stored_as[name], self._stored_as[other])
                for name in self._stored_as
                if name.startswith(f"{first}.") and not _BUFFER.fullmatch(name)
                if (other := second + name.removeprefix(first)) in self._stored_as
            ]
            values = self.graph.values
            equal = [x for x, y in pairs if np.array_equal(values(x), values(y))]
            if not all(map(self.graph.is_plain, equal)):
                return True
            if len(equal) < len(pairs):
                return False
            first, _, leaf = first.rpartition(".")
            second, _, other_leaf = second.rpartition(".")
            if leaf != other_leaf or not first or not second:
                return None
