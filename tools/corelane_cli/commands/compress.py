"""`corelane compress`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from corelane.errors import InputError
from corelane_cli import options
from corelane_cli.display import print_written, progress, size_on_disk


def compress(
    asset: options.Asset,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="The asset to write. [default: one beside ASSET]"),
    ] = None,
    format: Annotated[
        Literal["portable", "apple"] | None,
        typer.Option(help=f"{options.FORMATS} [default: that of ASSET]"),
    ] = None,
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
) -> None:
    """Save a copy of an asset in half precision, or with compressed weights.

    Given inputs, it reports the error against the original, and the layers that add most to it.
    """
    from corelane import AIModelAsset
    from corelane_cli.compression_options import Compression

    wanted = Compression(
        precision, keep, quantize, rule, min_size, block_size, recipe, inputs, state, function
    )
    if not wanted.label:
        raise InputError("say what to do, with --precision, --quantize, --rule or --recipe")
    with progress(4) as begin:
        begin("Loading")
        loaded, before = AIModelAsset.load(asset), size_on_disk(asset)
        program = loaded.program
        report = wanted.apply(program, begin)
        begin("Saving")
        output = output or asset.absolute().with_name(
            f"{asset.absolute().stem}-{wanted.label}.aimodel"
        )
        saved = program.save_asset(output, format or loaded.format)
    print(f"read {asset} ({before})")
    report()
    print_written(output, saved.format, saved.initial_state_path)
