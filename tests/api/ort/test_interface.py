"""The same code gives the same results on ONNX Runtime and on Benday."""

import queue
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from one_node import sample
from sized import parsed

import benday

X = sample(3, 5)


@pytest.fixture(params=[benday, onnxruntime], ids=lambda module: module.__name__)
def ort(request):
    return request.param


@pytest.fixture
def path(tmp_path):
    text = """(float[n, 5] x, float gain) => (float[n, width] y, z) {
        scaled = Mul(x, gain)  y = MatMul(scaled, w)  z = Transpose(x)
    }"""
    onnx.save(parsed(text, w=sample(5, 5)), tmp_path / "model.onnx")
    return str(tmp_path / "model.onnx")


FEED = {"x": X, "gain": np.array(2, "f4")}
Y = 2 * X @ sample(5, 5)


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, 1e-5, 1e-5)


def test_the_ways_in_which_libraries_make_a_session(ort, path):
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.execution_mode = -1, ort.ExecutionMode.ORT_SEQUENTIAL
    options.add_session_config_entry("some.key", "1")
    providers = [("CPUExecutionProvider", {"arena_extend_strategy": "kSameAsRequested"})]
    session = ort.InferenceSession(
        path_or_bytes=path, sess_options=options, providers=providers, extra=1
    )
    assert (session._model_path, session._providers) == (path, session.get_providers())
    assert session.get_session_options().get_session_config_entry("some.key") == "1"
    assert ort.get_device() == "CPU"
    assert_close(session.run(["y"], FEED | {"gain": np.array([2], "f4")}, ort.RunOptions())[0], Y)


def test_outputs_have_inferred_shapes(ort, path):
    for _ in range(2):
        found = [(x.type, x.shape) for x in ort.InferenceSession(path).get_outputs()]
        assert found == [("tensor(float)", ["n", 5]), ("tensor(float)", [5, "n"])]


def test_values_share_memory_with_arrays(ort, path):
    session, x = ort.InferenceSession(path), np.zeros_like(X)
    feed = {name: ort.OrtValue.ortvalue_from_numpy(y) for name, y in (FEED | {"x": x}).items()}
    feed["x"].update_inplace(X)
    assert feed["x"].data_ptr() == x.ctypes.data and (x == X).all()
    y, _ = session.run_with_ort_values(None, feed)
    assert (y.shape(), y.data_type(), y.element_type()) == ([3, 5], "tensor(float)", 1)
    assert_close(y.numpy(), Y)
    assert_close(session.run(["y"], feed)[0], Y)


def test_bound_outputs_are_written_in_place(ort, path):
    session, x, y = ort.InferenceSession(path), X.copy(), np.zeros_like(Y)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_cpu_input("gain", FEED["gain"])
    binding.bind_output("z")
    binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
    for factor in 1, 3:
        x[...] = factor * X
        session.run_with_iobinding(binding)
        assert_close(y, factor * Y)
    assert binding.get_outputs()[1].data_ptr() == y.ctypes.data
    assert_close(binding.copy_outputs_to_cpu()[0], 3 * X.T)


def test_an_output_may_be_bound_to_the_memory_of_an_input(path):
    session, x = benday.InferenceSession(path), sample(301, 5)
    binding, expected = session.io_binding(), x.T.ravel()
    binding.bind_cpu_input("x", x)
    binding.bind_output("z", "cpu", 0, np.float32, [5, 301], x.ctypes.data)
    session.run_with_iobinding(binding)
    np.testing.assert_array_equal(x.ravel(), expected)


def test_a_buffer_that_does_not_fit_is_left_alone(path):
    session, y = benday.InferenceSession(path), np.zeros((2, 5), "f4")
    binding = session.io_binding()
    for name, x in FEED.items():
        binding.bind_cpu_input(name, x)
    with pytest.raises(benday.InputError, match=r'"y" is float32.* bound to tensor\(double\)'):
        binding.bind_ortvalue_output("y", benday.OrtValue.ortvalue_from_numpy(y.astype("f8")))
    binding.bind_ortvalue_output("y", benday.OrtValue.ortvalue_from_numpy(y))
    with pytest.raises(benday.InputError, match='"y" must be 60 contiguous'):
        session.run_with_iobinding(binding)
    assert not y.any()


def test_a_call_in_the_background(path):
    session, answers = benday.InferenceSession(path), queue.Queue()
    session.run_async(["y"], FEED, lambda *answer: answers.put(answer), "mine")
    (y,), data, error = answers.get()
    assert (data, error) == ("mine", "")
    assert_close(y, Y)
    (options := benday.RunOptions()).terminate = True
    session.run_async(["y"], FEED, lambda *answer: answers.put(answer), None, options)
    assert "terminate" in answers.get()[2]


def test_an_option_of_benday_is_not_ignored_as_an_extra_keyword(path):
    with pytest.raises(benday.InputError, match=r"Options\(threads="):
        benday.InferenceSession(path, threads=1)


PATCHED = """
import importlib.metadata, importlib.util, sys
if sys.argv[2] == "absent":
    sys.modules["onnxruntime"] = None
import benday
benday.patch_onnxruntime()
benday.patch_onnxruntime()
assert importlib.util.find_spec("onnxruntime")
import onnxruntime
from onnxruntime import InferenceSession, SessionOptions
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument, NoSuchFile
from onnxruntime.capi.onnxruntime_inference_collection import OrtValue
if sys.argv[2] == "absent":
    from onnxruntime.transformers.io_binding_helper import TypeHelper
    assert TypeHelper.ort_type_to_numpy_type("tensor(float)").__name__ == "float32"
assert importlib.metadata.version("onnxruntime") == onnxruntime.__version__
assert InferenceSession is benday.InferenceSession and not hasattr(onnxruntime, "SparseTensor")
try:
    InferenceSession(sys.argv[1] + ".missing")
except NoSuchFile:
    try:
        InferenceSession(sys.argv[1]).run(None, {"x": [1.0]})
    except InvalidArgument:
        print("caught")
"""


@pytest.mark.parametrize("installation", ["present", "absent"])
def test_patching(path, installation):
    command = [sys.executable, "-c", PATCHED, path, installation]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "caught\n"
