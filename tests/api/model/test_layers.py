"""`Model.replace`, and the layers of `benday.nn`."""

import numpy as np
import onnx
import pytest
from one_node import sample
from oracle import onnx_runtime

import benday
from benday import nn, ops

X = sample(3, 5, 7)


def saved_outputs(model, feed, folder):
    model.save(folder / "model.onnx")
    onnx.checker.check_model(saved := onnx.load(folder / "model.onnx"))
    return onnx_runtime(saved, feed)


def chain():
    model = benday.Model()
    hidden = ops.Tanh(model.input("x", "f4", ["n", 5, 7]))
    model.set_outputs({"hidden": hidden})
    model.set_outputs({"y": model["hidden"] * 3 + model["x"]})
    return model


@pytest.mark.parametrize(
    ("old", "expected"),
    [
        ("x", np.tanh(X + 1) * 3 + X + 1),
        ("hidden", (np.tanh(X) + 1) * 3 + X),
        ("y", np.tanh(X) * 3 + X + 1),
    ],
)
def test_a_tensor_is_replaced_by_a_function_of_itself(old, expected, tmp_path):
    (model := chain()).replace(old, model[old] + 1)
    assert (list(model.inputs), list(model.outputs)) == (["x"], ["y"])
    np.testing.assert_allclose(*saved_outputs(model, {"x": X}, tmp_path), expected, 0, 1e-5)


def test_an_input_gets_preprocessing_in_front_of_it(tmp_path):
    (model := chain()).replace("x", model.input("raw", "uint8", ["n", 5, 7]) / 255)
    assert list(model.inputs) == ["raw"]
    x = (raw := sample(3, 5, 7, dtype="uint8", high=255)) / 255
    (found,) = saved_outputs(model, {"raw": raw}, tmp_path)
    np.testing.assert_allclose(found, np.tanh(x) * 3 + x, 0, 1e-5)


def test_a_value_of_another_type_or_shape_is_refused():
    hidden = (model := chain())["hidden"]
    for other in hidden.astype("i4"), hidden[:, :2], hidden[0]:
        with pytest.raises(benday.InputError, match="cannot take the place of hidden"):
            model.replace(hidden, other)


def test_the_layers_compute_their_formulas(tmp_path):
    model, mask = benday.Model(), np.int64([[1] * 5, [1, 1, 0, 0, 0], [0] * 5])
    normalised = nn.layer_norm(model.input("x", "f4", ["n", "length", 7]), "norm")
    pooled = nn.mean_pool(normalised, model.input("mask", "i8", ["n", "length"]))
    model.set_outputs({"y": nn.linear(nn.dropout(pooled, 0.5), 4, "head")})
    trainer = benday.TrainingSession(model, benday.MeanSquaredError("y"))
    assert trainer.trainable == ["norm.weight", "norm.bias", "head.weight", "head.bias"]
    weight, bias = trainer.weights["head.weight"], trainer.weights["head.bias"]
    assert weight.shape == (4, 7) and 0.3 < abs(weight).max() <= 7**-0.5
    rows = (X - X.mean(2, keepdims=True)) / np.sqrt(X.var(2, keepdims=True) + 1e-5)
    means = np.stack([rows[0].mean(0), rows[1, :2].mean(0), np.zeros(7)])
    (found,) = saved_outputs(model, feed := {"x": X, "mask": mask}, tmp_path)
    np.testing.assert_allclose(found, means @ weight.T + bias, 0, 1e-5)
    dropped = trainer.step(feed | {"labels": found}, fetch=["y"])["y"]
    assert abs(dropped - found).max() > 0.01


def test_a_layer_needs_to_know_its_inputs():
    x = benday.Model().input("x", "f4", ["n", "features"])
    with pytest.raises(benday.InputError, match='"head" needs to know the size'):
        nn.linear(x, 3, "head")
