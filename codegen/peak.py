"""Loops that do nothing but multiply-adds or reads, to find the limits of a machine."""

from functools import reduce

from ..support.dtypes import FLOAT32, INT64
from ..support.target import Target
from .threads.team import Team
from .vector.function import Function, NamedRoutine
from .vector.values import Pointer, Range, Vector, fma


class PeakLoop(NamedRoutine):
    """Runs on every tile. Its table holds the address of float32 data, and a count of steps."""

    parameters = "pp"

    @staticmethod
    def width(target: Target) -> int:
        """The elements of one step: a vector for each register that is not kept for operands."""
        return (target.registers - 4) * target.lanes(FLOAT32)

    def emit(self, fn: Function, *arguments: Pointer) -> None:
        record, table = arguments
        team, data, lanes = Team(fn, record), table.load_pointer(FLOAT32), fn.target.lanes(FLOAT32)
        # Loaded from different places, so that LLVM cannot merge the chains.
        sums = [data.load(lanes, offsets=i) for i in range(0, self.width(fn.target), lanes)]
        self.emit_steps(fn, team.share((table.to(INT64) + 1).load()), data, sums)
        (data + team.number("tile") * lanes).store(reduce(Vector.__add__, sums))

    def emit_steps(self, fn: Function, steps: Range, data: Pointer, sums: list[Vector]) -> None:
        raise NotImplementedError


class MultiplyAdds(PeakLoop):
    kind = "benday_multiply_adds"

    def emit_steps(self, fn: Function, steps: Range, data: Pointer, sums: list[Vector]) -> None:
        factor = data.load(sums[0].lanes)
        for _ in fn.loop(*steps, carried=sums):
            sums[:] = [fma(x, factor, factor) for x in sums]


class Reads(PeakLoop):
    kind = "benday_reads"

    def emit_steps(self, fn: Function, steps: Range, data: Pointer, sums: list[Vector]) -> None:
        lanes = sums[0].lanes
        for step in fn.loop(*steps, carried=sums):
            row = data + step * self.width(fn.target)
            sums[:] = [x + row.load(lanes, offsets=i * lanes) for i, x in enumerate(sums)]
