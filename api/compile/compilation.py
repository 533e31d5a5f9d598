"""From a `ProgramSpec` to an executable, one level at a time."""

import dataclasses
import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp

from ...codegen.generate import generate
from ...passes.contracts import Pass
from ...passes.order import graph_passes, pipeline_passes, tile_passes
from ...runtime.machine import return_free_memory
from ...support.assumptions import Example
from ...support.executable import Executable
from .cache import observers
from .importing import import_program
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
    """One program on its way down."""

    def __init__(
        self, spec: ProgramSpec, example: Example | None = None, observer: Observer | None = None
    ) -> None:
        """The `example` has a value for each symbol of the spec's inputs."""
        with _without_collections():
            self.importer, self.built, self.is_whole = import_program(spec, example or Example())
        if not self.is_whole:
            loops = dataclasses.replace(spec.plan.loops, dry=True)
            spec = dataclasses.replace(spec, plan=dataclasses.replace(spec.plan, loops=loops))
        self.spec, self.module = spec, self.importer.module
        self._observers = [*observers, observer] if observer else observers
        self._levels: list[str] = []
        self._show("import")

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
        spec = self.spec
        return self._lower("tile", tile_passes(spec.target, spec.tiles, spec.plan))

    def executable(self) -> Executable:
        with _without_collections():
            executable = generate(self.tile(), self.spec.target, trace=self.spec.trace)
        assemblies = tuple(self.importer.assemblies) if self.is_whole else ()
        return dataclasses.replace(executable, assemblies=assemblies)
