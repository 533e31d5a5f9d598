"""What is trained in files that do not say, going by each tensor's role."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from oracle import onnx_runtime
from trainers import Layers, assert_close, batch, mlp, trainer

import benday


def language_model(is_stored_twice):
    net = Layers()
    table = net.weight(5, 7, name="table")
    x = net.op("Tanh", net.op("Mul", "x", net.op("Gather", table, "tokens")))
    head = net.constant(net.weights[table].T.copy(), "head") if is_stored_twice else None
    net.op(
        "MatMul", net.dense(x, 7, 7, "body"), head or net.op("Transpose", table), output="logits"
    )
    return net.model(["n", 7], tokens=("i8", ["n"]))


@pytest.mark.parametrize("options", [{}, {"accumulation": 2, "replicas": 2, "stages": 2}])
def test_a_tied_matrix_that_is_stored_twice_trains_as_one(options):
    optimizer = lambda: benday.AdamW(0.05, max_grad_norm=0.1)
    twice, once = (trainer(language_model(x), optimizer(), **options) for x in (True, False))
    assert twice.trainable == once.trainable
    for seed in range(3):
        feed = batch(seed) | {"tokens": np.arange(12) % 4}
        assert_close(twice.gradients(feed), once.gradients(feed))
        twice.step(feed), once.step(feed)
    assert_close(twice.weights, {**once.weights, "head": once.weights["table"].T})
    twice.weights["head"] = value = np.arange(35.0).reshape(7, 5)
    np.testing.assert_array_equal(twice.weights["table"], value.T)


def test_either_name_of_a_tied_matrix_freezes_it():
    loss = benday.CrossEntropy("logits")
    for name in "table", "head":
        session = benday.TrainingSession(language_model(True), loss, frozen=[name])
        assert session.trainable == ["body.weight", "body.bias"]


def test_one_initializer_in_two_roles_is_two_tensors():
    merged = mlp(stateful=True)
    norm = next(node for node in merged.graph.node if node.op_type == "BatchNormalization")
    norm.input[3:] = "shift", "scale"
    sessions = trainer(merged), trainer(mlp(stateful=True))
    for session in sessions:
        session.step(batch())
    feed = {"x": batch(1)["x"]}
    np.testing.assert_array_equal(*(session.run(None, feed)[0] for session in sessions))


def as_constants(graph):
    nodes = [helper.make_node("Constant", [], [x.name], value=x) for x in graph.initializer]
    return helper.make_graph([*nodes, *graph.node], "constants", graph.input, graph.output)


def in_a_branch(graph):
    inner = helper.make_graph(graph.node, "branch", [], [], graph.initializer)
    inner.node[-1].output[0] = inner.output.add(name="result").name
    other = helper.make_node("Identity", ["x"], ["same"])
    other = helper.make_graph([other], "other", [], [helper.make_empty_tensor_value_info("same")])
    branch = helper.make_node("If", ["yes"], ["logits"], then_branch=inner, else_branch=other)
    yes = numpy_helper.from_array(np.array(True), "yes")
    return helper.make_graph([branch], "outer", graph.input, graph.output, [yes])


@pytest.mark.parametrize("moved", [as_constants, in_a_branch])
def test_weights_within_nodes_are_trained(moved, tmp_path):
    net = Layers()
    x = net.op("Mul", net.dense("x", 7, 211, "wide"), net.constant(np.float32(0.5)))
    net.dense(net.op("Tanh", x), 211, 5, "last", output="logits")
    plain, other = net.model(["n", 7]), net.model(["n", 7])
    other.graph.CopyFrom(moved(plain.graph))
    results = []
    for model in plain, other:
        (session := trainer(model)).step(batch())
        session.save(tmp_path / "m.onnx")
        results += onnx_runtime(onnx.load(tmp_path / "m.onnx"), {"x": batch()["x"]})
        assert len(trainer(tmp_path / "m.onnx").trainable) == 4
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize(
    ("op", "value", "is_trained"),
    [
        ("Add", [25000, 3, -40000, 0, 1], True),
        ("Add", [-25000] * 5, True),
        ("Add", [0, 0, 1, 1, 0], True),
        ("Add", [0, -0.5, -1, -1e9, -1e9], False),
        ("Add", [0, 1, 2, 3, -np.inf], False),
        ("Mul", np.tri(12, 5), False),
        ("Add", np.cos(np.arange(12)[:, None] / 3 ** np.arange(5)), False),
        ("Pow", [2], False),
        ("Mul", 0.125, False),
    ],
)
def test_values_tell_a_constant_only_together_with_its_role(op, value, is_trained):
    net = Layers()
    net.op(op, net.dense("x", 7, 5, "last"), net.constant(np.float32(value), "c"), output="logits")
    assert ("c" in trainer(net.model([12, 7])).trainable) == is_trained


def test_a_weight_that_was_added_is_trained_whatever_it_looks_like(tmp_path):
    model = benday.Model(mlp())
    tempered = model["logits"] / model.weight("temperature", 2.0) * np.arange(5.0)
    model.set_outputs({"logits": tempered + model.weight("prior", [0, 0, 0, 0, -1e4])})
    model.save(tmp_path / "m.onnx")
    for source in model, tmp_path / "m.onnx":
        assert trainer(source).trainable == [*trainer(mlp()).trainable, "temperature", "prior"]


@pytest.mark.parametrize("opset", [6, 11, 17])
def test_a_dropout_that_was_added_drops_in_steps_alone(opset, tmp_path):
    net = Layers()
    net.op("MatMul", "x", net.weight(7, 5), output="y")
    base = net.model(["n", 7], ["y"])
    base.opset_import[0].version = opset
    model, feed = benday.Model(base), batch(rows=400)
    model.set_outputs({"logits": benday.ops.Dropout(model["y"], ratio=0.25)})
    model.save(tmp_path / "m.onnx")
    for source in model, tmp_path / "m.onnx":
        for session in benday.InferenceSession(source), trainer(source):
            np.testing.assert_array_equal(*session.run(["y", "logits"], {"x": feed["x"]}))
        results = session.step(feed, fetch=["y", "logits"])
        kept = results["logits"] != 0
        assert 0.7 < kept.mean() < 0.8
        np.testing.assert_allclose(results["logits"][kept], results["y"][kept] / 0.75, 1e-6)
