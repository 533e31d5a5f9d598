"""Which of a model's weights a session trains."""

from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatchcase

import onnx

from ...frontend.files.protos import bodies, node_reads
from ...frontend.files.tensors import FLOAT_CODES
from ...frontend.parameters import Parameters
from ...support.errors import InputError, quoted

Patterns = Sequence[str] | str

# For these ops, how many of the first inputs a gradient can flow back to.
_DIFFERENTIABLE_INPUTS = {
    **dict.fromkeys(("Shape", "Size", "ArgMax", "ArgMin", "IsNaN", "IsInf", "NonZero", "Equal"), 0),
    **dict.fromkeys(("Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Range", "Detach"), 0),
    **dict.fromkeys(("ConstantOfShape", "EyeLike"), 0),
    **dict.fromkeys(("Resize", "Upsample", "Dropout", "CastLike", "QuantizeLinear"), 1),
    "BatchNormalization": 3,
}


def _carriers(node: onnx.NodeProto) -> Iterable[str]:
    """The tensors that a gradient can flow back to from a node."""
    targets = (x.i for x in node.attribute if node.op_type == "Cast" and x.name == "to")
    count = _DIFFERENTIABLE_INPUTS.get(node.op_type) if FLOAT_CODES.issuperset(targets) else 0
    return node_reads(node) if count is None else node.input[:count]


def _listed(patterns: Patterns) -> Sequence[str]:
    listed = [patterns] if isinstance(patterns, str) else patterns
    if not (isinstance(listed, Collection) and all(isinstance(x, str) for x in listed)):
        raise InputError(f"weights are chosen by a list of names or patterns, not {patterns!r:.60}")
    return listed


def _with_ties(parameters: Parameters, names: set[str]) -> set[str]:
    """The copies of one parameter are chosen together."""
    sources = {parameters.ties[name].source if name in parameters.ties else name for name in names}
    return sources | {copy for copy, tie in parameters.ties.items() if tie.source in sources}


def matching(parameters: Parameters, patterns: Patterns, purpose: str) -> set[str]:
    found: set[str] = set()
    for pattern in _listed(patterns):
        matches = [
            name
            for name, aliases in parameters.aliases.items()
            if pattern in aliases or any(fnmatchcase(alias, pattern) for alias in aliases)
        ]
        if not matches:
            raise InputError(
                f'the {purpose} pattern "{pattern}" matches no weight; '
                f"the weights are {quoted(parameters.aliases)}"
            )
        found.update(matches)
    return _with_ties(parameters, found)


def choose_trainable(
    parameters: Parameters,
    loss_reads: Iterable[str],
    trainable: Patterns | None = None,
    frozen: Patterns | None = None,
    is_adapted: bool = False,
) -> tuple[str, ...]:
    """The weights that a step changes, the copies of tied ones included.

    In a model that `is_adapted`, those are the added ones, and any that `trainable` names.
    """
    reached = _with_ties(parameters, parameters.network.needed(loss_reads, reads=_carriers)[1])
    chosen = set(parameters.trained)
    if trainable is not None:
        # A weight that is asked for by its own name is trained, whatever it looks like.
        by_name = parameters.aliases.keys() & _listed(trainable)
        if unreached := sorted(by_name - reached):
            raise InputError(f"no gradient of the loss reaches {quoted(unreached)}")
        chosen = (chosen & matching(parameters, trainable, "trainable")) | by_name
    if is_adapted:
        chosen = (set() if trainable is None else chosen) | parameters.added
    chosen = (chosen & reached) - matching(parameters, frozen or (), "frozen")
    return tuple(name for name in parameters.aliases if name in chosen)


def frozen_norms(parameters: Parameters, chosen: Collection[str]) -> frozenset[str]:
    """The results of each BatchNormalization that has parameters, of which none is trained."""
    network, found = parameters.network, set[str]()
    for node in (node for body in bodies(network.proto.graph) for node in body.node):
        if node.op_type == "BatchNormalization" and node.output:
            own = network.needed(node.input[1:3])[1]
            if not own.isdisjoint(parameters.trained) and own.isdisjoint(chosen):
                found.add(node.output[0])
    return frozenset(found)
