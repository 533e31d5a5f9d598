"""Twenty updates of each optimizer, against its equations in NumPy."""

import numpy as np
import onnx
import pytest
from numpy.linalg import norm
from numpy.testing import assert_allclose, assert_array_equal
from popart_programs import MEAN, W, normal, prepared, quadratic, read, run

import popart
from popart import AdamMode, AdaptiveMode, WeightDecayMode

STEPS, LR, WD = 20, 0.02, 0.1
COMMON = {"defaultLearningRate": LR, "defaultWeightDecay": WD, "lossScaling": 8}
SEPARATE = popart.SGDAccumulatorAndMomentum.Separate


def values(constant=False, **others):
    return {key: (value, constant) for key, value in (COMMON | others).items()}


def clipped(x, limit):
    return x if limit is None else x * limit / max(norm(x), limit)


def sgd(momentum=0.0, dampening=0.0, nesterov=False, limit=None):
    def update(w, g, state, t):
        g = g + WD * w
        state["v"] = v = momentum * state.get("v", 0) + (1 - dampening) * g
        return w - LR * clipped(g + momentum * v if nesterov else v, limit)

    return update


def adam(mode=AdamMode.Adam, decays=True, limit=None):
    def update(w, g, state, t):
        g = clipped(g if decays else g + WD * w, limit)
        m = state["m"] = 0.9 * state.get("m", 0) + 0.1 * g
        if mode is AdamMode.AdaMax:
            root = state["v"] = np.maximum(0.999 * state.get("v", 0), abs(g))
        else:
            state["v"] = 0.999 * state.get("v", 0) + 0.001 * g * g
            root = np.sqrt(state["v"] / (1 if "NoBias" in mode.name else 1 - 0.999**t))
        u = m / (1 if "NoBias" in mode.name else 1 - 0.9**t) / (root + 1e-6) + decays * WD * w
        return w - LR * u * (min(norm(w), 3) / norm(u) if "Lamb" in mode.name else 1)

    return update


def adaptive(mode, momentum, decays, tensorflow):
    def update(w, g, state, t):
        g, old = g if decays else g + WD * w, state.get("a1", float(tensorflow))
        a1 = state["a1"] = old + g * g if mode is AdaptiveMode.AdaGrad else 0.9 * old + 0.1 * g * g
        if mode is AdaptiveMode.CenteredRMSProp:
            state["a2"] = 0.9 * state.get("a2", 0) + 0.1 * g
            a1 = a1 - state["a2"] ** 2
        u = g / (np.sqrt(a1 + 1e-6) if tensorflow else np.sqrt(a1) + 1e-6)
        if mode is AdaptiveMode.AdaDelta:
            u = g * np.sqrt((state.get("a2", 0) + 1e-6) / (a1 + 1e-6))
            state["a2"] = 0.9 * state.get("a2", 0) + 0.1 * u * u
        state["a3"] = momentum * state.get("a3", 0) + LR * u
        return (1 - decays * WD * (1 if tensorflow and momentum else LR)) * w - state["a3"]

    return update


def follows(optimizer, update, averages=False, **fields):
    count = (fields.get("accumulation") or 1) * (fields.get("replicas") or 1)
    data, (builder, loss) = normal(STEPS, count, 3, 5), quadratic()
    session = prepared(builder, [], loss, optimizer, batches=STEPS, **fields)
    run(session, {"x": data})
    w, state = W.astype("f8"), {}
    for t, x in enumerate(data, 1):
        w = update(w, 2 * x.sum(0) * w / (count if averages else 1), state, t)
    assert_allclose(read(session, "w"), w, 2e-4, 2e-5)


MOMENTUM = values(defaultMomentum=0.8, defaultDampening=0.25, defaultVelocityScaling=4)
NESTEROV = values(defaultMomentum=0.8, defaultVelocityScaling=4, nesterov=True)
VARIANTS = {
    "SGD0": (popart.SGD(values(defaultDampening=0.25)), sgd(0, 0.25)),
    "SGD1": (popart.SGD(MOMENTUM), sgd(0.8, 0.25)),
    "SGD2": (popart.SGD(MOMENTUM, accumulatorAndMomentum=SEPARATE), sgd(0.8, 0.25)),
    "Adam": (popart.Adam(values()), adam()),
}
RUNNING = {"meanAccumulationAndReplicationReductionStrategy": popart.MeanReductionStrategy.Running}


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize(
    "averages, fields",
    [
        (False, {}),
        (False, {"accumulation": 3, "replicas": 2}),
        (True, {"replicas": 2}),
        (True, {"accumulation": 3, "replicas": 2}),
        (True, {"accumulation": 3, "replicas": 2, **RUNNING}),
    ],
)
def test_reductions(variant, averages, fields):
    mean = {"accumulationAndReplicationReductionType": MEAN} if averages else {}
    follows(*VARIANTS[variant], averages, **fields, **mean)


