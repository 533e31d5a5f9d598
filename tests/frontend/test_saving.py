"""Saved models are clean, load in ONNX Runtime, and never leave a half-written file."""

import errno
import os

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.helper import make_node
from oracle import make_model, onnx_runtime
from session_models import run_python

from benday.frontend import saving
from benday.frontend.network import Network
from benday.frontend.saving import save_model
from benday.support.errors import InputError, ResourceError
from benday.support.files import atomic_write, check_destination

RANDOM = np.random.default_rng(0)
X, W, C = (RANDOM.normal(size=shape).astype("f4") for shape in [(3, 37), (37, 41), (41, 29)])


def two_layers():
    nodes = [
        make_node("MatMul", ["x", "w"], ["h"]),
        make_node("Constant", [], ["c"], value=numpy_helper.from_array(C)),
        make_node("MatMul", ["h", "c"], ["y"]),
        make_node("Sub", ["y", "target"], ["miss"]),
        make_node("Mul", ["miss", "k"], ["loss"]),
    ]
    inputs = {"x": ("f4", ["batch", 37]), "target": ("f4", ["batch", 29])}
    return make_model(nodes, inputs, ["loss"], {"w": W, "k": np.float32(2)})


def test_only_what_the_outputs_need_is_saved(tmp_path):
    save_model(
        Network(two_layers()), path := tmp_path / "m.onnx", {"w": np.asfortranarray(-W)}, ["y"]
    )
    onnx.checker.check_model(saved := onnx.load(path), full_check=True)
    assert [t.name for t in saved.graph.initializer] == ["w"] and len(saved.graph.node) == 3
    again = Network(path)
    assert list(again.inputs) == ["x"] and again.outputs["y"].shape == ["batch", 29]
    assert again.constants == {"c"}
    np.testing.assert_allclose(onnx_runtime(saved, {"x": X})[0], X @ -W @ C, atol=1e-3)


@pytest.mark.parametrize("opset", [12, 15])
def test_training_mode_is_turned_off(tmp_path, opset):
    mode, extra = ({"training_mode": 1}, "ab") if opset > 13 else ({}, "abcd")
    nodes = [
        make_node("BatchNormalization", ["x", "s", "s", "m", "v"], ["n", *extra], **mode),
        make_node("Dropout", ["n", "ratio", "training"], ["y"]),
    ]
    weights = {"s": X[0], "m": X[1], "v": X[2] ** 2, "ratio": np.float32(0.5)}
    model = make_model(nodes, {"x": X, "training": np.array(True)}, ["y", "a"], weights, opset)
    save_model(Network(model), tmp_path / "m.onnx", {"m": -X[1]})
    y, mean = onnx_runtime(onnx.load(tmp_path / "m.onnx"), {"x": X})
    np.testing.assert_allclose(y, (X + X[1]) / np.sqrt(X[2] ** 2 + 1e-5) * X[0] + X[0], atol=1e-4)
    np.testing.assert_array_equal(mean, -X[1])


@pytest.mark.parametrize("side_file", [False, True])
def test_saving_over_the_loaded_file_again_and_again(tmp_path, monkeypatch, side_file):
    if side_file:
        monkeypatch.setattr(saving, "SINGLE_FILE_LIMIT", 0)
    path = tmp_path / "m.onnx"
    onnx.save(two_layers(), path, save_as_external_data=side_file, location="m.onnx.data")
    network = Network(path)
    for weights in ({"w": -W}, {}, {"w": 2 * W}):
        save_model(network, path, weights, ["y"])
        (y,) = onnx_runtime(onnx.load(path), {"x": X})
        np.testing.assert_allclose(y, X @ weights.get("w", W) @ C, atol=1e-3)
        assert len(os.listdir(tmp_path)) == 1 + side_file


@pytest.mark.parametrize("failing_write", [0, 1])
def test_a_full_disk_leaves_the_old_model_whole(tmp_path, monkeypatch, failing_write):
    monkeypatch.setattr(saving, "SINGLE_FILE_LIMIT", 0)
    save_model(network := Network(two_layers()), path := tmp_path / "m.onnx", {})
    before, writes = {p: p.read_bytes() for p in tmp_path.iterdir()}, iter(range(2))

    def fsync(_):
        if next(writes) == failing_write:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(ResourceError, match=r"m\.onnx.*No space left"):
        save_model(network, path, {"w": -W})
    assert {p: p.read_bytes() for p in tmp_path.iterdir()} == before


def test_wrong_arguments_write_nothing(tmp_path):
    with pytest.raises(InputError, match=r'"w" is float32\[41, 37\]'):
        save_model(Network(two_layers()), tmp_path / "m.onnx", {"w": W.T})
    with pytest.raises(InputError, match='no tensor "z"'):
        save_model(Network(two_layers()), tmp_path / "m.onnx", {}, ["z"])
    assert not os.listdir(tmp_path)


def test_a_write_removes_what_a_killed_one_left_and_nothing_else(tmp_path):
    path = tmp_path / "run.safetensors"
    code = f"""
        import os
        from benday.support.files import atomic_write

        with atomic_write({str(path)!r}):
            os._exit(0)
    """
    run_python(code)
    (abandoned,) = tmp_path.iterdir()
    (other := tmp_path / ".run.safetensors.notes.tmp").touch()
    with atomic_write(path) as outer:
        assert not abandoned.exists()
        with atomic_write(path) as inner:
            inner.write(b"first")
        outer.write(b"last")
    assert set(tmp_path.iterdir()) == {path, other} and path.read_bytes() == b"last"


def test_destinations(tmp_path):
    check_destination(tmp_path / "fine")
    for path, message in ((tmp_path, "a directory"), (tmp_path / "no" / "m", "does not exist")):
        with pytest.raises(ResourceError, match=message):
            check_destination(path)
    with pytest.raises(KeyboardInterrupt), atomic_write(tmp_path / "m") as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert not os.listdir(tmp_path)
