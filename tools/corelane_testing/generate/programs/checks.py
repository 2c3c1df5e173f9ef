"""What a program can be checked on: a unit, some passes, a file format, or a user's command."""

import re
import shlex
import tempfile
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from corelane import AIModelAsset, AIProgram
from corelane.assets.npz import write_npz
from corelane.errors import (
    AssetError,
    CorelaneError,
    ExecutionError,
    InputError,
    UnitUnavailableError,
)
from corelane.ir.module import Module
from corelane.ir.text import print_module
from corelane.passes import PIPELINE, run_passes
from corelane.units import load_unit
from corelane_testing.compare.rules import Tolerance
from corelane_testing.diagnose.child_processes import describe_exit, run_child
from corelane_testing.generate.programs.case import Case
from corelane_testing.generate.programs.noisy_run import can_fail_by_rounding, rounding_errors
from corelane_testing.generate.rounding import (
    SetAside,
    Verdict,
    Wrong,
    beyond_rounding,
    first_problem,
    results_of,
)
from corelane_testing.recording.recording import RecordedCall
from corelane_testing.recording.replay import default_reference

FORMATS = "text", "portable", "apple"
REFUSED, UNCHANGED = "refused", "unchanged"
"""How the reasons for two kinds of `SetAside` start."""

_INTERPRETER = "interpreter"
_ROUNDING = SetAside("rounding explains the difference")


class Check(Protocol):
    """Something that a program can show to be wrong. `str` names it."""

    def verdict(self, case: Case) -> Verdict:
        """Run the case."""

    def save(self, case: Case, path: Path) -> None:
        """Write the folder `path` with all that is needed to show the fault again."""


@dataclass(frozen=True)
class UnitCheck:
    """A unit must give the interpreter's results, up to rounding, or refuse to compile."""

    unit: str

    def __post_init__(self) -> None:
        load_unit(self.unit)  # A unit that is not available is an error, and not a refusal.

    def __str__(self) -> str:
        return f"unit {self.unit}"

    def verdict(self, case: Case) -> Verdict:
        """Run the case on the unit and on the reference."""
        reference = default_reference(self.unit)
        return _compare(case, lambda: case.run(self.unit), reference=reference, unit=self.unit)

    def save(self, case: Case, path: Path) -> None:
        """Write a fixture that fails on the unit."""
        case.save(path, default_reference(self.unit))


@dataclass(frozen=True)
class PassCheck:
    """Passes must leave valid IR that gives the same results, up to rounding."""

    passes: Sequence[str]

    def __post_init__(self) -> None:
        run_passes(Module(), self.passes)  # Raises for an unknown name.

    def __str__(self) -> str:
        return "default passes" if self.passes == PIPELINE else f"pass {','.join(self.passes)}"

    def verdict(self, case: Case) -> Verdict:
        """Run the case before and after the passes."""
        try:
            run_passes(module := case.module.clone(), self.passes, verify_each=True)
        except Exception as error:
            return _raised(error)
        if print_module(module) == print_module(case.module):
            return SetAside(UNCHANGED)
        return _compare(case, lambda: replace(case, module=module).run(_INTERPRETER))

    def save(self, case: Case, path: Path) -> None:
        """Write a fixture of the program before the passes."""
        case.save(path)


@dataclass(frozen=True)
class FormatCheck:
    """A program that is saved and loaded must give exactly the same results.

    Apple's writer folds constants with its own kernels, so its results may differ by rounding.
    """

    format: str

    def __post_init__(self) -> None:
        _require_format(self.format, FORMATS)

    def __str__(self) -> str:
        return f"format {self.format}"

    def verdict(self, case: Case) -> Verdict:
        """Run the case before and after a save."""

        def run() -> RecordedCall:
            with tempfile.TemporaryDirectory(prefix="corelane-") as folder:
                module = saved_and_loaded(case.module, self.format, Path(folder))
                return replace(case, module=module).run(_INTERPRETER)

        return _compare(case, run, exact=self.format != "apple")

    def save(self, case: Case, path: Path) -> None:
        """Write a fixture of the program before the save."""
        case.save(path)


