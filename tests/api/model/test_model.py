"""What `Model` adds means in ONNX Runtime what it means in NumPy."""

import numpy as np
import onnx
import pytest
from onnx.helper import make_node
from oracle import make_model, onnx_runtime, run

from benday.api.model import ops
from benday.api.model.model import Model
from benday.support.errors import InputError, UnsupportedError

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(3, 5, 7)).astype("f4")
W = RANDOM.normal(size=(7, 151)).astype("f4")
IDS = RANDOM.integers(-9, 9, (3, 5))


def start(opset=17):
    inputs = {"x": ("f4", ["batch", "length", 7]), "ids": ("i8", ["batch", "length"])}
    return Model(make_model([make_node("Neg", ["x"], ["y"])], inputs, ["y"], opset=opset))


def check(model, path, expected, **feed):
    model.save(path / "m.onnx")
    onnx.checker.check_model(saved := onnx.load(path / "m.onnx"), full_check=True)
    feed = {value.name: ({"x": X, "ids": IDS} | feed)[value.name] for value in saved.graph.input}
    for results in (onnx_runtime(saved, feed), run(saved, feed)):
        for found, wanted in zip(results, expected, strict=True):
            assert found.shape == wanted.shape and found.dtype.kind == wanted.dtype.kind
            np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-5)


