"""Metrics, the best epoch, `predict`, and the forms of data that they take."""

import numpy as np
import pytest
from sklearn import metrics
from trainers import batch, mlp

import benday

DATA, HELD_OUT = batch(0, 43), batch(1, 29)


def session(model=None):
    return benday.TrainingSession(model or mlp(), "cross-entropy", benday.Adam(0.03))


@pytest.mark.parametrize("rows", ["n", 4])
def test_metrics_are_those_of_the_predictions(rows):
    (trainer := session(mlp(rows=rows))).fit(DATA, progress=False)
    wanted = ["f1", "perplexity", metrics.matthews_corrcoef]
    found = trainer.evaluate(HELD_OUT, batch_size=12, metrics=wanted)
    logits, labels = trainer.predict(HELD_OUT["x"], batch_size=12), HELD_OUT["labels"]
    loss = np.mean(np.log(np.exp(logits).sum(1)) - logits[np.arange(29), labels])
    expected = {
        "loss": loss,
        "accuracy": metrics.accuracy_score(labels, logits.argmax(1)),
        "f1": metrics.f1_score(labels, logits.argmax(1), average="macro"),
        "perplexity": np.exp(loss),
        "matthews_corrcoef": metrics.matthews_corrcoef(labels, logits.argmax(1)),
    }
    assert found == pytest.approx(expected, 1e-5)


def test_a_regression_has_its_own_metrics():
    trainer, data = benday.TrainingSession(mlp(), "mse"), (DATA["x"], DATA["x"][:, :5])
    error = abs(trainer.predict(data) - data[1]).mean()
    assert trainer.evaluate(data, metrics=["mae"])["mae"] == pytest.approx(error)
    with pytest.raises(benday.InputError, match='this loss offers "loss", "mae"'):
        trainer.evaluate(data, metrics=["f1"])


def test_the_best_epoch_is_kept_and_a_stopped_run_ends_alike(tmp_path):
    """The labels are noise, so the held-out loss soon rises."""
    job = {"validation": HELD_OUT, "epochs": 30, "keep_best": True, "patience": 3}
    batches = lambda _: [DATA] * 2
    history = (whole := session()).fit(batches, **job)
    losses = [epoch["validation_loss"] for epoch in history]
    assert len(history) == np.argmin(losses) + 4 < 30
    assert whole.evaluate(HELD_OUT)["loss"] == min(losses)

    def failing(epoch):
        yield DATA
        assert epoch + 2 < len(history), "the loader fails"
        yield DATA

    job |= {"checkpoint": tmp_path / "run", "resume": True}
    with pytest.raises(AssertionError, match="the loader fails"):
        session().fit(failing, **job)
    for _ in range(2):
        resumed = session()
        assert resumed.fit(batches, **job) == history
        np.testing.assert_equal(dict(resumed.weights), dict(whole.weights))


def test_a_share_for_validation_is_never_trained_on():
    model = benday.Model()
    table = model.weight("table", np.zeros((20, 2)))
    model.set_outputs({"logits": table[model.input("row", "i8", ["n"])]})
    trainer, data = session(model), (np.arange(20), np.ones(20, int))
    *_, last = trainer.fit(data, validation=0.25, epochs=2, batch_size=4)
    assert (trainer.weights["table"][:, 1] == 0).sum() == 5
    assert (last["steps"], last["validation_loss"]) == (8, pytest.approx(np.log(2)))
    with pytest.raises(benday.InputError, match=r"validation=1\.5 must leave"):
        trainer.fit(data, validation=1.5)


class Frame:
    """As much of a DataFrame as is needed: its cells are objects, and it is no mapping."""

    def __init__(self, **cells):
        self.columns, self.cells = list(cells), cells

    def __getitem__(self, name):
        return np.fromiter(self.cells[name], object)


@pytest.mark.parametrize(
    "form",
    [
        (DATA["x"], DATA["labels"]),
        [(DATA["x"][rows], DATA["labels"][rows]) for rows in (slice(32), slice(32, None))],
        Frame(note=["text"] * 43, labels=DATA["labels"], x=DATA["x"].tolist()),
    ],
)
def test_other_forms_of_the_same_rows(form):
    assert session().fit(form, shuffle=False) == session().fit(DATA, shuffle=False)


def test_ragged_labels_ignore_their_padding():
    model = benday.Model()
    table = model.weight("table", np.random.default_rng(0).normal(size=(9, 3)))
    model.set_outputs({"logits": table[model.input("tokens", "i8", ["n", "length"])]})
    tokens, labels = [[1, 2], [3, 4, 5, 6], [7]], [[0, 1], [2, 2, 1, 0], [1]]
    flat = {"tokens": [np.concatenate(tokens)], "labels": [np.concatenate(labels)]}
    found = (trainer := session(model)).evaluate({"tokens": tokens, "labels": labels}, batch_size=2)
    assert found == pytest.approx(trainer.evaluate(flat))
    assert [len(row) for row in trainer.predict({"tokens": tokens}, batch_size=2)] == [4, 4, 1]
