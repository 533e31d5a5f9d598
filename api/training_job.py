"""One training step, written over `Tensor`: loss, gradients, their reduction, and the update."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from xdsl.ir import Operation

from ..dialects import functions as f
from ..dialects import graph, pipeline, scope, step
from ..dialects.tensor import Tensor, constant, where
from ..dialects.traversal import slice_of
from ..frontend.importer import Importer, Request
from ..frontend.network import Network
from ..frontend.parameters import Tie
from ..passes.graph.differentiate import reached
from ..passes.order import BuildStep, NarrowOperands, PlaceStages, Plan, Recompute
from ..passes.rewriting import find
from ..support.dtypes import FLOAT32, FLOAT64, FLOATS, HALVES, INT64, TensorInfo
from ..support.errors import InputError
from . import scaling
from .compiler import Compilation, Observer
from .distributed import all_reduce_across_ranks
from .jobs import dependencies
from .losses import Loss
from .optimizers import Optimizer, Slots
from .options import Options
from .ties import copy_of, source_gradient

LOSS, UPDATES, CLIP = "Loss___", "Step___", "maxGradNorm___"
ACCUMULATOR, SHARE = "Accum___", "Share___"
GRADIENT, ROWS, MEAN, SAME = "Gradient___", "Rows___", "Mean___", "Same___"
"""Prefixes of outputs. The last three say how micro-batches combine into the fetched tensor."""
NOTHING_TO_TRAIN = (
    "there is nothing to train: no gradient of the loss reaches a parameter that is not frozen; "
    "trainable= takes the exact name of any other float weight"
)
NOT_FINITE = "is not finite"
"""Is part of the message of each check for NaN and infinity."""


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


class Objective(NamedTuple):
    """A micro-batch's loss, and its share: the batch's loss is the ratio of their sums."""

    loss: Tensor
    share: Tensor
    terms: int = 1
    """How many numbers the loss is the mean of, if that is known."""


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
    ties: tuple[tuple[str, Tie], ...] = ()
    """The copies of trainable weights. They add to a weight's gradient, and follow its update."""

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
        loss, share, terms = self._objective(importer)
        for name, tensor in zip(self.fetch, importer.load(self.fetch), strict=True):
            step.output(self._combination(tensor) + name, tensor)
        setting, updates = self.options.loss_scale or 1.0, self.groups is not None
        scale = scaling.scale_for(terms) if setting == "auto" else constant(setting, loss.dtype)
        scale = scale.cast(loss.dtype)
        if updates and setting != "auto":
            _check_forward_pass(importer, loss)
        gradients = self._gradients(importer, loss, scale)
        if updates and not gradients:
            raise InputError(NOTHING_TO_TRAIN)
        weights = dict(zip(gradients, importer.load(gradients), strict=True))
        addends = {ACCUMULATOR + name: g for name, g in gradients.items()}
        addends |= {LOSS: loss, SHARE: share.cast(loss.dtype)}
        sums = [step.accumulate(name, x) for name, x in addends.items()]
        may_skip = updates and setting == "auto"
        overflows = scaling.count_overflows([*gradients.values(), loss]) if may_skip else None
        with step.updating():
            *totals, loss, share = self._reduce(sums)
            share = constant(1, loss.dtype) if self._is_whole else where(share > 0, share, 1)
            _return(LOSS, loss / share)
            factor = 1 / (share * scale)
            means = {
                name: g * factor.cast(g.dtype) for name, g in zip(weights, totals, strict=True)
            }
            if not updates:
                for name, g in means.items():
                    _return(GRADIENT + name, g)
            else:
                applies = None if overflows is None else self._reduce([overflows])[0][1].equals(0)
                self._update(importer.network, weights, means, applies)

    def _gradients(self, importer: Importer, loss: Tensor, scale: Tensor) -> dict[str, Tensor]:
        """Of the trainable weights that are not fed and that a gradient reaches."""
        ties, live = dict(self.ties), reached(loss.value)
        names = [name for name in (*self.trainable, *ties) if name not in importer.request.inputs]
        # The gradient of a half-precision weight is not rounded.
        weights = {x: w.widened() for x, w in zip(names, importer.load(names), strict=True)}
        weights = {name: w for name, w in weights.items() if w.value in live}
        found = dict(zip(weights, f.gradients(loss, list(weights.values()), scale), strict=True))
        for name, tie in ties.items():
            if name in found:
                shape = importer.network.initializers[tie.source].shape
                g = source_gradient(found.pop(name), tie, shape)
                found[tie.source] = found[tie.source] + g if tie.source in found else g
        return found

    def _objective(self, importer: Importer) -> Objective:
        whole = constant(1, FLOAT32)
        if isinstance(self.loss, str):
            (loss,) = importer.load([self.loss])
            if loss.size != 1 or loss.dtype not in FLOATS:
                raise InputError(
                    f'the loss "{self.loss}" is {loss.info}, but must be a float scalar'
                )
            return Objective(loss.reshape(()).widened(), whole)
        losses, counted, _ = self.loss.imported(importer)
        with step.labelled(self.loss.labels, type(self.loss).__name__):
            if counted is None:
                return Objective(losses.mean(), whole, losses.size)
            return self._counted(losses, counted)

    def _counted(self, losses: Tensor, counted: Tensor) -> Objective:
        """Where only some terms count, and the others are zero."""
        count = counted.cast(losses.dtype).sum()
        if self._is_whole:
            return Objective(losses.sum() / f.maximum(count, 1), constant(1, FLOAT32), losses.size)
        return Objective(losses.mean(), count / losses.size, losses.size)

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

    @property
    def _waits_for_gradients(self) -> bool:
        """If not, each weight is updated within the kernel of its gradient."""
        return not self._is_whole or self.clips

    def _update(
        self,
        network: Network,
        weights: dict[str, Tensor],
        gradients: dict[str, Tensor],
        applies: Tensor | None,
    ) -> None:
        """`applies` says whether the update is to be made, if it may be skipped."""
        if applies is None and self._waits_for_gradients:
            _commit_if_finite(gradients)
        if self.clips:
            gradients = _clipped(gradients)
        new = {UPDATES: step.variable(UPDATES, TensorInfo(INT64, ())) + 1}
        numbers = {name: i for i, group in enumerate(self.groups or ()) for name in group.names}
        for name, g in gradients.items():
            optimizer = (self.groups or ())[numbers[name]].optimizer
            with step.labelled(name, type(optimizer).__name__):
                state = _updated(name, weights[name], g, numbers[name], optimizer)
                new |= _where_finite(name, state, applies)
        for name, tie in self.ties:
            if tie.source in new:
                new[name] = copy_of(new[tie.source], tie, network.initializers[name].shape)
        if applies is not None:
            new[UPDATES] = where(applies, new[UPDATES], new[UPDATES] - 1)
            step.revert(~applies)
            scaling.adjust_scale(applies)
        for name, value in new.items():
            step.assign(name, value)


