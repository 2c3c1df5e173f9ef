"""Arguments and options that several commands take. `--help` imports this, so keep it light."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from corelane.errors import InputError

if TYPE_CHECKING:
    from corelane_torch import TorchConverter

Source = Annotated[
    str,
    typer.Argument(
        help="A .pt2 file, or file.py:function returning a module and its example inputs, or an "
        "ExportedProgram, optionally followed by a TorchConverter. Either is code: use only those "
        "that you trust. Or a model on the Hugging Face hub, as owner/name."
    ),
]
Asset = Annotated[Path, typer.Argument(help="An asset: a folder, or one file.")]
Units = Annotated[
    list[str] | None,
    typer.Option(
        "--unit", "-u", metavar="UNITS", help="A unit, a comma list, or all. May be repeated."
    ),
]
Keep64Bit = Annotated[
    bool, typer.Option("--keep-64-bit", help="Do not narrow 64-bit integers to 32 bits.")
]
NarrowFloat64 = Annotated[
    bool,
    typer.Option("--narrow-float64", help="Compute float64 in float32, as Core AI's devices must."),
]
Inputs = Annotated[Path | None, typer.Option(help="An npz file of the inputs, by name.")]
State = Annotated[Path | None, typer.Option(help="An npz file of states to start from.")]
Function = Annotated[str | None, typer.Option(help="The entry point, if there are several.")]
NoFallback = Annotated[
    bool, typer.Option("--no-fallback", help="Fail if a unit does not run every op itself.")
]
RequireHardware = Annotated[
    bool, typer.Option("--require-hardware", help="Fail if a unit is a stand-in or an emulation.")
]
RoundActivations = Annotated[
    bool,
    typer.Option(
        "--round-activations",
        help="Let cpu round activations to int8 for int8 and int4 weights: faster, less exact.",
    ),
]
AllowMetalSource = Annotated[
    bool,
    typer.Option(
        "--allow-metal-source",
        help="Compile and run the source of the asset's Metal kernels. It is code: trust it.",
    ),
]
Unit = Annotated[str, typer.Option("--unit", "-u", help="The compute unit.")]
Atol = Annotated[float | None, typer.Option(help="Absolute tolerance for floats.")]
Rtol = Annotated[float | None, typer.Option(help="Relative tolerance for floats.")]
Calls = Annotated[
    str | None,
    typer.Option(
        metavar="N|FILE.py:FUNCTION",
        help="How many calls to make with the example inputs, or a function that yields each "
        "call's inputs.",
    ),
]
MaxError = Annotated[
    float | None,
    typer.Option(help="The limit on relative error. By default 1e-3, or 5e-2 in half precision."),
]
Decisions = Annotated[
    list[str] | None,
    typer.Option(
        "--decision", metavar="OUTPUT", help="An output whose signs must not flip. May be repeated."
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print the report as JSON.")]
Html = Annotated[Path | None, typer.Option(help="Write the report as one HTML page.")]
Against = Annotated[
    str | None,
    typer.Option(
        help="The unit to compare with. By default the interpreter, or cpu for the interpreter."
    ),
]
FORMATS = "corelane's own format, or the .aimodel that Xcode opens."
Precision = Annotated[str | None, typer.Option(help="Compute in half precision: fp16 or bf16.")]
Keep = Annotated[
    list[str] | None,
    typer.Option(
        metavar="OPS",
        help="Ops to keep in float32, by module pattern or file.py:line. May be repeated.",
    ),
]
Quantize = Annotated[
    str | None,
    typer.Option(help="Compress the weights: int8, int4, or a palette such as palette4."),
]
Rules = Annotated[
    list[str] | None,
    typer.Option(
        metavar="PATTERN=SCHEME",
        help="Another scheme, or none, for some modules. May be repeated; the last match decides.",
    ),
]
MinSize = Annotated[
    int | None,
    typer.Option(help="Weights with fewer elements are not compressed. [default: 4096]"),
]
BlockSize = Annotated[
    int | None, typer.Option(help="How many int4 weights share a scale. [default: 32]")
]
Recipe = Annotated[
    Path | None, typer.Option(help="A TOML file of choices to follow, as `corelane fit` writes.")
]


def parse_calls(text: str | None) -> int | str | None:
    """Turn `--calls` into a count, or leave it as `file.py:function`."""
    if text is None or ":" in text:
        return text
    if not text.isdecimal() or int(text) < 1:
        raise InputError(f"--calls takes a count of at least 1, or file.py:function; got {text!r}")
    return int(text)


def make_converter(keep_64_bit: bool, narrow_float64: bool) -> "TorchConverter | None":
    """A converter with these flags, or `None` without them, so that a source may use its own."""
    from corelane_torch import TorchConverter

    converter = TorchConverter(keep_64_bit=keep_64_bit, narrow_float64=narrow_float64)
    return converter if keep_64_bit or narrow_float64 else None
