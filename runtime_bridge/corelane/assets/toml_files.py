"""Read a TOML file that a person wrote."""

import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from corelane.errors import CorelaneError

T = TypeVar("T")


def read_toml(path: Path, check: Callable[[dict[str, Any]], T], error: type[CorelaneError]) -> T:
    """What `check` makes of the file's table. Any mistake raises `error`, which names the file."""
    try:
        return check(tomllib.loads(path.read_text("utf-8-sig")))
    except OSError as problem:
        raise error(f"cannot read {path}: {problem.strerror}") from None
    except UnicodeDecodeError:
        raise error(f"{path} is not UTF-8 text, as TOML must be") from None
    except (ValueError, RecursionError, CorelaneError) as problem:
        raise error(f"{path}: {problem}") from None
