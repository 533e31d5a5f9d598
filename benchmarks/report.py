"""Turns the JSON that run.py writes into Markdown tables and an SVG chart.

python benchmarks/report.py results.json --chart docs/performance.svg
"""

import argparse
import json
from pathlib import Path
from typing import Any

from measuring import Row, Tables
from workloads import GROUPS

from benday.support.charts import BOTTOM, TOP, Axis, Chart

LINE = 24
PEERS = {"onnxruntime": ("ONNX Runtime", "#1f6fb5"), "pytorch": ("tuned PyTorch", "#d1495b")}


def cell(value: Any) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:.0f}" if value >= 100 else f"{value:.1e}" if value < 0.01 else f"{value:#.3g}"


def table(rows: list[Row]) -> str:
    headings = list(dict.fromkeys(heading for row in rows for heading in row))
    cells = [headings, *([cell(row.get(heading, "")) for heading in headings] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in cells)


def markdown(tables: Tables) -> str:
    return "\n\n".join(f"### {title}\n\n{table(rows)}" for title, rows in tables.items())


def chart(tables: Tables) -> str:
    """A bar for each workload's speed-up over its peer."""
    rows = [row for title in GROUPS for row in tables.get(title, []) if "Peer" in row]
    longest = max([1.0, *(row["Speed-up"] for row in rows)])
    across = Axis("Benday's speed, as a multiple of the peer's", 0, longest * 1.25)
    drawing = Chart(TOP + LINE * len(rows) + BOTTOM, across, left=130)
    for number, row in enumerate(rows):
        (peer, colour), y, end = PEERS[row["Peer"]], TOP + LINE * number, drawing.x(row["Speed-up"])
        drawing.text(drawing.left - 8, y + 16, row["Workload"], "end")
        drawing.mark(
            "rect", x=drawing.left, y=y + 3, width=end - drawing.left, height=18, fill=colour
        )
        drawing.text(max(end, drawing.x(1)) + 6, y + 16, f"{row['Speed-up']:.2f}x {peer}", "start")
    drawing.mark("path", d=f"M{drawing.x(1)} {TOP}V{drawing.floor}", stroke="#222")
    return str(drawing)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="+", help="later files replace tables")
    parser.add_argument("--chart", type=Path, help="the SVG file to write")
    arguments = parser.parse_args()
    tables: Tables = {}
    for path in arguments.results:
        tables |= json.loads(path.read_text())
    print(markdown(tables))
    if arguments.chart:
        arguments.chart.write_text(chart(tables))


if __name__ == "__main__":
    main()
