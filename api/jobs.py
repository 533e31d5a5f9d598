"""What a session asks the compiler for. A job, with the inputs' types, decides a program."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import numpy as np

from ..support.dtypes import TensorInfo
from ..support.errors import InputError
from .feeds import unknown_name
from .options import Options

if TYPE_CHECKING:
    from ..frontend.importer import Importer
    from ..frontend.network import Network
    from .compiler import Compilation, Observer


class Job(Protocol):
    def reads(self, network: Network) -> set[str]:
        """The names that it depends on. Raises if it asks for what cannot be computed."""
        ...

    def compilation(
        self,
        network: Network,
        inputs: Mapping[str, TensorInfo],
        answers: Sequence[np.ndarray] = (),
        observer: Observer | None = None,
    ) -> Compilation: ...


def dependencies(network: Network, names: Iterable[str]) -> set[str]:
    from ..frontend.coverage import require_supported

    for name in (names := list(names)):
        if not isinstance(name, str) or not network.has_tensor(name):
            message = unknown_name("output", name, network.outputs)
            raise InputError(message.replace("has no output", "has no output or tensor"))
    require_supported(network, names=names)
    return network.needed(names)[1]


@dataclass(frozen=True)
class Evaluation:
    """Compute some tensors."""

    names: tuple[str, ...]
    options: Options
    evaluating: bool = False
    variables: frozenset[str] = frozenset()

    def reads(self, network: Network) -> set[str]:
        return dependencies(network, self.names)

    def compilation(
        self,
        network: Network,
        inputs: Mapping[str, TensorInfo],
        answers: Sequence[np.ndarray] = (),
        observer: Observer | None = None,
    ) -> Compilation:
        from ..frontend.importer import Request
        from ..passes.order import BuildStep, NarrowOperands, Plan
        from .compiler import Compilation

        options = self.options
        request = Request(
            inputs,
            answers,
            self.variables,
            evaluating=self.evaluating,
            partials=lambda _: options.partials,
            follows_variables=True,
        )
        precision = NarrowOperands(options.precision, options.partials)
        plan = Plan(precision=precision, step=BuildStep(dry=self.evaluating), exact=options.exact)
        return Compilation(network, request, self._build, plan, observer)

    def _build(self, importer: Importer) -> None:
        from ..dialects.step import labelled, output

        names = list(dict.fromkeys(self.names))
        for name, tensor in zip(names, importer.load(names), strict=True):
            with labelled(*importer.source_of(name)):
                output(name, tensor)
