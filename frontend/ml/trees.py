"""Tree ensembles, in the two ways in which ONNX lists them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...dialects import functions as f
from ...dialects.tensor import Tensor, constant, where
from ...support.dtypes import FLOAT32, FLOAT64, INT64
from ...support.errors import ModelError
from ..node import Node
from ..ops.reductions import arg_max
from ..registry import Limits
from .domain import KNOWN_TRANSFORM, TRANSFORMS, as_rows, imports, labels_of
from .forest import Forest, Test

AGGREGATES = {
    "AVERAGE": (np.add, 0.0, Tensor.mean),
    "SUM": (np.add, 0.0, Tensor.sum),
    "MIN": (np.minimum, np.inf, Tensor.min),
    "MAX": (np.maximum, -np.inf, Tensor.max),
}
"""How to combine votes within a leaf, what no vote is, and how to combine the trees."""
_MEMBER = 6
Lists = Mapping[str, Any]


class Votes(NamedTuple):
    leaves: np.ndarray
    targets: np.ndarray
    weights: np.ndarray

    def counted(self, reached: Tensor, shape: tuple[int, int], aggregate: str) -> Tensor:
        """[samples, targets], given the numbers of leaves and targets."""
        if self.targets.size and not 0 <= self.targets.min() <= self.targets.max() < shape[1]:
            raise ModelError(f"a leaf votes for a target outside 0 to {shape[1] - 1}")
        combine, nothing, reduce = AGGREGATES[aggregate]
        table = np.full(shape, nothing, self.weights.dtype)
        combine.at(table, (self.leaves, self.targets), self.weights)
        # Summed in float64, equal votes are a tie in whatever order the trees cast them.
        scores = reduce(f.take(constant(table), reached, 0).cast(FLOAT64), 0).cast(table.dtype)
        return where(scores.equals(nothing), 0, scores) if nothing else scores


def _floats(lists: Lists, name: str) -> np.ndarray:
    given = lists.get(f"{name}_as_tensor")
    return np.array(lists.get(name, ()), FLOAT32) if given is None else given.known()


def _missing_is_true(lists: Lists, count: int) -> np.ndarray:
    return np.array(lists.get("nodes_missing_value_tracks_true") or [0] * count, bool)


def _by_ids(lists: Lists, prefix: str) -> tuple[Forest, Votes]:
    """Nodes are listed with the ids of their tree and of themselves, and a tree's root first."""
    column = lambda name: np.array(lists[name], INT64)
    trees, modes = column("nodes_treeids"), np.array(lists["nodes_modes"])
    is_branch, keys = modes != "LEAF", trees << 32 | column("nodes_nodeids")
    numbers, order = np.argsort(np.argsort(~is_branch, stable=True)), np.argsort(keys)

    def numbered(trees: np.ndarray, ids: np.ndarray) -> np.ndarray:
        wanted = trees << 32 | ids
        found = order[np.searchsorted(keys, wanted, sorter=order).clip(max=len(keys) - 1)]
        if (keys[found] != wanted).any():
            raise ModelError("a tree refers to a node that does not exist")
        return numbers[found]

    children = lambda side: numbered(trees[is_branch], column(f"nodes_{side}nodeids")[is_branch])
    names, kinds = np.unique(modes[is_branch], return_inverse=True)
    forest = Forest(
        numbers[np.unique(trees, return_index=True)[1]],
        column("nodes_featureids")[is_branch],
        np.array([Test[name.removeprefix("BRANCH_")] for name in names], INT64)[kinds],
        _floats(lists, "nodes_values")[is_branch],
        children("true"),
        children("false"),
        _missing_is_true(lists, len(keys))[is_branch],
        int((~is_branch).sum()),
    )
    leaves = numbered(column(f"{prefix}_treeids"), column(f"{prefix}_nodeids")) - is_branch.sum()
    votes = leaves, column(f"{prefix}_ids"), _floats(lists, f"{prefix}_weights")
    return forest, Votes(*(x[leaves >= 0] for x in votes))


def _plus_base(scores: Tensor, lists: Lists) -> Tensor:
    base = _floats(lists, "base_values")
    return scores + constant(base, scores.dtype) if base.size else scores


