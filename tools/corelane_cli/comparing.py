"""Commands that compare a unit's answers with PyTorch's, and exit with 1 if they differ."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from corelane.errors import AssetError, CorelaneError, InputError
from corelane.units import describe_unit, select_kinds
from corelane_cli import options
from corelane_cli.display import print_table, progress, verdict
from corelane_testing.compare import MismatchError, Tolerance
from corelane_testing.context import RunningTest, Strictness, running
from corelane_testing.fixture_paths import find_fixtures
from corelane_testing.fixtures import replay_fixture
from corelane_testing.helpers import TemporaryModelAsset
from corelane_testing.recording import Finding, failures, replay_on

_MOST_STATES_LISTED = 4


def check(
    source: options.Source,
    units: options.Units = None,
    calls: Annotated[int, typer.Option(min=1, help="How many calls to make, on one state.")] = 1,
    atol: Annotated[float | None, typer.Option(help="Absolute tolerance for floats.")] = None,
    rtol: Annotated[float | None, typer.Option(help="Relative tolerance for floats.")] = None,
    keep_64_bit: options.Keep64Bit = False,
    no_fallback: options.NoFallback = False,
    require_hardware: options.RequireHardware = False,
) -> None:
    """Convert a program, run it on every unit or those given, and compare with eager PyTorch."""
    kinds = select_kinds(units or ["all"])
    try:
        tolerance = Tolerance(atol, rtol)
    except ValueError as error:
        raise InputError(str(error)) from None
    findings = {}
    with _comparing(2 + len(kinds), Strictness(no_fallback, require_hardware)) as (begin, notes):
        begin("Loading")
        from corelane_testing.reference import record_source
        from corelane_torch import TorchConverter
        from corelane_torch.loading import load_source

        loaded = load_source(source)
        begin("Converting, and running PyTorch")
        program, recording = record_source(
            loaded, TorchConverter(keep_64_bit=keep_64_bit), calls, tolerance
        )
        program.optimize()
        with TemporaryModelAsset(program) as asset:
            for kind in kinds:
                begin(f"Running on {kind}")
                findings[kind] = replay_on(asset, recording, kind)

    headings = ["unit", "call", "tensor", "largest error", "of largest value", "result"]
    print_table(headings, [(kind, *row) for kind in kinds for row in _rows(findings[kind])])
    _print_what_ran(kinds, notes)
    _finish([f"on {kind}, {wrong}" for kind in kinds for wrong in failures(findings[kind])])


def _rows(findings: Sequence[Finding]) -> list[tuple[object, ...]]:
    rows = []
    for call in dict.fromkeys(finding.call for finding in findings):
        shown = [f for f in findings if f.call == call and (call or f.comparison.problem)]
        good_states = [f for f in shown if f.kind == "state" and not f.comparison.problem]
        labels = {f"{f.kind} {f.name}": f for f in shown}
        if len(good_states) > _MOST_STATES_LISTED:
            labels = {label: f for label, f in labels.items() if f not in good_states}
            worst = max(good_states, key=lambda f: f.comparison.relative_error)
            labels[f"worst of {len(good_states)} states"] = worst
        for label, finding in labels.items():
            result = finding.comparison
            errors = f"{result.largest_error:.1e}", f"{result.relative_error:.1e}"
            rows.append((call, label, *errors, verdict(not result.problem)))
    return list(rows)


def replay(
    folders: Annotated[list[Path], typer.Argument(help="Fixtures, or folders that hold them.")],
    units: options.Units = None,
    no_fallback: options.NoFallback = False,
    require_hardware: options.RequireHardware = False,
) -> None:
    """Replay fixtures written by pytest --dump-optests. Needs no torch and no model code."""
    kinds = select_kinds(units or ["interpreter"])
    fixtures = []
    for folder in folders:
        if not (found := find_fixtures(folder)):
            raise AssetError(f"no fixtures in {folder}; pytest --dump-optests writes them")
        fixtures += found
    rows, problems = [], []
    with _comparing(len(fixtures) * len(kinds), Strictness(no_fallback, require_hardware)) as (
        begin,
        notes,
    ):
        for fixture in fixtures:
            for kind in kinds:
                begin(fixture.name)
                try:
                    wrong = list(map(str, failures(replay_fixture(fixture, kind))))
                except (CorelaneError, MismatchError) as error:
                    wrong = [str(error)]
                rows.append((fixture, kind, verdict(not wrong)))
                problems.append([f"{fixture} on {kind}, {problem}" for problem in wrong])
    print_table(["fixture", "unit", "result"], rows)
    _print_what_ran(kinds, notes)
    failed = sum(map(bool, problems))
    print(f"{len(rows) - failed} passed, {failed} failed")
    _finish([line for lines in problems for line in lines])


@contextmanager
def _comparing(
    steps: int, strictness: Strictness
) -> Iterator[tuple[Callable[[str], None], list[str]]]:
    """Gives the progress bar's `begin`, and the list in which caveats gather."""
    run = RunningTest(strictness=strictness)
    with running(run), progress(steps) as begin:
        yield begin, run.caveats


def _print_what_ran(kinds: Sequence[str], caveats: Sequence[str]) -> None:
    print(
        "\n".join(
            ["", *(f"{kind}: {describe_unit(kind)}" for kind in kinds), *dict.fromkeys(caveats)]
        )
    )


def _finish(problems: list[str]) -> None:
    if problems:
        print("\n".join(problems), file=sys.stderr)
        raise typer.Exit(1)
