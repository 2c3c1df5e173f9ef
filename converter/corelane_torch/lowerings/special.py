"""Special functions that the IR lacks, as series that are accurate to float32."""

import math

import numpy as np
import scipy

from corelane.ir import builder as b
from corelane.ir import dtypes
from corelane.ir.builder import Tensor
from corelane_torch.lowerings.registry import aten, lowers
from corelane_torch.lowerings.series import fit, polynomial

_SHIFT = 6
"""Stirling's series is accurate above this value. Recurrences shift smaller arguments up."""


def _scaled_erfcx(t: dtypes.Array) -> dtypes.Array:
    x = 3 * (1 + t) / (1 - t)
    return np.asarray(scipy.special.erfcx(x) * (1 + 2 * x))


def _erfcx_of_positive(x: Tensor) -> Tensor:
    return polynomial(1 - 6 / (x + 3), fit(_scaled_erfcx, 11)) / (1 + 2 * x)


@lowers(aten.special_erfcx.default, promote="x", widen=True)
def erfcx(x: Tensor) -> Tensor:
    tail = _erfcx_of_positive(abs(x))
    return b.where(x < 0, 2 * b.exp(x * x) - tail, b.where(x == 0, 1, tail))


@lowers(aten.erfc.default, promote="x", widen=True)
def erfc(x: Tensor) -> Tensor:
    # 1 - erf(x) would lose all precision for large x.
    return b.where(x > 0.5, _erfcx_of_positive(abs(x)) * b.exp(-(x * x)), 1 - b.erf(x))


@lowers(aten.erfinv.default, promote="x", widen=True)
def erfinv(x: Tensor) -> Tensor:
    size = abs(x)
    central = _erfcinv_guess(b.log1p(-(size * size)))
    for _ in range(2):
        central -= (b.erf(central) - size) * b.exp(central * central) * (math.sqrt(math.pi) / 2)
    result = b.where(size < 0.5, central, _erfcinv_of_tail(1 - size))
    return b.where(x < 0, -result, b.where(x == 0, x, result))


def _erfcinv_guess(log_of_one_minus_square: Tensor) -> Tensor:
    """Winitzki's approximation, good to 2e-3, written so that nothing cancels near 0."""
    a = 0.147
    middle, ratio = 2 / (math.pi * a) + log_of_one_minus_square / 2, log_of_one_minus_square / -a
    root = b.sqrt(middle * middle + ratio)
    return b.sqrt(b.where(middle > 0, ratio / (root + middle), root - middle))


def _erfcinv_of_tail(tail: Tensor) -> Tensor:
    """Newton's method on `log(erfc(y)) = log(tail)`."""
    y = _erfcinv_guess(b.log(tail * (2 - tail)))
    for _ in range(2):
        scaled = _erfcx_of_positive(y)
        y += (b.log(scaled) - y * y - b.log(tail)) * scaled * (math.sqrt(math.pi) / 2)
    return b.where(tail == 0, np.inf, y)


@lowers(aten.special_ndtri.default, promote="x", widen=True)
def ndtri(x: Tensor) -> Tensor:
    tail = _erfcinv_of_tail(2 * b.minimum(x, 1 - x))
    far = b.where(x < 0.5, -tail, tail)
    return math.sqrt(2) * b.where(abs(x - 0.5) < 0.25, erfinv(2 * x - 1), far)


def _is_pole(x: Tensor) -> Tensor:
    return (x <= 0) & (x == b.rint(x))


def _reflected(x: Tensor) -> tuple[Tensor, Tensor]:
    """A positive argument, and the angle that the reflection formulas need for a negative one."""
    return b.where(x < 0, 1 - x, x), math.pi * (x - b.rint(x))


@lowers(aten.lgamma.default, promote="x", widen=True)
def lgamma(x: Tensor) -> Tensor:
    z, angle = _reflected(x)
    is_small = z < _SHIFT
    # Two products, so that neither overflows in fp16.
    rising = b.log(z * (z + 1) * (z + 2)) + b.log((z + 3) * (z + 4) * (z + 5))
    w = b.where(is_small, z + _SHIFT, z)
    series = polynomial(1 / (w * w), [1 / 12, -1 / 360, 1 / 1260]) / w
    stirling = (w - 0.5) * (b.log(w) - 1) + (math.log(2 * math.pi) - 1) / 2 + series
    positive = b.where(is_small, stirling - rising, stirling)
    result = b.where(x < 0, b.log(math.pi / abs(b.sin(angle))) - positive, positive)
    return b.where(_is_pole(x), np.inf, b.where((x == 1) | (x == 2), 0, result))


@lowers(aten.digamma.default, promote="x", widen=True)
def digamma(x: Tensor) -> Tensor:
    z, angle = _reflected(x)
    w = z + _SHIFT
    series = polynomial(1 / (w * w), [0, 1 / 12, -1 / 120, 1 / 252])
    positive = b.log(w) - 0.5 / w - series - sum((1 / (z + k) for k in range(1, _SHIFT)), 1 / z)
    return b.where(x < 0, b.where(_is_pole(x), np.nan, positive - math.pi / b.tan(angle)), positive)


