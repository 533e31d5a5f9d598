"""A loss gets what it was meant for, or refuses."""

import numpy as np
import pytest
from trainers import Layers, assert_close, batch, mlp

import benday
from benday import BinaryCrossEntropy, CrossEntropy, MeanSquaredError, ops


def loss_and_gradients(model, loss, feed):
    session = benday.TrainingSession(model, loss)
    return {**session.gradients(feed), **session.evaluate(feed)}


@pytest.mark.parametrize(
    ("loss", "probabilities", "logits"),
    [
        (CrossEntropy, lambda y: ops.Softmax(y), lambda y: y),
        (CrossEntropy, lambda y: ops.Softmax(y[:, :, None], axis=1)[..., 0], lambda y: y),
        (CrossEntropy, ops.Sigmoid, lambda y: -ops.Softplus(-y)),
        (BinaryCrossEntropy, lambda y: ops.Sigmoid(y)[:, 3], lambda y: y[:, 3]),
        (BinaryCrossEntropy, lambda y: ops.Softmax(y[:, :2])[:, 1], lambda y: y[:, 1] - y[:, 0]),
    ],
)
def test_probabilities_are_not_taken_for_logits(loss, probabilities, logits):
    """The logits are so large that some of the probabilities are 0 or 1 in float32."""
    model, feed = benday.Model(mlp()), batch()
    feed["labels"] %= 5 if loss is CrossEntropy else 2
    large = model["logits"] * 40
    model.set_outputs({"p": probabilities(large), "z": logits(large)})
    assert_close(*(loss_and_gradients(model, loss(name), feed) for name in "pz"))


@pytest.mark.parametrize("loss", [CrossEntropy, BinaryCrossEntropy])
def test_nor_are_probabilities_that_were_clipped_or_averaged(loss):
    model, feed = benday.Model(mlp()), batch()
    p = ops.Softmax(model["logits"])
    p = ops.Clip(ops.Mean(p, ops.Softmax(-model["logits"])), np.float32(1e-3), np.float32(0.999))
    model.set_outputs({"p": p})
    (found,) = benday.InferenceSession(model).run(None, {"x": feed["x"]})
    labels = np.eye(5)[feed["labels"]]
    if loss is CrossEntropy:
        expected = -np.log((found * labels).sum(1) / found.sum(1)).mean()
    else:
        feed["labels"], expected = labels, -np.log(np.where(labels, found, 1 - found)).mean()
    assert loss_and_gradients(model, loss("p"), feed)["loss"] == pytest.approx(expected, 1e-4)


def next_token_model(ids, mask, dtype="i8"):
    net = Layers()
    rows = net.op("Gather", net.weight(9, 9), ids, output="logits" if mask is None else None)
    if mask:
        keep = net.op("Unsqueeze", net.op("Cast", mask, to=1), net.constant([2]))
        net.op("Mul", rows, keep, output="logits")
    return net.model([], **{x: (t, ["n", "t"]) for x, t in ((ids, "i8"), (mask, dtype)) if x})


@pytest.mark.parametrize(
    ("ids", "declared", "fed"),
    [
        ("input_ids", "attention_mask", "attention_mask"),
        ("decoder_input_ids", "decoder_attention_mask", "decoder_attention_mask"),
        ("tokens", "mask", "mask"),
        ("input_ids", None, "attention_mask"),
    ],
)
def test_tokens_that_are_their_own_labels_leave_out_the_padding(ids, declared, fed):
    model, tokens = next_token_model(ids, declared), np.array([[3, 5, 1, 8, 2], [4, 7, 0, 0, 0]])
    feed, labels = {ids: tokens, fed: tokens > 0}, np.where(tokens > 0, tokens, -100)
    found = loss_and_gradients(model, CrossEntropy("logits", ids, shift=1), feed)
    feed = {name: feed[name] for name in (ids, declared) if name} | {"labels": labels}
    assert_close(found, loss_and_gradients(model, CrossEntropy("logits", shift=1), feed))


@pytest.mark.parametrize(
    ("name", "mask", "message"),
    [
        ("mask", np.array([[False, False, True]]), "not clear which values"),
        ("pad_mask", np.array([[0, 0, 1]]), "not clear which values"),
        ("attention_mask", np.array([[0, 0, -1e9]], "f4"), "must be 1 for tokens"),
    ],
)
def test_a_mask_that_may_mean_the_opposite_is_refused(name, mask, message):
    model, loss = next_token_model("ids", name, mask.dtype), CrossEntropy("logits", "ids", shift=1)
    with pytest.raises(benday.InputError, match=message):
        loss_and_gradients(model, loss, {"ids": [[3, 5, 0]], name: mask})


@pytest.mark.parametrize("loss", [CrossEntropy, MeanSquaredError, BinaryCrossEntropy])
def test_labels_may_be_a_column_or_a_vector(loss):
    model, feed = benday.Model(mlp()), batch()
    model.set_outputs({"y": model["logits"][:, : 5 if loss is CrossEntropy else 1]})
    forms = feed["labels"] % 2, feed["labels"][:, None] % 2
    assert_close(*(loss_and_gradients(model, loss("y"), feed | {"labels": x}) for x in forms), 0)


@pytest.mark.parametrize(
    ("loss", "labels", "cause"),
    [
        (MeanSquaredError("logits", "logits"), None, "the prediction"),
        (MeanSquaredError("logits", "same"), None, "the prediction"),
        (CrossEntropy("logits", "best"), None, "the prediction"),
        (CrossEntropy("one"), np.zeros(12, int), "over one class"),
        (BinaryCrossEntropy("one"), np.arange(12) % 3, "outside 0 to 1"),
        (BinaryCrossEntropy("one"), np.arange(12) % 2 * 2 - 1, "outside 0 to 1"),
    ],
)
def test_a_loss_that_would_teach_nothing_or_nonsense_is_refused(loss, labels, cause):
    model = benday.Model(mlp())
    y, feed = model["logits"], {"x": batch()["x"]} | ({} if labels is None else {"labels": labels})
    model.set_outputs({"same": y, "best": ops.ArgMax(y, axis=1, keepdims=0), "one": y[:, :1]})
    with pytest.raises(benday.InputError, match=cause):
        benday.TrainingSession(model, loss).step(feed)
