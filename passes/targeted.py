"""The base of the passes whose decisions depend on the processor."""

from dataclasses import dataclass

from xdsl.ir import Operation

from ..dialects import pipeline
from ..support.layout import ceil_div
from ..support.target import FAMILIES, Target
from .contracts import Pass


@dataclass(frozen=True)
class TargetedPass(Pass):
    target: str | Target = "avx2"
    """A description, or the name of a family."""
    tiles: int = 1

    @property
    def machine(self) -> Target:
        return FAMILIES[self.target] if isinstance(self.target, str) else self.target


def group_size(op: Operation, tiles: int) -> int:
    """How many tiles run an op, once the forks around it have divided them."""
    parent = op.parent_op()
    if parent is None:
        return tiles
    members = 1
    if isinstance(parent, pipeline.ReplicateOp):
        members = parent.count.data
    elif isinstance(parent, pipeline.ConcurrentOp):
        members = len(parent.groups)
    return ceil_div(group_size(parent, tiles), members)
