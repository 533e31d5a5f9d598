import numpy as np
import oracle
import pytest
from one_node import assert_same, build, sample

import benday

X = sample(9, 3)


def node(op_type, *inputs, **settings):
    model, feed = build(op_type, *inputs, opset=21, domain="ai.onnx.ml", **settings)
    model.opset_import[-1].version = 4
    return model, feed


def agrees(op_type, *inputs, **settings):
    model, feed = node(op_type, *inputs, **settings)
    for found, expected in zip(
        oracle.run(model, feed), oracle.onnx_runtime(model, feed), strict=True
    ):
        assert_same(found, expected)


@pytest.mark.parametrize(
    ("op_type", "inputs", "settings"),
    [
        ("Scaler", [sample(9, 3, dtype="i8")], {"offset": [0.5], "scale": [3.0]}),
        *(("Normalizer", [X * (X[:, :1] > 0)], {"norm": norm}) for norm in ("MAX", "L1", "L2")),
        (
            "Imputer",
            [X.astype("i8")],
            {"imputed_value_int64s": [7, 8, 9], "replaced_value_int64": 1},
        ),
        ("Binarizer", [X], {"threshold": 1.5}),
        ("ArrayFeatureExtractor", [X[0], np.array([[2], [0]])], {}),
        ("FeatureVectorizer", [X, X[::-1].copy()], {"inputdimensions": [4, 2]}),
        ("OneHotEncoder", [X], {"cats_int64s": [2, -1, 0]}),
        (
            "LabelEncoder",
            [X.astype("i8")],
            {"keys_int64s": [3, -2, 0, 1, 9], "values_floats": [0.5, 1.5, 2.5, 3.5, 4.5]},
        ),
        (
            "LabelEncoder",
            [np.array([1.5, np.nan, 0, -3], "f4")],
            {"keys_floats": [np.nan, -3.0, 1.5], "values_int64s": [4, 5, 6], "default_int64": 11},
        ),
        (
            "LabelEncoder",
            [X.astype("i8")],
            {"keys_int64s": [2, 0], "values_strings": ["two", "nil"]},
        ),
        (
            "LinearRegressor",
            [X],
            {"coefficients": sample(6).tolist(), "intercepts": [1.0, 2.0], "targets": 2},
        ),
    ],
)
def test_node(op_type, inputs, settings):
    agrees(op_type, *inputs, **settings)


def stumps(prefix, modes, targets, weights, **others):
    """A tree of one test for each mode, with its leaves listed out of order."""
    count = len(modes)
    return {
        "nodes_treeids": np.repeat(range(count), 3).tolist(),
        "nodes_nodeids": [0, 2, 1] * count,
        "nodes_featureids": [n for i in range(count) for n in (i % 3, 0, 0)],
        "nodes_modes": [x for mode in modes for x in (f"BRANCH_{mode}", "LEAF", "LEAF")],
        "nodes_values": [1.0, 0.0, 0.0] * count,
        "nodes_truenodeids": [1, 0, 0] * count,
        "nodes_falsenodeids": [2, 0, 0] * count,
        f"{prefix}_treeids": np.repeat(range(count), 2).tolist(),
        f"{prefix}_nodeids": [1, 2] * count,
        f"{prefix}_ids": targets,
        f"{prefix}_weights": weights,
        **others,
    }


ON_THRESHOLDS = np.vstack([np.round(X), [[1, 1, 1], [np.nan] * 3]]).astype("f4")
MODES = ["LEQ", "LT", "GTE", "GT", "EQ", "NEQ"]


@pytest.mark.parametrize("missing", [0, 1])
def test_each_test_on_its_threshold_and_on_nan(missing):
    trees = stumps("target", MODES, np.repeat(range(6), 2).tolist(), [1.0, 2.0] * 6, n_targets=6)
    agrees(
        "TreeEnsembleRegressor",
        ON_THRESHOLDS,
        nodes_missing_value_tracks_true=[missing] * 18,
        **trees,
    )


@pytest.mark.parametrize("aggregate", ["AVERAGE", "MIN", "MAX"])
def test_aggregates(aggregate):
    trees = stumps("target", MODES[:3], [0, 0, 1, 1, 1, 0], sample(6).tolist(), n_targets=2)
    agrees(
        "TreeEnsembleRegressor", X, aggregate_function=aggregate, base_values=[1.0, 2.0], **trees
    )


@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO", "PROBIT"])
def test_transforms(transform):
    trees = stumps("class", MODES[:3], [0, 1, 2, 0, 1, 2], sample(6, low=0.1, high=0.4).tolist())
    trees |= {"classlabels_int64s": [4, 7, 9], "post_transform": transform}
    agrees("TreeEnsembleClassifier", X, outputs=2, **trees)


@pytest.mark.parametrize(
    ("low", "settings"),
    [(0, {}), (-0.4, {}), (-0.4, {"post_transform": "LOGISTIC", "base_values": [0.1]})],
)
def test_two_classes_with_one_score(low, settings):
    trees = stumps("class", MODES[:3], [0] * 6, sample(6, low=low, high=0.33).tolist(), **settings)
    agrees("TreeEnsembleClassifier", X, outputs=2, classlabels_int64s=[4, 7], **trees)


@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC"])
def test_a_linear_classifier_with_one_score(transform):
    settings = {"coefficients": [0.5, -1.0, 0.2], "intercepts": [0.1], "classlabels_ints": [4, 7]}
    agrees("LinearClassifier", X, outputs=2, post_transform=transform, **settings)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "cycle"),
        ({"nodes_truenodeids": [5, 0, 0]}, "does not exist"),
        ({"nodes_featureids": [3, 0, 0]}, "features up to 3"),
        ({"target_ids": [0, 1]}, "target outside"),
    ],
)
def test_a_broken_tree_is_refused(change, cause):
    trees = stumps("target", ["LEQ"], [0, 0], [1.0, 2.0], n_targets=1) | change
    with pytest.raises(benday.ModelError, match=rf"TreeEnsembleRegressor.*{cause}"):
        oracle.run(*node("TreeEnsembleRegressor", X, **trees))
