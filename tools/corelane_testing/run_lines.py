"""The `// RUN:` lines of `.mlir` tests. They run in this process: no shell ever sees them."""

import argparse
import re
import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import NoReturn

from corelane import AIProgram
from corelane.errors import IRError
from corelane.ir.text import parse_module
from corelane_testing.file_check import run_filecheck

_USAGE = "[not] corelane opt %s [-p PASS,...] | filecheck %s [--check-prefix=NAME]"


class _Arguments(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise RuntimeError(f"bad RUN line: {message}; expected {_USAGE}")


def run_line(line: str, path: Path) -> None:
    """With `not`, `opt` must fail, and it is its message that is checked."""
    __tracebackhide__ = True
    text = path.read_text("utf-8-sig")
    stages = re.fullmatch(
        r"(not\s+)?(?:corelane\s+)?opt\s+(.*?)(?:\s+2>&1)?\s*\|\s*(?:filecheck|FileCheck)\s+(.*)",
        line,
    )
    if not stages:
        raise RuntimeError(f"bad RUN line {line!r}; expected {_USAGE}")
    opt, check = _Arguments(add_help=False), _Arguments(add_help=False)
    for parser in (opt, check):
        parser.add_argument("file", choices=["%s"])
    opt.add_argument("-p", "--passes", action="append", default=[])
    check.add_argument("--check-prefix", "--check-prefixes", dest="prefixes", action="append")
    passes = opt.parse_args(shlex.split(stages[2])).passes
    prefixes = _names(check.parse_args(shlex.split(stages[3])).prefixes or ["CHECK"])

    try:
        output = optimize_text(text, passes, path.name)
    except IRError as error:
        if not stages[1]:
            raise
        output = str(error)
    else:
        if stages[1]:
            raise RuntimeError("corelane opt succeeded, but the RUN line says `not`")
    others = _names(re.findall(r"--check-prefix(?:es)?[= ](\S+)", text))
    run_filecheck(output, text, prefixes, str(path), ["CHECK", *others])


def optimize_text(text: str, passes: Iterable[str], filename: str) -> str:
    """Parse, run the passes in these comma lists, verify and print."""
    program = AIProgram(parse_module(text, filename))
    for name in _names(passes):
        program.optimize(None if name == "all" else [name])
        program.verify()
    return str(program)


def _names(comma_lists: Iterable[str]) -> list[str]:
    return [name.strip() for names in comma_lists if names for name in names.split(",")]
