"""The tile dialect: buffers, strided views of them, and scheduled kernels.

A tile is one core with its private caches. Every tile of a group runs the host program, calls each
kernel for its share of the work, and meets the others at barriers. A kernel's operands are views
of one shape, its iteration space. Its body is scalar code: elementwise graph ops on rank-0 tensors,
between reads and writes that name the operands by number.
"""

from xdsl.ir import Dialect

from .bodies import Access, FusedOp, ProductOp, ReadOp, ReduceOp, WriteOp
from .buffers import (
    AllocOp,
    ArenaOp,
    BarrierOp,
    CheckOp,
    ConstantOp,
    Strided,
    ViewOp,
    ViewType,
    strided,
)
from .composites import AttentionOp, WinogradGradientOp, WinogradOp
from .kernels import LHS, RHS, SHORT_AXIS, ContractOp, Kernel, KernelWithBody, LoopOp, SortOp

__all__ = [
    "LHS",
    "RHS",
    "SHORT_AXIS",
    "Access",
    "AllocOp",
    "ArenaOp",
    "AttentionOp",
    "BarrierOp",
    "CheckOp",
    "ConstantOp",
    "ContractOp",
    "FusedOp",
    "Kernel",
    "KernelWithBody",
    "LoopOp",
    "ProductOp",
    "ReadOp",
    "ReduceOp",
    "SortOp",
    "Strided",
    "Tile",
    "ViewOp",
    "ViewType",
    "WinogradGradientOp",
    "WinogradOp",
    "WriteOp",
    "strided",
]

Tile = Dialect("tile", [globals()[name] for name in __all__ if name.endswith("Op")], [ViewType])
