"""Small models to train, and ways to compare and watch training sessions."""

from contextlib import contextmanager

import numpy as np
from onnx.helper import make_node
from oracle import make_model

import benday
from benday.api.compile import compilation


class Layers:
    """Builds a model on the input "x", node by node."""

    def __init__(self, seed=0, dtype="f4"):
        self.random, self.dtype = np.random.default_rng(seed), dtype
        self.nodes, self.weights = [], {}

    def constant(self, value, name=None):
        name = name or f"c{len(self.weights)}"
        self.weights[name] = np.asarray(value)
        return name

    def weight(self, *shape, name=None, scale=None):
        value = self.random.normal(size=shape) * (scale or shape[0] ** -0.5)
        return self.constant(value.astype(self.dtype), name or f"w{len(self.weights)}")

    def op(self, kind, *inputs, output=None, **attributes):
        output = output or f"t{len(self.nodes)}"
        self.nodes.append(make_node(kind, inputs, [output], **attributes))
        return output

    def dense(self, x, inputs, outputs, name, output=None):
        product = self.op("MatMul", x, self.weight(inputs, outputs, name=f"{name}.weight"))
        return self.op("Add", product, self.weight(outputs, name=f"{name}.bias"), output=output)

    def dropout(self, x, output=None):
        ratio = self.constant(np.float32(0.4))
        return self.op("Dropout", x, ratio, self.constant(True), output=output)

    def batch_norm(self, x, channels):
        ones = np.ones(channels, self.dtype)
        values = {"scale": ones, "shift": 0 * ones, "mean": 0 * ones, "variance": ones}
        inputs = [x, *(self.constant(value, name) for name, value in values.items())]
        outputs = ["normalised", "new_mean", "new_variance"]
        self.nodes.append(make_node("BatchNormalization", inputs, outputs, training_mode=1))
        return outputs[0]

    def model(self, shape, outputs=("logits",), **inputs):
        return make_model(self.nodes, {"x": (self.dtype, shape), **inputs}, outputs, self.weights)


def mlp(*, rows="n", dtype="f4", stateful=False):
    """From 7 features to 5 classes. If stateful, it has running statistics and dropout."""
    net = Layers(dtype=dtype)
    x = net.op("Tanh", net.dense("x", 7, 19, "first"), output="hidden")
    if stateful:
        x = net.dropout(net.batch_norm(x, 19), output="dropped")
    net.dense(net.op("Tanh", net.dense(x, 19, 11, "second")), 11, 5, "last", output="logits")
    return net.model([rows, 7])


def batch(seed=0, rows=12, dtype="f4"):
    random = np.random.default_rng(seed)
    return {"x": random.normal(size=(rows, 7)).astype(dtype), "labels": random.integers(0, 5, rows)}


def trainer(model, optimizer=None, **options):
    loss, optimizer = benday.CrossEntropy("logits"), optimizer or benday.SGD(0.1, momentum=0.9)
    return benday.TrainingSession(model, loss, optimizer, options=benday.Options(**options))


def state(session):
    """The bits of everything that a session keeps from step to step."""
    store = session._runner.engine.store
    return {name: store[name].tobytes() for name in store.names()}


def assert_close(found, expected, tolerance=1e-5):
    """Compare two mappings of arrays, relative to the largest element of each array."""
    assert set(found) == set(expected)
    for name in expected:
        a, b = np.asarray(found[name], "f8"), np.asarray(expected[name], "f8")
        assert a.shape == b.shape and np.isfinite(b).all(), name
        bound = tolerance * max(np.abs(b).max(), 0.01)
        np.testing.assert_allclose(a, b, 0, bound, err_msg=name)


@contextmanager
def watching(last_pass, read=lambda module: module.clone()):
    """Collects `read(module)` after that pass of each compilation."""
    seen = []
    compilation.observers.append(
        lambda name, module: name == last_pass and seen.append(read(module))
    )
    try:
        yield seen
    finally:
        compilation.observers.pop()
