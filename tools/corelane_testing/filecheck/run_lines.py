"""Run the `// RUN:` lines of `.mlir` tests in this process, without a shell."""

import argparse
import re
import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import NoReturn

from corelane import AIProgram
from corelane.errors import IRError
from corelane.passes import PIPELINE, run_passes
from corelane_testing.filecheck import filecheck_pattern

_USAGE = "[not] corelane opt %s [-p PASS,...] | filecheck %s [--check-prefix=NAME]"


class _Arguments(argparse.ArgumentParser):
    def __init__(self) -> None:
        super().__init__(add_help=False, allow_abbrev=False)
        self.add_argument("file", choices=["%s"])

    def parse_text(self, text: str) -> argparse.Namespace:
        try:
            return self.parse_args(shlex.split(text))
        except ValueError as error:
            self.error(str(error))

    def error(self, message: str) -> NoReturn:
        raise RuntimeError(f"bad RUN line: {message}; expected {_USAGE}")


def run_line(line: str, path: Path) -> None:
    """Run the text after `RUN:` on the file `path`. Raises `RuntimeError` if a check fails.

    If the line starts with `not`, `opt` must fail, and its error message is what is checked.
    """
    __tracebackhide__ = True
    output, prefixes = run_command(line, path)
    filecheck_pattern(output, path, prefixes=prefixes)


def run_command(line: str, path: Path) -> tuple[str, list[str]]:
    """The text that a RUN line gives to FileCheck, and the prefixes that it selects."""
    __tracebackhide__ = True
    text = path.read_text("utf-8-sig")
    stages = re.fullmatch(
        r"(not\s+)?(?:corelane\s+)?opt\s+(.*?)(?:\s+2>&1)?\s*\|\s*(?:filecheck|FileCheck)\s+(.*)",
        line,
    )
    if not stages:
        raise RuntimeError(f"bad RUN line {line!r}; expected {_USAGE}")
    passes, prefixes = _passes(stages[2]), _prefixes(stages[3])

    try:
        output = optimize_text(text, passes, path.name)
    except IRError as error:
        if not stages[1]:
            raise
        output = str(error)
    else:
        if stages[1]:
            raise RuntimeError("corelane opt succeeded, but the RUN line says `not`")
    return output, prefixes


def _passes(arguments: str) -> list[str]:
    parser = _Arguments()
    parser.add_argument("-p", "--passes", action="append", default=[])
    passes: list[str] = parser.parse_text(arguments).passes
    if "" in passes:
        parser.error("-p names no pass")
    return passes


def _prefixes(arguments: str) -> list[str]:
    """As in LLVM, only the plural option takes a comma list, and one dash may be used."""
    parser = _Arguments()
    for option, split in (("check-prefix", _one_name), ("check-prefixes", _comma_list)):
        parser.add_argument(f"--{option}", f"-{option}", dest="names", action="extend", type=split)
    return parser.parse_text(arguments).names or ["CHECK"]


def _one_name(text: str) -> list[str]:
    return [text]


def _comma_list(text: str) -> list[str]:
    return text.split(",")


def optimize_text(text: str, passes: Iterable[str], filename: str) -> str:
    """Parse IR, run the passes in these comma lists, verify after each, and return the new IR."""
    program = AIProgram.parse(text, filename=filename)
    for name in (name.strip() for names in passes if names for name in names.split(",")):
        run_passes(program.module, PIPELINE if name == "all" else [name], verify_each=True)
    return str(program)
