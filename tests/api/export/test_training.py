"""Exported steps, called from C, against a session's."""

import os
from pathlib import Path

import numpy as np
import pytest
from command_line import benday_command
from from_c import Failed, Linked, require
from one_node import sample
from onnx.helper import make_node
from oracle import make_model, onnx_runtime
from trainers import Layers, assert_close, batch, mlp, trainer, watching

import benday
from benday.codegen.host.program import KERNELS
from benday.codegen.targets import host_target
from benday.passes.graph import winograd_cost

pytestmark = pytest.mark.usefixtures("folder")
FEEDS = [batch(seed, rows) for seed, rows in enumerate([12, 36, 6, 18, 12, 24])]


def losses(exported, feeds, lr):
    return [exported.step([len(feed["labels"])], feed.values(), lr) for feed in feeds]


def own_losses(session, feeds):
    return pytest.approx([float(session.step(feed)["loss"]) for feed in feeds], 2e-6)


def adamw():
    overrides = {"last.*": {"lr": 0.03, "weight_decay": 0.5}}
    return trainer(mlp(stateful=True), benday.AdamW(0.01, overrides=overrides))


@pytest.fixture(scope="module")
def linked(tmp_path_factory):
    return Linked(adamw(), tmp_path_factory.mktemp("step"))


def test_a_checkpoint_resumes_in_c_and_in_python(linked):
    session = adamw()
    with linked.started() as exported:
        assert losses(exported, FEEDS[:3], 0.01) == own_losses(session, FEEDS[:3])
        exported.save("half")
        (expected,) = session.run(None, {"x": FEEDS[0]["x"]})
        np.testing.assert_allclose(exported.run([12], [FEEDS[0]["x"]])[0], expected, atol=1e-5)
        later = losses(exported, FEEDS[3:], 0.01)
        assert later == own_losses(session, FEEDS[3:])
        assert losses(exported.create("half"), FEEDS[3:], 0.01) == later
        (resumed := adamw()).load_checkpoint("half")
        resumed.export("again")
        assert later == own_losses(resumed, FEEDS[3:])
        assert losses(exported.create("again.weights"), FEEDS[3:], 0.01) == later


def test_a_stored_checkpoint_from_c_opens():
    (session := adamw()).load_checkpoint(Path(__file__).with_name("version-3-from-c.safetensors"))
    own_losses(reference := adamw(), FEEDS[:3])
    assert own_losses(session, FEEDS[3:]).expected == own_losses(reference, FEEDS[3:])


def test_a_failed_step_changes_nothing(linked):
    feed = FEEDS[0]
    steps = {
        "label is outside": (feed | {"labels": feed["labels"] + 5}, 0.01),
        "not finite": (feed | {"x": feed["x"] * np.nan}, 0.01),
        "learning rate": (feed, np.nan),
        "last.*its update is not finite": (feed, 3e38),
    }
    with linked.started() as exported:
        losses(exported, FEEDS[:2], 0.01)
        before = exported.save("before")
        for message, (data, lr) in steps.items():
            with pytest.raises(Failed, match=message):
                losses(exported, [data], lr)
            assert exported.save("after") == before


def test_saving_is_all_or_nothing(linked):
    Path("kept").write_text("old")
    Path("kept").chmod(0o600)
    Path("kept.benday-unfinished").write_text("of a writer that was killed")
    os.mkfifo("pipe")
    full = ["sh", "-c", 'trap "" XFSZ; ulimit -f 9; exec "$0"']
    with linked.started(launcher=full) as exported:
        for path in "kept", "missing/file", ".", "", "pipe", "long" * 2000:
            with pytest.raises(Failed, match="could not be written"):
                exported.save(path)
    assert Path("kept").read_text() == "old" and not [*Path().glob("*unfinished")]
    with linked.started() as exported:
        assert exported.save("kept") == linked.weights.read_bytes()
    assert Path("kept").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("optimizer", "settings", "options"),
    [
        (benday.SGD(0.1, momentum=0.9, dampening=0.5, max_grad_norm=0.2), {}, {"accumulation": 3}),
        (benday.Adagrad(0.1, lr_decay=0.1), {"rows": 3}, {"replicas": 2}),
        (benday.LAMB(0.1), {"dtype": "f8"}, {"accumulation": 3, "stages": 2}),
        (benday.AdamW(0.1), {}, {"precision": "float16"}),
    ],
)
def test_other_steps(optimizer, settings, options):
    session = trainer(mlp(**settings), optimizer, **options)
    feeds = [batch(seed, 6, settings.get("dtype", "f4")) for seed in range(4)]
    with Linked(session, "out").started() as exported:
        assert losses(exported, feeds, 0.1) == own_losses(session, feeds)
        if "accumulation" in options:
            with pytest.raises(Failed, match="does not divide into micro-batches"):
                losses(exported, [batch(0, 7)], 0.1)


def test_a_squeezed_prediction_takes_a_batch_of_one():
    net = Layers()
    net.op("Squeeze", net.dense("x", 7, 1, "last"), output="logits")
    session = benday.TrainingSession(net.model(["n", 7]), "mse")
    feeds = [{"x": sample(n, 7), "labels": sample(n)} for n in (3, 1, 2)]
    with Linked(session, "out").started() as exported:
        assert losses(exported, feeds, 1e-3) == own_losses(session, feeds)


