"""Nothing is lost when a run stops, and a bad checkpoint changes nothing."""

import random
import signal
import subprocess
import time
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
import safetensors.numpy
from command_line import IN_A_PROCESS, benday_command
from trainers import Layers, batch, mlp, state, trainer

import benday
from benday.api import checkpoints

VERSION_1 = Path(__file__).with_name("version-1.safetensors")


def tiny(activation="Tanh", inputs=2, dtype="f4"):
    net = Layers(dtype=dtype)
    weight = net.constant(np.zeros((inputs, 3), dtype), "w")
    net.op("MatMul", net.op(activation, "x"), weight, output="logits")
    return net.model(["n", inputs])


def test_a_file_of_version_1_still_loads():
    session = trainer(tiny())
    session.load_checkpoint(VERSION_1)
    # One step of SGD from zero, on a row whose features are 1 and -1 and whose label is 0.
    gradient = np.outer([1, -1], [-2 / 3, 1 / 3, 1 / 3])
    np.testing.assert_allclose(session.weights["w"], -0.1 * gradient, 1e-6)
    np.testing.assert_allclose(session._engine.store["Accl___w"], gradient, 1e-6)
    (record,) = session.fit({"x": [[20.0, -20]], "labels": [0]}, resume=True)
    assert record == pytest.approx({"epoch": 1, "steps": 1, "lr": 0.1, "loss": np.log(3)})


@pytest.mark.parametrize(
    ("model", "optimizer", "message"),
    [
        (mlp(), None, "another model: it lacks"),
        (tiny(inputs=4), None, r"another model: .*float32\[2, 3\]"),
        (tiny("Relu"), None, "another model: .*nodes differ"),
        (tiny(), benday.AdamW(), "another optimizer: SGD, not AdamW"),
    ],
)
def test_a_checkpoint_of_something_else_is_refused(model, optimizer, message):
    session = trainer(model, optimizer)
    before = state(session)
    with pytest.raises(benday.ModelError, match=message):
        session.load_checkpoint(VERSION_1)
    assert state(session) == before


def test_damage_anywhere_is_refused(tmp_path):
    whole, path, session = VERSION_1.read_bytes(), tmp_path / "c", trainer(tiny())
    before, choice = state(session), random.Random(0)
    foreign = safetensors.numpy.save({"w": np.zeros((2, 3), "f4")})
    damaged = [b"", foreign, whole + b"\0", *(whole[:n] for n in (4, 100, len(whole) - 1))]
    for at in choice.sample(range(len(whole)), 60):
        damaged.append(whole[:at] + bytes([whole[at] ^ 1 << choice.randrange(8)]) + whole[at + 1 :])
    for contents in damaged:
        path.write_bytes(contents)
        with pytest.raises(benday.ModelError, match=str(path)):
            session.load_checkpoint(path)
    with pytest.raises(benday.ModelError, match="does not exist"):
        session.load_checkpoint(tmp_path / "missing")
    assert state(session) == before


def test_a_newer_version_is_named(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "VERSION", 2)
        trainer(tiny()).save_checkpoint(tmp_path / "c")
    with pytest.raises(benday.ModelError, match="version 2"):
        trainer(tiny()).load_checkpoint(tmp_path / "c")


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_master_weights_and_the_loss_scale_come_back(tmp_path, dtype):
    session = trainer(tiny(dtype=dtype), benday.Adam(), loss_scale="auto")
    feed, states = {"x": [[1.0, 2]], "labels": [1]}, []
    session.step(feed)
    session.save_checkpoint(tmp_path / "c")
    for _ in range(2):
        session.step(feed)
        states.append(state(session))
        session.load_checkpoint(tmp_path / "c")
    assert states[0] == states[1]


@pytest.mark.parametrize("is_committed", [False, True])
def test_ctrl_c_on_either_side_of_the_commit_point(tmp_path, monkeypatch, is_committed):
    make = lambda: trainer(mlp(stateful=True), benday.AdamW(benday.CosineSchedule(0.01, 6)))
    job = {"data": batch(rows=36), "epochs": 2, "batch_size": 12}
    (whole := make()).fit(**job)
    stopped, calls = make(), []

    def step(*arguments, original=stopped._step):
        calls.append(len(calls) == 4)
        result = original(*arguments) if is_committed or not calls[-1] else None
        if calls[-1]:
            signal.raise_signal(signal.SIGINT)
        return result

    monkeypatch.setattr(stopped, "_step", step)
    job |= {"checkpoint": tmp_path / "c", "resume": True}
    with pytest.raises(KeyboardInterrupt):
        stopped.fit(**job)
    with pytest.raises(benday.InputError, match="stopped within an epoch"):
        make().fit(**job | {"batch_size": 6})
    assert (resumed := make()).fit(**job)[-1]["steps"] == 6
    assert state(resumed) == state(whole)


def test_bad_validation_data_does_not_cost_the_epoch(tmp_path):
    first, second = trainer(mlp()), trainer(mlp())
    with pytest.raises(benday.InputError, match="a label is outside"):
        first.fit(batch(), validation=batch() | {"labels": [9] * 12}, checkpoint=tmp_path / "c")
    (record,) = second.fit(batch(), validation=batch(), checkpoint=tmp_path / "c", resume=True)
    assert record["validation_loss"] == first.evaluate(batch())["loss"]


def test_a_run_killed_at_random_moments_ends_with_the_same_bits(folder):
    onnx.save(mlp(stateful=True), "model.onnx")
    line = "train model.onnx --data train.npz --loss cross-entropy --epochs 100 --batch-size 8"
    line += " --schedule cosine --warmup 5 --threads 1 --no-progress"
    assert benday_command(f"{line} -o whole.onnx --history whole.csv").status == 0
    line += " -o resumed.onnx --history resumed.csv --checkpoint c --checkpoint-every 1 --resume"
    version = lambda: Path("c").exists() and Path("c").stat().st_mtime_ns
    choice = random.Random(0)
    for _ in range(3):
        before, process = version(), subprocess.Popen([*IN_A_PROCESS, *line.split()])
        while version() == before and process.poll() is None:
            time.sleep(0.002)
        time.sleep(choice.uniform(0, 0.03))
        process.kill()
        assert process.wait() == -signal.SIGKILL
    assert benday_command(line).status == 0
    for suffix in "onnx", "csv":
        assert Path(f"resumed.{suffix}").read_bytes() == Path(f"whole.{suffix}").read_bytes()
