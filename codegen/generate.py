"""From a module of the tile dialect to LLVM IR, assembly or an executable."""

import dataclasses
import threading
from collections import OrderedDict
from collections.abc import Iterable
from functools import cache

from llvmlite import ir
from xdsl.dialects.builtin import ModuleOp

from ..support.executable import Executable
from ..support.target import Target
from .host.interface import define_host
from .machine_code import assembly, machine_code
from .threads.pool import Interrupt, Start
from .vector.function import Routine, define, define_all, new_module

KEPT_ROUTINES = 4096
_compiled: OrderedDict[tuple[Target, str], dict[str, bytes]] = OrderedDict()
"""The objects of each recent routine and of all that it calls, by symbol."""
_lock = threading.Lock()


def _objects(routines: Iterable[Routine], target: Target) -> dict[str, bytes]:
    found: dict[str, bytes] = {}
    for routine in routines:
        key = target, routine.symbol
        with _lock:
            objects = _compiled.pop(key, None)
        if objects is None:
            callees = define(code := new_module(target), [routine], target)
            objects = {routine.symbol: machine_code(code, target)} | _objects(callees, target)
        with _lock:
            _compiled[key] = objects
            if len(_compiled) > KEPT_ROUTINES:
                _compiled.popitem(last=False)
        found |= objects
    return found


def _whole(module: ModuleOp, target: Target) -> ir.Module:
    _, kernels = define_host(code := new_module(target), module, target)
    define_all(code, kernels, target)
    return code


def llvm_text(module: ModuleOp, target: Target) -> str:
    """The host program and everything that it calls, as one LLVM module."""
    return str(_whole(module, target))


def assembly_text(module: ModuleOp, target: Target) -> str:
    return assembly(_whole(module, target), target)


@cache
def _threading(target: Target) -> bytes:
    define_all(code := new_module(target), [Start(), Interrupt()], target)
    return machine_code(code, target)


def standalone(routine: Routine, target: Target) -> tuple[bytes, list[bytes]]:
    """The threading object, and the objects of a routine that a pool can run as its entry."""
    return _threading(target), list(_objects([routine], target).values())


def generate(module: ModuleOp, target: Target, *, trace: bool = False) -> Executable:
    """With `trace`, the step records when each tile starts and ends each kernel."""
    executable, kernels = define_host(host := new_module(target), module, target, trace=trace)
    # The host program is long and does little, so it gets the fast code generator.
    objects = machine_code(host, target, level=0), *_objects(kernels, target).values()
    return dataclasses.replace(executable, threading=_threading(target), objects=objects)
