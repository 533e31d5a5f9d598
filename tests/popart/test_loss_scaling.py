"""Automatic loss scaling."""

import re

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from onnx import numpy_helper
from popart_programs import chain, normal, prepared, quadratic, read, run

import popart
from popart import GradientTensorTrackingMethod as Method


@pytest.mark.parametrize(
    "period, expected", [(1, [1, 2, 4, 8, 16, 8, 16, 8]), (3, [1, 2, 2, 2, 4, 4, 4, 8])]
)
def test_the_loss_scale_follows_the_histogram(period, expected):
    builder, loss = quadratic(np.ones((3, 5), "f2"))
    method = Method.GradientsOfUserSpecifiedTensors
    names = ["finalLossScale", "Accum___autoLossScaleStats"]
    settings = popart.AutomaticLossScalingSettings(True, ["w"], 0.125, 0.1, period, method)
    optimizer = popart.SGD({"lossScaling": (256, False), "defaultLearningRate": (0, False)})
    fields = {"batches": 8, "accumulation": 2, "automaticLossScalingSettings": settings}
    session = prepared(builder, names, loss, optimizer, **fields)
    found = run(session, {"x": np.ones((16, 3, 5), "f2")})
    scales, counts = (found[name] for name in names)
    assert_array_equal(scales, np.outer(expected, [256, 256]))
    for update, factor in enumerate(expected):
        one = [0, 0] if update % period else [0, 15] if factor == 16 else [15, 0]
        assert_array_equal(counts[update], np.outer([1, 2], one))


@pytest.mark.parametrize(
    "method, elements",
    [(Method.ConvAndMatmulGradients, 24), (Method.AllNonViewChangingGradientTensors, 36)],
)
def test_automatic_scaling_tracks_gradients_and_leaves_the_weights(method, elements):
    builder, loss = chain([normal(3, 3, seed=i, dtype="f2") / 2 for i in range(2)])
    optimizer, name = popart.SGD({"lossScaling": (64, False)}), "Accum___autoLossScaleStats"
    settings = popart.AutomaticLossScalingSettings(True, gradientTensorTrackingMethod=method)
    fields, feed = {"batches": 3, "accumulation": 2}, {"x": normal(6, 2, 3, dtype="f2")}
    fixed = prepared(builder, [], loss, optimizer, **fields)
    automatic = prepared(
        builder, [name], loss, optimizer, automaticLossScalingSettings=settings, **fields
    )
    run(fixed, feed)
    assert_array_equal(run(automatic, feed)[name].sum(2), [[elements, 2 * elements]] * 3)
    assert_array_equal(read(automatic, "w0"), read(fixed, "w0"))


def tracking(anchor, *, edge=0.125, period=1, model=None, batches=1):
    """The tracked gradient is the input, times the scale."""
    builder, loss = quadratic(np.full((1, 3), 0.5, "f2"))
    method = Method.GradientsOfUserSpecifiedTensors
    settings = popart.AutomaticLossScalingSettings(True, ["w"], edge, 0.1, period, method)
    optimizer = popart.SGD({"lossScaling": (1, False), "defaultLearningRate": (0, False)})
    fields = {"batches": batches, "accumulation": 2, "automaticLossScalingSettings": settings}
    return prepared(model or builder, [anchor], loss, optimizer, **fields)


@pytest.mark.parametrize("edge, counts", [(1024.25, [2, 1]), (1025.25, [3, 0]), (1e-9, [0, 3])])
def test_the_edge_of_the_bins_is_a_float16(edge, counts):
    session = tracking(name := "Accum___autoLossScaleStats", edge=edge / 65504)
    found = run(session, {"x": np.float16([[[0, 1023, 1024]]] * 2)})
    assert_array_equal(found[name].reshape(2, 2)[0], counts)


@pytest.mark.parametrize(
    "updates, counters", [(0, [-1, -1]), (2, [3, 1]), (3, [5, 2]), (4, [1, 0])]
)
def test_the_phase_of_the_period_is_saved_and_resumed(tmp_path, updates, counters):
    name, feed, path = "finalLossScale", {"x": np.ones((2, 1, 3), "f2")}, str(tmp_path / "m.onnx")
    scale = lambda session: run(session, feed)[name].flat[0]
    first = tracking(name, period=3)
    scales = [scale(first) for _ in range(updates)]
    first.modelToHost(path)
    pattern = r"\d+ \(ai\.graphcore\.(Histogram|LossScaleUpdate):1\)_counter"
    saved = [x for x in onnx.load(path).graph.initializer if re.fullmatch(pattern, x.name)]
    assert_array_equal(list(map(numpy_helper.to_array, saved)), np.int32(counters), strict=True)
    resumed, reset = tracking(name, period=3, model=path), tracking(name, period=3)
    reset.resetHostWeights(path), reset.weightsFromHost()
    for session in resumed, reset:
        assert scales + [scale(session) for _ in range(updates, 8)] == [1, 2, 2, 2, 4, 4, 4, 8]
    resumed.modelToHost(path)
    assert sum(x.name.endswith("_counter") for x in onnx.load(path).graph.initializer) == 2