@pytest.mark.parametrize("variant", popart.SGDAccumulatorAndMomentum)
@pytest.mark.parametrize("fields", [{}, {"accumulation": 3, "replicas": 2}])
def test_nesterov(variant, fields):
    follows(popart.SGD(NESTEROV, accumulatorAndMomentum=variant), sgd(0.8, nesterov=True), **fields)


@pytest.mark.parametrize("mode", AdamMode)
@pytest.mark.parametrize("decay", WeightDecayMode)
def test_adam(mode, decay):
    optimizer = popart.Adam(values(defaultMaxWeightNorm=3), mode, decay)
    follows(optimizer, adam(mode, decay is WeightDecayMode.Decay))


def test_adam_with_scaled_state():
    l2 = WeightDecayMode.L2Regularization
    optimizer = popart.Adam(values(), weight_decay_mode=l2, scaled_optimizer_state=True)
    follows(optimizer, adam(decays=False))


@pytest.mark.parametrize(
    "mode, momentum, decay, tensorflow",
    [
        *((mode, 0, WeightDecayMode.Decay, False) for mode in AdaptiveMode),
        (AdaptiveMode.RMSProp, 0.5, WeightDecayMode.L2Regularization, False),
        (AdaptiveMode.RMSProp, 0, WeightDecayMode.Decay, True),
        (AdaptiveMode.CenteredRMSProp, 0.5, WeightDecayMode.Decay, True),
    ],
)
def test_adaptive(mode, momentum, decay, tensorflow):
    given = values(True, defaultAlpha=0.9, defaultMomentum=momentum)
    optimizer = popart.Adaptive(given, mode, decay, rmsprop_tf_variant=tensorflow)
    follows(optimizer, adaptive(mode, momentum, decay is WeightDecayMode.Decay, tensorflow))


def test_clipping():
    clip = [popart.ClipNormSettings.clipAllWeights(1.5)]
    follows(popart.Adam(values(), clip_norm_settings=clip), adam(limit=1.5))
    follows(popart.SGD(values(defaultMomentum=0.8), clip), sgd(0.8, limit=1.5))
    with_scale = lambda w, g, *_: (1 - LR * WD) * w - LR * clipped(8 * g, 1.5) / 8
    follows(popart.SGD(values(), [popart.ClipNormSettings(["w"], 1.5)]), with_scale)


def test_specific_values_can_be_anchored_and_replaced():
    def optimizer(rate):
        chosen = popart.SGD({"defaultLearningRate": (9, True)})
        chosen.insertSpecific("w", {"learningRate": (rate, False)})
        return chosen

    name = popart.reservedSpecificScaledLearningRate0Prefix() + "w"
    (builder, loss), x = quadratic(), normal(3, 5)
    session = prepared(builder, [name], loss, optimizer(0))
    assert run(session, {"x": x})[name] == 0
    assert_array_equal(read(session, "w"), W)
    session.updateOptimizerFromHost(optimizer(0.25))
    assert run(session, {"x": x})[name] == 0.25
    assert_allclose(read(session, "w"), W - 0.5 * x * W, 1e-5)


@pytest.mark.parametrize(
    "optimizer, state",
    [
        (popart.SGD(MOMENTUM), {"Accl___w"}),
        (popart.Adam(values()), {"Accl1___w", "Accl2___w", "Step___w"}),
        (popart.Adaptive(values(defaultMomentum=0.5)), {"Accl1___w", "Accl3___w"}),
    ],
)
def test_a_saved_model_resumes(optimizer, state, tmp_path):
    (builder, loss), feed, path = quadratic(), {"x": normal(2, 3, 5)}, str(tmp_path / "m.onnx")
    first = prepared(builder, [], loss, optimizer, accumulation=2)
    run(first, feed)
    first.modelToHost(path)
    assert {tensor.name for tensor in onnx.load(path).graph.initializer} == {"w", *state}
    second = prepared(path, [], loss, optimizer, accumulation=2)
    run(first, feed), run(second, feed)
    assert_array_equal(read(first, "w"), read(second, "w"))


def test_a_half_weight_is_updated_in_half():
    half, x = W.astype("f2"), normal(3, 5, dtype="f2")
    builder, loss = quadratic(half)
    session = prepared(builder, ["Gradient___w", "Accl1___w"], loss, popart.Adam({}))
    found = run(session, {"x": x})
    assert found["Accl1___w"].dtype == np.float32
    assert_allclose(found["Accl1___w"], 0.1 * found["Gradient___w"].astype("f4"), 1e-6)
    assert_allclose(read(session, "w"), half - np.float16(0.1) * np.sign(x * half), atol=2e-3)
