"""The optimizers as programs describe them: their values, and which may replace which."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ..arguments import checked, convert
from ..enums import AdamMode, AdaptiveMode, DataType, SGDAccumulatorAndMomentum, WeightDecayMode
from ..errors import popart_exception, popart_runtime_error
from .debug import Named


class OptimizerValue:
    """A float32 number, and whether a later optimizer must keep it."""

    @checked
    def __init__(self, val: float = 0.0, isConst: bool = True) -> None:
        self._value, self._constant = float(np.float32(val)), isConst

    def val(self) -> float:
        return self._value

    def isConst(self) -> bool:
        return self._constant

    def _allows(self, new: OptimizerValue) -> bool:
        same = not self._constant or self._value == new._value
        return same and self._constant == new._constant


@dataclass(frozen=True)
class OptimizerValueMap:
    default: OptimizerValue

    def getDefault(self) -> OptimizerValue:
        return self.default


@dataclass
class ClipNormSettings:
    """Weights whose gradients are scaled together, so that their norm is at most `maxNorm`."""

    weightIds: list[str]
    maxNorm: float
    allWeights: bool = False

    def __post_init__(self) -> None:
        self.weightIds = convert(self.weightIds, list[str])
        self.maxNorm = float(np.float32(self.maxNorm))

    @staticmethod
    def clipWeights(weightIds: Sequence[str], maxNorm: float) -> ClipNormSettings:
        return ClipNormSettings(list(weightIds), maxNorm)

    @staticmethod
    def clipAllWeights(maxNorm: float) -> ClipNormSettings:
        return ClipNormSettings([], maxNorm, allWeights=True)


Values = dict[str, OptimizerValue]
"""By the keys of `insertSpecific`."""

# What errors call each value: when it is out of range, and when a replacement changes it.
_WORDS = {
    "learningRate": ("learning rate", "learning rates"),
    "weightDecay": ("weight decay", "weight decays"),
    "momentum": ("momentum", "momentums"),
    "dampening": ("dampening", None),  # PopART never compares this one
    "velocityScaling": ("velocity scaling", "velocity scalings"),
    "nesterov": (None, "nesterov"),
    "beta1": ("beta1", "beta1s"),
    "beta2": ("beta2", "beta2s"),
    "eps": ("eps", "eps"),
    "maxWeightNorm": (None, "mwn"),
    "alpha": ("alpha", "alphas"),
}


def _parsed(given: Mapping[str, Any]) -> Values:
    for key, pair in given.items():
        if not isinstance(pair, tuple) or len(pair) != 2:
            raise popart_exception(
                "A value in the optimizer map must be a py::tuple of the value and whether it is "
                f"constant, but that of '{key}' is {pair!r}"
            )
    return {key: OptimizerValue(*pair) for key, pair in given.items()}


def _default_of(key: str) -> Any:
    return lambda self: OptimizerValueMap(self.defaults[key])


class Optimizer:
    FAMILY: ClassVar[str]
    _UNSET: ClassVar[dict[str, float]]
    """The keys that a weight has a value for, each with its constant default."""

    def __init__(self, given: Mapping[str, Any], clipping: Sequence[ClipNormSettings] = ()) -> None:
        keys = {
            f"default{key[0].upper()}{key[1:]}": key for key in self._UNSET if key != "nesterov"
        }
        keys |= {key: key for key in ("nesterov", "maxWeightNorm") if key in self._UNSET}
        values = _parsed(given)
        self.loss_scaling = values.pop("lossScaling", OptimizerValue(1))
        for key in sorted(values.keys() - keys.keys()):
            raise popart_exception(
                f"Invalid {self.FAMILY} key, {key}, the allowed keys are "
                f"( {' '.join([*keys, 'lossScaling'])} )"
            )
        if self.loss_scaling.val() == 0:
            raise popart_exception("Loss scaling cannot be 0")
        unset = {key: OptimizerValue(value) for key, value in self._UNSET.items()}
        self.defaults = self._valid(unset | {keys[key]: value for key, value in values.items()})
        self.specific: dict[str, Values] = {}
        self.clipping = list(clipping)

    def _valid(self, values: Values) -> Values:
        if values["learningRate"].val() == 0 and values["learningRate"].isConst():
            raise popart_exception(f"Constant, zero learning rate in {self.FAMILY}")
        for key, value in values.items():
            words, number = _WORDS[key][0], value.val()
            if key in ("velocityScaling", "eps") and number <= 0:
                raise popart_exception(f"Non-positive {words} ({number:g}) in {self.FAMILY}")
            if words and number < 0:
                raise popart_exception(f"Negative {words} ({number:g}) in {self.FAMILY}")
        if "nesterov" in values and values["nesterov"].val() and values["dampening"].val():
            raise popart_exception("When enable nesterov momentum, dampening must be 0 in SGD")
        return values

    @checked
    def insertSpecific(self, weightId: str, values: dict[str, Any]) -> None:
        """Give one weight values of its own. Those left out are this optimizer's defaults."""
        own = _parsed(values)
        for key in sorted(own.keys() - self._UNSET.keys()):
            raise popart_exception(
                f"Invalid key {key} in {self.FAMILY}::insertSpecific. "
                f"Permitted keys are ( {' '.join(self._UNSET)} )"
            )
        if weightId in self.specific:
            raise popart_exception(
                f"Attempt to insert specific value for optimization Tensor {weightId} "
                "failed as there is already a specific value for it"
            )
        self.specific[weightId] = self._valid(self.defaults | own)

    def getLossScalingVal(self) -> float:
        return self.loss_scaling.val()

    learningRates, weightDecays = _default_of("learningRate"), _default_of("weightDecay")

    def _structure(self) -> dict[str, object]:
        """What a replacement must share, by the words that say that it does not."""
        return {}

    def _difference(self, new: Optimizer) -> str | None:
        if self.clipping != new.clipping:
            return "Clip norm settings do not match."
        if self.FAMILY != new.FAMILY:
            return (
                f"Can not replace optimizer of type {self.FAMILY} "
                f"with new optimizer of type {new.FAMILY}"
            )
        theirs = new._structure()
        for words, ours in self._structure().items():
            if theirs.get(words, ours) != ours:
                return words
        if not self.loss_scaling._allows(new.loss_scaling):
            return f"Problem with loss scaling. {_KEEP}"
        pairs = [(self.defaults, new.defaults)]
        pairs += [
            (own, new.specific[id]) for id, own in self.specific.items() if id in new.specific
        ]
        same_ids = self.specific.keys() == new.specific.keys()
        for key in self._UNSET:
            fits = same_ids and all(old[key]._allows(other[key]) for old, other in pairs)
            if not fits and (words := _WORDS[key][1]):
                return f"Problem with {words}. {_KEEP}"
        return None


