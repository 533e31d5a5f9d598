"""The refusals of sessions, with the words that programs match on."""

import re

import numpy as np
import pytest
from popart_programs import W, construct, hardware, ints, one_op, prepared, quadratic, run

import popart


def refused(message, kind=popart.popart_exception):
    """The message must start so. Three dots stand for any text."""
    return pytest.raises(kind, match="^" + ".*".join(map(re.escape, message.split("..."))))


ADD = "Op(ai.onnx.Add:7, inputs=[input, input/1], outputs=[Add:0])"


@pytest.mark.parametrize(
    "op, message",
    [
        (("add", [[2, 3], [4]]), f"np broadcasting failed on '{ADD}', frames [2, 3] and [4] are"),
        (
            ("add", [[2], ("FLOAT16", [2])]),
            "np broadcasting...incompatible types FLOAT and FLOAT16",
        ),
        (("matmul", [[2, 3], [4, 2]]), "Op(ai.onnx.MatMul:9...) contracting dimensions unequal"),
        (("matmul", [[], [4]]), "Op(...) doesn't support scalar tensor"),
        (("reducesum", [[2, 3]], [2]), "Axis 2 is out of acceptable range [-2, 1]"),
        (("gather", [[2], ints(0)], 3), "...axis = 3 is outside the acceptable range"),
        (
            ("reshape", [[2], ("INT32", [1])]),
            "Need the value of the ai.onnx.Reshape:5 input 'shape'",
        ),
        (("reshape", [[2], ints(-1, -1)]), "shape input to ReshapeOp can only use -1"),
        (("transpose", [[2, 3]], [0]), "Rank of permutation tensor"),
        (("expand", [[2], ints(3)]), "Expand shape constraint"),
        (
            ("nllloss", [[2, 3], ("INT32", [3])]),
            "The label tensor (INT32   [3]) must have shape [2]",
        ),
        (("batchnormalization", [[2]] * 5, 1), "batch norm requires X to have a rank >= 3"),
        (("batchnormalization", [[2, 3, 4], *[[2]] * 4], 1), "expected shape of batch norm input"),
        (("dropout", [[2]], 1, 1.0), "...ratio value 1 is not valid"),
        (("shapeddropout", [[2]], [3]), "ShapedDropout: incompatible input tensor and dropout"),
        (("randomnormallike", [[2]], None, 0.0, 1.0, 3.0), "...Optional seed attribute is not"),
        (("reverse", [[2]], [1]), "...invalid dimension '1'"),
        (("reverse", [[2]], [0, 0]), "Dimension 0 appears multiple times"),
    ],
)
def test_faults_in_ops(op, message):
    model = one_op(*op)
    with refused(message):
        construct(*model)


def test_faults_in_annotations():
    builder, (y,) = one_op("matmul", [[2, 3], [3, 5]])
    with refused("Unable to get option 'partialsTypeMatMul'"):
        construct(builder, [y], partialsTypeMatMuls="double")
    builder.setSerializeMatMul({y}, "output_channels", 2)
    with refused("Invalid serialisation factor 2"):
        construct(builder, [y])
    builder, (y,) = one_op("matmul", [[2, 3], [3, 5]])
    builder.excludePatterns(y, ["Missing"])
    with refused("Invalid pattern name 'Missing'"):
        construct(builder, [y])
    with refused("Bad partialsType 'double'"):
        construct(*one_op("conv", [[1, 1, 3]] * 2), convolutionOptions={"partialsType": "double"})
    with refused("No class for com.acme.Cube"):
        construct(builder := popart.Builder(), builder.customOp("Cube", 1, "com.acme", [], {}))


LOSS, SCALED = "IdentityLoss:0", popart.SGD({"lossScaling": (2, False)})
clipping = lambda *groups: popart.SGD({}, list(groups))


def automatic(*fields):
    settings = popart.AutomaticLossScalingSettings(True, *fields)
    return {"automaticLossScalingSettings": settings}


