"""From a module of the tile dialect to LLVM IR, assembly or an executable.

No LLVM pass runs on the IR: it is already vectorised and in SSA form, and the optimiser costs more
than the rest of compiling while making nothing faster.
"""

import threading
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from functools import cache
from typing import cast

import llvmlite.binding as llvm
from llvmlite import ir
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from ..dialects import pipeline, tile
from ..dialects.attributes import info_of
from ..dialects.sizes import assumptions_of
from ..dialects.traversal import walk
from ..support.executable import Conditions, Executable, Growth, Preparation
from ..support.target import Target
from .host.program import HostProgram, may_be_long
from .host.tables import HostTables
from .threads.pool import Interrupt, Run, Worker
from .threads.team import Barrier
from .vector.function import Function, Routine

KEPT_ROUTINES = 4096
_compiled: OrderedDict[tuple[Target, str], dict[str, bytes]] = OrderedDict()
"""The objects of each recent routine and of all that it calls, by symbol."""
_lock = threading.Lock()


@cache
def _machine(target: Target, level: int) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    # Some AVX-512 processors are tuned to split wide vectors unless told otherwise.
    features = ",".join(filter(None, [target.features, "-prefer-256-bit" * target.is_x86]))
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=features, opt=level, reloc="pic", codemodel="small"
    )


def _define(routines: Iterable[Routine], target: Target) -> tuple[ir.Module, dict[str, Routine]]:
    module = ir.Module(context=ir.Context())
    module.triple = target.triple
    callees: dict[str, Routine] = {}
    for routine in routines:
        callees |= Function(module, routine, target).callees
    return module, callees


def _machine_code(module: ir.Module, target: Target, level: int = 2) -> bytes:
    # A context of its own frees the module's constants and types with it.
    context = llvm.create_context()
    with llvm.parse_assembly(str(module), context) as parsed:
        code = _machine(target, level).emit_object(parsed)
    context.close()
    return code


def _objects(routines: Iterable[Routine], target: Target) -> dict[str, bytes]:
    found: dict[str, bytes] = {}
    for routine in routines:
        key = target, routine.symbol
        with _lock:
            objects = _compiled.pop(key, None)
        if objects is None:
            module, callees = _define([routine], target)
            objects = {routine.symbol: _machine_code(module, target)}
            objects |= _objects(callees.values(), target)
        with _lock:
            _compiled[key] = objects
            if len(_compiled) > KEPT_ROUTINES:
                _compiled.popitem(last=False)
        found |= objects
    return found


def _arena(module: ModuleOp) -> tile.ArenaOp:
    return cast(tile.ArenaOp, module.body.block.first_op)


def _host_programs(module: ModuleOp, tables: HostTables, trace: bool = False) -> list[HostProgram]:
    programs = [HostProgram("step", module.body.block, _arena(module), tables, trace)]
    for i, op in enumerate(op for op in module.ops if isinstance(op, pipeline.PrepareOp)):
        programs.append(HostProgram(f"prepare_{i}", op.body.block, _arena(module), tables, False))
    return programs


def llvm_text(module: ModuleOp, target: Target) -> str:
    """The host program and everything that it calls, as one LLVM module."""
    whole, callees = _define(_host_programs(module, HostTables(module)), target)
    while pending := [
        r for symbol, r in callees.items() if whole.get_global(symbol).is_declaration
    ]:
        for routine in pending:
            callees |= Function(whole, routine, target).callees
    return str(whole)


def assembly_text(module: ModuleOp, target: Target) -> str:
    return _machine(target, 2).emit_assembly(llvm.parse_assembly(llvm_text(module, target)))


@cache
def _threading(target: Target) -> bytes:
    return _machine_code(_define([Barrier(), Worker(), Run(), Interrupt()], target)[0], target)


def standalone(routine: Routine, target: Target) -> tuple[bytes, list[bytes]]:
    """The threading object, and the objects of a routine that a pool can run as its entry."""
    return _threading(target), list(_objects([routine], target).values())


def _preparations(
    module: ModuleOp, programs: list[HostProgram], tables: HostTables
) -> list[Preparation]:
    def entered(memories: Iterable[SSAValue]) -> tuple[tuple[int, ...], str, tuple[str, ...]]:
        """The entries of a derived memory and its variables, its name, and theirs."""
        ops = [cast(pipeline.External, memory.owner) for memory in memories]
        entries = tuple(tables.argument(op, written=False, in_step=False) for op in ops)
        return entries, ops[0].id.data, tuple(op.id.data for op in ops[1:])

    found: dict[SSAValue, Preparation] = {}
    for program in programs:
        op = cast(pipeline.PrepareOp, program.block.parent_op())
        variables = (x.result for x in op.body.ops if isinstance(x, pipeline.VariableOp))
        entries, derived, weights = entered([op.derived, *variables])
        found[op.derived] = Preparation(program.kind, derived, weights, entries, op.arena.data)
    for op in module.ops:
        if isinstance(op, pipeline.PrepareLikeOp):
            _, derived, weights = entered([op.derived, *op.variables])
            found[op.derived] = found[op.model]._replace(derived=derived, weights=weights)
    return list(found.values())


def _may_be_long(op: Operation) -> bool:
    is_long = isinstance(op, pipeline.RepeatOp) and may_be_long(op)
    return is_long or isinstance(op, pipeline.WhileOp | pipeline.CommitOp)


def _conditions(module: ModuleOp, tables: HostTables) -> Conditions:
    assumptions = assumptions_of(module)
    awaited = (str(x) for op in tables.measures if op.ends.data for x in op.symbols.data)
    return Conditions(tuple(assumptions.guards.values() if assumptions else ()), tuple(awaited))


def _growths(module: ModuleOp) -> Iterator[Growth]:
    groups: dict[int, list[pipeline.AnchorOp]] = {}
    for op in module.ops:
        if isinstance(op, pipeline.AnchorOp) and op.extends.data:
            groups.setdefault(op.room.data, []).append(op)
    for room, ops in groups.items():
        anchors, streams = zip(*((op.id.data, op.extends.data) for op in ops), strict=True)
        axis, kept = ops[0].axis.data, ops[0].kept.data
        yield Growth(
            anchors, streams, axis, info_of(ops[0].result).shape[axis], str(room), str(kept)
        )


def generate(module: ModuleOp, target: Target, *, trace: bool = False) -> Executable:
    """With `trace`, the step records when each tile starts and ends each kernel."""
    tables = HostTables(module)
    programs = _host_programs(module, tables, trace)
    host, kernels = _define(programs, target)
    # The host program is long and does little, so it gets the fast code generator.
    objects = [_machine_code(host, target, level=0), *_objects(kernels.values(), target).values()]
    preparations = _preparations(module, programs[1:], tables)
    return Executable(
        threading=_threading(target),
        objects=tuple(objects),
        arguments=tuple(tables.arguments.values()),
        conditions=_conditions(module, tables),
        parts=tuple(tables.parts()),
        growths=tuple(_growths(module)),
        preparations=tuple(preparations),
        checks=tuple(tables.checks),
        host_calls=tuple(tables.host_calls),
        kernels=tuple(tables.kernels),
        may_be_long=any(map(_may_be_long, walk(module))),
    )
