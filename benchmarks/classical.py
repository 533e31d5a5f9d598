"""Models of scikit-learn, as skl2onnx writes them, on one row and on many."""

from functools import partial
from pathlib import Path

import numpy as np
from engines import inference_session
from measuring import THREADS, Effort, Row, Tables, difference, median_seconds
from processes import Failed, fresh
from speed import OUTPUT_TOLERANCE
from workloads import CACHE

MODELS = "random-forest", "gradient-boosting", "logistic-regression"
FEATURES, BATCHES = 30, (1, 1000)
ENGINES = "benday", "onnxruntime"


def path_of(name: str) -> Path:
    return CACHE / f"{name}.onnx"


def build(name: str) -> None:
    """With scikit-learn's defaults, on 5,000 rows in three classes."""
    from skl2onnx import to_onnx
    from sklearn import datasets, ensemble, linear_model, pipeline, preprocessing

    x, y = datasets.make_classification(
        5000, FEATURES, n_informative=9, n_classes=3, random_state=0
    )
    estimators = (
        ensemble.RandomForestClassifier(random_state=0),
        ensemble.GradientBoostingClassifier(random_state=0),
        pipeline.make_pipeline(preprocessing.StandardScaler(), linear_model.LogisticRegression()),
    )
    estimator = estimators[MODELS.index(name)].fit(x, y)
    model = to_onnx(estimator, x[:1].astype("f4"), options={"zipmap": False}, target_opset=18)
    path_of(name).write_bytes(model.SerializeToString())


def time_engine(engine: str, name: str, seconds: float) -> list[tuple[float, list[np.ndarray]]]:
    call = partial(inference_session(engine, str(path_of(name)), THREADS).run, None)
    draw = lambda seed, rows: np.random.default_rng(seed).standard_normal((rows, FEATURES), "f4")
    found = []
    for rows in BATCHES:
        # Repeating one row would let the processor learn its way through the trees.
        feeds = [{"X": draw(seed, rows)} for seed in range(50)]
        outputs = call(feeds[0])
        found.append((median_seconds(call, feeds, seconds), outputs))
    return found


def compare(name: str, effort: Effort) -> list[Row]:
    if not path_of(name).exists():
        fresh("classical.build", name)
    once = lambda engine: fresh("classical.time_engine", engine, name, effort.seconds)
    rounds, rows = [list(map(once, ENGINES)) for _ in range(effort.rounds)], []
    for number, batch in enumerate(BATCHES):
        ours, theirs = 1e6 * np.min([[x[number][0] for x in both] for both in rounds], axis=0)
        (labels, scores), (peer_labels, peer_scores) = (x[number][1] for x in rounds[0])
        error = difference([scores], [peer_scores])
        # ONNX Runtime's rounding may break a tie either way.
        chosen, peer_chosen = (peer_scores[range(batch), x] for x in (labels, peer_labels))
        if error > OUTPUT_TOLERANCE or not np.allclose(chosen, peer_chosen, 0, 1e-6):
            raise Failed(f"{name}: benday's labels or scores differ from onnxruntime's")
        times = {"benday (µs)": ours, "onnxruntime (µs)": theirs, "Speed-up": theirs / ours}
        rows.append({"Model": name, "Rows": batch, **times, "Difference": error})
    return rows


def measure(effort: Effort) -> Tables:
    return {"Classical models": [row for name in MODELS for row in compare(name, effort)]}
