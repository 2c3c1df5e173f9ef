"""Mapping files, and replacing files and folders so that no reader sees half of one."""

import ctypes
import mmap
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from corelane.ir.dtypes import Array

_AT_FDCWD = -100
_EXCHANGE = 2  # RENAME_EXCHANGE on Linux, RENAME_SWAP on macOS


def map_file(path: Path) -> Array:
    """The file's bytes, read-only. They stay valid if the file is replaced or deleted."""
    with path.open("rb") as file:
        is_empty = os.fstat(file.fileno()).st_size == 0
        data = b"" if is_empty else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return np.frombuffer(data, np.uint8)


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """A path to make a file or folder at, which takes the place of `target` if all goes well."""
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=".corelane-", dir=target.parent))
    try:
        yield (draft := scratch / "new")
        if not target.exists() or (draft.is_file() and target.is_file()):
            draft.replace(target)
        elif not _exchange(draft, target):
            target.rename(old := scratch / "old")
            try:
                draft.rename(target)
            except OSError:
                old.rename(target)
                raise
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _exchange(first: Path, second: Path) -> bool:
    """Swap two paths in one step, where the system can."""
    if sys.platform not in ("linux", "darwin"):
        return False
    libc, a, b = ctypes.CDLL(None), os.fsencode(first), os.fsencode(second)
    if hasattr(libc, "renameat2"):
        return bool(libc.renameat2(_AT_FDCWD, a, _AT_FDCWD, b, _EXCHANGE) == 0)
    return hasattr(libc, "renamex_np") and libc.renamex_np(a, b, _EXCHANGE) == 0
