"""Bessel and Airy functions. Polynomials are fitted to what is left of each, once its singular,
growing and oscillating factors are taken out.
"""

import math
from functools import partial

import numpy as np
import scipy

from corelane.ir import builder as b
from corelane.ir.builder import Tensor
from corelane.ir.dtypes import Array
from corelane_torch.lowerings.registry import aten, lowers
from corelane_torch.lowerings.series import fit, polynomial


def _scaled_i0e(t: Array) -> Array:
    x = 3 * (1 + t) / (1 - t)
    return np.asarray(scipy.special.i0e(x) * np.sqrt(1 + x))


def _scaled_i1e(t: Array) -> Array:
    x = 3 * (1 + t) / (1 - t)
    return np.asarray(scipy.special.i1e(x) * (1 + x) ** 1.5 / x)


@lowers(aten.special_i0e.default, promote="x", widen=True)
def i0e(x: Tensor) -> Tensor:
    return polynomial(1 - 6 / (abs(x) + 3), fit(_scaled_i0e, 20)) * b.rsqrt(1 + abs(x))


@lowers(aten.special_i1e.default, promote="x", widen=True)
def i1e(x: Tensor) -> Tensor:
    series = polynomial(1 - 6 / (abs(x) + 3), fit(_scaled_i1e, 20))
    return b.where(b.isinf(x), 0, series * b.rsqrt(1 + abs(x)) * (x / (1 + abs(x))))


@lowers(aten.i0.default, aten.special_modified_bessel_i0.default, promote="x", widen=True)
def i0(x: Tensor) -> Tensor:
    return i0e(x) * b.exp(abs(x))


@lowers(aten.special_i1.default, aten.special_modified_bessel_i1.default, promote="x", widen=True)
def i1(x: Tensor) -> Tensor:
    return i1e(x) * b.exp(abs(x))


@lowers(aten.special_spherical_bessel_j0.default, promote="x", widen=True)
def spherical_bessel_j0(x: Tensor) -> Tensor:
    return b.where(x == 0, 1, b.where(b.isinf(x), 0, b.sin(x) / x))


def _j_near_zero(t: Array, order: int) -> Array:
    x = np.sqrt(8 * (t + 1))
    return np.asarray(scipy.special.jv(order, x) / x**order)


def _y_near_zero(t: Array, order: int) -> Array:
    x = np.sqrt(8 * (t + 1))
    singular = 2 / np.pi * (scipy.special.jv(order, x) * np.log(x) - order / x)
    return np.asarray((scipy.special.yv(order, x) - singular) / x**order)


def _hankel_amplitude(t: Array, order: int, turn: complex) -> Array:
    x = 8 / (t + 1)
    return np.asarray((turn * scipy.special.hankel1e(order, x)).real * np.sqrt(x))


def _wave(x: Tensor, order: int, turn: complex) -> Tensor:
    """From 4 up, the real part of `turn * (J + iY)`."""
    parts = (polynomial(8 / x - 1, fit(_hankel_amplitude, 7, order, turn * z)) for z in (1, 1j))
    return (next(parts) * b.cos(x) + next(parts) * b.sin(x)) * b.rsqrt(x)


def _bessel_j(order: int, x: Tensor) -> Tensor:
    near, far = polynomial(x * x / 8 - 1, fit(_j_near_zero, 8, order)), _wave(abs(x), order, 1)
    if order:
        near, far = near * x, b.where(x < 0, -far, far)
    return b.where(abs(x) < 4, near, far)


def _bessel_y(order: int, x: Tensor) -> Tensor:
    regular, singular = polynomial(x * x / 8 - 1, fit(_y_near_zero, 8, order)), b.log(x)
    singular *= _bessel_j(order, x)
    if order:
        regular, singular = regular * x, b.where(x == 0, 0, singular) - 1 / abs(x)
    return b.where(x < 4, regular + singular * (2 / math.pi), _wave(x, order, -1j))


def _k_near_zero(t: Array, order: int) -> Array:
    x = np.sqrt((t + 1) / 2)
    singular = (2 * order - 1) * scipy.special.iv(order, x) * np.log(x) + order / x
    return np.asarray((scipy.special.kv(order, x) - singular) / x**order)


def _k_amplitude(t: Array, order: int) -> Array:
    x = 2 / (t + 1)
    return np.asarray(scipy.special.kve(order, x) * np.sqrt(x))


def _bessel_k(order: int, is_scaled: bool, x: Tensor) -> Tensor:
    regular = polynomial(2 * x * x - 1, fit(_k_near_zero, 5, order))
    near = regular * x + i1(x) * b.log(x) + 1 / x if order else regular - i0(x) * b.log(x)
    far = polynomial(2 / x - 1, fit(_k_amplitude, 11, order)) * b.rsqrt(x)
    near, far = (near * b.exp(x), far) if is_scaled else (near, far * b.exp(-x))
    return b.where(x == 0, np.inf, b.where(x < 1, near, far))


for _order in (0, 1):
    for _name, _function in {
        "bessel_j": partial(_bessel_j, _order),
        "bessel_y": partial(_bessel_y, _order),
        "modified_bessel_k": partial(_bessel_k, _order, False),
        "scaled_modified_bessel_k": partial(_bessel_k, _order, True),
    }.items():
        _op = getattr(aten, f"special_{_name}{_order}").default
        lowers(_op, promote="x", widen=True)(_function)


def _airy_near_zero(t: Array) -> Array:
    return np.asarray(scipy.special.airy(2 * t)[0])


def _airy_amplitude(t: Array, turn: complex | None) -> Array:
    """Of the decay for positive arguments, or with `turn`, of the wave for negative ones."""
    x = 2 * ((t + 1) / 2) ** (-2 / 3)
    if turn is None:
        return np.asarray(scipy.special.airye(x)[0] * x**0.25)
    ai, _, bi, _ = scipy.special.airy(-x)
    return np.asarray((turn * (ai - 1j * bi) * np.exp(-2j / 3 * x**1.5)).real * x**0.25)


@lowers(aten.special_airy_ai.default, promote="x", widen=True)
def airy_ai(x: Tensor) -> Tensor:
    root = b.sqrt(abs(x))
    phase = abs(x) * root * (2 / 3)
    t = (8 * math.sqrt(2) / 3) / phase - 1
    decay, cos, sin = (polynomial(t, fit(_airy_amplitude, 9, turn)) for turn in (None, 1, 1j))
    far = b.where(x > 0, decay * b.exp(-phase), cos * b.cos(phase) + sin * b.sin(phase))
    near = polynomial(x / 2, fit(_airy_near_zero, 16))
    return b.where(abs(x) < 2, near, b.where(b.isinf(x), np.nan, far * b.rsqrt(root)))
