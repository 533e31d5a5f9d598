"""One training step, written over `Tensor`: loss, gradients, their reduction, and the update."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from xdsl.ir import Operation

from ..dialects import functions as f
from ..dialects import graph, step
from ..dialects.tensor import Tensor, constant, where
from ..dialects.traversal import slice_of
from ..frontend.importer import Importer, Request
from ..frontend.network import Network
from ..passes.graph.differentiate import reached
from ..passes.order import BuildStep, NarrowOperands, PlaceStages, Plan, Recompute
from ..support.dtypes import FLOAT32, FLOAT64, FLOATS, HALVES, INT64, TensorInfo
from ..support.errors import InputError
from . import scaling
from .compiler import Compilation, Observer
from .distributed import all_reduce_across_ranks
from .jobs import dependencies
from .losses import Loss
from .optimizers import Optimizer, Slots
from .options import Options

LOSS, UPDATES, CLIP = "Loss___", "Step___", "maxGradNorm___"
ACCUMULATOR, SHARE = "Accum___", "Share___"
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


def loss_roots(network: Network, loss: Loss | str) -> list[str]:
    """The tensors of the model that the loss is computed from."""
    if isinstance(loss, str):
        return [loss]
    return [loss.prediction, loss.labels] if network.has_tensor(loss.labels) else [loss.prediction]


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
        names = dependencies(network, [*loss_roots(network, self.loss), *self.fetch])
        return names if isinstance(self.loss, str) else names | {self.loss.labels}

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
            follows_variables=True,
        )
        plan = Plan(
            PlaceStages(options.stages),
            Recompute("segments" if options.recompute else "marked"),
            NarrowOperands(options.precision, options.partials),
            BuildStep(1, cut.accumulation, cut.replicas, unbatched=cut.unbatched, dry=not updates),
            options.exact,
        )
        return Compilation(network, request, self._build, plan, observer)

    @property
    def _is_whole(self) -> bool:
        """Whether one micro-batch is the whole batch."""
        return self.cut.count == 1 and self.options.communicator is None

    def _build(self, importer: Importer) -> None:
        loss, share = self._loss(importer)
        for name, tensor in zip(self.fetch, importer.load(self.fetch), strict=True):
            step.output(self._combination(tensor) + name, tensor)
        weights, setting = self._weights(importer, loss), self.options.loss_scale
        scale = scaling.current_scale() if setting == "auto" else constant(setting, loss.dtype)
        scale = scale.cast(loss.dtype)
        found = f.gradients(loss, list(weights.values()), scale)
        terms = {ACCUMULATOR + name: g.widened() for name, g in zip(weights, found, strict=True)}
        terms |= {LOSS: loss, SHARE: share.cast(loss.dtype)}
        sums = [step.accumulate(name, x) for name, x in terms.items()]
        overflows = scaling.count_overflows(found) if setting == "auto" and self.groups else None
        with step.updating():
            *totals, loss, share = self._reduce(sums)
            share = constant(1, loss.dtype) if self._is_whole else where(share > 0, share, 1)
            _return(LOSS, loss / share)
            factor = 1 / (share * scale)
            means = {
                name: g * factor.cast(g.dtype) for name, g in zip(weights, totals, strict=True)
            }
            if self.groups is None:
                for name, g in means.items():
                    _return(GRADIENT + name, g.cast(weights[name].dtype))
            else:
                applies = None if overflows is None else self._reduce([overflows])[0][1].equals(0)
                self._update(weights, means, applies)

    def _weights(self, importer: Importer, loss: Tensor) -> dict[str, Tensor]:
        """The trainable weights that are not fed and that a gradient reaches."""
        live, fed = reached(loss.value), importer.request.inputs
        candidates = zip(self.trainable, importer.load(self.trainable), strict=True)
        return {name: w for name, w in candidates if name not in fed and w.value in live}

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
            return (losses.mean(), whole) if counted is None else self._counted(losses, counted)

    def _counted(self, losses: Tensor, counted: Tensor) -> tuple[Tensor, Tensor]:
        """The loss and the share where only some terms count, and the others are zero."""
        count = counted.cast(losses.dtype).sum()
        if self._is_whole:
            return losses.sum() / f.maximum(count, 1), constant(1, FLOAT32)
        return losses.mean(), count / losses.size

    def _combination(self, tensor: Tensor) -> str:
        def varies(op: Operation) -> bool:
            is_cut = isinstance(op, graph.InputOp) and op.id.data not in self.cut.unbatched
            return is_cut or isinstance(op, graph.SeedOp)

        if not any(map(varies, slice_of([tensor.value]))):
            return SAME
        return ROWS if tensor.rank else MEAN

    def _reduce(self, sums: list[Tensor]) -> list[Tensor]:
        sums = [step.all_reduce(x, self.cut.replicas) for x in sums]
        return sums if self.options.communicator is None else all_reduce_across_ranks(sums)

    def _update(
        self, weights: dict[str, Tensor], gradients: dict[str, Tensor], applies: Tensor | None
    ) -> None:
        """`applies` says whether the update is to be made, if it may be skipped."""
        if self.clips and gradients:
            gradients = _clipped(gradients)
        new = {UPDATES: step.variable(UPDATES, TensorInfo(INT64, ())) + 1}
        numbers = {name: i for i, group in enumerate(self.groups or ()) for name in group.names}
        for name, g in gradients.items():
            optimizer = (self.groups or ())[numbers[name]].optimizer
            with step.labelled(name, type(optimizer).__name__):
                new |= _updated(name, weights[name], g, numbers[name], optimizer)
        if applies is not None:
            new = {name: where(applies, x, step.variable(name, x.info)) for name, x in new.items()}
            step.revert(~applies)
            scaling.adjust_scale(applies)
        for name, value in new.items():
            step.assign(name, value)


def _return(name: str, value: Tensor) -> None:
    step.output(name, value, sample="final", shared=True)


def _clipped(gradients: dict[str, Tensor]) -> dict[str, Tensor]:
    """Scaled down together, as by PyTorch's `clip_grad_norm_`."""
    with step.labelled("gradient norm", "Clip"):
        norm = f.sqrt(f.stack([(g * g).sum().cast(FLOAT64) for g in gradients.values()]).sum())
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
        w = where(slots["Master"].cast(weight.dtype).equals(weight), slots["Master"], w)
    w = optimizer.update(w, -g if optimizer.maximize else g, slots)
    if weight.dtype in HALVES:
        slots["Master"] = w
    return {**slots.written, name: w.cast(weight.dtype)}
