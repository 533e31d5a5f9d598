"""`printtensor` in training."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from popart_programs import SUM, prepared, read, run

import popart


@pytest.mark.parametrize("accumulation", [1, 2])
def test_values_print_in_forward_order_and_gradients_in_backward_order(capfd, accumulation):
    builder = popart.Builder()
    shown = lambda y, title: builder.aiGraphcore.printtensor([y], title=title)
    w = shown(builder.addInitializedInputTensor(np.float32([1, 2]), "w"), "w")
    x = shown(builder.addInputTensor("FLOAT", [2], "x"), "x")
    y = shown(builder.aiOnnx.mul([x, w]), "y")
    loss = builder.aiGraphcore.l1loss([y], 2.0, SUM)
    session = prepared(builder, [], loss, popart.ConstSGD(0.5), accumulation=accumulation)
    run(session, {"x": np.float32([[3, -4]] * accumulation)})
    lines = [line.split(": ") for line in capfd.readouterr().err.splitlines()]
    found = [(title, [*map(float, text.strip("[]").split())]) for title, text in lines]
    values = {"w": [1, 2], "x": [3, -4], "y": [3, -8]}
    gradients = {"y_gradient": [2, -2], "x_gradient": [2, -4], "w_gradient": [6, 8]}
    assert found == [*values.items(), *gradients.items()] * accumulation
    assert_array_equal(read(session, "w"), [1 - 3 * accumulation, 2 - 4 * accumulation])


@pytest.mark.parametrize("dtype", ["f2", "f4"])
@pytest.mark.parametrize("replicas", [1, 2])
def test_the_gradient_of_a_weight_prints_when_nothing_else_is_computed(capfd, dtype, replicas):
    builder = popart.Builder()
    w = builder.addInitializedInputTensor(np.array([1, -2], dtype), "w")
    loss = builder.aiGraphcore.l1loss([builder.aiGraphcore.printtensor([w])], 1.0, SUM)
    run(prepared(builder, [], loss, batches=2, replicas=replicas), {})
    titles = [line.split(": ")[0] for line in capfd.readouterr().err.splitlines()]
    assert titles == ["w", "Gradient___w"] * 2
