"""What code generation hands to the runtime: machine code, and the agreement on how to call it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Literal, NamedTuple

from .assumptions import Guard
from .dims import substituted, symbols_in
from .dtypes import DType, TensorInfo

SEED = "randomSeed___"
"""The variable that random draws come from."""
IS_REAL = "IsRealRow___"
"""An input that tells the rows of a micro-batch from the copies that fill it up."""
MEASURE = "Measure___"
"""The host function that takes in measured sizes. Its argument is the part that they begin."""
HOLD_ROWS, FETCH_ROWS = "HoldRows___", "FetchRows___"
"""Host functions: one holds on to elements, and the other gives back all that it holds."""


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
    """The name of the op that declared it: stream, anchor, variable, scalar, derived, constant.
    Or else what a part has, whose number is then the name: sizes or arena."""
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

    def at(self, sizes: Mapping[str, int]) -> "KernelCall":
        """With the numbers of one call."""
        flops, touched = (substituted(n, sizes) for n in (self.flops, self.bytes))
        buffers = tuple((number, substituted(n, sizes)) for number, n in self.buffers)
        return self._replace(flops=flops, bytes=touched, buffers=buffers)


class Conditions(NamedTuple):
    """For which run-time sizes a program is right."""

    guards: tuple[Guard, ...] = ()
    awaited: tuple[str, ...] = ()
    """Symbols that the program only measures, because it could not be compiled without them."""

    @property
    def is_whole(self) -> bool:
        return not self.awaited

    def admit(self, sizes: Mapping[str, int]) -> bool:
        """Whether the program is of use to a call of which these sizes are known so far."""
        is_spent = self.awaited and self.awaited[0] in sizes
        return not is_spent and not any(guard.fails(sizes) for guard in self.guards)


class Part(NamedTuple):
    """A stretch of a program in which no new size is found: from its start, or from a measure."""

    node: str
    symbols: tuple[str, ...]
    """Those that are measured at its start."""
    sizes: tuple[int, ...]
    """What the code reads from the part's table of sizes."""
    arena: int
    """The bytes of the buffers whose sizes become known here."""
    work: int = 0
    """Roughly how many operations its kernels take."""
    repeats: bool = False
    """Whether it is the body of a loop, whose sizes are measured at each step."""


class Growth(NamedTuple):
    """Anchors of one shape, each of which is a stream with more rows."""

    anchors: tuple[str, ...]
    streams: tuple[str, ...]
    axis: int
    rows: int
    room: str
    kept: str
    """The symbols for how many rows the anchors have room for, and how many are there already."""


class Assembly(NamedTuple):
    """How an output that is not a plain tensor is made from anchors."""

    output: str
    kind: Literal["codes", "strings", "maps", "sequence", "absent"]
    anchors: tuple[str, ...] = ()
    dtype: DType | None = None
    labels: tuple[int | str, ...] = ()
    """The strings that numbers stand for, or the keys of the maps."""


def part_of(sizes: Iterable[int], homes: Mapping[str, int]) -> int:
    """The first part in which some sizes are known, given the part of each measured symbol."""
    return max((homes.get(name, 0) for name in symbols_in(sizes)), default=0)


@dataclass(frozen=True)
class Executable:
    threading: bytes
    """The object with the barrier and the workers' loop."""
    objects: tuple[bytes, ...]
    arguments: tuple[Argument, ...]
    conditions: Conditions
    parts: tuple[Part, ...]
    growths: tuple[Growth, ...]
    preparations: tuple[Preparation, ...]
    checks: tuple[str, ...]
    host_calls: tuple[HostCall, ...]
    kernels: tuple[KernelCall, ...]
    may_be_long: bool
    """Whether it has loops that Ctrl-C should be able to end."""
    is_parallel: bool = True
    """Whether the step has work for any tile but the first."""
    assemblies: tuple[Assembly, ...] = ()

    @property
    def arena(self) -> int:
        return sum(part.arena for part in self.parts)
