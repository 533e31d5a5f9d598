"""Progress on standard error: a bar on a terminal, and plain lines elsewhere."""

import datetime
import sys
import time
from typing import Self

from ...support.errors import printable
from ..training.trainer import Trainer
from .history import Record

SECONDS_BETWEEN_LINES = 10
_WEIGHTS_SHOWN = 4


def announce(trainer: Trainer, text: str) -> None:
    """What the user must learn, with or without progress."""
    if trainer.ranks.rank == 0:
        print(printable(text), file=sys.stderr, flush=True)


def what_is_trained(trainer: Trainer) -> str:
    names, parameters = trainer.trainable, trainer.parameters
    arrays = parameters.network.initializers
    is_quantised = lambda x: x.dtype.itemsize == 1 and x.ndim > 1 and x.dtype != bool
    trained = sum(arrays[name].size for name in names)
    own = parameters.trained.union(names) - parameters.ties.keys()
    total = sum(arrays[name].size for name in own & trainer.reads)
    codes = sum(x.nbytes for x in arrays.values() if is_quantised(x))
    beside = f", beside {codes / 1e6:,.1f} MB of quantised ones" * bool(codes)
    more = f" and {len(names) - _WEIGHTS_SHOWN} more" * (len(names) > _WEIGHTS_SHOWN)
    listed = ", ".join(names[:_WEIGHTS_SHOWN])
    return f"training {trained:,} of {total:,} parameters{beside}: {listed}{more}"


def describe(record: Record) -> str:
    """The metrics of an epoch, in words."""
    shown = {name: x for name, x in record.items() if name not in ("epoch", "steps", "lr")}
    return ", ".join(f"{name.replace('_', ' ')} {x:.4g}" for name, x in shown.items())


class Progress:
    def __init__(
        self, epochs: int | None, length: int | None, limit: int | None, *, is_shown: bool
    ) -> None:
        """`length` is the number of batches in an epoch, and `limit` the most steps in all."""
        self._epochs, self._length, self._limit, self._is_shown = epochs, length, limit, is_shown
        self._of_epochs = f"/{epochs}" if epochs else ""
        self._steps = self._rows = 0
        self._start = self._last_line = time.monotonic()
        self._bar = None
        if is_shown and sys.stderr and sys.stderr.isatty():
            from rich import console, progress

            self._bar = progress.Progress(
                progress.BarColumn(bar_width=20),
                progress.TextColumn("{task.description}", markup=False),
                console=console.Console(stderr=True),
                transient=True,
                redirect_stdout=False,
                refresh_per_second=4,
            )
            self._task = self._bar.add_task("compiling", total=None)

    def __enter__(self) -> Self:
        if self._bar:
            self._bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar:
            self._bar.stop()

    def step(self, epoch: int, batches_done: int, loss: float, rows: float) -> None:
        now = time.monotonic()
        self._steps += 1
        if self._steps == 1:
            self._start = now  # The first step compiles, and says nothing about the pace.
        else:
            self._rows += rows
        if not self._bar and now - self._last_line < SECONDS_BETWEEN_LINES:
            return
        of = f"/{self._length}" if self._length else ""
        text = f"epoch {epoch + 1}{self._of_epochs}, batch {batches_done}{of}: loss {loss:.4g}"
        text += self._pace(epoch, batches_done)
        if self._bar:
            done = epoch * (self._length or 0) + batches_done
            self._bar.update(self._task, description=text, total=self._total, completed=done)
        else:
            self.say(text)

    def end_epoch(self, record: Record, batches: int) -> None:
        self._length, epoch = batches, int(record["epoch"])
        self.say(f"epoch {epoch}{self._of_epochs}: {describe(record)}{self._pace(epoch, 0)}")

    def say(self, text: str) -> None:
        self._last_line, text = time.monotonic(), printable(text)
        if self._bar:
            self._bar.console.print(text, markup=False, highlight=False, emoji=False)
        elif self._is_shown:
            print(text, file=sys.stderr, flush=True)

    @property
    def _total(self) -> int | None:
        limits = self._limit, self._epochs and self._length and self._epochs * self._length
        return min(filter(None, limits), default=None)

    def _pace(self, epoch: int, batches_done: int) -> str:
        if not self._rows or not (seconds := time.monotonic() - self._start):
            return ""
        rate = self._rows / seconds
        text = f", {rate:,.{int(rate < 100)}f} rows/s"
        if (steps := (self._total or 0) - epoch * (self._length or 0) - batches_done) > 0:
            left = datetime.timedelta(seconds=round(steps * seconds / (self._steps - 1)))
            text += f", {left} left"
        return text
