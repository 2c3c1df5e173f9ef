"""Writing a report's file."""

from pathlib import Path

from corelane.assets.files import replacing
from corelane.errors import AssetError


def write_text(path: Path, text: str) -> None:
    if path.is_dir():
        raise AssetError(f"cannot write {path}: it is a folder")
    try:
        with replacing(path.resolve()) as draft:
            draft.write_text(text, "utf-8")
    except OSError as error:
        raise AssetError(f"cannot write {path}: {error.strerror or error}") from None