def _return(name: str, value: Tensor) -> None:
    step.output(name, value, sample="final", shared=True)


def _is_finite(x: Tensor) -> Tensor:
    return abs(x.widened()) < np.inf


def _check_forward_pass(importer: Importer, loss: Tensor) -> None:
    """These come before the commit point, so a bad batch changes nothing."""
    with step.labelled("loss", "Loss"):
        f.check(_is_finite(loss), f"the loss {NOT_FINITE}, so no update was made")
    for op in find(importer.module, graph.AssignOp):
        with scope.before(op):
            x, name = Tensor(op.input), op.id.data
            message = f'the statistic "{name}" {NOT_FINITE}, so no update was made'
            op.operands = [where(step.expect(_is_finite(x), message), x, 0).value]


def _commit_if_finite(gradients: Mapping[str, Tensor]) -> None:
    for name, g in gradients.items():
        with step.labelled(name, "Weight"):
            f.check(_is_finite(g), f"its gradient {NOT_FINITE}, so no update was made")
    scope.emit(pipeline.CommitOp)


def _where_finite(name: str, new: dict[str, Tensor], applies: Tensor | None) -> dict[str, Tensor]:
    """A weight and its state, in which an element that would not be finite stays as it is."""
    first, *others = (x.widened() for x in new.values())
    is_finite = _is_finite(sum(others, first))
    message = f'the update of "{name}" {NOT_FINITE} in some elements, which were left as they were'
    if applies is None:
        changes = step.expect(is_finite, message)
    else:
        changes = step.expect(is_finite | ~applies, message) & applies
    return {key: where(changes, x, step.variable(key, x.info)) for key, x in new.items()}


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
        w = where(slots["Master"].cast(weight.dtype).widened().equals(w), slots["Master"], w)
    w = optimizer.update(w, -g if optimizer.maximize else g, slots)
    if weight.dtype in HALVES:
        slots["Master"] = w
    return {**slots.written, name: w.cast(weight.dtype)}
