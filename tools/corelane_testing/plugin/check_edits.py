"""Work out the edit to a file that makes a FileCheck test match its IR."""

import ast
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from corelane_testing.filecheck import check_text
from corelane_testing.filecheck.run_lines import run_command
from corelane_testing.filecheck.writing import (
    directives_for,
    margin_of,
    split_graphs,
    with_new_directives,
    without_directives,
)
from corelane_testing.plugin.collectors import run_lines
from corelane_testing.sources.call_sites import CallSite


@dataclass(frozen=True)
class Edit:
    """Replace `old`, which starts at `start` in the file's text with "\\n" line ends, by `new`."""

    path: str
    start: int
    old: str
    new: str
    is_needed: bool
    """False if the old directives match. Another test may still want to replace them."""


def matches(text: str, checks: str | os.PathLike[str], prefixes: Sequence[str]) -> bool:
    """Whether FileCheck passes."""
    try:
        check_text(text, checks, prefixes)
    except RuntimeError:
        return False
    return True


def read_text(path: Path) -> str:
    """A file's text, as edits count positions in it."""
    return path.read_text("utf-8-sig")


def edit_of_run_lines(path: Path) -> Edit:
    """New directives for a `.mlir` file's failing RUN lines. Raises `ValueError` if none fit."""
    old, runs = read_text(path), [run_command(line, path)[::-1] for line in run_lines(path)]
    stale = {x for prefixes, output in runs if not matches(output, old, prefixes) for x in prefixes}
    for _ in runs:  # Lines that share a prefix are rewritten together.
        stale.update(x for prefixes, _ in runs if stale.intersection(prefixes) for x in prefixes)
    new = with_new_directives(old, runs, stale)
    for prefixes, output in runs:
        _require_match(output, new, prefixes)
    return Edit(str(path), 0, old, new, bool(stale))


def edit_of_file(text: str, path: Path, prefixes: Sequence[str]) -> Edit:
    """New directives for a file that holds only checks."""
    old = read_text(path)
    kept = "\n".join(without_directives(old, prefixes)).rstrip("\n").splitlines()
    new = "".join(f"{line}\n" for line in (*kept, *_directives(text, prefixes[0])))
    return Edit(
        str(path), 0, old, _checked(text, old, new, prefixes), not matches(text, old, prefixes)
    )


def edit_of_literal(text: str, checks: str, prefixes: Sequence[str], site: CallSite | None) -> Edit:
    """A new string for the one that a test passed. Raises `ValueError` if it is not found."""
    if not (site and (node := _literal(site, checks))):
        raise ValueError(
            "the directives are not a plain string in the call, or in a variable that is set once"
        )
    start, end = site.span(node)
    margin = margin_of(site.source.split("\n")[node.lineno - 1])
    kept = [x.strip() for x in without_directives(checks, prefixes) if x.strip()]
    lines = (f"{margin}    {x}\n" for x in (*kept, *_directives(text, prefixes[0])))
    new = _checked(text, checks, "\n" + "".join(lines) + margin, prefixes)
    if '"""' in new:
        literal = '"""' + re.sub(r'["\\]', r"\\\g<0>", new) + '"""'
    else:
        literal = ("r" if "\\" in new else "") + f'"""{new}"""'
    is_needed = not matches(text, checks, prefixes)
    return Edit(str(site.path), start, site.source[start:end], literal, is_needed)


def _directives(text: str, prefix: str) -> list[str]:
    return [
        f"// {x}" for lines in split_graphs(text).values() for x in directives_for(lines, prefix)
    ]


def _checked(text: str, old: str, new: str, prefixes: Sequence[str]) -> str:
    if not matches(text, old, prefixes):
        _require_match(text, new, prefixes)
    return new


def _require_match(text: str, checks: str, prefixes: Sequence[str]) -> None:
    try:
        check_text(text, checks, prefixes)
    except RuntimeError as error:
        raise ValueError(f"new directives would fail too: {str(error).splitlines()[0]}") from None


def _literal(site: CallSite, checks: str) -> ast.Constant | None:
    """The string literal of these checks: an argument, or the only value of one that is a name."""
    for node in (*site.call.args, *(keyword.value for keyword in site.call.keywords)):
        value = _only_value(node.id, site) if isinstance(node, ast.Name) else node
        if isinstance(value, ast.Constant) and value.value == checks:
            return value
    return None


def _only_value(name: str, site: CallSite) -> ast.expr | None:
    for scope in site.scopes:
        statements = scope.body if isinstance(scope, ast.Module) else ast.walk(scope)
        assignments = (node for node in statements if isinstance(node, ast.Assign))
        values = [x.value for x in assignments if name in map(ast.unparse, x.targets)]
        if values:
            return values[0] if len(values) == 1 else None
    return None
