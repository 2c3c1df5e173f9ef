"""`corelane reduce`."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from corelane.errors import InputError
from corelane_cli import options
from corelane_cli.display import busy

if TYPE_CHECKING:
    from corelane_testing.generate.programs.case import Case
    from corelane_testing.generate.programs.checks import Check

_MAX_OPS_SHOWN = 30


def reduce(
    source: Annotated[Path, typer.Argument(help="An asset or a fixture.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="A new folder for the result.")],
    unit: Annotated[
        str | None,
        typer.Option(
            "--unit", "-u", help="Keep this unit's error, or its disagreement with the interpreter."
        ),
    ] = None,
    passes: Annotated[
        str | None,
        typer.Option(
            "--passes", "-p", help="Keep the fault of these passes: a comma list, or all."
        ),
    ] = None,
    command: Annotated[
        str | None,
        typer.Option(
            help="Keep this command's nonzero exit status. {asset}, {inputs} and {state} stand for "
            "the files to try."
        ),
    ] = None,
    match: Annotated[
        str | None, typer.Option(metavar="REGEX", help="What --command must also print.")
    ] = None,
    timeout: Annotated[
        float, typer.Option(min=0, help="The seconds that --command may take.")
    ] = 60,
    format: Annotated[
        str | None,
        typer.Option(
            help="Keep the fault of a save in this format. With --command: the format of {asset}."
        ),
    ] = None,
    inputs: options.Inputs = None,
    state: options.State = None,
    function: options.Function = None,
) -> None:
    """Shrink a program that fails on a unit, in a pass or in a command to a few ops."""
    from corelane import AIProgram
    from corelane_testing.generate.programs.reduction import Reduction
    from corelane_testing.generate.rounding import SetAside, Wrong

    if sum(x is not None for x in (unit, passes, format if command is None else command)) != 1:
        raise typer.BadParameter("give one of --unit, --passes, --format and --command")
    if match is not None and command is None:
        raise typer.BadParameter("--match needs --command")
    if output.exists() and not (output.is_dir() and not any(output.iterdir())):
        raise InputError(f"{output} exists: give --output a new folder")
    with busy("Reducing"):
        cases, own_format = _load(source, function, inputs, state)
        check = _check(unit, passes, command, match, timeout, format, own_format)
        for case in cases:
            if isinstance(verdict := check.verdict(case), Wrong):
                break
        else:
            why = f": {verdict.reason}" if isinstance(verdict, SetAside) else ""
            raise InputError(f"there is nothing to reduce, as the {check} shows no fault{why}")
        reduced = Reduction(case, verdict, check).run()
        check.save(reduced.case, output)
    if len(reduced.case.ops) <= _MAX_OPS_SHOWN:
        print(AIProgram(reduced.case.module).to_text(locations=True))
    print(f"{check}: {reduced.wrong.problem}")
    print(f"wrote {output}: {len(reduced.case.ops)} of {len(case.ops)} ops are left")


def _check(
    unit: str | None,
    passes: str | None,
    command: str | None,
    match: str | None,
    timeout: float,
    format: str | None,
    own_format: str,
) -> Check:
    from corelane.passes import PIPELINE
    from corelane_testing.generate.programs import checks

    if command is not None:
        return checks.CommandCheck(command, format or own_format, match, timeout)
    if passes is not None:
        names = tuple(name.strip() for name in passes.split(","))
        return checks.PassCheck(PIPELINE if names == ("all",) else names)
    return checks.FormatCheck(format or "") if unit is None else checks.UnitCheck(unit)


def _load(
    source: Path, function: str | None, inputs: Path | None, state: Path | None
) -> tuple[Iterator[Case], str]:
    """The calls to look for a fault in, and the format of the asset."""
    from corelane import AIModelAsset
    from corelane_cli.function_arguments import all_ones, choose_function, read_arrays
    from corelane_testing.generate.programs.case import cases_of
    from corelane_testing.recording.fixture_paths import ASSET_FILE
    from corelane_testing.recording.fixtures import load_fixture
    from corelane_testing.recording.recording import RecordedCall

    if (source / ASSET_FILE).exists():
        if function or inputs or state:
            raise InputError(
                "a fixture has its own calls: leave out --function, --inputs and --state"
            )
        asset, recording = load_fixture(source)
        return cases_of(asset.module, recording.calls), asset.format
    program = (asset := AIModelAsset.load(source)).program
    name = choose_function(program, function)
    given, initial = read_arrays(program, name, inputs, state)
    call = RecordedCall(name, given if inputs else all_ones(program, name), {}, {}, initial)
    return cases_of(asset.module, [call]), asset.format