@pytest.mark.parametrize(
    "arguments, fields, message",
    [
        (([],), {}, "User must specify an anchor tensor when doing inference."),
        ((["nothing"],), {}, "Anchor tensor `nothing' not in Ir Tensors."),
        ((["Gradient___w"],), {}, "Anchor tensor `Gradient___w' not in Ir Tensors."),
        ((["Accum___w"], LOSS), {}, "Anchor tensor `Accum___w' not in Ir Tensors."),
        ((["x"],), {}, "All operations in the main graph were pruned"),
        (([], "nothing"), {}, "Could not find loss tensor 'nothing'"),
        (([], "Mul:0"), {}, "Loss tensor, 'Mul:0', must be a scalar tensor"),
        (([LOSS],), {"accumulation": 2}, "Gradient Accumulation only available when training"),
        (([], LOSS), {"accumulationFactor": 2}, "enableGradientAccumulation is false, but"),
        (([LOSS],), {"enableExplicitMainLoops": True}, "enableExplicitMainLoops requires useHost"),
        (
            ([LOSS],),
            {"executionPhaseSettings": popart.ExecutionPhaseSettings(2)},
            "> 1 execution phases requires",
        ),
        (
            ([LOSS],),
            {"batchSerializationSettings": popart.BatchSerializationSettings(4)},
            "Batch axis: ...is smaller than the batch serialization factor",
        ),
        (([LOSS],), {"patterns": popart.Patterns([])}, "Pattern '...' must be enabled"),
        (([LOSS],), automatic(), "[AutomaticLossScale transform] Only compatible when doing"),
        (([], LOSS), automatic(), "...The optimizer must have non-const loss scaling"),
        (([], LOSS, SCALED), automatic(), "...No tracked gradient tensors of type fp16 were found"),
        (([], LOSS, SCALED), automatic([]), "[PreAutomaticLossScale] An empty list was set"),
        (([], LOSS, SCALED), automatic(["w"]), "...toTrackTensors has been set, but"),
        (([], LOSS, SCALED), automatic(None, 2), "...Out of range value for 'binEdgeLocation'"),
        (([], LOSS, clipping(popart.ClipNormSettings(["x"], 1))), {}, "Could not find a varupdate"),
        (
            ([], LOSS, clipping(*[popart.ClipNormSettings.clipAllWeights(1)] * 2)),
            {},
            "Multiple clip groups specified",
        ),
    ],
)
def test_faults_in_the_set_up(arguments, fields, message):
    with refused(message):
        construct(quadratic()[0], *arguments, **fields)


def test_truth_values_have_no_sum():
    builder, (y,) = one_op("less", [[2], [2]])
    with refused("The anchor 'Less:0' is BOOL"):
        construct(builder, {y: popart.AnchorReturnType("Sum")})


def test_what_cannot_be_trained():
    builder, (y,) = one_op("batchnormalization", [[2, 3, 4], *[[3]] * 4], 1)
    with refused('BatchNorm Op "...it has to be detached first.'):
        construct(builder, [y], builder.aiGraphcore.l1loss([y], 1.0))
    builder, loss = quadratic(W.astype("i4"))
    with refused("Currently only floating point variable tensors are updatable"):
        construct(builder, [], loss)
    builder.addInputTensor("FLOAT", [1], "my_Gradient___x")
    with refused("Provided tensor my_Gradient___x has an invalid name"):
        construct(builder, [], loss)
    with refused("Must pass a valid deviceInfo"):
        popart.InferenceSession(builder.getModelProto(), popart.DataFlow(1, [loss]), None)


def test_calls_that_come_too_early(tmp_path):
    session = construct(quadratic()[0], [], LOSS)
    for call, message in [
        (lambda: run(session, {}), "Must call weightsFromHost before run as the"),
        (lambda: session.modelToHost(tmp_path / "m"), "Devicex::prepare() must be called before"),
        (session.getSummaryReport, "Session must have been prepared before a report"),
        (session.getCycleCount, "Must call run before getCycleCount"),
        (session.getRNGState, "Trying to get the RNG state"),
        (lambda: session.getInfo("y"), "No Ir::Tensor with TensorId 'y'"),
        (
            lambda: session.compileAndExport(tmp_path),
            "Executables for device type ipu-model cannot",
        ),
        (
            lambda: session.updateExternallySavedTensorLocations("a", "b"),
            "...but file 'a' does not",
        ),
    ]:
        with refused(message):
            call()
    assert not list(tmp_path.iterdir())
    with refused("Devicex::prepare() must be called before Devicex::setRandomSeedFromHost"):
        construct(quadratic()[0], [LOSS], enableStochasticRounding=True).setRandomSeed(0)


def test_faults_in_arrays():
    session, wide = prepared(quadratic()[0], [LOSS], LOSS), np.zeros((3, 6), "f4")
    given = lambda inputs, outputs: session.run(popart.PyStepIO(inputs, outputs))
    for call, message in [
        (lambda: run(session, {"x": wide}), "Unexpected number of input elements for Tensor x"),
        (lambda: given({"x": W}, {LOSS: wide}), "Unexpected number of output elements for Tensor"),
        (lambda: run(session, {"x": W.astype("f2")}), "Type discrepancy for tensor x"),
        (lambda: run(session, {}), "No tensor x provided in PyStepIO's inputs"),
        (lambda: given({"x": W}, {}), f"No tensor {LOSS} provided in PyStepIO's outputs"),
        (lambda: run(session, {"x": W, "w": wide}), "Unexpected number of input elements for"),
        (lambda: run(session, {"x": W, LOSS: W}), "The tensor...has been provided as one of"),
        (lambda: run(session, {"x": W, "y": W}), "Testing that the buffer provided by user"),
        (lambda: given({"x": W.T}, {}), "PyStepIO is unable to use the numpy...not c-contiguous"),
        (lambda: session.readWeights(popart.PyWeightsIO({"w": wide})), "sizes (in bytes) of src"),
        (lambda: session.resetHostWeights(quadratic(wide)[0].getModelProto()), "Trying to reset"),
    ]:
        with refused(message):
            call()


