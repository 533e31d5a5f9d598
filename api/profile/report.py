"""A profile as one HTML page, with no scripts and nothing to fetch."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from html import escape

from ...support.charts import BOTTOM, PALETTE, TOP, Axis, Chart
from .timings import COLUMNS, Row, Timings, cells, ratio, summary

LANE = 30
OTHER = "#999999"
STYLE = """
body { font: 14px system-ui, sans-serif; color: #222; max-width: 1000px; margin: 2em auto; }
h1 { font-size: 1.3em; overflow-wrap: anywhere; } h2 { font-size: 1.1em; margin: 1.8em 0 .3em; }
p { margin: .3em 0; } svg { width: 100%; }
.key { margin-right: 1.2em; white-space: nowrap; }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; }
td, th { padding: 3px 8px; text-align: right; white-space: nowrap; border-bottom: 1px solid #eee; }
:is(td, th):nth-child(-n+3) { text-align: left; }
td:nth-child(-n+2) { white-space: normal; overflow-wrap: anywhere; }
"""


def _tip(row: Row) -> str:
    return f"{row.node} ({row.op_type}): {1e3 * row.seconds:.3f} ms"


class _Colours:
    """A colour for each of the groups of kernels that take longest."""

    def __init__(self, rows: Iterable[Row], group: Callable[[Row], str]) -> None:
        self.group, spent = group, Counter[str]()
        for row in rows:
            spent[group(row)] += round(1e9 * row.seconds)
        self.named = {name: x for (name, _), x in zip(spent.most_common(), PALETTE, strict=False)}
        self.legend = self.named | ({"others": OTHER} if len(spent) > len(PALETTE) else {})

    def of(self, row: Row) -> str:
        return self.named.get(self.group(row), OTHER)

    def __str__(self) -> str:
        keys = (
            f'<span class="key"><span style="color:{colour}">&#9632;</span> {escape(name)}</span>'
            for name, colour in self.legend.items()
        )
        return f"<p>{' '.join(keys)}</p>"


def _roofline(profile: Timings, colours: _Colours) -> str:
    peak, bandwidth = profile.peak_flops / 1e9, profile.peak_bandwidth / 1e9
    ridge = peak / bandwidth
    rows = [row for row in profile.rows if row.flops and row.bytes and row.seconds]
    xs, ys = [x.flops / x.bytes for x in rows], [x.flops / x.seconds / 1e9 for x in rows]
    across = Axis("FLOPs per byte", min([ridge / 10, *xs]), max([ridge * 2, *xs]), log=True)
    up = Axis("GFLOP/s", min([across.low * bandwidth, *ys]), max([peak, *ys]), log=True)
    chart = Chart(380, across, up)
    chart.line([(across.low, across.low * bandwidth), (ridge, peak), (across.high, peak)], "#222")
    for row, x, y in zip(rows, xs, ys, strict=True):
        radius = round(2 + 20 * math.sqrt(ratio(row.seconds, profile.seconds)), 1)
        fill = colours.of(row)
        chart.mark(
            "circle", _tip(row), cx=chart.x(x), cy=chart.y(y), r=radius, fill=fill, opacity=0.65
        )
    return str(chart)


def _memory(profile: Timings, colours: _Colours) -> str:
    most = max((row.live_bytes for row in profile.rows), default=0) / 1e6
    across = Axis("kernels, in the order of the program", 0, len(profile.rows))
    chart = Chart(220, across, Axis("MB in use", 0, most * 1.05))
    for number, row in enumerate(profile.rows):
        x, y = chart.x(number), chart.y(row.live_bytes / 1e6)
        width, height = round(chart.x(number + 1) - x, 2), round(chart.floor - y, 2)
        chart.mark("rect", _tip(row), x=x, y=y, width=width, height=height, fill=colours.of(row))
    return str(chart)


def _timeline(profile: Timings, colours: _Colours) -> str:
    chart = Chart(TOP + LANE * profile.threads + BOTTOM, Axis("ms", 0, 1e3 * profile.seconds))
    for tile in range(profile.threads):
        chart.text(chart.left - 8, TOP + LANE * (tile + 0.55), f"tile {tile}", "end")
    for row, tile, start, end in profile.intervals:
        x, y = chart.x(1e3 * start), TOP + LANE * tile
        if width := round(chart.x(1e3 * end) - x, 2):
            chart.mark(
                "rect", _tip(row), x=x, y=y, width=width, height=LANE - 5, fill=colours.of(row)
            )
    return str(chart)


def _table(profile: Timings) -> str:
    line = lambda tag, texts: f"<tr>{''.join(f'<{tag}>{escape(x)}</{tag}>' for x in texts)}</tr>"
    slowest = sorted(profile.rows, key=lambda row: -row.seconds)
    body = "\n".join(line("td", cells(row, profile)) for row in slowest)
    return f"<table>{line('th', COLUMNS)}{body}</table>"


def page(profile: Timings) -> str:
    title, *facts = map(escape, summary(profile))
    by_op = _Colours(profile.rows, lambda row: row.op_type or "copies")
    parts = [
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{title}</title>',
        f"<style>{STYLE}</style><h1>{title}</h1>",
        *(f"<p>{fact}</p>" for fact in facts),
        "<h2>Roofline</h2><p>Larger dots take longer. A kernel whose data is in cache can lie "
        f"above the slope. Point at a mark for its node.</p>{by_op}{_roofline(profile, by_op)}",
        f"<h2>Working memory</h2>{_memory(profile, by_op)}",
        f"<h2>Timeline</h2><p>In the gaps, a tile waits.</p>{_timeline(profile, by_op)}",
    ]
    if any(row.stage for row in profile.rows):
        stage = lambda row: "outside the pipeline" if row.stage is None else f"stage {row.stage}"
        by_stage = _Colours(profile.rows, stage)
        parts.append(f"<h2>Stages</h2>{by_stage}{_timeline(profile, by_stage)}")
    return "\n".join([*parts, f"<h2>Kernels</h2>{_table(profile)}</html>\n"])
