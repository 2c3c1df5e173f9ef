"""Let a save replace an earlier asset of either format, but nothing else."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from corelane.assets.apple_layout import BYTECODE_MAGIC, HASH, METADATA, PROGRAM
from corelane.assets.atomic_write import replacing
from corelane.assets.manifest import ASSET, MANIFEST, names_in
from corelane.assets.zip_archive import read_archive
from corelane.errors import AssetError


@contextmanager
def saving(path: Path) -> Iterator[Path]:
    """Yield a temporary path for the asset, which replaces `path` on success.

    The caller may use other names in the same temporary folder as scratch space. If `path` holds
    anything other than an asset, or writing fails, this raises `AssetError`.
    """
    try:
        require_only_an_asset(path)
        # Not `Path.resolve`, whose error for a symlink loop is not an OSError.
        with replacing(Path(os.path.realpath(path))) as draft:
            yield draft
    except OSError as error:
        raise AssetError(f"cannot save {path}: {error.strerror or error}") from None


def require_only_an_asset(path: Path) -> None:
    if path.exists() and not _holds_only_an_asset(path):
        raise AssetError(f"{path} exists and is not just an asset, so it was left alone")


def _holds_only_an_asset(path: Path) -> bool:
    if path.is_dir():
        is_apple = {PROGRAM} <= names_in(path) <= {PROGRAM, HASH, METADATA}
        return is_apple or ASSET.is_only_content_of(path)
    if not path.is_file():
        return False
    with path.open("rb") as file:
        if file.read(len(BYTECODE_MAGIC)) in (b"", BYTECODE_MAGIC):
            return True
    try:
        return set(read_archive(path)) == {MANIFEST, *ASSET.files}
    except ValueError:
        return False
