"""Where the time of a call goes, worked out from what each tile recorded."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..support.executable import RECORD_WORDS, TRACE_RECORDS, Kernel
from ..support.files import FilePath, atomic_write

ROWS_SHOWN = 30
_NAME_WIDTH = 44


@dataclass(frozen=True)
class Row:
    """One kernel of the program. Times and amounts are totals over its calls in one step."""

    node: str
    op_type: str
    kernel: str
    stage: int | None
    calls: int
    seconds: float
    """Of the tile that spent longest in it."""
    flops: int
    bytes: int
    """The size of the operands and results, each counted once per call."""
    share_of_peak: float
    live_bytes: int
    """The working memory that is in use while it runs."""


class Span(NamedTuple):
    """One tile's part in one call, in seconds from the start of the step."""

    row: Row
    tile: int
    start: float
    end: float


@dataclass(frozen=True, repr=False)
class Profile:
    """`str()` gives a table of the slowest kernels."""

    model: str
    threads: int
    seconds: float
    """From the start of the first kernel to the end of the last."""
    peak_flops: float
    """Per second, of a loop of float32 multiply-adds on the same threads."""
    peak_bandwidth: float
    """In bytes per second, of a streaming read on the same threads."""
    rows: tuple[Row, ...]
    """The kernels that ran, in the order of the program."""
    _spans: tuple[Span, ...] = field(compare=False)
    _is_cut_short: bool = False

    def __str__(self) -> str:
        slowest = sorted(self.rows, key=lambda row: -row.seconds)
        lines = [COLUMNS, *(cells(row, self) for row in slowest[:ROWS_SHOWN])]
        lines = [[_shortened(text) for text in line] for line in lines]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        align = lambda i, text: text.ljust(widths[i]) if i < 2 else text.rjust(widths[i])
        table = ["  ".join(align(*cell) for cell in enumerate(line)) for line in lines]
        if rest := slowest[ROWS_SHOWN:]:
            table.append(f"and {len(rest)} more, in {1e3 * sum(x.seconds for x in rest):.3f} ms")
        return "\n".join([*summary(self), "", *table])

    def __repr__(self) -> str:
        return f"<Profile of {len(self.rows)} kernels in {1e3 * self.seconds:.3f} ms>"

    def save_html(self, path: FilePath) -> None:
        """Write one page with the roofline, the memory, the timeline and every row."""
        from .report import page

        _write(path, page(self, self._spans))

    def save_trace(self, path: FilePath) -> None:
        """Write the timeline in Chrome's trace format, which Perfetto opens."""
        names = [
            {"ph": "M", "name": "thread_name", "pid": 0, "tid": i, "args": {"name": f"tile {i}"}}
            for i in range(self.threads)
        ]
        calls = [
            {
                "ph": "X",
                "name": row.node or row.op_type,
                "cat": row.op_type,
                "pid": 0,
                "tid": tile,
                "ts": 1e6 * start,
                "dur": 1e6 * (end - start),
                "args": {"op": row.op_type, "kernel": row.kernel, "stage": row.stage},
            }
            for row, tile, start, end in self._spans
        ]
        _write(path, json.dumps({"traceEvents": names + calls}))


def _write(path: FilePath, text: str) -> None:
    with atomic_write(path, durable=False) as file:
        file.write(text.encode(errors="replace"))


COLUMNS = ["node", "op", "calls", "ms", "of step", "MFLOP", "MB", "GFLOP/s", "GB/s", "of peak"]


def cells(row: Row, profile: Profile) -> list[str]:
    return [
        row.node,
        row.op_type,
        str(row.calls),
        f"{1e3 * row.seconds:.3f}",
        f"{ratio(row.seconds, profile.seconds):.1%}",
        *(f"{amount / 1e6:.2f}" for amount in (row.flops, row.bytes)),
        *(f"{ratio(amount, row.seconds) / 1e9:.1f}" for amount in (row.flops, row.bytes)),
        f"{row.share_of_peak:.0%}",
    ]


