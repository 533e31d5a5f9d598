import unittest

import numpy as np
import oracle
import pytest
from numpy.testing import assert_array_equal
from one_node import build, sample
from onnx import helper
from onnx.backend.test import BackendTest

from benday import InputError, UnsupportedError, backend

X, Y = sample(3, 5), sample(5)


def test_inputs_and_outputs_go_by_position_or_by_name():
    prepared = backend.prepare(build("Sub", X, Y)[0])
    assert_array_equal(prepared.run([X, Y])[0], X - Y)
    assert_array_equal(prepared.run({"x1": Y, "x0": X})["y0"], X - Y)


def test_a_lone_array_is_the_only_input():
    assert_array_equal(backend.run_model(build("Neg", X)[0], X).y0, -X)


def test_a_node_runs_in_the_opset_that_is_asked_for():
    node, cube = helper.make_node("Softmax", ["x"], ["y"]), sample(2, 3, 5)
    old, new = backend.run_node(node, [cube], opset_version=11), backend.run_node(node, [cube])
    np.testing.assert_allclose(old.y.sum((1, 2)), 1, 1e-5)
    np.testing.assert_allclose(new.y.sum(2), 1, 1e-5)


def test_a_node_may_omit_an_input():
    node = helper.make_node("Clip", ["x", "", "high"], ["y"])
    assert_array_equal(backend.run_node(node, [X, np.float32(1)]).y, np.minimum(X, 1))


def test_the_wrong_number_of_inputs_is_refused():
    with pytest.raises(InputError, match='1 inputs were given, but the model takes "x0", "x1"'):
        backend.run_model(build("Sub", X, Y)[0], [X])


def test_only_the_cpu_and_known_ops_are_compatible():
    model, _ = build("Neg", X)
    unknown = oracle.make_model([helper.make_node("Mystery", ["x"], ["y"])], {"x": X}, ["y"])
    assert backend.is_compatible(model) and not backend.is_compatible(unknown)
    with pytest.raises(UnsupportedError, match="CUDA"):
        backend.prepare(model, "CUDA:1")


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_the_runner_of_onnx_can_drive_it():
    tests, result = BackendTest(backend, __name__).tests, unittest.TestResult()
    names = ["test_add_bcast_cpu", "test_single_relu_model_cpu", "test_add_bcast_cuda"]
    unittest.TestSuite(map(tests, names)).run(result)
    assert result.wasSuccessful() and [test for test, _ in result.skipped] == [tests(names[2])]
