"""The base of the passes whose decisions depend on the processor."""

from dataclasses import dataclass

from xdsl.passes import ModulePass

from ..support.target import FAMILIES, Target


@dataclass(frozen=True)
class TargetedPass(ModulePass):
    target: str | Target = "avx2"
    """A description, or the name of a family."""
    tiles: int = 1

    @property
    def machine(self) -> Target:
        return FAMILIES[self.target] if isinstance(self.target, str) else self.target
