"""From a `ProgramSpec` to an executable, one level at a time."""

import dataclasses
import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from ...codegen.generate import generate
from ...dialects import graph, pipeline, scope, step, tile
from ...dialects.attributes import info_of
from ...dialects.tensor import Tensor
from ...frontend.importer import DataDependentShape, Importer
from ...passes.contracts import Pass
from ...passes.order import graph_passes, pipeline_passes, tile_passes
from ...passes.rewriting import erase
from ...runtime.machine import return_free_memory
from ...support.executable import PROBED, Executable, Probe
from .cache import observers
from .spec import ProgramSpec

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
    """One program on its way down.

    If a shape depends on a value that the spec does not know, this is instead a probe: a program
    that changes nothing and returns that value.
    """

    def __init__(self, spec: ProgramSpec, observer: Observer | None = None) -> None:
        network, inputs = spec.model.network, dict(spec.inputs)
        self.importer = Importer(network, inputs, spec.mode, spec.known_arrays())
        self.spec, self.module = spec, self.importer.module
        self.probe: Probe | None = None
        self._observers = [*observers, observer] if observer else observers
        self._levels: list[str] = []
        with _without_collections(), self.importer.building():
            try:
                self.built = spec.results.build(self.importer)
            except DataDependentShape as unknown:
                self._become_probe(unknown)
        self._show("import")

    def _become_probe(self, unknown: DataDependentShape) -> None:
        effects = graph.OutputOp | graph.AssignOp | graph.ReportOp | graph.UpdateOp
        for op in reversed(list(self.module.walk())):
            if isinstance(op, effects) and not op.results:
                erase(op)
        with scope.changed(placement={}):
            step.output(PROBED, Tensor(unknown.value))
        self.probe = Probe(str(unknown.source), info_of(unknown.value).shape)
        plan = self.spec.plan
        plan = dataclasses.replace(plan, loops=dataclasses.replace(plan.loops, dry=True))
        self.spec = dataclasses.replace(self.spec, plan=plan, trace=False)

    def _show(self, name: str) -> None:
        for observer in self._observers:
            observer(name, self.module)

    def _lower(self, level: str, passes: Sequence[Pass]) -> ModuleOp:
        if level not in self._levels:
            self._levels.append(level)
            with _without_collections():
                for rewrite in passes:
                    self._run(rewrite)
        return self.module

    def _run(self, rewrite: Pass) -> None:
        """Contracts are checked only when the IR is being observed, as it is in every test."""
        if self._observers:
            rewrite.check_input(self.module)
        rewrite.apply(Context(), self.module)
        if self._observers:
            rewrite.check_output(self.module)
        self._show(rewrite.name)

    def graph(self) -> ModuleOp:
        return self._lower("graph", graph_passes(self.spec.plan))

    def pipeline(self) -> ModuleOp:
        self.graph()
        return self._lower("pipeline", pipeline_passes(self.spec.plan))

    def tile(self) -> ModuleOp:
        self.pipeline()
        return self._lower("tile", tile_passes(self.spec.target, self.spec.tiles))

    def executable(self) -> Executable:
        with _without_collections():
            executable = generate(self.tile(), self.spec.target, trace=self.spec.trace)
        is_parallel = any(map(_shares_work, self.module.ops))
        return dataclasses.replace(executable, probe=self.probe, is_parallel=is_parallel)


def _shares_work(op: Operation) -> bool:
    return not isinstance(op, pipeline.PrepareOp) and any(
        isinstance(x, pipeline.ReplicateOp | pipeline.ConcurrentOp)
        or (isinstance(x, tile.KernelOp) and x.parallel.data)
        for x in op.walk()
    )
