"""A plot of one figure against a size, with the limits of a budget, and how it is drawn as SVG."""

import math
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from xml.etree.ElementTree import Element

from corelane.summary import format_size
from corelane_testing.reports.elements import element
from corelane_testing.reports.plots import COLOURS, Point, figure, text_at
from corelane_testing.reports.tables import format_value

_WIDTH, _HEIGHT = 960, 320
_LEFT, _RIGHT, _TOP, _BOTTOM = 60, 930, 28, 282
_MAX_TICKS = 9


@dataclass(frozen=True)
class Scatter:
    """The first series is drawn as a line, and the others as points. `x` is a number of bytes."""

    title: str
    x_label: str
    series: dict[str, list[Point]]
    _: KW_ONLY
    y_label: str
    is_y_logarithmic: bool
    x_limit: float | None
    y_limit: float | None


class _Scale:
    def __init__(self, values: list[float], start: int, end: int, *, is_logarithmic: bool) -> None:
        self._start, self._end, self._is_logarithmic = start, end, is_logarithmic
        shown = [self._linear(x) for x in values if self.can_show(x)] or [0.0]
        margin = (max(shown) - min(shown)) / 20 or abs(shown[0]) / 20 or 1
        self._low, self._high = min(shown) - margin, max(shown) + margin

    def can_show(self, value: float) -> bool:
        return math.isfinite(value) and (value > 0 or not self._is_logarithmic)

    def _linear(self, value: float) -> float:
        return math.log10(value) if self._is_logarithmic else value

    def __call__(self, value: float) -> float:
        share = (self._linear(value) - self._low) / (self._high - self._low)
        return round(self._start + share * (self._end - self._start), 1)

    def ticks(self) -> list[float]:
        """Round numbers, as many as fit."""
        if not self._is_logarithmic:
            power = 10.0 ** math.floor(math.log10((self._high - self._low) / _MAX_TICKS))
            step = next(
                n * power
                for n in (1, 2, 5, 10)
                if (self._high - self._low) / (n * power) <= _MAX_TICKS
            )
            return [
                n * step
                for n in range(math.ceil(self._low / step), math.floor(self._high / step) + 1)
            ]
        powers = range(math.floor(self._low), math.ceil(self._high))
        for digits in ((1, 1.5, 2, 3, 4, 5, 7), (1, 2, 5), (1,)):
            ticks = [n * 10.0**power for power in powers for n in digits]
            if (
                len(ticks := [x for x in ticks if self._low <= math.log10(x) <= self._high])
                <= _MAX_TICKS
            ):
                break
        return ticks


def draw_scatter(plot: Scatter) -> list[Element]:
    """Return the SVG element and its legend."""
    everything = [point for points in plot.series.values() for point in points]
    xs = [*(point.x for point in everything), *filter(None, [plot.x_limit])]
    ys = [*(point.y for point in everything), *([] if plot.y_limit is None else [plot.y_limit])]
    x = _Scale(xs, _LEFT, _RIGHT, is_logarithmic=True)
    y = _Scale(ys, _BOTTOM, _TOP, is_logarithmic=plot.is_y_logarithmic)
    parts = list(_frame(plot, x, y))
    for index, (name, points) in enumerate(plot.series.items()):
        shown, colour = [point for point in points if y.can_show(point.y)], COLOURS[index]
        if not index:
            line = " ".join(f"{x(p.x)},{y(p.y)}" for p in shown)
            parts.append(element("polyline", points=line, fill="none", stroke=colour))
        for point in shown if index else ():
            tip = element("title", f"{name}, {point.label}: {format_value(point.y)}")
            parts.append(element("circle", [tip], cx=x(point.x), cy=y(point.y), r=4, fill=colour))
    return figure(parts, plot.series, _WIDTH, _HEIGHT)


def _frame(plot: Scatter, x: _Scale, y: _Scale) -> Iterator[Element]:
    for level in y.ticks():
        yield element("line", x1=_LEFT, x2=_RIGHT, y1=y(level), y2=y(level))
        yield text_at(f"{level:g}", _LEFT - 6, y(level) + 4, "end")
    for size in x.ticks():
        yield text_at(format_size(size), x(size), _BOTTOM + 16, "middle")
    yield text_at(plot.x_label, (_LEFT + _RIGHT) / 2, _HEIGHT - 4, "middle")
    yield text_at(plot.y_label, _LEFT, _TOP - 12, "start")
    if plot.x_limit:
        at = x(plot.x_limit)
        yield element("line", x1=at, x2=at, y1=_TOP, y2=_BOTTOM, class_="mark")
        yield text_at("limit", at, _TOP - 4, "middle", "bad")
    if plot.y_limit is not None:
        at = y(plot.y_limit)
        yield element("line", x1=_LEFT, x2=_RIGHT, y1=at, y2=at, class_="mark")
        yield text_at("limit", _RIGHT, at - 4, "end", "bad")
