"""Saving, loading, editing and comparing models."""

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import TensorProto, numpy_helper
from popart_programs import chain, prepared, run

import popart

W = np.arange(15).reshape(3, 5).T


@pytest.fixture(autouse=True)
def own_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def with_weight(weight):
    builder = popart.Builder()
    w = builder.addInitializedInputTensor(weight, "w")
    builder.addOutputTensor(builder.aiOnnx.identity([w]))
    return builder


def graph_of(source):
    return onnx.load_from_string(source.getModelProto()).graph


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4"])
@pytest.mark.parametrize("weight", [W, W[1, 1], W[:0]])
def test_weights_are_saved_in_standard_fields(dtype, weight):
    with_weight(np.asarray(weight).astype(dtype)).saveModelProto("m.onnx")
    assert not onnx.load("m.onnx").graph.initializer[0].raw_data
    (tensor,) = graph_of(popart.Builder("m.onnx")).initializer
    assert_array_equal(numpy_helper.to_array(tensor), weight.astype(dtype), strict=True)


def test_a_loaded_model_keeps_its_names_shapes_and_opset():
    first = popart.Builder()
    y = first.aiOnnxOpset9.relu([first.addInputTensor("FLOAT", [3])])
    builder = popart.Builder(first.getModelProto())
    builder.virtualGraph(y, 1)
    assert builder.aiOnnx.relu([y]) == "Relu:0/1" and builder.aiOnnx.version == 9
    assert builder.getTensorShape("Relu:0/1") == [3]


def test_popart_packs_narrow_tensors():
    model = onnx.load_from_string(with_weight(np.int8([0, 0, 0])).getModelProto())
    model.producer_name, model.graph.initializer[0].int32_data[0] = "", 0x030201
    (tensor,) = graph_of(popart.Builder(model.SerializeToString())).initializer
    assert_array_equal(numpy_helper.to_array(tensor), [1, 2, 3])


@pytest.mark.parametrize("source", ["missing.onnx", b"\xff\x00", b""])
def test_what_is_not_a_model(source):
    with pytest.raises(popart.popart_exception, match=r"^Failed to load a ModelProto from the"):
        popart.Builder(source)


def test_external_data(tmp_path):
    builder, path = with_weight(W.astype("f4")), str(tmp_path / "data")
    v = builder.addInitializedInputTensor(np.float16([1, 2]))
    builder.saveInitializersExternally(["w", v], path)
    builder.saveModelProto("m.onnx")
    where = {
        e.key: e.value for e in graph_of(popart.Builder("m.onnx")).initializer[1].external_data
    }
    assert where == {"location": path, "length": "4", "offset": "60"}
    assert (tmp_path / "data").read_bytes() == W.astype("f4").tobytes() + b"\x00\x3c\x00\x40"
    for ids, file, message in [
        (["Identity:0"], "other", "^Tensor 'Identity:0' is not an initializer"),
        (["w"], "other", "already has an external data_location"),
        (["w"], "no/other", "parent directory does not exist"),
    ]:
        with pytest.raises(popart.popart_exception, match=message):
            builder.saveInitializersExternally(ids, file)


def test_external_data_that_has_gone(tmp_path):
    builder = with_weight(W.astype("f4"))
    builder.saveInitializersExternally(["w"], "data")
    model = builder.getModelProto()
    session = prepared(model, ["Identity:0"])
    (tmp_path / "data").unlink()
    missing = r"should be stored in data, but it doesn't exist or is not accessible\.$"
    for call, argument in [
        (popart.Builder, model),
        (popart.GraphTransformer, model),
        (builder.saveModelProto, "m.onnx"),
    ]:
        with pytest.raises(RuntimeError, match=missing):
            call(argument)
    unrecognised = "^Unrecognised file name 'data' for externally stored tensor 'w'$"
    for call in lambda: prepared(model, ["Identity:0"]), lambda: session.modelToHost("m.onnx"):
        with pytest.raises(popart.popart_exception, match=unrecognised):
            call()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("is_external", [False, True])
