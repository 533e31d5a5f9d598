"""The samples in the docs on training and the command line run, and so does the demo."""

import re
import runpy
import subprocess
from pathlib import Path

import numpy as np
import pytest
from command_line import benday_command
from from_c import require
from repository import ROOT

import benday

pytestmark = pytest.mark.usefixtures("folder")


def samples(page, language):
    text = (ROOT / "docs" / page).read_text()
    return "\n".join(re.findall(rf"(?s)```{language}\n(.*?)```", text))


@pytest.mark.parametrize("page", ["fine-tuning.md", "distributed.md"])
def test_the_python_samples(page):
    if page == "distributed.md":
        pytest.importorskip("mpi4py")
    exec(samples(page, "python"), {})
    assert list(benday.Model("trained.onnx").inputs) == ["x"]


@pytest.mark.parametrize(
    "line", re.findall("benday (.*)", samples("cli.md", "sh").replace("\\\n", ""))
)
def test_the_commands(line):
    status, out, err = benday_command(line)
    assert status == 0 and out, err


def test_the_page_on_exporting():
    require("cc")
    for line in re.findall("benday (.*)", samples("export.md", "sh")):
        assert benday_command(line).status == 0
    exec(samples("export.md", "python"), {})
    Path("main.c").write_text(samples("export.md", "c"))
    subprocess.run("cc main.c build/digits.o -lm -pthread && ./a.out", shell=True, check=True)
    benday.TrainingSession("model.onnx", "cross-entropy").load_checkpoint("learned.safetensors")


def test_the_readme():
    x = np.random.default_rng(0).normal(size=(40, 7)).astype(np.float32)
    exec(samples("../README.md", "python"), {"x": x, "labels": x[:, :5].argmax(1)})
    assert list(benday.Model("trained.onnx").inputs) == ["x"]


def test_the_demo(capsys):
    runpy.run_path(str(ROOT / "examples" / "digits.py"), run_name="__main__")
    assert float(re.findall(r"([\d.]+)%", capsys.readouterr().out)[0]) >= 95


def test_the_regression_example(capsys):
    runpy.run_path(str(ROOT / "examples" / "regression.py"))
    error, guess = map(float, re.findall(r"\d+\.\d", capsys.readouterr().out))
    assert error < 0.75 * guess
