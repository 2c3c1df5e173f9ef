"""A report as one HTML page."""

from collections.abc import Iterator, Mapping, Sequence
from importlib.resources import files
from typing import Any
from xml.etree.ElementTree import Element, tostring

from corelane_testing.reports.elements import element
from corelane_testing.reports.plots import Plot, draw
from corelane_testing.reports.scatter import Scatter, draw_scatter
from corelane_testing.reports.tables import Table, Tile, fact_rows, format_value

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def to_html(title: str, passed: bool, summary: str, body: Iterator[Element]) -> str:
    """Return a page with a heading, the summary, and then `body`."""
    head = [
        element("meta", charset="utf-8"),
        element("meta", name="viewport", content="width=device-width, initial-scale=1"),
        element("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        element("title", title),
        element("style", files(__package__).joinpath("page.css").read_text("utf-8")),
    ]
    top = element("h1", title), element("pre", summary, class_="passed" if passed else "failed")
    page = element("html", [element("head", head), element("body", [*top, *body])], lang="en")
    return f"<!doctype html>\n{tostring(page, 'unicode', method='html')}\n"


def sections(
    grid: Sequence[Tile],
    plots: Sequence[Plot | Scatter],
    tables: Sequence[Table],
    facts: Mapping[str, Any],
) -> Iterator[Element]:
    """Yield the elements of a page's body. Empty plots and tables are left out."""
    if grid:
        yield _grid(grid)
    for plot in plots:
        if any(plot.series.values()):
            yield from (
                element("h2", plot.title),
                *(draw(plot) if isinstance(plot, Plot) else draw_scatter(plot)),
            )
    for table in tables:
        if table.rows:
            yield from (element("h2", table.title), _table(table))
    pairs = [(element("dt", key), element("dd", value)) for key, value in fact_rows(facts)]
    yield element("dl", [part for pair in pairs for part in pair])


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
