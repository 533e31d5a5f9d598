"""Programs, their kernels, the pool and the C interface, as one object file."""

from dataclasses import replace

from llvmlite import ir
from xdsl.dialects.builtin import ModuleOp

from ..support.exported import Exported, Variant
from ..support.target import FAMILIES, Target
from .export.functions import c_functions
from .host.interface import define_host
from .machine_code import machine_code
from .targets import family_of
from .vector.function import Routine, add_attributes, define_all, new_module


class ObjectFile:
    """It uses only the instructions of the target's family, which it can check for as it starts."""

    def __init__(self, target: Target) -> None:
        self._tuning, self.family = target.cpu, family_of(target)
        self.target = replace(FAMILIES[self.family], l1=target.l1, l2=target.l2)
        self._code, self._kernels = new_module(self.target), dict[str, Routine]()
        self._programs = 0

    def add(self, module: ModuleOp) -> Variant:
        prefix, self._programs = f"program.{self._programs}.", self._programs + 1
        executable, kernels = define_host(self._code, module, self.target, prefix=prefix)
        self._kernels |= {kernel.symbol: kernel for kernel in kernels}
        return Variant(prefix, executable)

    def _define(self, routines: list[Routine]) -> list[ir.Function]:
        """Returns the functions that this adds."""
        before = set(self._defined())
        define_all(self._code, routines, self.target)
        return [function for function in self._defined() if function not in before]

    def _defined(self) -> list[ir.Function]:
        return [function for function in self._code.functions if not function.is_declaration]

    def finish(self, exported: Exported) -> bytes:
        hosts, offered = self._defined(), c_functions(exported)
        kernels = self._define(list(self._kernels.values()))
        plumbing = self._define([*offered])
        for function in kernels:
            add_attributes(function, f'"tune-cpu"="{self._tuning}"')
        # All else runs on any processor, so that one which is too old gets an error.
        oldest = FAMILIES["baseline" if self.target.is_x86 else "neon"]
        for function in hosts + plumbing:
            features = oldest.features or "+sse2"
            add_attributes(function, f'"target-cpu"="{oldest.cpu}" "target-features"="{features}"')
        for function in self._defined():
            if function.name not in {routine.symbol for routine in offered}:
                function.linkage = "internal"
        return machine_code(self._code, self.target)
