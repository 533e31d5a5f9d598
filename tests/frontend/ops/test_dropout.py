import numpy as np
import oracle
import pytest
from layers import assert_close, node, subgraph
from one_node import build, compute, sample

import benday
from benday.support.errors import InputError

X = sample(61, 67, low=1)
ON = np.bool_(True)


@pytest.mark.parametrize(
    ("inputs", "settings"),
    [((np.array(0.3, "f4"), np.array(True)), {}), ((), {"opset": 6, "ratio": 0.3})],
)
def test_training_drops_the_ratio_and_scales_the_rest(inputs, settings):
    y, mask = compute("Dropout", X, *inputs, outputs=2, **settings)
    assert abs(mask.mean() - 0.7) < 0.03
    assert_close(y, X * mask / np.float32(0.7))


@pytest.mark.parametrize(
    ("inputs", "settings", "mask_type"),
    [
        ((np.float32(0.3), np.array(False)), {}, "bool"),
        ((np.array(0, "f4"), ON), {}, "bool"),
        ((), {"opset": 10}, "bool"),
        ((), {"opset": 7}, "float32"),
        ((), {"opset": 6, "is_test": 1}, "float32"),
    ],
)
def test_nothing_is_dropped(inputs, settings, mask_type):
    y, mask = compute("Dropout", X, *inputs, outputs=2, **settings)
    np.testing.assert_array_equal(y, X)
    assert mask.dtype == mask_type and mask.all()


@pytest.mark.parametrize(
    ("op_type", "inputs", "kind"),
    [
        ("Dropout", (X, np.float32(0.4), ON), int),
        ("Bernoulli", (X / 8,), float),
        ("Multinomial", (X,), float),
        ("RandomUniformLike", (X,), float),
        ("RandomNormalLike", (X,), float),
    ],
)
def test_a_seed_fixes_the_series_and_not_each_draw(op_type, inputs, kind):
    def series(seed):
        model, feed = build(op_type, *inputs, seed=kind(seed))
        session = benday.InferenceSession(model)
        return [session.run(None, feed)[0].tobytes() for _ in range(3)]

    assert series(17) == series(17)
    assert len({*series(17), *series(18)}) == 6


@pytest.mark.parametrize("seed", [{}, {"seed": 17}])
def test_the_mask_varies_from_call_to_call(seed):
    nodes = [node("Dropout", "w - on", "y kept", **seed), node("ReduceSum", "y", "loss")]
    model = oracle.make_model(nodes, {}, ["loss"], {"w": X, "on": ON})
    session, trainer = benday.InferenceSession(model), benday.TrainingSession(model, "loss")
    assert not np.array_equal(*(session.run(["kept"], {}) for _ in range(2)))
    assert not np.array_equal(*(trainer.step({}, fetch=["kept"])["kept"] for _ in range(2)))


def test_a_ratio_above_one_is_refused():
    with pytest.raises(InputError, match="ratio"):
        compute("Dropout", X, np.array(1.5, "f4"), ON)


def test_the_gradient_uses_the_same_mask():
    model, feed = build("Dropout", X, None, ON)
    (y,) = oracle.run(model, feed)
    gradient = oracle.gradients(model, feed, [np.ones_like(y)])["x0"]
    assert set(np.unique(gradient)) == {0, 2}
    assert_close(gradient * X, y)


def test_each_step_of_a_loop_draws_anew():
    arguments = {"i": ("i8", []), "go": ("?", [])}
    body = subgraph(arguments, "go y", node("Dropout", "x - on", "y"))
    loop = node("Loop", "n -", "ys", body=body)
    (ys,) = oracle.run(oracle.make_model([loop], {"x": X}, ["ys"], {"n": 2, "on": ON}), {"x": X})
    assert 0.45 < (ys[0] == ys[1]).mean() < 0.55
