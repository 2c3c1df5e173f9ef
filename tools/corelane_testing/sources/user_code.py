"""Run the user's Python files, and turn their failures into short errors."""

import logging
import runpy
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from corelane.errors import ConversionError, first_line

_custom_ops: list[object] = []
"""Kept alive: if an op is redefined and the old one is collected, lowerings stop matching it."""


class Scripts:
    """Python files that are each run once, since running one again would redefine its ops."""

    def __init__(self) -> None:
        self._globals: dict[Path, dict[str, Any]] = {}

    def function(self, reference: str) -> Callable[..., Any]:
        """Return the function named by `file.py:function`, or raise `ConversionError`."""
        file, _, name = reference.rpartition(":")
        if not file.endswith(".py"):
            raise ConversionError(f"expected file.py:function, got {reference}")
        path = existing_file(file).resolve()
        if path not in self._globals:
            from torch._library.custom_ops import CustomOpDef

            from corelane_torch.export.checked import checked_exports

            # As for a script, so that the file can import the modules next to it.
            sys.path.insert(0, str(path.parent))
            with short_errors(f"{file} failed"), checked_exports():
                self._globals[path] = runpy.run_path(file, run_name="__corelane_source__")
            _custom_ops.extend(x for x in self._globals[path].values() if type(x) is CustomOpDef)
        function: Callable[..., Any] | None = self._globals[path].get(name)
        if not callable(function):
            raise ConversionError(f"{file} has no function {name!r}")
        return function


def existing_file(file: str) -> Path:
    """Return the path, or raise `ConversionError` if it is not a file."""
    if not Path(file).is_file():
        raise ConversionError(
            f"there is no file {file}; expected a .pt2, file.py:function or a hub's owner/name"
        )
    return Path(file)


@contextmanager
def short_errors(prefix: str) -> Iterator[None]:
    """Raise any failure as a one-line `ConversionError`, and hide the traceback that torch logs."""
    disabled = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        yield
    except SystemExit as error:  # Otherwise `sys.exit(0)` would look like a check that passed.
        raise ConversionError(f"{prefix}: it called sys.exit({error.code!r})") from error
    except ConversionError:
        raise
    except Exception as error:
        raise ConversionError(f"{prefix}: {first_line(error)}") from error
    finally:
        logging.disable(disabled)
