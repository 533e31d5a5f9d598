"""Runs `Tensor` code with no model around it, compiled and in the interpreter."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from onnx import helper

from benday.api.compile.compilation import Compilation
from benday.api.compile.opened_model import ParsedModel
from benday.api.compile.spec import ProgramSpec, listed
from benday.dialects import graph, scope, step
from benday.dialects.attributes import tensor_type
from benday.dialects.interpreter import Interpreter
from benday.dialects.tensor import Tensor
from benday.frontend.network import Network
from benday.passes.graph.differentiate import Differentiate
from benday.runtime.engine import Engine
from benday.support.dtypes import TensorInfo, infos_of

_x = helper.make_tensor_value_info("x", 1, [])
_NO_MODEL = helper.make_model(
    helper.make_graph([], "empty", [_x], [_x]), opset_imports=[helper.make_opsetid("", 17)]
)


class Built(NamedTuple):
    """The results of a program, as a function of the importer."""

    build: Callable


def spec_of(build, model=_NO_MODEL, feed=None, **fields):
    """Fields that are None keep their defaults."""
    fields = {name: x for name, x in fields.items() if x is not None}
    inputs = listed(infos_of(feed or {}))
    return ProgramSpec(ParsedModel(Network(model)), inputs, Built(build), **fields)


def run_spec(spec, feed, weights=None):
    """Returns the outputs and the store."""
    engine = Engine(lambda *wanted: Compilation(*wanted).executable(), spec.tiles)
    for name, value in (spec.model.initializers | (weights or {})).items():
        engine.store[name] = value
    return engine.run(spec, {n: np.asarray(x, order="C") for n, x in feed.items()}), engine.store


def interpret_graph(build_graph, arrays):
    """Nothing but differentiation runs first. `arrays()` gives the inputs and weights."""
    module = Compilation(spec_of(build_graph)).module
    Differentiate().apply(None, module)
    return Interpreter(arrays()).run(module)


def compile_graph(build_graph, **fields):
    return Compilation(spec_of(build_graph, **fields)).executable()


def compile_and_run(build_graph, inputs, weights=None, **fields):
    return run_spec(spec_of(build_graph, **fields), inputs, weights)[0]


def graph_of(function, inputs, weights=None):
    """Calls the function with a tensor for each array, and returns its results as y0, y1, ..."""

    def external(kind, name, x):
        type = tensor_type(TensorInfo(x.dtype, x.shape))
        return Tensor(scope.emit(kind, (), [type], id=name).result)

    def build_graph(_):
        tensors = {name: external(graph.InputOp, name, x) for name, x in inputs.items()}
        tensors |= {name: external(graph.WeightOp, name, x) for name, x in (weights or {}).items()}
        results = function(**tensors)
        for number, y in enumerate([results] if isinstance(results, Tensor) else results):
            step.output(f"y{number}", y)

    return build_graph


def call(function, inputs, weights=None, **settings):
    inputs = {name: np.asarray(x, order="C") for name, x in inputs.items()}
    results = compile_and_run(graph_of(function, inputs, weights), inputs, weights, **settings)
    return [results[f"y{number}"] for number in range(len(results))]
