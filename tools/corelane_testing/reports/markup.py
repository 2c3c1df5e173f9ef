"""Text that stays text: elements for HTML and XML, and a report as Markdown."""

import re
from collections.abc import Iterable, Sequence
from xml.etree.ElementTree import Element

from corelane_testing.reports.report import Report, Table, fact_rows, format_value, worst_tensors

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&~#$@!]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.")


def element(tag: str, content: str | Iterable[Element] = (), /, **attributes: object) -> Element:
    """`class_` is the attribute `class`, and `text_anchor` is `text-anchor`."""
    named = {k.rstrip("_").replace("_", "-"): _printable(str(v)) for k, v in attributes.items()}
    node = Element(tag, named)
    if isinstance(content, str):
        node.text = _printable(content)
    else:
        node.extend(content)
    return node


def _printable(text: str) -> str:
    return _NOT_IN_XML.sub(lambda match: ascii(match[0])[1:-1], text)


def to_markdown(report: Report) -> str:
    tables = [Table("", ["", ""], fact_rows(report)), *report.tables, worst_tensors(report, 20)]
    blocks = [f"# {_escape(report.title)}", _escape(report.summary)]
    for table in filter(lambda table: table.rows, tables):
        rows = [_row(table.headings), "|---" * len(table.headings) + "|", *map(_row, table.rows)]
        if table.title:
            blocks.append(f"## {_escape(table.title)}")
        blocks.append("\n".join(rows))
    return "\n\n".join(blocks) + "\n"


def _row(cells: Sequence[object]) -> str:
    return f"| {' | '.join(_escape(format_value(cell)) for cell in cells)} |"


def _escape(text: str) -> str:
    lines = _printable(text).splitlines()
    return "<br>".join(_MARKDOWN.sub(r"\\\g<0>", line.strip()) for line in lines)
