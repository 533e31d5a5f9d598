"""What code generation hands to the runtime: machine code, and the agreement on how to call it."""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from .dtypes import Shape, TensorInfo

SEED = "randomSeed___"
"""The variable that random draws come from."""
IS_REAL = "IsRealRow___"
"""An input that tells the rows of a micro-batch from the copies that fill it up."""
PROBED = "Probed___"
"""The anchor of a probe."""


class PoolField(IntEnum):
    """Byte offsets in the memory that a pool of tile threads shares."""

    STATUS = 0
    """Zero, or CANCELLED, or one more than the index of the check that failed."""
    ENTRY = 64
    ARGUMENTS = 72
    TILES = 80
    NEXT_TILE = 88
    CALLBACK = 96
    BARRIERS = 256


class BarrierField(IntEnum):
    ARRIVED = 0
    GENERATION = 64
    STATUS = 72
    SLEEPERS = 80
    MUTEX = 128
    CONDITION = 192
    SIZE = 384


class SlotField(IntEnum):
    """What each tile shows the others. It lies beside the barrier with the tile's number."""

    RANGE = 256
    CORE = 320


CANCELLED = -1
TEAM_DEPTH = 3
"""All tiles, the tiles of a stage, and the tiles of one of its replicas each have barriers."""
TRACE_RECORDS = 1 << 16
"""How many kernel calls each tile records in a traced step."""
RECORD_WORDS = 5
"""The kernel's number, then the seconds and nanoseconds of its start and of its end."""


class Argument(NamedTuple):
    """One entry of the pointer table. Entries 0 and 1 are the arena and the trace."""

    kind: str
    """The name of the op that declared it: stream, anchor, variable, scalar, derived, constant."""
    name: str
    info: TensorInfo
    data: bytes = b""
    written: bool = False
    in_step: bool = False
    """Whether the step itself uses it, and not only a preparation."""


class Preparation(NamedTuple):
    """A function that computes one derived tensor, to be run again when its weights change."""

    function: str
    derived: str
    weights: tuple[str, ...]
    entries: tuple[int, ...]
    """Where in the pointer table the function finds the derived tensor, and then the weights."""
    arena: int


class HostCall(NamedTuple):
    function: str
    argument: str
    buffers: tuple[TensorInfo, ...]


class KernelCall(NamedTuple):
    """One call in the host program, for profiles and reports."""

    symbol: str
    node: str
    op_type: str
    flops: int
    bytes: int
    partials: str
    stage: int | None
    buffers: tuple[tuple[int, int], ...] = ()
    """The number and size of each buffer of the arena that it touches."""


class Probe(NamedTuple):
    """Marks a program that only computes a value which decides a shape."""

    node: str
    """The one that needs the value."""
    shape: Shape


@dataclass(frozen=True)
class Executable:
    threading: bytes
    """The object with the barrier and the workers' loop."""
    objects: tuple[bytes, ...]
    arguments: tuple[Argument, ...]
    arena: int
    preparations: tuple[Preparation, ...]
    checks: tuple[str, ...]
    host_calls: tuple[HostCall, ...]
    kernels: tuple[KernelCall, ...]
    may_be_long: bool
    """Whether it has loops that Ctrl-C should be able to end."""
    probe: Probe | None = None
    is_parallel: bool = True
    """Whether the step has work for any tile but the first."""
