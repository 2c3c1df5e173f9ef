"""`corelane conform`."""

import math
import sys
from pathlib import Path
from typing import Annotated

import typer

from corelane_cli import options
from corelane_cli.display import progress

_PROGRAMS = 2000


def conform(
    units: options.Units = None,
    passes: Annotated[
        bool, typer.Option("--passes", help="Check each pass, and the default pipeline.")
    ] = False,
    formats: Annotated[
        list[str] | None,
        typer.Option("--format", help="Check text, portable or apple. May be repeated."),
    ] = None,
    ops: Annotated[
        list[str] | None,
        typer.Option("--op", metavar="OPS", help="Use only these ops, such as add,reduce_sum."),
    ] = None,
    programs: Annotated[
        int | None, typer.Option(min=1, help=f"How many programs to run. [default: {_PROGRAMS}]")
    ] = None,
    seconds: Annotated[
        float | None, typer.Option(min=0, help="Run for this long, or until --programs have run.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="The seed of the first program.")] = 0,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="A folder for the fixtures of faults.")
    ] = Path("conformance-faults"),
    as_json: options.Json = False,
    html: options.Html = None,
) -> None:
    """Test units, passes or file formats on generated programs, against the interpreter."""
    from corelane.passes import PASSES, PIPELINE
    from corelane.units import select_kinds
    from corelane_cli.show_report import show_report
    from corelane_testing.generate.programs import checks
    from corelane_testing.generate.programs.conformance import Conformance
    from corelane_testing.generate.programs.generator import NAMES

    if not (units or passes or formats):
        raise typer.BadParameter("give --unit, --passes or --format, to say what to check")
    chosen: list[checks.Check] = [*map(checks.UnitCheck, select_kinds(units or ()))]
    if passes:
        chosen += map(checks.PassCheck, [*((name,) for name in sorted(PASSES)), PIPELINE])
    chosen += map(checks.FormatCheck, dict.fromkeys(formats or ()))
    names = [name.strip() for text in ops or () for name in text.split(",")]
    count = programs or (_PROGRAMS if seconds is None else sys.maxsize - seed)
    with progress(count) as begin:
        suite = Conformance(chosen, names or NAMES).run(
            range(seed, seed + count),
            math.inf if seconds is None else seconds,
            lambda number: begin(f"seed {number}"),
        )
    show_report(suite.report(output), as_json, html)
