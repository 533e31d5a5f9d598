"""`benday compile`."""

import dataclasses
import sys
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

from typer import Option

from .common import ModelPath, Shapes, StepFlags, TargetName, TrainingFlags, note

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
    target: TargetName = None,
    print_after_all: Annotated[
        bool, Option("--print-after-all", help="Print the IR after each pass to standard error.")
    ] = False,
) -> None:
    """Print a model, or with --loss a training step, at one level of the compiler."""
    from ...codegen.generate import assembly_text, llvm_text
    from ...codegen.targets import find_target
    from ...support.assumptions import Example
    from ..compile.compilation import Compilation
    from .workload import workload

    processor = find_target(target)
    runner, spec, inputs, _ = workload(model, shapes, training, flags, is_general=not shapes)
    spec.results.reads(runner.network)
    sizes = spec.sizes_of(inputs)
    if shapes:
        fixed = tuple((name, x.at(sizes)) for name, x in spec.inputs)
        spec = dataclasses.replace(spec, inputs=fixed)
    # The code may be meant for another machine, so --threads is not bounded by this one's cores.
    spec = dataclasses.replace(spec, target=processor, tiles=flags.threads or spec.tiles)
    compilation = Compilation(spec, Example(sizes), _show if print_after_all else None)
    if not compilation.is_whole:
        note("the rest of the model cannot be compiled without a value that this program measures")
    levels = {
        Level.graph: compilation.graph,
        Level.pipeline: compilation.pipeline,
        Level.tile: compilation.tile,
        Level.llvm: lambda: llvm_text(compilation.tile(), processor),
        Level.asm: lambda: assembly_text(compilation.tile(), processor),
    }
    print(levels[emit_ir]())


def _show(name: str, module: "ModuleOp") -> None:
    print(f"// IR after {name}\n{module}\n", file=sys.stderr)
