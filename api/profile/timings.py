"""What a profile has measured, and that as text."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ...support.errors import InputError, printable
from ...support.executable import TRACE_RECORDS

ROWS_SHOWN, _TOTALS_SHOWN = 30, 8
_NAME_WIDTH = 44
FORWARD, BACKWARD, UPDATE = "forward", "backward", "update"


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
    module: str = ""
    """The one of the author's program that the node is part of, as far as the file says."""
    phase: str = FORWARD
    """Or else "backward" or "update". An update within a gradient's kernel counts as backward."""


class Interval(NamedTuple):
    """One tile's part in one call, in seconds from the start of the step."""

    row: Row
    tile: int
    start: float
    end: float


@dataclass(frozen=True, repr=False)
class Timings:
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
    intervals: tuple[Interval, ...] = field(compare=False)
    is_cut_short: bool = False

    def totals(self, by: Literal["op_type", "phase", "module"]) -> dict[str, float]:
        """The seconds of each op, phase or module, longest first."""
        if by not in ("op_type", "phase", "module"):
            raise InputError(f'totals are by "op_type", "phase" or "module", not {by!r}')
        spent = defaultdict[str, float](float)
        for row in self.rows:
            spent[getattr(row, by) or "other"] += row.seconds
        return dict(sorted(spent.items(), key=lambda item: -item[1]))

    def __str__(self) -> str:
        slowest = sorted(self.rows, key=lambda row: -row.seconds)
        lines = [COLUMNS, *(cells(row, self) for row in slowest[:ROWS_SHOWN])]
        lines = [[_shortened(text) for text in line] for line in lines]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        align = lambda i, text: text.ljust(widths[i]) if i < 3 else text.rjust(widths[i])
        table = ["  ".join(align(*cell) for cell in enumerate(line)) for line in lines]
        if rest := slowest[ROWS_SHOWN:]:
            table.append(f"and {len(rest)} more, in {1e3 * sum(x.seconds for x in rest):.3f} ms")
        return "\n".join([*summary(self), "", *table])


COLUMNS = [
    "node",
    "module",
    "op",
    "calls",
    "ms",
    "of step",
    "MFLOP",
    "MB",
    "GFLOP/s",
    "GB/s",
    "of peak",
]


def cells(row: Row, profile: Timings) -> list[str]:
    return [
        row.node,
        row.module,
        row.op_type,
        str(row.calls),
        f"{1e3 * row.seconds:.3f}",
        f"{ratio(row.seconds, profile.seconds):.1%}",
        *(f"{amount / 1e6:.2f}" for amount in (row.flops, row.bytes)),
        *(f"{ratio(amount, row.seconds) / 1e9:.1f}" for amount in (row.flops, row.bytes)),
        f"{row.share_of_peak:.0%}",
    ]


def summary(profile: Timings) -> list[str]:
    rate = ratio(sum(row.flops for row in profile.rows), profile.seconds)
    lines = [
        f"{profile.model}: {1e3 * profile.seconds:.3f} ms in {len(profile.rows)} kernels on "
        f"{profile.threads} thread{'s' * (profile.threads > 1)}",
        f"{rate / 1e9:.1f} GFLOP/s, {rate / profile.peak_flops:.0%} of the peak of "
        f"{profile.peak_flops / 1e9:.0f}; "
        f"memory is read at {profile.peak_bandwidth / 1e9:.0f} GB/s",
    ]
    for title, totals in ("phase", profile.totals("phase")), ("op", profile.totals("op_type")):
        if len(totals) > 1:
            shown = list(totals.items())[:_TOTALS_SHOWN]
            parts = (f"{printable(name)} {1e3 * seconds:.3f}" for name, seconds in shown)
            lines.append(f"ms by {title}: {', '.join(parts)}")
    if profile.is_cut_short:
        lines.append(f"Only the first {TRACE_RECORDS - 1} kernel calls of each tile are counted.")
    return lines


def ratio(amount: float, whole: float) -> float:
    return amount / whole if whole else 0.0


def _shortened(name: str) -> str:
    """The end of a name, which says most, with nothing that a terminal would act on."""
    text = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in name)
    return text if len(text) <= _NAME_WIDTH else "..." + text[3 - _NAME_WIDTH :]
