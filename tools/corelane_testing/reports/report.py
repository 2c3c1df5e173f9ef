"""The result of a diagnosis, as plain data."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from corelane_testing.reports import html_page, markdown
from corelane_testing.reports.plots import Plot
from corelane_testing.reports.scatter import Scatter
from corelane_testing.reports.tables import Measurement, Table, Tile, fact_rows, worst_tensors


@dataclass(repr=False)
class Report:
    """What a diagnosis found. It is true if it passed, and `assert report` shows the summary."""

    title: str
    passed: bool
    summary: str
    facts: dict[str, Any] = field(default_factory=dict)
    """Single values, such as the unit, the device and timings."""

    tensors: list[Measurement] = field(default_factory=list)
    """Each tensor that was compared, with its `name`, `call`, `metrics` and `problem`."""

    tables: list[Table] = field(default_factory=list)
    plots: Sequence[Plot | Scatter] = field(default_factory=list)
    grid: list[Tile] = field(default_factory=list)

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return self.summary

    def to_json(self) -> str:
        """Return strict JSON. Non-finite numbers become the strings "inf", "-inf" and "nan"."""
        return json.dumps(_finite(asdict(self)), indent=2, allow_nan=False)

    def to_html(self) -> str:
        """Return one HTML page that needs no other file and runs no script."""
        tables = [*self.tables, worst_tensors(self.tensors, 30)]
        body = html_page.sections(self.grid, self.plots, tables, self.facts)
        return html_page.to_html(self.title, self.passed, self.summary, body)

    def to_markdown(self) -> str:
        """Return the summary, the facts and the tables as Markdown."""
        facts = Table("", ["", ""], fact_rows(self.facts))
        tables = [facts, *self.tables, worst_tensors(self.tensors, 20)]
        return markdown.to_markdown(self.title, self.summary, tables)


def _finite(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: _finite(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return list(map(_finite, data))
    return str(data) if isinstance(data, float) and not math.isfinite(data) else data
