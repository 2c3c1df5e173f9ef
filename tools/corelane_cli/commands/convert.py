"""`corelane convert`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from corelane.errors import InputError
from corelane_cli import deployment_options, options
from corelane_cli.display import (
    print_written,
    progress,
)

if TYPE_CHECKING:
    from corelane import AIProgram


def convert(
    source: options.Source,
    output: Annotated[Path, typer.Option("--output", "-o", help="The asset to write.")],
    format: Annotated[
        Literal["portable", "apple"], typer.Option(help=options.FORMATS)
    ] = "portable",
    optimize: Annotated[bool, typer.Option(help="Run the optimisation passes.")] = True,
    keep_64_bit: options.Keep64Bit = False,
    narrow_float64: options.NarrowFloat64 = False,
    precision: options.Precision = None,
    keep: options.Keep = None,
    quantize: options.Quantize = None,
    rule: options.Rules = None,
    min_size: options.MinSize = None,
    block_size: options.BlockSize = None,
    recipe: options.Recipe = None,
    inputs: options.Inputs = None,
    state: options.State = None,
    function: options.Function = None,
    static_shapes: deployment_options.StaticShapes = None,
    constraint: deployment_options.Constraints = None,
    metadata: deployment_options.Metadata = None,
) -> None:
    """Convert a PyTorch program, or an asset in either format, and save it as an asset."""
    from corelane_cli.compression_options import Compression
    from corelane_cli.function_arguments import choose_function

    deployment = deployment_options.Deployment.parse(static_shapes, constraint, metadata)
    measured = function if inputs or not deployment.needs_a_function else None
    wanted = Compression(
        precision, keep, quantize, rule, min_size, block_size, recipe, inputs, state, measured
    )
    with progress(4) as begin:
        begin("Converting")
        program = _read(source, keep_64_bit, narrow_float64)
        if optimize:
            program.optimize()
        report = wanted.apply(program, begin)
        if deployment.needs_a_function:
            deployment.apply(program, choose_function(program, function))
            program.optimize(None if optimize else ())
        begin("Saving")
        asset = program.save_asset(output, format, metadata=deployment.metadata_of(program))
    report()
    print_written(output, asset.format, asset.initial_state_path)


def _read(source: str, keep_64_bit: bool, narrow_float64: bool) -> AIProgram:
    from corelane_testing.sources.references import is_asset

    if is_asset(source):
        from corelane import AIModelAsset

        if keep_64_bit or narrow_float64:
            flag = "--keep-64-bit" if keep_64_bit else "--narrow-float64"
            raise InputError(
                f"{flag} applies to a PyTorch program, and {source} is converted already"
            )
        return AIModelAsset.load(source, optimize=False).program
    from corelane_testing.sources.source import load_source

    return load_source(source, options.make_converter(keep_64_bit, narrow_float64)).convert()[1]
