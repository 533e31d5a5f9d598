"""Where the time of a call goes, worked out from what each tile recorded."""

import json
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ...support.executable import RECORD_WORDS, TRACE_RECORDS, KernelCall
from ...support.files import FilePath, write_text
from .report import page
from .timings import BACKWARD, FORWARD, UPDATE, Interval, Row, Timings, ratio


class Profile(Timings):
    def __repr__(self) -> str:
        return f"<Profile of {len(self.rows)} kernels in {1e3 * self.seconds:.3f} ms>"

    def save_html(self, path: FilePath) -> None:
        """Write one page with the roofline, the memory, the timeline and every row."""
        write_text(path, page(self))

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
            for row, tile, start, end in self.intervals
        ]
        write_text(path, json.dumps({"traceEvents": names + calls}))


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
    kernels: Sequence[KernelCall],
    recordings: Sequence[Recording],
    threads: int,
    peak: float,
    bandwidth: float,
    modules: Mapping[str, str],
) -> Profile:
    """Each kernel's time is its median over the steps. The timeline is that of the median step."""
    step = sorted(recordings, key=lambda x: x.seconds)[len(recordings) // 2]
    times = np.median([x.kernel_seconds(len(kernels), threads) for x in recordings], axis=0)
    counts = np.bincount(step.kernels[step.leads], minlength=len(kernels))
    facts = zip(kernels, counts.tolist(), times.tolist(), _live_bytes(kernels), strict=True)
    phases = list(_phases(kernels))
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
            module=modules.get(kernel.node, ""),
            phase=phases[number],
        )
        for number, (kernel, calls, seconds, live) in enumerate(facts)
        if calls
    }
    columns = step.kernels, step.tiles, step.starts, step.ends
    records = zip(*(column.tolist() for column in columns), strict=True)
    intervals = tuple(Interval(rows[number], *rest) for number, *rest in records if number in rows)
    return Profile(
        model,
        threads,
        step.seconds,
        peak,
        bandwidth,
        (*rows.values(),),
        intervals,
        step.is_cut_short,
    )


def _phases(kernels: Sequence[KernelCall]) -> Iterator[str]:
    """A kernel that no node made, such as a copy, is of the phase that is under way."""
    phase = FORWARD
    for kernel in kernels:
        if kernel.op_type:
            phase = {"gradient": BACKWARD, "update": UPDATE}.get(
                kernel.op_type.split()[-1], FORWARD
            )
        yield phase


def _live_bytes(kernels: Sequence[KernelCall]) -> list[int]:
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
