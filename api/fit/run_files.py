"""The files that a run of `fit` keeps up to date: its checkpoint, its history and its plot."""

import itertools
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass

from ...support.arguments import require_count
from ...support.errors import InputError, ResourceError
from ...support.files import FilePath, check_destination
from .checkpoints import Checkpoints
from .history import Record, write_table
from .progress import announce

SECONDS_BETWEEN_CHECKPOINTS = 300
BRIEF_SECONDS, BRIEF_SHARE = 10, 0.01
"""The files hold the whole history, so writing them after every epoch would take a time that grows
with the square of the epochs. They can wait while what is new is less than both of these."""


@dataclass
class RunFiles:
    checkpoints: Checkpoints
    checkpoint: FilePath | None
    checkpoint_every: int | None
    table: FilePath | None
    plot: FilePath | None
    _saved_at: float = 0.0
    _saved: tuple[int, int] = (0, 0)
    """The steps and epochs that the checkpoint holds."""
    _reported: tuple[int, float] = (0, 0.0)
    """The epochs that the history and the plot hold, and when those were written."""
    _owns_checkpoint: bool = False
    """Whether the file at that path is of this run."""

    @property
    def _done(self) -> tuple[int, int]:
        history = self.checkpoints.history
        return history.steps, len(history.epochs)

    def check(self) -> None:
        if self.checkpoint_every is not None:
            require_count("checkpoint_every", self.checkpoint_every)
            if self.checkpoint is None:
                raise InputError("checkpoint_every needs a checkpoint file")
        if self.plot is not None and not os.fspath(self.plot).lower().endswith(".svg"):
            raise InputError(f"the plot is an SVG image, so {self.plot} must end in .svg")
        paths = [path for path in (self.checkpoint, self.table, self.plot) if path is not None]
        if len({os.path.realpath(path) for path in paths}) < len(paths):
            raise InputError("the checkpoint, the history and the plot must be different files")
        self.checkpoints.trainer.ranks.from_first(lambda: list(map(check_destination, paths)))

    def start(self, *, resume: bool) -> None:
        path, ranks = self.checkpoint, self.checkpoints.trainer.ranks
        if resume and path is not None and ranks.from_first(lambda: os.path.lexists(path)):
            self.checkpoints.load(path, is_resuming=True)
            self._owns_checkpoint = True
        self._saved, self._saved_at = self._done, time.monotonic()

    def after_step(self) -> None:
        if self.checkpoint_every:
            is_due = self.checkpoints.history.steps % self.checkpoint_every == 0
        else:
            is_due = time.monotonic() - self._saved_at > SECONDS_BETWEEN_CHECKPOINTS
        if is_due:
            self._save()
            if time.monotonic() - self._reported[1] > BRIEF_SECONDS:
                self.write_reports()

    def after_epoch(self, *, is_last: bool) -> None:
        (written, when), epochs = self._reported, len(self.checkpoints.history.epochs)
        is_brief = epochs - written < BRIEF_SHARE * epochs
        if is_last or not (is_brief and time.monotonic() - when < BRIEF_SECONDS):
            self.write()

    def after_failure(self, *, may_have_diverged: bool) -> None:
        path = self.checkpoint
        would_replace = self._owns_checkpoint or (path is not None and self.checkpoints.wrote(path))
        if self._done != self._saved and not (may_have_diverged and would_replace):
            self.write()

    def write(self) -> None:
        self._save()
        self.write_reports()

    def write_reports(self, records: Sequence[Record] | None = None) -> None:
        history = self.checkpoints.history
        records = history.epochs if records is None else records
        if self.table is not None and self.checkpoints.trainer.ranks.rank == 0:
            write_table(self.table, records)
        if self.plot is not None and self.checkpoints.trainer.ranks.rank == 0:
            history.write_plot(self.plot, records)
        self._reported = len(history.epochs), time.monotonic()

    def _save(self) -> None:
        if self.checkpoint is not None and self.checkpoints.trainer.ranks.rank == 0:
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
            text = f"{old} was of an earlier run that was not resumed, and is now {kept}"
            announce(self.checkpoints.trainer, text)
