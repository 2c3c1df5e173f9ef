"""`corelane lint`."""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from corelane.errors import InputError
from corelane_cli import options

if TYPE_CHECKING:
    from corelane.lint import Finding
    from corelane.runtime import Placement


def lint(
    asset: options.Asset,
    inputs: options.Inputs = None,
    function: options.Function = None,
    state: options.State = None,
    fail_on: Annotated[
        Literal["note", "warning", "error", "never"],
        typer.Option(case_sensitive=False, help="Exit with 1 if a finding is this severe or more."),
    ] = "error",
    as_json: options.Json = False,
    github: Annotated[
        bool, typer.Option("--github", help="Print the findings as annotations of GitHub Actions.")
    ] = False,
) -> None:
    """Report the ops that would leave the Neural Engine and, given inputs, where fp16 fails.

    The Neural Engine is emulated. Each finding says what to change.
    """
    from corelane import AIModelAsset
    from corelane.lint import Severity, lint_function
    from corelane_cli.function_arguments import choose_function, read_arrays
    from corelane_cli.github_annotations import annotation

    if as_json and github:
        raise InputError("--json and --github are two forms of the output: choose one")
    if state and not inputs:
        raise InputError("--state needs --inputs")
    program = AIModelAsset.load(asset).program
    names = [choose_function(program, function)] if inputs or function else program.functions
    results = {
        name: lint_function(
            program, name, read_arrays(program, name, inputs, state) if inputs else None
        )
        for name in names
    }
    found = [(name, finding) for name, (_, findings) in results.items() for finding in findings]
    has_failed = fail_on != "never" and any(x.severity.reaches(Severity(fail_on)) for _, x in found)
    if as_json:
        functions = {name: _as_data(*result) for name, result in results.items()}
        print(
            json.dumps(
                {"passed": not has_failed, "was_run": bool(inputs), "functions": functions},
                indent=2,
            )
        )
    elif github:
        for name, finding in found:
            print(annotation(name, finding))
    else:
        for name, (placement, findings) in results.items():
            print(f"function {name} on {placement.device}")
            print(f"ops that leave: {len(placement.fallbacks)}; hand-overs: {placement.hand_overs}")
            for finding in findings:
                print(f"{finding.severity}: {finding}")
            if inputs and all(finding.severity is not Severity.ERROR for finding in findings):
                print("On these inputs nothing overflows, and no mask holds -inf.")
    if has_failed:
        raise typer.Exit(1)


def _as_data(placement: "Placement", findings: "list[Finding]") -> dict[str, object]:
    return {
        "device": placement.device,
        "ops_that_leave": len(placement.fallbacks),
        "hand_overs": placement.hand_overs,
        "findings": [asdict(x) | {"location": x.location._asdict()} for x in findings],
    }