_KEEP = "Constant values, which values are constant, and which weights have their own cannot change"


def require_replacement(old: Optimizer, new: Optimizer) -> None:
    """What a session asks of an optimizer that takes the place of the one it was compiled with."""
    if (difference := old._difference(new)) is not None:
        raise popart_runtime_error(f"New optimizer is not a valid replacement. {difference}")


class SGD(Optimizer):
    FAMILY = "SGD"
    _UNSET: ClassVar[dict[str, float]] = {
        "learningRate": 0.1,
        "weightDecay": 0,
        "momentum": 0,
        "dampening": 0,
        "velocityScaling": 1,
        "nesterov": 0,
    }

    @checked
    def __init__(
        self,
        pyd: dict[str, Any],
        clip_norm_settings: Sequence[ClipNormSettings] = (),
        accumulatorAndMomentum: SGDAccumulatorAndMomentum = SGDAccumulatorAndMomentum.Combined,
        accumType: DataType = DataType.UNDEFINED,
        accl1Type: DataType = DataType.UNDEFINED,
        debugContext: Named = "sgd",
    ) -> None:
        super().__init__(pyd, clip_norm_settings)
        self.variant = accumulatorAndMomentum
        self.accum_type, self.accl_types = accumType, (accl1Type,)

    momentums, dampenings = _default_of("momentum"), _default_of("dampening")
    velocityScalings, nesterov = _default_of("velocityScaling"), _default_of("nesterov")

    def _structure(self) -> dict[str, object]:
        momentums = [values["momentum"] for values in (self.defaults, *self.specific.values())]
        if all(momentum.isConst() and not momentum.val() for momentum in momentums):
            return {}
        separate = self.variant is SGDAccumulatorAndMomentum.Separate
        words = "this has SGDAccumulatorAndMomentum or state types that the new optimizer has not"
        return {words: separate and (self.accum_type, self.accl_types)}


