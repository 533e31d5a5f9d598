"""The code samples of docs/models.md run."""

import re

import numpy as np
import onnx
from onnx.helper import make_node
from oracle import make_model, onnx_runtime
from repository import ROOT

from benday.frontend.registry import RULES

PAGE = ROOT / "docs" / "models.md"


def test_the_samples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(RULES, ("com.example", "Snake"), [])
    nodes = [
        make_node("MatMul", ["x", "w"], ["features"]),
        make_node("Neg", ["features"], ["logits"]),
    ]
    weights = {"w": np.ones((64, 32), "f4")}
    onnx.save(make_model(nodes, {"x": ("f4", [1, 64])}, ["logits"], weights), "classifier.onnx")
    exec("\n".join(re.findall(r"(?s)```python\n(.*?)```", PAGE.read_text())), {})
    (logits,) = onnx_runtime(onnx.load("classifier.onnx"), {"x": np.ones((5, 64), "f4")})
    assert logits.shape == (5, 3)
