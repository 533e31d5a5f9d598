"""No step makes a weight NaN or infinite, and small gradients survive float16."""

import numpy as np
import pytest
from trainers import Layers, assert_close, batch, mlp, state, trainer

import benday

DIVIDED = {"accumulation": 3, "replicas": 2, "stages": 2}


def lasting(session):
    return {name: x for name, x in state(session).items() if not name.endswith("___0")}


@pytest.mark.parametrize("options", [{}, DIVIDED])
def test_a_nan_in_the_data_changes_nothing(options):
    session, bad = trainer(mlp(stateful=True), benday.AdamW(), **options), batch()
    session.step(batch())
    before, bad["x"][11, 3] = lasting(session), np.nan
    with pytest.raises(benday.InputError, match="is not finite, so no update was made"):
        session.step(bad)
    assert lasting(session) == before


def test_nor_does_a_statistic_that_overflows_while_the_loss_does_not():
    net = Layers()
    net.dense(net.batch_norm("x", 7), 7, 5, "last", output="logits")
    session, feed = trainer(net.model(["n", 7])), batch()
    session.step(feed)
    before = lasting(session)
    with pytest.raises(benday.InputError, match='statistic "variance" is not finite'):
        session.step(feed | {"x": feed["x"] * 1e20})
    assert lasting(session) == before


def steep_at_zero():
    """Its loss is finite, and the gradient of one row of "first" is not."""
    net = Layers()
    x = net.op("MatMul", "x", net.constant(np.ones((7, 37), "f4"), "first"))
    root = net.op("Sqrt", net.op("Mul", x, net.constant(np.arange(37, dtype="f4"), "gain")))
    net.dense(root, 37, 5, "last", output="logits")
    return net.model(["n", 7]), batch() | {"x": abs(batch()["x"])}


@pytest.mark.parametrize("name", ["SGD", "AdamW", "LAMB", "RMSprop"])
def test_an_update_within_its_gradient_s_kernel_leaves_such_elements_alone(name):
    model, feed = steep_at_zero()
    session = trainer(model, getattr(benday, name)(0.01))
    gradients, before = session.gradients(feed), dict(session.weights)
    with pytest.raises(benday.InputError, match=r'update of "(first|gain)" is not finite'):
        session.step(feed)
    store = session._runner.engine.store
    assert all(np.isfinite(store[name]).all() for name in store.names())
    for name, g in gradients.items():
        assert (session.weights[name] == before[name])[~np.isfinite(g)].all()
    assert not np.isfinite(gradients["first"]).all()


@pytest.mark.parametrize(("clip", "options"), [(1.0, {}), (None, DIVIDED)])
def test_an_update_that_waits_for_all_gradients_is_not_made(clip, options):
    model, feed = steep_at_zero()
    session = trainer(model, benday.SGD(0.1, max_grad_norm=clip), **options)
    before = dict(session.weights)
    with pytest.raises(benday.InputError, match=r'"(first|gain)".*gradient is not finite'):
        session.step(feed)
    assert_close(session.weights, before, 0)


def test_a_finite_gradient_cannot_take_a_weight_past_its_type():
    session = trainer(mlp(dtype="f2"), benday.SGD(1e9))
    with pytest.raises(benday.InputError, match="is not finite in some elements"):
        session.step(batch(dtype="f2"))
    assert all(np.isfinite(w).all() for w in session.weights.values())


def test_an_assigned_nan_replaces_no_file(tmp_path):
    session, path = trainer(mlp()), tmp_path / "good"
    path.write_text("good")
    session.weights["last.bias"] = np.full(5, np.nan)
    for save in session.save, session.save_checkpoint:
        with pytest.raises(benday.InputError, match=r'"last\.bias" is not finite'):
            save(path)
    assert path.read_text() == "good"


@pytest.mark.parametrize(("rows", "error"), [(30011, 1e-3), (3, 1e3)])
def test_float16_gradients_neither_underflow_nor_overflow_by_default(rows, error):
    x = batch(rows=rows)["x"]
    sessions = [
        benday.TrainingSession(mlp(), benday.MeanSquaredError("logits"), options=options)
        for options in (benday.Options(precision="float16"), benday.Options())
    ]
    feeds = ({"x": x, "labels": s.run(None, {"x": x})[0] + error} for s in sessions)
    found, expected = (s.gradients(feed) for s, feed in zip(sessions, feeds, strict=True))
    for name, g in expected.items():
        assert np.linalg.norm(found[name] - g) < 0.01 * np.linalg.norm(g), name
