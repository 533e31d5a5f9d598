"""The `benday` command."""

import dataclasses
import subprocess
import sys

import numpy as np
import onnx
import pytest
from command_line import IN_A_PROCESS, benday_command
from oracle import onnx_runtime
from trainers import Layers, assert_close, batch, mlp, trainer

import benday
from benday.api.cli.common import StepFlags
from benday.api.cli.opt import BendayOpt

pytestmark = pytest.mark.usefixtures("folder")
TRAIN = "train model.onnx --data train.npz -o out.onnx"


def test_the_version_needs_no_compiler():
    command = [sys.executable, "-X", "importtime", *IN_A_PROCESS[1:], "--version"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert result.stdout == f"benday {benday.__version__}\n"
    assert "xdsl" not in result.stderr and "numpy" not in result.stderr


def test_every_option_that_a_command_can_use_is_a_flag():
    options, flags = ({x.name for x in dataclasses.fields(c)} for c in (benday.Options, StepFlags))
    assert options - flags == {"concurrency", "communicator"}


@pytest.mark.parametrize("source", ["--inputs inputs.npz", "--input x=x.npy"])
def test_run(source):
    np.save("x.npy", x := batch()["x"])
    assert benday_command(f"run model.onnx {source} -o y.npz") == (
        0,
        "logits: float32[12, 5]\n",
        "",
    )
    assert_close(np.load("y.npz"), {"logits": onnx_runtime(mlp(), {"x": x})[0]})


def test_run_on_random_inputs():
    assert "[12, 19]" in benday_command("run model.onnx --random --shape x=12x7 --fetch hidden").out
    status, out, err = benday_command("run model.onnx --random")
    assert status == 0 and "[1, 5]" in out and "[1, 7]" in err


@pytest.mark.parametrize("level", ["graph", "pipeline", "tile"])
@pytest.mark.parametrize("flags", ["", "--loss cross-entropy --accumulation 3 --stages 2"])
def test_the_ir_parses_back(folder, capsys, level, flags):
    status, out, err = benday_command(
        f"compile model.onnx --shape x=12x7 --emit-ir {level} {flags}"
    )
    assert (status, err) == (0, "") and f"{level}." in out
    (folder / "step.mlir").write_text(out)
    BendayOpt(args=["step.mlir"]).run()
    assert capsys.readouterr().out.strip() == out.strip()


def test_code_for_other_machines():
    line = "compile model.onnx --shape x=12x7 --emit-ir"
    assert "fmla" in benday_command(f"{line} asm --target neoverse-n1").out
    _, out, err = benday_command(f"{line} llvm --target avx512 --print-after-all")
    assert "<16 x float>" in out and "// IR after import" in err and "// IR after fuse" in err


def test_inspect_keeps_names_as_text():
    net = Layers()
    net.op("Mystery", net.dense("x", 7, 5, "[bold]\x1b[2J"), output="logits")
    onnx.save(net.model(["n", 7]), "odd.onnx")
    status, out, _ = benday_command("inspect odd.onnx")
    assert status == 0 and "float32[n, 7]" in out and "would be trained (40 values)" in out
    assert "[bold]\\x1b[2J.weight" in out and "Mystery" in out.split("Unsupported ops")[1]


def test_train_is_fit():
    np.save("x.npy", (data := batch(0, 29))["x"])
    np.save("y.npy", data["labels"])
    flags = "--optimizer sgd --lr 0.1 --momentum 0.9 --epochs 2 --batch-size 12 --seed 3"
    status, out, err = benday_command(
        f"train model.onnx --data x=x.npy --data y=y.npy --loss cross-entropy {flags} -o model.onnx"
    )
    session = trainer(mlp(), seed=3)
    history = session.fit(data, epochs=2, batch_size=12)
    assert (status, out) == (0, f"model.onnx: loss {history[-1]['loss']:.4g}\n") and "2/2" in err
    saved = onnx.load("model.onnx").graph.initializer
    assert_close({x.name: onnx.numpy_helper.to_array(x) for x in saved}, session.weights, 0)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run missing.onnx --random", "missing.onnx does not exist"),
        ("run model.onnx", "--random"),
        ("run model.onnx --inputs model.onnx", "not a whole .npz"),
        ("run model.onnx --input x=train.npz", "not a whole .npy"),
        ("run model.onnx --input x.npy", "NAME=FILE.npy"),
        ("run model.onnx --random --shape x=two", "1x128"),
        ("run model.onnx --random --shape x=2x9", "axis 1"),
        ("run model.onnx --random --shape x=99999999999999x7", "memory"),
        ("run model.onnx --random --threads 0", "threads"),
        ("compile model.onnx --emit-ir asm --target z80", "unknown target"),
        ("compile model.onnx --emit-ir graph --shape y=1", 'no input "y"'),
        ("compile model.onnx --emit-ir graph --lr 1", "--loss"),
        ("inspect train.npz", "train.npz"),
        (TRAIN, "--loss must be"),
        (f"{TRAIN} --loss mse", "needs"),
        (f"{TRAIN} --loss mse --shift 1", "--shift"),
        (f"{TRAIN} --loss bce --optimizer newton", "--optimizer"),
        (f"{TRAIN} --loss bce --momentum 1", "--momentum"),
        (f"{TRAIN} --loss bce --loss-scale big", "--loss-scale"),
        (f"{TRAIN} --loss bce --resume", "--checkpoint"),
        (f"{TRAIN} --loss bce --frozen nothing", "matches no weight"),
        (f"{TRAIN} --loss bce --frozen '*'", "nothing to train"),
        (f"{TRAIN} --loss bce --checkpoint model.onnx", "two purposes"),
        (f"{TRAIN} --loss bce -o missing/out.onnx", "does not exist"),
    ],
)
def test_a_mistake_gets_one_message(folder, line, message):
    status, out, err = benday_command(line)
    assert (status, out) == (1, "") and not (folder / "out.onnx").exists()
    assert err.startswith("error: ") and err.count("\n") == 1 and message in err
