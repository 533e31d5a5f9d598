"""Builds small ONNX models, and runs them in ONNX Runtime and in the graph interpreter."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
from compiling import run_spec, spec_of
from onnx import helper, numpy_helper

import benday
from benday.dialects import functions, step
from benday.dialects.interpreter import Interpreter
from benday.dialects.sizes import set_assumptions
from benday.dialects.tensor import constant
from benday.frontend.importer import Importer
from benday.frontend.measuring import DataDependentShape, Sizing
from benday.frontend.network import Network
from benday.support.assumptions import Example
from benday.support.dtypes import FLOATS, infos_of

FIRST_KEY = 0xE220A8397B1DCDAF
"""The random key of the first call to a session with seed 0."""


def make_model(nodes, inputs, outputs, weights=None, opset=17):
    """`inputs` maps each name to an example array, or to a (dtype, shape) pair."""

    def declare(name, example):
        dtype, shape = example if isinstance(example, tuple) else (example.dtype, example.shape)
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return helper.make_tensor_value_info(name, element, shape)

    graph = helper.make_graph(
        nodes,
        "test",
        [declare(name, example) for name, example in inputs.items()],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(np.asarray(w), name) for name, w in (weights or {}).items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


def onnx_runtime(model, feed):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feed)


def import_graph(model, feed, finish):
    """Import a model, and let `finish(importer)` say what its outputs are."""
    network = Network(model)
    inputs = infos_of(feed)
    arrays, answers = {**network.initializers, **feed}, {}
    while True:
        importer = Importer(network, inputs, sizing=Sizing(example=Example(answers)))
        try:
            with importer.building():
                finish(importer)
        except DataDependentShape as question:
            interpreter = Interpreter(arrays, FIRST_KEY)
            interpreter.run(importer.module)
            symbols, values = (
                question.measure.symbols.data,
                interpreter.values[question.measure.input],
            )
            answers.update(zip(map(str, symbols), values.tolist(), strict=True))
        else:
            set_assumptions(importer.module, importer.sizing.assumptions)
            importer.module.verify()
            return importer.module, arrays


def interpret(model, feed):
    """The outputs of the imported graph, computed by the interpreter and not by compiled code."""
    names = [output.name for output in model.graph.output]

    def finish(importer):
        for name, y in zip(names, importer.load(names), strict=True):
            step.output(name, y)

    module, arrays = import_graph(model, feed, finish)
    results = Interpreter(arrays, FIRST_KEY).run(module)
    return [results[name] for name in names]


def run(model, feed):
    """The model's outputs, as Benday computes them."""
    session = benday.InferenceSession(model)
    return session.run([output.name for output in model.graph.output], feed)


def run_graph(model, feed, build_graph):
    """Compile and run what `build_graph(importer)` builds, and return its outputs by name."""
    return run_spec(spec_of(build_graph, model, feed), feed)[0]


def gradients(model, feed, seeds):
    """The gradient of each float input, given the gradient of each output (None for zero)."""
    names = [name for name, x in feed.items() if x.dtype in FLOATS]

    def finish(importer):
        outputs = importer.load(output.name for output in model.graph.output)
        pairs = zip(outputs, seeds, strict=True)
        terms = [(y * constant(dy, y.dtype)).cast("f8").sum() for y, dy in pairs if dy is not None]
        found = functions.gradients(sum(terms[1:], terms[0]), importer.load(names), constant(1.0))
        for name, gradient in zip(names, found, strict=True):
            step.output(name, gradient)

    found = run_graph(model, feed, finish)
    return {name: found[name] for name in names}


def check_gradients(model, feed, *, constants=(), rtol=1e-5, atol=1e-7):
    """Compare autodiff with central differences along random directions. Feed float64.

    `constants` names float inputs that are not to be varied.
    """
    random = np.random.default_rng(0)
    outputs = interpret(model, feed)
    seeds = [random.normal(size=y.shape) if y.dtype in FLOATS else None for y in outputs]

    def objective(changed):
        pairs = zip(interpret(model, feed | changed), seeds, strict=True)
        return sum((y * dy).sum() for y, dy in pairs if dy is not None)

    found = gradients(model, feed, seeds)
    assert found.keys() - set(constants), "the model has no float input to vary"
    for name in sorted(found.keys() - set(constants)):
        x, step = feed[name], 1e-6
        assert x.dtype == np.float64 and found[name].shape == x.shape
        for _ in range(2):
            direction = random.normal(size=x.shape)
            ahead, behind = (np.asarray(x + sign * step * direction) for sign in (1, -1))
            expected = (objective({name: ahead}) - objective({name: behind})) / (2 * step)
            slope = (found[name] * direction).sum()
            np.testing.assert_allclose(slope, expected, rtol, atol, equal_nan=False, err_msg=name)
