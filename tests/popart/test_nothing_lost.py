"""No call harms another's file, runs another's code, or leaves its own work half done."""

import resource
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from popart_programs import SUM, W, construct, hardware, normal, prepared, quadratic, read, run

import popart

MOMENTUM = popart.SGD({"defaultMomentum": (0.5, True)})


@pytest.fixture(autouse=True)
def own_directory(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")


def naming(location):
    """A model from elsewhere, whose weight is in a file, and its loss."""
    builder, loss = quadratic()
    model = onnx.load_from_string(builder.getModelProto())
    (tensor,) = model.graph.initializer
    tensor.ClearField("float_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value=str(location))
    return model.SerializeToString(), loss


@contextmanager
def full_disk(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        with pytest.raises(popart.popart_exception, match=r"^Failed to open file"):
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def files():
    return {path: path.read_bytes() for path in Path().iterdir()}


@pytest.mark.parametrize("route", ["relative", "absolute", "link", "linked folder", "hidden"])
def test_a_model_cannot_name_the_files_of_others(tmp_path, route):
    for file in tmp_path / "notes", ".profile":
        W.tofile(file)
    Path("link").symlink_to(tmp_path / "notes")
    Path("up").symlink_to(tmp_path)
    locations = {"relative": "../notes", "absolute": tmp_path / "notes", "hidden": ".profile"}
    model, loss = naming(locations.get(route, {"link": "link"}.get(route, "up/notes")))
    Path("m.onnx").write_bytes(model)
    for call in [
        lambda source: construct(source, [], loss, MOMENTUM),
        lambda source: prepared(quadratic()[0], [], loss).resetHostWeights(source),
        lambda source: popart.NumericsReport(*[source] * 4),
        popart.GraphTransformer,
        popart.Builder,
    ]:
        for source in model, "m.onnx":
            with pytest.raises(popart.popart_exception, match="outside both its folder"):
                call(source)
    assert (tmp_path / "notes").read_bytes() == Path(".profile").read_bytes() == W.tobytes()


@pytest.mark.parametrize("place", ["working directory", "beside the model"])
def test_a_models_own_data_is_trained_in_place(tmp_path, place):
    (tmp_path / "models").mkdir()
    W.tofile(data := Path("w.bin") if place == "working directory" else tmp_path / "models/w.bin")
    model, loss = naming(data)
    (tmp_path / "models/m.onnx").write_bytes(model)
    session = prepared(popart.Builder(tmp_path / "models/m.onnx"), [], loss)
    run(session, {"x": np.ones_like(W)})
    session.modelToHost("trained.onnx")
    assert_allclose(np.fromfile(data, "f4"), 0.8 * W.ravel(), 1e-6)


def test_saving_twice_to_one_file_keeps_both_weights():
    builder, loss = quadratic()
    other = builder.addInitializedInputTensor(normal(7))
    for name in "w", other:
        builder.saveInitializersExternally([name], "data")
    assert_array_equal(read(prepared(builder, [], loss), "w"), W)


def test_a_full_disk_changes_no_file():
    builder, loss = quadratic()
    builder.saveInitializersExternally(["w"], "data")
    inline = builder.addInitializedInputTensor(normal(500))
    builder.saveModelProto("m.onnx")
    session, before = prepared(builder, [], loss), files()
    run(session, {"x": W})
    for call in [
        lambda: builder.saveModelProto("m.onnx"),
        lambda: builder.saveInitializersExternally([inline], "data"),
        lambda: session.modelToHost("m.onnx"),
        lambda: construct(builder, [], loss, MOMENTUM),
    ]:
        with full_disk(W.nbytes + 8):
            call()
        assert files() == before


@pytest.mark.parametrize("shared", ["folder", "file"])
def test_the_engine_cache_is_private(shared):
    def is_hit():
        builder, loss = quadratic()
        fields = {"enableEngineCaching": True, "cachePath": "engines"}
        return not prepared(builder, [loss], device=hardware(), **fields)._serializeIr()

    assert [is_hit(), is_hit()] == [False, True]
    (file,) = (folder := Path("engines")).iterdir()
    assert not (file.stat().st_mode | folder.stat().st_mode) & 0o077
    (folder if shared == "folder" else file).chmod(0o770)
    assert [is_hit(), is_hit()] == [False, shared == "file"]


@pytest.mark.parametrize("pipelined", [False, True])
@pytest.mark.parametrize(("batches", "accumulation"), [(5, None), (2, 3), (1, 3)])
def test_a_failed_run_is_as_if_it_had_not_been(pipelined, batches, accumulation):
    builder = popart.Builder()
    x = builder.addInputTensor("FLOAT", [2, 4, 3], "x")
    columns = builder.addInputTensor("INT32", [2], "columns")
    w, v, *norm = (
        builder.addInitializedInputTensor(abs(normal(*shape)), name)
        for name, shape in {"w": (3, 4), "v": (4, 5), **dict.fromkeys("sbmd", (4,))}.items()
    )
    with builder.virtualGraph(0):
        hidden = builder.aiOnnx.batchnormalization([builder.aiOnnx.matmul([x, w]), *norm], 5)[0]
    with builder.virtualGraph(int(pipelined)):
        picked = builder.aiOnnx.gather([builder.aiOnnx.matmul([hidden, v]), columns], 1)
        loss = builder.aiGraphcore.l1loss([picked], 1.0, SUM)
    fields = {"virtualGraphMode": popart.VirtualGraphMode.Manual, "enablePipelining": pipelined}
    fields |= {"batches": batches, "accumulation": accumulation}
    session, undisturbed = (
        prepared(builder, [loss], loss, MOMENTUM, device=hardware(2), **fields) for _ in range(2)
    )
    count = batches * (accumulation or 1)
    good = {"x": normal(count, 2, 4, 3), "columns": np.ones((count, 2), "i4")}
    bad = good | {"columns": good["columns"].copy()}
    bad["columns"][-1, 1] = 99
    for _ in range(2):
        with pytest.raises(popart.poplar_application_runtime_error):
            run(session, bad)
        assert_array_equal(run(session, good)[loss], run(undisturbed, good)[loss])
    for name in "w", "v", "m", "Accl___w":
        assert_array_equal(read(session, name), read(undisturbed, name))
