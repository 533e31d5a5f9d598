"""`fit` and `evaluate` against single steps and ONNX Runtime."""

import csv
import io
import json
import sys
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from oracle import onnx_runtime
from trainers import Layers, assert_close, batch, mlp, state, trainer

import benday
from benday import ops


def rows(data, start, stop):
    return {name: x[start:stop] for name, x in data.items()}


def with_own_loss(outputs=("logits", "loss")):
    model = benday.Model(mlp())
    loss = ops.SoftmaxCrossEntropyLoss(model["logits"], model.input("labels", "i8", ["n"]))
    is_right = ops.Equal(ops.ArgMax(model["logits"], axis=1, keepdims=0), model["labels"])
    every = {"logits": model["logits"], "loss": loss, "accuracy": is_right.astype("f4").mean()}
    model.set_outputs({name: every[name] for name in outputs})
    return model


@pytest.fixture(scope="module")
def stepped():
    """19 rows as batches of 12 and 7."""
    data, session = batch(rows=19), trainer(mlp())
    losses = [session.step(rows(data, start, start + 12))["loss"] for start in (0, 12)]
    return data, dict(session.weights), (12 * losses[0] + 7 * losses[1]) / 19


@pytest.mark.parametrize(
    ("size", "options"), [("n", {"accumulation": 2, "replicas": 2}), (5, {}), (16, {})]
)
def test_a_batch_that_does_not_divide_gives_the_same_update(stepped, size, options):
    data, weights, loss = stepped
    session = trainer(mlp(rows=size), **options)
    (record,) = session.fit(data, batch_size=12, shuffle=False)
    assert_close(session.weights, weights)
    assert record == pytest.approx({"epoch": 1, "steps": 2, "lr": 0.1, "loss": loss})


def test_so_does_one_with_the_models_own_loss(stepped):
    data, weights, _ = stepped
    optimizer, options = benday.SGD(0.1, momentum=0.9), benday.Options(replicas=2)
    session = benday.TrainingSession(with_own_loss(), "loss", optimizer, options=options)
    session.fit(data, batch_size=12, shuffle=False)
    assert_close(session.weights, weights)
    assert session.evaluate(data) == pytest.approx({"loss": measured(weights, data)["loss"]})


def measured(weights, data):
    model = mlp()
    for tensor in model.graph.initializer:
        tensor.CopyFrom(onnx.numpy_helper.from_array(weights[tensor.name], tensor.name))
    counted = data["labels"] != -100
    logits, labels = onnx_runtime(model, {"x": data["x"]})[0][counted], data["labels"][counted]
    losses = np.log(np.exp(logits).sum(1)) - logits[np.arange(len(labels)), labels]
    return {"loss": losses.mean(), "accuracy": (logits.argmax(1) == labels).mean()}


@pytest.mark.parametrize("size", ["n", 5])
def test_evaluate_counts_each_label_once_and_changes_nothing(size):
    data, session = batch(rows=37), trainer(mlp(rows=size))
    data["labels"][3:9] = -100
    before = state(session)
    assert session.evaluate(data, batch_size=12) == pytest.approx(measured(session.weights, data))
    assert state(session) == before


def test_each_form_of_data_gives_the_same_bits(tmp_path):
    data = batch(rows=24)
    for name, x in data.items():
        np.save(tmp_path / f"{name}.npy", x)
    batches, results = [rows(data, 0, 12), rows(data, 12, 24)], []
    for form in data, tmp_path, batches, lambda epoch: iter(batches):
        session = trainer(mlp())
        results.append((session.fit(form, epochs=2, batch_size=12, shuffle=False), state(session)))
    assert all(result == results[0] for result in results)


def test_shuffling_takes_each_row_once_in_an_order_of_the_epoch_and_seed():
    def order(seed, epoch):
        data = {**batch(rows=29), "labels": np.arange(29)}
        batches = trainer(mlp(), seed=seed)._dataset(data, 12, shuffle=True).batches(epoch)
        return [label for part in batches for label in part["labels"]]

    assert sorted(order(0, 0)) == list(range(29))
    assert order(0, 1) != order(0, 0) == order(0, 0) != order(1, 0)


def test_history_plot_and_progress(tmp_path, capsys, monkeypatch):
    session, files = trainer(mlp()), {"history": tmp_path / "h.csv", "plot": tmp_path / "p.svg"}
    history = session.fit(batch(rows=24), epochs=3, batch_size=12, validation=batch(1), **files)
    assert history[-1]["validation_loss"] == session.evaluate(batch(1))["loss"]
    table = csv.DictReader(files["history"].read_text().splitlines())
    assert [{name: float(x) for name, x in row.items()} for row in table] == history
    lines = ElementTree.parse(files["plot"]).findall("{*}polyline")
    assert [len(line.get("points").split()) for line in lines] == [6, 3]
    out, err = capsys.readouterr()
    assert not out and "epoch 3/3" in err and "rows/s" in err and "\x1b" not in err

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(
        sys, "stderr", type("Terminal", (io.StringIO,), {"isatty": lambda _: True})()
    )
    history = session.fit(batch(rows=24), batch_size=12, history=tmp_path / "h.json")
    assert json.loads((tmp_path / "h.json").read_text()) == history
    assert "batch 2/2" in sys.stderr.getvalue()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"data": {**batch(), "labels": np.zeros(3, int)}}, "differ in their number of rows"),
        ({"data": batch(rows=0)}, "no rows"),
        ({"data": []}, "no batches"),
        ({"data": 7}, "data must be"),
        ({"data": iter([batch()]), "epochs": 2}, "iterator"),
        ({"validation": {"x": batch()["x"]}}, 'lacks the input "labels"'),
        ({"epochs": 0}, "epochs must be"),
        ({"batch_size": 2.5}, "batch_size must be"),
        ({"checkpoint": "missing/run.safetensors"}, "does not exist"),
        ({"history": "."}, "directory"),
        ({"plot": "loss.png"}, r"\.svg"),
    ],
)
def test_mistakes_are_found_before_the_first_step(arguments, message):
    session = trainer(mlp())
    before = state(session)
    with pytest.raises(benday.BendayError, match=message):
        session.fit(**{"data": batch(), **arguments})
    assert state(session) == before


