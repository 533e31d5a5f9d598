"""Checks for ops that sum many float32 terms, in an order that differs between implementations."""

import numpy as np
import oracle
from one_node import assert_same, build, sample
from onnx import helper
from onnx.reference import ReferenceEvaluator


def unit(*shape, dtype="float32", seed=0):
    return sample(*shape, dtype=dtype, low=-1, high=1, seed=seed)


def assert_close(found, expected):
    if expected.dtype != np.float32:
        assert_same(found, expected)
        return
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5, equal_nan=False)


def reference(model, feed):
    return ReferenceEvaluator(model).run(None, feed)


def agrees(model, feed, expect=oracle.onnx_runtime):
    for found, expected in zip(oracle.run(model, feed), expect(model, feed), strict=True):
        assert_close(found, np.asarray(expected))


def like_runtime(op_type, *inputs, opset=21, **settings):
    agrees(*build(op_type, *inputs, opset=opset, **settings))


def like_reference(op_type, *inputs, **settings):
    agrees(*build(op_type, *inputs, **settings), reference)


def node(op_type, inputs, outputs, **attributes):
    """Names are separated by spaces, and "-" omits one."""
    names = (["" if n == "-" else n for n in text.split()] for text in (inputs, outputs))
    return helper.make_node(op_type, *names, **attributes)


def subgraph(inputs, outputs, *nodes, weights=None):
    """`inputs` maps each name to a (dtype, shape) pair."""
    return oracle.make_model(list(nodes), inputs, outputs.split(), weights).graph
