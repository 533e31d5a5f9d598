"""The small classes that describe a session."""

import copy
import json
import re

import numpy as np
import pytest

import popart
from popart.config.optimizers import require_replacement
from popart.config.patterns import require_mandatory

Art, Kind = popart.AnchorReturnType, popart.CommGroupType
manager = popart.DeviceManager()


def test_enums():
    assert (int(popart.DataType.FLOAT), popart.DataType.INT32.value) == (11, 6)
    assert popart.ReductionType.Sum and popart.ReductionType.Sum != popart.InitType.NoInit
    assert str(popart.DeviceType.IpuModel) == "ipu-model"
    assert popart.syncPatternFromString("singlePipeline") is popart.SyncPattern.SinglePipeline


def test_tensor_info():
    info = popart.TensorInfo(np.zeros((3, 5), np.float16))
    for dtype in ("FLOAT16", popart.DataType.FLOAT16, np.float16, np.dtype("f2")):
        assert popart.TensorInfo(dtype, (3, 5)) == info
    info.shape().append(1)
    assert (info.shape(), info.rank(), info.nelms(), info.nbytes()) == ([3, 5], 2, 15, 30)
    info.set(popart.DataType.FLOAT)
    assert (info.data_type(), info.data_type_lcase(), info.dim(1)) == ("FLOAT", "float32", 5)
    with pytest.raises(TypeError):
        popart.TensorInfo("FLOAT")


def test_data_flow():
    flow = popart.DataFlow(4, ["b", "a", "b"], Art("everyN", 2))
    assert (flow.anchors(), flow.nAnchors(), flow.art("a").rp()) == (["a", "b"], 2, 2)
    flow = popart.DataFlow(batchesPerStep=1, anchorTensors={"a": Art("SUM", popart.TileSet.IO)})
    assert flow.art("a").id() is popart.AnchorReturnTypeId.Sum and not flow.isAnchored("b")
    assert popart.DataFlow(1, ["a"]).art("a").id() is popart.AnchorReturnTypeId.All


@pytest.mark.parametrize(
    "arguments, groups",
    [
        ((), [[0, 1, 2, 3]]),
        ((popart.CommGroup(Kind.Consecutive, 2),), [[0, 1], [2, 3]]),
        ((popart.CommGroup(Kind.Orthogonal, 2),), [[0, 2], [1, 3]]),
        ((popart.CommGroup(Kind.Ungrouped, 0),), [[0], [1], [2], [3]]),
        ((2, 2, popart.VariableRetrievalMode.OnePerGroup), [[0, 2], [1, 3]]),
    ],
)
def test_variable_settings(arguments, groups):
    settings = popart.VariableSettings(*arguments)
    assert settings.groups(4) == groups
    assert [settings.getGroupRepresentative(i) for i in range(len(groups))] == [
        g[0] for g in groups
    ]
    assert settings.numReplicasReturningVariable(4) == len(groups)
    assert settings.shapeOnReplica(settings.shapeOnHost([3], 4), 4) == [3]


def test_session_options():
    options = popart.SessionOptions()
    options.batchSerializationSettings.factor = np.int32(2)
    options.engineOptions["a"] = "b"
    options.dotChecks.add("Final")
    options.defaultPrefetchBufferingDepth = 3
    options.executionPhaseSettings.schedule = popart.ExecutionPhaseSchedule.Batch
    options.weightTensorLocationSettings = given = popart.TensorLocationSettings(
        popart.TensorStorage.OffChip, 0
    )
    given.minElementsForOffChip = 9
    options.enableExplicitIR(True)
    kept = copy.deepcopy(options)
    assert kept == options != popart.SessionOptions()
    assert (kept.batchSerializationSettings.factor, kept.engineOptions) == (2, {"a": "b"})
    assert not kept.dotChecks and kept.defaultBufferingDepth == 3 and kept.useHostCopyOps
    assert kept.weightTensorLocationSettings.minElementsForOffChip == 0
    with pytest.raises(AttributeError):
        options.enableEverything = True
    for name, value in (
        ("accumulationFactor", 2.0),
        ("virtualGraphMode", 1),
        ("engineOptions", {"a": 1}),
    ):
        with pytest.raises(TypeError):
            setattr(options, name, value)


