"""Optimizers, with PyTorch's argument names, defaults and numbers.

Each has two parts, and both are compiled into the step. `scalars` is computed once for each update,
in float64. `update` is the arithmetic on one weight. Hyperparameters are operands of the step, so
new values never need new code.
"""

from __future__ import annotations

import dataclasses
import numbers
from collections.abc import Collection, Hashable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar, Self

from ...dialects import step
from ...dialects.functions import maximum, sqrt
from ...dialects.tensor import Tensor, where
from ...support.arguments import require_amount, require_flag
from ...support.dtypes import FLOAT64, TensorInfo
from ...support.errors import InputError
from .schedules import ConstantSchedule, Position, Schedule, rate_at

Rate = float | Schedule
"""A number, or a function of how many updates have been made with that function."""
SLOTS = ("Accl___", "Accl1___", "Accl2___", "Accl3___", "Master___")
"""The prefixes of what an optimizer keeps for a weight."""


class Hyperparameters:
    """Those of one group of weights, as attributes that are float64 tensors."""

    def __init__(self, group: int) -> None:
        self._group = group

    def __getattr__(self, name: str) -> Tensor:
        vars(self)[name] = step.scalar(scalar_name(name, self._group), TensorInfo(FLOAT64, ()))
        return vars(self)[name]


class Slots:
    """What one weight's update sees: its state as items, and as attributes its group's scalars and
    hyperparameters."""

    def __init__(
        self, name: str, weight: Tensor, given: Hyperparameters, scalars: Mapping[str, Tensor]
    ) -> None:
        self._name, self._info, self._given, self._scalars = name, weight.info, given, scalars
        self.written: dict[str, Tensor] = {}

    def __getitem__(self, slot: str) -> Tensor:
        name = f"{slot}___{self._name}"
        return self.written[name] if name in self.written else step.variable(name, self._info)

    def __setitem__(self, slot: str, value: Tensor) -> None:
        self.written[f"{slot}___{self._name}"] = value

    def __getattr__(self, name: str) -> Tensor:
        value = self._scalars[name] if name in self._scalars else getattr(self._given, name)
        return value.cast(self._info.dtype)


def scalar_name(name: str, group: int) -> str:
    return f"{name}___{group}"


@dataclass
class Optimizer:
    lr: Rate = 1e-3
    _: KW_ONLY
    weight_decay: float = 0.0
    maximize: bool = False
    overrides: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """Other values for the weights that match each pattern. A later pattern wins."""
    max_grad_norm: float | None = None
    """Gradients are scaled down together until their norm is at most this."""

    STATE: ClassVar[str]
    """Optimizers that agree on this can take over each other's state."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            match name, value:
                case "betas", _:
                    _require_betas(value)
                case "overrides", _:
                    self._require_overrides()
                case "max_grad_norm", None:
                    pass
                case "lr", schedule if callable(schedule):
                    pass
                case _ if isinstance(getattr(type(self), name, None), bool):
                    setattr(self, name, require_flag(name, value))
                case _:
                    require_amount(name, value)

    def __setattr__(self, name: str, value: Any) -> None:
        fields = [x.name for x in dataclasses.fields(self)]
        if type(self).__module__ == __name__ and name not in fields:
            raise InputError(f"{type(self).__name__} has no {name!r}, only {', '.join(fields)}")
        super().__setattr__(name, value)

    def _require_overrides(self) -> None:
        given = self.overrides
        if not isinstance(given, Mapping) or not all(
            isinstance(pattern, str) and isinstance(x, Mapping) for pattern, x in given.items()
        ):
            raise InputError(f"overrides must map patterns to dicts of values, not {given!r}")
        for values in given.values():
            self.overridden(values)

    def overridden(self, values: Mapping[str, Any]) -> Self:
        known = [name for name in vars(self) if name not in ("overrides", "max_grad_norm")]
        if unknown := [name for name in values if name not in known]:
            raise InputError(
                f"{type(self).__name__} cannot override {unknown[0]!r}, only {', '.join(known)}"
            )
        if callable(self.lr) and not callable(lr := values.get("lr", self.lr)):
            values = {**values, "lr": _following(self.lr, lr)}
        return dataclasses.replace(self, overrides={}, **values)

    @property
    def schedule(self) -> Schedule | None:
        """The one whose position all rates share: that of `lr`, or else the first override's."""
        rates = [self.lr, *(values.get("lr") for values in self.overrides.values())]
        return next(filter(callable, rates), None)  # pyright: ignore[reportReturnType]

    @property
    def variant(self) -> Hashable:
        """What the compiled code depends on: the flags, and any number that a subclass adds."""
        own = next(kind for kind in type(self).__mro__ if kind.__module__ == __name__)
        operands = {x.name for x in dataclasses.fields(own)}
        is_compiled = lambda name, x: isinstance(x, bool if name in operands else numbers.Real)
        return tuple(x for name, x in vars(self).items() if is_compiled(name, x))

    def rate(self, position: Position) -> float:
        lr = rate_at(self.lr, position) if callable(self.lr) else self.lr
        require_amount("lr", lr)
        return lr

    @property
    def hyperparameters(self) -> dict[str, float]:
        """All but the rate."""
        given = vars(self).items()
        return {name: x for name, x in given if name != "lr" and isinstance(x, numbers.Real)}  # pyright: ignore[reportReturnType]

    def scalars(self, h: Hyperparameters, t: Tensor) -> dict[str, Tensor]:
        """What the weights' updates share. The first update has `t` = 1."""
        return {}

    def update(self, w: Tensor, g: Tensor, s: Slots) -> Tensor:
        """The new weight."""
        raise NotImplementedError


