"""An absurd attribute is refused with the name of its node, or costs nothing."""

import numpy as np
import pytest
from layers import like_runtime, node, subgraph
from one_node import assert_same, compute, sample

import benday

IMAGE, FILTERS, VECTOR = sample(1, 2, 4, 5), sample(2, 2, 2, 2), sample(3)
MANY = 10**9
GROWING = subgraph(
    {"i": ("i8", []), "go": ("?", []), "a": ("f4", None)},
    "go b",
    node("Concat", "a x2", "b", axis=0),
)
NEGATING = subgraph({"a": ("f4", [])}, "b", node("Neg", "a", "b"))


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes"),
    [
        ("Split", [VECTOR], {"num_outputs": MANY}),
        ("Tile", [IMAGE, [1, 1, MANY, MANY]], {}),
        ("Range", [0, MANY, 1], {}),
        ("OneHot", [np.array([1]), MANY, VECTOR[:2]], {}),
        ("Pad", [VECTOR, [MANY, 0]], {"mode": "reflect"}),
        ("Unsqueeze", [VECTOR, list(range(70))], {}),
        ("Resize", [IMAGE, None, None, [1, 2, 4, MANY]], {"mode": "cubic"}),
        ("DFT", [sample(1, 4, 1), MANY], {}),
        ("MaxPool", [IMAGE], {"kernel_shape": [10**5] * 2, "auto_pad": "SAME_UPPER"}),
        (
            "LpPool",
            [IMAGE],
            {"kernel_shape": [2, 2], "dilations": [10**5] * 2, "pads": [50_000] * 4},
        ),
        ("AveragePool", [IMAGE], {"kernel_shape": [10**5, 1], "pads": [10**5 - 1, 0] * 2}),
        ("Conv", [IMAGE, FILTERS], {"strides": [MANY] * 2, "pads": [MANY] * 4}),
        ("Conv", [IMAGE, FILTERS], {"dilations": [10**5] * 2, "auto_pad": "SAME_UPPER"}),
        ("ConvTranspose", [IMAGE, FILTERS], {"strides": [10**4] * 2}),
        ("ConvTranspose", [IMAGE, FILTERS], {"pads": [MANY] * 4}),
        ("Loop", [MANY, None, VECTOR], {"body": GROWING}),
        ("Scan", [VECTOR], {"body": NEGATING, "num_scan_inputs": MANY}),
    ],
)
def test_past_a_limit(op_type, inputs, attributes):
    too_large = op_type in ("Tile", "Range", "OneHot", "Pad", "Resize", "DFT")
    error = benday.ResourceError if too_large else benday.ModelError
    with pytest.raises(error, match=rf'node "y0" \({op_type}\)'):
        compute(op_type, *inputs, **attributes)


@pytest.mark.parametrize(
    ("op_type", "inputs"),
    [("Expand", [sample(1), [10**6] * 2]), ("ConstantOfShape", [[10**6] * 2])],
)
def test_past_the_memory(op_type, inputs):
    with pytest.raises(benday.ResourceError, match=rf'node "y0" \({op_type}\)'):
        compute(op_type, *inputs)


def test_a_block_longer_than_its_axis():
    codes, scales = sample(3, 7, dtype="i1"), sample(3, 1)
    assert_same(compute("DequantizeLinear", codes, scales, block_size=2**62), codes * scales)


def test_a_window_wider_than_all_channels():
    like_runtime("LRN", IMAGE, size=9, alpha=2.0)
    energy = (IMAGE * IMAGE).sum(1, keepdims=True)
    found = compute("LRN", IMAGE, size=2**40, alpha=2.0**40, beta=1.0)
    assert_same(found, IMAGE / (1 + energy))


def test_skips_longer_than_the_text():
    grams = {"ngram_counts": [0, 1], "ngram_indexes": [0, 1], "pool_int64s": [1, 2, 3]}
    lengths = {"min_gram_length": 1, "max_gram_length": 2, "max_skip_count": MANY}
    found = compute("TfIdfVectorizer", np.array([2, 1, 2, 3, 3]), mode="TF", **grams, **lengths)
    assert_same(found, np.array([1, 4], "f4"))
