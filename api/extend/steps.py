"""What a step does around the model: its variables, outputs, gradients, reductions and update."""

from collections.abc import Mapping
from contextlib import AbstractContextManager

from xdsl.dialects.builtin import IntAttr

from ...dialects import graph, scope
from ...dialects.functions import gradients, watch
from ...dialects.step import (
    accumulate,
    all_reduce,
    assign,
    histogram,
    labelled,
    output,
    scalar,
    updating,
    variable,
)
from ...dialects.tensor import Tensor
from ...frontend.graphcore.collectives import gather_group
from ...frontend.importer import Importer
from ...passes.graph.differentiate import reached
from ...support.dtypes import FLOAT32
from ...support.executable import PAUSE, SEED
from ...support.replicas import replica_groups
from ..training.distributed import all_reduce_across_ranks

__all__ = [
    "PAUSE", "SEED", "accumulate", "all_reduce", "all_reduce_across_ranks", "assign",
    "assigned_names", "assignments", "before_rounding", "gather_group", "gradients", "histogram",
    "labelled", "on_stage", "output", "replica_groups", "scalar", "updating", "variable", "watch",
    "with_gradient",
]  # fmt: skip


def on_stage(stage: int, device: int) -> AbstractContextManager[None]:
    """Build in one stage of a pipeline."""
    return scope.changed(placement={"stage": IntAttr(stage), "device": IntAttr(device)})


def assigned_names(importer: Importer) -> set[str]:
    """The variables that have been assigned so far, in branches and loops too."""
    return {op.id.data for op in importer.module.walk() if isinstance(op, graph.AssignOp)}


def assignments(importer: Importer) -> list[tuple[str, Tensor]]:
    """The variables that have been assigned outside branches and loops, with their new values."""
    ops = importer.module.ops
    return [(op.id.data, Tensor(op.input)) for op in ops if isinstance(op, graph.AssignOp)]


def with_gradient(loss: Tensor, tensors: Mapping[str, Tensor]) -> set[str]:
    """The names of the tensors that the gradient of the loss reaches."""
    values = reached(loss.value)
    return {name for name, x in tensors.items() if x.value in values}


def before_rounding(loss: Tensor) -> Tensor:
    """The float32 that a half loss was rounded from, whose gradient may be too large for a half."""
    owner = loss.value.owner
    while isinstance(owner, graph.WatchOp):
        owner = owner.input.owner
    wide = Tensor(owner.inputs[0]) if isinstance(owner, graph.CastOp) else loss
    return wide if wide.dtype == FLOAT32 else loss
