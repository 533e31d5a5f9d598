"""The names that PyTorch has for the weights which an exporter renamed."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

from .exporter import Exporter
from .reads import RECURRENT, Graph, Kind, Read
from .ties import Tie

_PARAMETERS = {
    **{op: {1: ["weight"], 2: ["bias"]} for op in ("Conv", "ConvTranspose", "Gemm")},
    **{op: {1: ["weight"]} for op in ("MatMul", "Mul", "PRelu")},
    **{
        op: {1: ["weight_ih_l"], 2: ["weight_hh_l"], 3: ["bias_ih_l", "bias_hh_l"]}
        for op in RECURRENT
    },
    "Add": {1: ["bias"]},
    "Gather": {0: ["weight"]},
}
"""What the modules that become these ops call each input."""


def aliases(exporter: Exporter, weight: str) -> list[str]:
    """All that a pattern can know a weight by: its names, and those of the nodes that read it."""
    found = [weight]
    for read in _reads(exporter, weight):
        found += _pytorch_names(exporter, read, weight)
        if name := read.node.name:
            found += [name.removeprefix("/").replace("/", "."), name]
    return list(dict.fromkeys(found))


def matrices(exporter: Exporter, ties: Mapping[str, Tie]) -> dict[str, Tie]:
    """PyTorch's names for the matrices of `Linear` and `Embedding`, and how each is stored."""
    graph, found = exporter.graph, defaultdict[str, list[Tie]](list)
    for weight in (x for x in graph.weights if graph.contents.initializers[x].ndim == 2):
        for read in (x for x in _reads(exporter, weight) if x.node.op_type in ("MatMul", "Gather")):
            for name in _pytorch_names(exporter, read, weight):
                found[name].append(Tie(weight, is_transposed=read.node.op_type == "MatMul"))
    parameters = lambda stored: {ties.get(x.source, x).source for x in stored}
    return {
        name: stored[0]
        for name, stored in found.items()
        if len(parameters(stored)) == 1 and name not in graph.contents.initializers
    }


def _reads(exporter: Exporter, tensor: str) -> Iterator[Read]:
    for read in exporter.graph.reads[tensor]:
        is_alias = read.node.op_type == "Identity" and read.node.output
        yield from exporter.graph.reads[read.node.output[0]] if is_alias else [read]


def _pytorch_names(exporter: Exporter, read: Read, weight: str) -> list[str]:
    (node, position), module, origin = read, exporter.module(read), exporter.origin(read)
    if origin.kind == Kind.PARAMETER and origin.name != weight and " " not in origin.name:
        return origin.name.split("+")
    # An embedding that is tied to another layer is stored under that layer's name.
    is_renamed = origin.kind == Kind.UNKNOWN or node.op_type == "Gather"
    if not is_renamed or weight.startswith(f"{module}."):
        return []
    if node.op_type == "MatMul" and position == 1 and (bias := _bias_after(exporter, read)):
        return [bias.removesuffix("bias") + "weight"]
    if node.op_type in ("Mul", "Add") and not _ends_group_norm(exporter.graph, node.input[0]):
        return []
    layer = "".join(re.findall(r"_(\d+)$", node.name)) or "0" if node.op_type in RECURRENT else ""
    leaves = _PARAMETERS.get(node.op_type, {}).get(position, ())
    return [f"{module}.{leaf}{layer}" for leaf in leaves if module]


def _ends_group_norm(graph: Graph, tensor: str) -> bool:
    for op_type in "Mul", "Reshape":
        if graph.made_by(tensor) == op_type:
            tensor = graph.producers[tensor].input[0]
    return graph.made_by(tensor) == "InstanceNormalization"


def _bias_after(exporter: Exporter, read: Read) -> str | None:
    """A bias keeps its name, which has the whole path even where the nodes' names skip a part."""
    graph = exporter.graph
    sums = (x.node for y in read.node.output for x in graph.reads[y] if x.node.op_type == "Add")
    terms = (x for node in sums for x in node.input if x in graph.contents.initializers)
    return next((name for name in terms if name.endswith("bias")), None)
