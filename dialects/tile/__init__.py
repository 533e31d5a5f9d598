"""The tile dialect: buffers, strided views of them, and scheduled kernels.

A tile is one core with its private caches. Every tile of a group runs the host program, calls each
kernel for its share of the work, and meets the others at barriers. A kernel's operands are views
of one shape, its iteration space. Its body is scalar code: elementwise graph ops on rank-0 tensors,
between reads and writes that name the operands by number.
"""

from xdsl.ir import Dialect

from . import schedules
from .bodies import AccessOp, FusedOp, ProductOp, ReadOp, ReduceOp, WriteOp
from .buffers import AllocOp, ArenaOp, BarrierOp, CheckOp, ConstantOp
from .composites import AttentionOp, WinogradGradientOp, WinogradOp
from .kernels import LHS, RHS, ContractOp, KernelOp, LoopOp, ProductKernelOp, SortOp
from .views import Strided, ViewOp, ViewType, strided

__all__ = ["LHS", "RHS", "AccessOp", "KernelOp", "ProductKernelOp", "Strided", "Tile", "strided"]

Tile = Dialect(
    "tile",
    [
        AllocOp,
        ArenaOp,
        AttentionOp,
        BarrierOp,
        CheckOp,
        ConstantOp,
        ContractOp,
        FusedOp,
        LoopOp,
        ProductOp,
        ReadOp,
        ReduceOp,
        SortOp,
        ViewOp,
        WinogradGradientOp,
        WinogradOp,
        WriteOp,
    ],
    [ViewType, *schedules.FieldsAttr.__subclasses__()],
)
