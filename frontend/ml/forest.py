"""Decision trees as flat tables, and the walk that takes every sample down every tree in step."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from ...dialects import functions as f
from ...dialects.control_flow import for_loop
from ...dialects.tensor import Tensor, constant, where
from ...support.dtypes import FLOAT32, FLOAT64, INT32
from ...support.errors import ModelError


class Test(IntEnum):
    """How a branch compares a feature with its threshold, numbered as in TreeEnsemble."""

    LEQ, LT, GTE, GT, EQ, NEQ = range(6)


@dataclass(frozen=True)
class Forest:
    """The branches are numbered from 0, and the leaves on from there."""

    roots: np.ndarray
    features: np.ndarray
    tests: np.ndarray
    thresholds: np.ndarray
    if_true: np.ndarray
    if_false: np.ndarray
    missing_is_true: np.ndarray
    leaves: int

    def depth(self) -> int:
        branches, nodes = len(self.features), self.roots
        for depth in range(branches + 1):
            if ((nodes < 0) | (nodes >= branches + self.leaves)).any():
                raise ModelError("a tree refers to a node that does not exist")
            if not (nodes := np.unique(nodes[nodes < branches])).size:
                return depth
            nodes = np.concatenate([self.if_true[nodes], self.if_false[nodes]])
        raise ModelError("a tree has a cycle")

    def reached(self, x: Tensor) -> Tensor:
        """The leaf of each tree [trees, samples], for the rows of `x`."""
        depth, used = self.depth(), self.features
        if used.size and not 0 <= int(used.min()) <= int(used.max()) < x.shape[1]:
            raise ModelError(f"its trees read the features up to {used.max()} of {x.info}")
        x = x.cast(FLOAT64 if FLOAT64 in (x.dtype, self.thresholds.dtype) else FLOAT32)
        level = _Level(self, x)
        nodes = constant(self.roots, INT32)[:, None].broadcast((len(self.roots), x.shape[0]))
        return for_loop(depth, [nodes], [], lambda at: [level.below(at)])[0] - len(used)


class _Level:
    """Every test becomes `low <= x <= high`, and a leaf a branch that leads to itself."""

    def __init__(self, forest: Forest, x: Tensor) -> None:
        tests, high = forest.tests, forest.thresholds.astype(x.dtype)
        is_point = np.isin(tests, (Test.EQ, Test.NEQ))
        is_negated = np.isin(tests, (Test.GTE, Test.GT, Test.NEQ))
        is_strict = np.isin(tests, (Test.LT, Test.GTE))
        nan_is_inside = (forest.missing_is_true | (tests == Test.NEQ)) != is_negated
        children = np.stack([forest.if_false, forest.if_true], 1)
        children[is_negated] = children[is_negated, ::-1]
        leaves = len(tests) + np.arange(forest.leaves)

        # Lookups are clamped, so leaves need no entries in the other tables.
        self.children = constant(np.concatenate([children.ravel(), leaves.repeat(2)]), INT32)
        self.features = constant(forest.features, INT32)
        self.high = constant(np.where(is_strict, np.nextafter(high, -np.inf), high), x.dtype)
        self.low = constant(np.where(is_point, high, -np.inf), x.dtype) if is_point.any() else None
        self.nan_is_inside = constant(nan_is_inside) if nan_is_inside.any() else None
        self.columns = f.stop_gradient(x).swap_axes(0, 1)

    def below(self, nodes: Tensor) -> Tensor:
        x = f.gather(self.columns, f.take(self.features, nodes, 0), 0)
        is_inside = x <= f.take(self.high, nodes, 0)
        if self.low is not None:
            is_inside &= x >= f.take(self.low, nodes, 0)
        if self.nan_is_inside is not None:
            is_inside = where(f.is_nan(x), f.take(self.nan_is_inside, nodes, 0), is_inside)
        return f.take(self.children, 2 * nodes + is_inside.cast(INT32), 0)
