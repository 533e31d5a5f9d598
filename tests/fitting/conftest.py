import numpy as np
import onnx
import pytest
from trainers import batch, mlp


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working directory, with a model and data for it."""
    monkeypatch.chdir(tmp_path)
    onnx.save(mlp(), "model.onnx")
    np.savez("train.npz", **batch(0, 29))
    np.savez("test.npz", **batch(1, 12))
    np.savez("inputs.npz", x=batch()["x"])
    return tmp_path