def test_faults_of_devices_and_patterns():
    builder, manager = quadratic()[0], popart.DeviceManager()
    session = prepared(builder, [LOSS], device=manager.createCpuDevice())
    with refused("...Profiling is disabled for current device type.", popart.poplar_exception):
        session.getSummaryReport()
    with refused("Cannot call writeWeights when constantWeights is set"):
        session.writeWeights(popart.PyWeightsIO({}))
    session = construct(builder, [LOSS], device=manager.createOfflineIPUDevice({}))
    session.prepareDevice()
    with refused("Offline IPU device is not configured for execution"):
        run(session, {"x": W})
    with refused("...This op should have been removed by pattern CoshOp"):
        prepared(*one_op("cosh", [[2]]), patterns=popart.Patterns([]).enableRuntimeAsserts(False))
    session = prepared(builder, [LOSS], device=hardware(), enableLoadAndOffloadRNGState=True)
    with refused("Devicex::setRngStateValue received rngState of size 3"):
        session.setRNGState([1, 2, 3])


BY_USER = 0.125, 1e-7, 1, popart.GradientTensorTrackingMethod.GradientsOfUserSpecifiedTensors


@pytest.mark.parametrize(
    "optimizer, fields, message",
    [
        (SCALED, automatic(["w"], *BY_USER), "...Unsupported data type FLOAT"),
        (SCALED, automatic(["v"], *BY_USER), "[PreAutomaticLossScale] Some of the tensors in the"),
        (SCALED, automatic(None, *BY_USER), "...gradientTensorTrackingMethod set to"),
        (SCALED, automatic() | {"enablePipelining": True}, "...Automatic loss scaling is not curr"),
        (
            popart.Adam({}, scaled_optimizer_state=True),
            automatic(),
            "scaledOptimizerState and automaticLossScaling are not compatible",
        ),
    ],
)
def test_faults_in_automatic_loss_scaling(optimizer, fields, message):
    with refused(message):
        construct(quadratic()[0], [], LOSS, optimizer, **fields)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: popart.Adam({"momentum": (1, True)}), "Invalid Adam key, momentum"),
        (lambda: popart.SGD({}).insertSpecific("w", {"a": (1, True)}), "Invalid key a in SGD::ins"),
        (lambda: popart.ConstSGD(-1), "Negative learning rate (-1) in SGD"),
        (lambda: popart.SGD({"defaultVelocityScaling": (0, True)}), "Non-positive velocity scal"),
        (
            lambda: popart.SGD({"nesterov": (True, True), "defaultDampening": (0.5, True)}),
            "When enable nesterov momentum, dampening",
        ),
        (
            lambda: one_op("conv", [[1, 1, 5], [1, 1, 3]], kernel_shape=[2]),
            "kernel_shape, [2], does not match inferred shape from weight input",
        ),
        (lambda: one_op("pad", [[2]], [-2, -1]), "Output 'Pad:0'...Values must be non-negative"),
        (
            lambda: popart.Builder().aiGraphcore.multiconv([["x"] * 4]),
            "...can have at most three inputs",
        ),
    ],
)
def test_faults_before_any_session(call, message):
    with refused(message):
        call()


def test_faults_in_placement():
    builder, loss = quadratic()
    attempt = lambda mode, ipus, **fields: construct(
        builder, [], loss, batches=3, device=hardware(ipus), virtualGraphMode=mode, **fields
    )
    with refused("[AutoVirtualGraph] Couldn't find enough splits for 8"):
        attempt(popart.VirtualGraphMode.Auto, 8)
    for output, place in ("Mul:0", 0), ("Mul:0/1", 1), (loss, 1):
        builder.virtualGraph(output, place)
    with refused("Can not copy variable tensor w"):
        attempt(popart.VirtualGraphMode.Manual, 2, enablePipelining=True)
    builder.executionPhase(loss, 2)
    phases = popart.ExecutionPhaseSettings(2)
    with refused("[StreamingMemory] Maximum phase is 2"):
        attempt(popart.VirtualGraphMode.ExecutionPhases, 2, executionPhaseSettings=phases)


def test_faults_after_a_run(tmp_path):
    builder, other, files = quadratic()[0], popart.Builder(), [tmp_path / "a", tmp_path / "b"]
    other.addInitializedInputTensor(W, "v")
    plain = prepared(builder, [], LOSS)
    counted = prepared(builder, [], LOSS, instrumentWithHardwareCycleCounter=True)
    for session, file in zip((plain, counted), files, strict=True):
        run(session, {"x": W})
        file.touch()
    move = plain.updateExternallySavedTensorLocations
    for call, message in [
        (plain.getCycleCount, "SessionOption 'instrumentWithHardwareCycleCounter' must be"),
        (lambda: counted.getCycleCount("inner_ipu_0"), "Invalid id for cycle counter"),
        (lambda: plain.resetHostWeights(other.getModelProto()), "resetWeights, no tensor 'v' in"),
        (lambda: move(*files), "...already exists"),
        (lambda: move(files[0], tmp_path / "c"), "No ONNX model initializers have external loc"),
    ]:
        with refused(message):
            call()
    with refused("Unrecognised option 'speed'", popart.poplar_exception):
        prepared(builder, [LOSS], engineOptions={"speed": "11"})
