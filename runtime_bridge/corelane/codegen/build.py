"""Build generated source for this processor, and load it."""

import ctypes
import weakref
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path

from corelane.errors import UnitUnavailableError
from corelane.native.compiler import BuildError, Compiler, find_compiler, processor_features
from corelane.native.library import FREESTANDING_CXX, Library, build_library, cached_library

HEADERS = Path(__file__).with_name("cpp")
FLAGS = (
    *(*FREESTANDING_CXX, "-O2", "-w", "-fvisibility=hidden"),
    *("-fwrapv", "-fno-math-errno", "-fno-finite-loops", "-fno-plt"),
    # The headers say where a product and a sum are one instruction. Elsewhere each op rounds.
    "-ffp-contract=off",
)


@dataclass(frozen=True)
class InstructionSet:
    name: str
    needs: frozenset[str]
    """NumPy's names of the processor's features."""

    flags: tuple[str, ...]


_AVX512 = "-march=x86-64-v4", "-mprefer-vector-width=512"
_ARM = ("-mno-outline-atomics",)  # Those are calls into a support library.
INSTRUCTION_SETS = (
    InstructionSet("AVX-512 with VNNI", frozenset({"AVX512_ICL"}), (*_AVX512, "-mavx512vnni")),
    InstructionSet("AVX-512", frozenset({"X86_V4"}), _AVX512),
    InstructionSet("AVX2", frozenset({"X86_V3"}), ("-march=x86-64-v3",)),
    InstructionSet(
        "NEON with dot products", frozenset({"ASIMDDP"}), (*_ARM, "-march=armv8.2-a+dotprod")
    ),
    InstructionSet("NEON", frozenset({"ASIMD"}), _ARM),
)
"""The best comes first."""


def instruction_set() -> InstructionSet:
    """The best that this processor has. Raises `UnitUnavailableError` if it has none of them."""
    for choice in INSTRUCTION_SETS:
        if choice.needs <= processor_features():
            return choice
    raise UnitUnavailableError("the native engine needs a processor with AVX2 or NEON")


def describe() -> str:
    """The instruction set and the compiler. Raises `UnitUnavailableError` if either is missing."""
    return f"{instruction_set().name}, built by {find_compiler().name}"


def load(source: str) -> ctypes.CDLL:
    """The library, from a cache if possible. Raises `UnitUnavailableError` if it cannot be made."""
    try:
        return _load(source, find_compiler(), (*FLAGS, *instruction_set().flags))
    except (BuildError, OSError) as error:
        raise UnitUnavailableError(
            f"the native engine's library could not be built: {error}"
        ) from error


@lru_cache(16)
def _load(source: str, compiler: Compiler, flags: tuple[str, ...]) -> ctypes.CDLL:
    def build() -> Library:
        return build_library(compiler, source, [*flags, "-I", str(HEADERS)])

    library = cached_library(compiler, [*flags, *_header_texts(), source], build).load()
    unload = weakref.finalize(library, ctypes.CDLL(None).dlclose, ctypes.c_void_p(library._handle))
    unload.atexit = False
    return library


@cache
def _header_texts() -> list[str]:
    return [path.read_text("utf-8") for path in sorted(HEADERS.iterdir())]
