"""The loop of `fit`."""

import math
from dataclasses import dataclass
from functools import cached_property

from ...support.arguments import require_count
from ...support.errors import NOT_FINITE, InputError
from ..training import scaling
from ..training.culprits import culprit
from ..training.schedules import Position
from ..training.step import NORM, NOTHING_TO_TRAIN
from ..training.stopping import deferring
from ..training.trainer import Trainer
from ..training.update import UPDATES
from .callbacks import STEP, Callbacks
from .datasets import Batch, Dataset
from .evaluation import evaluate
from .history import History, Record
from .metrics import MetricSet
from .progress import Progress, announce, what_is_trained
from .run_files import RunFiles
from .selection import Selection, extend_best, forget_best, leave_best, remember_best, restore_best

_NAN_ADVICE = (
    ". Check the data and the learning rate; --check-numerics, or fit(check_numerics=True), "
    "names the first node that makes a NaN"
)
_OWN_ORDER = (
    "the DataLoader draws its own order, so this run goes on with other batches than it would have "
    "had: give fit the loader's dataset to resume exactly"
)
_RATES_TRIED = 10_000
"""How far a schedule is looked at, where the number of steps is unknown."""


@dataclass(kw_only=True)
class Fit:
    """One call of `TrainingSession.fit`."""

    trainer: Trainer
    files: RunFiles
    data: Dataset
    validation: Dataset | None
    metrics: MetricSet
    selection: Selection | None
    callbacks: Callbacks
    epochs: int | None
    steps: int | None
    """The run ends at whichever limit comes first. It has at least one."""
    check_numerics: bool
    progress: bool
    _trained: tuple[str, ...] = ()
    """The weights that the latest step trained."""

    @property
    def history(self) -> History:
        return self.files.checkpoints.history

    @cached_property
    def _length(self) -> int | None:
        """In steps, if that is known."""
        limits = self.steps, self.epochs and self.data.length and self.epochs * self.data.length
        return min(filter(None, limits), default=None)

    @cached_property
    def _epochs(self) -> int | None:
        batches = self.data.length
        return math.ceil(self._length / batches) if self._length and batches else self.epochs

    @property
    def _is_out_of_steps(self) -> bool:
        return self.callbacks.have_stopped or self.history.steps >= (self.steps or math.inf)

    @property
    def _is_out_of_epochs(self) -> bool:
        return len(self.history.epochs) >= (self.epochs or math.inf) or self._has_given_up

    @property
    def _has_given_up(self) -> bool:
        return bool(self.selection and self.selection.has_given_up(self.history.epochs))

    def run(self, *, resume: bool) -> list[Record]:
        self._check_arguments()
        for remark in self.data.remarks:
            announce(self.trainer, remark)
        self._start(resume)
        if (done := len(self.history.epochs)) >= (self.epochs or math.inf):
            self._say_all_done(f"{done} of {self.epochs} epochs")
        elif self._is_out_of_steps:
            self._say_all_done(f"{self.history.steps} of {self.steps} steps")
        elif not self._has_given_up:
            self._require_a_rate()
        records = self._run_epochs()
        self._finish(records)
        self.callbacks.tell("on_train_end", logs=records[-1] if records else {})
        return [dict(record) for record in records]

    def _say_all_done(self, amount: str) -> None:
        announce(self.trainer, f"nothing was left to do: the run has done {amount}")

    def _check_arguments(self) -> None:
        for name, limit in ("epochs", self.epochs), ("steps", self.steps):
            if limit is not None:
                require_count(name, limit)
        if self.validation is None and (self.selection or self.metrics.need_validation):
            raise InputError("metrics, keep_best and patience need validation=")
        if self.selection:
            self.selection.require_among(self.metrics)
        if not self.trainer.trainable:
            raise InputError(NOTHING_TO_TRAIN)
        for what, data in ("data", self.data), ("validation", self.validation):
            if data and (self._epochs or 1) > 1:
                data.require_repeatable(what)
        agreed = self.epochs, self.steps, self.data.order
        self.trainer.ranks.require_same(agreed, "the epochs, rows, batch size and seed")
        self.files.check()

    def _start(self, resume: bool) -> None:
        self.trainer.notice_changes()
        leave_best(self.trainer, to_last=resume)
        if resume:
            self.files.checkpoints.go_on()
        else:
            self.files.checkpoints.begin_run()
            forget_best(self.trainer)
        self.files.start(resume=resume)
        if self.history.batches_done and self.history.order != self.data.order:
            raise InputError(
                f"the run stopped within an epoch with {self.history.order or 'given batches'}, "
                f"and cannot go on with {self.data.order or 'given batches'}"
            )
        self.history.order = self.data.order
        if self.history.steps and self.data.shuffles_itself:
            announce(self.trainer, _OWN_ORDER)

    def _position(self, ahead: int) -> Position:
        """That of the update which is this far from the next."""
        counts = self.trainer.schedule_position, self.history.steps
        updates, step = (max(count + ahead, 0) for count in counts)
        return Position(updates, step, self._length)

    def _require_a_rate(self) -> None:
        left = self._length - self.history.steps if self._length else _RATES_TRIED
        optimizers = [group.optimizer for group in self.trainer.update.groups]
        rates = (x.rate(self._position(i)) for i in range(left) for x in optimizers)
        if left > 0 and not any(rates):
            first = self.trainer.schedule_position
            is_over = first and self.trainer.optimizer.schedule
            cause = f": its schedule has already run for {first} updates" if is_over else ""
            raise InputError(f"the learning rate is 0 for every step of this run{cause}")

    def _run_epochs(self) -> list[Record]:
        """An epoch that is cut short has a record, but stays open for a longer run to finish."""
        ranks, history = self.trainer.ranks, self.history
        is_shown = self.progress and ranks.rank == 0
        with Progress(self._epochs, self.data.length, self.steps, is_shown=is_shown) as progress:
            try:
                with ranks.together():
                    self.callbacks.tell("on_train_begin", logs={})
                    while not (self._is_out_of_epochs or self._is_out_of_steps):
                        if self._train(len(history.epochs), progress):
                            self._end_epoch(progress)
                    if self._is_out_of_epochs or not history.batches_done:
                        self.files.write_reports()
                        return history.epochs
                    self.files.write()
                    records = [*history.epochs, self._record()]
                    self.files.write_reports(records)
                    progress.end_epoch(records[-1], history.batches_done)
                    return records
            except BaseException as failure:
                # A second signal must not cut the write short, nor any rank's exit end the job.
                with deferring([]), ranks.together():
                    self.files.after_failure(may_have_diverged=NOT_FINITE in str(failure))
                raise

    def _train(self, epoch: int, progress: Progress) -> bool:
        """Whether it came to the end of the epoch."""
        history = self.history
        self.callbacks.tell("on_epoch_begin", epoch, logs={})
        for batch in (
            () if self._is_out_of_steps else self.data.batches(epoch, history.batches_done)
        ):
            if is_new := self._trained != self.trainer.chosen:
                extend_best(self.trainer)
            logs, rows = self._step(batch, epoch)
            if is_new:  # Only now, so that a mistake in the job is all that is printed.
                self._introduce(progress)
            progress.step(epoch, history.batches_done, logs["loss"], rows)
            self.callbacks.tell(STEP, history.batches_done - 1, logs=logs)
            self.files.after_step()
            if self._is_out_of_steps:
                break
        if self._is_out_of_steps:
            return history.batches_done == self.data.length
        if not history.batches_done:
            raise InputError(f"the data has no batches for epoch {epoch + 1}")
        return True

    def _introduce(self, progress: Progress) -> None:
        """At the first step, and after a callback has assigned `trainable`."""
        progress.say(what_is_trained(self.trainer))
        if self.history.steps > 1 and not self._trained:
            progress.say(f"resuming after step {self.history.steps - 1}")
        self._trained = self.trainer.chosen

    def _counters(self) -> list[int]:
        """Each step that passes its commit point changes these, even if it skips its update."""
        store = self.trainer.engine.store
        return [int(store[name]) if name in store else 0 for name in (UPDATES, scaling.STREAK)]

    def _step(self, batch: Batch, epoch: int) -> tuple[Record, int]:
        """Gives what callbacks are told, and the rows that the loss counts for."""
        trainer, history, is_watched = self.trainer, self.history, self.callbacks.watch_steps
        arrays, split, rows = self.data.share(whole := trainer.convert(batch))
        before, outcome, number = self._counters(), (math.nan, 0), history.batches_done
        logs: Record = {"epoch": epoch + 1, "step": history.steps + 1}
        if is_watched:
            logs["lr"] = float(trainer.optimizer.rate(self._position(0)))
        checks = {"check_numerics": self.check_numerics, "reports_norm": is_watched}
        try:
            results = trainer.step(arrays, split, (), (history.steps, self._length), **checks)
            logs["loss"] = float(results["loss"])
            if math.isfinite(logs["loss"]):
                outcome = logs["loss"], rows
        except InputError as error:
            numbers = self.data.row_numbers(epoch, number)
            found = culprit(trainer, error, whole, numbers, searches=self.check_numerics)
            is_unclear = NOT_FINITE in str(error) and not (found or self.check_numerics)
            place = f"(at batch {number + 1} of epoch {epoch + 1})"
            error.args = (f"{error}{found} {place}{_NAN_ADVICE * is_unclear}",)
            raise
        finally:
            # Ctrl-C may come before the commit point or after it. Only the store knows which.
            if self._counters() != before:
                history.add_step(*outcome)
        return logs | ({"grad_norm": float(results[NORM])} if is_watched else {}), outcome[1]

    def _record(self) -> Record:
        """Of the epoch that is under way."""
        history, epoch = self.history, len(self.history.epochs)
        record: Record = {
            "epoch": epoch + 1,
            "steps": history.steps,
            "lr": float(self.trainer.optimizer.rate(self._position(-1))),
            "loss": history.epoch_loss(),
        }
        if self.validation:
            metrics = evaluate(self.trainer, self.validation, self.metrics, epoch)
            record |= {f"validation_{name}": x for name, x in metrics.items()}
        return record

    def _end_epoch(self, progress: Progress) -> None:
        history, record, selection = self.history, self._record(), self.selection
        epoch, batches = len(history.epochs), history.batches_done
        # Before the record is added, so that a run that stops in between does both again.
        is_best = selection and selection.best([*history.epochs, record]) == epoch
        if is_best and selection and selection.keeps_best:
            remember_best(self.trainer, epoch)
        history.epochs.append(record)
        self.callbacks.tell("on_epoch_end", epoch, logs=record)
        self.files.after_epoch(is_last=self._is_out_of_epochs or self._is_out_of_steps)
        progress.end_epoch(record, batches)

    def _finish(self, records: list[Record]) -> None:
        """The checkpoint keeps the last epoch's weights, so that the run can go on from those."""
        say, selection = lambda text: announce(self.trainer, text), self.selection
        if selection and self._has_given_up:
            say(f"stopped after epoch {len(records)}: {selection.metric} did not improve")
        if not (selection and selection.keeps_best and records):
            return
        if (best := selection.best(records)) + 1 == len(records):
            return
        if restore_best(self.trainer, best):
            say(f"kept the weights of epoch {best + 1}, which had {selection}")
        else:
            say(f"epoch {best + 1} was the best, but had no such keep_best to keep it")
