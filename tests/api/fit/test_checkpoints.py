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
from benday.api.fit import checkpoint_format as checkpoints

VERSION_1 = Path(__file__).with_name("version-1.safetensors")
EXPORTED_RESULT = VERSION_1.with_name("version-1-exported.npy")


def tiny(activation="Tanh", inputs=2, dtype="f4"):
    net = Layers(dtype=dtype)
    weight = net.constant(np.zeros((inputs, 3), dtype), "w")
    net.op("MatMul", net.op(activation, "x"), weight, output="logits")
    return net.model(["n", inputs])


def as_exported():
    net = Layers()
    table = net.weight(5, 7, name="table")
    waves = np.sin(np.arange(12)[:, None] / 3 ** np.arange(7), dtype="f4")
    x = net.op("Add", net.op("Gather", table, "tokens"), net.constant(waves, "positions"))
    ones, zeros = net.constant(np.ones(7, "f4"), "ones"), net.constant(np.zeros(7, "f4"), "zeros")
    x = net.op("BatchNormalization", net.op("Add", x, "x"), ones, zeros, zeros, ones)
    net.op("MatMul", x, net.constant(net.weights[table].T.copy(), "head"), output="logits")
    return net.model([12, 7], tokens=("i8", [12]))


@pytest.mark.parametrize("version", range(1, checkpoints.VERSION + 1))
def test_a_file_of_each_version_loads(version):
    session = trainer(tiny())
    session.load_checkpoint(VERSION_1.with_name(f"version-{version}.safetensors"))
    # One step of SGD from zero, on a row whose features are 1 and -1 and whose label is 0.
    gradient = np.outer([1, -1], [-2 / 3, 1 / 3, 1 / 3])
    np.testing.assert_allclose(session.weights["w"], -0.1 * gradient, 1e-6)
    np.testing.assert_allclose(session._runner.engine.store["Accl___w"], gradient, 1e-6)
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
        patch.setattr(checkpoints, "VERSION", 4)
        trainer(tiny()).save_checkpoint(tmp_path / "c")
    with pytest.raises(benday.ModelError, match="version 4"):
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

    def step(*arguments, original=stopped._trainer.step, **checks):
        calls.append(len(calls) == 4)
        result = original(*arguments, **checks) if is_committed or not calls[-1] else None
        if calls[-1]:
            signal.raise_signal(signal.SIGINT)
        return result

    monkeypatch.setattr(stopped._trainer, "step", step)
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


@pytest.mark.parametrize("is_resumed", [False, True])
def test_version_1_opens_whole_though_other_weights_are_trained_now(is_resumed):
    """Its run trained a merged statistic, a table of positions and both copies of a tied matrix."""
    session = trainer(as_exported(), benday.Adam(0.1))
    path, expected = VERSION_1.with_stem("version-1-exported"), np.load(EXPORTED_RESULT)
    feed = batch() | {"tokens": np.arange(12) % 5}
    assert "head" not in session.trainable and "positions" not in session.trainable
    if is_resumed:
        assert session.fit(feed, epochs=2, checkpoint=path, resume=True)[-1]["steps"] == 2
    else:
        session.load_checkpoint(path)
    feed.pop("labels")
    np.testing.assert_allclose(session.run(None, feed)[0], expected, atol=1e-5)
    store, stored = session._runner.engine.store, safetensors.numpy.load_file(path)
    assert all(np.array_equal(store[x], stored[x]) for x in stored if x != "History___")
    # The copies have parted, and making them one again would change the model.
    session.step(batch() | feed)
    assert abs(session.weights["head"] - stored["head"]).max() < 0.11
    assert "head" in session.trainable


def test_a_run_that_is_not_resumed_keeps_the_earlier_one(tmp_path, capsys):
    path, kept = tmp_path / "run.safetensors", []
    for epochs in 3, 2, 1:
        (session := trainer(mlp())).fit(batch(), epochs=epochs, checkpoint=path, progress=False)
        kept.append(path.read_bytes())
    assert "is now" in capsys.readouterr().err
    session.fit(batch(), checkpoint=path)  # This one goes on from what it replaces.
    files = sorted(tmp_path.iterdir())
    assert [x.name for x in files] == ["run.1.safetensors", "run.2.safetensors", path.name]
    assert [x.read_bytes() for x in files[:2]] == kept[:2]


