"""Data that gives one row at a time, and what a decoder's tokens imply."""

import numpy as np
import pytest
from trainers import batch, mlp

import benday
from benday import ops

DATA = batch(0, 43)


class Rows:
    def __init__(self, row):
        self.row = row

    def __len__(self):
        return 43

    def __getitem__(self, number):
        return self.row(DATA["x"][number], int(DATA["labels"][number]))


def fitted(data):
    trainer = benday.TrainingSession(mlp(), "cross-entropy")
    return trainer.fit(data, epochs=2, batch_size=12, validation=0.3, metrics=["f1"])


@pytest.mark.parametrize(
    "data",
    [
        Rows(lambda x, y: (x, y)),
        Rows(lambda x, y: {"x": x.tolist(), "labels": "abcde"[y], "note": None}),
        list(zip(DATA["x"], DATA["labels"], strict=True)),
        (DATA["x"].tolist(), ["abcde"[y] for y in DATA["labels"]]),
        ({"x": DATA["x"]}, DATA["labels"].astype(float)),
    ],
)
def test_rows_are_shuffled_and_batched_as_arrays_are(data):
    assert fitted(data) == fitted(DATA)


def test_pytorch_s_datasets_and_loaders():
    torch = pytest.importorskip("torch")
    rows = torch.utils.data.TensorDataset(*map(torch.from_numpy, DATA.values()))
    assert fitted(rows) == fitted(rows.tensors) == fitted(DATA)
    session = lambda: benday.TrainingSession(mlp(), "cross-entropy")
    loader = torch.utils.data.DataLoader(rows, batch_size=12)
    assert session().fit(loader) == session().fit(DATA, batch_size=12, shuffle=False)


def decoder():
    model, random = benday.Model(), np.random.default_rng(0)
    tokens, mask, positions = (
        model.input(name, "i8", ["n", "length"])
        for name in ("input_ids", "attention_mask", "position_ids")
    )
    past = model.input("past_key_values.0.key", "f4", ["n", 1, "past", 9])
    words, places = (model.weight(name, random.normal(size=(9, 9))) for name in ("words", "places"))
    x = (words[tokens] + places[positions]) * mask[:, :, None]
    model.set_outputs({"logits": x + ops.Concat([past, x[:, None]], axis=2).sum(2)})
    return benday.TrainingSession(model, benday.CrossEntropy("logits", "input_ids", shift=1))


def test_a_decoder_needs_only_its_tokens():
    whole = {
        "input_ids": [[3, 1, 4, 1], [5, 8, 0, 0]],
        "attention_mask": [[1, 1, 1, 1], [1, 1, 0, 0]],
        "position_ids": [[0, 1, 2, 3]] * 2,
        "past_key_values.0.key": np.zeros((2, 1, 0, 9)),
    }
    expected = decoder().step(whole)["loss"]
    ragged = {"input_ids": [[3, 1, 4, 1], [5, 8]]}
    for data in ragged, [ragged], [{"input_ids": row} for row in ragged["input_ids"]]:
        assert decoder().fit(data)[0]["loss"] == pytest.approx(expected)
    masked = {name: whole[name] for name in ("input_ids", "attention_mask")}
    assert decoder().step(masked)["loss"] == pytest.approx(expected)
