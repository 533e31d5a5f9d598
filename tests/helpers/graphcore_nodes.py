"""Models of one ai.graphcore node, and some data for them."""

import numpy as np
import oracle
from onnx import helper

from benday.dialects import step
from benday.frontend.importer import Importer
from benday.frontend.mode import ImportMode
from benday.frontend.network import Network
from benday.support.dtypes import TensorInfo

random = np.random.default_rng(0)
X, Y = random.normal(size=(2, 3, 5))
Z = random.normal(size=(2, 6, 3, 5))
ints = lambda *values: np.array(values, np.int32)
A, B = ints(12, -7, 5, 0), ints(10, 3, -2, 9)


def build(op, inputs, outputs=1, before=(), weights=None, **attributes):
    """A model of one node. An input is an array, None, or the name of another node's output."""
    feed = {f"x{i}": x for i, x in enumerate(inputs) if isinstance(x, np.ndarray)}
    names = [f"x{i}" if f"x{i}" in feed else x or "" for i, x in enumerate(inputs)]
    results = [f"y{i}" for i in range(outputs)]
    node = helper.make_node(op, names, results, domain="ai.graphcore", **attributes)
    model = oracle.make_model([*before, node], feed, results, weights, opset=11)
    model.opset_import.add(domain="ai.graphcore", version=1)
    return model, feed


def run(op, inputs, outputs=1, **attributes):
    results = oracle.run(*build(op, inputs, outputs, **attributes))
    return results[0] if outputs == 1 else results


def gradients(op, inputs, dy, **attributes):
    return list(oracle.gradients(*build(op, inputs, **attributes), [dy]).values())


def imported(model, feed, **mode):
    inputs = {name: TensorInfo(x.dtype, x.shape) for name, x in feed.items()}
    importer = Importer(Network(model), inputs, ImportMode(**mode))
    with importer.building():
        for output in model.graph.output:
            step.output(output.name, *importer.load([output.name]))
    return importer.module
