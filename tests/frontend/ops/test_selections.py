import numpy as np
import oracle
import pytest
from layers import node
from one_node import assert_same, compute, matches_reference, matches_runtime, sample

from benday.api.compile import compilation
from benday.dialects import graph
from benday.passes.rewriting import find
from benday.support.errors import BendayError


@pytest.mark.parametrize(
    "x",
    [
        sample(3, 5, 7, dtype="?"),
        np.array([0, -0.0, np.nan, 2], "f2"),
        np.zeros((2, 3), "i4"),
        sample(2, 0),
    ],
)
def test_non_zero(x):
    assert_same(compute("NonZero", x), np.array(np.nonzero(x)))


@pytest.mark.parametrize("axis", [None, 0, -1])
@pytest.mark.parametrize("condition", [[0, 1, 1], [0, 0], [1, 0, 1, 0, 0, 0, 0]], ids=str)
def test_compress(condition, axis):
    matches_reference("Compress", sample(3, 5), np.array(condition, "?"), axis=axis)


def test_compress_cannot_choose_past_the_end():
    with pytest.raises(BendayError, match="out of range"):
        compute("Compress", sample(2), np.array([True, False, True]))


@pytest.mark.parametrize("ordered", [0, 1])
@pytest.mark.parametrize("axis", [None, 0, -1])
def test_unique(axis, ordered):
    x = sample(13, 3, dtype="i8", low=-1, high=0)[:, [0, 1, 0, 2]]
    matches_runtime("Unique", x, axis=axis, sorted=ordered, outputs=4)


@pytest.mark.parametrize("values", [[], [3], [np.nan, 1, np.nan, -np.inf, 1]], ids=str)
def test_unique_edge_values(values):
    x = np.array(values, "f4")
    expected = np.unique(x, return_index=True, return_inverse=True, return_counts=True)
    for found, wanted in zip(compute("Unique", x, outputs=4), expected, strict=True):
        assert_same(found, wanted)


@pytest.mark.parametrize("centred", [0, 1])
@pytest.mark.parametrize("most, floor", [(3, None), (2**63 - 1, 1.0), (0, None), (5, 9.0)])
def test_non_max_suppression(most, floor, centred):
    boxes, scores = sample(2, 37, 4, low=0), sample(2, 3, 37)
    thresholds = [None if t is None else np.array([t], "f4") for t in (0.2, floor)]
    limit = np.array([most])
    matches_runtime(
        "NonMaxSuppression", boxes, scores, limit, *thresholds, center_point_box=centred
    )


def test_a_mask_that_is_spelled_twice_is_counted_once(monkeypatch):
    x, nodes, measures = sample(5, 7), [], []
    for name, limit in {"a": "one", "b": "two", "c": "also_one"}.items():
        nodes += [node("Less", f"x {limit}", f"{name}?"), node("NonZero", f"{name}?", name)]
    limits = {"one": np.float32(1), "two": np.float32(2), "also_one": np.float32(1)}

    def count_measures(stage, module):
        if stage == "import":
            measures.append(len(list(find(module, graph.MeasureOp))))

    monkeypatch.setattr(compilation, "observers", [count_measures])
    found = oracle.run(oracle.make_model(nodes, {"x": x}, ["a", "b", "c"], limits), {"x": x})
    for positions, limit in zip(found, limits.values(), strict=True):
        assert_same(positions, np.nonzero(x < limit))
    assert measures == [2]
