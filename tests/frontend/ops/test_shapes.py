import numpy as np
import pytest
from one_node import assert_same, compute, matches_reference, matches_runtime, sample

from benday.support.dtypes import DTYPES
from benday.support.errors import ModelError

X = sample(3, 4, 5)
LOWEST, HIGHEST = -(2**63), 2**63 - 1


def test_attributes_that_became_inputs():
    matches_runtime("Slice", X, opset=9, starts=[1, -3], ends=[9, -1], axes=[2, 0])
    matches_runtime("Slice", X, opset=9, starts=[1], ends=[2])
    matches_runtime("Pad", X, opset=10, pads=[1, 0, -2, 0, 2, 1], value=1.5)
    matches_runtime("Split", X, opset=11, split=[1, 0, 4], axis=-1, outputs=3)
    matches_runtime("Split", X, opset=11, axis=1, outputs=2)
    matches_runtime("Unsqueeze", X, opset=11, axes=[-1, 0, 2])
    matches_runtime("Squeeze", sample(1, 3, 1), opset=11, axes=[-1])
    matches_runtime("Squeeze", sample(1, 3, 1), opset=11)


def test_squeeze_takes_no_axes_for_all():
    matches_runtime("Squeeze", sample(1, 3, 1, 2), np.zeros(0, "i8"))


@pytest.mark.parametrize(
    "start, end, step",
    [
        (-1, LOWEST, -1),
        (HIGHEST, LOWEST, -2),
        (3, 0, -2),
        (1, 3, -1),
        (3, 1, 1),
        (-9, LOWEST, -1),
        (LOWEST, HIGHEST, 3),
        (5, 9, 1),
        (0, 5, 100),
    ],
)
def test_slices_backwards_and_empty(start, end, step):
    matches_runtime("Slice", X, [start], [end], [-1], [step])


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_pads(mode):
    matches_runtime("Pad", X, [2, 0, 1, 1, 3, 0], mode=mode)
    longer_than_the_axis = compute("Pad", X, [7, 0, 0, 11], None, [-1, 0], mode=mode)
    assert_same(longer_than_the_axis, np.pad(X, [(0, 11), (0, 0), (7, 0)], mode))
    expected = np.pad(X[:, :, 2:], [(0, 0), (0, 0), (0, 2)], mode)
    assert_same(compute("Pad", X, [0, 0, -2, 0, 0, 2], mode=mode), expected)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_movement_keeps_every_type(dtype):
    x = sample(3, 5, dtype=dtype)
    matches_reference("Pad", x, [1, 0, 0, 2], np.ones((), dtype))
    matches_reference("Trilu", x, np.array(-1), upper=0)
    matches_reference("Concat", x, x[:0], x[:1], axis=-2)


@pytest.mark.parametrize(
    "op, inputs, attributes",
    [
        ("Reshape", [sample(0, 4), [0, 2, 2]], {}),
        ("Reshape", [sample(0, 4), [3, 0]], {"allowzero": 1}),
        ("Reshape", [sample(0, 4), [-1, 2]], {}),
        ("Reshape", [sample(1, 1), np.zeros(0, "i8")], {}),
        ("Flatten", [X], {"axis": 3}),
        ("Flatten", [sample(2, 0, 3)], {"axis": -1}),
        ("Expand", [sample(3, 1), [2, 1, 0]], {}),
        ("Expand", [X, [1]], {}),
        ("Tile", [X, [2, 1, 3]], {}),
        ("Tile", [X, [2, 0, 3]], {}),
        ("Transpose", [sample(2, 0, 3)], {}),
        ("Pad", [sample(0, 2), [1, 0, 1, 1]], {}),
        ("Split", [sample(7, 0)], {"num_outputs": 3, "outputs": 3}),
        ("Trilu", [sample(2, 0, 3)], {}),
        ("CenterCropPad", [X, [2, 6]], {"axes": [-1, 0]}),
        ("DepthToSpace", [sample(2, 18, 2, 5)], {"blocksize": 3, "mode": "CRD"}),
        ("SpaceToDepth", [sample(2, 2, 6, 9)], {"blocksize": 3}),
    ],
)
def test_edge_shapes(op, inputs, attributes):
    matches_runtime(op, *inputs, **attributes)


@pytest.mark.parametrize(
    "op, inputs, attributes, cause",
    [
        ("Reshape", [[7, -1]], {}, "cannot reshape"),
        ("Squeeze", [[0]], {}, "size one"),
        ("Unsqueeze", [[1, -4]], {}, "distinct"),
        ("Split", [[1, 1]], {"outputs": 2}, "cannot split"),
        ("Slice", [[0, 0], [1, 1], [0, -3]], {}, "twice"),
        ("Slice", [[0], [1], [0], [0]], {}, "zero"),
        ("Pad", [[1, 1]], {}, "two entries"),
        ("Pad", [[0] * 6], {"mode": "mirror"}, "mirror"),
        ("Tile", [[2]], {}, "each axis"),
        ("Expand", [[2, 4, 5]], {}, "broadcast"),
    ],
)
def test_malformed_nodes_are_named(op, inputs, attributes, cause):
    with pytest.raises(ModelError, match=f"{op}.*{cause}"):
        compute(op, X, *inputs, **attributes)
