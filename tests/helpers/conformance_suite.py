"""The cases that the onnx package ships, and how its runner judges them."""

import random
import warnings

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner


def load(kind):
    with warnings.catch_warnings(action="ignore"):  # Making the node cases overflows on purpose.
        return {case.name: case for case in load_model_tests(kind=kind)}


def chosen(config, names, sample):
    """All of the names under `pytest tests/conformance --full`, and otherwise a seeded sample."""
    names = sorted(names)
    return names if config.getoption("--full", False) else random.Random(0).sample(names, sample)


def arrays(values):
    return [numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in values]


def assert_passes(case, found, expected):
    Runner.assert_similar_outputs(arrays(_flat(expected)), _flat(found), case.rtol, case.atol)


def _flat(outputs):
    """Each sequence as its length and its elements. The runner cannot compare a scalar in one."""
    return [y for x in outputs for y in ([np.array(len(x)), *x] if isinstance(x, list) else [x])]
