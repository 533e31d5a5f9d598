"""Models in ONNX's text syntax, run at many sizes in one session."""

import numpy as np
import onnx.parser
import oracle
from layers import assert_close
from onnx import numpy_helper

import benday


def parsed(text, opset=18, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : {opset}]> g {text}')
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items()
    )
    return model


def agree_on_all(model, feeds):
    session = benday.InferenceSession(model)
    for feed in feeds:
        pairs = zip(session.run(None, feed), oracle.onnx_runtime(model, feed), strict=True)
        for found, expected in pairs:
            assert_close(found, expected)
    return session