def test_devices():
    with manager.createIpuModelDevice({"numIPUs": 3, "compileIPUCode": False}) as device:
        assert (device.numIpus, device.tilesPerIPU, device.isAttached) == (3, 4, True)
    assert not device.isAttached and popart.DeviceManager() is manager
    listed = manager.enumerateDevices(numIpus=4)
    assert manager.acquireDeviceById(listed[-1].id).numIpus == 4
    lazy = manager.acquireAvailableDevice(2, connectionType=popart.DeviceConnectionType.OnDemand)
    assert lazy.type is popart.DeviceType.Ipu and not lazy.isAttached and lazy.attach()
    assert manager.createOfflineIpuFromDeviceInfo(lazy).numIpus == 2


def test_the_other_device_factories():
    offline = manager.createOfflineIpuFromSystemString("ipu21", 4)
    devices = [
        manager.createSimDevice({"numIPUs": 2}),
        manager.tryAcquireAvailableDevice(2, connectionType=popart.DeviceConnectionType.OnDemand),
        manager.tryAcquireDeviceById(manager.enumerateDevices(numIpus=4)[0].id),
        manager.createOfflineIpuFromDeviceInfo(offline),
    ]
    assert [(str(x.type), x.numIpus, x.isAttached) for x in devices] == [
        ("sim", 2, True),
        ("ipu", 2, False),
        ("ipu", 4, True),
        ("offline-ipu", 4, False),
    ]
    assert devices[1].tryAttachUntilTimeout() and devices[3].ipuVersion == "ipu21"


def test_patterns():
    default, minimal = popart.Patterns(), popart.Patterns(popart.PatternsLevel.Minimal)
    assert default.InPlace and default.SoftMaxGradDirect and not default.isPatternEnabled("LSTMOp")
    assert minimal.MatMulOp and not minimal.InPlace and not minimal.PreUniRepl
    named = popart.Patterns(["PreUniRepl"]).enableRuntimeAsserts(False)
    named.MatMulOp = False
    require_mandatory(named)
    assert named.isPatternEnabled("PreUniRepl")


def test_prefixes_and_versions():
    assert popart.reservedGradientPrefix() == "Gradient___"
    assert popart.reservedAcclToReducePrefix() == "AcclIntoReduce___"
    assert popart.reservedSpecificAdamBeta1Prefix() == "adamBeta1___specific___"
    assert popart.versionNumber() == (3, 4, 0) and popart.__version__.startswith("3.4.0")


def test_logging(capfd, monkeypatch):
    monkeypatch.setattr("popart.logs._levels", {})
    logger = popart.getLogger("python")
    logger.info("hidden")
    popart.getLogger().setLevel("DEBUG")
    logger.debug("shown")
    logger.setLevel("anything")
    logger.critical("hidden")
    assert capfd.readouterr().err.split()[1:] == ["popart:python", "D:", "shown"]


def test_debug_info(tmp_path):
    popart.initializePoplarDebugInfo(str(tmp_path / "debug.json"))
    popart.DebugInfo(popart.DebugContext("block"), "app").setValue("size", 3)
    popart.closePoplarDebugInfo()
    (record,) = json.loads((tmp_path / "debug.json").read_text())["contexts"]
    assert (record["name"], record["layer"], record["size"]) == ("block", "app", 3)


def test_supported_operations():
    definitions = popart.getSupportedOperationsDefinition(False)
    assert "strides" in definitions[popart.OperatorIdentifier("ai.onnx", "Conv", 11)].attributes
    assert popart.OperatorIdentifier("ai.graphcore", "Nll", 1) in popart.getSupportedOperations(
        True
    )
    assert not definitions.keys() & set(popart.getUnsupportedOperations(10))


def test_popxl_is_out_of_scope():
    import popart._internal.ir as ir

    with pytest.raises(popart.popart_exception, match="popxl"):
        ir.Ir()


def test_optimizer_values():
    sgd = popart.SGD({"defaultLearningRate": (0.1, False), "lossScaling": (np.int32(8), True)})
    rate = sgd.learningRates().getDefault()
    assert (rate.val(), rate.isConst(), sgd.getLossScalingVal()) == (
        float(np.float32(0.1)),
        False,
        8,
    )
    require_replacement(sgd, popart.SGD({"defaultLearningRate": (0, False), "lossScaling": (8, 1)}))
    assert popart.Adam({"maxWeightNorm": (2, True)}).maxWeightNorms().getDefault().val() == 2


def specific(*values):
    sgd = popart.SGD({})
    for own in values:
        sgd.insertSpecific("w", own)
    return sgd


