"""The passes of each level, in the order in which they run."""

from xdsl.passes import ModulePass

from ..support.target import Target
from .graph.decompose import Decompose
from .graph.differentiate import Differentiate
from .graph.place import PlaceStages
from .graph.recompute import Recompute
from .graph.simplify import Simplify
from .pipeline.build_step import BuildStep
from .pipeline.control_flow import LowerControlFlow
from .pipeline.prepare import PrepareWeights
from .pipeline.replicate import Replicate
from .pipeline.stages import PipelineStages
from .tile.allocate import Allocate
from .tile.fuse import Fuse
from .tile.lay_out import LayOut
from .tile.schedule import Schedule
from .tile.synchronise import Synchronise


def graph_passes(place: PlaceStages, recompute: Recompute) -> list[ModulePass]:
    return [place, Simplify(), Differentiate(), recompute]


def pipeline_passes(step: BuildStep) -> list[ModulePass]:
    return [Decompose(), Simplify(), step, PipelineStages(), Replicate()]


def tile_passes(target: Target, tiles: int) -> list[ModulePass]:
    return [
        PrepareWeights(target),
        LowerControlFlow(),
        Fuse(),
        LayOut(),
        Schedule(target, tiles),
        Allocate(target, tiles),
        Synchronise(),
    ]
