"""The one description of a program. It is what `compile` takes, and what the caches are keyed by.

Nothing here imports the compiler, so a program that is in the cache loads without it.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol, Self

import numpy as np

from ...codegen.targets import host_target
from ...frontend.mode import ImportMode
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
        from ...dialects.step import labelled, output

        names = list(dict.fromkeys(self.names))
        for name, tensor in zip(names, importer.load(names), strict=True):
            with labelled(*importer.provenance_of(name)):
                output(name, tensor)


@dataclass(frozen=True)
class ProgramSpec:
    model: OpenedModel
    inputs: Inputs = ()
    """Of one micro-batch, as `listed` gives them."""
    results: Results = field(default_factory=Fetch)
    mode: ImportMode = field(default_factory=ImportMode)
    plan: Plan = field(default_factory=Plan)
    target: Target = field(default_factory=host_target)
    tiles: int = 1
    trace: bool = False
    """Whether it records when each tile starts and ends each kernel."""
    known: tuple[tuple[TensorInfo, bytes], ...] = ()
    """The values of the tensors that decide shapes, as far as they have been computed."""

    def knowing(self, value: np.ndarray) -> Self:
        entry = TensorInfo(value.dtype, value.shape), value.tobytes()
        return replace(self, known=(*self.known, entry))

    def known_arrays(self) -> list[np.ndarray]:
        return [np.ndarray(shape, dtype, data) for (dtype, shape), data in self.known]

    @cached_property
    def _hash(self) -> int:
        return hash(tuple(getattr(self, x.name) for x in fields(self)))

    def __hash__(self) -> int:
        return self._hash


def listed(inputs: Mapping[str, TensorInfo] | Iterable[tuple[str, TensorInfo]]) -> Inputs:
    """The order of a feed decides nothing."""
    return tuple(sorted(dict(inputs).items()))
