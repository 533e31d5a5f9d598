"""What a step does with a batch's gradients."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from ...dialects import functions as f
from ...dialects import marks, pipeline, scope, step
from ...dialects.tensor import Tensor, where
from ...support.dtypes import FLOAT64, HALVES, INT64, TensorInfo
from . import scaling
from .numerics import check_update, where_finite
from .optimizers import Hyperparameters, Optimizer, Slots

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
    is_atomic: bool = False
    """Whether it is tried out first, so that one which would not be finite changes nothing."""

    def new_values(
        self, weights: dict[str, Tensor], gradients: dict[str, Tensor], applies: Tensor | None
    ) -> dict[str, Tensor]:
        """Of the weights and their state. `applies` is false if the update is skipped."""
        if self.clips:
            gradients = _clipped(gradients)
        if self.is_atomic:
            # Keeping the trial's results would take as much memory as the weights and their state.
            with scope.changed(placement={marks.TRIAL: marks.PRESENT}):
                for name, state in self._states(weights, gradients):
                    check_update(name, state, applies)
            if applies is not None:
                scaling.check_progress(applies)
            scope.emit(pipeline.CommitOp)
        new = {UPDATES: _updates() + (1 if applies is None else applies.cast(INT64))}
        for name, state in self._states(weights, gradients):
            new |= where_finite(name, state, applies)
        if applies is not None:
            step.revert(~applies)
            scaling.adjust_scale(applies)
        return new

    def _states(
        self, weights: dict[str, Tensor], gradients: dict[str, Tensor]
    ) -> Iterator[tuple[str, dict[str, Tensor]]]:
        """Each weight with the new values of it and its state, while its label is in force."""
        homes = {}
        for number, group in enumerate(self.groups):
            given, optimizer = Hyperparameters(number), group.optimizer
            with step.labelled("scalars", kind := f"{type(optimizer).__name__} update"):
                scalars = optimizer.scalars(given, _updates().cast(FLOAT64) - given.missed + 1)
            homes |= dict.fromkeys(group.names, (optimizer, kind, given, scalars))
        for name, g in gradients.items():
            optimizer, kind, *shared = homes[name]
            with step.labelled(name, kind):
                slots = Slots(name, weights[name].widened(), *shared)
                yield name, _updated(name, weights[name], g, slots, optimizer)


def _updates() -> Tensor:
    return step.variable(UPDATES, TensorInfo(INT64, ()))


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
    name: str, weight: Tensor, g: Tensor, slots: Slots, optimizer: Optimizer
) -> dict[str, Tensor]:
    """The new values of a weight and its state."""
    w = weight.widened()
    if weight.dtype in HALVES:
        # The float32 master holds for as long as nobody else has changed the weight.
        w = where(slots["Master"].cast(weight.dtype).widened().equals(w), slots["Master"], w)
    w = optimizer.update(w, -g if optimizer.maximize else g, slots)
    if weight.dtype in HALVES:
        slots["Master"] = w
    return {**slots.written, name: w.cast(weight.dtype)}
