import numpy as np
import oracle
import pytest
from contrib import agrees, node
from one_node import sample

X, ROW = sample(2, 3, 7), sample(7)
OTHER_ROW = sample(7, seed=1)
IMAGE, FILTERS = sample(2, 3, 5, 7, low=-1, high=1), sample(5, 3, 2, 3, low=-1, high=1)
IDS = np.array([[3, 0, 8], [1, 1, 5]], "i4")
TABLES = sample(9, 7), sample(5, 7), sample(2, 7)

CASES = [
    ("Gelu", [X], {}),
    ("BiasGelu", [X, ROW], {}),
    ("FastGelu", [X, ROW], {}),
    ("QuickGelu", [X], {"alpha": 1.3}),
    ("SimplifiedLayerNormalization", [X, sample(3, 7)], {"domain": "", "axis": 1}),
    ("SkipLayerNormalization", [X, sample(3, 7), ROW, OTHER_ROW, ROW / 2], {}),
    ("SkipSimplifiedLayerNormalization", [X, sample(2, 3, 7, seed=1), ROW, OTHER_ROW], {}),
    ("EmbedLayerNormalization", [IDS, IDS % 2, *TABLES, ROW, OTHER_ROW, IDS % 2], {"outputs": 3}),
    (
        "EmbedLayerNormalization",
        [IDS, None, *TABLES[:2], None, ROW, OTHER_ROW, None, IDS[:1] // 2],
        {"outputs": 2},
    ),
    ("FusedMatMul", [X, sample(2, 3, 5)], {"transA": 1, "alpha": 0.3}),
    (
        "FusedMatMul",
        [sample(3, 2, 7), sample(5, 2, 7)],
        {"transBatchA": 1, "transBatchB": 1, "transB": 1},
    ),
    ("FusedMatMul", [ROW, sample(5, 7)], {"transA": 1, "transB": 1}),
    ("FusedGemm", [sample(3, 5), sample(7, 5), ROW], {"transB": 1, "activation": "Tanh"}),
    (
        "FusedGemm",
        [sample(3, 5), sample(5, 7), ROW],
        {"activation": "HardSigmoid", "activation_alpha": 0.1, "activation_beta": 0.4},
    ),
    ("FusedConv", [IMAGE, FILTERS, sample(5)], {"activation": "Relu", "strides": [2, 1]}),
    (
        "FusedConv",
        [IMAGE, FILTERS, None, sample(2, 5, 4, 5)],
        {"activation": "Clip", "activation_params": [-1.0, 2.0]},
    ),
    ("FusedConv", [IMAGE, FILTERS], {"activation": "LeakyRelu", "activation_params": [0.2]}),
]


@pytest.mark.parametrize(("op_type", "inputs", "settings"), CASES)
def test_values(op_type, inputs, settings):
    agrees(op_type, *inputs, **settings)


@pytest.mark.parametrize("op_type", ["SkipLayerNormalization", "SkipSimplifiedLayerNormalization"])
def test_the_sum_is_the_fourth_output(op_type):
    model, feed = node(op_type, X, X[::-1].copy(), ROW, outputs=4)
    np.testing.assert_array_equal(oracle.run(model, feed)[3], X + X[::-1])


ANGLES = sample(9, 2)
ATTENTION = [
    ("Attention", [X / 4, sample(7, 12) / 4, sample(12), np.array([3, 2], "i4")], {"num_heads": 2}),
    (
        "MultiHeadAttention",
        [sample(2, n, 6, seed=i) / 3 for i, n in enumerate((3, 5, 5))],
        {"num_heads": 2},
    ),
    ("RotaryEmbedding", [sample(2, 3, 8), np.array([2]), np.cos(ANGLES), np.sin(ANGLES)], {}),
    (
        "GroupQueryAttention",
        [
            *(sample(2, 1, 4 * n, seed=i) / 3 for i, n in enumerate((4, 2, 2))),
            *(sample(2, 2, 5, 4, seed=n) / 3 for n in range(2)),
            np.array([5, 2], "i4"),
            np.array(6, "i4"),
        ],
        {"num_heads": 4, "kv_num_heads": 2, "outputs": 3},
    ),
]


@pytest.mark.parametrize(("op_type", "inputs", "settings"), CASES + ATTENTION)
def test_gradients(op_type, inputs, settings):
    wide = [x.astype("f8") if x is not None and x.dtype == "f4" else x for x in inputs]
    oracle.check_gradients(*node(op_type, *wide, **settings))
