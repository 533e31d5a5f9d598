"""Turns the JSON that run.py writes into Markdown tables and an SVG chart.

python benchmarks/report.py results.json --chart docs/performance.svg
"""

import argparse
import json
import math
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

from measuring import Row, Tables
from workloads import GROUPS

WIDTH, LEFT, RIGHT, LINE = 720, 170, 60, 24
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


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y + 16}" {style}>{escape(words)}</text>'


def chart(tables: Tables) -> str:
    """A bar for each workload's speed-up over its peer."""
    groups = {title: [r for r in tables.get(title, []) if "Peer" in r] for title in GROUPS}
    longest = max([1.0, *(row["Speed-up"] for rows in groups.values() for row in rows)])
    scale = (WIDTH - LEFT - RIGHT) / (math.ceil(2 * longest) / 2)
    parts, y = [text(10, 6, "Benday's speed, as a multiple of")], LINE + 12
    for index, (name, colour) in enumerate(PEERS.values()):
        parts.append(text(240 + 120 * index, 6, name, f'fill="{colour}" font-weight="bold"'))
    for title, rows in groups.items():
        parts += [text(10, y, title, 'font-weight="bold"')] if rows else []
        y += LINE * bool(rows)
        for row in rows:
            length, colour = row["Speed-up"] * scale, PEERS[row["Peer"]][1]
            parts += [
                text(LEFT - 8, y, row["Workload"], 'text-anchor="end"'),
                f'<rect x="{LEFT}" y="{y + 3}" width="{length:.0f}" height="18" fill="{colour}"/>',
                text(LEFT + max(length, scale) + 6, y, f"{row['Speed-up']:.2f}x"),
            ]
            y += LINE
    parts += [
        f'<path d="M{LEFT + scale:.0f} {2 * LINE}V{y + 4}" stroke="#222" stroke-dasharray="4"/>',
        text(LEFT + scale, y + 4, "the peer", 'text-anchor="middle"'),
    ]
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y + LINE + 8}" '
            'font-family="sans-serif" font-size="13" fill="#222">',
            '<rect width="100%" height="100%" fill="#fff"/>',
            *parts,
            "</svg>\n",
        ]
    )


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
