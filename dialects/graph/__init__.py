"""The graph dialect: tensor mathematics whose sizes may be symbols."""

# ruff: noqa: F401  (the imports are this package's names)

from xdsl.ir import Dialect

from ..attributes import Elements, FactorsAttr, Flag, Ints, Size
from ..sizes import AssumptionsAttr
from ..syntax import ops_among
from .attention import AttentionGradientOp, AttentionOp
from .base import Primitive
from .boundary import (
    AccumulateOp,
    AllGatherOp,
    AssignOp,
    CheckOp,
    ConstantOp,
    InputOp,
    IotaOp,
    MeasureOp,
    Named,
    OutputOp,
    ReplicaOp,
    ReportOp,
    RevertOp,
    ScalarOp,
    SeedOp,
    SizesOp,
    UpdateOp,
    WeightOp,
)
from .control import (
    BarrierOp,
    CustomGradientOp,
    ForOp,
    GradientOp,
    IfOp,
    Marker,
    StopGradientOp,
    WatchOp,
    WhileOp,
    YieldOp,
    yielded,
)
from .elementwise import (
    ARITHMETIC,
    Arithmetic,
    BitcastOp,
    CastOp,
    Elementwise,
    ExpectOp,
    SelectOp,
)
from .movement import (
    BroadcastOp,
    ConcatOp,
    GatherOp,
    OverlapAddOp,
    PadOp,
    ReshapeOp,
    ScatterOp,
    SliceOp,
    TransposeOp,
    View,
    WindowsOp,
    WordsOp,
    fits,
    with_size,
)
from .reductions import (
    ArgsortOp,
    Contraction,
    ConvolutionOp,
    CumulateOp,
    GeluOp,
    MatmulOp,
    NormalizeOp,
    ReduceOp,
    SoftmaxOp,
    column_letter,
    terms,
    unused_letter,
)

Graph = Dialect(
    "graph",
    [*ARITHMETIC.values(), *ops_among(globals())],
    [AssumptionsAttr, Elements, FactorsAttr, Flag, Ints, Size],
)
