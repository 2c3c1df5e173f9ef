"""Sizes, strides and offsets: an `int`, or a polynomial in variables of the generated program."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from corelane.passes.polynomial import Polynomial

_TYPICAL_SIZE = 1000


@dataclass(frozen=True)
class Dynamic:
    """A number that is known only at run time. `str` gives its C++ expression."""

    polynomial: Polynomial

    def __add__(self, other: Size) -> Size:
        return self if other == 0 else from_polynomial(self.polynomial + to_polynomial(other))

    def __mul__(self, other: Size) -> Size:
        return self if other == 1 else from_polynomial(self.polynomial * to_polynomial(other))

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: Size) -> Size:
        return self + other * -1

    def __rsub__(self, other: Size) -> Size:
        return self * -1 + other

    def __str__(self) -> str:
        terms = (
            " * ".join([f"{factor}"] * (factor != 1 or not symbols) + [f"n{n}" for n, _ in symbols])
            for symbols, factor in sorted(self.polynomial.terms)
        )
        return text if (text := " + ".join(terms)).isalnum() else f"({text})"


Size: TypeAlias = int | Dynamic
Sizes: TypeAlias = tuple[Size, ...]


def to_polynomial(size: Size) -> Polynomial:
    return size.polynomial if isinstance(size, Dynamic) else Polynomial.of(size)


def from_polynomial(polynomial: Polynomial) -> Size:
    return Dynamic(polynomial) if (constant := polynomial.constant) is None else constant


def product(sizes: Iterable[Size]) -> Size:
    total: Size = 1
    for size in sizes:
        total = total * size
    return total


def count_text(sizes: Iterable[Size]) -> str:
    """C++ for the product of sizes, which saturates where it would overflow."""
    factors = [size for size in sizes if size != 1]
    total = product(factors)
    is_plain = isinstance(total, int) and total < 2**62
    return str(total) if is_plain else f"count({', '.join(sorted(map(str, factors)))})"


def is_non_negative(size: Size) -> bool:
    """Whether that is certain."""
    return size.polynomial.is_size if isinstance(size, Dynamic) else size >= 0


def estimate(size: Size) -> int:
    """A likely value, for choices that affect only speed."""
    if isinstance(size, int):
        return size
    return sum(k * _TYPICAL_SIZE ** len(symbols) for symbols, k in size.polynomial.terms)


def is_multiple(size: Size, divisor: int) -> bool:
    """Whether that is certain."""
    return math.gcd(*(factor for _, factor in to_polynomial(size).terms)) % divisor == 0


def static(sizes: Iterable[Size]) -> tuple[int, ...] | None:
    """The sizes, if none is dynamic."""
    given = tuple(sizes)
    known = tuple(size for size in given if isinstance(size, int))
    return known if len(known) == len(given) else None


def dense_strides(shape: Sequence[Size], order: Sequence[int] | None = None) -> Sizes:
    """The strides of a tensor without gaps. `order` lists its axes from outermost to innermost."""
    strides: list[Size] = [0] * len(shape)
    step: Size = 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis], step = step, step * shape[axis]
    return tuple(strides)
