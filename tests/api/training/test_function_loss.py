"""Losses of one's own and soft labels, against float64 formulas."""

import numpy as np
import pytest
from trainers import Layers, assert_close, batch, mlp

import benday
from benday import functions as f
from benday import ops

DATA = batch(0, 29)


def log_softmax(x):
    return x - np.log(np.exp(x.astype("f8")).sum(1, keepdims=True))


def focal(logits, labels):
    own = (ops.LogSoftmax(logits, axis=-1) * (labels[:, None] == f.iota(5))).sum(axis=1)
    return -((1 - f.exp(own)) ** 2) * own


def session(loss, model=None, **options):
    options = benday.Options(**options)
    return benday.TrainingSession(model or mlp(), loss, benday.SGD(1.0), options=options)


@pytest.mark.parametrize("options", [{"accumulation": 4}, {"replicas": 3}])
def test_a_function_is_exact_however_the_batch_is_cut(options):
    whole, cut = session(focal), session(focal, **options)
    logits = whole.predict(DATA)
    own = log_softmax(logits)[np.arange(29), DATA["labels"]]
    expected = np.mean(-((1 - np.exp(own)) ** 2) * own)
    accuracy = np.mean(logits.argmax(1) == DATA["labels"])
    found = cut.evaluate(DATA, metrics=["accuracy"])
    assert found == pytest.approx({"loss": expected, "accuracy": accuracy}, 1e-5)
    for each in whole, cut:
        assert each.fit(DATA)[0]["loss"] == pytest.approx(expected, 1e-5)
    assert_close(cut.weights, whole.weights)


def test_integer_labels_in_a_vector_meet_a_column_of_floats():
    net = Layers()
    net.dense("x", 7, 1, "last", output="logits")
    model, data = net.model(["n", 7]), DATA | {"w": DATA["x"][:, 0] ** 2}
    halved = benday.FunctionLoss(lambda p, y: (p - y * 0.5) ** 2, "logits", sample_weight="w")
    plain = benday.MeanSquaredError("logits", sample_weight="w")
    expected = session(plain, model).gradients(data | {"labels": DATA["labels"] / 2})
    assert_close(session(halved, model).gradients(data), expected)
    error = abs(session(plain, model).predict(DATA)[:, 0] - DATA["labels"]).mean()
    assert session(halved, model).evaluate(data, metrics="mae")["mae"] == pytest.approx(error)


@pytest.mark.parametrize("column", [False, True])
@pytest.mark.parametrize("error", [lambda p, y: p[:, 0] - y, lambda p, y: p - y.reshape(-1, 1)])
def test_a_column_never_broadcasts_against_a_vector(error, column):
    net = Layers()
    net.dense("x", 7, 1, "last", output="logits")
    model, labels = net.model(["n", 7]), DATA["x"][:, :1] if column else DATA["x"][:, 0]
    data = DATA | {"labels": labels}
    found = session(lambda p, y: error(p, y) ** 2, model).gradients(data)
    assert_close(found, session("mse", model).gradients(data))
    with pytest.raises(benday.InputError, match="pairs each row with every other"):
        session(lambda p, y: p - y.reshape(-1), model).step(data)


def test_a_metric_refuses_numbers_that_it_cannot_pair():
    trainer = session(lambda p, y: (p[:, 0] - y) ** 2)
    with pytest.raises(benday.InputError, match="a metric cannot compare"):
        trainer.evaluate((DATA["x"], DATA["x"][:, 0]), metrics="mae")


@pytest.mark.parametrize(
    ("loss", "message"),
    [(lambda p, y: p.mean(), "a term for each row"), (lambda p, y: p - y, "do not broadcast")],
)
def test_a_mistake_in_the_function_is_named(loss, message):
    with pytest.raises(benday.InputError, match=f"the loss <lambda>.*{message}"):
        session(loss).step(DATA)


@pytest.mark.parametrize("settings", [{}, {"weight": [1, 5, 2, 0, 3], "label_smoothing": 0.2}])
def test_soft_labels(settings):
    soft = np.random.default_rng(0).dirichlet(np.ones(5), 29)
    trainer = session(benday.CrossEntropy("logits", **settings), accumulation=4)
    logarithms, smoothing = log_softmax(trainer.predict(DATA)), settings.get("label_smoothing", 0)
    shares = (soft * (1 - smoothing) + smoothing / 5) * settings.get("weight", 1)
    gradient = (np.exp(logarithms) * shares.sum(1, keepdims=True) - shares).mean(0)
    before = trainer.weights["last.bias"]
    (epoch,) = trainer.fit((DATA["x"], soft))
    assert epoch["loss"] == pytest.approx(-(shares * logarithms).sum(1).mean(), 1e-5)
    np.testing.assert_allclose(before - trainer.weights["last.bias"], gradient, atol=1e-6)
