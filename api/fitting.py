"""The loops of `fit` and `evaluate`."""

from __future__ import annotations

import itertools
import math
import os
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ..support.errors import InputError, ResourceError
from ..support.executable import IS_REAL, Executable
from ..support.files import FilePath, check_destination
from . import scaling
from .arguments import require_count
from .datasets import Batch, Dataset
from .feeds import quoted
from .fitting_jobs import SUMS, Measuring
from .history import History, Record
from .padding import share_of
from .progress import Progress
from .session import infos_of
from .stopping import deferring
from .training_job import NOT_FINITE, NOTHING_TO_TRAIN, UPDATES, Cut
from .training_state import copy_from_first_rank, file_version, load_state

if TYPE_CHECKING:
    from .training import TrainingSession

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

    trainer: TrainingSession
    data: Dataset
    validation: Dataset | None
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
        return self.trainer._history

    @property
    def _done(self) -> tuple[int, int]:
        return self.history.steps, len(self.history.epochs)

    def _say(self, text: str) -> None:
        """What the user must learn, with or without progress."""
        if self.trainer._ranks.rank == 0:
            print(text, file=sys.stderr, flush=True)

    def run(self, *, resume: bool) -> list[Record]:
        self._check_arguments()
        if self.data.ignored:
            self._say(f"ignoring {quoted(self.data.ignored)}, which the model does not read")
        self._start(resume)
        if (done := len(self.history.epochs)) >= self.epochs:
            self._say(f"nothing was left to do: the run has done {done} of {self.epochs} epochs")
            self._write_reports()
        else:
            self._require_a_rate()
            self._run_epochs()
        return [dict(record) for record in self.history.epochs]

    def _run_epochs(self) -> None:
        ranks = self.trainer._ranks
        is_shown = self.progress and ranks.rank == 0
        with Progress(self.epochs, self.data.length, is_shown=is_shown) as progress:
            if self.history.steps:
                progress.say(f"resuming after step {self.history.steps}")
            try:
                with ranks.together():
                    for epoch in range(len(self.history.epochs), self.epochs):
                        self._train(epoch, progress)
                        self._end_epoch(epoch, progress)
            except BaseException as failure:
                # After a NaN the weights are finite, but may have diverged.
                is_suspect = NOT_FINITE in str(failure) and self._owns_checkpoint
                # A second signal must not cut the write short, nor any rank's exit end the job.
                with deferring([]), ranks.together():
                    if self._done != self._saved and not is_suspect:
                        self._save()
                        self._write_reports()
                raise

    def _check_arguments(self) -> None:
        require_count("epochs", self.epochs)
        if self.checkpoint_every is not None:
            require_count("checkpoint_every", self.checkpoint_every)
            if self.checkpoint is None:
                raise InputError("checkpoint_every needs a checkpoint file")
        if not self.trainer.trainable:
            raise InputError(NOTHING_TO_TRAIN)
        for what, data in ("data", self.data), ("validation", self.validation):
            if data and self.epochs > 1:
                data.require_repeatable(what)
        if self.plot is not None and not os.fspath(self.plot).lower().endswith(".svg"):
            raise InputError(f"the plot is an SVG image, so {self.plot} must end in .svg")
        ranks = self.trainer._ranks
        ranks.require_same((self.epochs, self.data.order), "the epochs, rows, batch size and seed")
        paths = [path for path in (self.checkpoint, self.table, self.plot) if path is not None]
        if len({os.path.realpath(path) for path in paths}) < len(paths):
            raise InputError("the checkpoint, the history and the plot must be different files")
        ranks.from_first(lambda: list(map(check_destination, paths)))

    def _start(self, resume: bool) -> None:
        trainer, path = self.trainer, self.checkpoint
        trainer._notice_changes()
        if not resume:
            trainer._history = History()
        elif path is not None and trainer._ranks.from_first(lambda: os.path.lexists(path)):
            load_state(trainer, path, is_resuming=True)
            self._owns_checkpoint = True
        if self.history.batches_done and self.history.order != self.data.order:
            raise InputError(
                f"the run stopped within an epoch with {self.history.order or 'given batches'}, "
                f"and cannot go on with {self.data.order or 'given batches'}"
            )
        self.history.order = self.data.order
        self._saved, self._saved_at = self._done, time.monotonic()

    def _require_a_rate(self) -> None:
        first, groups = self.trainer._schedule_position, self.trainer._groups
        left = (self.epochs - len(self.history.epochs)) * (self.data.length or _RATES_TRIED)
        positions = range(first, first + left - self.history.batches_done)
        if positions and not any(x.optimizer.rate(i) for i in positions for x in groups):
            is_over = first and self.trainer.optimizer.schedules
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
        store = self.trainer._engine.store
        return [int(store[name]) if name in store else 0 for name in (UPDATES, scaling.STREAK)]

    def _step(self, batch: Batch, epoch: int) -> tuple[float, int]:
        """Gives the loss, and the rows that it counts for."""
        arrays, cut, rows = share_of(self.trainer, batch, is_trained=True)
        before, outcome = self._counters(), (math.nan, 0)
        place = f"batch {self.history.batches_done + 1} of epoch {epoch + 1}"
        try:
            loss = float(self.trainer._step(arrays, cut, (), self.check_numerics)["loss"])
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
        history, position = self.history, self.trainer._schedule_position
        record: Record = {
            "epoch": epoch + 1,
            "steps": history.steps,
            "lr": float(self.trainer.optimizer.rate(max(position - 1, 0))),
            "loss": history.epoch_loss(),
        }
        if self.validation:
            metrics = evaluate(self.trainer, self.validation, epoch)
            record |= {f"validation_{name}": x for name, x in metrics.items()}
        batches = history.batches_done
        history.epochs.append(record)
        written, when = self._reported
        is_brief = epoch + 1 - written < BRIEF_SHARE * (epoch + 1)
        is_brief &= time.monotonic() - when < BRIEF_SECONDS
        if epoch + 1 == self.epochs or not is_brief:
            self._save()
            self._write_reports()
        progress.end_epoch(record, batches)

    def _save(self) -> None:
        if self.checkpoint is not None and self.trainer._ranks.rank == 0:
            if not self._owns_checkpoint:
                self._set_aside(os.fspath(self.checkpoint))
            self.trainer.save_checkpoint(self.checkpoint)
        self._owns_checkpoint = True
        self._saved, self._saved_at = self._done, time.monotonic()

    def _set_aside(self, path: str) -> None:
        """An earlier run's checkpoint is kept, unless this session has gone on from it."""
        if os.path.lexists(path) and file_version(path) != self.trainer._last_written:
            stem, suffix = os.path.splitext(path)
            names = (f"{stem}.{number}{suffix}" for number in itertools.count(1))
            kept = next(name for name in names if not os.path.lexists(name))
            try:
                os.rename(path, kept)
            except OSError as error:
                raise ResourceError(f"cannot rename {path}: {error.strerror}") from None
            self._say(f"{path} was of an earlier run that was not resumed, and is now {kept}")

    def _write_reports(self) -> None:
        if self.table is not None and self.trainer._ranks.rank == 0:
            self.history.write_table(self.table)
        if self.plot is not None and self.trainer._ranks.rank == 0:
            self.history.write_plot(self.plot)
        self._reported = len(self.history.epochs), time.monotonic()


