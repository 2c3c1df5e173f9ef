"""The user's cache folder: one file of named byte arrays for each key, with a limit on its size.

A file is written atomically, never changes and ends with its own hash, so processes share the
folder without locks. A missing or damaged file is a cache miss, and if the folder is not writable,
nothing is stored.
"""

import hashlib
import json
import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import platformdirs
import xxhash

from corelane.assets.mapped_files import map_file
from corelane.errors import InputError
from corelane.ir.dtypes import Array

NOTHING_SHARED = np.empty(0, np.uint8)
"""The `shared` of an entry that refers to no asset."""

_DEFAULT_MEGABYTES = 1000
_MAX_ENTRIES = 1000
_ENTRY_NAME = re.compile(r"[0-9a-f]{64}\.compiled(\.[0-9a-f]+)?")
"""The name of an entry or of its temporary file. No other file in the folder is deleted."""

_ALIGNMENT = 64
_HASH_SIZE, _LENGTH_SIZE = 16, 8


@dataclass(frozen=True)
class CacheFolder:
    """Arrays that are slices of `shared`, the asset's mapped weights, are stored as offsets."""

    folder: Path
    max_bytes: int

    @classmethod
    def from_environment(cls) -> Self | None:
        """The folder that the environment names, or `None` if `CORELANE_CACHE_MB` is 0."""
        size = os.environ.get("CORELANE_CACHE_MB") or str(_DEFAULT_MEGABYTES)
        if not size.strip().isdecimal():
            raise InputError(f"CORELANE_CACHE_MB must be a whole number, not {size!r}")
        folder = os.environ.get("CORELANE_CACHE_DIR") or platformdirs.user_cache_dir("corelane")
        return cls(Path(os.path.expanduser(folder)), int(size) * 10**6) if int(size) else None  # noqa: PTH111

    def fetch(self, key: str, shared: Array) -> dict[str, Array] | None:
        try:
            data = map_file(path := self._path(key))
        except OSError:
            return None
        body, digest = data[:-_HASH_SIZE], data[-_HASH_SIZE:].tobytes()
        (expected := xxhash.xxh3_128(key.encode())).update(body.data)
        if expected.digest() != digest:
            return None
        with suppress(OSError):
            _mark_as_used(path)
        start = body.size - _LENGTH_SIZE - int.from_bytes(body[-_LENGTH_SIZE:].tobytes())
        return {
            name: (shared if is_shared else body)[offset : offset + size]
            for name, is_shared, offset, size in json.loads(body[start:-_LENGTH_SIZE].tobytes())
        }

    def store(self, key: str, parts: Mapping[str, Array], shared: Array) -> None:
        chunks = list(_chunks(parts, shared))
        if sum(map(len, chunks)) + _HASH_SIZE > self.max_bytes:
            return
        path, digest = self._path(key), xxhash.xxh3_128(key.encode())
        draft = path.with_name(f"{path.name}.{os.urandom(8).hex()}")
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with draft.open("xb") as file:
                for chunk in chunks:
                    digest.update(chunk)
                    file.write(chunk)
                file.write(digest.digest())
            _mark_as_used(draft.replace(path))
            self._trim()
        except OSError:
            with suppress(OSError):
                draft.unlink()

    def _path(self, key: str) -> Path:
        return self.folder / f"{hashlib.sha256(key.encode()).hexdigest()}.compiled"

    def _trim(self) -> None:
        """Delete the least recently used entries that exceed the limits."""
        files = {}
        for path in self.folder.iterdir():
            if _ENTRY_NAME.fullmatch(path.name):
                with suppress(FileNotFoundError):
                    files[path] = path.stat()
        total = 0
        for rank, path in enumerate(sorted(files, key=lambda path: -files[path].st_mtime_ns)):
            total += files[path].st_size
            if total > self.max_bytes or rank >= _MAX_ENTRIES:
                path.unlink(missing_ok=True)


def _mark_as_used(path: Path) -> None:
    now = time.time_ns()  # The file system's own clock is coarser.
    os.utime(path, ns=(now, now))


def _chunks(parts: Mapping[str, Array], shared: Array) -> Iterator[bytes | memoryview]:
    """The file's content: the aligned arrays, a JSON index of them, and that index's length."""
    index, end = [], 0
    for name, data in parts.items():
        offset = data.ctypes.data - shared.ctypes.data
        if 0 <= offset <= shared.size - data.size:
            index.append((name, True, offset, data.size))
            continue
        index.append((name, False, end, data.size))
        yield data.data
        yield (padding := bytes(-data.size % _ALIGNMENT))
        end += data.size + len(padding)
    yield (text := json.dumps(index).encode())
    yield len(text).to_bytes(_LENGTH_SIZE)
