"""SVG charts: axes, a grid and marks. Profiles, training runs and benchmarks all draw with this."""

import math
from collections.abc import Iterable
from html import escape

WIDTH, RIGHT, TOP, BOTTOM = 1000, 20, 12, 42
PALETTE = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#7a5cc6")


class Axis:
    def __init__(self, title: str, low: float, high: float, *, log: bool = False) -> None:
        self.title, self.log = title, log
        if log:
            powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
            self.ticks = [10.0**power for power in powers]
            self.low, self.high = self.ticks[0], self.ticks[-1]
        else:
            span = high - low or 1
            self.low, self.high = low, low + span
            unit = 10 ** math.floor(math.log10(span / 4))
            step = next(unit * n for n in (1, 2, 5, 10) if span / (unit * n) <= 8)
            steps = range(math.ceil(low / step), math.floor(self.high / step) + 1)
            self.ticks = [step * n for n in steps]

    def fraction(self, value: float) -> float:
        scale = math.log if self.log else float
        return (scale(value) - scale(self.low)) / (scale(self.high) - scale(self.low))


class Chart:
    """`str()` gives the image, which stands alone or within a page."""

    def __init__(self, height: int, across: Axis, up: Axis | None = None, left: int = 70) -> None:
        self.height, self.across, self.up, self.left = height, across, up, left
        self.floor, self._marks = height - BOTTOM, list[str]()
        self.mark("rect", width="100%", height="100%", fill="white")
        for tick in across.ticks:
            self.mark("path", d=f"M{self.x(tick)} {TOP}V{self.floor}", stroke="#e6e6e6")
            self.text(self.x(tick), self.floor + 16, f"{tick:g}")
        self.text((left + WIDTH) / 2, height - 6, across.title)
        if up:
            for tick in up.ticks:
                self.mark("path", d=f"M{left} {self.y(tick)}H{WIDTH - RIGHT}", stroke="#e6e6e6")
                self.text(left - 8, self.y(tick) + 4, f"{tick:g}", "end")
            self.text(-self.floor / 2, 14, up.title, transform="rotate(-90)")

    def x(self, value: float) -> float:
        return round(self.left + (WIDTH - self.left - RIGHT) * self.across.fraction(value), 2)

    def y(self, value: float) -> float:
        assert self.up is not None
        return round(self.floor - (self.floor - TOP) * self.up.fraction(value), 2)

    def mark(self, tag: str, tip: str = "", **attributes: float | str) -> None:
        """A shape, which shows `tip` when it is pointed at."""
        self._add(tag, tip and f"<title>{escape(tip)}</title>", attributes)

    def text(self, x: float, y: float, text: str, anchor: str = "middle", **style: str) -> None:
        self._add("text", escape(text), {"x": x, "y": y, "text-anchor": anchor, **style})

    def line(self, points: Iterable[tuple[float, float]], colour: str) -> None:
        listed = " ".join(f"{self.x(x)},{self.y(y)}" for x, y in points)
        self._add("polyline", "", {"points": listed, "fill": "none", "stroke": colour})

    def _add(self, tag: str, content: str, attributes: dict[str, float | str]) -> None:
        listed = " ".join(f'{name}="{value}"' for name, value in attributes.items())
        self._marks.append(f"<{tag} {listed}>{content}</{tag}>")

    def __str__(self) -> str:
        style = 'font-family="sans-serif" font-size="12" fill="#555" stroke-width="1.5"'
        frame = f'xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {self.height}" {style}'
        return "\n".join([f"<svg {frame}>", *self._marks, "</svg>\n"])
