"""Which weights are trained, and how a pattern names them."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

import numpy as np
import onnx

from ..frontend.network import Network, node_reads
from ..runtime.store import Store
from ..support.dtypes import FLOATS
from ..support.errors import InputError
from .feeds import quoted

MASK_MAGNITUDE = 1e4
"""Exporters store attention masks as initializers. No trained weight is this large."""

# For these ops, how many of the first inputs a gradient can flow back to.
_DIFFERENTIABLE_INPUTS = {
    **dict.fromkeys(("Shape", "Size", "ArgMax", "ArgMin", "IsNaN", "IsInf", "NonZero", "Equal"), 0),
    **dict.fromkeys(("Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Range", "Detach"), 0),
    **dict.fromkeys(("QuantizeLinear", "ConstantOfShape", "EyeLike"), 0),
    **dict.fromkeys(("Resize", "Upsample", "Dropout", "CastLike"), 1),
    "BatchNormalization": 3,
}
_FLOAT_CODES = {onnx.helper.np_dtype_to_tensor_dtype(dtype) for dtype in FLOATS}


def _carriers(node: onnx.NodeProto) -> Iterable[str]:
    """The tensors that a gradient can flow back to from a node."""
    targets = (x.i for x in node.attribute if node.op_type == "Cast" and x.name == "to")
    count = _DIFFERENTIABLE_INPUTS.get(node.op_type) if _FLOAT_CODES.issuperset(targets) else 0
    return node_reads(node) if count is None else node.input[:count]


def _reached(network: Network, names: Iterable[str]) -> set[str]:
    found: set[str] = set()
    pending = list(names)
    while pending:
        if (name := pending.pop()) not in found:
            found.add(name)
            if name in network.producers:
                pending.extend(_carriers(network.nodes[network.producers[name]]))
    return found


def float_weights(network: Network) -> list[str]:
    arrays = network.initializers.items()
    return [name for name, x in arrays if x.dtype in FLOATS and name not in network.constants]


class Patterns:
    """Exporters name most matrices like `onnx::MatMul_812`, so a weight also answers to the names
    of the nodes that read it, with `/` as `.`."""

    def __init__(self, network: Network) -> None:
        self.aliases = {name: [name] for name in float_weights(network)}
        for node in network.nodes:
            for name in node_reads(node):
                if name in self.aliases and node.name:
                    self.aliases[name] += [node.name, node.name.removeprefix("/").replace("/", ".")]

    def matching(self, patterns: Sequence[str] | str, purpose: str) -> set[str]:
        found: set[str] = set()
        for pattern in [patterns] if isinstance(patterns, str) else patterns:
            matches = [
                name
                for name, aliases in self.aliases.items()
                if name == pattern or any(fnmatchcase(alias, pattern) for alias in aliases)
            ]
            if not matches:
                raise InputError(
                    f'the {purpose} pattern "{pattern}" matches no weight; '
                    f"the weights are {quoted(self.aliases)}"
                )
            found.update(matches)
        return found


def choose_trainable(
    network: Network,
    store: Store,
    loss_reads: Iterable[str],
    trainable: Sequence[str] | None,
    frozen: Sequence[str] | None,
) -> tuple[str, ...]:
    def is_parameter(name: str) -> bool:
        x = store[name]
        with np.errstate(invalid="ignore"):
            return x.ndim > 0 and x.size > 0 and bool(max(x.max(), -x.min()) < MASK_MAGNITUDE)

    patterns, reached = Patterns(network), _reached(network, loss_reads)
    chosen = (
        set(patterns.aliases) if trainable is None else patterns.matching(trainable, "trainable")
    )
    chosen = (chosen & reached) - patterns.matching(frozen or (), "frozen")
    # A weight that is asked for by its own name is trained, whatever it looks like.
    by_name = {trainable} if isinstance(trainable, str) else set(trainable or ())
    if unreached := [name for name in by_name if name in patterns.aliases and name not in reached]:
        raise InputError(f"no gradient of the loss reaches {quoted(unreached)}")
    return tuple(
        name
        for name in patterns.aliases
        if name in chosen and (name in by_name or is_parameter(name))
    )
