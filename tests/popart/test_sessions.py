"""Anchors, step IO, variables, seeds, half precision and exports."""

import re
import runpy

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from popart_programs import (
    SUM,
    W,
    construct,
    hardware,
    normal,
    prepared,
    quadratic,
    read,
    run,
    unary,
)
from repository import ROOT

import popart
from popart import AnchorReturnType

X = normal(3, 5, seed=1)
STEPPED = W - 0.2 * X * W


@pytest.mark.parametrize("kind", ["All", "Final", "Sum", "EveryN"])
def test_anchors_are_sampled_as_their_type_says(kind):
    (builder, loss), data = quadratic(), normal(4, 3, 2, 3, 5)
    returned = AnchorReturnType(kind, *[2] * (kind == "EveryN"))
    anchors = dict.fromkeys(["x", "w", "Gradient___w", "Accum___w"], returned)
    found = run(
        prepared(builder, anchors, loss, batches=4, accumulation=3, replicas=2), {"x": data}
    )
    weights = np.cumprod([W, *(1 - 0.2 * data.sum((1, 2)))], 0)
    before = np.broadcast_to(weights[:4, None, None], data.shape)
    gradients = 2 * data * before
    every = dict(zip(anchors, [data, before, gradients, gradients.cumsum(1)], strict=True))
    last = {"w": [weights[4]] * 2, "Accum___w": np.zeros((2, 3, 5))}
    for name, values in every.items():
        expected = {
            "All": values,
            "Final": last.get(name, values[-1, -1]),
            "Sum": values.sum((0, 1)),
            "EveryN": values.reshape(12, 2, 3, 5)[1::2].reshape(2, 3, 2, 3, 5),
        }[kind]
        assert found[name].shape == np.shape(expected)
        assert_allclose(found[name], expected, 1e-4, 1e-5)


def test_without_accumulation_a_weight_is_sampled_after_its_update():
    builder, loss = quadratic()
    found = run(prepared(builder, ["w", loss], loss), {"x": X})
    assert_allclose(found["w"], STEPPED, 1e-5)
    assert_allclose(found[loss], (X * W * W).sum(), 1e-5, strict=True)


def test_the_three_copies_of_the_variables(tmp_path):
    builder, loss = quadratic()
    session, array = prepared(builder, [], loss), np.ones_like(W)
    run(session, {"x": X})
    session.readWeights(popart.PyWeightsIO({"w": array, "other": np.ones(1)}))
    assert_array_equal(array, 0)
    assert_allclose(read(session, "w"), STEPPED, 1e-5)
    session.weightsFromHost()
    assert_array_equal(read(session, "w"), W)
    session.writeWeights(popart.PyWeightsIO({"w": X}))
    assert_array_equal(read(session, "w"), W)
    session.modelToHost(str(tmp_path / "m.onnx"))
    session.weightsFromHost()
    assert_array_equal(read(session, "w"), W)
    session.resetHostWeights(quadratic(X)[0].getModelProto())
    with pytest.raises(popart.popart_exception, match=r"^Must call weightsFromHost before run"):
        run(session, {"x": X})
    session.weightsFromHost()
    assert_array_equal(read(session, "w"), X)


def test_external_weights_and_their_state_are_rewritten_in_place(tmp_path):
    (builder, loss), old, new = quadratic(), tmp_path / "old.bin", tmp_path / "sub" / "new.bin"
    builder.saveInitializersExternally(["w"], str(old))
    session = prepared(builder, [], loss, popart.SGD({"defaultMomentum": (0.5, True)}))
    run(session, {"x": X})
    session.updateExternallySavedTensorLocations(str(old), str(new))
    session.modelToHost(str(tmp_path / "m.onnx"))
    assert_array_equal(np.fromfile(old, "f4").reshape(2, 3, 5), [W, 0 * W])
    assert_allclose(np.fromfile(new, "f4").reshape(2, 3, 5), [STEPPED, X * W], 1e-5)


