"""The names, defaults and numbers that PopART programs rely on."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import popart

OPTIONS = [
    (
        False,
        """enableGradientAccumulation enableReplicatedGraphs enablePipelining
        ensureFp32LossScaleTensor enableStochasticRounding groupNormStridedChannelGrouping
        enableNonStableSoftmax enableFloatingPointChecks disableOptimizerStateTensorStreams
        disableGradAccumulationTensorStreams enableLoadAndOffloadRNGState
        instrumentWithHardwareCycleCounter createImplicitPipeliningFwdOnlyProgram
        enableDistributedReplicatedGraphs explicitRecomputation enableEngineCaching enableStableNorm
        decomposeGradSum scheduleNonWeightUpdateGradientConsumersEarly dotOpNames useHostCopyOps
        enableExplicitMainLoops aliasZeroCopy groupHostSync rearrangeStreamsOnHost opxAliasChecking
        opxModifyChecking enableInplaceAmbiguityChecking exportPoplarComputationGraph
        exportPoplarVertexGraph enableEfficientOverlapIOTopoCons useLoopCandidateCreator
        stashAllTensorsInferencePipeline _enableRngStateManagement""",
    ),
    (
        True,
        """constantWeights compileEngine enableVariablesCaching enableOutlining
        enablePrefetchDatastreams delayVarUpdates enableConstantFoldingOfMultipleConsumers
        separateCallOpPdfs enableOutliningCopyCostPruning rearrangeAnchorsOnHost
        enableFullyConnectedPass enableMergeExchange strictOpVersions enableSupportedDataTypeCasting
        throwIfLog2ScaleTensorNotInRange""",
    ),
    (0, "globalReplicaOffset firstDotOp numIOTiles"),
    (
        1,
        """accumulationFactor replicatedGraphCount globalReplicationFactor outlineThreshold
        defaultBufferingDepth defaultPrefetchBufferingDepth""",
    ),
    (10**4, "finalDotOp outlineSequenceBreakCost"),
    (10**5, "transitiveClosureOptimizationThreshold"),
    (10**6, "mergeVarUpdateMemThreshold"),
    (10**9, "timeLimitScheduler swapLimitScheduler"),
    (
        "",
        """partialsTypeMatMuls logDir customCodeletCompileFlags serializedPoprithmsShiftGraphsDir
        serializedPoprithmsAnnealGraphsDir""",
    ),
    ("session_cache", "cachePath"),
    ("greedy", "kahnTieBreaker"),
    ([], "virtualGraphSplitRatios customCodelets updatableNamedBuffers"),
    (
        {},
        """engineOptions reportOptions convolutionOptions matmulOptions lstmOptions gclOptions
        bufferingDepthMap prefetchBufferingDepthMap tensorLocationSettingsOverride""",
    ),
]

ENUMS = {
    "BatchSerializationMethod": "UnrollDynamic UnrollStatic Loop",
    "BatchSerializationBatchSchedule": "Scheduler Isomorphic OverlapOnIo OverlapOnCompute",
    "ExecutionPhaseIOSchedule": "Preload OnDemand",
    "ExecutionPhaseSchedule": "Interleaving Batch BatchClusteredIO",
    "AccumulateOuterFragmentSchedule": "Scheduler Serial OverlapCycleOptimized "
    "OverlapMemoryOptimized",
    "TensorStorage": "OnChip OffChip",
    "TileSet": "Compute IO",
    "ReplicatedTensorSharding": "Off On",
    "ExchangeStrategy": "JustInTime OverlapInnerLoop OverlapLoops OverlapStep",
    "ReplicatedStreamMode": "Broadcast Replicate",
    "RecomputeType": "Undefined Checkpoint Recompute Recomputed",
    "ReductionType": "Sum Mean NoReduction",
    "CommGroupType": "All Consecutive Orthogonal Ungrouped",
    "VariableRetrievalMode": "OnePerGroup AllReduceReplicas AllReplicas",
    "AutodiffStitchStrategy": "RecomputeMinimal RecomputeAllNonInputs AddFwdOutputs "
    "SafeAddFwdOutputs",
    "GradientTensorTrackingMethod": "AllNonViewChangingGradientTensors ConvAndMatmulGradients "
    "GradientsOfUserSpecifiedTensors",
}

MANDATORY = """AbsGradOp AllReduceToIdentity Atan2Arg0GradOp Atan2Arg1GradOp ConvDataGrad
    ConvFlipWeightsGradOp ConvTranspose CosGradOp CoshOp DivArg0GradOp DivArg1GradOp ExpGradOp
    Expm1GradOp FmodArg0GradOp Log1pGradOp LogGradOp LoopScanOut MatMulLhsGradOp MatMulOp
    MatMulRhsGradOp MulArgGradOp PowArg0GradOp PowArg1GradOp RandomNormalLikeOpPattern
    RandomUniformLikeOpPattern ReciprocalGradOp ScanToLoop SinGradOp SqrtGradOp SubtractArg1GradOp
    ZerosLikeOpPattern"""
USUAL = """ConvFlipWeightsDoubleFlip DecomposeBinaryConstScalar ExpandCast InitAccumulate
    LambSerialisedWeight NegativeOneScale NlllWithSoftmaxGradDirect OpToIdentity PackedDataBlock
    PadSum PostNRepl PreUniRepl RemoveUnnecessaryLossGradCast SoftmaxGradDirect SplitGradOpToConcat
    SplitOp SumToAdd TransposeToIdentityOrReshapePattern UpsampleToResize"""
OPTIONAL = "LSTMOp Slice2SliceSubsample SplitGather TiedGather TiedGatherAccumulate"


@pytest.mark.parametrize("default, names", OPTIONS)
def test_option_defaults(default, names):
    options = popart.SessionOptions()
    assert {x: getattr(options, x) for x in names.split()} == dict.fromkeys(names.split(), default)


@pytest.mark.parametrize("name", ENUMS)
def test_enums_count_from_zero(name):
    members = [int(getattr(getattr(popart, name), member)) for member in ENUMS[name].split()]
    assert members == list(range(len(members)))


@pytest.mark.parametrize("level", range(4))
def test_each_level_adds_a_class_of_patterns(level):
    levels = "NoPatterns", "Minimal", "Default", "All"
    patterns = popart.Patterns(getattr(popart.PatternsLevel, levels[level]))
    for first_level, names in enumerate((MANDATORY, USUAL, OPTIONAL), 1):
        assert {patterns.isPatternEnabled(x) for x in names.split()} == {level >= first_level}


@pytest.mark.parametrize(
    "method, before, after",
    [
        ("convertFloatsToHalfs", "FLOAT", "FLOAT16"),
        ("convertDoublesToFloats", "DOUBLE", "FLOAT"),
        ("convertDoublesToHalfs", "DOUBLE", "FLOAT16"),
        ("convertBFloats16ToFloat32", "BFLOAT16", "FLOAT"),
        *(
            (f"convert{x}ToINT32", x, "INT32")
            for x in ("UINT8", "UINT16", "INT8", "INT16", "INT64")
        ),
    ],
)
def test_converters_retype_and_keep_values(method, before, after):
    old, new = (getattr(TensorProto, name) for name in (before, after))
    weight = numpy_helper.from_array(
        np.array([1, 2, 96], helper.tensor_dtype_to_np_dtype(old)), "w"
    )
    x, y = (helper.make_tensor_value_info(name, old, [3]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Add", ["x", "w"], ["y"])], "g", [x], [y], [weight])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 14)])
    transformer = popart.GraphTransformer(model.SerializeToString())
    getattr(transformer, method)()
    graph = onnx.load_from_string(transformer.getModelProto()).graph
    assert {port.type.tensor_type.elem_type for port in (*graph.input, *graph.output)} == {new}
    assert graph.initializer[0].data_type == new
    assert numpy_helper.to_array(graph.initializer[0]).tolist() == [1, 2, 96]
