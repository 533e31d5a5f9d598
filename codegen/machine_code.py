"""From LLVM IR to an object file or to assembly.

No LLVM pass runs on the IR: it is already vectorised and in SSA form, and the optimiser costs more
than the rest of compiling while making nothing faster.
"""

from functools import cache

import llvmlite.binding as llvm
from llvmlite import ir

from ..support.target import Target


@cache
def _machine(target: Target, level: int) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    # Some AVX-512 processors are tuned to split wide vectors unless told otherwise.
    features = ",".join(filter(None, [target.features, "-prefer-256-bit" * target.is_x86]))
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=features, opt=level, reloc="pic", codemodel="small"
    )


def machine_code(module: ir.Module, target: Target, level: int = 2) -> bytes:
    # A context of its own frees the module's constants and types with it.
    context = llvm.create_context()
    with llvm.parse_assembly(str(module), context) as parsed:
        code = _machine(target, level).emit_object(parsed)
    context.close()
    return code


def assembly(module: ir.Module, target: Target) -> str:
    return _machine(target, 2).emit_assembly(llvm.parse_assembly(str(module)))