@pytest.mark.parametrize("mode", popart.VariableRetrievalMode)
def test_each_group_of_replicas_trains_its_own_weight(mode):
    settings = popart.VariableSettings(popart.CommGroup(popart.CommGroupType.Orthogonal, 2), mode)
    weights, data = normal(2, 3, 5), normal(4, 3, 5)
    builder, loss = quadratic(weights, settings)
    session = prepared(builder, [], loss, replicas=4)
    run(session, {"x": data})
    expected = np.tile(weights * (1 - 0.2 * (data[:2] + data[2:])), (2, 1, 1))
    count = settings.numReplicasReturningVariable(4)
    assert_allclose(read(session, "w", [count]), expected[:count], 1e-5, 1e-6)


def test_a_broadcast_input_has_no_replica_axis():
    builder, shared = popart.Builder(), popart.InputSettings(popart.ReplicatedStreamMode.Broadcast)
    y = builder.aiOnnx.neg([builder.addInputTensor(popart.TensorInfo(X), shared, "x")])
    assert_array_equal(run(prepared(builder, [y], replicas=2), {"x": X})[y], [-X, -X])


@pytest.mark.parametrize("trains", [False, True])
def test_batch_norm_keeps_statistics_only_in_training(trains):
    builder, data, ones = popart.Builder(), normal(2, 4, 3, 5), np.ones(3, "f4")
    inputs = [builder.addInputTensor("FLOAT", [4, 3, 5], "x")]
    inputs += [builder.addInitializedInputTensor(ones, name) for name in "sbmv"]
    y = builder.aiOnnx.batchnormalization(inputs, 5, momentum=0.5)[0]
    loss = builder.aiGraphcore.l1loss([y], 1.0) if trains else None
    fields = {"accumulation": 2} if trains else {"batches": 2, "constantWeights": False}
    session = prepared(builder, [y], loss, **fields)
    assert_allclose(run(session, {"x": data})[y].mean((1, 3)), 1, 1e-5)
    first, second = data.var((1, 3))
    assert_allclose(read(session, "v"), (1 + first) / 4 + second / 2 if trains else 1, 1e-5)


def test_dropout_replays_from_a_seed_and_masks_its_gradient():
    builder, (y, mask) = unary("dropout", 2, 0.25, shape=[31, 33])
    feed, loss = {"x": np.ones((2, 31, 33), "f4")}, builder.aiGraphcore.identityloss([y], SUM)
    assert run(prepared(builder, [mask], batches=2), feed)[mask].all()
    fields = {"batches": 2, "enableLoadAndOffloadRNGState": True}
    session = prepared(builder, [y, mask, "Gradient___x"], loss, **fields)
    session.setRandomSeed(5)
    first = run(session, feed)
    assert_allclose([first[y], first["Gradient___x"]], [first[mask] / 0.75] * 2)
    assert 0.7 < first[mask].mean() < 0.8 and (first[mask][0] != first[mask][1]).any()
    assert session.getRandomSeed() == 7 + 2 * 2**32
    state, second = session.getRNGState(), run(session, feed)[y]
    assert (second != first[y]).any()
    session.setRNGState(state)
    assert_array_equal(run(session, feed)[y], second)
    session.setRandomSeed(5)
    assert_array_equal(run(session, feed)[y], first[y])


def test_unchecked_arrays_are_cycled():
    builder, y = unary("neg", dtype="INT32", shape=[1])
    session, result = prepared(builder, [y], batches=2), np.zeros(4, "i4")
    stepio = popart.PyStepIO({"x": np.arange(1, 4)}, {y: result})
    stepio.enableRuntimeAsserts(False)
    session.run(stepio), session.run(stepio)
    assert_array_equal(result, [-1, -2, -3, -1])


def test_synthetic_data_needs_no_arrays(capfd):
    builder = popart.Builder()
    y = builder.aiGraphcore.printtensor([builder.addInputTensor("INT32", [3], "x")])
    session = prepared(builder, [y], syntheticDataMode=popart.SyntheticDataMode.Zeros)
    session.run(popart.PyStepIO({}, {}))
    assert "x: [0 0 0]" in capfd.readouterr().err


