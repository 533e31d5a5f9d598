"""PopART's enumerations. Their numbers are stored in models, so they never change."""

from enum import Enum


class Numbered(Enum):
    """A member is not an int, but passes where one is expected."""

    def __index__(self) -> int:
        return self.value


class DataType(Numbered):
    UINT8 = 0
    INT8 = 1
    FLOAT8_143 = 2
    FLOAT8_152 = 3
    UINT16 = 4
    INT16 = 5
    INT32 = 6
    INT64 = 7
    UINT32 = 8
    UINT64 = 9
    BOOL = 10
    FLOAT = 11
    FLOAT16 = 12
    BFLOAT16 = 13
    DOUBLE = 14
    COMPLEX64 = 15
    COMPLEX128 = 16
    STRING = 17
    UNDEFINED = 18


class ReductionType(Numbered):
    Sum = 0
    Mean = 1
    NoReduction = 2


class ScatterReduction(Numbered):
    Sum = 0
    Max = 1
    Min = 2
    Mul = 3
    NoReduction = 4


class InitType(Numbered):
    NoInit = 0
    Zero = 1


class TensorRemapType(Numbered):
    FwdBwdReverse = 0
    FwdBwd = 1
    Fwd = 2


class RecomputeType(Numbered):
    Undefined = 0
    Checkpoint = 1
    Recompute = 2
    Recomputed = 3


class AnchorReturnTypeId(Numbered):
    Final = 0
    EveryN = 1
    All = 2
    Sum = 3


class TileSet(Numbered):
    Compute = 0
    IO = 1


class ExchangeStrategy(Numbered):
    JustInTime = 0
    OverlapInnerLoop = 1
    OverlapLoops = 2
    OverlapStep = 3


class ReplicatedStreamMode(Numbered):
    Broadcast = 0
    Replicate = 1


class CollectiveOperator(Numbered):
    Add = 0
    Mean = 1
    Mul = 2
    Min = 3
    Max = 4
    LogicalAnd = 5
    LogicalOr = 6
    SquareAdd = 7
    Local = 8


class CommGroupType(Numbered):
    All = 0
    Consecutive = 1
    Orthogonal = 2
    Ungrouped = 3


class VariableRetrievalMode(Numbered):
    OnePerGroup = 0
    AllReduceReplicas = 1
    AllReplicas = 2


class DeviceType(Numbered):
    Cpu = 0
    Ipu = 1
    IpuModel = 2
    OfflineIpu = 3
    Sim = 4

    def __str__(self) -> str:
        return ("cpu", "ipu", "ipu-model", "offline-ipu", "sim")[self.value]


class DeviceConnectionType(Numbered):
    Always = 0
    OnDemand = 1
    Never = 2


class DeviceSelectionCriterion(Numbered):
    First = 0
    Random = 1


class SyncPattern(Numbered):
    Full = 0
    SinglePipeline = 1
    ReplicaAndLadder = 2

    def __str__(self) -> str:
        return self.name[0].lower() + self.name[1:]


class RecoveryAction(Numbered):
    IPU_RESET = 0
    LINK_RESET = 1
    PARTITION_RESET = 2
    FULL_RESET = 3


class PatternsLevel(Numbered):
    NoPatterns = 0
    Minimal = 1
    Default = 2
    All = 3


class IrSerializationFormat(Numbered):
    JSON = 0


class Instrumentation(Numbered):
    Outer = 0
    Inner = 1


class MeanReductionStrategy(Numbered):
    Running = 0
    Post = 1


class SyntheticDataMode(Numbered):
    Off = 0
    Zeros = 1
    RandomNormal = 2
    RandomUniform = 3


class VirtualGraphMode(Numbered):
    Off = 0
    Manual = 1
    Auto = 2
    ExecutionPhases = 3


class RecomputationType(Numbered):
    NoRecompute = 0
    Standard = 1
    NormOnly = 2
    Pipeline = 3
    RecomputeAll = 4


class MergeVarUpdateType(Numbered):
    Off = 0
    All = 1
    AutoLoose = 2
    AutoTight = 3


class SubgraphCopyingStrategy(Numbered):
    OnEnterAndExit = 0
    JustInTime = 1


class GradientTensorTrackingMethod(Numbered):
    AllNonViewChangingGradientTensors = 0
    ConvAndMatmulGradients = 1
    GradientsOfUserSpecifiedTensors = 2


class BatchSerializationTransformContext(Numbered):
    Fwd = 0
    Bwd = 1
    Forward = 0
    Backward = 1


class BatchSerializationMethod(Numbered):
    UnrollDynamic = 0
    UnrollStatic = 1
    Loop = 2


class BatchSerializationBatchSchedule(Numbered):
    Scheduler = 0
    Isomorphic = 1
    OverlapOnIo = 2
    OverlapOnCompute = 3


class ExecutionPhaseIOSchedule(Numbered):
    Preload = 0
    OnDemand = 1


class ExecutionPhaseSchedule(Numbered):
    Interleaving = 0
    Batch = 1
    BatchClusteredIO = 2


class AccumulateOuterFragmentSchedule(Numbered):
    Scheduler = 0
    Serial = 1
    OverlapCycleOptimized = 2
    OverlapMemoryOptimized = 3


class TensorStorage(Numbered):
    OnChip = 0
    OffChip = 1


class ReplicatedTensorSharding(Numbered):
    Off = 0
    On = 1


class AutodiffStitchStrategy(Numbered):
    RecomputeMinimal = 0
    RecomputeAllNonInputs = 1
    AddFwdOutputs = 2
    SafeAddFwdOutputs = 3


class SGDAccumulatorAndMomentum(Numbered):
    Combined = 0
    Separate = 1


class WeightDecayMode(Numbered):
    Decay = 0
    L2Regularization = 1


class AdamMode(Numbered):
    Adam = 0
    AdamNoBias = 1
    Lamb = 2
    LambNoBias = 3
    AdaMax = 4


class AdaptiveMode(Numbered):
    AdaGrad = 0
    RMSProp = 1
    CenteredRMSProp = 2
    AdaDelta = 3
