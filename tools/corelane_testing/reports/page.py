"""A report as one page. It is built from elements, never from strings, so names stay text."""

from collections.abc import Iterator, Sequence
from importlib.resources import files
from xml.etree.ElementTree import Element, tostring

from corelane_testing.reports.markup import element
from corelane_testing.reports.plots import draw
from corelane_testing.reports.report import (
    Report,
    Table,
    Tile,
    fact_rows,
    format_value,
    worst_tensors,
)

_MOST_TENSORS = 30
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def to_html(report: Report) -> str:
    head = [
        element("meta", charset="utf-8"),
        element("meta", name="viewport", content="width=device-width, initial-scale=1"),
        element("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        element("title", report.title),
        element("style", files(__package__).joinpath("page.css").read_text("utf-8")),
    ]
    page = element("html", [element("head", head), element("body", _body(report))], lang="en")
    return f"<!doctype html>\n{tostring(page, 'unicode', method='html')}\n"


def _body(report: Report) -> Iterator[Element]:
    yield element("h1", report.title)
    yield element("pre", report.summary, class_="passed" if report.passed else "failed")
    if report.grid:
        yield _grid(report.grid)
    for plot in report.plots:
        if any(plot.series.values()):
            yield from (element("h2", plot.title), *draw(plot))
    for table in (*report.tables, worst_tensors(report, _MOST_TENSORS)):
        if table.rows:
            yield from (element("h2", table.title), _table(table))
    facts = [(element("dt", key), element("dd", value)) for key, value in fact_rows(report)]
    yield element("dl", [part for pair in facts for part in pair])


def _table(table: Table) -> Element:
    def cell(value: object) -> Element:
        style = {bool: "good" if value else "bad", int: "number", float: "number"}
        return element("td", format_value(value), class_=style.get(type(value), ""))

    return _rows(table.headings, [list(map(cell, row)) for row in table.rows])


def _grid(tiles: Sequence[Tile]) -> Element:
    def cell(tile: Tile | None) -> Element:
        if tile is None:
            return element("td")
        style = tile.status if tile.status in ("passed", "failed") else "unfinished"
        return element("td", [element("b", tile.status), element("small", tile.text)], class_=style)

    found = {(tile.row, tile.column): tile for tile in tiles}
    columns = list(dict.fromkeys(tile.column for tile in tiles))
    rows = [
        [element("th", row), *(cell(found.get((row, column))) for column in columns)]
        for row in dict.fromkeys(tile.row for tile in tiles)
    ]
    return _rows(["", *columns], rows, "grid")


def _rows(headings: Sequence[str], rows: Sequence[Sequence[Element]], style: str = "") -> Element:
    header = [element("th", heading) for heading in headings]
    table = element("table", [element("tr", row) for row in (header, *rows)], class_=style)
    return element("div", [table])
