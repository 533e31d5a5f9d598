"""The passes of each level, in the order in which they run."""

from dataclasses import dataclass, field

from xdsl.passes import ModulePass

from ..support.target import Target
from .graph.decompose import Decompose
from .graph.differentiate import Differentiate
from .graph.place import PlaceStages
from .graph.precision import NarrowOperands
from .graph.recognise import Recognise
from .graph.recompute import Recompute
from .graph.simplify import Simplify
from .pipeline.build_step import BuildStep
from .pipeline.control_flow import LowerControlFlow
from .pipeline.prepare import PrepareWeights
from .pipeline.replicate import Replicate
from .pipeline.stages import PipelineStages
from .pipeline.winograd import Winograd
from .tile.allocate import Allocate
from .tile.fuse import Fuse
from .tile.lay_out import LayOut
from .tile.schedule import Schedule
from .tile.split_depth import SplitDepth
from .tile.synchronise import Synchronise


@dataclass(frozen=True)
class Plan:
    """The passes that a session sets up."""

    place: PlaceStages = field(default_factory=PlaceStages)
    recompute: Recompute = field(default_factory=Recompute)
    precision: NarrowOperands = field(default_factory=NarrowOperands)
    step: BuildStep = field(default_factory=BuildStep)
    exact: bool = False
    """Whether to forgo algorithms that round differently from the plain sum of products."""

    def graph(self) -> list[ModulePass]:
        # The attention kernel has no half-precision operands.
        recognise = Recognise(attention=self.precision.precision == "float32")
        forward = [self.place, Simplify(), recognise]
        return [*forward, Differentiate(), self.recompute, self.precision, Simplify()]

    def pipeline(self) -> list[ModulePass]:
        return [
            Decompose(winograd=not self.exact),
            Simplify(),
            self.step,
            PipelineStages(),
            Replicate(),
        ]

    def tile(self, target: Target, tiles: int) -> list[ModulePass]:
        return [
            Winograd(target, tiles),
            PrepareWeights(target),
            SplitDepth(target, tiles),
            LowerControlFlow(),
            Fuse(),
            LayOut(),
            Schedule(target, tiles),
            Allocate(target, tiles),
            Synchronise(),
        ]