def saved_and_loaded(module: Module, format: str, folder: Path) -> Module:
    """The module after a trip through one of the `FORMATS`. A refused save is unavailable."""
    program = AIProgram(module)
    if format == "text":
        return replace(AIProgram.parse(str(program)).module, resources=module.resources)
    try:
        with warnings.catch_warnings(action="ignore"):
            path = program.save_asset(folder / "model.aimodel", format).path
    except AssetError as error:
        raise UnitUnavailableError(str(error)) from None
    return AIModelAsset.load(path).module


def _compare(
    case: Case,
    run: Callable[[], RecordedCall],
    *,
    reference: str = _INTERPRETER,
    unit: str = _INTERPRETER,
    exact: bool = False,
) -> Verdict:
    try:
        expected = results_of(case.run(reference))
    except CorelaneError as error:
        return SetAside(f"{reference} fails too: {error}")
    try:
        actual = results_of(run())
    except UnitUnavailableError as error:
        return SetAside(f"{REFUSED}: {error}")
    except Exception as error:  # A new unit may fail in any way.
        is_empty = any(x.size == 0 for x in case.call.inputs.values())
        if isinstance(error, ExecutionError) and is_empty and unit != _INTERPRETER:
            return SetAside(f"{REFUSED}: {error}")  # As in op tests, a unit may refuse these.
        if isinstance(error, ExecutionError) and not exact and can_fail_by_rounding(case, unit):
            return _ROUNDING
        return _raised(error)
    tolerance = Tolerance(0, 0) if exact else Tolerance()
    if not (problem := first_problem(expected, actual, tolerance, unit)):
        return None
    if not exact:
        errors = rounding_errors(case, expected, unit)
        problem = beyond_rounding(expected, actual, expected, errors, tolerance, unit)
    return Wrong(problem) if problem else _ROUNDING


def _require_format(format: str, known: Sequence[str]) -> None:
    if format not in known:
        raise InputError(f"the format must be one of {', '.join(known)}, not {format!r}")


def _raised(error: Exception) -> Wrong:
    return Wrong(f"{type(error).__name__}: {error}", type(error).__name__)


@dataclass(frozen=True)
class CommandCheck:
    """A command must exit with 0. It is run without a shell, on the files that `save` writes."""

    command: str
    """`{asset}`, `{inputs}` and `{state}` stand for the files. With none, the asset is added."""

    format: str = "portable"
    match: str | None = None
    """A failure counts only if the command's output matches this regular expression."""

    timeout: float = 60

    def __post_init__(self) -> None:
        _require_format(self.format, FORMATS[1:])
        try:
            words, _ = shlex.split(self.command), re.compile(self.match or "")
        except (ValueError, re.error) as error:
            raise InputError(f"cannot read the command or its pattern: {error}") from None
        if not words:
            raise InputError("the command is empty")

    def __str__(self) -> str:
        return f"command {self.command}"

    def verdict(self, case: Case) -> Verdict:
        """Save the case, and run the command on it."""
        with tempfile.TemporaryDirectory(prefix="corelane-") as name:
            folder, log = Path(name, "case"), Path(name, "log")
            try:
                self.save(case, folder)
            except AssetError as error:
                return SetAside(str(error))
            try:
                status = run_child(self._words(folder), log, timeout=self.timeout)
            except TimeoutError:
                return Wrong(f"the command did not end in {self.timeout:g} s", "timeout")
            if not status:
                return None
            if not re.search(self.match or "", log.read_text("utf-8", errors="replace")):
                return SetAside(f"the command fails, but does not print {self.match!r}")
            return Wrong(f"the command {describe_exit(status, log)}", f"status {status}")

    def save(self, case: Case, path: Path) -> None:
        """Write the asset, and npz files of the inputs and the states, into the folder `path`."""
        with warnings.catch_warnings(action="ignore"):
            AIProgram(case.module).save_asset(path / _FILES["asset"], self.format)
        write_npz(case.call.inputs, path / _FILES["inputs"])
        write_npz(case.call.given_state, path / _FILES["state"])

    def _words(self, folder: Path) -> list[str]:
        words = shlex.split(self.command)
        words += [] if any(map(_PLACEHOLDER.search, words)) else ["{asset}"]
        return [_PLACEHOLDER.sub(lambda name: str(folder / _FILES[name[1]]), x) for x in words]


_FILES = {"asset": "model.aimodel", "inputs": "inputs.npz", "state": "state.npz"}
_PLACEHOLDER = re.compile(r"\{(asset|inputs|state)\}")
