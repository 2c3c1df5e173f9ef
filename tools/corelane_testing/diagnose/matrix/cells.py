"""Read the cells of a matrix.toml."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta

from corelane.assets.toml_files import read_toml
from corelane.compression import PRECISIONS, SCHEMES
from corelane.errors import InputError
from corelane.units import known_kinds, select_kinds
from corelane_testing.compare.rules import FP16_UNIT, HALF_MAX_ERROR, Gate, require_limits
from corelane_testing.recording.fixture_paths import folder_names
from corelane_testing.recording.recording import Recording
from corelane_testing.sources.references import is_pretrained

FULL, UNQUANTIZED = "fp32", "none"
_PRECISIONS, _QUANTIZATIONS = (FULL, *PRECISIONS), (UNQUANTIZED, *SCHEMES)
_Names = Annotated[tuple[str, ...], Meta(min_length=1)]


class _Settings(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """The keys that may be given at the top for all models, or in one model's table."""

    units: _Names = ("cpu",)
    precisions: _Names = (FULL,)
    quantizations: _Names = (UNQUANTIZED,)
    decisions: list[str] = []
    calls: Annotated[int, Meta(ge=1)] | str = 1
    timeout: Annotated[float, Meta(gt=0, lt=1e6)] = 600
    round_activations: bool = False
    max_error: dict[str, float] = {}

    def __post_init__(self) -> None:
        require_limits(**{f"max_error.{key}": limit for key, limit in self.max_error.items()})
        for key, choices in (
            ("precisions", _PRECISIONS),
            ("quantizations", _QUANTIZATIONS),
            ("max_error", (*_PRECISIONS, *_QUANTIZATIONS, *known_kinds())),
        ):
            if unknown := [name for name in getattr(self, key) if name not in choices]:
                raise InputError(f"{key} has {unknown[0]!r}; choose from {', '.join(choices)}")


class _Model(_Settings, kw_only=True):
    source: str


_Table = TypeVar("_Table", bound=_Settings)


@dataclass(frozen=True)
class Cell:
    """One model on one unit, in one precision and quantisation."""

    model: str
    precision: str
    quantization: str
    unit: str
    source: str
    calls: int | str
    decisions: list[str]
    max_error: float | None
    timeout: float
    round_activations: bool
    folder: str
    """A safe folder name for the model."""

    @property
    def variant(self) -> str:
        """The precision and the quantisation, as in "fp16-int8"."""
        if self.quantization == UNQUANTIZED:
            return self.precision
        return f"{self.precision}-{self.quantization}"

    @property
    def name(self) -> str:
        """A unique name that is safe for a file."""
        return f"{self.folder}-{self.variant}-{self.unit.replace(':', '_')}"

    def with_own_rules(self, shared: Recording) -> Recording:
        """Apply this cell's limits to a recording that several cells share."""
        gate = Gate(self.max_error, self.decisions)
        return replace(shared, gate=gate, round_activations=self.round_activations)


def read_cells(path: Path) -> list[Cell]:
    """Read and check the file. Raises `InputError`, which names the file and the mistake."""
    return read_toml(path, lambda table: list(_cells(table, path.absolute().parent)), InputError)


def _cells(table: dict[str, Any], root: Path) -> Iterator[Cell]:
    models = table.pop("models", None)
    if not (isinstance(models, dict) and models):
        raise InputError("it needs a table [models.NAME] for each model")
    shared, folders = _convert(table, _Settings, ""), folder_names(models)
    for name, own in models.items():
        merged = table | own if isinstance(own, dict) else own
        model = _convert(merged, _Model, f"models.{name}: ")
        limits = shared.max_error | model.max_error
        axes = model.precisions, model.quantizations, select_kinds(model.units)
        for precision, quantization, unit in dict.fromkeys(product(*axes)):
            yield Cell(
                model=name,
                precision=precision,
                quantization=quantization,
                unit=unit,
                source=_resolve(root, model.source),
                calls=_resolve(root, model.calls) if isinstance(model.calls, str) else model.calls,
                decisions=model.decisions,
                max_error=_limit(limits, precision, quantization, unit),
                timeout=model.timeout,
                round_activations=model.round_activations,
                folder=folders[name],
            )


def _convert(table: Any, kind: type[_Table], prefix: str) -> _Table:
    try:
        return msgspec.convert(table, kind)
    except msgspec.ValidationError as error:
        keys = f"; the keys are {', '.join(kind.__struct_fields__)}" * (
            "unknown field" in str(error)
        )
        raise InputError(f"{prefix}{error}{keys}") from None


def _limit(
    limits: Mapping[str, float], precision: str, quantization: str, unit: str
) -> float | None:
    """The loosest limit among the cell's three axes, or `None` for the gate's default."""
    is_lossy = {
        precision: precision != FULL,
        quantization: quantization != UNQUANTIZED,
        unit: unit == FP16_UNIT,
    }
    axes = (axis for axis in is_lossy if axis in limits or is_lossy[axis])
    return max((limits.get(axis, HALF_MAX_ERROR) for axis in axes), default=None)


def _resolve(root: Path, reference: str) -> str:
    """Make a source's path absolute, and check that it exists. A hub name stays as it is."""
    if is_pretrained(reference, root):
        return str(root / reference) if (root / reference).exists() else reference
    script = reference.rpartition(":")[0]
    if (
        "\0" in reference
        or not (root / (script if script.endswith(".py") else reference)).is_file()
    ):
        raise InputError(f"there is no file for {reference!r} in {root}")
    return str(root / reference)