def test_the_history_of_an_earlier_run_stays_with_its_checkpoint(tmp_path):
    files = {"checkpoint": tmp_path / "run.safetensors", "history": tmp_path / "run.csv"}
    for epochs in 3, 1:
        trainer(mlp()).fit(batch(), epochs=epochs, progress=False, **files)
    lines = [len((tmp_path / name).read_text().split()) for name in ("run.1.csv", "run.csv")]
    assert lines == [4, 2]


def test_a_second_fit_that_diverges_leaves_the_checkpoint_of_the_first(tmp_path):
    session, path = trainer(mlp()), tmp_path / "c"
    session.fit(batch(), checkpoint=path, progress=False)
    good, bad = path.read_bytes(), batch() | {"x": batch()["x"] * np.nan}
    with pytest.raises(benday.InputError, match="not finite"):
        session.fit([batch(), bad], checkpoint=path, progress=False)
    assert path.read_bytes() == good


def test_resuming_a_finished_run_says_so(tmp_path, capsys):
    job = {"epochs": 2, "checkpoint": tmp_path / "c", "resume": True, "progress": False}
    history = trainer(mlp()).fit(batch(), **job)
    assert not capsys.readouterr().err
    assert trainer(mlp()).fit(batch(), **job) == history
    assert "nothing was left to do" in capsys.readouterr().err


def test_resuming_refuses_frozen_weights_that_were_replaced(tmp_path):
    def session(*frozen):
        loss = benday.CrossEntropy("logits")
        return benday.TrainingSession(mlp(), loss, benday.SGD(0.1), frozen=frozen)

    job = {"data": batch(), "checkpoint": tmp_path / "c", "resume": True}
    (first := session("first.*")).fit(**job)
    (later := session("first.*", "second.*")).fit(**job, epochs=2)
    np.testing.assert_array_equal(later.weights["second.bias"], first.weights["second.bias"])
    (other := session("first.*")).weights["first.bias"] = np.ones(19)
    with pytest.raises(benday.ModelError, match=r'other values for the frozen "first\.bias"'):
        other.fit(**job, epochs=3)
    assert (other.weights["first.bias"] == 1).all()
    other.load_checkpoint(job["checkpoint"])
    assert len(other.fit(**job, epochs=3)) == 3


@pytest.mark.parametrize(
    ("stop", "raised"),
    [
        (lambda: signal.raise_signal(signal.SIGTERM), SystemExit),
        (lambda: signal.raise_signal(signal.SIGHUP), SystemExit),
        (lambda: open("no such shard"), FileNotFoundError),  # noqa: SIM115
    ],
)
def test_whatever_stops_a_run_it_is_resumed_with_the_same_bits(stop, raised, tmp_path, request):
    def batches(epoch):
        for seed in range(3):
            if stops and (epoch, seed) == (1, 2):
                stop()
            yield batch(seed)

    hang_up = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # nohup ignores it.
    request.addfinalizer(lambda: signal.signal(signal.SIGHUP, hang_up))
    job, stops = {"epochs": 2, "checkpoint": tmp_path / "c", "resume": True}, True
    with pytest.raises(raised):
        trainer(mlp(stateful=True)).fit(batches, **job)
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    assert checkpoints.read_checkpoint(job["checkpoint"]).history.steps == 5
    stops, whole, resumed = False, trainer(mlp(stateful=True)), trainer(mlp(stateful=True))
    assert whole.fit(batches, epochs=2) == resumed.fit(batches, **job)
    assert state(resumed) == state(whole)


def test_brief_epochs_of_a_long_run_do_not_each_write_its_history(tmp_path, monkeypatch):
    session, written = trainer(tiny()), []
    monkeypatch.setattr(
        session._checkpoints, "save", lambda _: written.append(session._checkpoints.history.steps)
    )
    feed = {"x": [[1.0, 2]], "labels": [1]}
    session.fit(feed, epochs=2000, checkpoint=tmp_path / "c", progress=False)
    assert written[:100] == list(range(1, 101)) and written[-1] == 2000
    assert len(written) < 400 and max(np.diff(written)) <= 20
