"""Files of `torch.onnx.export(dynamo=False)`.

Parameters and buffers are initializers under their own names, and literals are Constant nodes.
What is computed from parameters alone, such as the transpose of a matrix, is stored under a made-up
name. Of tensors that are equal one is stored, and Identity nodes give it the others' names.
"""

import re
from collections import defaultdict

import numpy as np
import onnx

from .. import protos
from .exporter import Exporter
from .reads import Graph, Kind, Origin, Read

# Simplifiers and ONNX Runtime's optimiser make up names too.
_MADE_UP = re.compile(r"onnx::.*|/.*|\d+|_v_\d+|ortshared_.*")
_LITERAL = re.compile(r"(.*/)?Constant(OfShape)?(_\d+)?_output_0")
_MERGED = re.compile(r"(Identity_\d+)?")
_BUFFER = re.compile(r"(.*\.)?(running_\w+|inv_freq|(\w+_)?mask|masked_bias|(cos|sin)_cached)")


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
        for name in graph.weights:
            for node, _ in graph.reads[name]:
                if node.op_type == "Identity" and _MERGED.fullmatch(node.name):
                    for other in (x for x in node.output if x != node.name and graph.reads[x]):
                        self._merges[name].append(node)
                        self._stored_as[other] = name
        self._modules = {name.rpartition(".")[0] for name in self._stored_as if is_named(name)}
        self._scopes = {Exporter.module(self, Read(node, 0)) for node in graph.nodes}

    def restore(self) -> dict[str, str]:
        """Give each of the merged tensors an initializer of its own."""
        contents, separated = self.graph.contents, dict[str, str]()
        for stored, merges in self._merges.items():
            distinct, is_uniform = [stored], self.graph.is_uniform(stored)
            for node in merges:
                name = node.output[0]
                if same := [x for x in distinct if self._are_one(name, x, is_uniform)]:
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
        name = read.tensor
        if _LITERAL.fullmatch(name) or _BUFFER.fullmatch(name):
            return Origin(name, Kind.CONSTANT)
        return Origin(name, Kind.PARAMETER_OR_BUFFER if is_named(name) else Kind.UNKNOWN)

    def module(self, read: Read) -> str:
        """The second call of `dense` is `dense_1`, unless a module has that very name."""
        path = super().module(read)
        called_again = re.sub(r"_\d+$", "", path)
        return called_again if path not in self._modules and called_again in self._scopes else path

    def may_be_copy(self, copy: str, source: str) -> bool:
        is_one = not is_named(copy) and self._are_one(copy, source, is_uniform=False)
        return is_one and not self.graph.is_uniform(copy)

    def padding_row(self, read: Read) -> int | None:
        """It starts as zeros and stays so, which no other row does."""
        (rows,) = np.nonzero(~self.graph.values(read.tensor).any(1))
        return int(rows[0]) if len(rows) == 1 and not self.graph.is_uniform(read.tensor) else None

    def _are_one(self, first: str, second: str, is_uniform: bool) -> bool:
        """Whether two names with equal values are one parameter, and not two that start equal."""
        if is_named(first) and is_named(second):
            return False
        (module, call), (other, other_call) = self._site(first), self._site(second)
        if module == other:
            return not is_uniform or call == other_call
        return not is_uniform and not self._are_clones(module, other)

    def _site(self, name: str) -> tuple[str, str]:
        """The module that a tensor belongs to, and the node within it that reads the tensor."""
        reads = [x for x in self.graph.reads[name] if x.node.op_type != "Identity"]
        if not reads:
            return name.rpartition(".")[0], name
        return self.module(reads[0]), reads[0].node.name.rpartition("/")[2]

    def _are_clones(self, first: str, second: str) -> bool:
        """As after `copy.deepcopy`, which is how `nn.TransformerEncoder` makes its layers."""
        biases = [self._stored_as.get(f"{module}.bias") for module in (first, second)]
        if biases[0] and biases[1]:
            if not np.array_equal(self.graph.values(biases[0]), self.graph.values(biases[1])):
                return False
            if not self.graph.is_uniform(biases[0]):
                return True
        names = [module.rpartition(".")[2] for module in (first, second)]
        return names[0] == names[1] or all(map(str.isdigit, names))
