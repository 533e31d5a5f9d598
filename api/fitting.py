"""The loops of `fit` and `evaluate`."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ..support.errors import BendayError, InputError
from ..support.executable import Executable
from ..support.files import FilePath, check_destination
from . import scaling
from .arguments import require_count
from .datasets import Batch, Dataset
from .fitting_jobs import SUMS, Measuring
from .history import History, Record
from .padding import IS_REAL, share_of
from .progress import Progress
from .session import infos_of
from .training_job import UPDATES, Cut
from .training_state import copy_from_first_rank

if TYPE_CHECKING:
    from .training import TrainingSession

SECONDS_BETWEEN_CHECKPOINTS = 300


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
    _last_saved: float = 0.0

    @property
    def history(self) -> History:
        return self.trainer._history

    def run(self, *, resume: bool, shows_progress: bool) -> list[Record]:
        ranks = self.trainer._ranks
        self._check_arguments()
        self._start(resume)
        is_shown = shows_progress and ranks.rank == 0
        with Progress(self.epochs, self.data.length, is_shown=is_shown) as progress:
            if self.history.steps:
                progress.say(f"resuming after step {len(self.history.steps)}")
            elif self.checkpoint is not None and os.path.exists(self.checkpoint):
                progress.say("the checkpoint exists and will be replaced; resuming would use it")
            try:
                with ranks.together():
                    for epoch in range(len(self.history.epochs), self.epochs):
                        self._train(epoch, progress)
                        self._end_epoch(epoch, progress)
            except KeyboardInterrupt:
                if self.checkpoint is not None and self.history.steps:
                    self._save()
                raise
        self._write_reports()
        return [dict(record) for record in self.history.epochs]

    def _check_arguments(self) -> None:
        require_count("epochs", self.epochs)
        if self.checkpoint_every is not None:
            require_count("checkpoint_every", self.checkpoint_every)
            if self.checkpoint is None:
                raise InputError("checkpoint_every needs a checkpoint file")
        if not self.trainer.trainable:
            raise InputError(
                "there is nothing to train: the loss reaches no weight, or all are frozen"
            )
        for what, data in ("data", self.data), ("validation", self.validation):
            if data and self.epochs > 1:
                data.require_repeatable(what)
        if self.plot is not None and not os.fspath(self.plot).lower().endswith(".svg"):
            raise InputError(f"the plot is an SVG image, so {self.plot} must end in .svg")
        ranks = self.trainer._ranks
        ranks.require_same((self.epochs, self.data.order), "the epochs, rows, batch size and seed")
        paths = [path for path in (self.checkpoint, self.table, self.plot) if path is not None]
        ranks.from_first(lambda: list(map(check_destination, paths)))

    def _start(self, resume: bool) -> None:
        trainer, path = self.trainer, self.checkpoint
        if not resume:
            trainer._history = History()
        elif path is not None and trainer._ranks.from_first(lambda: os.path.lexists(path)):
            trainer.load_checkpoint(path)
        if self.history.batches_done and self.history.order != self.data.order:
            raise InputError(
                f"the run stopped within an epoch with {self.history.order or 'given batches'}, "
                f"and cannot go on with {self.data.order or 'given batches'}"
            )
        self.history.order, self._last_saved = self.data.order, time.monotonic()

    def _train(self, epoch: int, progress: Progress) -> None:
        for batch in self.data.batches(epoch, self.history.batches_done):
            self._step(batch, epoch)
            progress.step(epoch, self.history.batches_done, *self.history.steps[-1])
            if self.checkpoint_every:
                is_due = len(self.history.steps) % self.checkpoint_every == 0
            else:
                is_due = time.monotonic() - self._last_saved > SECONDS_BETWEEN_CHECKPOINTS
            if is_due and self.checkpoint is not None:
                self._save()
        if not self.history.batches_done:
            raise InputError(f"the data has no batches for epoch {epoch + 1}")

    def _counters(self) -> list[int]:
        """Each step that passes its commit point changes these, even if it skips its update."""
        store = self.trainer._engine.store
        return [int(store[name]) if name in store else 0 for name in (UPDATES, scaling.STREAK)]

    def _step(self, batch: Batch, epoch: int) -> None:
        arrays, cut, rows = share_of(self.trainer, batch)
        before, outcome = self._counters(), (math.nan, 0)
        try:
            loss = float(self.trainer._step(arrays, cut, (), self.check_numerics)["loss"])
            if math.isfinite(loss):
                outcome = loss, rows
            elif self._counters()[0] != before[0]:
                place = f"batch {self.history.batches_done + 1} of epoch {epoch + 1}"
                raise BendayError(f"the loss is {loss} at {place}. {self._advice()}")
        finally:
            # Ctrl-C may come before the commit point or after it. Only the store knows which.
            if self._counters() != before:
                self.history.steps.append(outcome)

    def _end_epoch(self, epoch: int, progress: Progress) -> None:
        history, updates = self.history, self._counters()[0]
        record: Record = {
            "epoch": epoch + 1,
            "steps": len(history.steps),
            "lr": float(self.trainer.optimizer.values(max(updates - 1, 0))["lr"]),
            "loss": history.epoch_loss(),
        }
        if self.validation:
            try:
                metrics = evaluate(self.trainer, self.validation, epoch)
            except BendayError:
                self._save()  # A mistake in the validation data must not cost the epoch.
                raise
            record |= {f"validation_{name}": x for name, x in metrics.items()}
        batches = history.batches_done
        history.epochs.append(record)
        self._save()
        progress.end_epoch(record, batches)

    def _save(self) -> None:
        store = self.trainer._engine.store
        for name in self.trainer.trainable:
            if not np.isfinite(store[name]).all():
                raise BendayError(
                    f'the weight "{name}" is not finite after step {len(self.history.steps)}. '
                    + self._advice()
                )
        if self.checkpoint is not None:
            self.trainer.save_checkpoint(self.checkpoint)
        self._write_reports()
        self._last_saved = time.monotonic()

    def _write_reports(self) -> None:
        if self.table is not None and self.trainer._ranks.rank == 0:
            self.history.write_table(self.table)
        if self.plot is not None and self.trainer._ranks.rank == 0:
            self.history.write_plot(self.plot)

    def _advice(self) -> str:
        kept = "The checkpoint was not overwritten. " * (self.checkpoint is not None)
        return (
            f"{kept}Check the data and the learning rate; --check-numerics, or "
            "fit(check_numerics=True), names the first node that makes a NaN"
        )


def evaluate(trainer: TrainingSession, data: Dataset, epoch: int = 0) -> dict[str, float]:
    # Each rank keeps running statistics of its own, and it is rank 0's that are saved.
    network = trainer._network
    norms = (node for node in network.nodes if node.op_type == "BatchNormalization")
    statistics = [name for node in norms for name in node.input[3:5] if name in trainer.weights]
    copy_from_first_rank(trainer, statistics)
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
