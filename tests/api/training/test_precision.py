"""Half-precision weights, operands and partials, and loss scaling."""

import ml_dtypes
import numpy as np
import pytest
from sklearn.datasets import load_digits
from trainers import Layers, assert_close, batch, mlp, state, trainer

import benday
from benday.api.training import scaling
from benday.support.executable import SEED


def half_partials(a, b):
    """Runs of 16 products are summed in float32, and the running sum is rounded between them."""
    total = np.zeros((a.shape[0], b.shape[1]), "f2")
    for start in range(0, len(b), 16):
        run = a[:, start : start + 16].astype("f4") @ b[start : start + 16].astype("f4")
        total = (total.astype("f4") + run).astype("f2")
    return total


def eighths(random, *shape):
    """Sums of their products are exact in float32, so only the rounding to float16 shows."""
    return (random.integers(0, 40, shape) / 8).astype("f2")


@pytest.mark.parametrize("threads", [1, 3])
def test_half_partials_round_the_running_sum_in_gradients_too(threads, many_cores):
    net = Layers(dtype="f2")
    x, w, dy = (
        eighths(net.random, 150, 700),
        eighths(net.random, 700, 9),
        eighths(net.random, 150, 9),
    )
    y = net.op("MatMul", "x", net.constant(w, "w"), output="y")
    net.op("ReduceSum", net.op("Mul", y, "dy"), keepdims=0, output="cost")
    model, feed, found = net.model(x.shape, ["y"], dy=dy), {"x": x, "dy": dy}, {}
    for partials in "half", "float":
        options = benday.Options(partials=partials, threads=threads)
        session = benday.TrainingSession(model, "cost", options=options)
        found[partials] = session.run(["y"], feed)[0], session.gradients(feed)["w"]
    for half, full, (a, b) in zip(found["half"], found["float"], [(x, w), (x.T, dy)], strict=True):
        np.testing.assert_array_equal(half, half_partials(a, b))
        np.testing.assert_array_equal(full, (a.astype("f4") @ b.astype("f4")).astype(full.dtype))
        assert (half != full.astype("f2")).mean() > 0.2


@pytest.mark.parametrize("precision", ["float16", "bfloat16"])
def test_mixed_precision_narrows_operands_and_keeps_float32_weights(precision):
    net = Layers()
    y = net.op("MatMul", "x", net.weight(7, 5, name="w"), output="y")
    net.op("ReduceSum", net.op("Mul", y, "dy"), keepdims=0, output="cost")
    x, w, dy = batch()["x"], net.weights["w"], net.random.random((12, 5), "f4")
    options = benday.Options(precision=precision)
    session = benday.TrainingSession(
        net.model(x.shape, ["y"], dy=dy), "cost", benday.SGD(1e-3), options=options
    )
    narrowed = lambda a: a.astype(precision).astype("f8")
    found = session.step({"x": x, "dy": dy}, fetch=["y"])["y"]
    assert found.dtype == session.weights["w"].dtype == np.float32
    assert_close({"y": found}, {"y": narrowed(x) @ narrowed(w)}, 1e-6)
    assert_close(session.weights, {"w": w - 1e-3 * narrowed(x).T @ narrowed(dy)}, 1e-6)


@pytest.mark.parametrize("precision", ["float16", "bfloat16"])
def test_a_huge_mask_stays_finite(precision):
    net = Layers()
    mask = net.op("Mul", "padding", net.constant(np.finfo("f4").min))
    scores = net.op("Softmax", net.op("Add", net.dense("x", 7, 6, "scores"), mask))
    net.dense(scores, 6, 5, "last", output="logits")
    padding = (np.arange(6) >= np.arange(12).reshape(-1, 1) % 7).astype("f4")
    model, feed = net.model(["n", 7], padding=padding), batch() | {"padding": padding}
    mixed = trainer(model, precision=precision, loss_scale=128.0)
    assert_close(mixed.gradients(feed), trainer(model).gradients(feed), 0.03)


