"""Polynomial approximations of special functions, accurate to float32."""

from collections.abc import Callable, Sequence
from functools import cache

from numpy.polynomial import Chebyshev, Polynomial

from corelane.errors import ConversionError
from corelane.ir import dtypes
from corelane.ir.builder import Tensor


def polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    """Coefficients from the constant term up."""
    if x.dtype == dtypes.float64:
        raise ConversionError("its series is only accurate to float32")
    total = x * coefficients[-1]
    for coefficient in coefficients[-2:0:-1]:
        total = (total + coefficient) * x
    return total + coefficients[0]


@cache
def fit(function: Callable[..., dtypes.Array], degree: int, *args: object) -> list[float]:
    """The polynomial that interpolates a smooth `function(t, *args)` for `t` from -1 to 1."""
    interpolant = Chebyshev.interpolate(function, degree, args=args)
    return list(map(float, interpolant.convert(kind=Polynomial).coef))
