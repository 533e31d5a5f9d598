"""An IPU's float16: saturation, stochastic rounding and floating-point checks."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from popart_programs import (
    GRADIENT,
    SUM,
    chain,
    hardware,
    normal,
    prepared,
    quadratic,
    read,
    run,
    unary,
)

import popart

LARGEST = 65504
AT_RANDOM = {"enableStochasticRounding": True}
CHECKED = {"enableFloatingPointChecks": True}


@pytest.mark.parametrize(
    "build, expected",
    [
        (lambda ops, x: ops.add([x, x]), [LARGEST, -LARGEST, 2]),
        (lambda ops, x: ops.mul([x, x]), [LARGEST, LARGEST, 1]),
        (lambda ops, x: ops.matmul([x, x]), LARGEST),
        (lambda ops, x: ops.reducel1([x], keepdims=0), LARGEST),
        (lambda ops, x: ops.exp([x]), [LARGEST, 0, np.e]),
        (lambda ops, x: ops.sinh([x]), [LARGEST, -LARGEST, np.sinh(1)]),
        (lambda ops, x: ops.sub([ops.add([x, x]), x]), [LARGEST - 40000, 40000 - LARGEST, 1]),
    ],
)
def test_a_result_saturates(build, expected):
    builder = popart.Builder()
    y = build(builder.aiOnnx, builder.addInputTensor("FLOAT16", [3], "x"))
    found = run(prepared(builder, [y]), {"x": np.float16([40000, -40000, 1])})
    assert_array_equal(found[y], np.array(expected, "f2"), strict=True)


def test_a_cast_saturates_only_what_is_finite():
    builder, y = unary("cast", "FLOAT16", shape=[5])
    found = run(prepared(builder, [y]), {"x": np.float32([1e9, -65520, np.inf, np.nan, 3])})
    assert_array_equal(found[y], [LARGEST, -LARGEST, np.inf, np.nan, 3])


def test_gradients_accumulators_and_updates_saturate():
    builder, loss = quadratic(np.float16([[1, -1, 2**-10]]))
    anchors = [GRADIENT + "w"]
    session = prepared(builder, anchors, loss, popart.ConstSGD(4), accumulation=2)
    found = run(session, {"x": np.full((2, 1, 3), 2**15, "f2")})
    assert_array_equal(found[GRADIENT + "w"], [[[LARGEST, -LARGEST, 64]]] * 2)
    assert_array_equal(read(session, "w"), [[-LARGEST, LARGEST, -512]])


def test_too_large_a_loss_scale_recovers():
    builder, loss = chain([normal(3, 3, seed=i, dtype="f2") for i in range(2)])
    settings = popart.AutomaticLossScalingSettings(enabled=True)
    optimizer = popart.Adam({"lossScaling": (60000, False), "defaultLearningRate": (1e-3, True)})
    anchors, fields = (
        ["finalLossScale", GRADIENT + "w0"],
        {"automaticLossScalingSettings": settings},
    )
    session = prepared(builder, anchors, loss, optimizer, batches=8, **fields)
    scales, gradients = map(run(session, {"x": normal(8, 2, 3, dtype="f2") * 4}).get, anchors)
    assert abs(gradients[0]).max() == LARGEST and list(scales[:3]) == [60000, 30000, 15000]
    assert np.isfinite([read(session, "w0"), read(session, "w1")]).all()


def test_stochastic_rounding_is_unbiased_on_hardware():
    builder, y = unary("cast", "FLOAT16", shape=[4001])
    session = prepared(builder, [y], device=hardware(), enableStochasticRounding=True)
    session.setRandomSeed(0)
    steps = (run(session, {"x": np.full(4001, 1 + 2**-12, "f4")})[y].astype("f8") - 1) * 2**10
    assert set(steps) == {0, 1} and abs(steps.mean() - 0.25) < 0.03


def test_stochastic_rounding_lets_small_updates_through():
    builder, loss = quadratic(np.ones((41, 43), "f2"))
    fields = {"device": hardware(), "enableStochasticRounding": True}
    session = prepared(builder, [], loss, popart.ConstSGD(2**-14), **fields)
    session.setRandomSeed(0)
    run(session, {"x": np.ones((41, 43), "f2")})
    assert_allclose(1 - read(session, "w").mean(dtype="f8"), 2**-13, 0.2)


def test_gradients_round_stochastically_and_anew_in_each_batch():
    builder = popart.Builder()
    x, by = builder.addInputTensor("FLOAT16", [4001]), np.float16(1 + 2**-6)
    scaled = lambda y: builder.aiOnnx.mul([y, builder.aiOnnx.constant(np.array(by))])
    loss = builder.aiGraphcore.identityloss([scaled(builder.aiOnnx.relu([scaled(x)]))], SUM)
    session = prepared(builder, [GRADIENT + x], loss, batches=2, device=hardware(), **AT_RANDOM)
    session.setRandomSeed(0)
    first, second = run(session, {x: np.ones((2, 4001), "f2")})[GRADIENT + x].astype("f8")
    assert set(first) == {1 + 2**-5, 1 + 2**-5 + 2**-10} and (first != second).any()
    assert abs(first.mean() - float(by) ** 2) < 0.03 * 2**-10
    session.setRandomSeed(0)
    assert_array_equal(run(session, {x: np.ones((2, 4001), "f2")})[GRADIENT + x][0], first)


def test_an_accumulator_rounds_stochastically():
    builder, loss = quadratic(np.full((41, 43), 0.5, "f2"))
    fields = AT_RANDOM | {"accumulation": 9, "device": hardware()}
    session = prepared(builder, [], loss, popart.ConstSGD(0.5), **fields)
    session.setRandomSeed(0)
    x = np.full((9, 41, 43), 2**-12, "f2")
    x[0] = 1  # Each later term is a quarter of the gap between the sums.
    run(session, {"x": x})
    assert_allclose(read(session, "w").mean(dtype="f8"), -(2**-10), 0.1)


def test_replicas_round_their_weights_alike():
    builder, loss = quadratic(normal(41, 43, dtype="f2"))
    fields = AT_RANDOM | {"replicas": 2, "device": hardware(2), "batches": 3}
    session = prepared(builder, ["w"], loss, **fields)
    found = run(session, {"x": normal(3, 2, 41, 43, dtype="f2")})["w"]
    assert_array_equal(found[:, 0], found[:, 1])
    assert (found[0] != found[2]).any()


@pytest.mark.parametrize("x, rate, culprit", [(40000, 2**-20, "Gradient___w"), (1000, 100, "w")])
def test_floating_point_checks_fail_a_gradient_or_an_update(x, rate, culprit):
    builder, loss = quadratic(weight := np.ones((1, 1), "f2"))
    session = prepared(builder, [loss], loss, popart.ConstSGD(rate), device=hardware(), **CHECKED)
    with pytest.raises(popart.poplar_runtime_error, match=f"^Floating point exception.*{culprit}"):
        run(session, {"x": x * weight})
    assert_array_equal(read(session, "w"), weight)
    assert run(session, {"x": weight})[loss] == 1


def test_floating_point_checks_fail_an_overflow():
    builder, y = unary("exp", dtype="FLOAT16", shape=[1])
    session = prepared(builder, [y], device=hardware(), enableFloatingPointChecks=True)
    assert run(session, {"x": np.float16([0])})[y] == 1
    with pytest.raises(popart.poplar_runtime_error, match=r"^Floating point exception"):
        run(session, {"x": np.float16([12])})


@pytest.mark.parametrize("mask", [[-1e9, -1e9], [-1e9, 7e4]])
def test_constants_saturate_too(mask):
    builder = popart.Builder()
    ops, x = builder.aiOnnx, builder.addInputTensor("FLOAT16", [2])
    narrow = ops.cast([ops.constant(np.float32(mask))], "FLOAT16")
    y = ops.mul([x, ops.add([narrow, narrow])])
    found = run(prepared(builder, [y]), {x: np.float16([0, 1])})
    assert_array_equal(found[y], [0, np.sign(mask[1]) * LARGEST])