MOMENTUM = {"defaultMomentum": (0.9, True)}
REPLACEMENTS = {
    "Clip norm settings": (
        popart.SGD({}),
        popart.SGD({}, [popart.ClipNormSettings.clipAllWeights(1)]),
    ),
    "Can not replace optimizer of type SGD with": (popart.ConstSGD(0.1), popart.Adam({})),
    "Adam modes do not match": (popart.Adam({}), popart.Adam({}, popart.AdamMode.Lamb)),
    "Problem with loss scaling.": (popart.ConstSGD(1), popart.ConstSGD(1, loss_scaling=2)),
    "Problem with learning rates": (specific(), specific({})),
    "Problem with momentums": (popart.SGD(MOMENTUM), popart.SGD({})),
    "this has SGDAccumulatorAndMomentum": (
        popart.SGD(MOMENTUM),
        popart.SGD(MOMENTUM, [], popart.SGDAccumulatorAndMomentum.Separate),
    ),
}


@pytest.mark.parametrize("words", REPLACEMENTS)
def test_invalid_replacements(words):
    with pytest.raises(
        popart.popart_runtime_error, match=f"^New optimizer is not a valid replacement. {words}"
    ):
        require_replacement(*REPLACEMENTS[words])


ERRORS = {
    "Invalid anchor return type ID supplied: x": lambda: Art("x"),
    "Must specify return period with option 'EVERYN'": lambda: Art("EveryN"),
    "Anchor return period must be greater than zero": lambda: Art("EveryN", 0),
    "A return period should not be supplied": lambda: Art("All", 2),
    "'Batches per step' must be greater than zero": lambda: popart.DataFlow(0, {}),
    "Return period must be <= to": lambda: popart.DataFlow(2, ["a"], Art("EveryN", 3)),
    "Return period must be a factor of": lambda: popart.DataFlow(4, ["a"], Art("EveryN", 3)),
    "Unknown pattern InPlace": lambda: popart.Patterns().isPatternEnabled("InPlace"),
    "Pattern 'MatMulOp' is mandatory": lambda: popart.Patterns().enablePattern("MatMulOp", False),
    "Pattern 'AbsGradOp' must be enabled": lambda: require_mandatory(popart.Patterns([])),
    "Invalid option `cores'": lambda: manager.createIpuModelDevice({"cores": 1}),
    "You have attempted to acquire 3 IPUs": lambda: manager.acquireAvailableDevice(3),
    "Failed to acquire device": lambda: manager.acquireDeviceById(-1),
    "Cannot attach": lambda: manager.createOfflineIPUDevice({}).attach(),
    "A value in the optimizer map must be a py::tuple": lambda: popart.SGD({"lossScaling": 1}),
    "Invalid Adam key, defaultMomentum": lambda: popart.Adam(MOMENTUM),
    "Invalid key eps in SGD::insertSpecific": lambda: specific({"eps": (1, True)}),
    "Attempt to insert specific value for optimization Tensor": lambda: specific({}, {}),
    "Loss scaling cannot be 0": lambda: popart.ConstSGD(1, loss_scaling=0),
    "Constant, zero learning rate in SGD": lambda: popart.ConstSGD(0),
    "Negative weight decay (-1) in SGD": lambda: popart.ConstSGD(1, -1),
    "Non-positive eps": lambda: popart.Adaptive({"defaultEps": (0, True)}),
    "When enable nesterov": lambda: specific({"nesterov": (True, True), "dampening": (1, True)}),
    "The rmspropTFVariant parameter is only valid with": lambda: popart.Adaptive(
        {}, popart.AdaptiveMode.AdaGrad, rmsprop_tf_variant=True
    ),
}


@pytest.mark.parametrize("message", ERRORS)
def test_errors(message):
    with pytest.raises(popart.popart_exception, match=f"^{re.escape(message)}"):
        ERRORS[message]()


def test_the_versions_of_devices():
    manager = popart.DeviceManager()
    assert manager.createIpuModelDevice({"ipuVersion": "ipu21"}).version == "ipu21"
    makers = (
        manager.createCpuDevice(),
        manager.createSimDevice({}),
        manager.createOfflineIPUDevice({}),
    )
    assert [x.version for x in makers] == ["<unknown-cpu>", "<unknown-sim>", "<offline-ipu>"]
    device = manager.acquireAvailableDevice(1)
    assert [part.isdecimal() for part in device.version.split(".")] == [True] * 3
    device.detach()
    assert device.version == "<unknown-ipu-unattached>"


def test_float64_is_double():
    for info in popart.TensorInfo(np.zeros(2)), popart.TensorInfo(np.dtype("f8"), [2]):
        assert info.data_type() == "DOUBLE"
