"""Print or write a report, and turn its verdict into the exit status."""

import sys
from pathlib import Path

import typer

from corelane.assets.atomic_write import write_text
from corelane_cli.display import print_table, verdict
from corelane_testing.reports.report import Report
from corelane_testing.reports.tables import Table, fact_rows, format_value, worst_tensors


def show_report(
    report: Report,
    as_json: bool,
    html: Path | None,
    *,
    tensors: int = 0,
    facts: bool = False,
    max_rows: int | None = None,
) -> None:
    """Print JSON, or else the facts if asked, the tables, the worst `tensors` and the summary.

    Writes the page `html` if given. Exits with 1 if the report did not pass.
    """
    if as_json:
        print(report.to_json())
    else:
        if facts and (rows := fact_rows(report.facts)):
            print(*(f"{key}: {value}" for key, value in rows), "", sep="\n")
        for table in (*report.tables, worst_tensors(report.tensors, tensors, brief=True)):
            _show(table, max_rows)
        print(report.summary)
    sys.stdout.flush()
    if html:
        write_text(html, report.to_html())
    if not report:
        raise typer.Exit(1)


def _show(table: Table, max_rows: int | None) -> None:
    if table.rows:
        print(table.title)
        rows = [
            [verdict(x) if isinstance(x, bool) else format_value(x) for x in r]
            for r in table.rows[:max_rows]
        ]
        print_table(table.headings, rows)
        if more := len(table.rows) - len(rows):
            print(f"... and {more} more, which --html and --json show")
        print()
