"""The pytest plugin's hooks and fixtures. They import corelane only if the run uses it."""

from __future__ import annotations

import inspect
from collections import Counter
from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from corelane_testing.plugin import collectors
from corelane_testing.plugin.settings import (
    EXPLANATION,
    LOG,
    PARAMETER,
    UNIT_MARKERS,
    apply_unit_markers,
    selected_units,
    strictness,
    units_of,
)
from corelane_testing.plugin.shared_options import SharedOptions
from corelane_testing.recording import fixture_paths
from corelane_testing.validate.defaults import DEFAULT_UNIT, Defaults, Log, publishing

if TYPE_CHECKING:
    from corelane.runtime import SpecializationOptions
    from corelane_testing.recording.replay import Replay
    from corelane_testing.validate.op_test import OpTest
    from corelane_torch import TorchConverter

_MAX_OPS, _MAX_BYTES = 300, 16_000_000
"""The largest program in which a failure is located without `--locate`."""

_CAVEAT = "corelane_caveat"
_MARKERS = (
    "skip_on_unit(*units, reason): skip the test on these compute units",
    "xfail_on_unit(*units, reason, raises=None): the test must fail on these compute units",
    "unit_independent: run the test once, however many compute units are selected",
    "ir: the test checks IR, and so runs once, however many compute units are selected",
    "control_flow: the test uses cond, while_loop or scan",
)


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    group = parser.getgroup("corelane")
    group.addoption(
        "--compute-unit-kind",
        metavar="UNITS",
        help="interpreter (the default), cpu, gpu, neural_engine, all of those, apple, apple:cpu, "
        "apple:gpu, or a comma list",
    )
    group.addoption(
        "--no-fallback", action="store_true", help="fail if a unit does not run every op itself"
    )
    group.addoption(
        "--require-hardware",
        action="store_true",
        help="fail if a unit is a stand-in or an emulation",
    )
    group.addoption(
        "--allow-metal-source",
        action="store_true",
        help="compile and run the Metal source in fixtures and assets, which is code",
    )
    group.addoption(
        "--dump-optests",
        action="store_true",
        help="write each validation of a passing test as a fixture that replays without torch",
    )
    group.addoption(
        "--optests-dir",
        metavar="DIR",
        type=Path,
        help="where --dump-optests writes (default: op_tests in the root directory)",
    )
    group.addoption(
        "--optest-format",
        choices=("portable", "apple"),
        help="the form in which --dump-optests writes main.AICode.bc (default: portable)",
    )
    group.addoption(
        "--dump-failures",
        metavar="DIR",
        type=Path,
        help="write the validation that made a test fail as a fixture in this folder",
    )
    group.addoption(
        "--update-checks",
        action="store_true",
        help="rewrite the FileCheck directives that are missing or do not match, from the IR",
    )
    group.addoption(
        "--op-coverage",
        action="store_true",
        help="list the IR ops, dtypes and lowerings that the tests ran on each unit",
    )
    group.addoption(
        "--op-coverage-of",
        metavar="ASSET",
        type=Path,
        help="list the ops of this asset that no test ran",
    )
    group.addoption(
        "--locate",
        action="store_true",
        help="find the first wrong op of a failing validation, however large its model",
    )
    group.addoption(
        "--optest-report",
        metavar="FILE",
        type=Path,
        help="write an HTML page of the validations' results and errors",
    )
    pluginmanager.register(SharedOptions(group))


def pytest_configure(config: pytest.Config) -> None:
    for marker in _MARKERS:
        config.addinivalue_line("markers", marker)
    selected_units(config)
    for name in ("--optests-dir", "--optest-format"):
        if config.getoption(name) and not config.getoption("dump_optests"):
            raise pytest.UsageError(f"{name} needs --dump-optests")
    if config.getoption("dump_optests"):
        from corelane_testing.plugin.dumping import FixtureDumper

        folder = config.getoption("optests_dir") or config.rootpath / "op_tests"
        config.pluginmanager.register(FixtureDumper(config.invocation_params.dir / folder))
    if folder := config.getoption("dump_failures"):
        from corelane_testing.plugin.dumping import FailureDumper

        config.pluginmanager.register(FailureDumper(config.invocation_params.dir / folder))
    if config.getoption("update_checks"):
        from corelane_testing.plugin.check_updates import CheckUpdater

        config.pluginmanager.register(CheckUpdater())
    if config.getoption("op_coverage") or config.getoption("op_coverage_of"):
        from corelane_testing.plugin.coverage import CoverageReporter

        config.pluginmanager.register(CoverageReporter(config))
    if page := config.getoption("optest_report"):
        from corelane_testing.plugin.run_report import RunReporter

        config.pluginmanager.register(RunReporter(config.invocation_params.dir / page))


