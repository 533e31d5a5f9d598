"""`benday compile`."""

import sys
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

from typer import Option

from .common import ModelPath, Shapes, StepFlags, TrainingFlags, note

if TYPE_CHECKING:
    from xdsl.dialects.builtin import ModuleOp


class Level(StrEnum):
    graph = "graph"
    pipeline = "pipeline"
    tile = "tile"
    llvm = "llvm"
    asm = "asm"


def compile(
    model: ModelPath,
    training: TrainingFlags,
    flags: StepFlags,
    emit_ir: Annotated[Level, Option(help="The level to print.")],
    shapes: Shapes = None,
    target: Annotated[
        str | None, Option(help="avx2, avx512, neon, baseline or LLVM's name for a processor.")
    ] = None,
    print_after_all: Annotated[
        bool, Option("--print-after-all", help="Print the IR after each pass to standard error.")
    ] = False,
) -> None:
    """Print a model, or with --loss a training step, at one level of the compiler."""
    from ...codegen.generate import assembly_text, llvm_text
    from ...codegen.targets import find_target
    from .workload import workload

    processor = find_target(target)
    session, job, _, inputs = workload(model, shapes, training, flags)
    session._feeds.check_shapes({name: info.shape for name, info in inputs.items()})
    job.reads(session._network)
    compilation = job.compilation(session._network, inputs, (), _show if print_after_all else None)
    if compilation.question:
        note(f"{compilation.question[0]}: a shape depends on data; this program computes it")
    # The code may be meant for another machine, so --threads is not bounded by this one's cores.
    tiled = lambda: compilation.tile(processor, flags.threads or session._engine.tiles)
    levels = {
        Level.graph: compilation.graph,
        Level.pipeline: compilation.pipeline,
        Level.tile: tiled,
        Level.llvm: lambda: llvm_text(tiled(), processor),
        Level.asm: lambda: assembly_text(tiled(), processor),
    }
    print(levels[emit_ir]())


def _show(name: str, module: "ModuleOp") -> None:
    print(f"// IR after {name}\n{module}\n", file=sys.stderr)
