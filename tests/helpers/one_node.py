"""Models of a single node, and checks of what Benday makes of them."""

import numpy as np
import onnx
import oracle
from onnx import helper
from onnx.reference import ReferenceEvaluator

from benday.support.dtypes import BFLOAT16, FLOAT16, FLOAT64, FLOATS

NEWEST = onnx.defs.onnx_opset_version()
TOLERANCES = {BFLOAT16: 2**-7, FLOAT16: 2**-10, FLOAT64: 1e-12}


def sample(*shape, dtype="float32", low=-4, high=4, seed=0):
    """Seeded values that differ between shapes. Unsigned types get none below zero."""
    random, dtype = np.random.default_rng([seed, *shape]), np.dtype(dtype)
    if dtype in FLOATS:
        return np.asarray(random.uniform(low, high, shape)).astype(dtype)
    if dtype.kind == "b":
        return np.asarray(random.random(shape) < 0.5)
    lowest = max(low, 0) if dtype.kind == "u" else low
    return np.asarray(random.integers(lowest, high + 1, shape)).astype(dtype)


def build(op_type, *inputs, opset=NEWEST, outputs=1, domain="", **attributes):
    """A model and its feed. An array is fed, None is omitted, and the rest are initializers."""
    names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    given = {name: x for name, x in zip(names, inputs, strict=True) if name}
    feed = {name: x for name, x in given.items() if isinstance(x, np.ndarray)}
    weights = {name: x for name, x in given.items() if name not in feed}
    results = [f"y{i}" for i in range(outputs)]
    node = helper.make_node(op_type, names, results, domain=domain, **attributes)
    model = oracle.make_model([node], feed, results, weights, opset)
    if domain:
        model.opset_import.append(helper.make_opsetid(domain, 1))
    return model, feed


def compute(op_type, *inputs, **settings):
    """The node's only output, or the list of them."""
    results = oracle.run(*build(op_type, *inputs, **settings))
    return results[0] if len(results) == 1 else results


def assert_same(found, expected):
    expected = np.asarray(expected)
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    if expected.dtype not in FLOATS:
        np.testing.assert_array_equal(found, expected)
        return
    tolerance = TOLERANCES.get(expected.dtype, 1e-5)
    np.testing.assert_allclose(found.astype("f8"), expected.astype("f8"), tolerance, tolerance / 8)


def _compare(expect, model, feed):
    for found, expected in zip(oracle.run(model, feed), expect(model, feed), strict=True):
        assert_same(found, expected)


def matches_runtime(op_type, *inputs, opset=21, **settings):
    _compare(oracle.onnx_runtime, *build(op_type, *inputs, opset=opset, **settings))


def matches_reference(op_type, *inputs, **settings):
    def evaluate(model, feed):
        with np.errstate(all="ignore"):
            return ReferenceEvaluator(model).run(None, feed)

    _compare(evaluate, *build(op_type, *inputs, **settings))
