"""Write the fixtures of tests that pass, for `--dump-optests`, or fail, for `--dump-failures`."""

import shlex
from collections.abc import Generator
from pathlib import Path

import pytest

from corelane.errors import CorelaneError
from corelane_testing.plugin.settings import LOG, PARAMETER, selected_units, units_of
from corelane_testing.recording import fixture_paths
from corelane_testing.recording.fixtures import remove_fixture, save_fixture
from corelane_testing.recording.replay import Replay

_PASSED = pytest.StashKey[bool]()


class _Dumper:
    def __init__(self, folder: Path) -> None:
        self._folder, self._key = folder, pytest.StashKey[Path]()

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        """Name the folders at collection, so that names do not depend on the tests selected."""
        report = yield
        tests = (item for item in report.result if isinstance(item, pytest.Function))
        labels = {item: _label(item) for item in tests if item.parent is collector}
        names = fixture_paths.folder_names(labels.values())
        for item, label in labels.items():
            module = fixture_paths.module_folder(item.path, item.config.rootpath)
            item.stash[self._key] = self._folder / module / names[label]
        return report


class FailureDumper(_Dumper):
    """Registered only under `--dump-failures`."""

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report, log = (yield), item.stash.get(LOG, None)
        replay = log.failed_replays.get(call.excinfo.value) if log and call.excinfo else None
        add_section = getattr(report.longrepr, "addsection", None)
        if replay and report.failed and add_section and self._key in item.stash:
            path = item.stash[self._key]
            path = path.with_name(f"{path.name}-on-{replay.unit.replace(':', '-')}")
            try:
                save_fixture(replay.asset, replay.recording, path)
                note = shlex.join(["corelane", "replay", str(path), "--unit", replay.unit])
            except (OSError, CorelaneError) as error:
                note = f"cannot dump the fixture: {error}"
            add_section("corelane fixture", note)
        return report


class FixtureDumper(_Dumper):
    """Registered only under `--dump-optests`. It removes the fixtures of a test that fails."""

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        # A fixture is the same for every unit, so only the test on the first unit writes it.
        if self._key not in item.stash or selected_units(item.config)[0] not in units_of(item):
            return report
        if report.skipped and not hasattr(report, "wasxfail"):
            del item.stash[self._key]
            return report
        item.stash[_PASSED] = report.passed and item.stash.get(_PASSED, True)
        if report.when == "teardown":
            try:
                format = item.config.getoption("optest_format") or "portable"
                passes = item.stash[LOG].passes if item.stash[_PASSED] else []
                _update(item.stash[self._key], passes, format)
            except (OSError, CorelaneError) as error:
                report.outcome, report.longrepr = "failed", f"cannot dump the fixture: {error}"
        return report


def _update(first: Path, passes: list[Replay], format: str) -> None:
    paths = [fixture_paths.nth_fixture(first, number + 1) for number in range(len(passes))]
    for path, replay in zip(paths, passes, strict=True):
        save_fixture(replay.asset, replay.recording.without_added_calls(), path, format)
    for stale in set(fixture_paths.fixtures_of(first)) - set(paths):
        remove_fixture(stale)


def _label(item: pytest.Function) -> str:
    classes = [node.name for node in item.listchain() if isinstance(node, pytest.Class)]
    name = "_".join([*classes, item.originalname])
    if not hasattr(item, "callspec"):
        return name
    ids = item.callspec.id
    if (unit := item.callspec.params.get(PARAMETER)) is not None:
        if ids == unit:
            return name
        ids = ids.removesuffix(f"-{unit}")
    return f"{name}-params-{ids}"