@pytest.mark.parametrize("dtype, tolerance", [(np.float16, 4e-3), (ml_dtypes.bfloat16, 3e-2)])
def test_half_weights_keep_their_type_and_lose_no_small_update(dtype, tolerance):
    half = trainer(mlp(dtype=dtype), benday.SGD(1e-3), accumulation=2)
    full, start = trainer(mlp(), benday.SGD(1e-3)), dict(half.weights)
    for _ in range(300):
        half.step(batch(dtype=dtype))
        full.step(batch())
    assert {w.dtype for w in half.weights.values()} == {np.dtype(dtype)}
    assert_close(half.weights, full.weights, tolerance)
    with pytest.raises(AssertionError):
        assert_close(start, full.weights, tolerance)
    half.weights["last.bias"] = np.full(5, 3, dtype)
    half.step(batch(dtype=dtype))
    np.testing.assert_allclose(half.weights["last.bias"].astype("f4"), 3, 0.01)


def scale_of(session):
    return float(session._runner.engine.store[scaling.SCALE])


@pytest.mark.parametrize("options", [{}, {"accumulation": 3, "replicas": 2, "stages": 2}])
def test_the_scale_halves_through_an_overflow_and_grows_again(options):
    net = Layers()
    y = net.op("MatMul", "x", net.weight(7, 5))
    net.op("ReduceSum", net.op("Mul", y, "dy"), keepdims=0, output="cost")
    feed = {"x": batch()["x"], "dy": np.ones((12, 5), "f4")}
    feed["dy"][7, 2] = 300  # Times a scale of 256 or more, this overflows float16.
    model = net.model(["n", 7], ["cost"], dy=("f4", ["n", 5]))
    auto, fixed = (
        benday.TrainingSession(
            model, "cost", options=benday.Options(precision="float16", loss_scale=scale, **options)
        )
        for scale in ("auto", 128.0)
    )
    scales, start = [], auto.weights["w0"]
    for _ in range(3):
        auto.step(feed)
        scales.append(scale_of(auto))
    np.testing.assert_array_equal(auto.weights["w0"], start)
    for _ in range(scaling.GROWTH_PERIOD):
        auto.step(feed)
        fixed.step(feed)
        scales.append(scale_of(auto))
    np.testing.assert_array_equal(auto.weights["w0"], fixed.weights["w0"])
    auto.step(feed)
    assert [*scales, scale_of(auto)] == [512, 256, *[128] * scaling.GROWTH_PERIOD, 256, 128]


@pytest.mark.parametrize("options", [{}, {"accumulation": 2, "replicas": 2}])
def test_a_skipped_update_changes_nothing_and_endless_overflow_is_an_error(options):
    session = trainer(mlp(stateful=True), benday.Adam(), loss_scale="auto", **options)
    session.step(batch())
    before, feed = state(session), batch()
    feed["x"][1, 2] = np.nan
    for _ in range(scaling.HOPELESS - 1):
        assert np.isnan(session.step(feed)["loss"])
    with pytest.raises(benday.BendayError, match="not finite"):
        session.step(feed)
    changed = {name for name, bits in state(session).items() if bits != before[name]}
    scalars = {name for name in changed if name.endswith("___0")}
    assert changed - scalars == {scaling.SCALE, scaling.STREAK, SEED}
    assert np.isfinite(session.step(batch())["loss"])


def test_a_fine_tune_in_bfloat16_reaches_the_accuracy_of_float32():
    images, labels = load_digits(return_X_y=True)
    net = Layers()
    net.dense(net.op("Relu", net.dense("x", 64, 50, "hidden")), 50, 10, "last", output="logits")
    data = lambda rows: {"x": (images[rows] / 16).astype("f4"), "labels": labels[rows]}
    held_out, accuracies = np.arange(len(labels)) % 4 == 0, []
    for precision in "float32", "bfloat16":
        session = benday.TrainingSession(
            net.model(["n", 64]),
            benday.CrossEntropy("logits"),
            benday.AdamW(lr=benday.CosineSchedule(1e-2, 430)),
            options=benday.Options(precision=precision),
        )
        session.fit(data(~held_out), epochs=10, batch_size=32)
        accuracies.append(session.evaluate(data(held_out))["accuracy"])
    assert min(accuracies) > 0.95 and accuracies[1] > accuracies[0] - 0.005
