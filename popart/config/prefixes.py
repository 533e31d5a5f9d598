"""The prefixes of the tensors that a training session derives, which models may not use."""

from collections.abc import Callable

_OWN_NAMES = """
    Gradient UpdatedVar Accum Step Accl Accl1 Accl2 Accl3 AdamUpdater LambR1Sq LambR2Sq Stashed
    Restored RemoteArg
"""
_SCALARS = """
    ScaledLearningRate0 WeightDecayScaleFactor0 ScaledLearningRate1 ScaledWeightDecay1
    DampeningScaleFactor1 ScaledMomentum1 LearningRate WeightDecay LossScaling MaxWeightNorm
    AdamBeta1 AdamBeta2 AdamEps Step
"""

PREFIXES = {
    **{name: f"{name}___" for name in _OWN_NAMES.split()},
    "AcclToReduce": "AcclIntoReduce___",
    "AcclToUpdate": "AcclIntoUpdate___",
    "AcclFinalOut": "AcclOutOfAcclUpdate___",
    "FinalReducedGrad": "FinalReducedGradient___",
    "LossScaling": "lossScaling_",
    "AutomaticLossScale": "AutomaticLossScaleProxy___",
    "RandomSeed": "randomSeed___",
    "SeedModifier": "randomSeedModifier___",
    **{
        f"{kind}{name}": f"{name[0].lower()}{name[1:]}___{kind.lower()}___"
        for kind in ("Default", "Specific")
        for name in _SCALARS.split()
    },
}
GRADIENT, ACCUM = PREFIXES["Gradient"], PREFIXES["Accum"]
STASHED, RESTORED = PREFIXES["Stashed"], PREFIXES["Restored"]


def prefix_functions() -> dict[str, Callable[[], str]]:
    """`reservedGradientPrefix` and the like, by name."""
    return {f"reserved{name}Prefix": prefix.__str__ for name, prefix in PREFIXES.items()}
