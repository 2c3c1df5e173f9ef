"""Plots of errors, and how they are drawn as SVG."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle
from xml.etree.ElementTree import Element

from corelane_testing.reports.elements import element
from corelane_testing.reports.tables import format_value

_WIDTH, _HEIGHT = 960, 250
_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 940, 24, 212
COLOURS = ("#2563eb", "#d97706", "#059669", "#9333ea", "#db2777", "#64748b")


@dataclass(frozen=True)
class Point:
    """The figure `y`, such as a relative error, at `x`, such as the number of a call."""

    x: int
    y: float
    label: str = ""


@dataclass(frozen=True)
class Plot:
    """Series of relative errors on a logarithmic scale. `mark` is drawn as a vertical line."""

    title: str
    x_label: str
    series: dict[str, list[Point]]
    mark: Point | None = None


def worst_curves(curves: dict[str, list[Point]]) -> Plot:
    """Plot the six curves with the largest errors, leaving out curves of a single call."""
    peaks = {name: max(p.y for p in points) for name, points in curves.items() if len(points) > 1}
    names = sorted(peaks, key=peaks.__getitem__, reverse=True)[:6]
    return Plot("Error over calls", "call", {name: curves[name] for name in names})


@dataclass(frozen=True)
class _Axes:
    first: int
    last: int
    low: int
    high: int
    """Powers of ten. Only zero is drawn at `low`, and only infinity at `high`."""

    @staticmethod
    def around(points: list[Point]) -> "_Axes":
        powers = [math.log10(p.y) for p in points if 0 < p.y < math.inf] or [-7]
        xs = [point.x for point in points]
        low, high = math.floor(min(powers)) - 1, math.ceil(max(powers)) + 1
        return _Axes(min(xs), max(xs), low, high)

    def x(self, position: int) -> float:
        share = (position - self.first) / (self.last - self.first or math.inf)
        return round(_LEFT + 8 + share * (_RIGHT - _LEFT - 16), 1)

    def y(self, error: float) -> float:
        power = min(self.high, math.log10(error)) if error else self.low
        return round(_BOTTOM - (power - self.low) / (self.high - self.low) * (_BOTTOM - _TOP), 1)


def draw(plot: Plot) -> list[Element]:
    """Return the SVG element and its legend."""
    axes = _Axes.around([point for points in plot.series.values() for point in points])
    parts = list(_frame(axes, plot.x_label))
    for index, (name, points) in enumerate(plot.series.items()):
        colour = COLOURS[index % len(COLOURS)]
        is_sparse = len(points) < 100
        if is_sparse:
            line = " ".join(f"{axes.x(p.x)},{axes.y(p.y)}" for p in points)
            parts.append(element("polyline", points=line, fill="none", stroke=colour))
        for point in points:
            tip = element("title", f"{point.label or name}: {format_value(point.y)}")
            at = {"cx": axes.x(point.x), "cy": axes.y(point.y), "r": 3 if is_sparse else 1.7}
            parts.append(element("circle", [tip], fill=colour, **at))
    if mark := plot.mark:
        x, is_left = axes.x(mark.x), axes.x(mark.x) < _WIDTH / 2
        parts += [
            element("line", x1=x, x2=x, y1=_TOP - 16, y2=_BOTTOM, class_="mark"),
            text_at(
                mark.label, x + (6 if is_left else -6), 16, "start" if is_left else "end", "bad"
            ),
        ]
    return figure(parts, plot.series, _WIDTH, _HEIGHT)


def figure(
    parts: list[Element], series: dict[str, list[Point]], width: int, height: int
) -> list[Element]:
    """The SVG element that holds the parts, and a legend of the series that have points."""
    legend = [
        element("span", name, style=f"border-color:{colour}")
        for (name, points), colour in zip(series.items(), cycle(COLOURS))
        if points
    ]
    picture = element("svg", parts, viewBox=f"0 0 {width} {height}", role="img")
    return [picture, element("p", legend, class_="legend")]


def _frame(axes: _Axes, x_label: str) -> Iterator[Element]:
    powers = range(axes.low + 1, axes.high, math.ceil((axes.high - axes.low) / 9))
    levels = {"0": 0, **{f"1e{power}": 10.0**power for power in powers}, "inf": math.inf}
    for label, level in levels.items():
        yield element("line", x1=_LEFT, x2=_RIGHT, y1=axes.y(level), y2=axes.y(level))
        yield text_at(label, _LEFT - 6, axes.y(level) + 4, "end")
    for x in range(axes.first, axes.last + 1, math.ceil((axes.last - axes.first + 1) / 16)):
        yield text_at(str(x), axes.x(x), _BOTTOM + 16, "middle")
    yield text_at(x_label, (_LEFT + _RIGHT) / 2, _HEIGHT - 4, "middle")


def text_at(text: str, x: float, y: float, anchor: str, style: str = "") -> Element:
    return element("text", text, x=x, y=y, text_anchor=anchor, class_=style)