EXPRESSIONS = [
    lambda x, i: [1 - x * 2 + x / 3, 2 / (abs(x) + 1), (-x) ** 2, 2**x, x @ W, W.T[:2, :5] @ x],
    lambda x, i: [x * i[..., None], i / 2, i * 0.5, i // 4, i % -4, x // 0.75, x % -0.75],
    lambda x, i: [(x > 0) & (x <= 1), (i >= 2) | (i < -2), ~(i == 1) ^ (i != 3), x == x[:1]],
    lambda x, i: [x[:, 0], x[-1], x[1, -2, 3], x[..., 2], x[None, 1:, ..., None, ::-2, None]],
    lambda x, i: [x[::-1, 1:-1, :99], x[:, 3:0:-1], x[:, [4, 0], 1], x[0, i % 5], x[1, ..., 2:, 0]],
    lambda x, i: [x.sum(), x.mean(-1), x.max((0, 2), keepdims=True), x.min(1), (i > 0).sum(0)],
    lambda x, i: [x.T, x.transpose(0, -1, 1), x.reshape(-1, 7), i.astype("f4"), i.mean(1)],
]


@pytest.mark.parametrize("opset", [11, 13, 18, 21])
@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_numpy_expressions(tmp_path, opset, expression):
    model = start(opset)
    model.set_outputs(expression(model["x"], model["ids"]))
    check(model, tmp_path, expression(X, IDS))


@pytest.mark.parametrize("opset", [7, 9, 10])
def test_a_head_in_an_old_opset(tmp_path, opset):
    model = start(opset)
    x = model["x"]
    model.set_outputs([x[:, 1:, -1, None].mean(-2) * 2, x[:, 0].reshape(-1)])
    check(model, tmp_path, [X[:, 1:, -1, None].mean(-2) * 2, X[:, 0].reshape(-1)])


@pytest.mark.parametrize("opset", [9, 11, 13, 18])
def test_ops_take_either_spelling_in_every_opset(tmp_path, opset):
    model = start(opset)
    x = model["x"]
    left, right = ops.Split(x, [3, 4], axis=2)
    model.set_outputs(
        [
            ops.Concat([right, left], axis=2),
            ops.ReduceSum(x, axes=[1], keepdims=False),
            ops.ReduceMean(x, [1]),
            ops.Clip(x, None, 0.5),
            ops.Clip(x, min=0),
            ops.Where(x > 0, 1, x),
            ops.Cast(x, to=np.int32),
            ops.LeakyRelu(x, alpha=2),
            ops.TopK(x, k=2)[0],
            ops.Constant(value=W[0], model=model),
        ]
    )
    expected = [np.roll(X, 4, 2), X.sum(1), X.mean(1, keepdims=True), X.clip(None, 0.5), X.clip(0)]
    expected += [np.where(X > 0, 1, X), X.astype("i4"), np.minimum(X, 2 * X)]
    check(model, tmp_path, [*expected, -np.sort(-X)[..., :2], W[0]])


def test_a_new_head_takes_the_old_outputs_name(tmp_path):
    model, w = start(11), W.astype("f8")
    old, before = model["y"], model.network()
    head = (
        old[:, 0] @ model.weight("head.weight", w) + W[:1].repeat(7, 0)[0] * (W * old[0, 0, 0])[0]
    )
    w[:] = 0
    model.set_outputs({"y": head, "features": old})
    assert (old.name, model["y"].shape) == ("y_original", ("batch", 151))
    assert len(before.nodes) == 1 and not before.initializers
    first, second = model.network(), model.network()
    assert first.initializers["head.weight"] is second.initializers["head.weight"]
    assert first.initializers.keys() - first.constants == {"head.weight"}
    check(model, tmp_path, [-X[:, 0] @ W - W[0] * W[0] * X[0, 0, 0], -X])


def test_a_copy_is_edited_apart():
    model = start()
    Model(model).weight("w", W)
    assert "w" not in model and "y" in model


def test_a_loss_with_a_new_input(tmp_path):
    model = start()
    target = model.input("target", np.float32, ["batch", None, 7])
    model.set_outputs({"loss": ((model["y"] - target) ** 2).mean()})
    check(model, tmp_path, [((X + 1) ** 2).mean()], target=np.ones_like(X))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda m: m["idz"], 'no tensor "idz" .*"ids"'),
        (lambda m: m["x"] @ W.T, r'MatMul to "x" \(float32\[batch, length, 7\]\)'),
        (lambda m: m["x"][0, 0, 7], "index 7 is out of range"),
        (lambda m: m["x"][0, 0, 0, 0], "too many"),
        (lambda m: m["x"][m["x"] > 0], "must hold integers"),
        (lambda m: m["x"][0, :, [1]], "next to each other"),
        (lambda m: m["x"] + start()["x"], "another model"),
        (lambda m: m.weight("y", W), 'already has a tensor "y"'),
        (lambda m: m.input("z", str, [1]), "element types"),
        (lambda m: m.input("z", "f4", [1.5]), "a size, a symbol or None"),
        (lambda m: m.set_outputs({"x": m["y"]}), 'already has a tensor "x"'),
        (lambda m: m.set_input_shape("y", [1]), 'no input "y"'),
        (lambda m: ops.Softmax(m["x"], dim=1), 'no attribute "dim".* axis'),
        (lambda m: ops.Relu(m["x"], m["x"]), "at most 1"),
        (lambda m: ops.Concat(m["x"], m["x"]), "axis"),
        (lambda m: ops.Relu(X), "needs a value"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(InputError, match=message):
        mistake(start())


def test_ops_that_are_not_there():
    with pytest.raises(UnsupportedError, match="Gelu came with opset 20"):
        ops.Gelu(start()["x"])
    with pytest.raises(AttributeError, match='did you mean "Softmax"'):
        _ = ops.softmax


def reshaping(batch, *steps):
    """A model of Reshapes, each given as a list, and Transposes, each as a tuple."""
    nodes, targets, name = [], {}, "x"
    for i, step in enumerate(steps):
        if isinstance(step, tuple):
            nodes.append(make_node("Transpose", [name], [name := f"t{i}"], perm=step))
        else:
            targets[f"s{i}"] = np.int64(step)
            nodes.append(make_node("Reshape", [name, f"s{i}"], [name := f"t{i}"]))
    model = make_model(nodes, {"x": ("f4", [batch, 5, 7])}, [name], targets)
    return Model(onnx.shape_inference.infer_shapes(model))


@pytest.mark.parametrize("n", [1, 5])
def test_relaxing_a_batch_that_reshapes_have_baked_in(tmp_path, n):
    model = reshaping(n, [n * 5, 7], [n, -1, 5], (1, 0, 2), [7, n, 5, 1], (1, 0, 2, 3), [n, -1])
    model.set_input_shape("x", ["batch", 5, 7])
    assert model.outputs["t5"].shape == ("batch", 35)
    check(model, tmp_path, [X.reshape(3, 35)])


@pytest.mark.parametrize(
    ("steps", "shape"), [([(1, 0, 2), [5, 7]], ["batch", 5, 7]), ([[1, 35]], [1, "length", 4])]
)
def test_a_shape_that_the_graph_cannot_take_changes_nothing(steps, shape):
    model = reshaping(1, *steps)
    before = model.network().fingerprint
    with pytest.raises(InputError, match=r'"x" cannot take .* node "t\d" \(Reshape\)'):
        model.set_input_shape("x", shape)
    assert model.network().fingerprint == before


def test_relaxing_two_inputs_in_turn(tmp_path):
    nodes = [make_node("Add", ["x", "z"], ["t"]), make_node("Reshape", ["t", "s"], ["y"])]
    model = Model(make_model(nodes, {"x": X[:2], "z": X[:2]}, ["y"], {"s": np.int64([2, 35])}))
    for name in ("x", "z"):
        model.set_input_shape(name, ["batch", 5, 7])
    check(model, tmp_path, [2 * X.reshape(3, 35)], z=X)
