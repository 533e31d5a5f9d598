"""How far a run has come, and the files that show it."""

from __future__ import annotations

import csv
import io
import json
import math
import os
from array import array
from dataclasses import dataclass, field

import numpy as np

from ..support.files import FilePath, atomic_write

Record = dict[str, float]

_WIDTH, _HEIGHT, _MARGIN = 720, 400, 56
_MOST_POINTS = 500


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

    def write_table(self, path: FilePath) -> None:
        if os.fspath(path).endswith(".json"):
            finite = lambda record: {k: x if math.isfinite(x) else None for k, x in record.items()}
            _write(path, json.dumps(list(map(finite, self.epochs)), indent=1) + "\n")
            return
        columns = dict.fromkeys(name for record in self.epochs for name in record)
        writer = csv.DictWriter(text := io.StringIO(), list(columns), lineterminator="\n")
        writer.writeheader()
        writer.writerows(self.epochs)
        _write(path, text.getvalue())

    def write_plot(self, path: FilePath) -> None:
        losses, rows = self.table().T
        known = np.stack([np.arange(self.steps) + 1, losses], 1)[rows > 0]
        runs = np.array_split(known, min(len(known), _MOST_POINTS)) if len(known) else []
        held_out = [(r["steps"], r.get("validation_loss", math.nan)) for r in self.epochs]
        curves = {
            ("training", "#1f6fd0"): [tuple(run.mean(0)) for run in runs],
            ("validation", "#d8342c"): [point for point in held_out if math.isfinite(point[1])],
        }
        _write(path, _chart({key: points for key, points in curves.items() if points}))


def _write(path: FilePath, text: str) -> None:
    with atomic_write(path, durable=False) as file:
        file.write(text.encode())


def _chart(curves: dict[tuple[str, str], list[tuple[float, float]]]) -> str:
    steps, losses = zip((0, 0), *(p for points in curves.values() for p in points), strict=True)
    last, low, span = math.ceil(max(*steps, 1) / 4) * 4, min(losses), np.ptp(losses) or 1
    x = lambda step: round(_MARGIN + step / last * (_WIDTH - 2 * _MARGIN), 1)
    y = lambda loss: round(_HEIGHT - _MARGIN - (loss - low) / span * (_HEIGHT - 2 * _MARGIN), 1)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {_HEIGHT}" '
        'font-family="sans-serif" font-size="12" text-anchor="middle">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{_WIDTH / 2}" y="{_HEIGHT - 14}">step</text>',
    ]
    for tick in range(5):
        step, loss = last * tick // 4, low + span * tick / 4
        parts += [
            f'<path d="M{x(0)} {y(loss)}H{x(last)}" stroke="#ddd"/>',
            f'<text x="{x(0) - 6}" y="{y(loss) + 4}" text-anchor="end">{loss:.3g}</text>',
            f'<text x="{x(step)}" y="{y(low) + 18}">{step}</text>',
        ]
    for number, ((name, colour), points) in enumerate(curves.items()):
        line = " ".join(f"{x(step)},{y(loss)}" for step, loss in points)
        end = points[-1]
        parts += [
            f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="1.5"/>',
            f'<circle cx="{x(end[0])}" cy="{y(end[1])}" r="3" fill="{colour}"/>',
            f'<text x="{x(0) + 40 + 110 * number}" y="30" fill="{colour}">{name} loss</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])