def test_soft_labels():
    feeds = [batch() | {"labels": np.float32(np.random.default_rng(0).dirichlet([1] * 5, 12))}] * 2
    with Linked(
        session := trainer(mlp()), "out", shapes={"labels": (None, 5)}
    ).started() as exported:
        assert losses(exported, feeds, 0.1) == own_losses(session, feeds)


def test_adapters_on_a_quantised_matrix():
    nodes = [
        make_node("DequantizeLinear", ["in.weight_quantized", "scale"], ["w"]),
        make_node("MatMul", ["x", "w"], ["a"]),
        make_node("MatMul", ["a", "head.weight"], ["y"]),
    ]
    weights = {"in.weight_quantized": sample(64, 48, dtype="int8", low=-127, high=127)}
    weights |= {"scale": np.float32(0.003), "head.weight": sample(48, 5) / 9}
    model = make_model(nodes, {"x": ("f4", ["n", 64])}, ["y"], weights)
    loss = benday.MeanSquaredError("y", sample_weight="share")
    make = lambda: benday.TrainingSession(model, loss, lora=benday.LoRA(r=3))
    feeds = [{"x": sample(9, 64), "share": sample(9) ** 2, "labels": sample(9, 5)}] * 3
    with Linked(session := make(), "out").started() as exported:
        assert losses(exported, feeds, 1e-3) == own_losses(session, feeds)
        exported.save("trained")
    (resumed := make()).load_checkpoint("trained")
    assert_close(resumed.weights, session.weights)


def test_the_command_goes_on_from_a_checkpoint():
    job = "model.onnx --loss cross-entropy"
    assert benday_command(f"train {job} --data train.npz --checkpoint run -o new.onnx").status == 0
    assert benday_command(f"export {job} --checkpoint run -o later").status == 0
    first, second = (trainer(mlp(), benday.AdamW()) for _ in range(2))
    first.load_checkpoint("run")
    second.load_checkpoint("later.weights")
    assert first.step(batch()) == second.step(batch())
    assert_close(first.weights, second.weights, 0)


def test_nothing_leaks_and_no_byte_is_out_of_bounds():
    require("valgrind")
    linked = Linked(adamw(), "out", "baseline" if host_target().is_x86 else "neon")
    checked = ["valgrind", "-q", "--error-exitcode=9", "--leak-check=full", "--show-leak-kinds=all"]
    with linked.started(2, [*checked, "--errors-for-leak-kinds=all"]) as exported:
        assert np.isfinite(losses(exported, FEEDS, 0.01)).all()
        Path("cut").write_bytes(exported.save("whole")[:-4] + b"oops")
        with pytest.raises(Failed, match="damaged"):
            exported.create("cut")
        assert np.isfinite(exported.create("whole").run([12], [FEEDS[0]["x"]])).all()


def every_kernel():
    net = Layers()
    x = net.op("Conv", "x", net.weight(19, 3, 2, 2, scale=0.3))
    for _ in range(2):
        x = net.op("Tanh", net.op("Conv", x, net.weight(19, 19, 3, 3, scale=0.1), pads=[1] * 4))
    x = net.op("Transpose", net.op("Reshape", x, net.constant([0, 19, 120])), perm=[0, 2, 1])
    q, k, v = (net.dense(x, 19, 16, name) for name in "qkv")
    scores = net.op("MatMul", q, net.op("Transpose", k, perm=[0, 2, 1]))
    x = net.op("ReduceMean", net.op("MatMul", net.op("Softmax", scores), v), axes=[1], keepdims=0)
    net.nodes.append(make_node("TopK", [x, net.constant([11])], ["largest", "where"]))
    net.dense("largest", 11, 5, "last", output="logits")
    return net.model(["n", 3, 13, 11])


@pytest.mark.parametrize("target", ["neon", None])
def test_every_kernel_runs_and_trains(target, monkeypatch):
    monkeypatch.setattr(winograd_cost, "FEWEST_PRODUCTS", 0)
    feeds = [{"x": sample(n, 3, 13, 11), "labels": batch(n, n)["labels"]} for n in (3, 1, 5)]
    session = trainer(model := every_kernel(), benday.SGD(0.3), threads=2)
    with watching("synchronise", lambda module: {type(op) for op in module.walk()}) as seen:
        linked = Linked(session, "out", target)
    assert set().union(*seen) >= KERNELS.keys()
    with linked.started(2) as exported:
        for x in feeds[0]["x"], feeds[2]["x"]:
            (expected,) = onnx_runtime(model, {"x": x})
            np.testing.assert_allclose(exported.run([len(x)], [x])[0], expected, atol=1e-5)
        assert losses(exported, feeds, 0.3) == own_losses(session, feeds)
        # The filters that inference has transformed are stale now.
        (expected,) = session.run(None, {"x": x})
        np.testing.assert_allclose(exported.run([len(x)], [x])[0], expected, atol=1e-5)
        exported.save("trained")
    (resumed := trainer(model, benday.SGD(0.3))).load_checkpoint("trained")
    assert_close(resumed.weights, session.weights)
