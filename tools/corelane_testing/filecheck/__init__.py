"""FileCheck in Python. It passes and fails the same inputs as LLVM 19's, at default options."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from corelane_testing.filecheck.directives import parse_directives, validate_prefixes
from corelane_testing.filecheck.matching import match_directives
from corelane_testing.filecheck.messages import CheckError, format_failure
from corelane_testing.filecheck.near_misses import reject_near_misses
from corelane_testing.filecheck.text import canonicalize, encode

UPDATERS: list[Callable[[str, str | os.PathLike[str], Sequence[str]], None]] = []
"""While the pytest plugin has a function here, `filecheck_pattern` calls that instead."""


def filecheck_pattern(
    ir: object, check_file: str | os.PathLike[str], *, prefixes: Sequence[str] = ("CHECK",)
) -> None:
    """Check `str(ir)` against FileCheck directives, and raise `RuntimeError` if it does not match.

    `check_file` is the directives as a string, or a `Path` to a file of them. `prefixes` selects
    the directives, like FileCheck's `--check-prefixes`. A malformed directive also raises
    `RuntimeError`. So does a misspelled one, which LLVM's FileCheck would silently skip.
    """
    __tracebackhide__ = True
    prefixes = [prefixes] if isinstance(prefixes, str) else list(prefixes)
    (UPDATERS[-1] if UPDATERS else check_text)(str(ir), check_file, prefixes)


def check_text(text: str, check_file: str | os.PathLike[str], prefixes: Sequence[str]) -> None:
    """What `filecheck_pattern` does, except under `pytest --update-checks`."""
    __tracebackhide__ = True
    if isinstance(check_file, str):
        # The caller may have read the string from a file that starts with a byte order mark.
        name, source = "<checks>", check_file.removeprefix("\ufeff") + "\n"
    else:
        name = os.fspath(check_file)
        source = Path(name).read_bytes().decode("utf-8-sig", "surrogateescape")
    try:
        checks = canonicalize(source)
        validate_prefixes(prefixes)
        reject_near_misses(checks, prefixes)
        match_directives(parse_directives(checks, prefixes), encode(canonicalize(text)))
    except CheckError as error:
        raise RuntimeError(format_failure(error, name, source, text)) from None
