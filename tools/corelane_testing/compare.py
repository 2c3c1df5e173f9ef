"""Whether two tensors agree, and if not, where and by how much."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from corelane.ir import dtypes
from corelane.ir.dtypes import Array, DType
from corelane.runtime.ndarray import to_numpy

_RELATIVE = {
    dtypes.float64: 1e-9,
    dtypes.complex128: 1e-9,
    dtypes.float32: 1e-4,
    dtypes.complex64: 1e-4,
    dtypes.float16: 4e-3,
    dtypes.bfloat16: 3e-2,
}
_AT_LEAST = {"neural_engine": 1e-2}
"""It rounds to fp16 after every op. 1% is the 40 dB at which Apple accepts a model on it."""


class MismatchError(AssertionError):
    """A unit's outputs or state differ from the expected ones."""


@dataclass(frozen=True)
class Tolerance:
    """Floats agree if `|actual - expected| <= atol + rtol * |expected|`.

    By default `rtol` follows the dtype and the unit, and `atol` is that share of the tensor's
    typical magnitude: a fixed one would accept zeros in place of any tensor of small values.
    """

    atol: float | None = None
    rtol: float | None = None

    def __post_init__(self) -> None:
        for name, value in (("atol", self.atol), ("rtol", self.rtol)):
            if value is not None and not (isinstance(value, int | float) and 0 <= value < math.inf):
                raise ValueError(f"{name} must be a finite number, at least 0; got {value!r}")

    def resolve(self, expected: Array, dtype: DType, unit: str) -> tuple[float, float]:
        default = max(_RELATIVE[dtype], _AT_LEAST.get(unit, 0))
        rtol = default if self.rtol is None else self.rtol
        if self.atol is not None:
            return self.atol, rtol
        coarsest = dtypes.float16 if unit in _AT_LEAST else dtype
        smallest = float(ml_dtypes.finfo(coarsest).smallest_subnormal)
        return max(default * _typical_magnitude(expected), smallest), rtol


def _typical_magnitude(values: Array) -> float:
    """The 90th percentile of the distinct magnitudes, so that a mask's -1e9 counts only once.

    The ones of a saturated softmax count once too, so it is at least 1% of the largest, up to 1.
    """
    magnitudes = np.unique(np.abs(values[np.isfinite(values)]))
    if not magnitudes.size:
        return 0.0
    return float(max(np.quantile(magnitudes, 0.9, method="lower"), min(magnitudes[-1], 1) / 100))


@dataclass(frozen=True)
class Comparison:
    problem: str | None = None
    largest_error: float = 0.0
    largest_value: float = 0.0

    @property
    def relative_error(self) -> float:
        return self.largest_error / self.largest_value if self.largest_value else self.largest_error


def compare(expected: Array, actual: Array, tolerance: Tolerance, unit: str = "") -> Comparison:
    """Shape, then dtype, then values. A 64-bit expectation may be met in 32 bits."""
    if expected.shape != actual.shape:
        return Comparison(f"has shape {list(actual.shape)}, expected {list(expected.shape)}")
    if actual.dtype.name not in (expected.dtype.name, str(dtypes.NARROWED.get(expected.dtype))):
        return Comparison(f"has dtype {actual.dtype}, expected {expected.dtype}")

    is_exact = actual.dtype not in _RELATIVE
    wide = np.complex128 if expected.dtype.kind == "c" else np.float64
    with np.errstate(all="ignore"):
        want, got = expected.astype(wide), actual.astype(wide)
        same = (expected == actual) | (np.isnan(want) & np.isnan(got))
        error = np.nan_to_num(np.where(same, 0, np.abs(got - want)), nan=np.inf, posinf=np.inf)
        bad, limit, rule = ~same, np.zeros(()), "must be exact"
        if not is_exact and bad.any():
            atol, rtol = tolerance.resolve(want, actual.dtype, unit)
            limit, rule = atol + rtol * np.abs(want), f"atol={atol:.3g}, rtol={rtol:.3g}"
            bad &= ~(np.isfinite(error) & (error <= limit))
        excess = np.where(bad, np.nan_to_num(error - limit, nan=np.inf, posinf=np.inf), -np.inf)
    largest = float(error.max(initial=0)), float(np.abs(want[np.isfinite(want)]).max(initial=0))
    if not bad.any():
        return Comparison(None, *largest)
    worst = np.unravel_index(np.argmax(excess), expected.shape)
    return Comparison(
        f"differs in {int(bad.sum())} of {bad.size} elements; worst at {list(map(int, worst))}: "
        f"got {actual[worst]!s}, expected {expected[worst]!s} ({rule})",
        *largest,
    )


def compare_outputs(
    expected: Any, actual: Any, *, atol: float | None = None, rtol: float | None = None
) -> bool:
    """Whether two arrays, or two dicts or sequences of them, agree as op tests require.

    Names, counts, shapes and dtypes must match. Two empty collections do not agree, since nothing
    was compared.
    """
    tolerance = Tolerance(atol, rtol)
    want, got = _leaves(expected), _leaves(actual)
    return (
        bool(want)
        and want.keys() == got.keys()
        and not any(compare(want[key], got[key], tolerance).problem for key in want)
    )


def _leaves(tree: Any, path: tuple[Any, ...] = ()) -> dict[tuple[Any, ...], Array]:
    if not isinstance(tree, Mapping | list | tuple):
        return {path: to_numpy(tree)}
    items = tree.items() if isinstance(tree, Mapping) else enumerate(tree)
    return {k: v for key, item in items for k, v in _leaves(item, (*path, key)).items()}
