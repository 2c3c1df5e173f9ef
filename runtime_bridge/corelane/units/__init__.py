"""Compute units: synchronous back ends behind one interface, each imported when first used.

Another package adds one by naming a `Unit` class in the entry-point group `corelane.units`.
"""

import sys
from collections.abc import Iterable
from functools import cache
from importlib.metadata import EntryPoint, entry_points

from corelane.compiler.buffer import Buffer, DeviceArray
from corelane.compiler.interface import (
    CachingUnit,
    Call,
    Closable,
    Executable,
    Fallback,
    Placement,
    Settings,
    Span,
    Tracer,
    Unit,
)
from corelane.errors import UnitUnavailableError
from corelane.ir.module import Module

__all__ = [
    "Buffer",
    "CachingUnit",
    "Call",
    "Closable",
    "DeviceArray",
    "Executable",
    "Fallback",
    "Module",
    "Placement",
    "Settings",
    "Span",
    "Tracer",
    "Unit",
    "load_unit",
]

_GROUP = "corelane.units"
_BUILT_IN = {
    "interpreter": "InterpreterUnit",
    "cpu": "CpuUnit",
    "gpu": "GpuUnit",
    "neural_engine": "NeuralEngineUnit",
}
_CPU_ENGINES = {"cpu:native": "NativeCpuUnit", "cpu:onnx": "OnnxCpuUnit"}
"""`cpu` with its choice of engine made. "all" leaves these out."""

_APPLE = {"apple": "AppleUnit", "apple:cpu": "AppleCpuUnit", "apple:gpu": "AppleGpuUnit"}
"""Apple's own runtime. These must be named, since "all" leaves them out."""


@cache
def _third_party() -> dict[str, EntryPoint]:
    return {entry.name: entry for entry in entry_points(group=_GROUP)}


def all_kinds() -> list[str]:
    """The units that "all" stands for: corelane's own, and those that packages have added."""
    return list(dict.fromkeys([*_BUILT_IN, *sorted(_third_party())]))


def known_kinds() -> list[str]:
    """Every name that `load_unit` takes."""
    return list(dict.fromkeys([*all_kinds(), *_CPU_ENGINES, *_APPLE]))


def select_kinds(choices: Iterable[str]) -> list[str]:
    """The units that these names, comma lists or "all" stand for."""
    names = [name.strip() for choice in choices for name in choice.split(",")]
    kinds = [kind for name in names for kind in (all_kinds() if name == "all" else [name])]
    return [_entry_point(kind).name for kind in dict.fromkeys(kinds)]


def load_unit(kind: str) -> Unit:
    """A new unit of this name. Raises `UnitUnavailableError` if it is unknown or cannot load."""
    try:
        unit: Unit = _entry_point(kind).load()()
    except ImportError as error:
        raise UnitUnavailableError(f"the unit {kind!r} cannot be loaded here: {error}") from error
    return unit


def describe_unit(kind: str) -> str:
    """The unit's device on this machine, or the reason why it is unavailable."""
    try:
        return load_unit(kind).device
    except UnitUnavailableError as error:
        return str(error)


def _has_neural_engine() -> bool:
    if sys.platform != "darwin":
        return False
    from corelane.units.apple.unit import has_hardware

    return has_hardware()


def _entry_point(kind: str) -> EntryPoint:
    if kind == "neural_engine" and _has_neural_engine():
        return EntryPoint(kind, "corelane.units.apple.unit:AppleNeuralEngineUnit", _GROUP)
    if kind in _APPLE:
        return EntryPoint(kind, f"corelane.units.apple.unit:{_APPLE[kind]}", _GROUP)
    if kind in _CPU_ENGINES:
        return EntryPoint(kind, f"corelane.units.cpu.unit:{_CPU_ENGINES[kind]}", _GROUP)
    if kind in _BUILT_IN:
        return EntryPoint(kind, f"corelane.units.{kind}.unit:{_BUILT_IN[kind]}", _GROUP)
    if kind not in _third_party():
        raise UnitUnavailableError(
            f"the unit {kind!r} does not exist; use {', '.join(known_kinds())}"
        )
    return _third_party()[kind]
