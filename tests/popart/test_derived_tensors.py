"""The compound scalars and the intermediates of an update, as anchors."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from popart_programs import W, normal, prepared, quadratic, run

import popart

X = normal(2, 3, 5, seed=1)
G = 2 * X * W
LR, WD, MM, DM, VS, LS = 0.3, 0.07, 0.9, 0.2, 3.0, 8.0
COMMON = {"defaultLearningRate": LR, "defaultWeightDecay": WD, "lossScaling": LS}
MOMENTUM = COMMON | {"defaultMomentum": MM, "defaultDampening": DM, "defaultVelocityScaling": VS}
SEPARATE = {"accumulatorAndMomentum": popart.SGDAccumulatorAndMomentum.Separate}


def varying(values):
    return {key: (value, False) for key, value in values.items()}


def scalars(**values):
    return {f"{stem}___default___FLOAT": value for stem, value in values.items()}


TOTAL = G.sum(0)
VELOCITY = (1 - DM) * VS * (WD * W + TOTAL)
STEP = TOTAL / (abs(TOTAL) + 1e-6) + WD * W
CASES = {
    "SGD0": (
        popart.SGD(varying(COMMON), [popart.ClipNormSettings.clipWeights(["w"], 1e9)]),
        scalars(scaledLearningRate0=LR / LS, weightDecayScaleFactor0=1 - LR * WD)
        | {"lossScaling_FLOAT": LS, "FinalReducedGradient___w": LS * TOTAL}
        | {"GlobalNorm___0": LS * np.linalg.norm(TOTAL)},
    ),
    "SGD1": (
        popart.SGD(varying(MOMENTUM)),
        scalars(scaledLearningRate1=LR / VS, dampeningScaleFactor1=(1 - DM) * VS / LS)
        | scalars(scaledMomentum1=MM, scaledWeightDecay1=(1 - DM) * WD * VS)
        | {"AcclIntoReduce___w": VELOCITY, "AcclIntoUpdate___w": VELOCITY}
        | {"AcclOutOfAcclUpdate___w": MM * VELOCITY + (1 - DM) * WD * (VS * W - LR * VELOCITY)},
    ),
    "SGD2": (
        popart.SGD(varying(MOMENTUM), **SEPARATE),
        scalars(scaledLearningRate2=LR / VS, dampeningScaleFactor2=(1 - DM) * VS / LS)
        | scalars(scaledMomentum2=MM)
        | {"Accl1___w": VELOCITY, "UpdatedVar___w": W - LR / VS * VELOCITY},
    ),
    "LAMB": (
        popart.Adam(varying(COMMON | {"defaultBeta2": 0.5}), popart.AdamMode.Lamb),
        scalars(learningRate=LR, weightDecay=WD, adamBeta2=0.5, adamGradientScaling=1 / LS)
        | {"AdamUpdater___w": STEP, "Step___w": 1}
        | {"LambR1Sq___w": (W * W).sum(), "LambR2Sq___w": (STEP * STEP).sum()},
    ),
    "RMSProp": (
        popart.Adaptive(varying(COMMON | {"defaultAlpha": 0.75})),
        scalars(adaptiveAlpha=0.75, adaptiveGradientScaling=1 / LS)
        | {"AdaptiveUpdater___w": TOTAL / (abs(TOTAL) / 2 + 1e-6)},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_after_one_update_from_two_micro_batches(name):
    (optimizer, expected), (builder, loss) = CASES[name], quadratic()
    anchors = dict.fromkeys(expected, popart.AnchorReturnType("Final"))
    found = run(prepared(builder, anchors, loss, optimizer, accumulation=2), {"x": X})
    for id, value in expected.items():
        assert found[id].shape == np.shape(value)
        assert_allclose(found[id], value, 1e-5, 1e-5, err_msg=id)
