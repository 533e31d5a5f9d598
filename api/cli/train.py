"""`benday train`."""

import dataclasses
import os
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

from ...support.errors import BendayError, InputError, UnsupportedError
from .common import ModelPath, StepFlags, TrainingFlags, note, say

if TYPE_CHECKING:
    from ..training.optimizers import Rate

_DATA = "An .npz file, a folder of .npy files, or NAME=FILE.npy. May be repeated."


class Decay(StrEnum):
    constant = "constant"
    linear = "linear"
    cosine = "cosine"


@dataclass
class FitFlags:
    """Arguments of `fit`, under their own names."""

    epochs: Annotated[int, Option(help="In total, with those before a --resume.")] = 1
    batch_size: Annotated[
        int | None, Option(help="Rows per update, over all ranks. Default: 32.")
    ] = None
    shuffle: Annotated[bool, Option(help="Take the rows in a new order in each epoch.")] = True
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
    flags: StepFlags,
    data: Annotated[list[str], Option(metavar="FILE", help=_DATA)],
    output: Annotated[
        str, Option("--output", "-o", metavar="TRAINED.onnx", help="Write the model here.")
    ],
    validation: Annotated[
        list[str] | None, Option(metavar="FILE", help="Held-out data, in the same forms.")
    ] = None,
    schedule: Annotated[Decay, Option(help="How the learning rate decays.")] = Decay.constant,
    warmup: Annotated[int, Option(metavar="STEPS", help="Raise the learning rate at first.")] = 0,
    distributed: Annotated[
        bool, Option("--distributed", help="Share each batch among the ranks of mpiexec.")
    ] = False,
) -> None:
    """Train a model on arrays, and write an inference model."""
    from ...support.files import check_destination
    from ..fit.progress import describe
    from ..fit.training_session import TrainingSession
    from ..model.model import Model
    from ..training.distributed import Ranks
    from .sources import read_sources, source_files

    options = flags.options(_world() if distributed else None)
    ranks = Ranks(options.communicator)
    try:
        with ranks.together():
            if fit.resume and fit.checkpoint is None:
                raise InputError("--resume needs --checkpoint")
            _require_distinct([model, *source_files([*data, *(validation or ())])], output, fit)
            ranks.from_first(lambda: check_destination(output))
            loaded = Model(model)
            arrays = read_sources(data, loaded)
            held_out = read_sources(validation, loaded) if validation else None
            unknown = [name for name in arrays if name not in loaded]
            if training.labels is None and len(unknown) == 1:
                training = dataclasses.replace(training, labels=unknown[0])
            trainer = TrainingSession(loaded, options=options, **training.arguments(loaded))
            steps = fit.epochs * (trainer.steps_per_epoch(arrays, batch_size=fit.batch_size) or 0)
            rate = _rate(trainer.optimizer.lr, schedule, warmup, max(steps, 0))
            trainer.optimizer = training.make_optimizer(rate)
            history = trainer.fit(arrays, validation=held_out, **vars(fit))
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
        say(f"{output}: {describe(history[-1])}")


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


def _rate(peak: Any, decay: Decay, warmup: int, steps: int) -> "Rate":
    from ..training.schedules import ConstantSchedule, CosineSchedule, LinearSchedule

    if decay == Decay.constant:
        return ConstantSchedule(peak, warmup=warmup)
    return (LinearSchedule if decay == Decay.linear else CosineSchedule)(peak, steps, warmup=warmup)
