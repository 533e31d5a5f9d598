"""A model that `modelToHost` saved loads and resumes in every later release.

The files in `stored/` were written by the first release: each case below, after three runs. Never
write them again.
"""

import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from popart_programs import chain, normal, prepared, read, run

import popart

SCALED = {"automaticLossScalingSettings": popart.AutomaticLossScalingSettings(True, updatePeriod=3)}
CASES = {
    "adam": ("f4", popart.Adam({}), {"accumulation": 2}),
    "external": ("f4", popart.SGD({"defaultMomentum": (0.9, True)}), {"accumulation": 2}),
    "scaled": ("f2", popart.Adam({"lossScaling": (8, False)}), {"accumulation": 2} | SCALED),
}


def session_of(case, path=None):
    dtype, optimizer, fields = CASES[case]
    builder, loss = chain([normal(3, 3, seed=i, dtype=dtype) / 2 for i in range(2)])
    if case == "external" and not path:
        builder.saveInitializersExternally(["w0", "w1"], "external.data")
    return prepared(path or builder, [], loss, optimizer, **fields)


def train(session, case, runs):
    for number in runs:
        run(session, {"x": normal(2, 2, 3, seed=number, dtype=CASES[case][0])})
    return session


@pytest.mark.parametrize("case", CASES)
def test_a_released_model_resumes(case, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    train(session_of(case), case, range(7)).modelToHost("straight.onnx")
    expected = onnx.load("straight.onnx").graph.initializer
    shutil.copytree(Path(__file__).parent / "stored", tmp_path, dirs_exist_ok=True)
    stored, session = onnx.load(f"{case}.onnx").graph.initializer, session_of(case, f"{case}.onnx")
    for tensor in stored:
        assert_array_equal(read(session, tensor.name), onnx.numpy_helper.to_array(tensor))
    train(session, case, range(3, 7)).modelToHost("resumed.onnx")
    found = {
        x.name: onnx.numpy_helper.to_array(x) for x in onnx.load("resumed.onnx").graph.initializer
    }
    assert found.keys() == {x.name for x in expected} and len(stored) > 3
    for tensor in expected:
        tolerance = 4 * np.finfo(CASES[case][0]).eps
        assert_allclose(
            found[tensor.name], onnx.numpy_helper.to_array(tensor), tolerance, tolerance
        )
