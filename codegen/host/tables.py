"""What the runtime must be told about the host program, gathered as that is emitted."""

import math
from dataclasses import dataclass, field

from ...dialects import pipeline, tile
from ...dialects.attributes import Provenance, info_of
from ...dialects.tile.views import view_op
from ...dialects.traversal import enclosing
from ...support.executable import Argument, HostCall, KernelCall


@dataclass
class HostTables:
    arguments: dict[tuple, Argument] = field(default_factory=dict)
    numbers: dict[tuple, int] = field(default_factory=dict)
    checks: list[str] = field(default_factory=list)
    host_calls: list[HostCall] = field(default_factory=list)
    kernels: list[KernelCall] = field(default_factory=list)
    buffers: dict[tile.AllocOp, int] = field(default_factory=dict)

    def argument(
        self, op: pipeline.External | tile.ConstantOp, written: bool, in_step: bool
    ) -> int:
        """The entry of the pointer table that holds a memory."""
        kind, info = op.name.split(".")[1], info_of(op.result)
        name, data = (
            ("", op.value.data.raw) if isinstance(op, tile.ConstantOp) else (op.id.data, b"")
        )
        key = kind, name, info, data
        old = self.arguments.get(key, Argument(*key))
        self.arguments[key] = Argument(*key, written or old.written, in_step or old.in_step)
        return self.numbers.setdefault(key, 2 + len(self.numbers))

    def add_kernel(self, op: tile.KernelOp, symbol: str) -> None:
        """Describe a call for the profiler."""
        touched, buffers = 0, []
        for number, (dtype, shape, strides) in enumerate(op.layouts):
            buffer = view_op(op.views[number]).buffer
            whole = info_of(buffer).nbytes
            distinct = math.prod(n for n, stride in zip(shape, strides, strict=True) if stride)
            # The view of packed panels shows one column, and all of their buffer is read.
            is_packed = number == tile.RHS and isinstance(op, tile.ContractOp) and op.packed.data
            touched += whole if is_packed else min(distinct * dtype.itemsize, whole)
            if isinstance(buffer.owner, tile.AllocOp):
                buffers.append((self.buffers.setdefault(buffer.owner, len(self.buffers)), whole))
        outer = enclosing(op, pipeline.StageOp)
        facts = op.flops, touched, op.partials.data, outer.stage.data if outer else None
        self.kernels.append(KernelCall(symbol, *Provenance.of(op), *facts, tuple(buffers)))
