"""Compute units: synchronous back ends behind one interface, each imported when first used."""

from collections.abc import Iterable
from importlib import import_module

from corelane.errors import UnitUnavailableError
from corelane.units.base import Unit

KINDS = ("interpreter", "cpu", "gpu", "neural_engine")

_IMPLEMENTED = {"interpreter": "InterpreterUnit", "cpu": "CpuUnit"}


def available_kinds() -> list[str]:
    return list(_IMPLEMENTED)


def select_kinds(choices: Iterable[str]) -> list[str]:
    """The units that these names, comma lists or "all" stand for."""
    names = [name.strip() for choice in choices for name in choice.split(",")]
    kinds = [kind for name in names for kind in (available_kinds() if name == "all" else [name])]
    return list(dict.fromkeys(map(_require_available, kinds)))


def load_unit(kind: str) -> Unit:
    module = import_module(f"corelane.units.{_require_available(kind)}.unit")
    unit: Unit = getattr(module, _IMPLEMENTED[kind])()
    return unit


def _require_available(kind: str) -> str:
    if kind not in _IMPLEMENTED:
        problem = "is not part of this release" if kind in KINDS else "does not exist"
        raise UnitUnavailableError(f"the unit {kind!r} {problem}; use {' or '.join(_IMPLEMENTED)}")
    return kind
