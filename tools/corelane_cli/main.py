"""The commands, and the one place where errors become messages and exit codes."""

import sys
import warnings

import typer

from corelane.errors import CorelaneError
from corelane_cli import assets, comparing, converting, linting
from corelane_testing.compare import MismatchError

app = typer.Typer(
    help="Convert PyTorch programs to Core AI's IR, run them, and compare them with PyTorch.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    *converting.COMMANDS,
    *assets.COMMANDS,
    comparing.check,
    comparing.replay,
    linting.lint,
):
    app.command()(command)


def main() -> None:
    if not sys.warnoptions:
        # Those that torch and model libraries raise are not about this command.
        warnings.simplefilter("ignore")
    try:
        app()
    except (CorelaneError, MismatchError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)