def _following(schedule: Schedule, peak: float) -> Rate:
    """The rate of weights whose override gives a number, while the others have a schedule."""
    require_amount("lr", peak)
    if isinstance(schedule, ConstantSchedule):
        return schedule.with_peak(peak)
    if peak:
        raise InputError(
            f"an override sets lr to {peak}, which cannot follow a function whose peak is unknown: "
            "give the override a function too, or use one of Benday's schedules"
        )
    return peak


def _require_betas(value: object) -> None:
    is_beta = lambda x: isinstance(x, numbers.Real) and 0 <= float(x) < 1
    if not isinstance(value, Collection) or len(value) != 2 or not all(map(is_beta, value)):
        raise InputError(f"betas must be two numbers in [0, 1), not {value!r}")


@dataclass(kw_only=True)
class SGD(Optimizer):
    momentum: float = 0.0
    dampening: float = 0.0
    nesterov: bool = False
    STATE = "SGD"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.nesterov and (not self.momentum or self.dampening):
            raise InputError("nesterov needs a momentum and no dampening")

    @property
    def variant(self) -> Hashable:
        return super().variant, bool(self.momentum)

    def scalars(self, h: Hyperparameters, t: Tensor) -> dict[str, Tensor]:
        return {"gain": where(t.equals(1), 1, 1 - h.dampening)}

    def update(self, w: Tensor, g: Tensor, s: Slots) -> Tensor:
        g += s.weight_decay * w
        if self.momentum:
            s["Accl"] = velocity = s.momentum * s["Accl"] + s.gain * g
            g = g + s.momentum * velocity if self.nesterov else velocity
        return w - s.lr * g


@dataclass(kw_only=True)
class _Moments(Optimizer):
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8

    @property
    def hyperparameters(self) -> dict[str, float]:
        return super().hyperparameters | dict(zip(("beta1", "beta2"), self.betas, strict=True))

    def scalars(self, h: Hyperparameters, t: Tensor) -> dict[str, Tensor]:
        return {
            "gain1": 1 - h.beta1,
            "gain2": 1 - h.beta2,
            "unbias1": 1 / (1 - h.beta1**t),
            "unbias2": 1 / sqrt(1 - h.beta2**t),
        }

    def mean(self, g: Tensor, s: Slots) -> Tensor:
        s["Accl1"] += s.gain1 * (g - s["Accl1"])
        return s["Accl1"] * s.unbias1

    def direction(self, g: Tensor, s: Slots, *, amsgrad: bool = False) -> Tensor:
        mean = self.mean(g, s)
        s["Accl2"] = square = s.beta2 * s["Accl2"] + s.gain2 * g * g
        if amsgrad:
            s["Accl3"] = square = maximum(s["Accl3"], square)
        return mean / (sqrt(square) * s.unbias2 + s.eps)