def evaluate(trainer: TrainingSession, data: Dataset, epoch: int = 0) -> dict[str, float]:
    # Each rank keeps running statistics of its own, and it is rank 0's that are saved.
    copy_from_first_rank(trainer, sorted(trainer._parameters.statistics))
    totals = np.zeros(4)  # What `SUMS` has, and how many micro-batches had an accuracy.
    for batch in data.batches(epoch):
        arrays, cut, _ = share_of(trainer, batch)
        rows = next(len(x) for name, x in arrays.items() if name not in cut.unbatched)
        arrays.setdefault(IS_REAL, np.ones(rows, bool))
        for number in range(cut.count):
            part = slice(number * rows // cut.count, (number + 1) * rows // cut.count)
            feed = {name: x if name in cut.unbatched else x[part] for name, x in arrays.items()}
            sums = _measure(trainer, feed, Cut(1, 1, cut.unbatched))
            totals += [*sums, 1] if len(sums) == 3 else [*sums, 0, 0]
    trainer._ranks.sum(totals)
    loss, count, correct, has_accuracy = totals.tolist()
    if not count:
        raise InputError("there is nothing to evaluate: no batches, or every label is ignored")
    return {"loss": loss / count} | ({"accuracy": correct / count} if has_accuracy else {})


def _measure(trainer: TrainingSession, feed: dict[str, np.ndarray], cut: Cut) -> np.ndarray:
    inputs = infos_of(feed)
    rows = inputs.pop(IS_REAL).size

    def compile(answers: Sequence[np.ndarray]) -> Executable:
        training = trainer._job(cut, (), None)
        job = Measuring((), training.options, True, training.variables, step=training, rows=rows)
        return trainer._compiler(job, inputs)(answers)

    return trainer._engine.run((SUMS, *inputs.items()), compile, feed)[SUMS]
