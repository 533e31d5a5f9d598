"""Low-rank adapters: an edit of the model in standard nodes, which no pass knows of."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

import numpy as np

from ...frontend.network import Network
from ...frontend.parameters import Parameters
from ...frontend.parameters.linear_layers import LinearLayer, linear_layers
from ...support.arguments import require_amount, require_count, require_share
from ...support.dtypes import FLOAT32, FLOAT64
from ...support.errors import InputError, quoted
from ..model import nn
from ..model.model import Model


@dataclass(frozen=True)
class LoRA:
    """Adds `(alpha / r) * B @ A` to each target's matrix, and trains only `A` and `B`.

    A target is the end of a module's name, or a glob. The default is every linear layer but the
    output head.
    """

    r: int = 8
    alpha: float = 8
    targets: Sequence[str] | str | None = None
    dropout: float = 0.0

    def __post_init__(self) -> None:
        require_count("r", self.r)
        require_amount("alpha", self.alpha)
        require_share("dropout", self.dropout)

    @property
    def scale(self) -> float:
        return self.alpha / self.r


def weight_names(module: str) -> tuple[str, str]:
    return f"{module}.lora_A.weight", f"{module}.lora_B.weight"


class Adapters:
    """Those of one model."""

    def __init__(self, lora: LoRA, base: Parameters, seed: int) -> None:
        if not isinstance(lora, LoRA):
            raise InputError(f"lora must be a benday.LoRA, not {lora!r}")
        self.lora, self._base = lora, base.network
        self.layers = _targeted(base, lora.targets)
        random, first = np.random.default_rng(seed % 2**64), dict[str, np.ndarray]()
        for layer in self.layers:
            a, b = weight_names(layer.module)
            bound, dtype = 1 / math.sqrt(layer.inputs), np.promote_types(layer.dtype, FLOAT32)
            first[a] = random.uniform(-bound, bound, (lora.r, layer.inputs)).astype(dtype)
            first[b] = np.zeros((layer.outputs, lora.r), dtype)
        self.names = list(first)
        self.parameters = replace(
            base,
            network=self._beside(self.layers, first),
            aliases=base.aliases | {name: [name] for name in first},
            trained=base.trained.union(first),
            added=base.added.union(first),
        )

    def _beside(self, layers: Iterable[LinearLayer], values: Mapping[str, np.ndarray]) -> Network:
        model = Model(self._base)
        for layer in layers:
            a, b = (
                model[name]
                if name in model
                else model.weight(name, x := values[name], dtype=x.dtype)
                for name in weight_names(layer.module)
            )
            x = nn.dropout(
                model[layer.source].astype(np.promote_types(layer.dtype, FLOAT32)),
                self.lora.dropout,
            )
            # The scale goes where the tensor is smallest.
            update = (x @ a.T * self.lora.scale) @ b.T
            model.replace(layer.result, model[layer.result] + update.astype(layer.dtype))
        return model.network()

    def merged(self, weights: Mapping[str, np.ndarray]) -> tuple[Network, dict[str, np.ndarray]]:
        """A model to save and its weights. Adapters stay beside matrices that cannot take them."""
        network = self._beside((x for x in self.layers if not x.is_plain), weights)
        values = {name: weights[name] for name in network.initializers if name in weights}
        for layer in (x for x in self.layers if x.is_plain):
            a, b = (weights[name].astype(FLOAT64) for name in weight_names(layer.module))
            update = self.lora.scale * b @ a
            total = values[layer.weight] + (update if layer.is_transposed else update.T)
            values[layer.weight] = total.astype(layer.dtype)
        return network, values


def _targeted(base: Parameters, targets: Sequence[str] | str | None) -> list[LinearLayer]:
    layers = [x for x in linear_layers(base) if x.weight not in base.added]
    modules = list(dict.fromkeys(x.module for x in layers))
    if targets is None:
        chosen = [x for x in layers if not x.is_head]
    else:
        wanted: set[str] = set()
        for target in [targets] if isinstance(targets, str) else targets:
            is_meant = lambda x, end=target: x.endswith(f".{end}") or fnmatchcase(x, end)
            if not (found := set(filter(is_meant, modules))):
                raise InputError(
                    f'the LoRA target "{target}" matches no linear layer; '
                    f"the layers are {quoted(modules)}"
                )
            wanted |= found
        chosen = [x for x in layers if x.module in wanted]
    if not chosen:
        raise InputError(f"{base.network.label} has no linear layer for LoRA to adapt")
    return _named_apart(chosen)


def _named_apart(layers: list[LinearLayer]) -> list[LinearLayer]:
    """Layers share an adapter only if they share their matrix, as a module called twice does."""
    matrices: dict[str, list[str]] = {}
    for layer in layers:
        if layer.weight not in (own := matrices.setdefault(layer.module, [])):
            own.append(layer.weight)
    numbers = (matrices[x.module].index(x.weight) for x in layers)
    return [
        x._replace(module=f"{x.module}.{n}") if n else x
        for x, n in zip(layers, numbers, strict=True)
    ]
