"""`corelane fit`."""

import re
from pathlib import Path
from typing import Annotated, Literal

import typer

import corelane_testing
from corelane.errors import InputError
from corelane_cli import options
from corelane_cli.display import stages

_CALLS = "A fixture, an npz file, a folder of those, or a file.py:function that yields inputs."
_BYTES = {
    "": 1,
    "b": 1,
    "kb": 10**3,
    "mb": 10**6,
    "gb": 10**9,
    "kib": 2**10,
    "mib": 2**20,
    "gib": 2**30,
}
_MAX_ROWS = 12


def fit(
    source: Annotated[
        str, typer.Argument(help="An asset, a fixture, or a model source as for convert.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The asset to write.")],
    calls: Annotated[
        list[str] | None, typer.Option(metavar="PATH", help=f"{_CALLS} May be repeated.")
    ] = None,
    min_psnr: Annotated[
        float | None, typer.Option(metavar="DB", help="For every output of every call.")
    ] = None,
    min_agreement: Annotated[
        float | None,
        typer.Option(metavar="SHARE", help="Of the rows whose top choice must stay, from 0 to 1."),
    ] = None,
    max_divergence: Annotated[
        float | None, typer.Option(metavar="NATS", help="The mean KL divergence of the logits.")
    ] = None,
    metric: Annotated[
        str | None,
        typer.Option(
            metavar="FILE.py:FUNCTION",
            help="A function of a call's outputs, the original's outputs and the inputs.",
        ),
    ] = None,
    min_score: Annotated[
        float | None, typer.Option(metavar="X", help="The mean of --metric over the calls.")
    ] = None,
    max_size: Annotated[
        str | None, typer.Option(metavar="SIZE", help="Of the asset, such as 80MB.")
    ] = None,
    max_bits: Annotated[
        float | None, typer.Option(metavar="BITS", help="The asset's size in bits a weight.")
    ] = None,
    logits: Annotated[
        bool, typer.Option("--logits", help="Weigh errors by the divergence that they cause.")
    ] = False,
    judge: Annotated[
        list[str] | None,
        typer.Option(metavar="OUTPUT", help="An output to judge, if not all. May be repeated."),
    ] = None,
    held_out: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH", help="The calls to judge on. [default: a fifth of --calls]"),
    ] = None,
    unit: options.Unit = "neural_engine",
    format: Annotated[
        Literal["portable", "apple"] | None,
        typer.Option(help=f"{options.FORMATS} [default: that of SOURCE, or portable]"),
    ] = None,
    recipe: Annotated[
        Path | None, typer.Option(help="The recipe to write. [default: one beside the asset]")
    ] = None,
    schemes: Annotated[
        str | None,
        typer.Option(
            metavar="int4,int8", help="The schemes to choose from, or none for fp16 only."
        ),
    ] = None,
    extra_ops: Annotated[
        bool, typer.Option(help="Let weights be rotated and split: smaller, with more ops.")
    ] = True,
    as_json: options.Json = False,
    html: options.Html = None,
) -> None:
    """Find the smallest fp16, compressed asset that meets a budget of accuracy or size.

    It is judged on calls that the search did not use. If none meets the budget, nothing is written
    and the status is 1. An interrupted search resumes when it is run again.
    """
    from corelane.budget import Budget
    from corelane_cli.show_report import show_report
    from corelane_testing.sources.user_code import Scripts

    limits = min_psnr, min_agreement, max_divergence, min_score, max_size, max_bits
    if all(limit is None for limit in limits):
        raise InputError("give a budget, such as --min-psnr 40 or --max-size 80MB")
    names = [name.strip().lower() for name in (schemes or "").split(",")]
    chosen = {} if schemes is None else {"schemes": [name for name in names if name != "none"]}
    with stages() as progress:
        budget = Budget(
            min_psnr=min_psnr,
            min_agreement=min_agreement,
            max_divergence=max_divergence,
            metric=Scripts().function(metric) if metric else None,
            min_score=min_score,
            max_bytes=None if max_size is None else _parse_size(max_size),
            max_bits=max_bits,
            logits=logits,
            outputs=judge or (),
        )
        progress("Loading", 0, 1)
        report = corelane_testing.fit(
            source,
            output,
            budget,
            calls=calls,
            held_out=held_out or (),
            unit=unit,
            format=format,
            recipe=recipe,
            extra_ops=extra_ops,
            progress=progress,
            **chosen,
        )
    show_report(report, as_json, html, max_rows=_MAX_ROWS)


def _parse_size(text: str) -> int:
    found = re.fullmatch(r"\s*([0-9]{1,15}(?:\.[0-9]*)?|\.[0-9]+)\s*([a-z]*)\s*", text.lower())
    if not (found and found[2] in _BYTES):
        raise InputError(f"--max-size takes a size such as 80MB, 1.5GB or 64MiB; got {text!r}")
    return round(float(found[1]) * _BYTES[found[2]])
