"""The one description of a program. It is what `compile` takes, and what the caches are keyed by.

Nothing here imports the compiler, so a program that is in the cache loads without it.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from ...codegen.targets import host_target
from ...frontend.mode import ImportMode
from ...support.dims import Dim
from ...support.dtypes import TensorInfo
from ...support.plan import Plan
from ...support.target import Target
from .opened_model import OpenedModel

if TYPE_CHECKING:
    from ...frontend.importer import Importer
    from ...frontend.network import Network

Inputs = tuple[tuple[str, TensorInfo], ...]


class Results(Protocol):
    """What a program computes from its model: some tensors, metrics, or a training step."""

    def reads(self, network: Network) -> set[str]:
        """The names that it depends on. Raises if it asks for what cannot be computed."""
        ...

    def build(self, importer: Importer) -> Any:
        """Load tensors of the model, and build outputs, gradients and updates on them.

        What it returns becomes `Compilation.built`. The compiler does not read it.
        """


@dataclass(frozen=True)
class Fetch:
    """The results of inference."""

    names: tuple[str, ...] = ()

    def reads(self, network: Network) -> set[str]:
        from ...frontend.coverage import dependencies

        return dependencies(network, self.names)

    def build(self, importer: Importer) -> None:
        from ...dialects.step import labelled

        names = list(dict.fromkeys(self.names))
        for name, value in zip(names, importer.load_values(names), strict=True):
            with labelled(*importer.provenance_of(name)):
                importer.output(name, value)


@dataclass(frozen=True)
class ProgramSpec:
    model: OpenedModel
    inputs: Inputs = ()
    """Of one micro-batch, as `listed` gives them. An axis may be a symbol of its own."""
    results: Results = field(default_factory=Fetch)
    mode: ImportMode = field(default_factory=ImportMode)
    plan: Plan = field(default_factory=Plan)
    target: Target = field(default_factory=host_target)
    tiles: int = 1
    trace: bool = False
    """Whether it records when each tile starts and ends each kernel."""

    @cached_property
    def _free_axes(self) -> list[tuple[str, str, int, int]]:
        """Each symbol, with its input, its axis, and into how many micro-batches that is cut."""
        loops = self.plan.loops
        cuts = lambda name: 1 if name in loops.unbatched else loops.accumulation * loops.replicas
        return [
            (size.text, name, axis, 1 if axis else cuts(name))
            for name, info in self.inputs
            for axis, size in enumerate(info.shape)
            if isinstance(size, Dim)
        ]

    def sizes_of(self, feed: Mapping[str, np.ndarray | TensorInfo]) -> dict[str, int]:
        """The value of each symbol, for a whole batch."""
        return {x: feed[name].shape[axis] // cuts for x, name, axis, cuts in self._free_axes}

    @cached_property
    def _hash(self) -> int:
        return hash(tuple(getattr(self, x.name) for x in fields(self)))

    def __hash__(self) -> int:
        return self._hash


def listed(inputs: Mapping[str, TensorInfo] | Iterable[tuple[str, TensorInfo]]) -> Inputs:
    """The order of a feed decides nothing."""
    return tuple(sorted(dict(inputs).items()))
