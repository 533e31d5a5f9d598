"""Chooses each kernel's schedule from the target's description and the tiles that it will have."""

from xdsl.dialects.builtin import ModuleOp

from ...dialects import tile
from ..contracts import LAID_OUT
from ..rewriting import find
from ..targeted import TargetedPass, group_size
from .schedule_composites import schedule_attention, schedule_winograd, schedule_winograd_gradient
from .schedule_contraction import schedule_contraction
from .schedule_loop import schedule_loop

SCHEDULERS = {
    tile.LoopOp: schedule_loop,
    tile.ContractOp: schedule_contraction,
    tile.AttentionOp: schedule_attention,
    tile.WinogradOp: schedule_winograd,
    tile.WinogradGradientOp: schedule_winograd_gradient,
    tile.SortOp: lambda op, _, tiles: op.set(parallel=tiles > 1),
}


class Schedule(TargetedPass):
    name = "schedule"
    accepts, leaves = LAID_OUT, LAID_OUT

    def rewrite(self, op: ModuleOp) -> None:
        for kernel in find(op, tile.KernelOp):
            SCHEDULERS[type(kernel)](kernel, self.machine, group_size(kernel, self.tiles))
