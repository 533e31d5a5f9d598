"""From a model to an executable, in two halves: up to the pipeline level, and from there."""

import dataclasses
import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from ..codegen.generate import generate
from ..dialects import graph, pipeline, scope, step, tile
from ..dialects.attributes import info_of
from ..dialects.tensor import Tensor
from ..frontend.importer import Importer, Question, Request
from ..frontend.network import Network
from ..passes.order import Plan
from ..passes.rewriting import erase
from ..runtime.machine import return_free_memory
from ..support.executable import ANSWER, Executable
from ..support.target import Target
from .caching import observers

Recipe = Callable[[Importer], None]
"""Says what a program does: loads tensors, and builds outputs, gradients and updates on them."""
Observer = Callable[[str, ModuleOp], None]
"""Is shown the IR after the import and after each pass."""


@contextmanager
def _without_collections() -> Iterator[None]:
    """The collector would walk the growing IR again and again, making compile time superlinear."""
    if was_enabled := gc.isenabled():
        gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def collected_afterwards() -> Iterator[None]:
    """Free the IR, which is full of cycles, of a compilation that starts and ends within this.

    With no collection meanwhile it is all still young, so the rest of the heap is not walked.
    """
    with _without_collections():
        yield
        gc.collect(0)
    return_free_memory()


class Compilation:
    """One program on its way down. If a shape depends on data that the request has no answer for,
    this is instead a probe: a program that changes nothing and returns that answer."""

    def __init__(
        self,
        network: Network,
        request: Request,
        recipe: Recipe,
        plan: Plan,
        observer: Observer | None = None,
    ) -> None:
        self.importer = Importer(network, request)
        self.module, self.plan = self.importer.module, plan
        self.question: tuple[str, tuple[int, ...]] | None = None
        self._observers = [*observers, observer] if observer else observers
        self._levels: list[str] = []
        with _without_collections(), self.importer.building():
            try:
                recipe(self.importer)
            except Question as question:
                self._become_probe(question)
        self._show("import")

    def _become_probe(self, question: Question) -> None:
        for op in reversed(list(self.module.walk())):
            is_effect = isinstance(
                op, graph.OutputOp | graph.AssignOp | graph.ReportOp | graph.UpdateOp
            )
            if is_effect and not op.results:
                erase(op)
        with scope.changed(placement={}):
            step.output(ANSWER, Tensor(question.value))
        self.question = str(question.source), info_of(question.value).shape
        self.plan = dataclasses.replace(
            self.plan, step=dataclasses.replace(self.plan.step, dry=True)
        )

    def _show(self, name: str) -> None:
        for observer in self._observers:
            observer(name, self.module)

    def _lower(self, level: str, passes: Sequence[ModulePass]) -> ModuleOp:
        if level not in self._levels:
            self._levels.append(level)
            with _without_collections():
                for rewrite in passes:
                    rewrite.apply(Context(), self.module)
                    self._show(rewrite.name)
        return self.module

    def graph(self) -> ModuleOp:
        return self._lower("graph", self.plan.graph())

    def pipeline(self) -> ModuleOp:
        self.graph()
        return self._lower("pipeline", self.plan.pipeline())

    def tile(self, target: Target, tiles: int) -> ModuleOp:
        self.pipeline()
        return self._lower("tile", self.plan.tile(target, tiles))

    def executable(self, target: Target, tiles: int, *, trace: bool = False) -> Executable:
        with _without_collections():
            executable = generate(
                self.tile(target, tiles), target, trace=trace and not self.question
            )
        return dataclasses.replace(
            executable,
            question=self.question,
            baked=frozenset(self.importer.baked),
            is_parallel=any(map(_shares_work, self.module.ops)),
        )


def _shares_work(op: Operation) -> bool:
    return not isinstance(op, pipeline.PrepareOp) and any(
        isinstance(x, pipeline.ReplicateOp | pipeline.ConcurrentOp)
        or (isinstance(x, tile.Kernel) and x.parallel.data)
        for x in op.walk()
    )
