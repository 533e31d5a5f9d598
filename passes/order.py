"""The passes of each level, in the order in which they run."""

from ..support.plan import Plan
from ..support.target import FAMILIES, Target
from .contracts import Pass
from .graph.decompose import Decompose
from .graph.differentiate import Differentiate
from .graph.place import PlaceStages
from .graph.precision import NarrowOperands
from .graph.quantised import RecogniseQuantised
from .graph.recognise import Recognise
from .graph.recompute import Recompute
from .graph.simplify import Simplify
from .pipeline.append import AppendInPlace
from .pipeline.build_step import BuildStep
from .pipeline.control_flow import LowerControlFlow
from .pipeline.prepare import PrepareWeights
from .pipeline.replicate import Replicate
from .pipeline.round_halves import RoundHalves
from .pipeline.split_depth import SplitDepth
from .pipeline.stages import PipelineStages
from .pipeline.winograd import Winograd
from .pipeline.words import MultiplyWords
from .tile.allocate import Allocate
from .tile.fuse import Fuse
from .tile.lay_out import LayOut
from .tile.schedule import Schedule
from .tile.synchronise import Synchronise

_USUAL = Plan()


def graph_passes(plan: Plan) -> list[Pass]:
    return [
        PlaceStages(plan.stages, plan.annotated),
        Simplify(),
        # The attention kernel has no half partials.
        Recognise(attention=plan.precision == "float32" or plan.partials != "half"),
        Differentiate(),
        Recompute(plan.recompute),
        RecogniseQuantised(),
        NarrowOperands(plan.precision, plan.partials),
        Simplify(),
    ]


def pipeline_passes(plan: Plan) -> list[Pass]:
    return [
        Decompose(winograd=not plan.exact),
        Simplify(),
        BuildStep(**vars(plan.loops)),
        RoundHalves(plan.saturates, plan.dither),
        PipelineStages(),
        Replicate(),
        AppendInPlace(),
    ]


def tile_passes(target: Target, tiles: int, plan: Plan = _USUAL) -> list[Pass]:
    return [
        MultiplyWords(target, winograd=not plan.exact),
        Winograd(target, tiles),
        PrepareWeights(target, packs_floats=plan.packs_floats),
        SplitDepth(target, tiles),
        LowerControlFlow(),
        Fuse(),
        LayOut(),
        Schedule(target, tiles),
        Allocate(target, tiles),
        Synchronise(),
    ]


def all_passes() -> list[type[Pass]]:
    passes = [*graph_passes(Plan()), *pipeline_passes(Plan()), *tile_passes(FAMILIES["avx2"], 1)]
    return list(dict.fromkeys(map(type, passes)))
