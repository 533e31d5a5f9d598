"""Kinds of fault that other ONNX tools have had, through the public sessions and in float32."""

import itertools

import numpy as np
import onnx.parser
import oracle
import pytest
from layers import assert_close, like_runtime, node, unit
from numpy.testing import assert_allclose, assert_array_equal
from one_node import compute, sample

import benday

INT64_MIN, INT64_MAX = -(2**63), 2**63 - 1


def summed(name):
    """Nodes that make "loss" of a tensor, so that each element has a gradient of its own."""
    return [node("Sin", name, "terms"), node("ReduceSum", "terms", "loss", keepdims=0)]


def gradients(model, feed, names, loss="loss"):
    return benday.TrainingSession(model, loss, trainable=list(names)).gradients(feed)


def assert_gradients(found, loss, weights):
    """Against central differences of a NumPy function, in float64."""
    weights = {name: w.astype("f8") for name, w in weights.items()}
    assert found.keys() == weights.keys()
    for name, w in weights.items():
        steps = 1e-6 * np.eye(w.size).reshape(-1, *w.shape)
        rises = [loss(**weights | {name: w + h}) - loss(**weights | {name: w - h}) for h in steps]
        assert_close(found[name], (np.reshape(rises, w.shape) / 2e-6).astype("f4"))


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize("shape", [(), (3,), (3, 1), (3, 1, 1), (1, 3, 3), (3, 1, 1, 3)])
def test_broadcast_weights_among_equal_dimensions(shape, batch):
    x, weights = unit(batch, 3, 3), {"a": unit(*shape), "b": 2 + unit(*shape, seed=1)}
    nodes = [node("Mul", "a x", "p"), node("Sub", "p b", "q"), node("Div", "q b", "y")]
    model = oracle.make_model(nodes + summed("y"), {"x": ("f4", ["n", 3, 3])}, ["loss"], weights)
    found = gradients(model, {"x": x}, weights)
    assert_gradients(found, lambda a, b: np.sin((a * x - b) / b).sum(), weights)


def test_an_inference_export_trains_as_it_is_written():
    x, statistics = unit(3, 2, 7), {"mean": unit(5), "variance": 2 + unit(5)}
    weights = {"w": unit(5, 2, 1), "scale": unit(5, seed=1), "bias": unit(5, seed=2)}
    nodes = [
        node("Conv", "x w -", "c"),
        node("BatchNormalization", "c scale bias mean variance", "n"),
        node("Dropout", "n", "y -"),
    ]
    stored = weights | statistics
    model = oracle.make_model(nodes + summed("y"), {"x": x} | stored, ["loss"], stored)

    def loss(w, scale, bias):
        centred = (w[..., 0] @ x).swapaxes(1, 2) - statistics["mean"]
        return np.sin(centred / np.sqrt(statistics["variance"] + 1e-5) * scale + bias).sum()

    trainer = benday.TrainingSession(model, "loss")
    assert_gradients(trainer.gradients({"x": x}), loss, weights)
    trainer.step({"x": x})
    for name, value in statistics.items():
        assert_array_equal(trainer.weights[name], value)


@pytest.mark.parametrize(
    "masking", [node("Add", "s bias", "m"), node("Where", "seen s never", "m")]
)
def test_guarded_rows_that_are_wholly_masked(masking):
    x, weights = unit(2, 19, 3), {"q": unit(3, 3), "v": unit(3, 3, seed=1)}
    seen = np.tri(19, dtype=bool) & (np.arange(19) >= np.array([[[0]], [[5]]]))
    feed = {"x": x, "seen": seen, "bias": np.where(seen, 0, -np.inf).astype("f4")}
    nodes = [
        node("MatMul", "x q", "queries"),
        node("Transpose", "x", "keys", perm=[0, 2, 1]),
        node("MatMul", "queries keys", "s"),
        masking,
        node("Softmax", "m", "p"),
        node("IsNaN", "p", "lost"),
        node("Where", "lost zero p", "guarded"),
        node("MatMul", "x v", "values"),
        node("MatMul", "guarded values", "y"),
    ]
    constants = {"zero": np.float32(0), "never": np.float32(-np.inf)}
    model = oracle.make_model(nodes + summed("y"), feed, ["loss", "y"], weights | constants)

    def attend(q, v):
        return seen * softmax(np.where(seen, x @ q @ x.swapaxes(1, 2), -1e30)) @ (x @ v)

    assert_close(oracle.run(model, feed)[1], attend(**weights))
    found = gradients(model, feed, weights)
    assert_gradients(found, lambda q, v: np.sin(attend(q, v)).sum(), weights)


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64"])
@pytest.mark.parametrize("fed", ["both", "dividend", "neither"])
def test_integer_division_with_every_sign(dtype, fed):
    a, b = np.array([*itertools.product([-7, -6, 0, 5, 8], [-4, -1, 2, 3])], dtype).T.copy()
    feed = {"both": {"a": a, "b": b}, "dividend": {"a": a}, "neither": {}}[fed]
    constants = {name: x for name, x in {"a": a, "b": b}.items() if name not in feed}
    nodes = [node("Div", "a b", "q"), node("Mod", "a b", "m"), node("Mod", "a b", "f", fmod=1)]
    found = oracle.run(oracle.make_model(nodes, feed, ["q", "m", "f"], constants), feed)
    assert_array_equal(found, [np.trunc(a / b), a % b, np.fmod(a, b)])


