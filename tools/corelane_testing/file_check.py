"""FileCheck on text in memory."""

import difflib
import io
import os
import re
from collections.abc import Sequence
from pathlib import Path

from filecheck.finput import FInput
from filecheck.matcher import Matcher
from filecheck.options import Options
from filecheck.parser import Parser, pattern_for_opts

_SUFFIXES = ("", "-NEXT", "-SAME", "-NOT", "-DAG", "-LABEL", "-EMPTY", "-COUNT-1")
_CANDIDATE = re.compile(
    r"""
    (?: ^\s*(?://+|\#+|;+)? | //+(?=\s*[A-Z]{2}) ) \s*  # A line, or a comment after code.
    ([A-Za-z][\w-]*) (\{\w+\})?
    (\s*: | [\s;\u2010-\u2015\uff1a] | $)  # Or a lookalike of a colon or a hyphen.
    """,
    re.VERBOSE,
)
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_CONTEXT_LINES = 6


def filecheck_pattern(
    ir: object, check_file: str | os.PathLike[str], *, prefixes: Sequence[str] = ("CHECK",)
) -> None:
    """Raise `RuntimeError` unless the text of `ir` satisfies the directives.

    `check_file` is the directives themselves, or a `Path` to them. A line that is nearly a
    directive is an error, since FileCheck would skip it.
    """
    __tracebackhide__ = True
    prefixes = [prefixes] if isinstance(prefixes, str) else prefixes
    if isinstance(check_file, str):
        run_filecheck(str(ir), check_file, prefixes)
    else:
        run_filecheck(str(ir), Path(check_file).read_text("utf-8-sig"), prefixes, str(check_file))


def run_filecheck(
    text: str,
    checks: str,
    prefixes: Sequence[str],
    name: str = "<checks>",
    other_prefixes: Sequence[str] = (),
) -> None:
    __tracebackhide__ = True
    checks = re.sub("\r\n?", "\n", checks.removeprefix("\ufeff"))
    _reject_typos(checks, [*prefixes, *other_prefixes], name)
    # Without the colons, the library skips any directive in which COM or RUN precedes a prefix.
    options = Options(name, check_prefixes=list(prefixes), comment_prefixes=["COM:", "RUN:"])
    source = FInput("<ir>", FInput.canonicalize_line_ends(text))
    matcher = Matcher(
        options, source, Parser(options, io.StringIO(checks), *pattern_for_opts(options))
    )
    # Its own stream, rather than a redirected stderr, keeps threads apart.
    matcher.stderr = report = io.StringIO()
    try:
        if matcher.run() == 0:
            return
    except re.error as error:
        raise RuntimeError(
            f"FileCheck failed: {name} has a bad regular expression: {error}"
        ) from None

    message = _COLOUR.sub("", report.getvalue()).rstrip()
    parts = ["FileCheck failed", message]
    if directive := re.match(rf"{re.escape(name)}:(\d+)", message):
        parts.insert(1, "  " + checks.split("\n")[int(directive[1]) - 1].strip())
    if position := re.search(r"<ir>:(\d+)", message):
        parts += ["The IR there:", _excerpt(text, int(position[1]))]
    raise RuntimeError("\n".join(parts))


def _excerpt(text: str, line: int) -> str:
    numbered = list(enumerate(text.splitlines(), 1))
    near = numbered[max(0, line - 1 - _CONTEXT_LINES) : line + _CONTEXT_LINES]
    return "\n".join(f"{'>' if n == line else ' '}{n:4} | {content}" for n, content in near)


def _reject_typos(checks: str, prefixes: Sequence[str], name: str) -> None:
    directives = [prefix + suffix for prefix in prefixes for suffix in _SUFFIXES]
    for number, line in enumerate(checks.split("\n"), 1):
        if not (match := _CANDIDATE.search(line)):
            continue
        word, modifier, end = re.sub(r"-COUNT-\d+$", "-COUNT-1", match[1]), match[2], match[3]
        if word in directives and end == ":" and modifier in (None, "{LITERAL}"):
            continue
        # Without a colon it is prose, unless it is in capitals.
        if not (end.endswith(":") or word.isupper()):
            continue
        close = difflib.get_close_matches(word.upper().replace("_", "-"), directives, 1, 0.75)
        if close or any(word.startswith((f"{p}-", f"{p}_")) for p in prefixes):
            meant = f"; did you mean {close[0]}:" if close else ""
            raise RuntimeError(
                f"{name}:{number}: {line.strip()!r} is not a FileCheck directive{meant}"
            )
