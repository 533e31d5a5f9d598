"""How far a run has come, and the files that show it."""

from __future__ import annotations

import csv
import io
import json
import math
import os
import re
from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ...support.charts import PALETTE, WIDTH, Axis, Chart
from ...support.files import FilePath, write_text

Record = dict[str, float]

_MOST_POINTS = 500
_FORMULA = re.compile(r"(?<=[;\t\r\n])(?=[ \"]*[=+@-])")
"""A heading never starts with a class's name, but a spreadsheet may cut the name at these."""


@dataclass
class History:
    """Each change is one append, so that Ctrl-C cannot leave it half made."""

    outcomes: array[float] = field(default_factory=lambda: array("d"))
    """The loss of each step, then its rows. A step whose loss was lost has no rows."""
    epochs: list[Record] = field(default_factory=list)
    order: dict[str, int] = field(default_factory=dict)
    """What decided the batches of the epoch that is under way."""

    @property
    def steps(self) -> int:
        return len(self.outcomes) // 2

    @property
    def batches_done(self) -> int:
        """In the epoch that is under way."""
        return self.steps - (int(self.epochs[-1]["steps"]) if self.epochs else 0)

    def add_step(self, loss: float, rows: int) -> None:
        self.outcomes.extend((loss, rows))

    def table(self, first: int = 0) -> np.ndarray:
        """A row for each step from this one on."""
        return np.array(self.outcomes[2 * first :]).reshape(-1, 2)

    def epoch_loss(self) -> float:
        steps = self.table(self.steps - self.batches_done)
        losses, rows = steps[steps[:, 1] > 0].T
        return math.fsum(losses * rows) / math.fsum(rows) if len(rows) else math.nan

    def write_plot(self, path: FilePath, records: Sequence[Record]) -> None:
        losses, rows = self.table().T
        known = np.stack([np.arange(self.steps) + 1, losses], 1)[rows > 0]
        runs = np.array_split(known, min(len(known), _MOST_POINTS)) if len(known) else []
        held_out = [(r["steps"], r.get("validation_loss", math.nan)) for r in records]
        curves = {
            "training": [tuple(run.mean(0)) for run in runs],
            "validation": [point for point in held_out if math.isfinite(point[1])],
        }
        losses = [0.0, *(loss for points in curves.values() for _, loss in points)]
        chart = Chart(
            480, Axis("step", 0, self.steps), Axis("loss", min(losses), max(losses) * 1.05)
        )
        for number, (name, points) in enumerate(curves.items()):
            if points:
                (step, loss), colour = points[-1], PALETTE[number]
                chart.line(points, colour)
                chart.mark("circle", cx=chart.x(step), cy=chart.y(loss), r=3, fill=colour)
                chart.text(WIDTH - 30, 30 + 16 * number, f"{name} loss", "end", fill=colour)
        write_text(path, str(chart))


def write_table(path: FilePath, records: Sequence[Record]) -> None:
    if os.fspath(path).endswith(".json"):
        finite = lambda record: {k: x if math.isfinite(x) else None for k, x in record.items()}
        write_text(path, json.dumps(list(map(finite, records)), indent=1) + "\n")
        return
    columns = list(dict.fromkeys(name for record in records for name in record))
    writer = csv.DictWriter(text := io.StringIO(), columns, lineterminator="\n")
    writer.writerow({name: _FORMULA.sub("'", name) for name in columns})
    writer.writerows(records)
    write_text(path, text.getvalue())