def summary(profile: Profile) -> list[str]:
    rate = ratio(sum(row.flops for row in profile.rows), profile.seconds)
    lines = [
        f"{profile.model}: {1e3 * profile.seconds:.3f} ms in {len(profile.rows)} kernels on "
        f"{profile.threads} thread{'s' * (profile.threads > 1)}",
        f"{rate / 1e9:.1f} GFLOP/s, {rate / profile.peak_flops:.0%} of the peak of "
        f"{profile.peak_flops / 1e9:.0f}; "
        f"memory is read at {profile.peak_bandwidth / 1e9:.0f} GB/s",
    ]
    if profile._is_cut_short:
        lines.append(f"Only the first {TRACE_RECORDS - 1} kernel calls of each tile are counted.")
    return lines


def ratio(amount: float, whole: float) -> float:
    return amount / whole if whole else 0.0


def _shortened(name: str) -> str:
    """The end of a name, which says most, with nothing that a terminal would act on."""
    text = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in name)
    return text if len(text) <= _NAME_WIDTH else "..." + text[3 - _NAME_WIDTH :]


class Recording:
    """The records of one traced step, with an element in each array for each."""

    def __init__(self, trace: np.ndarray) -> None:
        # The last record of a full trace has been written over by every later call.
        counts = np.minimum(trace[:, 0], TRACE_RECORDS - 1)
        self.is_cut_short = bool((trace[:, 0] > counts).any())
        records = np.concatenate(
            [x[1 : 1 + RECORD_WORDS * n] for x, n in zip(trace, counts, strict=True)]
        )
        marks, *clocks = records.reshape(-1, RECORD_WORDS).T
        starts, ends = (clocks[i] * 10**9 + clocks[i + 1] for i in (0, 2))
        origin = starts.min() if starts.size else 0
        self.starts, self.ends = (starts - origin) / 1e9, (ends - origin) / 1e9
        self.tiles = np.repeat(np.arange(len(trace)), counts)
        self.leads = marks >= 0
        """Whether the tile is the first of its group, as just one is in each call."""
        self.kernels = np.where(self.leads, marks, ~marks)
        self.seconds = float(self.ends.max(initial=0))

    def kernel_seconds(self, kernels: int, tiles: int) -> np.ndarray:
        spent = np.zeros((kernels, tiles))
        np.add.at(spent, (self.kernels, self.tiles), self.ends - self.starts)
        return spent.max(axis=1)


def analyse(
    model: str,
    kernels: Sequence[Kernel],
    recordings: Sequence[Recording],
    threads: int,
    peak: float,
    bandwidth: float,
) -> Profile:
    """Each kernel's time is its median over the steps. The timeline is that of the median step."""
    step = sorted(recordings, key=lambda x: x.seconds)[len(recordings) // 2]
    times = np.median([x.kernel_seconds(len(kernels), threads) for x in recordings], axis=0)
    counts = np.bincount(step.kernels[step.leads], minlength=len(kernels))
    facts = zip(kernels, counts.tolist(), times.tolist(), _live_bytes(kernels), strict=True)
    rows = {
        number: Row(
            node=kernel.node,
            op_type=kernel.op_type,
            kernel=kernel.symbol,
            stage=kernel.stage,
            calls=calls,
            seconds=seconds,
            flops=calls * kernel.flops,
            bytes=calls * kernel.bytes,
            share_of_peak=ratio(calls * kernel.flops, seconds) / peak,
            live_bytes=live,
        )
        for number, (kernel, calls, seconds, live) in enumerate(facts)
        if calls
    }
    columns = step.kernels, step.tiles, step.starts, step.ends
    records = zip(*(column.tolist() for column in columns), strict=True)
    spans = tuple(Span(rows[number], *rest) for number, *rest in records if number in rows)
    return Profile(
        model, threads, step.seconds, peak, bandwidth, (*rows.values(),), spans, step.is_cut_short
    )


def _live_bytes(kernels: Sequence[Kernel]) -> list[int]:
    """A buffer is live from the first kernel that touches it to the last."""
    uses: dict[tuple[int, int], list[int]] = {}
    for number, kernel in enumerate(kernels):
        for buffer in kernel.buffers:
            uses.setdefault(buffer, []).append(number)
    changes = np.zeros(len(kernels) + 1, np.int64)
    for (_, size), numbers in uses.items():
        changes[numbers[0]] += size
        changes[numbers[-1] + 1] -= size
    return changes.cumsum()[:-1].tolist()
