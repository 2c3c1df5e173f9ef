"""Commands that write assets."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from corelane import AIModelAsset, AIProgram
from corelane_cli import options
from corelane_cli.display import format_size, progress

Format = Annotated[
    Literal["portable", "apple"],
    typer.Option(help="corelane's own format, or the .aimodel that Xcode opens."),
]


def convert(
    source: options.Source,
    output: Annotated[Path, typer.Option("--output", "-o", help="The asset to write.")],
    format: Format = "portable",
    optimize: Annotated[bool, typer.Option(help="Run the optimisation passes.")] = True,
    keep_64_bit: options.Keep64Bit = False,
) -> None:
    """Convert a PyTorch program, or an asset in either format, and save it as an asset."""
    with progress(2) as begin:
        begin("Converting")
        program = _read(source, keep_64_bit)
        if optimize:
            program.optimize()
        begin("Saving")
        asset = program.save_asset(output, format)
    size = format_size(sum(file.stat().st_size for file in output.iterdir()))
    print(f"wrote {output} ({format}, {size})")
    if asset.initial_state_path:
        print(f"wrote {asset.initial_state_path}: Apple's format cannot hold the initial state")


def _read(source: str, keep_64_bit: bool) -> AIProgram:
    if Path(source).is_dir() or Path(source).suffix in (".aimodel", ".bc", ".mlirb"):
        return AIModelAsset.load(source).program
    from corelane_torch import TorchConverter
    from corelane_torch.loading import load_source

    exported = load_source(source).exported
    return TorchConverter(keep_64_bit=keep_64_bit).add_exported_program(exported).to_coreai()


COMMANDS = (convert,)
