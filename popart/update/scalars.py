"""The compound scalars that an update reads, which the host works out in float32."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from benday.api.extend.tensors import FLOAT16, FLOAT32, LARGEST_FLOAT16, DType

from ..config.configuration import Configuration
from ..config.optimizers import SGD, Adam, Optimizer, OptimizerValue
from ..enums import SGDAccumulatorAndMomentum
from ..tensorinfo import data_type_of


@dataclass(frozen=True)
class Number:
    """Each operation rounds to float32. A result is constant if both operands are."""

    value: np.float32
    is_constant: bool = True

    @staticmethod
    def of(x: Number | OptimizerValue | float) -> Number:
        if isinstance(x, OptimizerValue):
            return Number(np.float32(x.val()), x.isConst())
        return x if isinstance(x, Number) else Number(np.float32(x))

    def _apply(self, function: Callable, other: Number | float) -> Number:
        other = Number.of(other)
        with np.errstate(all="ignore"):
            value = function(self.value, other.value)
        return Number(value, self.is_constant and other.is_constant)

    def __mul__(self, other: Number | float) -> Number:
        return self._apply(operator.mul, other)

    def __truediv__(self, other: Number | float) -> Number:
        return self._apply(operator.truediv, other)

    def __rsub__(self, other: float) -> Number:
        return Number.of(other)._apply(operator.sub, self)

    def __rtruediv__(self, other: float) -> Number:
        return Number.of(other) / self

    @property
    def is_absent(self) -> bool:
        """Whether it is zero for good, so that its term can be left out."""
        return self.is_constant and not self.value


class Scalar(NamedTuple):
    name: str
    number: Number
    dtype: DType

    def array(self) -> np.ndarray:
        """One that is too large for float16 saturates."""
        largest = LARGEST_FLOAT16 if self.dtype == FLOAT16 else np.inf
        return np.asarray(np.clip(self.number.value, -largest, largest), self.dtype)


_IN_WEIGHT_TYPE = ("weightDecayScaleFactor0", "scaledMomentum1", "scaledMomentum2", "sgdMomentum")

_Stems = dict[str, tuple[str, Number]]
"""By the symbol that update rules use: the start of the tensor's name, and its value."""


def values_of(optimizer: Optimizer, weight: str) -> dict[str, Number]:
    values = optimizer.specific.get(weight, optimizer.defaults)
    return {key: Number.of(value) for key, value in values.items()}


def sgd_variant(optimizer: SGD, weight: str) -> int:
    if values_of(optimizer, weight)["momentum"].is_absent:
        return 0
    return 1 if optimizer.variant is SGDAccumulatorAndMomentum.Combined else 2


def _post_factors(config: Configuration) -> tuple[int, int]:
    """What the scalars divide a sum by: the micro-batches and the replicas, or nothing."""
    is_left = config.averages and not config.keeps_running_mean
    return (config.accumulation, config.all_replicas) if is_left else (1, 1)


def _sgd(optimizer: SGD, weight: str, ls: Number, config: Configuration) -> _Stems:
    values, variant = values_of(optimizer, weight), sgd_variant(optimizer, weight)
    lr, wd, mm = values["learningRate"], values["weightDecay"], values["momentum"]
    kept, vs = 1 - values["dampening"], values["velocityScaling"]
    (ap, rp), replicas = _post_factors(config), config.all_replicas
    if variant == 0:
        return {
            "slr": ("scaledLearningRate0", lr * kept / (ls * ap * rp)),
            "wdsf": ("weightDecayScaleFactor0", 1 - lr * kept * wd),
        }
    if variant == 1:
        rg = replicas if config.accumulates else 1
        rho = rg / replicas if config.averages else rg
        am = config.accumulation if config.averages else 1
        slr, dpsf, smm = lr / (vs * rg), kept * vs * rho / (ls * am), mm / rg
        ngsf, ndsf = vs * rg, ap / (kept * vs * rho)
    else:
        slr, dpsf, smm = lr / vs, kept * vs / (ls * ap * rp), mm
        ngsf, ndsf = vs, ap * rp / (kept * vs)
    stems = {
        "swd": ("scaledWeightDecay1", kept * wd * vs),
        "slr": (f"scaledLearningRate{variant}", slr),
        "dpsf": (f"dampeningScaleFactor{variant}", dpsf),
        "smm": (f"scaledMomentum{variant}", smm),
    }
    nesterov = {
        "mm": ("sgdMomentum", mm),
        "wd": ("sgdWeightDecay", wd),
        "ngsf": (f"nesterovGradScaleFactor{variant}", ngsf),
        "ndsf": (f"nesterovDampeningScaleFactor{variant}", ndsf),
    }
    return stems | nesterov


def _adaptive(optimizer: Optimizer, weight: str, ls: Number, config: Configuration) -> _Stems:
    values, (ap, rp) = values_of(optimizer, weight), _post_factors(config)
    stems = {
        "lr": ("learningRate", values["learningRate"]),
        "wd": ("weightDecay", values["weightDecay"]),
    }
    if not isinstance(optimizer, Adam):
        return stems | {
            "alpha": ("adaptiveAlpha", values["alpha"]),
            "mm": ("adaptiveMomentum", values["momentum"]),
            "eps": ("adaptiveEps", values["eps"]),
            "gs": ("adaptiveGradientScaling", 1 / (ls * ap * rp)),
        }
    removed = Number.of(1) if optimizer.scaled_state else ls
    return stems | {
        "b1": ("adamBeta1", values["beta1"]),
        "b2": ("adamBeta2", values["beta2"]),
        "eps": ("adamEps", values["eps"]),
        "mwn": ("maxWeightNorm", values["maxWeightNorm"]),
        "gs": ("adamGradientScaling", 1 / (removed * ap * rp)),
        "ls": ("lossScaling", ls),
    }


def compound_scalars(
    optimizer: Optimizer, weight: str, dtype: DType, config: Configuration
) -> dict[str, Scalar]:
    """The scalars of one weight's update, by symbol."""
    ls = Number.of(optimizer.loss_scaling)
    if isinstance(optimizer, SGD):
        stems = _sgd(optimizer, weight, ls, config)
    else:
        stems = _adaptive(optimizer, weight, ls, config)
    is_specific = weight in optimizer.specific
    suffix = f"specific___{weight}" if is_specific else f"default___{data_type_of(dtype).name}"
    return {
        symbol: Scalar(f"{stem}___{suffix}", number, dtype if stem in _IN_WEIGHT_TYPE else FLOAT32)
        for symbol, (stem, number) in stems.items()
    }


def loss_scale(optimizer: Optimizer, dtype: DType, config: Configuration) -> Scalar:
    """What the backward pass of a loss of this type starts from."""
    options, ls = config.options, Number.of(optimizer.loss_scaling)
    is_wide = options.ensureFp32LossScaleTensor or options.automaticLossScalingSettings.enabled
    return Scalar(f"lossScaling_{data_type_of(dtype).name}", ls, FLOAT32 if is_wide else dtype)
