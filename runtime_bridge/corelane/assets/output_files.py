"""Single files at paths that the user names: whole or not at all, and never over anything else."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from corelane.assets.files import replacing
from corelane.errors import AssetError


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    """Gives the path of a draft, which becomes `path` if all goes well."""
    try:
        require_replaceable(path)
        with replacing(Path(os.path.realpath(path))) as draft:
            yield draft
    except OSError as error:
        raise AssetError(f"cannot write {path}: {error.strerror or error}") from None


def require_replaceable(path: Path) -> None:
    """A draft would take the place of a pipe or a device, rather than be written into it."""
    if path.exists() and not path.is_file():
        kind = "a folder" if path.is_dir() else "not a regular file"
        raise AssetError(f"cannot write {path}: it is {kind}")


def write_text(path: Path, text: str) -> None:
    with writing(path) as draft:
        draft.write_text(text, "utf-8")
