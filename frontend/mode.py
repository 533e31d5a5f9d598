"""How a model's nodes are imported, as plain values."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ..support.plan import Partials

if TYPE_CHECKING:
    from .registry import Rules


@dataclass(frozen=True)
class ImportMode:
    variables: frozenset[str] = frozenset()
    """Initializers that may change, and so stay weights however small they are."""
    transposes: tuple[tuple[str, str], ...] = ()
    """Initializers that are read as the transposes of others, each with that other."""
    watched: frozenset[str] = frozenset()
    """Tensors whose gradients will be asked for."""
    evaluating: bool = False
    """Whether Dropout and BatchNormalization work as in inference, whatever the node says."""
    frozen_norms: frozenset[str] = frozenset()
    """The results of the BatchNormalization nodes that do so in any case."""
    stateful: bool = False
    """Whether nodes may assign to weights, as BatchNormalization does to its statistics."""
    replicas: int = 1
    partials: Partials = "float"
    """The partials type of a half-precision node that does not name its own."""
    half_partials: frozenset[str] = frozenset()
    """Op types for which that is "half" instead."""
    rounds_every_op: bool = False
    """Whether each node rounds its half results, as on an IPU, or they stay float32 until used."""
    follows_variables: bool = True
    """Whether a shape that a variable decides follows it, or is fixed by its initial value."""
    rules: Rules = field(default_factory=dict, compare=False)
    """Rules that take the place of the standard ones. No key of a cache covers these functions,
    so a spec's `results` must have a `fingerprint` that covers whatever chose them."""

    def partials_of(self, op_type: str) -> Partials:
        return "half" if op_type in self.half_partials else self.partials
