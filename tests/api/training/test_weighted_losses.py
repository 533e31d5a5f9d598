"""Weights and the regression losses, against their formulas, however a batch is cut up."""

import numpy as np
import pytest
from one_node import sample

import benday

ROWS = 13
X, W = sample(ROWS, 7, low=-1, high=1), sample(7, 5, low=-1, high=1)
CLASSES = np.where(np.arange(ROWS) == 3, -100, sample(ROWS, dtype=int, low=0, high=4))
BY_CLASS, BY_ROW, TARGET = [1, 5, 0, 2, 0.5], sample(ROWS, low=0, high=0.1), sample(ROWS, 5)


def cross_entropy(y, smoothing, by_row):
    log_p, kept = y - np.log(np.exp(y).sum(1, keepdims=True)), CLASSES >= 0
    wanted = np.eye(5)[CLASSES[kept]] * (1 - smoothing) + smoothing / 5
    losses = -(wanted * BY_CLASS * log_p[kept]).sum(1)
    return (losses * by_row[kept]).sum() / (np.take(BY_CLASS, CLASSES[kept]) * by_row[kept]).sum()


def huber(y):
    size = abs(y - TARGET)
    return np.average(np.where(size < 2, size**2 / 2, 2 * size - 2).mean(1), weights=BY_ROW)


CASES = {
    "classes": (
        benday.CrossEntropy("y", weight=BY_CLASS),
        lambda y: cross_entropy(y, 0, np.ones(ROWS)),
    ),
    "classes, rows and smoothing": (
        benday.CrossEntropy("y", weight=BY_CLASS, label_smoothing=0.2, sample_weight="rows"),
        lambda y: cross_entropy(y, 0.2, BY_ROW),
    ),
    "huber": (benday.Huber("y", delta=2, sample_weight="rows"), huber),
    "mae": ("mae", lambda y: abs(y - TARGET).mean()),
}


def linear():
    model = benday.Model()
    model.set_outputs({"y": model.input("x", "f4", ["n", 7]) @ model.weight("w", W)})
    return model


@pytest.mark.parametrize("options", [{}, {"accumulation": 3, "replicas": 2}])
@pytest.mark.parametrize("case", CASES)
def test_a_step_follows_the_formula(case, options):
    (loss, formula), options = CASES[case], benday.Options(**options)
    trainer = benday.TrainingSession(linear(), loss, benday.SGD(1.0), options=options)
    data = {"x": X, "labels": CLASSES if "classes" in case else TARGET, "rows": BY_ROW}
    at = lambda w: formula(X.astype("f8") @ w)
    assert trainer.evaluate(data, batch_size=5)["loss"] == pytest.approx(at(W), 1e-5)
    (epoch,) = trainer.fit(data, batch_size=ROWS, progress=False)
    assert epoch["loss"] == pytest.approx(at(W), 1e-5)
    steps = 1e-6 * np.eye(W.size).reshape(-1, *W.shape)
    gradient = [(at(W + step) - at(W - step)) / 2e-6 for step in steps]
    np.testing.assert_allclose((W - trainer.weights["w"]).ravel(), gradient, 0, 1e-5)


def test_weights_that_cannot_be_right():
    with pytest.raises(benday.InputError, match="weight must list"):
        benday.CrossEntropy("y", weight=[1, -1])
    step = lambda loss, **feed: benday.TrainingSession(linear(), loss).step(feed | {"x": X})
    with pytest.raises(benday.InputError, match='weight has 2 classes, but "y" has 5'):
        step(benday.CrossEntropy("y", weight=[1, 2]), labels=CLASSES)
    with pytest.raises(benday.InputError, match='"rows" is negative'):
        step(benday.Huber("y", sample_weight="rows"), labels=TARGET, rows=-BY_ROW)
