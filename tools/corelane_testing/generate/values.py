"""Tensors of the values that break lowerings and kernels: zeros, ties, huge, tiny, NaN and inf."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np

from corelane.errors import InputError
from corelane.ir import dtypes
from corelane.ir.dtypes import Array, DType


@dataclass(frozen=True, kw_only=True)
class Domain:
    """The values that `explore` may give one input. By default, any value of its dtype."""

    min: float | None = None
    """The smallest value. With `min` or `max`, there is no NaN."""

    max: float | None = None
    """The largest value."""

    finite: bool = False
    """Leave out NaN and the infinities."""

    fixed: bool = False
    """Keep the example's values, truncated or extended at other sizes."""

    then: Callable[[Any], Any] | None = None
    """A function that turns a generated tensor into a valid one, for example by sorting it."""

    def __post_init__(self) -> None:
        for bound in (self.min, self.max):
            if bound is not None and (not isinstance(bound, int | float) or math.isnan(bound)):
                raise InputError(f"min and max must be numbers, got {bound!r}")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise InputError(f"min is {self.min}, which is more than max, {self.max}")

    def clip(self, x: Array) -> Array:
        """`x` with each value that is outside the domain replaced by the nearest one inside."""
        is_everything = self.min is None and self.max is None and not self.finite
        if is_everything or x.dtype not in dtypes.REAL:
            return x
        low, high = self.bounds(x.dtype)
        if x.dtype in dtypes.FLOAT:
            x = np.where(np.isnan(x), np.zeros_like(x), x)
        return np.asarray(np.clip(x, low, high), x.dtype)

    def bounds(self, dtype: DType) -> tuple[Any, Any]:
        """The smallest and the largest value of a real dtype that are in the domain."""
        low, high = dtypes.lowest(dtype), dtypes.highest(dtype)
        if self.finite and dtype in dtypes.FLOAT:
            low, high = -_huge(dtype), _huge(dtype)
        low = low if self.min is None else max(self.min, low)
        high = high if self.max is None else min(self.max, high)
        if dtype in dtypes.INTEGER:
            low, high = math.ceil(low), math.floor(high)
        else:
            low, high = _round_up(low, dtype), -_round_up(-high, dtype)
        if low > high:
            raise InputError(f"{dtype} has no value from {self.min} to {self.max}")
        return low, high


def _round_up(number: float, dtype: DType) -> float:
    nearest = cast(np.array(number, np.float64), dtype)
    return float(np.nextafter(nearest, dtype.type(np.inf)) if float(nearest) < number else nearest)


@dataclass(frozen=True)
class Fill:
    """A way to fill a tensor: one of the `PATTERNS`, and the number that it is built around."""

    pattern: str
    number: float = 0

    def __str__(self) -> str:
        return self.pattern.format(self.number)

    def __call__(self, like: Array, random: np.random.Generator) -> Array:
        """A new array with the shape and dtype of `like`."""
        if like.dtype.kind == "c":
            parts = [self(part, random) for part in (like.real, like.imag)]
            return np.stack(parts, -1).view(like.dtype)[..., 0]
        if not like.size:
            return like.copy()
        with np.errstate(over="ignore"):
            return cast(np.asarray(PATTERNS[self.pattern](like, self.number, random)), like.dtype)


def cast(x: Array, dtype: DType) -> Array:
    """Convert to `dtype`. Floats round and saturate to integers, and are true if positive."""
    if x.dtype.kind == "f" and dtype == dtypes.bool_:
        return np.asarray(x > 0)
    if x.dtype.kind == "f" and dtype in dtypes.INTEGER:
        x = np.abs(x) if dtype in dtypes.UNSIGNED else x
        x = np.clip(np.rint(x), max(dtypes.lowest(dtype), -(2**62)), min(_huge(dtype), 2**62))
    with np.errstate(over="ignore"):
        return np.array(x, order="C").astype(dtype)


def _noise(like: Array, random: np.random.Generator) -> Array:
    """Normal values with few digits, which read well in a test. Integers spread a little wider."""
    noise = random.standard_normal(like.shape)
    return np.asarray(3 * noise if like.dtype in dtypes.INTEGER else np.round(noise, 3))


