"""Models as skl2onnx writes them."""

import numpy as np
import oracle
import pytest
from skl2onnx import to_onnx
from sklearn import ensemble, impute, linear_model, preprocessing, svm, tree
from sklearn.pipeline import make_pipeline

import benday

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(301, 7)).astype("f4")
SIGNAL = X[:, 0] - X[:, 3] * X[:, 5] + RANDOM.normal(size=301) / 3
TARGETS = {
    "two": (SIGNAL > 0).astype(int) * 5 + 2,
    "three": np.digitize(SIGNAL, [-0.5, 0.7]),
    "names": np.array(["ant", "bee", "čmelák"])[np.digitize(SIGNAL, [-0.5, 0.7])],
}
FEW = {"n_estimators": 7, "random_state": 0}


def assert_same(found, expected):
    assert type(found) is type(expected)
    if isinstance(expected, list):
        assert found == [pytest.approx(row, abs=2e-6) for row in expected]
        return
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(found, expected, 1e-5, 2e-6)
    else:
        np.testing.assert_array_equal(found, expected)


def agrees(estimator, y=None, x=X, **options):
    model = to_onnx(estimator.fit(x, y), x[:1], options=options or None, target_opset=18)
    session = benday.InferenceSession(model)
    for rows in x[:1], x[::-3] * 1.01:
        pairs = zip(
            session.run(None, {"X": rows}), oracle.onnx_runtime(model, {"X": rows}), strict=True
        )
        for found, expected in pairs:
            assert_same(found, expected)
    return session


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    "classifier",
    [
        ensemble.RandomForestClassifier(**FEW),
        ensemble.GradientBoostingClassifier(**FEW),
        make_pipeline(preprocessing.StandardScaler(), linear_model.LogisticRegression()),
    ],
    ids=["forest", "boosting", "logistic"],
)
def test_classifiers(classifier, target):
    agrees(classifier, TARGETS[target])


@pytest.mark.parametrize(
    "classifier",
    [tree.DecisionTreeClassifier(), svm.LinearSVC(), linear_model.SGDClassifier(random_state=0)],
)
def test_other_classifiers_with_named_classes(classifier):
    agrees(classifier, TARGETS["names"])


@pytest.mark.parametrize(
    "regressor",
    [
        ensemble.ExtraTreesRegressor(**FEW),
        ensemble.GradientBoostingRegressor(**FEW),
        linear_model.Ridge(),
    ],
)
def test_regressors(regressor):
    agrees(regressor, SIGNAL)


def test_preparing_features():
    holed = np.where(X > 1.2, np.nan, X)
    steps = impute.SimpleImputer(), preprocessing.RobustScaler(), preprocessing.Normalizer("l1")
    agrees(make_pipeline(*steps), x=holed)


def test_ports_are_described_as_in_onnx_runtime():
    session = agrees(linear_model.LogisticRegression(), TARGETS["names"])
    types = [port.type for port in session.get_outputs()]
    assert types == ["tensor(string)", "seq(map(string,tensor(float)))"]


def test_a_saved_model_opens_warm_with_its_labels(tmp_path):
    classifier = linear_model.LogisticRegression().fit(X, TARGETS["names"])
    (path := tmp_path / "model.onnx").write_bytes(to_onnx(classifier, X[:1]).SerializeToString())
    for _ in range(2):
        labels, _ = benday.InferenceSession(path).run(None, {"X": X})
        assert labels.tolist() == classifier.predict(X).tolist()


@pytest.mark.parametrize("target", ["two", "three"])
def test_a_tied_vote_goes_to_the_first_class_as_in_scikit_learn(target):
    forest = ensemble.RandomForestClassifier(60, random_state=0).fit(X, TARGETS[target])
    x = np.random.default_rng(1).standard_normal((3001, 7), "f4")
    ranked = np.sort(forest.predict_proba(x))
    assert (ranked[:, -1] == ranked[:, -2]).sum() > 9
    labels, _ = benday.InferenceSession(to_onnx(forest, X[:1])).run(None, {"X": x})
    np.testing.assert_array_equal(labels, forest.predict(x))
