"""What code generation hands to the runtime: machine code, and the agreement on how to call it."""

from collections.abc import Iterable, Iterator, Mapping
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
PAUSE = "Pause___"
"""See `StepLoops.pauses`."""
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
    THREAD = 328


class PlanField(IntEnum):
    """The words that a part's `plan` writes. The shapes of its streams and anchors come last."""

    ARENA = 0
    WORK = 1
    MEMORY = 2
    """The bytes of the arena and of all the arguments."""
    SIZES = 3
    """Those that the host program reads."""


CANCELLED = -1
TOO_LARGE = -1
"""What a `plan` returns if sizes overflow. If a guard fails, it is one more than its index."""
MOST_WORK = 1 << 56
"""More operations than this in one call would take years, and their counts could overflow."""
PARALLEL_WORK = 1 << 16
"""A call of fewer operations than this is over before the other tiles are awake."""
TEAM_DEPTH = 3
"""All tiles, the tiles of a stage, and the tiles of one of its replicas each have barriers."""
TRACE_RECORDS = 1 << 16
"""How many kernel calls each tile records in a traced step."""
RECORD_WORDS = 5
"""The kernel's number, then the seconds and nanoseconds of its start and of its end."""


FIRST_ENTRY = 2
"""Of the arguments in the pointer table. Entries 0 and 1 are the arena and the trace."""
ENDS: tuple[str, ...] = "stream", "anchor"


class Argument(NamedTuple):
    """One entry of the pointer table."""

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
    """A derived tensor, which `prepare` makes unless its entry in the table is null."""

    derived: str
    weights: tuple[str, ...]
    entries: tuple[int, ...]
    """Where in the pointer table the derived tensor is, and then the weights."""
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
    words: int
    """How many its `plan` writes. Its entry of the kind "sizes" points to them."""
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
    """The code has `step(team, table)`, `prepare(team, table)`, and for each part
    `plan.N(symbols, words)`."""

    arguments: tuple[Argument, ...]
    conditions: Conditions
    symbols: tuple[str, ...]
    """In the order in which a `plan` is given their values."""
    parts: tuple[Part, ...]
    growths: tuple[Growth, ...]
    preparations: tuple[Preparation, ...]
    checks: tuple[str, ...]
    host_calls: tuple[HostCall, ...]
    kernels: tuple[KernelCall, ...]
    may_be_long: bool
    """Whether it has loops that Ctrl-C should be able to end."""
    is_parallel: bool
    """Whether the step has work for any tile but the first."""
    assemblies: tuple[Assembly, ...] = ()
    threading: bytes = b""
    """The object that starts, runs and stops a pool of threads."""
    objects: tuple[bytes, ...] = ()

    @property
    def arena(self) -> int:
        return sum(part.arena for part in self.parts)

    def entries(self, *kinds: str) -> list[tuple[int, Argument]]:
        """The arguments of some kinds, each with its entry in the table."""
        return [(i, x) for i, x in enumerate(self.arguments, FIRST_ENTRY) if x.kind in kinds]

    def ends(self, part: int) -> Iterator[tuple[int, Argument, int]]:
        """The streams and anchors of a part, each also with the word at which its shape starts."""
        homes = {name: i for i, each in enumerate(self.parts) for name in each.symbols}
        own = [x for x in self.entries(*ENDS) if part_of(x[1].info.shape, homes) == part]
        word = self.parts[part].words - sum(x.info.rank for _, x in own)
        for entry, x in own:
            yield entry, x, word
            word += x.info.rank
