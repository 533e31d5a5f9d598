"""`benday train`."""

import dataclasses
import itertools
import os
import re
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

from ...support.errors import BendayError, InputError, UnsupportedError
from . import data as given
from .common import Metrics, ModelPath, StepFlags, TrainingFlags, note, say
from .data import EncodingFlags

if TYPE_CHECKING:
    from ..model.model import Model
    from ..training.optimizers import Rate


class Decay(StrEnum):
    constant = "constant"
    linear = "linear"
    cosine = "cosine"


@dataclass
class FitFlags:
    """Arguments of `fit`, under their own names."""

    epochs: Annotated[
        int | None, Option(help="In total, with those before a --resume. Default: 1.")
    ] = None
    steps: Annotated[int | None, Option(help="End after this many updates in total.")] = None
    batch_size: Annotated[
        int | None, Option(help="Rows per update, over all ranks. Default: 32.")
    ] = None
    shuffle: Annotated[bool, Option(help="Take the rows in a new order in each epoch.")] = True
    keep_best: Annotated[
        str | None, Option(metavar="METRIC", help="Write the epoch that is best by this, or loss.")
    ] = None
    patience: Annotated[
        int | None, Option(metavar="EPOCHS", help="Stop after so many that are not the best.")
    ] = None
    checkpoint: Annotated[
        str | None, Option(metavar="FILE", help="Keep the state of the run here.")
    ] = None
    checkpoint_every: Annotated[
        int | None, Option(metavar="STEPS", help="Default: every five minutes, and each epoch.")
    ] = None
    resume: Annotated[bool, Option("--resume", help="Go on from the checkpoint, if any.")] = False
    history: Annotated[
        str | None, Option(metavar="FILE", help="Write each epoch's metrics, as .csv or .json.")
    ] = None
    plot: Annotated[str | None, Option(metavar="FILE.svg", help="Draw the loss.")] = None
    check_numerics: Annotated[
        bool, Option("--check-numerics", help="Name the first node that makes a NaN.")
    ] = False
    progress: Annotated[bool, Option(help="Report progress on standard error.")] = True


def train(
    model: ModelPath,
    fit: FitFlags,
    training: TrainingFlags,
    encoding: EncodingFlags,
    flags: StepFlags,
    data: Annotated[list[str], Option(metavar="FILE", help=given.HELP)],
    output: Annotated[
        str, Option("--output", "-o", metavar="TRAINED.onnx", help="Write the model here.")
    ],
    validation: Annotated[
        list[str] | None, Option(metavar="FILE", help="Held-out data, or a share such as 0.2.")
    ] = None,
    metrics: Metrics = None,
    new_head: Annotated[
        bool, Option("--new-head", help="Replace the last layer by one that fits the labels.")
    ] = False,
    schedule: Annotated[Decay, Option(help="How the learning rate decays.")] = Decay.constant,
    warmup: Annotated[float, Option(metavar="STEPS", help="Raise the learning rate at first.")] = 0,
    distributed: Annotated[
        bool, Option("--distributed", help="Share each batch among the ranks of mpiexec.")
    ] = False,
) -> None:
    """Train a model on a table, images or arrays, and write an inference model."""
    from ...support.files import check_destination
    from ..fit.progress import describe
    from ..fit.selection import Selection
    from ..fit.training_session import TrainingSession
    from ..model.model import Model
    from ..training.distributed import Ranks
    from .sources import source_files

    options = flags.options(_world() if distributed else None)
    ranks = Ranks(options.communicator)
    try:
        with ranks.together():
            if fit.resume and fit.checkpoint is None:
                raise InputError("--resume needs --checkpoint")
            _require_distinct([model, *source_files([*data, *(validation or ())])], output, fit)
            ranks.from_first(lambda: check_destination(output))
            loaded = Model(model)
            rows = given.read(data, loaded)
            held_out = _held_out(validation, loaded) if validation else None
            training = given.completed(training, rows, loaded, encoding)
            if new_head:
                size = given.head_size(rows, training.labels or "labels", training.loss, encoding)
                training = _with_new_head(loaded, size, training)
            trainer = TrainingSession(loaded, options=options, **training.arguments(loaded))
            encoding.apply(trainer)
            trainer.optimizer = training.make_optimizer(
                _rate(trainer.optimizer.lr, schedule, warmup)
            )
            implied = [fit.keep_best] if fit.keep_best and "[" not in fit.keep_best else []
            wanted = [*(metrics or ()), *implied]
            history = trainer.fit(rows, validation=held_out, metrics=wanted, **vars(fit))
            trainer.save(output)
    except (BendayError, KeyboardInterrupt) as error:
        if ranks.rank:
            raise Exit(1) from None  # Rank 0 has the same error, and reports it.
        if isinstance(error, KeyboardInterrupt):
            is_saved = fit.checkpoint and os.path.exists(fit.checkpoint)
            note("interrupted" + (f"; --resume goes on from {fit.checkpoint}" if is_saved else ""))
            raise Exit(130) from None
        raise
    if ranks.rank == 0:
        best = Selection(fit.keep_best, True, None).best(history) if fit.keep_best else -1
        say(f"{output}: {describe(history[best])}")


def _held_out(texts: list[str], model: "Model") -> Any:
    is_share = len(texts) == 1 and re.fullmatch(r"\d*\.?\d+", texts[0])
    return (
        float(texts[0]) if is_share and not os.path.exists(texts[0]) else given.read(texts, model)
    )


def _with_new_head(model: "Model", outputs: int, training: TrainingFlags) -> TrainingFlags:
    """A random head would spoil the layers below it, so by default it is trained alone."""
    if training.prediction is not None:
        raise InputError("--new-head replaces the first output, and so takes no --prediction")
    names = (f"new_head{number or ''}" for number in itertools.count())
    model.replace_head(outputs, name := next(x for x in names if f"{x}.weight" not in model))
    if not training.trainable and (training.frozen or training.lora is not None):
        return training
    return dataclasses.replace(training, trainable=[*(training.trainable or ()), f"{name}.*"])


def _world() -> Any:
    try:
        from mpi4py import MPI  # pyright: ignore
    except (ImportError, RuntimeError) as error:
        raise UnsupportedError(
            f"--distributed needs mpi4py and an MPI: pip install 'benday[mpi]' mpich ({error})"
        ) from None
    return MPI.COMM_WORLD


def _require_distinct(sources: list[str], output: str, fit: FitFlags) -> None:
    """Only the trained model may take the place of a source, and only that of the model."""
    written = [path for path in (output, fit.checkpoint, fit.history, fit.plot) if path]
    for path in written:
        others = [*sources[path is output :], *written]
        if sum(os.path.realpath(other) == os.path.realpath(path) for other in others) > 1:
            raise InputError(f"{path} is named for two purposes, and would be overwritten")


def _rate(peak: Any, decay: Decay, warmup: float) -> "Rate":
    from ..training.schedules import ConstantSchedule, CosineSchedule, LinearSchedule

    warmup = int(warmup) if float(warmup).is_integer() else warmup  # Checkpoints hold its text.
    if decay == Decay.constant:
        return ConstantSchedule(peak, warmup=warmup)
    return (LinearSchedule if decay == Decay.linear else CosineSchedule)(peak, warmup=warmup)
