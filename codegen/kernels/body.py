"""The scalar code in a kernel's body, emitted for one vector of elements."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from xdsl.ir import Block, Operation, SSAValue

from ...dialects import graph, tile
from ..threads.team import Team
from ..vector import conversions
from ..vector.arithmetic import arithmetic
from ..vector.values import Index, Pointer, Vector, dot, larger, smaller


@dataclass
class Body:
    """Emits ops for `lanes` adjacent elements of an iteration space, along its axis `vector`."""

    team: Team
    operands: Sequence[Pointer]
    sizes: Mapping[int, Index]
    """The values of the `Dim`s in its ops."""
    strides: Sequence[Sequence[Index]]
    coordinates: Sequence[Index]
    vector: int
    lanes: int

    def _located(
        self, op: tile.AccessOp, index: Vector | None = None
    ) -> tuple[Pointer, Index, Index]:
        number, offsets = op.operand.data, 0
        if index is not None:
            extent, step = (self.sizes.get(n, n) for n in (op.extent.data, op.stride.data))
            offsets = smaller(larger(index, 0), extent - 1) * step
        stride = self.strides[number][self.vector] if self.lanes > 1 else 1
        address = self.operands[number] + dot(self.coordinates, self.strides[number])
        return address, stride, offsets

    def read(self, op: tile.AccessOp, index: Vector | None = None) -> Vector:
        address, stride, offsets = self._located(op, index)
        return conversions.read(address, self.lanes, stride, offsets)

    def run(self, ops: Iterable[Operation], values: dict[SSAValue, Vector]) -> None:
        """Emit ops in order, finding their operands in `values` and leaving their results there."""
        for op in ops:
            operands = [values[x] for x in op.operands]
            if isinstance(op, tile.WriteOp):
                address, stride, offsets = self._located(op, *operands[1:])
                conversions.write(address, operands[0], self.lanes, stride, offsets)
            elif op.results[0] not in values:
                values[op.results[0]] = self._result(op, operands)

    def _result(self, op: Operation, operands: list[Vector]) -> Vector:
        match op:
            case tile.ReadOp():
                return self.read(op, *operands)
            case graph.ConstantOp():
                return self.team.fn.constant(op.value.data.elements.item(), op.info.dtype)
            case graph.SelectOp():
                return operands[0].select(*operands[1:])
            case graph.ExpectOp(parent=Block() as body):
                number = [x for x in body.ops if isinstance(x, graph.ExpectOp)].index(op)
                self.team.fail_unless(operands[0], self.team.number("first_check") + number)
                return operands[0]
            case graph.CastOp():
                return conversions.cast(operands[0], op.info.dtype)
            case graph.BitcastOp():
                return conversions.bitcast(operands[0], op.info.dtype)
            case _:
                assert isinstance(op, graph.Arithmetic), op.name
                return arithmetic(self.team.fn, op.function, *operands)
