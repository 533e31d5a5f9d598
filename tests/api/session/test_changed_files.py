"""What happens to a model's file does not change a live session."""

import os

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx.helper import make_node
from oracle import make_model
from session_models import normal

import benday
from benday.api.compile import cache as caching

X, W = normal(20, 96), normal(96, 80, seed=1)


def model(w):
    nodes = [make_node("MatMul", ["x", "w"], ["y"]), make_node("ReduceMax", ["w"], ["z"])]
    return make_model(nodes, {"x": ("f4", ["n", 96])}, ["y", "z"], {"w": w})


def overwrite(path, w=-W):
    """As `cp -p` does: the inode, the size and the time stay."""
    status = path.stat()
    onnx.save(model(w), path)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def replace(path):
    onnx.save(model(-W), new := path.with_name("new"))
    new.replace(path)


@pytest.fixture
def path(tmp_path):
    onnx.save(model(W), tmp_path / "m.onnx")
    return tmp_path / "m.onnx"


@pytest.fixture(params=["cold", "warm"])
def session(request, path, monkeypatch):
    """One that has dropped its weight for the packed form."""
    monkeypatch.setattr(caching, "observers", [])
    monkeypatch.setattr(caching, "custom_ops", [])
    for _ in range(1 + (request.param == "warm")):
        session = benday.InferenceSession(path)
        session.run(["y"], {"x": X})
    return session


@pytest.mark.parametrize("change", [overwrite, lambda path: os.truncate(path, 0)])
def test_a_weight_that_was_overwritten_is_refused(session, path, change):
    change(path)
    with pytest.raises(benday.ModelError, match=r"m\.onnx has changed"):
        session.run(["z"], {})
    assert_allclose(session.run(["y"], {"x": X[:19]})[0], X[:19] @ W, atol=1e-4)


@pytest.mark.parametrize(
    "change", [os.unlink, os.utime, replace, lambda path: path.rename(path.with_name("old"))]
)
def test_other_changes_do_no_harm(session, path, change):
    change(path)
    assert session.run(["z"], {})[0] == W.max()


def test_a_model_notices_too(path):
    loaded = benday.Model(path)
    overwrite(path)
    with pytest.raises(benday.ModelError, match="has changed"):
        benday.InferenceSession(loaded)


def test_training_saves_its_work_without_the_file(tmp_path):
    ids = np.arange(2000) % 80
    nodes = [
        make_node("Constant", [], ["c"], value=onnx.numpy_helper.from_array(normal(2000))),
        make_node("MatMul", ["x", "w"], ["product"]),
        make_node("Add", ["product", "b"], ["sums"]),
        make_node("Gather", ["sums", "ids"], ["picked"], axis=1),
        make_node("Mul", ["picked", "c"], ["y"]),
    ]
    weights = {"w": W, "b": normal(80), "ids": ids}
    onnx.save(make_model(nodes, {"x": ("f4", ["n", 96])}, ["y"], weights), path := tmp_path / "m")
    trainer = benday.TrainingSession(path, benday.MeanSquaredError("y"), frozen=["w"])
    trainer.step({"x": X, "labels": normal(20, 2000)})
    os.truncate(path, 0)
    trainer.step({"x": X[:1], "labels": normal(1, 2000)})
    trainer.save_checkpoint(tmp_path / "run.safetensors")
    trainer.save(path)
    assert_array_equal(trainer.weights["w"], W)
    expected = (X @ W + trainer.weights["b"])[:, ids] * normal(2000)
    assert_allclose(benday.InferenceSession(path).run(None, {"x": X})[0], expected, atol=1e-3)
