"""Single nodes of ONNX Runtime's own domain, compared with its kernels."""

import numpy as np
import onnxruntime
import oracle
from one_node import build
from onnx import helper

DOMAIN = "com.microsoft"


class Weight:
    """An array that `node` makes an initializer."""

    def __init__(self, array):
        self.array = np.asarray(array)

    def __array__(self, dtype=None, copy=None):
        return self.array


def node(op_type, *inputs, domain=DOMAIN, **settings):
    own_opset = settings.pop("opset", None)
    model, feed = build(op_type, *inputs, opset=21, domain=domain, **settings)
    if own_opset:
        model.graph.node[0].attribute.append(helper.make_attribute("opset", own_opset))
    return model, feed


def as_written(model, feed):
    """ONNX Runtime's outputs, without its optimiser, which would fuse or requantise the nodes."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feed)


def assert_near(found, expected, tolerance=2e-5):
    """Codes may differ by one step."""
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    if expected.dtype in (np.int8, np.uint8):
        steps = abs(found.astype(int) - expected)
        assert steps.max() <= 1 and steps.mean() < 0.1
    else:
        np.testing.assert_allclose(found, expected, tolerance, tolerance)


def agrees(op_type, *inputs, tolerance=2e-5, **settings):
    model, feed = node(op_type, *inputs, **settings)
    for found, expected in zip(oracle.run(model, feed), as_written(model, feed), strict=True):
        assert_near(found, expected, tolerance)
