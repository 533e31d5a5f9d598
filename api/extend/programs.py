"""Describing a program, compiling it and running it.

    executable = compile(ProgramSpec(ParsedModel(network), inputs, results, tiles=engine.tiles))
    outputs = engine.execute(engine.load(executable), feeds)

A `Compilation` of the spec runs the passes level by level, to find errors before code is made.
"""

from ...runtime.cache import Folder
from ...runtime.encoding import decode, encode
from ...runtime.engine import Engine
from ...runtime.program import Program
from ...runtime.rollback import Rollback
from ...runtime.store import Store
from ...support.executable import Executable, KernelCall
from ...support.plan import Plan, Recomputation, StepLoops
from ..compile.cache import key_of, recall
from ..compile.compilation import Compilation
from ..compile.opened_model import ParsedModel
from ..compile.programs import compile
from ..compile.spec import ProgramSpec
from ..session.options import Options, tiles_per_call
from ..training.distributed import Ranks

__all__ = [
    "Compilation", "Engine", "Executable", "Folder", "KernelCall", "ParsedModel", "Plan", "Program",
    "ProgramSpec", "Ranks", "Recomputation", "Rollback", "StepLoops", "Store", "compile", "decode",
    "encode", "key_of", "new_engine", "recall",
]  # fmt: skip


def new_engine() -> Engine[ProgramSpec]:
    """An engine with the default number of threads."""
    return Engine(compile, tiles_per_call(Options()))