@imports(
    "TreeEnsembleRegressor",
    limits=Limits({"post_transform": TRANSFORMS, "aggregate_function": AGGREGATES}),
)
def tree_ensemble_regressor(
    x: Tensor,
    *,
    n_targets: int,
    aggregate_function: str = "SUM",
    post_transform: str = "NONE",
    **lists: Any,
) -> Tensor:
    forest, votes = _by_ids(lists, "target")
    reached = forest.reached(as_rows(x))
    scores = votes.counted(reached, (forest.leaves, n_targets), aggregate_function)
    return TRANSFORMS[post_transform](_plus_base(scores, lists)).cast(FLOAT32)


@imports("TreeEnsembleClassifier", limits=KNOWN_TRANSFORM)
def tree_ensemble_classifier(
    x: Tensor,
    *,
    node: Node,
    classlabels_int64s: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    post_transform: str = "NONE",
    **lists: Any,
) -> list[Tensor]:
    """With two classes the leaves may give one number: the second's probability, or its margin."""
    labels, transform = labels_of(classlabels_int64s, classlabels_strings, node), post_transform
    forest, votes = _by_ids(lists, "class")
    reached = forest.reached(as_rows(x))
    if labels.size != 2 or np.unique(votes.targets).size > 1:
        scores = _plus_base(votes.counted(reached, (forest.leaves, labels.size), "SUM"), lists)
        best = arg_max(scores, axis=1, keepdims=0)
    else:
        votes = votes._replace(targets=np.zeros_like(votes.targets))
        score = _plus_base(votes.counted(reached, (forest.leaves, 1), "SUM"), lists)[:, :1]
        total = float(transform == "NONE" and (votes.weights >= 0).all())
        scores, best = f.concat([total - score, score], 1), score[:, 0] > total / 2
    return [f.take(labels, best, 0), TRANSFORMS[transform](scores).cast(FLOAT32)]


def _with_members_in_chains(forest: Forest, members: np.ndarray) -> Forest:
    """A test for being in a set becomes a test for each member. NaN ends each set."""
    counts, is_set = np.ones(len(forest.tests), INT64), forest.tests == _MEMBER
    counts[is_set] = np.diff(np.flatnonzero(np.isnan(members)), prepend=-1)
    starts = np.cumsum([0, *counts, *[1] * forest.leaves])
    copies = np.arange(len(counts)).repeat(counts)
    thresholds, is_member = forest.thresholds[copies], is_set[copies]
    thresholds[is_member] = members
    goes_on = is_member & ~np.isnan(thresholds)
    return Forest(
        starts[forest.roots],
        forest.features[copies],
        np.where(is_member, Test.EQ, forest.tests[copies]),
        thresholds,
        starts[forest.if_true[copies]],
        np.where(goes_on, np.arange(len(copies)) + 1, starts[forest.if_false[copies]]),
        forest.missing_is_true[copies],
        forest.leaves,
    )


@imports(
    "TreeEnsemble",
    since=5,
    limits=Limits({"post_transform": range(5), "aggregate_function": range(4)}),
)
def tree_ensemble(
    x: Tensor,
    *,
    n_targets: int,
    aggregate_function: int = 1,
    post_transform: int = 0,
    membership_values: Tensor | None = None,
    **lists: Any,
) -> Tensor:
    """Branches and leaves are listed apart, and a child says which of the two it is."""
    column = lambda name: np.array(lists[name], INT64)
    features, targets = column("nodes_featureids"), column("leaf_targetids")
    children = lambda side: (
        column(f"nodes_{side}nodeids") + len(features) * column(f"nodes_{side}leafs")
    )
    forest = Forest(
        column("tree_roots"),
        features,
        lists["nodes_modes"].known(),
        lists["nodes_splits"].widened().known(),
        children("true"),
        children("false"),
        _missing_is_true(lists, len(features)),
        len(targets),
    )
    if membership_values is not None and (forest.tests == _MEMBER).any():
        forest = _with_members_in_chains(forest, membership_values.known())
    votes = Votes(np.arange(len(targets)), targets, lists["leaf_weights"].known().astype(x.dtype))
    aggregate = list(AGGREGATES)[aggregate_function]
    scores = votes.counted(forest.reached(as_rows(x)), (len(targets), n_targets), aggregate)
    return list(TRANSFORMS.values())[post_transform](scores)
