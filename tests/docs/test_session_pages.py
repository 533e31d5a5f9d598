"""The code samples of the pages on sessions and profiling run."""

import re

import onnx
import pytest
from repository import ROOT
from session_models import classifier

DOCS = ROOT / "docs"


@pytest.mark.parametrize(
    ("page", "printed"), [("api.md", "expects float32[batch, 37]"), ("profiling.md", "of peak")]
)
def test_the_samples_run(page, printed, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    onnx.save(classifier(), "model.onnx")
    exec("\n".join(re.findall(r"(?s)```python\n(.*?)```", (DOCS / page).read_text())), {})
    assert printed in capsys.readouterr().out
