"""`--op-coverage` and `--op-coverage-of`: what the tests that passed ran, on each unit."""

from collections import Counter, defaultdict
from collections.abc import Generator, Iterable, Iterator
from importlib.util import find_spec
from typing import Any

import pytest

from corelane import AIModelAsset
from corelane.errors import CorelaneError
from corelane.ir.location import location_of
from corelane_testing.generate.coverage import Use, ops_reached, uses_run
from corelane_testing.plugin.settings import LOG, selected_units

_ATTRIBUTE = "corelane_coverage"


class CoverageReporter:
    """Registered only under one of the two options."""

    def __init__(self, config: pytest.Config) -> None:
        self._config, self._lowered = config, set[str]()
        self._own: dict[str, set[Use]] = defaultdict(set)
        self._fell_back: dict[str, set[Use]] = defaultdict(set)
        self._lowerings: dict[str, set[str]] = defaultdict(set)
        self._path = config.getoption("op_coverage_of")
        try:
            path = self._path and config.invocation_params.dir / self._path
            self._asset = path and AIModelAsset.load(path).module
        except CorelaneError as error:
            raise pytest.UsageError(f"--op-coverage-of: {error}") from None
        if config.getoption("op_coverage") and find_spec("torch"):
            self._watch_lowerings()

    def _watch_lowerings(self) -> None:
        """Note each lowering as it runs: the exported graph lacks those of decompositions."""
        from corelane_torch.lowerings.registry import Lowering

        lower, patch = Lowering.__call__, pytest.MonkeyPatch()

        def noted(lowering: Lowering, node: Any, *arguments: Any) -> Any:
            self._lowered.add(str(node.target))
            return lower(lowering, node, *arguments)

        patch.setattr(Lowering, "__call__", noted)
        self._config.add_cleanup(patch.undo)

    def pytest_runtest_logstart(self) -> None:
        self._lowered.clear()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report, log = (yield), item.stash.get(LOG, None)
        if log and report.when == "call" and report.passed:
            ran = {(x.unit, *use, is_own) for x in log.replays for use, is_own in uses_run(x)}
            # An attribute of the report reaches the controller from xdist's workers too.
            setattr(report, _ATTRIBUTE, (sorted(ran), sorted(self._lowered)))
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        ran, lowered = getattr(report, _ATTRIBUTE, ((), ()))
        for unit, op, dtype, is_own in ran:
            (self._own if is_own else self._fell_back)[unit].add(Use(op, dtype))
            self._lowerings[unit].update(lowered)

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        units = list(dict.fromkeys([*selected_units(self._config), *sorted(self._lowerings)]))
        if self._config.getoption("op_coverage"):
            terminalreporter.section("op coverage")
            for line in (*self._ops(units), "", *self._lowering_lines(units)):
                terminalreporter.line(line)
        if self._asset:
            terminalreporter.section(f"op coverage of {self._path}")
            for line in self._gaps(units):
                terminalreporter.line(line)

    def _ran(self, unit: str) -> set[Use]:
        return self._own[unit] | self._fell_back[unit]

    def _ops(self, units: list[str]) -> Iterator[str]:
        def cell(op: str, unit: str) -> str:
            uses = sorted(use for use in self._ran(unit) if use.op == op)
            return " ".join(use.dtype + "*" * (use not in self._own[unit]) for use in uses) or "-"

        names = sorted({use.op for unit in units for use in self._ran(unit)})
        yield from _table([["op", *units], *([op, *(cell(op, x) for x in units)] for op in names)])
        if any(self._fell_back[unit] - self._own[unit] for unit in units):
            yield "* only as a fallback"

    def _lowering_lines(self, units: list[str]) -> Iterator[str]:
        names = sorted({name for unit in units for name in self._lowerings[unit]})
        rows = (
            [name, *("yes" if name in self._lowerings[x] else "-" for x in units)] for name in names
        )
        yield from _table([["lowering", *units], *rows]) if names else ()

    def _gaps(self, units: list[str]) -> Iterator[str]:
        found = [op for name in self._asset.entry_points for op in ops_reached(self._asset, name)]
        counts, first = Counter(map(Use.of, found)), {Use.of(op): op for op in reversed(found)}
        rows = [
            [use.op, use.dtype, str(counts[use]), ",".join(missing), str(location_of(first[use]))]
            for use in sorted(counts)
            if (missing := [unit for unit in units if use not in self._ran(unit)])
        ]
        yield from (
            _table([["op", "dtype", "uses", "not run on", "first use"], *rows]) if rows else ()
        )
        covered = len(counts) - len(rows)
        yield f"The tests cover {covered} of its {len(counts)} pairs of op and dtype."


def _table(rows: list[list[str]]) -> Iterable[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
