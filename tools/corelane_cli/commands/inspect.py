"""`corelane inspect`."""

import json
import sys
from typing import Annotated, Any

import typer

from corelane_cli import options
from corelane_cli.display import print_table


def inspect(
    asset: options.Asset,
    ir: Annotated[bool, typer.Option("--ir", help="Print the IR.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show an asset's metadata, functions, ops and weights."""
    from corelane import AIModelAsset
    from corelane.summary import format_size, summarize

    loaded = AIModelAsset.load(asset)
    program = loaded.program
    summary = {"format": loaded.format, **summarize(program.module)}
    if as_json:
        print(json.dumps({**summary, "ir": str(program)} if ir else summary, indent=2))
    elif ir:
        sys.stdout.write(str(program))
    else:
        weights = summary["weights"]
        size = format_size(weights["bytes"])
        print(f"{asset} ({loaded.format}): {weights['count']} weights, {size}")
        for key, value in summary["metadata"].items():
            # As JSON, so that control characters in a file cannot reach the terminal.
            print(json.dumps({key: value}, ensure_ascii=False)[1:-1])
        for name, function in summary["functions"].items():
            _print_function(name, function)


def _print_function(name: str, function: dict[str, Any]) -> None:
    from corelane.summary import ANNOTATIONS, format_shape

    tensors = [(kind, x) for kind in ("input", "state", "output") for x in function[f"{kind}s"]]
    extra = [key for key in ANNOTATIONS if any(key in x for _, x in tensors)]
    print(f"\nfunction {name}")
    print_table(
        ["kind", "name", "dtype", "shape", *(key.replace("_", " ") for key in extra)],
        [
            (kind, x["name"], x["dtype"], format_shape(x), *(x.get(key, "") for key in extra))
            for kind, x in tensors
        ],
    )
    print("ops: " + ", ".join(f"{count} {op}" for op, count in function["ops"].items()))
