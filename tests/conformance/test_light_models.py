"""The nine classic image classifiers that onnx ships with constant weights."""

from pathlib import Path

import onnx
from conformance_suite import assert_passes, chosen, load
from onnx.backend.test.runner import Runner

from benday import backend

CASES = load("real")


def pytest_generate_tests(metafunc):
    metafunc.parametrize("name", chosen(metafunc.config, CASES, 1))


def test_light_model(name):
    path = Path(onnx.__file__).parents[1] / CASES[name].url
    model = onnx.load(path)
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = [Runner.generate_dummy_data(x) for x in model.graph.input if x.name not in weights]
    expected = onnx.load_tensor(path.with_name(f"{path.stem}_output_0.pb"))
    assert_passes(CASES[name], backend.run_model(model, inputs), [expected])
