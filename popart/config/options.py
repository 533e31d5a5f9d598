"""`SessionOptions`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar

from .. import enums
from . import settings
from .record import Record
from .settings import TensorLocationSettings


@dataclass(kw_only=True)
class SessionOptions(Record):
    ALIASES: ClassVar[dict[str, str]] = {
        "defaultPrefetchBufferingDepth": "defaultBufferingDepth",
        "prefetchBufferingDepthMap": "bufferingDepthMap",
        "serializedPoprithmsAnnealGraphsDir": "serializedPoprithmsShiftGraphsDir",
    }

    # These change results, shapes or what is allowed.
    enableGradientAccumulation: bool = False
    accumulationFactor: int = 1
    enableReplicatedGraphs: bool = False
    replicatedGraphCount: int = 1
    accumulationAndReplicationReductionType: enums.ReductionType = enums.ReductionType.Sum
    meanAccumulationAndReplicationReductionStrategy: enums.MeanReductionStrategy = (
        enums.MeanReductionStrategy.Post
    )
    enablePipelining: bool = False
    automaticLossScalingSettings: settings.AutomaticLossScalingSettings = field(
        default_factory=settings.AutomaticLossScalingSettings
    )
    ensureFp32LossScaleTensor: bool = False
    partialsTypeMatMuls: str = ""
    convolutionOptions: dict[str, str] = field(default_factory=dict)
    constantWeights: bool = True
    enableStochasticRounding: bool = False
    groupNormStridedChannelGrouping: bool = False
    enableNonStableSoftmax: bool = False
    syntheticDataMode: enums.SyntheticDataMode = enums.SyntheticDataMode.Off
    enableFloatingPointChecks: bool = False
    disableOptimizerStateTensorStreams: bool = False
    disableGradAccumulationTensorStreams: bool = False
    enableLoadAndOffloadRNGState: bool = False
    instrumentWithHardwareCycleCounter: bool = False
    hardwareInstrumentations: set[enums.Instrumentation] = field(
        default_factory=lambda: {enums.Instrumentation.Outer}
    )
    compileEngine: bool = True
    createImplicitPipeliningFwdOnlyProgram: bool = False
    enableDistributedReplicatedGraphs: bool = False
    globalReplicationFactor: int = 1
    globalReplicaOffset: int = 0

    # These are hints that have a meaning on a CPU.
    virtualGraphMode: enums.VirtualGraphMode = enums.VirtualGraphMode.Off
    virtualGraphSplitRatios: list[float] = field(default_factory=list)
    autoRecomputation: enums.RecomputationType = enums.RecomputationType.NoRecompute
    explicitRecomputation: bool = False
    enableEngineCaching: bool = False
    cachePath: str = "session_cache"
    enableVariablesCaching: bool = True
    batchSerializationSettings: settings.BatchSerializationSettings = field(
        default_factory=settings.BatchSerializationSettings
    )
    enableSerializedMatmuls: bool = True
    enableOutlining: bool = True
    outlineThreshold: float = 1.0
    enableStableNorm: bool = False
    enablePrefetchDatastreams: bool = True
    defaultBufferingDepth: int = 1
    bufferingDepthMap: dict[str, int] = field(default_factory=dict)
    mergeVarUpdate: enums.MergeVarUpdateType = enums.MergeVarUpdateType.Off
    mergeVarUpdateMemThreshold: int = 1_000_000
    decomposeGradSum: bool = False
    delayVarUpdates: bool = True
    scheduleNonWeightUpdateGradientConsumersEarly: bool = False
    enableConstantFoldingOfMultipleConsumers: bool = True
    logDir: str = ""
    dotChecks: set[str] = field(default_factory=set)
    dotOpNames: bool = False
    firstDotOp: int = 0
    finalDotOp: int = 10_000
    separateCallOpPdfs: bool = True
    compilationProgressLogger: Callable[[int, int], None] | None = None
    compilationProgressTotal: int = 100

    # These are for an IPU.
    engineOptions: dict[str, str] = field(default_factory=dict)
    reportOptions: dict[str, str] = field(default_factory=dict)
    matmulOptions: dict[str, str] = field(default_factory=dict)
    lstmOptions: dict[str, str] = field(default_factory=dict)
    gclOptions: dict[str, str] = field(default_factory=dict)
    useHostCopyOps: bool = False
    enableExplicitMainLoops: bool = False
    aliasZeroCopy: bool = False
    groupHostSync: bool = False
    rearrangeStreamsOnHost: bool = False
    opxAliasChecking: bool = False
    opxModifyChecking: bool = False
    enableInplaceAmbiguityChecking: bool = False
    exportPoplarComputationGraph: bool = False
    exportPoplarVertexGraph: bool = False
    enableEfficientOverlapIOTopoCons: bool = False
    useLoopCandidateCreator: bool = False
    stashAllTensorsInferencePipeline: bool = False
    _enableRngStateManagement: bool = False
    enableOutliningCopyCostPruning: bool = True
    rearrangeAnchorsOnHost: bool = True
    enableFullyConnectedPass: bool = True
    enableMergeExchange: bool = True
    strictOpVersions: bool = True
    enableSupportedDataTypeCasting: bool = True
    throwIfLog2ScaleTensorNotInRange: bool = True
    numIOTiles: int = 0
    outlineSequenceBreakCost: float = 10_000.0
    timeLimitScheduler: float = 1e9
    swapLimitScheduler: int = 1_000_000_000
    transitiveClosureOptimizationThreshold: int = 100_000
    kahnTieBreaker: str = "greedy"
    customCodeletCompileFlags: str = ""
    serializedPoprithmsShiftGraphsDir: str = ""
    customCodelets: list[str] = field(default_factory=list)
    updatableNamedBuffers: list[str] = field(default_factory=list)
    subgraphCopyingStrategy: enums.SubgraphCopyingStrategy = (
        enums.SubgraphCopyingStrategy.OnEnterAndExit
    )
    executionPhaseSettings: settings.ExecutionPhaseSettings = field(
        default_factory=settings.ExecutionPhaseSettings
    )
    accumulateOuterFragmentSettings: settings.AccumulateOuterFragmentSettings = field(
        default_factory=settings.AccumulateOuterFragmentSettings
    )
    replicatedCollectivesSettings: settings.ReplicatedCollectivesSettings = field(
        default_factory=settings.ReplicatedCollectivesSettings
    )
    experimentalSettings: settings.ExperimentalSettings = field(
        default_factory=settings.ExperimentalSettings
    )
    activationTensorLocationSettings: TensorLocationSettings = field(
        default_factory=TensorLocationSettings
    )
    weightTensorLocationSettings: TensorLocationSettings = field(
        default_factory=TensorLocationSettings
    )
    optimizerStateTensorLocationSettings: TensorLocationSettings = field(
        default_factory=TensorLocationSettings
    )
    accumulatorTensorLocationSettings: TensorLocationSettings = field(
        default_factory=TensorLocationSettings
    )
    tensorLocationSettingsOverride: dict[str, settings.TensorLocation] = field(default_factory=dict)

    def enableExplicitIR(self, enable: bool) -> None:
        self.useHostCopyOps = self.enableExplicitMainLoops = self.explicitRecomputation = enable

    def getGlobalReplicationFactor(self) -> int:
        if self.enableDistributedReplicatedGraphs:
            return self.globalReplicationFactor
        return self.replicatedGraphCount if self.enableReplicatedGraphs else 1
