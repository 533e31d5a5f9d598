"""If and Loop, where static shapes and 32-bit integers make them differ from ONNX's."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from popart_programs import GRADIENT, SUM, construct, ints, prepared, run

import popart


@pytest.mark.parametrize("train", [False, True])
def test_a_loop_that_stops_early_leaves_rows_of_zeros(train):
    builder = popart.Builder()
    x, body = builder.addInputTensor("FLOAT", []), builder.createSubgraphBuilder()
    _, _, carried = (body.addInputTensor(kind, []) for kind in ("INT64", "BOOL", "FLOAT"))
    doubled = body.aiOnnx.add([carried, carried])
    goes_on = body.aiOnnx.less([doubled, body.aiOnnx.constant(np.float32(10))])
    for output in goes_on, doubled, doubled:
        body.addOutputTensor(output)
    last, rows = builder.aiOnnx.loop([builder.aiOnnx.constant(np.array(4)), "", x], 2, body)
    assert builder.getTensorShape(rows) == [4]
    loss = builder.aiGraphcore.identityloss([rows], SUM) if train else None
    session = prepared(builder, [last, rows, *[GRADIENT + x] * train], loss, batches=2)
    found = run(session, {x: np.array([3, 0.25], "f4")})
    assert_array_equal(found[last], [12, 4])
    assert_array_equal(found[rows], [[6, 12, 0, 0], [0.5, 1, 2, 4]])
    if train:
        assert_array_equal(found[GRADIENT + x], [6, 30])


def test_one_branch_may_give_indices_and_the_other_a_constant():
    builder = popart.Builder()
    condition, x = builder.addInputTensor("BOOL", []), builder.addInputTensor("FLOAT", [3])
    then, otherwise = builder.createSubgraphBuilder(), builder.createSubgraphBuilder()
    then.addOutputTensor(then.aiOnnx.argmax([x], keepdims=0))
    otherwise.addOutputTensor(otherwise.aiOnnx.constant(np.array(-1, "int64")))
    (y,) = builder.aiOnnx.logical_if([condition], 1, otherwise, then)
    feed = {condition: np.array([True, False]), x: np.arange(6, dtype="f4")}
    assert_array_equal(run(prepared(builder, [y], batches=2), feed)[y], ints(2, -1), strict=True)


def doubling(limit, *, by_count, starts=True):
    """It doubles x three times, or until that passes 10, and stacks the results."""
    builder = popart.Builder()
    x, body = builder.addInputTensor("FLOAT", [], "x"), builder.createSubgraphBuilder()
    trip, _, carried = (body.addInputTensor(kind, []) for kind in ("INT64", "BOOL", "FLOAT"))
    doubled = body.aiOnnx.add([carried, carried])
    tested, bound = (trip, np.int64(2)) if by_count else (doubled, np.float32(10))
    for output in body.aiOnnx.less([tested, body.aiOnnx.constant(bound)]), doubled, doubled:
        body.addOutputTensor(output)
    controls = [builder.aiOnnx.constant(np.array(value)) for value in (limit, starts)]
    return builder, builder.aiOnnx.loop([*controls, x], 2, body)[1]


@pytest.mark.parametrize("limit", [2**31 - 1, 2**63 - 1])
@pytest.mark.parametrize("by_count, rows", [(True, 3), (False, 65536)])
def test_a_huge_trip_limit_only_means_until_the_condition_ends(limit, by_count, rows):
    builder, y = doubling(limit, by_count=by_count)
    loss = builder.aiGraphcore.identityloss([y], SUM)
    found = run(prepared(builder, [y, GRADIENT + "x"], loss), {"x": np.array(1.5, "f4")})
    assert_array_equal(found[y], np.pad([3, 6, 12], (0, rows - 3)))
    assert found[GRADIENT + "x"] == 14


def test_a_loop_that_outgrows_its_rows_fails_the_run():
    builder, y = doubling(2**63 - 1, by_count=False)
    with pytest.raises(popart.poplar_application_runtime_error, match="more than 65536 trips"):
        run(prepared(builder, [y]), {"x": np.array(0, "f4")})


def test_a_huge_loop_that_never_starts_has_no_rows():
    builder, y = doubling(2**63 - 1, by_count=False, starts=False)
    assert construct(builder, [y]).getInfo(y).shape() == [0]


def test_only_what_is_stacked_counts_towards_a_huge_limit():
    builder = popart.Builder()
    x, body = builder.addInputTensor("FLOAT", [1024, 1025]), builder.createSubgraphBuilder()
    body.addInputTensor("INT64", []), body.addInputTensor("BOOL", [])
    carried = body.aiOnnx.neg([body.addInputTensor("FLOAT", [1024, 1025])])
    top = body.aiOnnx.reducemax([carried], keepdims=0)
    for output in body.aiOnnx.less([top, body.aiOnnx.constant(np.float32(10))]), carried, top:
        body.addOutputTensor(output)
    _, y = builder.aiOnnx.loop([builder.aiOnnx.constant(np.array(300)), "", x], 2, body)
    found = run(prepared(builder, [y]), {x: np.ones((1024, 1025), "f4")})
    assert_array_equal(found[y], [-1, 1] * 150)
