"""What an exported object holds, as its code, its header and its weights file must agree on it."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from .executable import Executable


class Failure(IntEnum):
    """The codes that every object has. Those of its guards and checks go on below them."""

    ARGUMENT = -1
    PROCESSOR = -2
    MEMORY = -3
    THREADS = -4
    UNREADABLE = -5
    FOREIGN = -6
    CUT_SHORT = -7
    DAMAGED = -8
    UNWRITABLE = -9
    SIZE = -10
    RATE = -11


MESSAGES = {
    Failure.ARGUMENT: "an argument is null or out of range",
    Failure.PROCESSOR: "this processor lacks instructions that the model was exported for",
    Failure.MEMORY: "there is not enough memory",
    Failure.THREADS: "the threads could not be started",
    Failure.UNREADABLE: "the weights file is missing or cannot be read",
    Failure.FOREIGN: "the weights file was not made for this model",
    Failure.CUT_SHORT: "the weights file is cut short",
    Failure.DAMAGED: "the weights file is damaged",
    Failure.UNWRITABLE: "the checkpoint could not be written",
    Failure.SIZE: "a dimension is negative or too large, or does not divide into micro-batches",
    Failure.RATE: "the learning rate is negative or not finite",
}


class Variant(NamedTuple):
    """One program, which serves the sizes that pass its guards."""

    prefix: str
    """Of its routines' symbols."""
    executable: Executable


class Call(NamedTuple):
    """Running the model, or a step of training."""

    variants: tuple[Variant, ...]
    outputs: tuple[str, ...]
    cuts: Mapping[str, int] = {}
    """Into how many micro-batches a dimension is cut. To a program, it is the size of one."""


class Stored(NamedTuple):
    name: str
    start: int
    size: int
    description: bytes
    """What the checksum takes in before its bytes."""


class WeightsFile(NamedTuple):
    """Every file that an object opens has this header, but for the digits of its checksum."""

    header: bytes
    digits: int
    """Where those are."""
    first_checksum: int
    tensors: tuple[Stored, ...]
    """In the order of the checksum."""


class Scalar(NamedTuple):
    """An operand of the step: a constant, or else a multiple of the learning rate."""

    value: float
    is_rate: bool = False


@dataclass(frozen=True)
class Exported:
    name: str
    dims: tuple[str, ...]
    inputs: tuple[str, ...]
    tiles: int
    file: WeightsFile
    run: Call
    step: Call | None
    scalars: Mapping[str, Scalar]

    @property
    def variants(self) -> tuple[Variant, ...]:
        return self.run.variants + (self.step.variants if self.step else ())