def test_a_float32_loss_scale_may_exceed_a_half():
    builder, y = unary("relu", dtype="FLOAT16", shape=[4, 8])
    loss, optimizer = (
        builder.aiGraphcore.identityloss([y]),
        popart.SGD({"lossScaling": (2**17, False)}),
    )
    session = prepared(builder, ["Gradient___x"], loss, optimizer, ensureFp32LossScaleTensor=True)
    assert_array_equal(run(session, {"x": np.ones((4, 8), "f2")})["Gradient___x"], 2**12)


def test_the_report_lists_every_half_convolution():
    builder = popart.Builder()
    x, w = (builder.addInputTensor("FLOAT16", s) for s in ([3, 5, 7, 7], [4, 5, 3, 3]))
    builder.setPartialsType(y := builder.aiOnnx.conv([x, w]), "HALF")
    loss = builder.aiGraphcore.l1loss([y], 1.0)
    report = prepared(builder, [f"Gradient___{x}", f"Gradient___{w}"], loss).getSummaryReport()
    assert re.findall(r"poplin::ConvPartial<half,(\w+)> +(\d+)", report) == [("half", "3")]


def test_an_offline_export_runs_elsewhere_with_its_weights(tmp_path):
    offline = popart.DeviceManager().createOfflineIPUDevice({})
    builder, loss = quadratic()
    construct(builder, [loss], loss, device=offline).compileAndExport(str(tmp_path))
    session = construct(quadratic(X)[0], [loss], loss, device=hardware())
    session.loadExecutable(str(tmp_path / "executable.popef"))
    session.prepareDevice(), session.weightsFromHost(), run(session, {"x": X})
    assert_allclose(read(session, "w"), STEPPED, 1e-5)
    with pytest.raises(popart.popart_exception, match="was compiled for another model"):
        construct(builder, [], loss, device=hardware()).loadExecutable(str(tmp_path))


def test_the_engine_cache_is_reused_and_survives_damage(tmp_path):
    def is_hit(batches=1):
        (builder, y), fields = unary("neg"), {"enableEngineCaching": True, "batches": batches}
        session = prepared(builder, [y], device=hardware(), cachePath=str(tmp_path), **fields)
        assert_array_equal(
            run(session, {"x": np.tile(X, (batches, 1))})[y][-1].flat[-1], -X[-1, -1]
        )
        return session._serializeIr(popart.IrSerializationFormat.JSON) == ""

    assert [is_hit(), is_hit()] == [False, True]
    (file,) = tmp_path.iterdir()
    assert re.fullmatch(r"\d+\.popef", file.name)
    file.write_bytes(file.read_bytes()[:-9])
    assert [is_hit(), is_hit(), is_hit(2)] == [False, True, False]


def test_the_engine_cache_tells_weights_apart(tmp_path, monkeypatch):
    monkeypatch.setenv("POPART_CACHE_DIR", str(tmp_path))
    for weight in W, W, 2 * W:
        builder, loss = quadratic(weight)
        prepared(builder, [], loss, device=hardware())
    assert len(list(tmp_path.iterdir())) == 2


def test_a_half_may_be_multiplied_by_one_float32():
    builder, half = popart.Builder(), X.astype("f2")
    x = builder.addInputTensor(popart.TensorInfo(half))
    y = builder.aiOnnx.mul([builder.aiOnnx.constant(np.float32([3])), x])
    assert_array_equal(run(prepared(builder, [y]), {x: half})[y], 3 * half, strict=True)


def test_queries():
    builder, loss = quadratic()
    session = prepared(builder, [], loss, instrumentWithHardwareCycleCounter=True)
    assert session.getInfo("Gradient___w") == popart.TensorInfo(W)
    assert {"x", "w", "Mul:0", "Gradient___w", "UpdatedVar___w"} <= session.getTensorIds()
    run(session, {"x": X})
    assert session.getCycleCount() > 0 and session.getRandomSeed() == 0


