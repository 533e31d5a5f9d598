"""One program serves every size of a model's free axes."""

import numpy as np
import pytest
from free_axes import Case, Free, check_compiles_once, one
from layers import node, reference, unit


def floats(*values):
    return np.array(values, "float32")


def indices(axes):
    """-1, 0 and 1, which suit any axis of two or more."""
    return Free(axes, "int64")


def fed(function, axes="1"):
    return Free(axes, "int64", function)


ROWS = "n=7 m=5, n=1 m=1, n=0 m=3, n=19 m=2, n=3 m=0"
FILLED = "n=7 m=5, n=1 m=1, n=0 m=3, n=19 m=2"
PICKS = "n=7 m=5 k=3, n=2 m=2 k=1, k=0, n=19 m=3 k=11"

SELECTIONS = {
    "NonZero": one("NonZero", Free("n m", "bool"), calls=ROWS),
    "Compress": one("Compress", "n 3", Free("m", "bool"), axis=0, calls="n=7 m=5, m=7, m=0, n=0"),
    "Unique": one("Unique", Free("n m", "int64"), outputs=4, calls=ROWS),
    "Unique rows": one(
        "Unique", Free("n m", "int64"), outputs=4, axis=0, sorted=0, calls="n=19 m=2, n=1 m=1, n=7"
    ),
    "NonMaxSuppression": one(
        "NonMaxSuppression",
        *("n m 4", "n 3 m", [5], floats(0.2), floats(0.5)),
        calls="n=2 m=37, n=1 m=1, m=0, n=3 m=11",
    ),
    "TopK": one(
        "TopK", "n m", fed(lambda k, **_: [k]), outputs=2, calls="n=3 m=7 k=2, k=1, k=0, m=19 k=19"
    ),
    "TopK of at most all that pass": Case(
        [
            node("Greater", "x zero", "passes"),
            node("Compress", "x passes", "kept"),
            node("Shape", "kept", "count"),
            node("Min", "count most", "k"),
            node("TopK", "kept k", "values places"),
        ],
        {"x": "n", "zero": np.float32(0), "most": [5]},
        "n=37, n=0, n=1, n=2, n=7, n=2001",
    ),
    "ArgMax": one("ArgMax", "n m", axis=1, select_last_index=1, calls=FILLED),
    "Hardmax": one("Hardmax", "n m", calls=ROWS),
}

INDEXING = {
    "Gather": one("Gather", "n m", indices("k"), axis=1, calls=PICKS),
    "Gather from the end": one("Gather", "n m", [-2, -1], axis=1, calls="n=3 m=7, n=0, n=1 m=2"),
    "GatherElements": one("GatherElements", "n m", indices("k 2"), axis=1, calls=PICKS),
    "GatherND": one("GatherND", "n m 3", indices("k 2"), calls=PICKS),
    "ScatterElements": one(
        "ScatterElements",
        *("n m", indices("k 2"), "k 2"),
        axis=1,
        reduction="add",
        calls=PICKS + ", k=19",
    ),
    "ScatterND": one("ScatterND", "n m", indices("k 1"), "k m", reduction="max", calls=PICKS),
    "ReverseSequence": one(
        "ReverseSequence", "m n 2", fed(lambda n, m: np.arange(n) % m + 1, "n"), calls=FILLED
    ),
    "ReduceMean": one("ReduceMean", "n m", [1], calls=FILLED),
    "ReduceLogSumExp": one("ReduceLogSumExp", "n m", [1], calls=ROWS),
    "CumSum": one("CumSum", "n m", np.int64(1), exclusive=1, reverse=1, calls=ROWS),
    "Pow": one("Pow", "n m", np.float32(3), calls=ROWS),
}

CASES = SELECTIONS | INDEXING


@pytest.mark.parametrize("name", CASES)
def test_it_compiles_once(name, compilations):
    check_compiles_once(CASES[name], compilations)
