"""Tables and progress. Names from models are always shown as text, never read as markup."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

_UNLIMITED = 10_000
_SECONDS_PER_LINE = 15


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table to stdout, with a rule under the headings only in a terminal."""
    console = Console()
    table = Table(box=box.SIMPLE_HEAD if console.is_terminal else None, pad_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*(cell if isinstance(cell, Text) else Text(str(cell)) for cell in row))
    # In a pipe, a row stays on one line.
    (console if console.is_terminal else Console(width=_UNLIMITED)).print(table)


def verdict(passed: bool) -> Text:
    """A green "ok" or a red "FAIL"."""
    return Text("ok", style="green") if passed else Text("FAIL", style="bold red")


def size_on_disk(path: Path) -> str:
    """The formatted size of a file, or of the files in a folder."""
    from corelane.summary import bytes_on_disk, format_size

    return format_size(bytes_on_disk(path))


def print_written(asset: Path, format: str, initial_state: Path | None) -> None:
    """Say which files were written for an asset."""
    print(f"wrote {asset} ({format}, {size_on_disk(asset)})")
    if initial_state:
        print(f"wrote {initial_state}: Apple's format cannot hold the initial state")


@contextmanager
def progress(total: int) -> Iterator[Callable[[str], None]]:
    """Show a progress bar. Provides a function to call with the name of each of `total` steps."""
    with _bar() as bar:
        task = bar.add_task("", total=total, completed=-1)
        yield lambda description: bar.update(task, description=description, advance=1)


@contextmanager
def counting(things: str) -> Iterator[Callable[[int, int], None]]:
    """Show a progress bar. Provides a function to call with the number done and the total."""
    with _bar() as bar:
        task = bar.add_task("", total=None)
        yield lambda done, total: bar.update(
            task, description=f"{done} of {total} {things}", completed=done, total=total
        )


@contextmanager
def stages() -> Iterator[Callable[[str, int, int], None]]:
    """Show the progress of long work. Provides a function of the stage, the steps done and their
    total. Where there is no terminal, as in CI, it prints a line to stderr now and then.
    """
    with _bar() as bar, redirect_stdout(sys.stderr):
        task, printed = bar.add_task("", total=None), time.monotonic()

        def show(stage: str, done: int, total: int) -> None:
            nonlocal printed
            bar.update(task, description=stage, completed=done, total=total)
            if bar.disable and time.monotonic() - printed > _SECONDS_PER_LINE:
                print(f"{stage}: {done} of {total}", file=sys.stderr, flush=True)
                printed = time.monotonic()

        yield show


@contextmanager
def busy(description: str) -> Iterator[None]:
    """Show activity. The user's code prints to stderr meanwhile, so stdout has only the report."""
    with _bar() as bar, redirect_stdout(sys.stderr):
        bar.add_task(description, total=None)
        yield


def _bar() -> Progress:
    """A progress bar on stderr, which is hidden unless both streams are terminals."""
    console = Console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    is_hidden = not (console.is_terminal and Console().is_terminal)
    return Progress(*columns, console=console, transient=True, disable=is_hidden)