def pytest_report_header(config: pytest.Config) -> list[str]:
    if selected_units(config) == [DEFAULT_UNIT]:
        return ["corelane: interpreter (NumPy)"]
    from corelane.units import describe_unit

    return [f"corelane: {unit} ({describe_unit(unit)})" for unit in selected_units(config)]


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    reports = (
        r
        for group in terminalreporter.stats.values()
        for r in group
        if getattr(r, "when", "") == "call"
    )
    caveats = Counter(text for r in reports for key, text in r.user_properties if key == _CAVEAT)
    if caveats:
        terminalreporter.section("corelane")
    for text, count in caveats.items():
        terminalreporter.line(f"{text} ({count} {'test' if count == 1 else 'tests'})")


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if file_path.suffix == ".mlir" and collectors.run_lines(file_path):
        return collectors.MlirFile.from_parent(parent, path=file_path)
    if fixture_paths.is_fixture_marker(file_path):
        return collectors.FixtureFile.from_parent(parent, path=file_path)
    return None


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_generate_tests(metafunc: pytest.Metafunc) -> Generator[None]:
    """Repeat every test for each unit, since any test may turn out to run a model."""
    yield
    units, test = selected_units(metafunc.config), metafunc.definition
    runs_once = any(map(test.get_closest_marker, ("ir", "unit_independent")))
    # A marker for one unit must not skip the others, or excuse their failures.
    runs_once = runs_once and not any(map(test.get_closest_marker, UNIT_MARKERS))
    is_explicit = any(PARAMETER in str(mark.args[:1]) for mark in test.iter_markers("parametrize"))
    if len(units) > 1 and not is_explicit and (PARAMETER in metafunc.fixturenames or not runs_once):
        if PARAMETER not in metafunc.fixturenames:
            metafunc.fixturenames.append(PARAMETER)
        metafunc.parametrize(PARAMETER, units, indirect=True)


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    for item in items:
        apply_unit_markers(item)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, object, object]:
    """Supply the defaults of the op tests that this test creates."""
    option = item.config.getoption
    item.stash[LOG] = log = Log(option("dump_optests"), bool(option("optest_report")))
    log.keeps_replays = bool(option("op_coverage") or option("op_coverage_of"))
    flags = {**strictness(item.config), "allow_metal_source": option("allow_metal_source")}
    with publishing(Defaults(units_of(item), log=log, **flags)):
        result = yield
    del item.stash[LOG]
    return result


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None]:
    """After a test that passed, note its caveats, and fail it if it forgot an `await`."""
    yield
    log = item.stash[LOG]
    # User properties reach the summary from xdist's workers too.
    item.user_properties += [(_CAVEAT, text) for text in dict.fromkeys(log.caveats)]
    forgotten = [c for c in log.coroutines if inspect.getcoroutinestate(c) == inspect.CORO_CREATED]
    for coroutine in forgotten:
        coroutine.close()
    if forgotten:
        pytest.fail(
            "the op test was never awaited, so nothing was compared: await it, or call "
            "validate_numerical_output_sync or assert_matches_eager",
            pytrace=False,
        )


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """Add the first wrong op to a failure. Expected failures skip the search, which is slow."""
    report, log = (yield), item.stash.get(LOG, None)
    failure = log.failures.get(call.excinfo.value) if log and call.excinfo else None
    if failure and report.failed and (add_section := getattr(report.longrepr, "addsection", None)):
        explanation = _explain(*failure, any_size=item.config.getoption("locate"))
        add_section("corelane locate", explanation)
        report.user_properties.append((EXPLANATION, explanation))
    return report


def _explain(replay: Replay, converter: TorchConverter | None, *, any_size: bool) -> str:
    from corelane_testing.diagnose.locate.locate import explain

    module = replay.asset.module
    is_large = sum(1 for _ in module.walk()) > _MAX_OPS or module.resources.nbytes > _MAX_BYTES
    if is_large and not any_size:
        return "The model is large: run pytest with --locate to find the first wrong op."
    try:
        return explain(replay, converter)
    except Exception as error:  # The test's own failure must still be reported.
        return f"The search failed: {type(error).__name__}: {error}"


@pytest.fixture
def op_test() -> type[OpTest]:
    """Makes a staged op test: `op_test(model, inputs)` is an `OpTest` on this test's unit."""
    from corelane_testing.validate.op_test import OpTest

    return OpTest


@pytest.fixture
def compute_unit_kind(request: pytest.FixtureRequest) -> str:
    """The name of the unit that this test runs on."""
    return units_of(request.node)[0]


@pytest.fixture
def specialization_options(
    compute_unit_kind: str, pytestconfig: pytest.Config
) -> SpecializationOptions:
    """The options that load a model on this test's unit."""
    from corelane_testing.recording.replay import load_options

    options = load_options(compute_unit_kind, **strictness(pytestconfig))
    return options.with_metal_source(allowed=pytestconfig.getoption("allow_metal_source"))
