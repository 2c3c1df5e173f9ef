"""Decide whether a difference between two results is only rounding error, however amplified.

Cancellation, a steep function or a jump can turn a last-bit difference into a large one. So a
mismatch is measured against trials: runs in which every intermediate result has a little noise.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

import ml_dtypes
import numpy as np

from corelane.ir import dtypes
from corelane.ir.dtypes import Array, DType
from corelane_testing.compare.comparison import compare, is_inexact, type_mismatch
from corelane_testing.compare.rules import FP16_UNIT, Tolerance
from corelane_testing.recording.recording import RecordedCall

Tensors: TypeAlias = Mapping[tuple[str, str], Array]
"""The results of one call, by their kind and name, as in `("output", "y")`."""

MARGIN = 8
"""How many times the error that a trial shows is still put down to rounding."""


@dataclass(frozen=True)
class SetAside:
    """The verdict on an example that can show neither a pass nor a fault."""

    reason: str


@dataclass(frozen=True)
class Wrong:
    """The verdict on an example that shows a fault."""

    problem: str
    kind: str = "mismatch"
    """Shrinking keeps to one kind, so that it does not drift to another fault."""

    call: int = 1


Verdict: TypeAlias = SetAside | Wrong | None
"""`None` is a pass."""


def results_of(call: RecordedCall) -> Tensors:
    """The outputs and the final states of a call."""
    groups = ("output", call.outputs), ("state", call.final_state)
    return {(kind, name): x for kind, group in groups for name, x in group.items()}


def coarsest(given: Iterable[DType], unit: str) -> DType:
    """The least precise of the float dtypes that a unit computes in, given a program's dtypes."""
    floats = [dtypes.float32 if x in dtypes.COMPLEX else x for x in given]
    floats += [dtypes.float16 if unit == FP16_UNIT else dtypes.float64]
    return max((x for x in floats if x in dtypes.FLOAT), key=epsilon)


def epsilon(dtype: DType) -> float:
    """The distance from 1 to the next float."""
    return float(ml_dtypes.finfo(dtype).eps)


def distance(a: Array, b: Array) -> Array:
    """`|a - b|`. It is 0 where both are NaN or the same infinity, and inf where only one is."""
    wide = np.result_type(*(np.complex128 if x.dtype.kind == "c" else np.float64 for x in (a, b)))
    if a.shape != b.shape:
        return np.array(np.inf)
    with np.errstate(all="ignore"):
        x, y = a.astype(wide), b.astype(wide)
        same = (x == y) | (np.isnan(x) & np.isnan(y))
        gap = np.nan_to_num(np.where(same, 0, np.abs(x - y)), nan=np.inf, posinf=np.inf)
    # float64 does not tell large integers apart.
    return gap if is_inexact(a) or is_inexact(b) else np.maximum(gap, a != b)


def error_of(rough: Array, best: Array) -> Array:
    """The error in each element of `rough`, or inf where it has no correct digit."""
    error = distance(rough, best)
    if error.shape != best.shape:
        return error
    magnitude = distance(best, np.zeros_like(best))
    return np.where((error > 0) & ~(error < magnitude / 2), np.inf, error)


def first_problem(
    expected: Tensors,
    actual: Tensors,
    tolerance: Tolerance,
    unit: str,
    excused: Tensors | None = None,
) -> str | None:
    """Describe the first tensor that differs in elements other than the `excused` ones."""
    if expected.keys() != actual.keys():
        given, wanted = ([name for _, name in side] for side in (actual, expected))
        return f"the results are {given}, expected {wanted}"
    for (kind, name), want in expected.items():
        got = actual[kind, name]
        if excused and not type_mismatch(want, got):
            with np.errstate(all="ignore"):
                want = np.where(excused[kind, name], got.astype(want.dtype), want)  # noqa: PLW2901
        if problem := compare(want, got, tolerance, unit, with_metrics=False).problem:
            return f"{kind} {name!r} {problem}"
    return None


def beyond_rounding(
    expected: Tensors,
    actual: Tensors,
    best: Tensors,
    errors: Iterable[Tensors],
    tolerance: Tolerance,
    unit: str,
) -> str | None:
    """Describe a mismatch that no estimate in `errors` explains, or return `None`.

    An element is explained if its distance from the `best` known value is within `MARGIN` times
    an estimate. Estimates are requested only while some mismatch is unexplained.
    """
    problem = first_problem(expected, actual, tolerance, unit)
    if expected.keys() != actual.keys():
        return problem
    gaps = {key: distance(best[key], x) for key, x in actual.items()}
    excused = {key: np.zeros(x.shape, bool) for key, x in actual.items()}
    for error in errors:
        for key, x in actual.items():
            if np.shape(error[key]) != expected[key].shape:
                return None  # Rounding decides the size of this result, as it may for `nonzero`.
            if x.shape == expected[key].shape:
                excused[key] = excused[key] | (gaps[key] / MARGIN <= error[key])
        if not (problem := first_problem(expected, actual, tolerance, unit, excused)):
            return None
    return problem
