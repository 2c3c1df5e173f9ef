"""`--update-checks`: collect the edits that the tests ask for, and make them after the run."""

import codecs
import os
from collections import defaultdict
from collections.abc import Generator, Sequence
from functools import partial
from pathlib import Path

import msgspec
import pytest

from corelane.assets.atomic_write import writing
from corelane.errors import AssetError
from corelane_testing import filecheck
from corelane_testing.plugin import check_edits
from corelane_testing.plugin.check_edits import Edit
from corelane_testing.plugin.collectors import MlirFile
from corelane_testing.sources.call_sites import find_call_site

_EDITS = pytest.StashKey[list[Edit]]()
_ATTRIBUTE = "corelane_edits"


class CheckUpdater:
    """Registered only under `--update-checks`."""

    def __init__(self) -> None:
        self._edits: dict[str, dict[int, list[Edit]]] = defaultdict(lambda: defaultdict(list))
        self._notes: list[str] = []

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        item.stash[_EDITS] = []
        filecheck.UPDATERS.append(partial(_note_edit, item))
        try:
            yield
        finally:
            filecheck.UPDATERS.pop()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.when == "call":
            # An attribute of the report reaches the controller from xdist's workers too.
            setattr(report, _ATTRIBUTE, msgspec.to_builtins(item.stash.get(_EDITS, [])))
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        for edit in msgspec.convert(getattr(report, _ATTRIBUTE, []), list[Edit]):
            self._edits[edit.path][edit.start].append(edit)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        for name, by_start in () if hasattr(session.config, "workerinput") else self._edits.items():
            needed = [edits for edits in by_start.values() if any(x.is_needed for x in edits)]
            shown = os.path.relpath(name, session.config.invocation_params.dir)
            try:
                if needed:
                    _apply(Path(name), needed)
                    self._notes.append(f"updated {shown}")
            except (AssetError, OSError, ValueError) as error:
                self._notes.append(f"did not update {shown}: {error}")
                session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        for note in self._notes or ["nothing was updated"]:
            terminalreporter.line(f"--update-checks: {note}")


def _note_edit(
    item: pytest.Item, text: str, checks: str | os.PathLike[str], prefixes: Sequence[str]
) -> None:
    """Stands in for FileCheck. A mismatch fails only if it cannot be mended, or is expected."""
    __tracebackhide__ = True
    site = find_call_site()
    if item.get_closest_marker("xfail") or (site and site.is_in_block("raises")):
        filecheck.check_text(text, checks, prefixes)
        return
    try:
        if isinstance(checks, str):
            edit = check_edits.edit_of_literal(text, checks, prefixes, site)
        elif isinstance(item.parent, MlirFile):
            edit = check_edits.edit_of_run_lines(item.path)
        else:
            edit = check_edits.edit_of_file(text, Path(checks).absolute(), prefixes)
    except ValueError as reason:
        try:
            filecheck.check_text(text, checks, prefixes)
        except RuntimeError as error:
            raise RuntimeError(f"{error}\n--update-checks cannot help: {reason}") from None
    else:
        item.stash[_EDITS].append(edit)


def _apply(path: Path, groups: list[list[Edit]]) -> None:
    """Make one edit of each group, or none at all. The line ends and any byte order mark stay."""
    text, raw = check_edits.read_text(path), path.read_bytes()
    for edit, *others in sorted(groups, key=lambda edits: -edits[0].start):
        line = text.count("\n", 0, edit.start) + 1
        if any(other.new != edit.new for other in others):
            raise ValueError(f"the directives at line {line} are used for different IR")
        if not text.startswith(edit.old, edit.start):
            raise ValueError("it changed during the run")
        text = text[: edit.start] + edit.new + text[edit.start + len(edit.old) :]
    encoding = "utf-8-sig" if raw.startswith(codecs.BOM_UTF8) else "utf-8"
    with writing(path.resolve()) as draft:
        draft.write_text(text, encoding, newline="\r\n" if b"\r\n" in raw else "\n")
        draft.chmod(path.stat().st_mode)
