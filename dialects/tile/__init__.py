"""The tile dialect: buffers, strided views of them, and scheduled kernels.

A tile is one core with its private caches. Every tile of a group runs the host program, calls each
kernel for its share of the work, and meets the others at barriers. A kernel's operands are views
of one shape, its iteration space. Its body is scalar code: elementwise graph ops on rank-0 tensors,
between reads and writes that name the operands by number.
"""

# ruff: noqa: F401  (the imports are this package's names)

from xdsl.ir import Dialect

from ..syntax import ops_among
from . import schedules
from .bodies import AccessOp, FusedOp, ProductOp, ReadOp, ReduceOp, WriteOp
from .buffers import (
    AllocOp,
    ArenaOp,
    BarrierOp,
    CheckOp,
    ConstantOp,
    MeasureOp,
    SizesOp,
    SlotOp,
    measured_symbols,
)
from .composites import AttentionOp, WinogradGradientOp, WinogradOp
from .kernels import LHS, RHS, ContractOp, KernelOp, LoopOp, ProductKernelOp, SortOp
from .views import Strided, ViewOp, ViewType, strided

Tile = Dialect("tile", ops_among(globals()), [ViewType, *schedules.FieldsAttr.__subclasses__()])
