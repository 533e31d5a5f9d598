"""The loop of `fit`."""

import itertools
import math
import os
import sys
import time
from dataclasses import dataclass

from ...support.arguments import require_count
from ...support.errors import InputError, ResourceError, quoted
from ...support.files import FilePath, check_destination
from ..training import scaling
from ..training.numerics import NOT_FINITE
from ..training.step import NOTHING_TO_TRAIN
from ..training.stopping import deferring
from ..training.trainer import Trainer
from ..training.update import UPDATES
from .checkpoints import Checkpoints
from .datasets import Batch, Dataset
from .evaluation import evaluate
from .history import History, Record
from .metrics import MetricSet
from .progress import Progress
from .selection import Selection, forget_best, remember_best, restore_best

SECONDS_BETWEEN_CHECKPOINTS = 300
BRIEF_SECONDS, BRIEF_SHARE = 10, 0.01
"""The files hold the whole history, so writing them after every epoch would take a time that grows
with the square of the epochs. They can wait while what is new is less than both of these."""
_NAN_ADVICE = (
    ". Check the data and the learning rate; --check-numerics, or fit(check_numerics=True), "
    "names the first node that makes a NaN"
)
_RATES_TRIED = 10_000
"""How far a schedule is looked at, where the number of steps is unknown."""


