"""What the runtime must be told about the host program, gathered as that is emitted."""

import math
from collections.abc import Iterator
from typing import NamedTuple, cast

from xdsl.dialects.builtin import ModuleOp

from ...dialects import pipeline, tile
from ...dialects.attributes import Provenance, info_of
from ...dialects.tile.views import view_op
from ...dialects.traversal import enclosing, walk
from ...support.dims import minimum
from ...support.dtypes import UINT8, Shape, TensorInfo
from ...support.executable import (
    ENDS,
    FIRST_ENTRY,
    Argument,
    HostCall,
    KernelCall,
    Part,
    PlanField,
    part_of,
)
from ...support.layout import round_up
from ...support.target import CACHE_LINE

_NOTHING = TensorInfo(UINT8, (0,))


class Slot(NamedTuple):
    """Where a `tile.slot` lies in the arena of its part, and how far apart its copies are."""

    part: int
    offset: int
    pitch: int


class HostTables:
    def __init__(self, module: ModuleOp) -> None:
        self.arguments: dict[tuple, Argument] = {}
        self.numbers: dict[tuple, int] = {}
        self.checks: list[str] = []
        self.host_calls: list[HostCall] = []
        self.kernels: list[KernelCall] = []
        self.buffers: dict[tile.AllocOp, int] = {}
        self.homes = tile.measured_symbols(module)
        self.measures = [op for op in walk(module) if isinstance(op, tile.MeasureOp)]
        arena = cast(tile.ArenaOp, module.body.block.first_op)
        self._arenas = [arena.size.data, *(0 for _ in self.measures)]
        self._sizes: list[list[int]] = [[] for _ in self._arenas]
        self._work = [0 for _ in self._arenas]
        self._positions: dict[Shape, int] = {}
        self._scratch: dict[int, Slot] = {}
        self.slots = list(map(self._lay_out, tile.SlotOp.after(arena)))

    def _lay_out(self, op: tile.SlotOp) -> Slot:
        part = part_of([op.size.data], self.homes)
        slot = Slot(part, self._arenas[part], round_up(op.size.data, CACHE_LINE))
        self._arenas[part] += slot.pitch * op.copies.data
        if op.scratch.data:
            self._scratch[part] = slot
        return slot

    def scratch_for(self, need: int) -> Slot:
        return self._scratch[part_of([need], self.homes)]

    def sizes(self, values: Shape) -> tuple[int, int]:
        """The entry of the pointer table that holds some sizes, and their position there."""
        part = part_of(values, self.homes)
        if values not in self._positions:
            self._positions[values] = PlanField.SIZES + len(self._sizes[part])
            self._sizes[part] += values
        return self._entry(("sizes", str(part), _NOTHING, b"")), self._positions[values]

    def arena(self, part: int) -> int:
        return part and self._entry(("arena", str(part), _NOTHING, b""))

    def planned(self, part: int) -> list[int]:
        """The words of a part's plan, as `PlanField` lays them out."""
        own = [x for x in self.arguments.values() if part_of(x.info.shape, self.homes) == part]
        memory = self._arenas[part] + sum(x.info.nbytes for x in own)
        shapes = (size for x in own if x.kind in ENDS for size in x.info.shape)
        return [self._arenas[part], self._work[part], memory, *self._sizes[part], *shapes]

    def parts(self) -> Iterator[Part]:
        for number, op in enumerate([None, *self.measures]):
            start = (str(Provenance.of(op)), tuple(map(str, op.symbols.data))) if op else ("", ())
            repeats = bool(op and enclosing(op, pipeline.WhileOp))
            words = len(self.planned(number))
            yield Part(*start, words, self._arenas[number], self._work[number], repeats)

    def argument(
        self, op: pipeline.External | tile.ConstantOp, written: bool, in_step: bool
    ) -> int:
        """The entry of the pointer table that holds a memory."""
        kind, info = op.name.split(".")[1], info_of(op.result)
        name, data = (
            ("", op.value.data.raw) if isinstance(op, tile.ConstantOp) else (op.id.data, b"")
        )
        return self._entry((kind, name, info, data), written, in_step)

    def _entry(self, key: tuple, written: bool = False, in_step: bool = True) -> int:
        old = self.arguments.get(key, Argument(*key))
        self.arguments[key] = old._replace(
            written=written or old.written, in_step=in_step or old.in_step
        )
        return self.numbers.setdefault(key, FIRST_ENTRY + len(self.numbers))

    def add_kernel(self, op: tile.KernelOp, symbol: str) -> None:
        """Describe a call for the profiler."""
        touched, buffers = 0, []
        for number, (dtype, shape, strides) in enumerate(op.layouts):
            buffer = view_op(op.views[number]).buffer
            whole = info_of(buffer).nbytes
            distinct = math.prod(n for n, stride in zip(shape, strides, strict=True) if stride)
            # The view of packed panels shows one column, and all of their buffer is read.
            is_packed = number == tile.RHS and isinstance(op, tile.ContractOp) and op.packed.data
            touched += whole if is_packed else minimum(distinct * dtype.itemsize, whole)
            if isinstance(buffer.owner, tile.AllocOp):
                buffers.append((self.buffers.setdefault(buffer.owner, len(self.buffers)), whole))
        outer = enclosing(op, pipeline.StageOp)
        work = op.points * len(walk(op))
        self._work[part_of([work], self.homes)] += work
        facts = op.flops, touched, op.partials.data, outer.stage.data if outer else None
        self.kernels.append(KernelCall(symbol, *Provenance.of(op), *facts, tuple(buffers)))
