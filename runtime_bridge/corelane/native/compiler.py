"""Find a clang, and run it with limits on its time and memory."""

import importlib.util
import os
import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path

import numpy as np

from corelane.errors import CorelaneError, UnitUnavailableError

MAX_SECONDS = 120
MAX_MEGABYTES = 4000

_MIN_VERSION = 17
"""Older versions have no arithmetic on bfloat16."""

_WITH_MEMORY_LIMIT = ("/bin/sh", "-c", f'ulimit -d {MAX_MEGABYTES}000 2>/dev/null; exec "$@"', "sh")


class BuildError(CorelaneError):
    """The compiler or the linker failed. The message is its output."""


@dataclass(frozen=True)
class Compiler:
    """A clang driver, and the command that links its objects."""

    name: str
    """With its version, such as "clang 19.1.7"."""

    driver: tuple[str, ...]
    linker: tuple[str, ...]

    def run(self, arguments: Sequence[str], source: str) -> str:
        """Run the driver on `source`, and return its output. Raises `BuildError`."""
        return _run([*self.driver, *target_flags(), *arguments, "-"], source)

    def link(self, object_file: Path, library: Path) -> None:
        """Make a shared library. The process that loads it must have its undefined symbols."""
        flags = ["-undefined", "dynamic_lookup", "-lSystem"] if sys.platform == "darwin" else []
        _run([*self.linker, "-shared", *flags, str(object_file), "-o", str(library)])


def find_compiler() -> Compiler:
    """The compiler that `CORELANE_CXX` names, or else a recent clang on the path, or else zig's.

    Raises `UnitUnavailableError` if there is none.
    """
    if os.name != "posix":
        raise UnitUnavailableError("building native code needs Linux or macOS")
    return _find(os.environ.get("CORELANE_CXX", ""), os.environ.get("PATH"))


@cache
def _find(choice: str, path: str | None) -> Compiler:
    if choice == "zig":
        found = _zig()
    elif choice:
        found = _clang(shutil.which(choice, path=path))
    else:
        found = _clang(shutil.which("clang", path=path)) or _zig()
    if found is None:
        problem = f"CORELANE_CXX is {choice!r}" if choice else "no C++ compiler was found"
        raise UnitUnavailableError(
            f"{problem}: corelane needs clang {_MIN_VERSION} or later, or `pip install ziglang`"
        )
    return found


def _clang(program: str | None) -> Compiler | None:
    if program is None:
        return None
    try:
        found = re.search(r"(Apple )?clang version ((\d+)\S*)", _run([program, "--version"]))
    except BuildError:
        return None
    if not found or int(found[3]) < _MIN_VERSION:
        return None
    return Compiler(f"{found[1] or ''}clang {found[2]}", (program,), (program, "-nostdlib"))


def _zig() -> Compiler | None:
    spec = importlib.util.find_spec("ziglang")
    if not (spec and spec.origin):
        return None
    zig = str(Path(spec.origin).with_name("zig"))
    # `zig cc` first builds its own support libraries, which takes many seconds.
    linker = (zig, "cc", "-nostdlib") if sys.platform == "darwin" else (zig, "ld.lld")
    return Compiler(f"zig {version('ziglang')}", (zig, "clang"), linker)


@cache
def target_flags() -> tuple[str, ...]:
    """The flags that choose the instruction set. Unlike `-march=native`, they suit a cache key."""
    return ("-fPIC", "-march=x86-64-v3") if "X86_V3" in processor_features() else ("-fPIC",)


@cache
def processor_features() -> frozenset[str]:
    """The processor's vector extensions, by the names that NumPy 2.4 gives them."""
    extensions = np.show_config(mode="dicts").get("SIMD Extensions", {})
    has = frozenset([*extensions.get("baseline", ()), *extensions.get("found", ())])
    levels = {"X86_V3": {"AVX2", "FMA3", "F16C"}, "X86_V4": {"AVX512_SKX"}}
    return has | {level for level, older_names in levels.items() if has >= older_names}


def _run(command: Sequence[str], source: str = "") -> str:
    pipe = subprocess.PIPE
    with subprocess.Popen(
        [*_WITH_MEMORY_LIMIT, *command],
        stdin=pipe,
        stdout=pipe,
        stderr=pipe,
        encoding="utf-8",
        errors="replace",
        start_new_session=True,  # The driver may start further processes.
    ) as process:
        try:
            output, messages = process.communicate(source, MAX_SECONDS)
        except BaseException as error:
            os.killpg(process.pid, signal.SIGKILL)
            if isinstance(error, subprocess.TimeoutExpired):
                raise BuildError(f"the compiler ran for more than {MAX_SECONDS} s") from None
            raise
    if process.returncode:
        raise BuildError(messages.strip() or f"the compiler exited with {process.returncode}")
    return output