@pytest.mark.parametrize("width", [7, 131])
def test_layer_normalization_of_rows_with_a_large_mean(width):
    x, scale = unit(5, width) + np.float32([[0], [100], [-1000], [2000], [500]]), unit(width)
    nodes = [node("LayerNormalization", "x scale", "y"), *summed("y")]
    model = oracle.make_model(nodes, {"x": x}, ["loss", "y"], {"scale": scale})
    wide = x.astype("f8")
    normal = (wide - wide.mean(1, keepdims=True)) / np.sqrt(wide.var(1, keepdims=True) + 1e-5)
    # Floats near 2000 are 1.2e-4 apart, which bounds how well the mean can be known.
    assert_allclose(oracle.run(model, {"x": x})[1], normal * scale, atol=1e-3)
    expected = (np.cos(normal * scale) * normal).sum(0)
    assert_allclose(gradients(model, {"x": x}, ["scale"])["scale"], expected, atol=2e-3)


@pytest.mark.parametrize(
    "length, size, stride, pad", [(6, 3, 2, 0), (6, 3, 2, 1), (5, 2, 2, 1), (7, 3, 4, 1)]
)
def test_pooling_windows_that_overhang_or_start_in_the_padding(length, size, stride, pad):
    x = unit(2, 3, length, length + 1) - 2
    window = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [pad] * 4}
    like_runtime("MaxPool", x, ceil_mode=1, **window)
    for counted in (0, 1):
        like_runtime("AveragePool", x, ceil_mode=1, count_include_pad=counted, **window)


@pytest.mark.parametrize(
    "start, end, step",
    [
        (-1, INT64_MIN, -1),
        (INT64_MAX, INT64_MIN, -3),
        (5, 0, -2),
        (2, 2, -1),
        (1, 4, -1),
        (9, 99, 1),
    ],
)
def test_slices_that_run_backwards_or_are_empty(start, end, step):
    w, bounds = unit(3, 7), {"start": [start], "end": [end], "axis": [1], "step": [step]}
    expected = w[:, start:end:step]
    for given in (bounds.values(), map(np.array, bounds.values())):
        assert_array_equal(compute("Slice", w, *given), expected, strict=True)
    nodes = [node("Slice", "w start end axis step", "y"), *summed("y")]
    found = gradients(oracle.make_model(nodes, {}, ["loss"], {"w": w} | bounds), {}, ["w"])
    assert_gradients(found, lambda w: np.sin(w[:, start:end:step]).sum(), {"w": w})


@pytest.mark.parametrize("loss", ["loss", benday.CrossEntropy("logits")], ids=["node", "built-in"])
def test_a_tied_table_with_repeated_ids_and_ignored_labels(loss):
    ids, weights = sample(37, dtype="i8", low=-2, high=4), {"table": unit(11, 5)}
    labels = np.where(np.arange(37) % 3, sample(37, dtype="i8", low=0, high=10), -100)
    nodes = [
        node("Gather", "table ids", "rows"),
        node("Gemm", "rows table", "logits", transB=1),
        node("SoftmaxCrossEntropyLoss", "logits labels", "loss", ignore_index=-100),
    ]
    feed, counted = {"ids": ids, "labels": labels}, labels >= 0
    found = gradients(oracle.make_model(nodes, feed, ["loss"], weights), feed, weights, loss)
    likelihood = lambda table: softmax(table[ids] @ table.T)[counted, labels[counted]]
    assert_gradients(found, lambda table: -np.log(likelihood(table)).mean(), weights)


def test_unsorted_nodes_and_an_attribute_handed_through_functions():
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 18, "own" : 1]>
        main (float[3, 5] x) => (float loss) <float[5] w = {0.5, -1, 2, -0.25, 1}> {
            loss = ReduceSum<keepdims = 0>(z)
            z = own.Outer(y)
            y = own.Outer<slope = 0.25>(p)
            p = Mul(x, w)
        }
        <domain: "own", opset_import: ["" : 18, "own" : 1]>
        Outer <slope: float = 3.0> (a) => (b) { b = Sin(t) t = own.Inner<leak: float = @slope>(a) }
        <domain: "own", opset_import: ["" : 18]>
        Inner <leak> (a) => (b) { b = LeakyRelu<alpha: float = @leak>(a) }
    """)
    x, weights = unit(3, 5), {"w": np.float32([0.5, -1, 2, -0.25, 1])}
    outer = lambda a, slope: np.sin(np.where(a < 0, slope * a, a))
    loss = lambda w: outer(outer(x * w, 0.25), 3).sum()
    assert_close(oracle.run(model, {"x": x})[0], loss(**weights))
    assert_gradients(gradients(model, {"x": x}, weights), loss, weights)
