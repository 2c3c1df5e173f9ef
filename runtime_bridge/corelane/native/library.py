"""Build a shared library, keep it in the user's cache folder, and load it.

A library is freestanding: it has no system headers and links nothing, so a build needs only the
compiler. It may call the C library's functions, which the process that loads it provides.
"""

import ctypes
import json
import platform
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from corelane.cache_folder import NOTHING_SHARED, CacheFolder
from corelane.native.compiler import Compiler, target_flags

FREESTANDING_CXX = (
    *("-x", "c++", "-std=c++2b", "-nostdinc", "-fno-exceptions", "-fno-rtti"),
    *("-fno-threadsafe-statics", "-fno-stack-protector", "-fno-color-diagnostics"),
)
"""The flags for C++ source that needs no support library."""


@dataclass(frozen=True, eq=False)
class Library:
    """The content of a shared library."""

    data: bytes = field(repr=False)

    @contextmanager
    def as_file(self) -> Iterator[Path]:
        """A private copy on disk. Once it is loaded, it is no longer needed."""
        with tempfile.TemporaryDirectory(prefix="corelane-") as folder:
            (path := Path(folder, "library.so")).write_bytes(self.data)
            yield path

    def load(self) -> ctypes.CDLL:
        """Load it into this process. That is only for code that corelane wrote itself."""
        with self.as_file() as path:
            return ctypes.CDLL(str(path))


def build_library(compiler: Compiler, source: str, flags: Sequence[str]) -> Library:
    """Compile and link one source, whose language `flags` must name. Raises `BuildError`."""
    with tempfile.TemporaryDirectory(prefix="corelane-") as folder:
        object_file, library = Path(folder, "library.o"), Path(folder, "library.so")
        compiler.run([*flags, "-c", "-o", str(object_file)], source)
        compiler.link(object_file, library)
        return Library(library.read_bytes())


def cached_library(
    compiler: Compiler, inputs: Sequence[str], build: Callable[[], Library]
) -> Library:
    """The result of `build`, from the cache if possible. `inputs` is all that it depends on."""
    key = json.dumps([compiler.name, sys.platform, platform.machine(), target_flags(), inputs])
    folder = CacheFolder.from_environment()
    if folder and (entry := folder.fetch(key, NOTHING_SHARED)):
        return Library(entry["library"].tobytes())
    library = build()
    if folder:
        folder.store(key, {"library": np.frombuffer(library.data, np.uint8)}, NOTHING_SHARED)
    return library
