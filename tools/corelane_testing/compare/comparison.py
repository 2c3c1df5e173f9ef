"""Whether two tensors agree and, if not, where and by how much they differ."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from corelane.ir import dtypes
from corelane.ir.dtypes import Array
from corelane.metrics.distance import Metrics, measure, sign_flips
from corelane.runtime.ndarray import to_numpy
from corelane_testing.compare.rules import DEFAULT_RTOL, Gate, Tolerance


class MismatchError(AssertionError):
    """A unit's outputs or state differ from the expected ones."""

    test: Any = None
    """From `explore`: the `OpTest` of the smallest failing example."""


@dataclass(frozen=True)
class Comparison:
    """The result of comparing one tensor with its expected value."""

    problem: str | None = None
    """What is wrong, as words that follow the tensor's name, or `None` if the tensors agree."""

    metrics: Metrics | None = None
    """`None` if the shapes or dtypes differ, or if metrics were not requested."""

    @property
    def relative_error(self) -> float:
        """`metrics.relative_error`, or inf if there are no metrics."""
        return self.metrics.relative_error if self.metrics else math.inf

    @property
    def severity(self) -> tuple[bool, float]:
        """A sort key that orders failures after passes, and then by error."""
        return bool(self.problem), self.relative_error


def compare(
    expected: Array,
    actual: Array,
    rule: Tolerance | Gate,
    unit: str = "",
    *,
    name: str = "",
    similar: Array | None = None,
    with_metrics: bool = True,
) -> Comparison:
    """Compare shapes, then dtypes, then values. Integers and bools must be equal under any rule.

    `unit` is the unit that computed `actual`, and `name` is looked up in a gate's decisions.
    `similar` holds more expected values of the same kind, to estimate the scale of a small tensor.
    `with_metrics=False` saves the time to compute metrics, unless the rule needs them.
    """
    if problem := type_mismatch(expected, actual):
        return Comparison(problem)
    in_half = rule.is_lossy(actual.dtype, unit)
    if isinstance(rule, Tolerance) or not is_inexact(actual):
        tolerance = rule if isinstance(rule, Tolerance) and is_inexact(actual) else None
        metrics = measure(expected, actual, in_half=in_half) if with_metrics else None
        return Comparison(_check_elements(expected, actual, tolerance, unit, similar), metrics)

    metrics, limit = measure(expected, actual, in_half=in_half), rule.limit(actual.dtype, unit)
    if flips := name in rule.decisions and sign_flips(expected, actual):
        problem = f"is a decision, and {flips} of {expected.size} signs flipped"
    elif metrics.relative_error == math.inf:
        problem = "has NaN or inf where the reference has other values"
    elif metrics.relative_error > limit:
        problem = f"has a relative error of {metrics.relative_error:.1e} (limit {limit:g})"
    return Comparison(problem, metrics)


def _check_elements(
    expected: Array, actual: Array, tolerance: Tolerance | None, unit: str, similar: Array | None
) -> str | None:
    """Describe the elements outside the tolerance. Without one, elements must be equal."""
    wide = np.complex128 if expected.dtype.kind == "c" else np.float64
    with np.errstate(all="ignore"):
        want, got = expected.astype(wide), actual.astype(wide)
        same = (expected == actual) | (np.isnan(want) & np.isnan(got))
        error = np.nan_to_num(np.where(same, 0, np.abs(got - want)), nan=np.inf, posinf=np.inf)
        bad, limit, atol = ~same, np.zeros(()), None
        if tolerance and bad.any():
            known = want.ravel() if similar is None else np.append(want, similar.astype(wide))
            atol, rtol = tolerance.resolve(known, actual.dtype, unit)
            atol = atol[: want.size].reshape(want.shape)
            limit = atol + rtol * np.abs(want)
            bad &= ~(np.isfinite(error) & (error <= limit))
        if not bad.any():
            return None
        excess = np.where(bad, np.nan_to_num(error - limit, nan=np.inf, posinf=np.inf), -np.inf)
    worst = np.unravel_index(np.argmax(excess), expected.shape)
    rule = "must be exact" if atol is None else f"atol={atol[worst]:.3g}, rtol={rtol:.3g}"
    return (
        f"differs in {int(bad.sum())} of {bad.size} elements; worst at {list(map(int, worst))}: "
        f"got {actual[worst]!s}, expected {expected[worst]!s} ({rule})"
    )


def type_mismatch(expected: Array, actual: Array) -> str | None:
    """Describe a difference in shape or dtype. A 64-bit dtype may be narrowed to 32 bits."""
    if expected.shape != actual.shape:
        return f"has shape {list(actual.shape)}, expected {list(expected.shape)}"
    if actual.dtype.name not in (expected.dtype.name, str(dtypes.NARROWED.get(expected.dtype))):
        return f"has dtype {actual.dtype}, expected {expected.dtype}"
    return None


def is_inexact(array: Array) -> bool:
    """Whether the array holds floats or complex numbers."""
    return array.dtype in DEFAULT_RTOL


def is_all_nan(array: Array) -> bool:
    """Whether the array has elements and all are NaN, which almost any wrong formula matches."""
    return bool(array.size and is_inexact(array) and np.isnan(array).all())


def compare_outputs(
    expected: Any,
    actual: Any,
    *,
    atol: float | None = None,
    rtol: float | None = None,
    allow_all_nan: bool = False,
) -> bool:
    """Return whether two tensors, or nested dicts and sequences of them, agree as in an op test.

    The tensors may be NumPy, PyTorch or MLX arrays. Keys, lengths, shapes and dtypes must match.
    `atol` and `rtol` replace the default tolerances. The result is `False` if nothing was compared:
    for two empty collections, and for floats that are all NaN unless `allow_all_nan` is set.
    """
    tolerance = Tolerance(atol, rtol)
    want, got = _leaves(expected), _leaves(actual)
    floats = [x for x in want.values() if x.size and is_inexact(x)]
    return (
        bool(want)
        and (allow_all_nan or not floats or not all(map(is_all_nan, floats)))
        and want.keys() == got.keys()
        and not any(compare(want[k], got[k], tolerance, with_metrics=False).problem for k in want)
    )


def _leaves(tree: Any, path: tuple[Any, ...] = ()) -> dict[tuple[Any, ...], Array]:
    if not isinstance(tree, Mapping | list | tuple):
        return {path: to_numpy(tree)}
    items = tree.items() if isinstance(tree, Mapping) else enumerate(tree)
    return {k: v for key, item in items for k, v in _leaves(item, (*path, key)).items()}
