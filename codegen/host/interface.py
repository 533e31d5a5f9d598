"""Emits all the routines of a program but its kernels, and says how to call them."""

from collections.abc import Iterator
from typing import cast

from llvmlite import ir
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from ...dialects import pipeline, tile
from ...dialects.attributes import info_of
from ...dialects.sizes import assumptions_of
from ...dialects.traversal import walk
from ...support.dims import symbols_in
from ...support.executable import Conditions, Executable, Growth, part_of
from ...support.target import Target
from ..vector.function import Routine, define
from .planning import Plan
from .preparing import Prepare
from .program import HostProgram, may_be_long
from .tables import HostTables


def define_host(
    code: ir.Module, module: ModuleOp, target: Target, *, prefix: str = "", trace: bool = False
) -> tuple[Executable, list[Routine]]:
    """Returns an executable without its objects, and the routines that the code still lacks."""
    tables, arena = HostTables(module), cast(tile.ArenaOp, module.body.block.first_op)
    step = HostProgram(f"{prefix}step", module.body.block, arena, tables, trace=trace)
    prepare = Prepare(f"{prefix}prepare", module, arena, tables)
    kernels = define(code, [step, prepare, *prepare.bodies], target)
    # Only now is it known which sizes those read.
    conditions, parts = _conditions(module, tables), tuple(tables.parts())
    words = list(map(tables.planned, range(len(parts))))
    sizes = [*(x.size for x in conditions.guards), *(word for part in words for word in part)]
    symbols = tuple(sorted(symbols_in(sizes)))
    for part, own in enumerate(words):
        guards = enumerate(conditions.guards)
        found = {i: x for i, x in guards if part_of([x.size], tables.homes) == part}
        define(code, [Plan(f"{prefix}plan.{part}", symbols, found, own)], target)
    executable = Executable(
        arguments=tuple(tables.arguments.values()),
        conditions=conditions,
        symbols=symbols,
        parts=parts,
        growths=tuple(_growths(module)),
        preparations=prepare.preparations,
        checks=tuple(tables.checks),
        host_calls=tuple(tables.host_calls),
        kernels=tuple(tables.kernels),
        may_be_long=any(map(_may_be_long, walk(module))),
        is_parallel=any(map(_shares_work, module.ops)),
    )
    return executable, kernels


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


def _shares_work(op: Operation) -> bool:
    return not isinstance(op, pipeline.PrepareOp) and any(
        isinstance(x, pipeline.ReplicateOp | pipeline.ConcurrentOp)
        or (isinstance(x, tile.KernelOp) and x.parallel.data)
        for x in op.walk()
    )