def test_optimizer_state_is_saved_in_the_order_of_its_names(is_external):
    builder, loss = chain([np.eye(3, dtype="f4")] * 2)
    if is_external:
        builder.saveInitializersExternally(["w1", "w0"], "data")
    prepared(builder, [], loss, popart.Adam({})).modelToHost("m.onnx")
    state = onnx.load("m.onnx", load_external_data=False).graph.initializer[2:]
    expected = [f"{kind}___w{i}" for kind in ("Accl1", "Accl2", "Step") for i in (0, 1)]
    assert [x.name for x in state] == expected
    if is_external:
        offsets = [int(e.value) for x in state for e in x.external_data if e.key == "offset"]
        assert offsets == [72, 108, 144, 180, 216, 220]


def test_popart_packs_two_halves_in_an_entry():
    halves = np.float16([1.5, -2, 3])
    model = onnx.load_from_string(with_weight(halves).getModelProto())
    assert model.graph.initializer[0].int32_data == halves.view("u2").tolist()
    model.graph.initializer[0].int32_data[:] = np.float16([*halves, 0]).view("i4").tolist()
    found = run(prepared(model.SerializeToString(), ["Identity:0"]), {})
    assert_array_equal(found["Identity:0"], halves, strict=True)


@pytest.mark.parametrize(
    "method, old, new",
    [
        ("convertFloatsToHalfs", "f4", TensorProto.FLOAT16),
        ("convertUINT8ToINT32", "u1", TensorProto.INT32),
        ("convertINT16ToINT32", "i2", TensorProto.INT32),
        ("convertINT64ToINT32", "i8", TensorProto.INT32),
    ],
)
def test_retyping(method, old, new):
    transformer = popart.GraphTransformer(with_weight(W.astype(old)).getModelProto())
    getattr(transformer, method)()
    graph = graph_of(transformer)
    assert {v.type.tensor_type.elem_type for v in (*graph.input, *graph.output)} == {new}
    assert graph.initializer[0].data_type == new
    assert bool(graph.initializer[0].raw_data) == (new == TensorProto.FLOAT16)
    assert_array_equal(numpy_helper.to_array(graph.initializer[0]), W)


def test_narrowing_clips_only_when_asked():
    transformer = popart.GraphTransformer(with_weight(np.array([2**40])).getModelProto())
    with pytest.raises(popart.popart_exception, match="too large"):
        transformer.convertINT64ToINT32()
    transformer.convertINT64ToINT32(clip=True)
    assert graph_of(transformer).initializer[0].int32_data == [2**31 - 1]


def test_editing_the_graph():
    builder = with_weight(W)
    x, v = (
        builder.addInputTensor("FLOAT", [2, 3, 4]),
        builder.addInitializedInputTensor(np.ones(3, "f4"), "v"),
    )
    builder.addInputTensor("FLOAT", [], "unused")
    builder.aiOnnx.batchnormalization([x, v, v, v, v], 1)
    transformer = popart.GraphTransformer(builder.getModelProto())
    transformer.convertAllFixedPointInitializersToConstants()
    transformer.removeUnusedInputs()
    transformer.prepareNodesForTraining()
    graph = graph_of(popart.Builder(transformer.getModelProto()))
    assert [value.name for value in (*graph.input, *graph.initializer)] == [x, v, v]
    assert (graph.node[0].op_type, graph.node[0].output) == ("Constant", ["w"])
    assert len(set(graph.node[-1].output)) == 5


def test_numerics_report():
    models = [with_weight(np.float32(w)).getModelProto() for w in ([0, 0], [3, 4], [1, 1], [1, 3])]
    report = popart.NumericsReport(*models)
    assert_allclose(report.getRelativeErrors()["w"], 13 / 10)
    assert "1.3" in report.report("w") and report.report("w") in report.fullReport()
