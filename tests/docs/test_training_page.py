"""The code samples of docs/training.md run."""

import re

import onnx
from repository import ROOT
from trainers import mlp

PAGE = ROOT / "docs" / "training.md"


def test_the_samples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(mlp(), "classifier.onnx")
    names = {}
    exec("\n".join(re.findall(r"(?s)```python\n(.*?)```", PAGE.read_text())), names)
    assert names["hidden"].shape == (48, 19)