def test_dot_files_show_the_stages_that_are_asked_for(tmp_path):
    builder, loss = quadratic()
    construct(builder, [], loss, logDir=str(tmp_path), dotChecks={"Fwd0", "FINAL"})
    drawn = {file.name: file.read_text() for file in tmp_path.iterdir()}
    assert all('" w " -> 0' in text for text in drawn.values())
    has_gradients = {name: "MulGrad" in text for name, text in drawn.items()}
    assert has_gradients == {"FWD0_0.dot": False, "FINAL_0.dot": True}


def test_preparing_can_stop_early():
    builder, y = unary("neg")
    session = construct(builder, [y], compileEngine=False)
    session.prepareDevice()
    with pytest.raises(popart.popart_exception, match="'compileEngine' option is false"):
        run(session, {"x": X})
    session = construct(builder, [y])
    session.prepareDevice(loadEngine=False)
    session.loadEngineAndConnectStreams()
    assert_array_equal(run(session, {"x": X})[y], -X)


def test_a_grouped_weight_can_be_read_from_every_replica():
    group = popart.CommGroup(popart.CommGroupType.Orthogonal, 2)
    settings = popart.VariableSettings(group, popart.VariableRetrievalMode.AllReplicas)
    builder, loss = quadratic(np.stack([W, -W]), settings)
    assert_array_equal(read(prepared(builder, [], loss, replicas=4), "w", [4]), [W, -W, W, -W])


def test_input_shape_info_fills_in_symbols():
    builder, y = unary("neg")
    model, shapes = onnx.load_from_string(builder.getModelProto()), popart.InputShapeInfo()
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "rows"
    given = model.SerializeToString(), popart.DataFlow(1, [y]), hardware()
    with pytest.raises(popart.popart_exception, match=r"^Input tensor 'x' must be specified in"):
        popart.InferenceSession(*given)
    shapes.add("x", popart.TensorInfo("FLOAT", [7, 5]))
    assert popart.InferenceSession(*given, shapes).getInfo(y).shape() == [7, 5]


def test_the_example_learns(capsys):
    runpy.run_path(str(ROOT / "examples/popart_pipeline.py"), run_name="__main__")
    assert float(capsys.readouterr().out.split()[-1]) > 0.9


def test_an_initializer_among_the_inputs_is_ignored():
    builder, loss = quadratic()
    found = run(prepared(builder, [loss], loss), {"x": X, "w": np.zeros_like(W)})
    assert_allclose(found[loss], (X * W * W).sum(), 1e-5)


def test_an_initializer_that_was_folded_away_may_have_any_size():
    builder = popart.Builder()
    y = builder.aiOnnx.neg([builder.addInitializedInputTensor(W, "w")])
    y = builder.aiOnnx.add([builder.addInputTensor("FLOAT", [3, 5], "x"), y])
    assert_array_equal(run(prepared(builder, [y]), {"x": X, "w": W[0]})[y], X - W)


@pytest.mark.parametrize(
    "settings",
    [
        popart.VariableSettings(popart.CommGroup(popart.CommGroupType.Ungrouped, 0)),
        popart.VariableSettings(popart.VariableRetrievalMode.AllReplicas),
    ],
)
def test_a_weight_that_several_replicas_return_is_never_constant(settings):
    both = np.stack([W, W + 1])
    is_grouped = settings.getGroupCount(2) > 1
    builder, loss = quadratic(both if is_grouped else W, settings)
    session = prepared(builder, [loss], replicas=2, constantWeights=True)
    expected = both if is_grouped else np.stack([W, W])
    assert_array_equal(read(session, "w", [2]), expected)
    found = run(session, {"x": np.stack([X, X])})[loss]
    assert_allclose(found, (X * expected**2).sum((1, 2)), 1e-5)


def test_synthetic_data_has_no_rng_state():
    builder, y = unary("randomuniformlike")
    fields = {
        "syntheticDataMode": popart.SyntheticDataMode.Zeros,
        "enableLoadAndOffloadRNGState": True,
    }
    session = prepared(builder, [y], **fields)
    session.setRandomSeed(5), session.setRNGState([1, 2])
    assert session.getRNGState() == [] and session.getRandomSeed() == 5
    with pytest.raises(popart.popart_exception, match="received rngState of size 0"):
        session.setRNGState([])