@lowers(aten.special_zeta.default, aten.special_zeta.self_scalar, promote="s q", widen=True)
@lowers(aten.special_zeta.other_scalar, promote="s q", widen=True)
def zeta(s: Tensor, q: Tensor) -> Tensor:
    """The Hurwitz zeta function: sum terms until `q` is large, then use Euler-Maclaurin."""
    s, q = b.broadcast_arrays(s, q)
    is_valid = (s > 1) & (q > -1e4)

    def add_term(total: Tensor, a: Tensor) -> list[Tensor]:
        return [b.where(a < 9, total + a**-s, total), b.where(a < 9, a + 1, a)]

    start = [b.full_like(q, 0), b.where(is_valid, q, 9)]
    total, a = b.while_loop(lambda _, a: b.any(a < 9), add_term, start)
    tail, factor = a / (s - 1) + 0.5, s / a
    for order, coefficient in enumerate((1 / 12, -1 / 720, 1 / 30240, -1 / 1209600), 1):
        tail += factor * coefficient
        factor *= (s + (2 * order - 1)) * (s + 2 * order) / (a * a)
    b.require(~(q <= -1e4), "its second argument is too far below 0")
    power = a**-s
    # For a huge `s`, the tail overflows where the power that it multiplies has vanished.
    total = b.where((power == 0) & (total > 0), total, total + tail * power)
    is_infinite = (s == 1) | (_is_pole(q) & ~(s < 1))
    return b.where(is_infinite, np.inf, b.where(is_valid, total, np.nan))


@lowers(aten.polygamma.default, promote="x", widen=True)
def polygamma(n: int, x: Tensor) -> Tensor:
    if n == 0:
        return digamma(x)
    return zeta(b.asarray(n + 1, x.dtype), x) * float((-1) ** (n + 1) * math.factorial(n))


_LGAMMA_NEAR_ONE = 0, -np.euler_gamma, math.pi**2 / 12, -0.40068563, math.pi**4 / 360, -0.20738555
"""The Taylor series of `lgamma(1 + a)`. From the third on, term `k` is `zeta(k) * (-a)**k / k`."""


def _gamma_density(a: Tensor, x: Tensor) -> Tensor:
    """`x ** a * exp(-x) / gamma(a)`. For large `a`, the large terms are cancelled by hand."""
    excess = (x - a) / a
    logarithm = b.where(excess > -0.5, b.log1p(excess), b.log(x / a))
    series = polynomial(1 / (a * a), [1 / 12, -1 / 360, 1 / 1260]) / a
    large = b.sqrt(a / (2 * math.pi)) * b.exp(a * (logarithm - excess) - series)
    return b.where(a < _SHIFT, a * b.exp(a * b.log(x) - x - lgamma(a + 1)), large)


def _incomplete_gammas(a: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    """The lower function has a series, and the upper one a continued fraction. They sum to 1."""
    a, x = b.broadcast_arrays(a, x)
    finite = b.where((a > 0) & (a < np.inf), a, 0)
    b.require(finite < 1e7, "its first argument is too large")
    count = (40 + 6 * b.sqrt(b.amax(b.pad(b.flatten(finite), [(0, 1)])))).astype(dtypes.int32)

    def add_term(done: Tensor, series: Tensor, fraction: Tensor, rest: Tensor) -> list[Tensor]:
        k = (count - done).astype(x.dtype)
        fraction = k * ((k - a) / (x - a + (2 * k + 1) - fraction))
        return [1 + x / (a + k) * series, fraction, -x / k * (1 / (a + k) + rest)]

    zeros = b.full_like(x, 0)
    series, fraction, alternating = b.for_each(count, add_term, [zeros + 1, zeros, zeros])
    # In torch, one argument at a limit decides the result, even if the other is NaN.
    is_zero, is_one = (x == 0) | (a == np.inf), (x == np.inf) | ((a == 0) & (x >= 0))
    is_lower = is_zero | ((x < a + 1) & ~is_one)
    part = _gamma_density(a, x) * b.where(is_lower, series / a, 1 / (x - a + 1 - fraction))
    part = b.where(is_zero | is_one, 0, part)
    part = b.where((a < 0) | (x < 0) | (is_zero & is_one), np.nan, part)
    # For a small `a` the lower function is nearly 1, so the upper one has a series of its own.
    exponent = a * b.log(x) - polynomial(a, _LGAMMA_NEAR_ONE)
    small = -b.expm1(exponent) - b.exp(exponent) * a * alternating
    upper = b.where((a > 0) & (a < 0.05) & (x > 0), small, 1 - part)
    return b.where(is_lower, part, 1 - part), b.where(is_lower, upper, part)


lowers(aten.igamma.default, promote="a x", widen=True)(lambda a, x: _incomplete_gammas(a, x)[0])
lowers(aten.igammac.default, promote="a x", widen=True)(lambda a, x: _incomplete_gammas(a, x)[1])
