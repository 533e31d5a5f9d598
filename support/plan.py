"""The choices that a program's passes are given, as plain values."""

from dataclasses import dataclass
from typing import Literal

Precision = Literal["float32", "float16", "bfloat16"]
Partials = Literal["float", "half"]
Recomputation = Literal["marked", "segments", "stages", "normalisation", "all"]


@dataclass(frozen=True)
class StepLoops:
    """The loops of one call, and how inputs and variables relate to them."""

    batches: int = 1
    accumulation: int = 1
    replicas: int = 1
    stale: bool = False
    """Update after every micro-batch, within their loop, so that a pipeline need not drain."""
    unbatched: tuple[str, ...] = ()
    """Inputs that go whole to every micro-batch."""
    broadcast: tuple[str, ...] = ()
    """Inputs that all replicas share."""
    per_replica: tuple[str, ...] = ()
    """Variables with a copy for each replica. Any other keeps what replica 0 assigns."""
    seed_step: int = 0xD1342543DE82EF95
    """What each micro-batch adds to the seed."""
    dry: bool = False
    """Leave the seed as it is."""
    pauses: Literal["", "batches", "micro-batches"] = ""
    """Before each of these, call the host function `PAUSE` if the scalar `PAUSE` is true. It may
    fill the inputs that are still to be read, and read the anchors that have been written."""


@dataclass(frozen=True)
class Plan:
    loops: StepLoops = StepLoops()
    stages: int = 1
    """How many parts of equal cost the model is cut into."""
    annotated: bool = False
    """Whether the model's own marks give the stages."""
    recompute: Recomputation = "marked"
    precision: Precision = "float32"
    partials: Partials = "float"
    packs_floats: bool = True
    """Whether a float32 matrix that the step does not change gets a copy in the kernels' order."""
    saturates: bool = False
    dither: str = ""
    """How float16 rounds: see `RoundHalves`."""
    exact: bool = False
    """Whether to forgo algorithms that round differently from the plain sum of products."""
