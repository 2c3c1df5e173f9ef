"""Mapping files, and replacing files and folders so that no reader sees half of one."""

import ctypes
import errno
import mmap
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from corelane.errors import AssetError
from corelane.ir.dtypes import Array

_AT_FDCWD = -100
_EXCHANGE = 2  # RENAME_EXCHANGE on Linux, RENAME_SWAP on macOS


def map_file(path: Path) -> Array:
    """The file's bytes, read-only. They stay valid if the file is replaced or deleted."""
    if path.exists() and not path.is_file():  # Opening a pipe would wait for a writer.
        raise OSError(errno.EINVAL, "it is not a regular file")
    with path.open("rb") as file:
        is_empty = os.fstat(file.fileno()).st_size == 0
        data = b"" if is_empty else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return np.frombuffer(data, np.uint8)


def map_member(folder: Path, name: str) -> Array | None:
    """The bytes of a file that lies in the folder itself, or `None` if there is none."""
    path = folder / name
    try:
        if not path.is_file():
            return None
        if path.is_symlink() and path.resolve().parent != folder.resolve():
            raise AssetError(f"{path} is a link out of its folder: put a copy of the file there")
        return map_file(path)
    except OSError as error:
        raise AssetError(f"cannot read {path}: {error.strerror or error}") from None


def is_litter(name: str) -> bool:
    """Whether it is one of the files that file browsers leave everywhere."""
    return name in (".DS_Store", "Thumbs.db", "desktop.ini") or name.startswith("._")


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """A path to make a file or folder at, which takes the place of `target` if all goes well."""
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=".corelane-", dir=target.parent))
    try:
        yield (draft := scratch / "new")
        if not target.exists():
            draft.replace(target)
        else:
            _flush(draft)
            _swap(draft, target)
    finally:
        # Not if it holds the only copy of what was there.
        if target.exists() or not (scratch / "old").exists():
            shutil.rmtree(scratch, ignore_errors=True)


def _flush(path: Path) -> None:
    """Before anything old is given up: a full disk or a power cut may show only now."""
    for member in path.iterdir() if path.is_dir() else [path]:
        if member.is_file():
            with member.open("r+b") as file:
                os.fsync(file)


def _swap(draft: Path, target: Path) -> None:
    if draft.is_file() and target.is_file():
        draft.replace(target)
    elif not _exchange(draft, target):
        old = draft.with_name("old")
        try:
            target.rename(old)
            draft.rename(target)
        finally:
            if not target.exists():
                old.rename(target)


def _exchange(first: Path, second: Path) -> bool:
    """Swap two paths in one step, where the system can."""
    if sys.platform not in ("linux", "darwin"):
        return False
    libc, a, b = ctypes.CDLL(None), os.fsencode(first), os.fsencode(second)
    if hasattr(libc, "renameat2"):
        return bool(libc.renameat2(_AT_FDCWD, a, _AT_FDCWD, b, _EXCHANGE) == 0)
    return hasattr(libc, "renamex_np") and libc.renamex_np(a, b, _EXCHANGE) == 0