@dataclass(kw_only=True)
class Fit:
    """One call of `TrainingSession.fit`."""

    trainer: Trainer
    checkpoints: Checkpoints
    data: Dataset
    validation: Dataset | None
    metrics: MetricSet
    selection: Selection | None
    epochs: int
    checkpoint: FilePath | None
    checkpoint_every: int | None
    table: FilePath | None
    plot: FilePath | None
    check_numerics: bool
    progress: bool
    _saved_at: float = 0.0
    _saved: tuple[int, int] = (0, 0)
    """The steps and epochs that the checkpoint holds."""
    _reported: tuple[int, float] = (0, 0.0)
    """The epochs that the history and the plot hold, and when those were written."""
    _owns_checkpoint: bool = False
    """Whether the file at that path is of this run."""

    @property
    def history(self) -> History:
        return self.checkpoints.history

    @property
    def _done(self) -> tuple[int, int]:
        return self.history.steps, len(self.history.epochs)

    def _say(self, text: str) -> None:
        """What the user must learn, with or without progress."""
        if self.trainer.ranks.rank == 0:
            print(text, file=sys.stderr, flush=True)

    def run(self, *, resume: bool) -> list[Record]:
        self._check_arguments()
        if self.data.ignored:
            self._say(f"ignoring {quoted(self.data.ignored)}, which the model does not read")
        self._start(resume)
        if (done := len(self.history.epochs)) >= self.epochs:
            self._say(f"nothing was left to do: the run has done {done} of {self.epochs} epochs")
            self._write_reports()
        elif not self._has_given_up:
            self._require_a_rate()
            self._run_epochs()
        self._finish()
        return [dict(record) for record in self.history.epochs]

    @property
    def _has_given_up(self) -> bool:
        return bool(self.selection and self.selection.has_given_up(self.history.epochs))

    def _finish(self) -> None:
        """The checkpoint keeps the last epoch's weights, so that the run can go on from those."""
        epochs = self.history.epochs
        if self.selection and self._has_given_up:
            self._say(f"stopped after epoch {len(epochs)}: {self.selection.metric} did not improve")
        if self.selection and self.selection.keeps_best:
            best = self.selection.best(epochs)
            if best + 1 == len(epochs):
                return
            if restore_best(self.trainer, best):
                self._say(f"kept the weights of epoch {best + 1}")
            else:
                self._say(f"epoch {best + 1} was the best, but had no such keep_best to keep it")

    def _run_epochs(self) -> None:
        ranks = self.trainer.ranks
        is_shown = self.progress and ranks.rank == 0
        with Progress(self.epochs, self.data.length, is_shown=is_shown) as progress:
            if self.history.steps:
                progress.say(f"resuming after step {self.history.steps}")
            try:
                with ranks.together():
                    for epoch in range(len(self.history.epochs), self.epochs):
                        self._train(epoch, progress)
                        self._end_epoch(epoch, progress)
                        if self._has_given_up:
                            break
            except BaseException as failure:
                # After a NaN the weights are finite, but may have diverged.
                is_suspect = NOT_FINITE in str(failure) and self._would_replace()
                # A second signal must not cut the write short, nor any rank's exit end the job.
                with deferring([]), ranks.together():
                    if self._done != self._saved and not is_suspect:
                        self._save()
                        self._write_reports()
                raise

    def _would_replace(self) -> bool:
        """Whether saving would write over a checkpoint, and not set it aside."""
        path = self.checkpoint
        return self._owns_checkpoint or (path is not None and self.checkpoints.wrote(path))

    def _check_arguments(self) -> None:
        require_count("epochs", self.epochs)
        if self.checkpoint_every is not None:
            require_count("checkpoint_every", self.checkpoint_every)
            if self.checkpoint is None:
                raise InputError("checkpoint_every needs a checkpoint file")
        if self.validation is None and (self.selection or self.metrics.functions):
            raise InputError("metrics, keep_best and patience need validation=")
        if self.selection:
            self.selection.require_among(self.metrics)
        if not self.trainer.trainable:
            raise InputError(NOTHING_TO_TRAIN)
        for what, data in ("data", self.data), ("validation", self.validation):
            if data and self.epochs > 1:
                data.require_repeatable(what)
        if self.plot is not None and not os.fspath(self.plot).lower().endswith(".svg"):
            raise InputError(f"the plot is an SVG image, so {self.plot} must end in .svg")
        ranks = self.trainer.ranks
        ranks.require_same((self.epochs, self.data.order), "the epochs, rows, batch size and seed")
        paths = [path for path in (self.checkpoint, self.table, self.plot) if path is not None]
        if len({os.path.realpath(path) for path in paths}) < len(paths):
            raise InputError("the checkpoint, the history and the plot must be different files")
        ranks.from_first(lambda: list(map(check_destination, paths)))

    def _start(self, resume: bool) -> None:
        trainer, path = self.trainer, self.checkpoint
        trainer.notice_changes()
        if not resume:
            self.checkpoints.history = History()
            forget_best(trainer)
        elif path is not None and trainer.ranks.from_first(lambda: os.path.lexists(path)):
            self.checkpoints.load(path, is_resuming=True)
            self._owns_checkpoint = True
        if self.history.batches_done and self.history.order != self.data.order:
            raise InputError(
                f"the run stopped within an epoch with {self.history.order or 'given batches'}, "
                f"and cannot go on with {self.data.order or 'given batches'}"
            )
        self.history.order = self.data.order
        self._saved, self._saved_at = self._done, time.monotonic()

    def _require_a_rate(self) -> None:
        first, groups = self.trainer.schedule_position, self.trainer.update.groups
        left = (self.epochs - len(self.history.epochs)) * (self.data.length or _RATES_TRIED)
        positions = range(first, first + left - self.history.batches_done)
        if positions and not any(x.optimizer.rate(i) for i in positions for x in groups):
            is_over = first and self.trainer.optimizer.schedule
            cause = f": its schedule has already run for {first} updates" if is_over else ""
            raise InputError(f"the learning rate is 0 for every step of this run{cause}")

    def _train(self, epoch: int, progress: Progress) -> None:
        for batch in self.data.batches(epoch, self.history.batches_done):
            outcome = self._step(batch, epoch)
            progress.step(epoch, self.history.batches_done, *outcome)
            if self.checkpoint_every:
                is_due = self.history.steps % self.checkpoint_every == 0
            else:
                is_due = time.monotonic() - self._saved_at > SECONDS_BETWEEN_CHECKPOINTS
            if is_due:
                self._save()
                if time.monotonic() - self._reported[1] > BRIEF_SECONDS:
                    self._write_reports()
        if not self.history.batches_done:
            raise InputError(f"the data has no batches for epoch {epoch + 1}")

    def _counters(self) -> list[int]:
        """Each step that passes its commit point changes these, even if it skips its update."""
        store = self.trainer.engine.store
        return [int(store[name]) if name in store else 0 for name in (UPDATES, scaling.STREAK)]

    def _step(self, batch: Batch, epoch: int) -> tuple[float, int]:
        """Gives the loss, and the rows that it counts for."""
        arrays, split, rows = self.data.share(batch)
        before, outcome = self._counters(), (math.nan, 0)
        place = f"batch {self.history.batches_done + 1} of epoch {epoch + 1}"
        try:
            loss = float(self.trainer.step(arrays, split, (), self.check_numerics)["loss"])
            if math.isfinite(loss):
                outcome = loss, rows
        except InputError as error:
            advice = "" if self.check_numerics or NOT_FINITE not in str(error) else _NAN_ADVICE
            error.args = (f"{error} (at {place}){advice}",)
            raise
        finally:
            # Ctrl-C may come before the commit point or after it. Only the store knows which.
            if self._counters() != before:
                self.history.add_step(*outcome)
        return outcome

    def _end_epoch(self, epoch: int, progress: Progress) -> None:
        history, position = self.history, self.trainer.schedule_position
        record: Record = {
            "epoch": epoch + 1,
            "steps": history.steps,
            "lr": float(self.trainer.optimizer.rate(max(position - 1, 0))),
            "loss": history.epoch_loss(),
        }
        if self.validation:
            metrics = evaluate(self.trainer, self.validation, self.metrics, epoch)
            record |= {f"validation_{name}": x for name, x in metrics.items()}
        batches, selection = history.batches_done, self.selection
        # Before the record is added, so that a run that stops in between does both again.
        if (
            selection
            and selection.keeps_best
            and selection.best([*history.epochs, record]) == epoch
        ):
            remember_best(self.trainer, epoch)
        history.epochs.append(record)
        written, when = self._reported
        is_brief = epoch + 1 - written < BRIEF_SHARE * (epoch + 1)
        is_brief &= time.monotonic() - when < BRIEF_SECONDS
        if epoch + 1 == self.epochs or self._has_given_up or not is_brief:
            self._save()
            self._write_reports()
        progress.end_epoch(record, batches)

    def _save(self) -> None:
        if self.checkpoint is not None and self.trainer.ranks.rank == 0:
            if not self._owns_checkpoint:
                self._set_aside(os.fspath(self.checkpoint))
            self.checkpoints.save(self.checkpoint)
        self._owns_checkpoint = True
        self._saved, self._saved_at = self._done, time.monotonic()

    def _set_aside(self, path: str) -> None:
        """An earlier run's files are kept, unless this session has gone on from that run."""
        if not os.path.lexists(path) or self.checkpoints.wrote(path):
            return
        paths = [os.fspath(x) for x in (path, self.table, self.plot) if x and os.path.isfile(x)]
        numbered = lambda path, number: f".{number}".join(os.path.splitext(path))
        is_free = lambda number: not any(os.path.lexists(numbered(x, number)) for x in paths)
        number = next(filter(is_free, itertools.count(1)))
        for old in paths:
            try:
                os.rename(old, kept := numbered(old, number))
            except OSError as error:
                raise ResourceError(f"cannot rename {old}: {error.strerror}") from None
            self._say(f"{old} was of an earlier run that was not resumed, and is now {kept}")

    def _write_reports(self) -> None:
        if self.table is not None and self.trainer.ranks.rank == 0:
            self.history.write_table(self.table)
        if self.plot is not None and self.trainer.ranks.rank == 0:
            self.history.write_plot(self.plot)
        self._reported = len(self.history.epochs), time.monotonic()
