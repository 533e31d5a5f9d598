"""The same code serves a model's values and a program's tensors, and gives NumPy's results."""

import numpy as np
import onnx
import pytest
from onnx.helper import make_node
from oracle import make_model, onnx_runtime
from trainers import Layers, batch, mlp

import benday
from benday import functions as f
from benday import nn, ops
from benday.frontend.registry import RULES

X = np.random.default_rng(0).uniform(0.1, 2, (3, 5)).astype("f4")
FEED = {"x": X, "k": np.array([[4], [0], [2]])}
CASES = [
    (lambda x, k: f.log1p(x * 1e-6) + f.expm1(x * 1e-6), lambda x, k: x * 2e-6 / (1 + 0 * k)),
    (lambda x, k: f.log1p(x) * f.expm1(x), lambda x, k: np.log1p(x) * np.expm1(x)),
    (lambda x, k: f.softmax(x, 0), lambda x, k: np.exp(x) / np.exp(x).sum(0)),
    (lambda x, k: f.where(k == 0, x, k * 0.5), lambda x, k: np.where(k == 0, x, k * 0.5)),
    (lambda x, k: f.maximum(x, k).T.reshape(1, -1), lambda x, k: np.maximum(x, k).T.reshape(1, -1)),
    (lambda x, k: f.take(x, k, 1).sum(axis=1), lambda x, k: x.take(k, 1).sum(1)),
    (lambda x, k: f.stack([x, -x], 1), lambda x, k: np.stack([x, -x], 1)),
    (
        lambda x, k: f.pad(x, [0, 1], [2, 0], 7),
        lambda x, k: np.pad(x, [(0, 2), (1, 0)], constant_values=7),
    ),
    (lambda x, k: ops.Concat([x, k.astype("f4")], axis=1), lambda x, k: np.hstack([x, k])),
    (lambda x, k: ops.TopK(x, 2)[0] * k.cast("f4"), lambda x, k: np.sort(x)[:, :2:-1] * k),
]


@pytest.mark.parametrize(("function", "formula"), CASES)
def test_on_values_and_on_tensors(function, formula, monkeypatch, tmp_path):
    expected, model = formula(X.astype("f8"), FEED["k"]), benday.Model()
    x, k = model.input("x", "f4", [3, 5]), model.input("k", "i8", [3, 1])
    model.set_outputs({"y": function(x, k)})
    model.save(tmp_path / "model.onnx")
    saved = onnx.load(tmp_path / "model.onnx")
    (y,) = onnx_runtime(saved, {x.name: FEED[x.name] for x in saved.graph.input})
    np.testing.assert_allclose(y, expected, 1e-5)

    monkeypatch.setitem(RULES, ("own", "Op"), [])
    monkeypatch.setattr("benday.api.extend.ops.custom_ops", [])
    benday.register_op("Op", domain="own")(function)
    inputs = {"x": ("f4", ["n", 5]), "k": ("i8", ["n", 1])}
    own = make_model([make_node("Op", "xk", "y", domain="own")], inputs, ["y"], {})
    np.testing.assert_allclose(benday.InferenceSession(own).run(None, FEED)[0], expected, 1e-5)


def test_a_higher_opset_keeps_the_values_and_the_notes(tmp_path):
    net = Layers()
    x = net.op("Pad", net.dense("x", 7, 200, "first"), pads=[0, 1, 0, 0])
    net.op("Softmax", net.op("Unsqueeze", x, axes=[2]), output="logits")
    old = net.model(["n", 7])
    old.opset_import[0].version, feed = 10, {"x": batch()["x"]}
    model = benday.Model(old)
    y = nn.dropout(model["logits"], 0.5)
    with pytest.raises(benday.UnsupportedError, match=r"set model\.opset = 18"):
        ops.Mish(y)
    model.opset = 18
    model.set_outputs({"dropped": y, "y": ops.Mish(y)})
    model.save(tmp_path / "new.onnx")
    onnx.checker.check_model(new := onnx.load(tmp_path / "new.onnx"), full_check=True)
    np.testing.assert_allclose(onnx_runtime(new, feed)[0], onnx_runtime(old, feed)[0], 1e-5)
    trainer = benday.TrainingSession(model, benday.MeanSquaredError("y"))
    dropped = trainer.step(feed | {"labels": np.zeros((12, 201, 1))}, fetch=["dropped"])["dropped"]
    assert 0.4 < (dropped == 0).mean() < 0.6
    with pytest.raises(benday.InputError, match="can be raised from 18"):
        model.opset = 17


def test_nodes_weights_and_a_new_head():
    model, feed = benday.Model(source := mlp()), {"x": batch()["x"]}
    last = model.nodes[-2]
    assert (last.op_type, last.inputs[1]) == ("MatMul", "last.weight")
    assert list(model.weights) == [x.name for x in source.graph.initializer]
    (features,) = benday.InferenceSession(model).run([last.inputs[0]], feed)
    model.replace_head(3)
    expected = features @ model.weights["new_head.weight"].T + model.weights["new_head.bias"]
    (logits,) = benday.InferenceSession(model).run(["logits"], feed)
    np.testing.assert_allclose(logits, expected, atol=1e-6)
    assert "last.weight" not in benday.TrainingSession(model, "cross-entropy").trainable
