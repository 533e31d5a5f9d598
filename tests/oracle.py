"""Builds small ONNX models, and runs them in ONNX Runtime and in the graph interpreter."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper

from benday.dialects.interpreter import Interpreter
from benday.frontend.importer import Importer, Question, Request
from benday.frontend.network import Network
from benday.support.dtypes import TensorInfo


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


def interpret(model, feed):
    """The outputs of the imported graph, computed by the interpreter and not by compiled code."""
    network = Network(model)
    inputs = {name: TensorInfo(x.dtype, x.shape) for name, x in feed.items()}
    arrays, answers = {**network.initializers, **feed}, []
    while True:
        importer = Importer(network, Request(inputs, answers))
        interpreter = Interpreter(arrays)
        try:
            with importer.building():
                for name, y in zip(network.outputs, importer.load(network.outputs), strict=True):
                    importer.output(name, y)
        except Question as question:
            interpreter.run(importer.module)
            answers.append(interpreter.values[question.value])
        else:
            importer.module.verify()
            results = interpreter.run(importer.module)
            return [results[name] for name in network.outputs]