@dataclass(kw_only=True)
class Adam(_Moments):
    amsgrad: bool = False
    STATE = "Adam"

    def update(self, w: Tensor, g: Tensor, s: Slots) -> Tensor:
        return w - s.lr * self.direction(g + s.weight_decay * w, s, amsgrad=self.amsgrad)


@dataclass(kw_only=True)
class AdamW(Adam):
    weight_decay: float = 0.01

    def update(self, w: Tensor, g: Tensor, s: Slots) -> Tensor:
        return w - s.lr * (self.direction(g, s, amsgrad=self.amsgrad) + s.weight_decay * w)


@dataclass(kw_only=True)
class LAMB(_Moments):
    """AdamW's step, scaled for each weight by the ratio of its norm to the step's."""

    eps: float = 1e-6
    max_weight_norm: float = 10.0
    STATE = "Adam"

    def update(self, w: Tensor, g: Tensor, s: Slots) -> Tensor:
        change = self.direction(g, s) + s.weight_decay * w
        size, length = sqrt((w * w).sum()), sqrt((change * change).sum())
        size = where(size > s.max_weight_norm, s.max_weight_norm, size)
        return w - s.lr * where(size.equals(0) | length.equals(0), 1, size / length) * change


@dataclass
class Adamax(_Moments):
    lr: Rate = 2e-3
    STATE = "Adamax"

    def update(self, w: Tensor, g: Tensor, s: Slots) -> Tensor:
        g += s.weight_decay * w
        s["Accl2"] = maximum(s.beta2 * s["Accl2"], abs(g) + s.eps)
        return w - s.lr * (self.mean(g, s) / s["Accl2"])


@dataclass
class RMSprop(Optimizer):
    lr: Rate = 1e-2
    _: KW_ONLY
    alpha: float = 0.99
    eps: float = 1e-8
    momentum: float = 0.0
    centered: bool = False
    STATE = "RMSprop"

    @property
    def variant(self) -> Hashable:
        return super().variant, bool(self.momentum)

    def scalars(self, h: Hyperparameters, t: Tensor) -> dict[str, Tensor]:
        return {"gain": 1 - h.alpha}

    def update(self, w: Tensor, g: Tensor, s: Slots) -> Tensor:
        g += s.weight_decay * w
        s["Accl1"] = variance = s.alpha * s["Accl1"] + s.gain * g * g
        if self.centered:
            s["Accl2"] += s.gain * (g - s["Accl2"])
            variance -= s["Accl2"] * s["Accl2"]
        change = g / (sqrt(variance) + s.eps)
        if self.momentum:
            s["Accl3"] = change = s.momentum * s["Accl3"] + change
        return w - s.lr * change


@dataclass
class Adagrad(Optimizer):
    lr: Rate = 1e-2
    _: KW_ONLY
    lr_decay: float = 0.0
    initial_accumulator_value: float = 0.0
    eps: float = 1e-10
    STATE = "Adagrad"

    def scalars(self, h: Hyperparameters, t: Tensor) -> dict[str, Tensor]:
        start = where(t.equals(1), h.initial_accumulator_value, 0)
        return {"lr": h.lr / (1 + (t - 1) * h.lr_decay), "start": start}

    def update(self, w: Tensor, g: Tensor, s: Slots) -> Tensor:
        g += s.weight_decay * w
        s["Accl1"] = s["Accl1"] + s.start + g * g
        return w - s.lr * (g / (sqrt(s["Accl1"]) + s.eps))


@dataclass
class Adadelta(Optimizer):
    lr: Rate = 1.0
    _: KW_ONLY
    rho: float = 0.9
    eps: float = 1e-6
    STATE = "Adadelta"

    def scalars(self, h: Hyperparameters, t: Tensor) -> dict[str, Tensor]:
        return {"gain": 1 - h.rho}

    def update(self, w: Tensor, g: Tensor, s: Slots) -> Tensor:
        g += s.weight_decay * w
        s["Accl1"] = s.rho * s["Accl1"] + s.gain * g * g
        change = sqrt(s["Accl2"] + s.eps) / sqrt(s["Accl1"] + s.eps) * g
        s["Accl2"] = s.rho * s["Accl2"] + s.gain * change * change
        return w - s.lr * change
