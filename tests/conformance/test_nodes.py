"""ONNX's node tests, through `benday.backend` and compiled code, at their own tolerances."""

from fnmatch import fnmatch

import numpy as np
import pytest
from conformance_suite import arrays, assert_passes, chosen, load
from onnx import TensorProto
from onnx.reference import ReferenceEvaluator

from benday import UnsupportedError, backend
from benday.support.dtypes import FLOATS

CASES = load("node")


def named(*patterns):
    return [name for name in sorted(CASES) if any(fnmatch(name, p) for p in patterns)]


def takes_strings(case):
    return any(x.type.tensor_type.elem_type == TensorProto.STRING for x in case.model.graph.input)


REFUSED = [*named("test_image_decoder_*"), *(x for x in sorted(CASES) if takes_strings(CASES[x]))]
DISPUTED = named(
    # Before opset 29 the function's body is log(sum(exp(x))), which loses the expected digits.
    "test_logsoftmax_small_log_probability_*_expanded",
    "test_logsoftmax_small_log_probability_*_expanded_ver18",
    # Benday counts an overhanging window as PyTorch and ONNX Runtime do.
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
)
ONE_DRAW = named("test_bernoulli*")
"""These expect one particular draw from NumPy's generator."""
ONE_MASK = [name for name in named("test_training_dropout*") if "zero_ratio" not in name]
"""These expect the mask that NumPy's generator gives for their seed."""
NOISY = named(
    "test_dft_inverse", "test_dft_inverse_opset19", "test_attention_4d_causal_fp16_expanded"
)
"""The rounding errors in what these expect are larger than their tolerances."""
ORDINARY = CASES.keys() - {*REFUSED, *DISPUTED, *ONE_DRAW, *ONE_MASK, *NOISY}


def pytest_generate_tests(metafunc):
    if metafunc.function is test_node:
        metafunc.parametrize("name", chosen(metafunc.config, ORDINARY, 150))


def test_node(name):
    case = CASES[name]
    prepared = backend.prepare(case.model)
    for inputs, expected in case.data_sets:
        assert_passes(case, prepared.run(arrays(inputs)), expected)


def test_few_cases_are_set_apart():
    assert len(DISPUTED) == 19
    assert len(ORDINARY) >= 0.97 * (len(CASES) - len(DISPUTED))


@pytest.mark.parametrize("name", REFUSED)
def test_strings_and_images_are_refused_by_name(name):
    with pytest.raises(UnsupportedError, match=r'ImageDecoder|input ".+" has .* type string'):
        backend.prepare(CASES[name].model)


@pytest.mark.parametrize("name", ONE_DRAW)
def test_draws_have_the_right_distribution(name):
    ((inputs, (expected,)),), count = CASES[name].data_sets, 4000
    prepared, p = backend.prepare(CASES[name].model), inputs[0]
    draws = np.stack([prepared.run(inputs)[0] for _ in range(count)])
    assert (draws.dtype, draws.shape[1:]) == (expected.dtype, expected.shape)
    assert set(np.unique(draws)) == {0, 1}
    # The function's body in the standard is `uniform > p`, though the op's definition gives 1 with
    # probability p. An expanded case is a graph of that body, and is run as it is written.
    is_inverted = "Greater" in [node.op_type for node in CASES[name].model.graph.node]
    deviation = np.sqrt(p * (1 - p) / count)
    assert (abs(draws.mean(0) - (1 - p if is_inverted else p)) < 4.5 * deviation).all()


@pytest.mark.parametrize("name", ONE_MASK)
def test_masks_have_the_right_distribution(name):
    ((inputs, expected),), count = CASES[name].data_sets, 4000
    prepared, (x, ratio, _) = backend.prepare(CASES[name].model), inputs
    kept = np.zeros(x.shape)
    for _ in range(count):
        found = prepared.run(inputs)
        mask = found[0] != 0
        assert_passes(CASES[name], found, [x * mask / (1 - ratio), mask][: len(expected)])
        kept += mask
    assert (abs(kept / count - (1 - ratio)) < 4.5 * np.sqrt(ratio * (1 - ratio) / count)).all()


def correctly_rounded(model, inputs):
    """The outputs when ONNX's reference computes each node in float64, and rounds it once."""
    values = dict(zip((port.name for port in model.graph.input), inputs, strict=True))
    opsets = {opset.domain: opset.version for opset in model.opset_import}
    for node in model.graph.node:
        run = ReferenceEvaluator(node, opsets=opsets).run
        narrow = {name: np.asarray(values[name]) for name in node.input if name}
        wide = {name: x.astype("f8") if x.dtype in FLOATS else x for name, x in narrow.items()}
        for name, y, exact in zip(node.output, run(None, narrow), run(None, wide), strict=True):
            values[name] = np.asarray(exact).astype(y.dtype)
    return [values[port.name] for port in model.graph.output]


@pytest.mark.parametrize("name", NOISY)
def test_the_right_answer_where_the_expected_one_is_noisy(name):
    case = CASES[name]
    ((inputs, expected),) = case.data_sets
    right = correctly_rounded(case.model, inputs)
    assert_passes(case, backend.run_model(case.model, inputs), right)
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        assert_passes(case, right, expected)
