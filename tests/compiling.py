"""Runs `Tensor` code with no model around it, compiled and in the interpreter."""

import numpy as np
from onnx import helper

from benday.api.compiler import Compilation
from benday.codegen.targets import host_target
from benday.dialects import graph, scope, step
from benday.dialects.attributes import tensor_type
from benday.dialects.interpreter import Interpreter
from benday.dialects.tensor import Tensor
from benday.frontend.importer import Request
from benday.frontend.network import Network
from benday.passes.graph.differentiate import Differentiate
from benday.passes.order import Plan
from benday.runtime.engine import Engine
from benday.support.dtypes import TensorInfo

_x = helper.make_tensor_value_info("x", 1, [])
_NO_MODEL = Network(
    helper.make_model(
        helper.make_graph([], "empty", [_x], [_x]), opset_imports=[helper.make_opsetid("", 17)]
    )
)


def interpret_recipe(recipe, arrays):
    """Nothing but differentiation runs first. `arrays()` gives the inputs and weights."""
    module = Compilation(_NO_MODEL, Request({}), recipe, Plan()).module
    Differentiate().apply(None, module)
    return Interpreter(arrays()).run(module)


def compile_recipe(recipe, target=None, tiles=1, plan=None):
    return Compilation(_NO_MODEL, Request({}), recipe, plan or Plan()).executable(
        target or host_target(), tiles
    )


def compile_and_run(recipe, inputs, weights=None, target=None, tiles=1, plan=None):
    engine = Engine(tiles)
    engine.store.load(weights or {}, {})
    return engine.run(None, lambda _: compile_recipe(recipe, target, tiles, plan), inputs)


def recipe_of(function, inputs, weights=None):
    """Calls the function with a tensor for each array, and returns its results as y0, y1, ..."""

    def external(kind, name, x):
        type = tensor_type(TensorInfo(x.dtype, x.shape))
        return Tensor(scope.emit(kind, (), [type], id=name).result)

    def recipe(_):
        tensors = {name: external(graph.InputOp, name, x) for name, x in inputs.items()}
        tensors |= {name: external(graph.WeightOp, name, x) for name, x in (weights or {}).items()}
        results = function(**tensors)
        for number, y in enumerate([results] if isinstance(results, Tensor) else results):
            step.output(f"y{number}", y)

    return recipe


def call(function, inputs, weights=None, **settings):
    inputs = {name: np.asarray(x, order="C") for name, x in inputs.items()}
    results = compile_and_run(recipe_of(function, inputs, weights), inputs, weights, **settings)
    return [results[f"y{number}"] for number in range(len(results))]
