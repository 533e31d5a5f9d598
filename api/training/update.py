"""What a step does with a batch's gradients."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from ...dialects import functions as f
from ...dialects import step
from ...dialects.tensor import Tensor, where
from ...support.dtypes import FLOAT64, HALVES, INT64, TensorInfo
from . import scaling
from .numerics import where_finite
from .optimizers import Optimizer, Slots

UPDATES, CLIP = "Step___", "maxGradNorm___"


@dataclass(frozen=True)
class ParameterGroup:
    """Weights that share their hyperparameters. Those are operands, and decide no code."""

    names: tuple[str, ...]
    kind: type[Optimizer]
    variant: object
    optimizer: Optimizer = field(compare=False)


@dataclass(frozen=True)
class Update:
    groups: tuple[ParameterGroup, ...]
    clips: bool

    def new_values(
        self, weights: dict[str, Tensor], gradients: dict[str, Tensor], applies: Tensor | None
    ) -> dict[str, Tensor]:
        """Of the weights and their state. `applies` is false if the update is skipped."""
        if self.clips:
            gradients = _clipped(gradients)
        made = 1 if applies is None else applies.cast(INT64)
        new = {UPDATES: step.variable(UPDATES, TensorInfo(INT64, ())) + made}
        numbers = {name: i for i, group in enumerate(self.groups) for name in group.names}
        for name, g in gradients.items():
            optimizer = self.groups[numbers[name]].optimizer
            with step.labelled(name, f"{type(optimizer).__name__} update"):
                state = _updated(name, weights[name], g, numbers[name], optimizer)
                new |= where_finite(name, state, applies)
        if applies is not None:
            step.revert(~applies)
            scaling.adjust_scale(applies)
        return new


@dataclass(frozen=True)
class UpdateCounts:
    """As in PyTorch, each weight counts its own updates, and one that is unfrozen starts at 0."""

    made: dict[str, int] = field(default_factory=dict)
    """Those of each weight, as they were when the trained ones last changed."""
    missed: dict[str, int] = field(default_factory=dict)
    """For each weight that is trained now, how many of the session's it had no part in."""

    def at(self, updates: int) -> dict[str, int]:
        return self.made | {name: updates - missed for name, missed in self.missed.items()}

    def training(self, names: Iterable[str], updates: int) -> "UpdateCounts":
        made = self.at(updates)
        return UpdateCounts(made, {name: updates - made.get(name, 0) for name in names})


def gradient_norm(gradients: dict[str, Tensor]) -> Tensor:
    with step.labelled("gradient norm", "Clip update"):
        return f.sqrt(f.stack([(g * g).sum().cast(FLOAT64) for g in gradients.values()]).sum())


def _clipped(gradients: dict[str, Tensor]) -> dict[str, Tensor]:
    """Scaled down together, as by PyTorch's `clip_grad_norm_`."""
    norm = gradient_norm(gradients)
    with step.labelled("gradient norm", "Clip update"):
        factor = f.minimum(step.scalar(CLIP, norm.info) / (norm + 1e-6), 1)
        return {name: g * factor.cast(g.dtype) for name, g in gradients.items()}


def _updated(
    name: str, weight: Tensor, g: Tensor, group: int, optimizer: Optimizer
) -> dict[str, Tensor]:
    """The new values of a weight and its state."""
    w = weight.widened()
    slots = Slots(name, w, group)
    if weight.dtype in HALVES:
        # The float32 master holds for as long as nobody else has changed the weight.
        w = where(slots["Master"].cast(weight.dtype).widened().equals(w), slots["Master"], w)
    w = optimizer.update(w, -g if optimizer.maximize else g, slots)
    if weight.dtype in HALVES:
        slots["Master"] = w
    return {**slots.written, name: w.cast(weight.dtype)}