class ConstSGD(SGD):
    @checked
    def __init__(
        self,
        learning_rate: float,
        weight_decay: float = 0.0,
        loss_scaling: float = 1.0,
        clip_norm_settings: Sequence[ClipNormSettings] = (),
    ) -> None:
        values = {
            "defaultLearningRate": learning_rate,
            "defaultWeightDecay": weight_decay,
            "lossScaling": loss_scaling,
        }
        super().__init__({key: (value, True) for key, value in values.items()}, clip_norm_settings)


class Adam(Optimizer):
    FAMILY = "Adam"
    _UNSET: ClassVar[dict[str, float]] = {
        "learningRate": 0.1,
        "weightDecay": 0,
        "beta1": 0.9,
        "beta2": 0.999,
        "eps": 1e-6,
        "maxWeightNorm": 10,
    }

    @checked
    def __init__(
        self,
        values: dict[str, Any],
        mode: AdamMode = AdamMode.Adam,
        weight_decay_mode: WeightDecayMode = WeightDecayMode.Decay,
        accum_type: DataType = DataType.UNDEFINED,
        accl1_type: DataType = DataType.FLOAT,
        accl2_type: DataType = DataType.FLOAT,
        clip_norm_settings: Sequence[ClipNormSettings] = (),
        scaled_optimizer_state: bool = False,
        debugContext: Named = "adam",
    ) -> None:
        super().__init__(values, clip_norm_settings)
        self.mode, self.decay_mode = mode, weight_decay_mode
        self.accum_type, self.accl_types = accum_type, (accl1_type, accl2_type)
        self.scaled_state = scaled_optimizer_state

    beta1s = beta2s = _default_of("beta1")  # PopART's beta2s gives beta1 too
    epss, maxWeightNorms = _default_of("eps"), _default_of("maxWeightNorm")

    def _structure(self) -> dict[str, object]:
        return {"Adam modes do not match.": self.mode, _DECAY_DIFFERS: self.decay_mode}


class Adaptive(Optimizer):
    FAMILY = "Adaptive"
    _UNSET: ClassVar[dict[str, float]] = {
        "learningRate": 0.01,
        "weightDecay": 0,
        "alpha": 0.99,
        "momentum": 0,
        "eps": 1e-6,
    }

    @checked
    def __init__(
        self,
        values: dict[str, Any],
        mode: AdaptiveMode = AdaptiveMode.RMSProp,
        weight_decay_mode: WeightDecayMode = WeightDecayMode.Decay,
        accum_type: DataType = DataType.UNDEFINED,
        accl1_type: DataType = DataType.FLOAT,
        accl2_type: DataType = DataType.FLOAT,
        accl3_type: DataType = DataType.UNDEFINED,
        rmsprop_tf_variant: bool = False,
        debugContext: Named = "adaptive",
    ) -> None:
        if rmsprop_tf_variant and mode in (AdaptiveMode.AdaGrad, AdaptiveMode.AdaDelta):
            raise popart_exception(
                "The rmspropTFVariant parameter is only valid with RMSProp and CenteredRMSProp"
            )
        super().__init__(values)
        self.mode, self.decay_mode = mode, weight_decay_mode
        self.accum_type, self.accl_types = accum_type, (accl1_type, accl2_type, accl3_type)
        self.tf_variant = rmsprop_tf_variant

    alphas, momentums, epss = map(_default_of, ("alpha", "momentum", "eps"))

    def _structure(self) -> dict[str, object]:
        return {"Adaptive modes do not match.": self.mode, _DECAY_DIFFERS: self.decay_mode}


_DECAY_DIFFERS = "Weight decay modes do not match."
