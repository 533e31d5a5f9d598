"""One training step, written over `Tensor`: loss, gradients, their reduction, and the update."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..dialects import functions as f
from ..dialects import graph, step
from ..dialects.tensor import Tensor, constant, where
from ..dialects.traversal import slice_of
from ..frontend.importer import Importer, Request
from ..frontend.network import Network
from ..passes.graph.differentiate import reached
from ..passes.order import BuildStep, NarrowOperands, PlaceStages, Plan, Recompute
from ..support.dtypes import FLOAT32, FLOATS, HALVES, INT64, TensorInfo
from ..support.errors import InputError
from . import scaling
from .compiler import Compilation, Observer
from .jobs import dependencies
from .losses import Loss
from .optimizers import Optimizer, Slots
from .options import Options

LOSS, UPDATES, CLIP = "Loss___", "Step___", "maxGradNorm___"
GRADIENT, ROWS, MEAN, SAME = "Gradient___", "Rows___", "Mean___", "Same___"
"""Prefixes of outputs. The last three say how micro-batches combine into the fetched tensor."""


@dataclass(frozen=True)
class Cut:
    """How a batch is divided."""

    accumulation: int
    replicas: int
    unbatched: tuple[str, ...]

    @property
    def count(self) -> int:
        return self.accumulation * self.replicas

    def micro_batch(self, inputs: Mapping[str, TensorInfo]) -> dict[str, TensorInfo]:
        smaller = lambda x: x._replace(shape=(x.shape[0] // self.count, *x.shape[1:]))
        return {name: x if name in self.unbatched else smaller(x) for name, x in inputs.items()}


class Group(NamedTuple):
    """Weights that share their hyperparameters."""

    optimizer: Optimizer
    names: tuple[str, ...]


@dataclass(frozen=True)
class Training:
    """Without `groups`, it returns the gradients and changes nothing."""

    loss: Loss | str
    trainable: tuple[str, ...]
    variables: frozenset[str]
    options: Options
    cut: Cut
    fetch: tuple[str, ...] = ()
    groups: tuple[Group, ...] | None = None
    clips: bool = False

    def reads(self, network: Network) -> set[str]:
        if isinstance(self.loss, str):
            return dependencies(network, [self.loss, *self.fetch])
        labels = [self.loss.labels] * network.has_tensor(self.loss.labels)
        return dependencies(network, [self.loss.prediction, *labels, *self.fetch]) | {
            self.loss.labels
        }

    def compilation(
        self,
        network: Network,
        inputs: Mapping[str, TensorInfo],
        answers: Sequence[np.ndarray] = (),
        observer: Observer | None = None,
    ) -> Compilation:
        options, cut = self.options, self.cut
        updates = self.groups is not None
        request = Request(
            inputs,
            answers,
            self.variables,
            stateful=updates,
            replicas=cut.replicas,
            partials=lambda _: options.partials,
        )
        plan = Plan(
            PlaceStages(options.stages),
            Recompute("segments" if options.recompute else "marked"),
            NarrowOperands(options.precision, options.partials),
            BuildStep(1, cut.accumulation, cut.replicas, unbatched=cut.unbatched, dry=not updates),
            options.exact,
        )
        return Compilation(network, request, self._build, plan, observer)

    def _build(self, importer: Importer) -> None:
        loss, share = self._loss(importer)
        for name, tensor in zip(self.fetch, importer.load(self.fetch), strict=True):
            step.output(self._combination(tensor) + name, tensor)
        live = reached(loss.value)
        candidates = zip(self.trainable, importer.load(self.trainable), strict=True)
        weights = {
            name: w
            for name, w in candidates
            if name not in importer.request.inputs and w.value in live
        }
        is_automatic = self.options.loss_scale == "auto"
        scale = (
            scaling.current_scale() if is_automatic else constant(self.options.loss_scale, FLOAT32)
        )
        found = f.gradients(loss, list(weights.values()), scale.cast(loss.dtype))
        sums = {f"Accum___{name}": g.widened() for name, g in zip(weights, found, strict=True)}
        sums = {
            name: step.accumulate(name, x)
            for name, x in {**sums, LOSS: loss, "Share___": share}.items()
        }
        overflows = [scaling.count_overflows(found)] if is_automatic and self.groups else []
        with step.updating():
            *totals, loss, share = self._reduce([*sums.values()])
            if self.cut.count == 1 and self.options.communicator is None:
                share = constant(1, FLOAT32)
            share = where(share > 0, share, 1)
            step.output(LOSS, loss / share.cast(loss.dtype), sample="final", shared=True)
            factor = 1 / (share * scale)
            gradients = {
                name: g * factor.cast(g.dtype) for name, g in zip(weights, totals, strict=True)
            }
            if self.groups is None:
                for name, g in gradients.items():
                    step.output(
                        GRADIENT + name, g.cast(weights[name].dtype), sample="final", shared=True
                    )
            else:
                self._update(
                    weights,
                    gradients,
                    self._reduce(overflows)[0][1].equals(0) if overflows else None,
                )

    def _loss(self, importer: Importer) -> tuple[Tensor, Tensor]:
        """A micro-batch's loss, and its share: the batch's loss is the ratio of their sums."""
        whole = constant(1, FLOAT32)
        if isinstance(self.loss, str):
            (loss,) = importer.load([self.loss])
            if loss.size != 1 or loss.dtype not in FLOATS:
                raise InputError(
                    f'the loss "{self.loss}" is {loss.info}, but must be a float scalar'
                )
            return loss.reshape(()).widened(), whole
        prediction, labels = importer.load([self.loss.prediction, self.loss.labels])
        with step.labelled(self.loss.labels, type(self.loss).__name__):
            losses, counted, _ = self.loss.terms(prediction, labels)
            if counted is None:
                return losses.mean(), whole
            count = counted.cast(FLOAT32).sum()
            if self.cut.count == 1 and self.options.communicator is None:
                return losses.sum() / f.maximum(count, 1).cast(losses.dtype), whole
            return losses.mean(), count / losses.size

    def _combination(self, tensor: Tensor) -> str:
        sources = slice_of([tensor.value])
        is_fed = lambda op: isinstance(op, graph.InputOp) and op.id.data not in self.cut.unbatched
        return SAME if not any(map(is_fed, sources)) else ROWS if tensor.rank else MEAN

    def _reduce(self, sums: list[Tensor]) -> list[Tensor]:
        return [step.all_reduce(x, self.cut.replicas) for x in sums]

    def _update(
        self, weights: dict[str, Tensor], gradients: dict[str, Tensor], applies: Tensor | None
    ) -> None:
        if self.clips and gradients:
            with step.labelled("gradient norm", "Clip"):
                squares = [(g * g).sum().cast(FLOAT32) for g in gradients.values()]
                factor = f.minimum(step.scalar(CLIP) / (f.sqrt(f.stack(squares).sum()) + 1e-6), 1)
                gradients = {name: g * factor.cast(g.dtype) for name, g in gradients.items()}
        groups = {
            name: (i, group.optimizer)
            for i, group in enumerate(self.groups or ())
            for name in group.names
        }
        new = {UPDATES: step.variable(UPDATES, TensorInfo(INT64, ())) + 1}
        for name, g in gradients.items():
            with step.labelled(name, type(groups[name][1]).__name__):
                new |= _updated(name, weights[name], g, *groups[name])
        for name, value in new.items():
            kept = (
                value if applies is None else where(applies, value, step.variable(name, value.info))
            )
            step.assign(name, kept)
        if applies is not None:
            scaling.adjust_scale(applies)


def _updated(
    name: str, weight: Tensor, g: Tensor, group: int, optimizer: Optimizer
) -> dict[str, Tensor]:
    """The new values of a weight and its state."""
    w = weight.widened()
    slots = Slots(name, w, group)
    if weight.dtype in HALVES:
        # The float32 master holds for as long as nobody else has changed the weight.
        w = where(slots["Master"].cast(weight.dtype).equals(weight), slots["Master"], w)
    w = optimizer.update(w, -g if optimizer.maximize else g, slots)
    if weight.dtype in HALVES:
        slots["Master"] = w
    return {**slots.written, name: w.cast(weight.dtype)}
