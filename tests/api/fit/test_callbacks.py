"""Callbacks, runs that are counted in steps, and unfreezing."""

import signal
import subprocess
import sys

import numpy as np
import pytest
from repository import ROOT
from trainers import batch, mlp, trainer

import benday

DATA = batch(0, 29)


def test_a_function_is_told_each_step_s_loss_rate_and_norm():
    make = lambda: trainer(mlp(), benday.SGD(benday.LinearSchedule(0.4), max_grad_norm=0.1))
    logs, norm = [], np.sqrt(sum((g**2).sum() for g in make().gradients(DATA).values()))
    history = make().fit(DATA, epochs=4, callbacks=[logs.append])
    assert [x["lr"] for x in logs] == pytest.approx([0.4, 0.3, 0.2, 0.1])
    assert [x["loss"] for x in logs] == pytest.approx([x["loss"] for x in history])
    assert logs[0]["grad_norm"] == pytest.approx(norm, 1e-5) and norm > 0.1


def test_the_hooks_come_in_order_and_can_end_the_run():
    class Hooks(list):
        def on_epoch_begin(self, epoch, logs):
            self.append(f"begin {epoch}")

        def on_train_batch_end(self, batch, logs):
            self.append(batch)
            return np.int64(logs["step"]) == 3

        def on_epoch_end(self, epoch, logs):
            self.append(f"end {logs['steps']}")

    history = trainer(mlp()).fit(DATA, epochs=9, batch_size=15, callbacks=[hooks := Hooks()])
    assert hooks == ["begin 0", 0, 1, "end 2", "begin 1", 0]
    assert [x["steps"] for x in history] == [2, 3]
    with pytest.raises(benday.InputError, match="callbacks has 3, which is no function"):
        trainer(mlp()).fit(DATA, callbacks=[3])


def test_a_run_that_is_cut_short_can_be_extended(tmp_path):
    job = {"batch_size": 8, "validation": batch(1), "checkpoint": tmp_path / "run", "resume": True}
    first = trainer(mlp()).fit(DATA, steps=6, **job)
    assert [x["steps"] for x in first] == [4, 6]
    assert trainer(mlp()).fit(DATA, steps=6, **job) == first
    whole = trainer(mlp()).fit(DATA, steps=11, **job | {"checkpoint": None})
    assert trainer(mlp()).fit(DATA, steps=11, **job) == whole


def test_a_schedule_spans_each_run():
    session, rates = trainer(mlp(), benday.SGD(benday.CosineSchedule(0.1, warmup=0.25))), []
    endless = iter(lambda: DATA, None)
    for _ in range(2):
        session.fit(endless, steps=8, callbacks=[lambda logs: rates.append(logs["lr"])])
    assert rates == list(map(benday.CosineSchedule(0.1, 8, warmup=2), range(8))) * 2
    for call in lambda: session.step(DATA), lambda: session.fit(lambda _: [DATA]):
        with pytest.raises(benday.InputError, match="give steps= to the schedule"):
            call()


def test_an_unfrozen_weight_starts_its_own_count_of_updates():
    """Adam's first update moves each element by the rate, whatever its gradient."""
    session = trainer(mlp(), benday.Adam(0.01, eps=0))
    session.trainable = ["last.*"]
    session.fit(DATA, epochs=5)
    before = session.weights["first.weight"]
    np.testing.assert_array_equal(before, trainer(mlp()).weights["first.weight"])
    session.trainable += ["first.weight"]
    session.step(DATA)
    np.testing.assert_allclose(abs(session.weights["first.weight"] - before), 0.01, 1e-3)
    with pytest.raises(benday.InputError, match="matches no weight"):
        session.trainable = ["nothing"]
    assert session.trainable == ["first.weight", "last.weight", "last.bias"]


def test_a_resumed_run_trains_what_a_callback_unfroze_earlier(tmp_path):
    def run(epochs, **job):
        (session := trainer(mlp())).trainable = ["last.*"]
        unfreeze = lambda logs: logs["step"] == 1 and setattr(session, "trainable", True)
        return session.fit(DATA, epochs=epochs, callbacks=[unfreeze], resume=True, **job)

    run(2, checkpoint=tmp_path / "run")
    assert run(4, checkpoint=tmp_path / "run") == run(4)


def test_a_session_goes_on_from_its_last_epoch_and_not_from_its_best():
    job = {"validation": DATA, "keep_best": True, "greater_is_better": True, "resume": True}
    (session := trainer(mlp())).fit(DATA, epochs=3, **job)
    assert session.fit(DATA, epochs=5, **job) == trainer(mlp()).fit(DATA, epochs=5, **job)


def test_a_frozen_batch_norm_works_as_in_inference():
    session = trainer(mlp(stateful=True))
    session.trainable = ["first.*"]
    (expected,) = session.run(["normalised"], {"x": DATA["x"]})
    found = session.step(DATA, fetch=["normalised"])["normalised"]
    np.testing.assert_allclose(found, expected, 1e-6)
    assert not session.weights["mean"].any()
    session.trainable = None
    session.step(DATA)
    assert session.weights["mean"].all()


JOB = """
import os, signal, sys
import benday
from trainers import batch, mlp, trainer

class Hooks:
    def on_epoch_begin(self, epoch, logs):
        session.trainable = None if epoch >= 2 else ["last.*"]

    def on_train_batch_end(self, batch, logs):
        if logs["step"] == int(sys.argv[2]):
            os.kill(os.getpid(), signal.SIGKILL)

def scripted(labels, predictions):
    return [1, 3, 2, 2, 2, 9][len(session._checkpoints.history.epochs)]

session = trainer(mlp(stateful=True), benday.AdamW(benday.CosineSchedule(0.03, warmup=0.1)))
print(session.fit(
    batch(0, 40), batch_size=8, epochs=6, validation=0.2, metrics=[scripted], keep_best="scripted",
    patience=3, callbacks=[Hooks()], checkpoint=sys.argv[1], checkpoint_every=1, resume=True,
))
session.save_weights(sys.argv[1] + ".best")
"""


def test_the_best_epoch_patience_and_the_schedule_survive_kills(tmp_path):
    def run(name, last_step):
        command = [sys.executable, "-c", JOB, tmp_path / name, str(last_step)]
        return subprocess.run(command, cwd=ROOT / "tests" / "helpers", capture_output=True)

    whole = run("whole", 0)
    assert whole.stdout.count(b"'epoch'") == 5, whole.stderr
    assert [run("killed", step).returncode for step in (7, 15)] == [-signal.SIGKILL] * 2
    assert run("killed", 0).stdout == whole.stdout
    for suffix in "", ".best":
        ours, theirs = (tmp_path / f"{name}{suffix}" for name in ("killed", "whole"))
        assert ours.read_bytes() == theirs.read_bytes()
    (best := trainer(mlp(stateful=True))).load_weights(tmp_path / "whole.best")
    untrained = trainer(mlp(stateful=True)).weights
    changed = {name for name, x in best.weights.items() if (x != untrained[name]).any()}
    assert changed == {"last.weight", "last.bias"}