def rooted():
    net = Layers()
    root = net.op("Sqrt", net.op("Mul", "x", net.constant(np.ones(7, "f4"), "gain")), output="root")
    net.nodes[-1].name = "the root"
    net.dense(root, 7, 5, "last", output="logits")
    return net.model(["n", 7])


def test_a_nan_is_reported_and_spares_the_checkpoint(tmp_path):
    good, path = {**batch(), "x": abs(batch()["x"])}, tmp_path / "run.safetensors"
    session = trainer(rooted())
    with pytest.raises(benday.InputError, match=r"loss is not finite.*batch 2 of epoch 1"):
        session.fit([good, batch()], checkpoint=path, checkpoint_every=1)
    kept, at_zero = path.read_bytes(), {**good, "x": 0 * good["x"]}
    with pytest.raises(benday.InputError, match='update of "gain" is not finite'):
        session.fit([good, good, at_zero], checkpoint=path, resume=True)
    assert path.read_bytes() == kept

    session.load_checkpoint(path)
    weights = dict(session.weights)
    faults = {'"the root"': batch(), '"x"': {**good, "x": good["x"] * np.nan}}
    faults[r'"the root" \(Sqrt gradient\)'] = at_zero
    for culprit, data in faults.items():
        with pytest.raises(benday.BendayError, match=culprit):
            session.fit(data, check_numerics=True)
        assert_close(session.weights, weights, 0)


def test_schedules():
    assert list(map(benday.ConstantSchedule(4, warmup=2), range(4))) == [2, 4, 4, 4]
    linear = benday.LinearSchedule(4, 5, warmup=2, final=1)
    assert list(map(linear, range(7))) == pytest.approx([2, 4, 4, 3, 2, 1, 1])
    assert list(map(benday.CosineSchedule(4, 3), range(5))) == pytest.approx([4, 3, 1, 0, 0])
    with pytest.raises(benday.InputError, match="warmup"):
        benday.CosineSchedule(1, 10, warmup=-1)


@pytest.mark.parametrize("outputs", [("loss",), ("accuracy", "logits", "loss")])
def test_saving_drops_the_models_own_loss_and_labels(tmp_path, outputs):
    benday.TrainingSession(with_own_loss(outputs), "loss").save(tmp_path / "m.onnx")
    saved, feed = onnx.load(tmp_path / "m.onnx"), {"x": batch()["x"]}
    assert [x.name for x in (*saved.graph.input, *saved.graph.output)] == ["x", "logits"]
    np.testing.assert_array_equal(onnx_runtime(saved, feed), onnx_runtime(mlp(), feed))


def test_saving_drops_a_spelled_out_loss_with_a_penalty(tmp_path):
    model = benday.Model(mlp())
    error = model["logits"] - model.input("target", "f4", ["n", 5])
    model.set_outputs({"loss": (error**2).mean() + (model["last.weight"] ** 2).sum()})
    session = benday.TrainingSession(model, "loss")
    for outputs, expected in (None, "logits"), (["hidden"], "hidden"):
        session.save(tmp_path / "m.onnx", outputs=outputs)
        saved = benday.Model(tmp_path / "m.onnx")
        assert [*saved.inputs, *saved.outputs] == ["x", expected]


@pytest.mark.parametrize(("size", "options"), [(12, {}), (16, {"replicas": 2})])
def test_the_copies_that_fill_a_batch_are_not_in_its_statistics(size, options):
    def normalised(rows):
        net = Layers()
        net.dense(net.batch_norm(net.dense("x", 7, 9, "first"), 9), 9, 5, "last", output="logits")
        return net.model([rows, 7])

    filled, exact = trainer(normalised(size), **options), trainer(normalised("n"))
    filled.fit(batch(rows=7)), exact.step(batch(rows=7))
    assert_close(filled.weights, exact.weights)


def test_a_model_s_own_loss_refuses_a_batch_that_would_have_to_be_filled():
    model = with_own_loss()
    model.set_input_shape("x", [4, 7]), model.set_input_shape("labels", [4])
    session = benday.TrainingSession(model, "loss")
    before = state(session)
    for call in session.fit, session.evaluate:
        with pytest.raises(benday.InputError, match="use a multiple of 4 rows"):
            call(batch(rows=39))
    assert state(session) == before


def test_arrays_as_people_save_them_give_the_same_bits(tmp_path, capsys):
    data, names = batch(), np.array([f"{i}.png" for i in range(12)], object)
    np.savez(tmp_path / "d.npz", x=data["x"], labels=data["labels"][:, None], names=names, k=[1])
    clean, untidy = (benday.TrainingSession(with_own_loss(), "loss") for _ in range(2))
    assert clean.fit(data) == untidy.fit(tmp_path / "d.npz")
    assert state(clean) == state(untidy) and 'ignoring "names", "k"' in capsys.readouterr().err
    with pytest.raises(benday.InputError, match=r'lacks the input "labels".*has "label"'):
        clean.fit({"x": data["x"], "label": data["labels"]})
