"""Edits a model until each parameter, statistic and constant is a tensor of its own."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass

from ..files import protos
from ..loading import Contents
from ..network import Network
from ..notes import PADDING_ROW
from . import embedded, names
from .dynamo import Dynamo
from .exporter import Exporter
from .guesses import is_parameter
from .reads import Graph, Kind, Read, Role
from .ties import Tie, find_ties, tie_repeated_rows
from .torchscript import TorchScript


@dataclass(frozen=True)
class Parameters:
    network: Network
    """Computes what the file's model does."""
    aliases: dict[str, list[str]]
    """For each float weight, parameter or not, the names that a pattern can match."""
    trained: frozenset[str]
    """The weights that are trained by default, and their copies."""
    statistics: frozenset[str]
    ties: dict[str, Tie]
    """How the weights that are copies follow from others."""
    matrices: dict[str, Tie]
    """How the matrices that PyTorch has under these names follow from weights."""
    split_from: dict[str, str]
    """For a weight that is new, the file's initializer that held its values."""
    doubts: dict[str, str]
    """For a weight whose training the file leaves open, the reason."""
    added: frozenset[str]
    """The weights that were added through `Model.weight`."""


def recover_parameters(network: Network) -> Parameters:
    contents = network.contents.copy()
    embedded.hoist_from_subgraphs(contents)
    embedded.adopt_constants(contents)
    split_from = (original := _exporter(contents)).restore()
    split_from |= _split_by_origin(_exporter(contents))
    exporter = _exporter(contents)
    graph = exporter.graph
    reads = [(name, read) for name in graph.weights for read in graph.reads[name]]
    trained = dict.fromkeys(name for name, read in reads if _is_trained(exporter, read))
    for name, read in reads:
        if name in trained and read.node.op_type == "Gather" and read.position == 0:
            _note_padding(exporter, read)
    ties = find_ties(exporter, trained)
    aliases = {name: names.aliases(exporter, name) for name in graph.weights}
    for name in list(trained):
        is_alone = name not in ties and all(tie.source != name for tie in ties.values())
        if is_alone and (tie := tie_repeated_rows(exporter, name)):
            ties[name], trained[tie.source], aliases[tie.source] = tie, None, [tie.source]
    return Parameters(
        Network(contents),
        aliases,
        frozenset(trained),
        frozenset(name for name, read in reads if graph.role(read) == Role.STATISTIC),
        ties,
        names.matrices(exporter, ties),
        {new: split_from.get(old, old) for new, old in split_from.items()},
        {name: reason for name, reason in original.doubts.items() if name not in ties},
        frozenset(graph.added),
    )


def modules_of_nodes(network: Network) -> dict[str, str]:
    """The PyTorch module of each node, and of each weight, by their names."""
    exporter = _exporter(network.contents.copy())
    graph = exporter.graph
    found = {protos.node_name(node): exporter.module(Read(node, 0)) for node in graph.nodes}
    for weight in graph.weights:
        own = weight.rpartition(".")[0] if weight.endswith((".weight", ".bias")) else ""
        readers = [protos.node_name(read.node) for read in graph.reads[weight]]
        found[weight] = own or next((found[name] for name in readers), "")
        found |= {name: found[weight] for name in readers if not found[name]}
    return found


def _exporter(contents: Contents) -> Exporter:
    kind = next((x for x in (Dynamo, TorchScript) if x.wrote(contents.proto)), Exporter)
    return kind(Graph(contents))


def _is_trained(exporter: Exporter, read: Read) -> bool:
    graph = exporter.graph
    kind = Kind.PARAMETER if read.tensor in graph.added else exporter.origin(read).kind
    return bool(graph.contents.initializers[read.tensor].size) and is_parameter(graph, read, kind)


def _note_padding(exporter: Exporter, read: Read) -> None:
    node, table = read.node, exporter.graph.contents.initializers[read.tensor]
    takes_rows = table.ndim == 2 and not protos.attribute(node, "axis")
    is_known = PADDING_ROW in protos.metadata(node) or read.tensor in exporter.graph.added
    if takes_rows and not is_known and (row := exporter.padding_row(read)) is not None:
        node.metadata_props.add(key=PADDING_ROW, value=str(row))


def _meaning(exporter: Exporter, read: Read) -> Hashable:
    """Reads that agree in this share a tensor. All that never changes can."""
    origin = exporter.origin(read)
    if exporter.graph.role(read) == Role.STATISTIC:
        layer = read.node.input[1] if origin.kind == Kind.UNKNOWN else None
        return origin.name, read.position, layer
    return origin.name if _is_trained(exporter, read) else None


def _split_by_origin(exporter: Exporter) -> dict[str, str]:
    graph, split_from = exporter.graph, dict[str, str]()
    taken, renamed = graph.contents.tensor_names(), list[tuple[Read, str]]()
    for weight in graph.weights:
        groups: defaultdict[Hashable, list[Read]] = defaultdict(list)
        for read in graph.reads[weight] if len(graph.reads[weight]) > 1 else ():
            groups[_meaning(exporter, read)].append(read)
        # The name stays with the tensor that had it.
        rank = lambda meaning, weight=weight: (meaning != weight, not isinstance(meaning, str))
        for meaning in sorted(groups, key=rank)[1:]:
            wanted = exporter.name_for(groups[meaning][0])
            taken.add(name := protos.fresh_name(wanted, taken))
            graph.contents.duplicate(weight, name)
            split_from[name] = weight
            renamed += ((read, name) for read in groups[meaning])
    for (node, position), name in renamed:
        node.input[position] = name
    return split_from
