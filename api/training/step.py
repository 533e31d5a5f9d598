"""One training step, written over `Tensor`: loss, gradients, their reduction, and the update."""

from dataclasses import dataclass

from xdsl.ir import Operation

from ...dialects import functions as f
from ...dialects import graph, step
from ...dialects.tensor import Tensor, constant, where
from ...dialects.traversal import slice_of
from ...frontend.coverage import dependencies
from ...frontend.importer import Importer
from ...frontend.network import Network
from ...frontend.parameters import Tie
from ...passes.graph.differentiate import reached
from ...support.errors import InputError
from . import numerics, scaling
from .batches import MEAN, ROWS, SAME, BatchSplit
from .distributed import all_reduce_across_ranks
from .losses import Loss
from .objective import loss_reads, objective
from .ties import copy_of, source_gradient
from .update import Update, gradient_norm

LOSS, GRADIENT, ACCUMULATOR, SHARE = "Loss___", "Gradient___", "Accum___", "Share___"
NORM = "GradientNorm___"
NOTHING_TO_TRAIN = (
    "there is nothing to train: no gradient of the loss reaches a parameter that is not frozen; "
    "trainable= takes the exact name of any other float weight"
)


@dataclass(frozen=True)
class TrainingStep:
    loss: Loss | str
    trainable: tuple[str, ...]
    ties: tuple[tuple[str, Tie], ...]
    """The copies of trainable weights. They add to a weight's gradient, and follow its update."""
    loss_scale: scaling.Setting
    split: BatchSplit
    is_distributed: bool
    update: Update | None
    """Without one, it returns the gradients and changes nothing."""
    fetch: tuple[str, ...] = ()
    check_numerics: bool = False
    reports_norm: bool = False
    """Whether it returns the norm of all gradients, before they are clipped."""

    def reads(self, network: Network) -> set[str]:
        return loss_reads(network, self.loss) | dependencies(network, self.fetch)

    @property
    def _is_whole(self) -> bool:
        """Whether one micro-batch is the whole batch."""
        return self.split.count == 1 and not self.is_distributed

    def build(self, importer: Importer) -> None:
        loss, share, terms = objective(importer, self.loss, is_whole=self._is_whole)
        if self.check_numerics:
            numerics.check_nodes(importer)
        for name, tensor in zip(self.fetch, importer.load(self.fetch), strict=True):
            step.output(self._combination(tensor) + name, tensor)
        setting, update = self.loss_scale, self.update
        scale = scaling.scale_for(terms) if setting == "auto" else constant(setting, loss.dtype)
        scale = scale.cast(loss.dtype)
        if (update or self.check_numerics) and setting != "auto":
            numerics.check_forward_pass(importer, loss)
        gradients = self._gradients(importer, loss, scale)
        if update and not gradients:
            raise InputError(NOTHING_TO_TRAIN)
        addends = {ACCUMULATOR + name: g for name, g in gradients.items()}
        addends |= {LOSS: loss, SHARE: share.cast(loss.dtype)}
        sums = [step.accumulate(name, x) for name, x in addends.items()]
        may_skip = update and setting == "auto"
        overflows = scaling.count_overflows([*gradients.values(), loss]) if may_skip else None
        with step.updating(), step.labelled("gradients", "Mean update"):
            *totals, loss, share = self._reduce(sums)
            share = constant(1, loss.dtype) if self._is_whole else where(share > 0, share, 1)
            _return(LOSS, loss / share)
            factor = 1 / (share * scale)
            means = {x: g * factor.cast(g.dtype) for x, g in zip(gradients, totals, strict=True)}
            if self.reports_norm:
                _return(NORM, gradient_norm(means))
            if update:
                applies = None if overflows is None else self._reduce([overflows])[0][1].equals(0)
                self._apply(update, importer, means, applies)
            else:
                for name, g in means.items():
                    _return(GRADIENT + name, g)

    def _gradients(self, importer: Importer, loss: Tensor, scale: Tensor) -> dict[str, Tensor]:
        """Of the trainable weights that are not fed and that a gradient reaches."""
        ties, live = dict(self.ties), reached(loss.value)
        names = [name for name in (*self.trainable, *ties) if name not in importer.inputs]
        # The gradient of a half-precision weight is not rounded.
        weights = {x: w.widened() for x, w in zip(names, importer.load(names), strict=True)}
        weights = {name: w for name, w in weights.items() if w.value in live}
        checked = self.check_numerics and self.loss_scale != "auto"
        gradients = f.gradients(loss, list(weights.values()), scale, checked=checked)
        found = dict(zip(weights, gradients, strict=True))
        for name, tie in ties.items():
            if name in found:
                shape = importer.network.initializers[tie.source].shape
                g = source_gradient(found.pop(name), tie, shape)
                found[tie.source] = found[tie.source] + g if tie.source in found else g
        return found

    def _combination(self, tensor: Tensor) -> str:
        def varies(op: Operation) -> bool:
            is_cut = isinstance(op, graph.InputOp) and op.id.data not in self.split.unbatched
            return is_cut or isinstance(op, graph.SeedOp)

        if not any(map(varies, slice_of([tensor.value]))):
            return SAME
        return ROWS if tensor.rank else MEAN

    def _reduce(self, sums: list[Tensor]) -> list[Tensor]:
        sums = [step.all_reduce(x, self.split.replicas) for x in sums]
        return all_reduce_across_ranks(sums) if self.is_distributed else sums

    def _apply(
        self,
        update: Update,
        importer: Importer,
        gradients: dict[str, Tensor],
        applies: Tensor | None,
    ) -> None:
        # Otherwise each weight is updated within the kernel of its gradient.
        waits = update.clips or self.check_numerics or not self._is_whole
        if applies is None and waits and not update.is_atomic:
            numerics.commit_if_finite(gradients)
        weights = dict(zip(gradients, importer.load(gradients), strict=True))
        new = update.new_values(weights, gradients, applies)
        for name, tie in self.ties:
            if tie.source in new:
                new[name] = copy_of(new[tie.source], tie, importer.network.initializers[name].shape)
        for name, value in new.items():
            step.assign(name, value)


def _return(name: str, value: Tensor) -> None:
    step.output(name, value, sample="final", shared=True)