def _similar(like: Array, _: float, random: np.random.Generator) -> Array:
    if like.dtype not in dtypes.FLOAT:
        return random.integers(like.min(), like.max(), like.shape, like.dtype, endpoint=True)
    finite = np.nan_to_num(like.astype(np.float64), posinf=0, neginf=0)
    return np.asarray(random.uniform(finite.min(), finite.max(), like.shape))


def _planted(rank: int) -> Callable[[Array, float, np.random.Generator], Array]:
    """Write the number over one element, or over one row if `rank` is 1."""

    def plant(like: Array, number: float, random: np.random.Generator) -> Array:
        result = like.copy()
        result[tuple(random.integers(n) for n in like.shape[: like.ndim - rank])] = number
        return result

    return plant


def _mixed(like: Array, _: float, random: np.random.Generator) -> Array:
    return random.choice(np.array(special_values(like.dtype), like.dtype), like.shape)


PATTERNS: dict[str, Callable[[Array, float, np.random.Generator], Any]] = {
    "the example": lambda like, number, random: like,
    "in the example's range": _similar,
    "noise times {}": lambda like, number, random: _noise(like, random) * number,
    "one-sided noise times {}": lambda like, number, random: np.abs(_noise(like, random)) * number,
    "noise around {}": lambda like, number, random: _noise(like, random) + number,
    "multiples of {}": lambda like, number, random: np.rint(_noise(like, random) / number) * number,
    "all {}": lambda like, number, random: np.full(like.shape, number, like.dtype),
    "one {}": _planted(0),
    "a row of {}": _planted(1),
    "special values": _mixed,
}
EXAMPLE, SIMILAR = Fill("the example"), Fill("in the example's range")
NOISE = Fill("noise times {}", 1)


def _huge(dtype: DType) -> float:
    """For floats, a number whose square overflows, but of which a few can be added."""
    if dtype in dtypes.FLOAT:
        return 1e4 if dtype == dtypes.float16 else 1e30
    return dtypes.highest(dtype)


def _tiny(dtype: DType) -> float:
    """A number whose square underflows, but which is not subnormal: hardware may flush those."""
    return max(1e-30, 2 * float(ml_dtypes.finfo(dtype).smallest_normal))


@cache
def special_values(dtype: DType) -> tuple[float, ...]:
    """The values of a real or bool dtype at which formulas tend to go wrong, simplest first."""
    if dtype == dtypes.bool_:
        return False, True
    if dtype in dtypes.FLOAT:
        sizes = 1.0, 0.5, 2.5, 20.0, 100.0, _tiny(dtype), _huge(dtype), math.inf
        return 0.0, *(sign * size for size in sizes for sign in (1, -1)), math.nan
    low, high = dtypes.lowest(dtype), dtypes.highest(dtype)
    # float32 cannot hold 2**24 + 1, which shows an integer op that goes through floats.
    numbers = 0, 1, -1, 2, -3, 2**24 + 1, high, low, high - 1, low + 1
    return tuple(dict.fromkeys(n for n in numbers if low <= n <= high))


@cache
def mild_fills(dtype: DType) -> tuple[Fill, ...]:
    """Ordinary values, signs and ties, which leave room for a fault to show after several steps."""
    signs = (Fill("one-sided noise times {}", sign) for sign in (1, -1))
    ties = (Fill("multiples of {}", step) for step in (0.5, 2))
    return SIMILAR, NOISE, *signs, *ties, Fill("all {}", 1)


@cache
def all_fills(dtype: DType) -> tuple[Fill, ...]:
    """Every way to fill a tensor of this dtype, mildest first."""
    real = np.empty(0, dtype).real.dtype
    fills = [*mild_fills(real), Fill("special values")]
    if real != dtypes.bool_:
        scales = [10, 100, _huge(real) / 8]
        scales += [1e-3, 1e-6, _tiny(real) * 1e3] if real in dtypes.FLOAT else []
        smallest = _tiny(real) if real in dtypes.FLOAT else 0
        fills += [Fill("noise times {}", scale) for scale in scales if scale >= smallest]
        fills += [Fill("noise around {}", offset) for offset in (1000, -1000)]
    specials = special_values(real)
    fills += [Fill(pattern, number) for number in specials for pattern in ("one {}", "all {}")]
    fills += [Fill("a row of {}", n) for n in specials if n == 0 or not math.isfinite(n)]
    return tuple(dict.fromkeys(fills))
