"""The classical orthogonal polynomials, by their three-term recurrences."""

from collections.abc import Callable

from corelane.ir import builder as b
from corelane.ir import dtypes
from corelane.ir.builder import Tensor
from corelane_torch.lowerings.registry import aten, lowers

_MAX_DEGREE = 10_000

_First = Callable[[Tensor], Tensor]
"""The polynomial of degree 1. That of degree 0 is always 1."""

_Next = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]
"""From `x`, `k` and the polynomials of degrees `k - 1` and `k`, that of degree `k + 1`."""


def _register(name: str, first: _First, following: _Next, *, is_shifted: bool = False) -> None:
    packet = getattr(aten, f"special_{name}")

    @lowers(packet.default, packet.x_scalar, packet.n_scalar, promote="x n", widen=True)
    def evaluate(x: Tensor, n: Tensor) -> Tensor:
        b.require(~(n > _MAX_DEGREE), f"the degree is above {_MAX_DEGREE}")
        x, degree = 2 * x - 1 if is_shifted else x, b.where(n > -1, n, -1).astype(dtypes.int32)
        x = b.broadcast_arrays(x, degree)[0]

        def step(done: Tensor, before: Tensor, value: Tensor) -> list[Tensor]:
            after = following(x, (done + 1).astype(x.dtype), before, value)
            return [value, b.where(done + 1 < degree, after, value)]

        count = b.amax(b.pad(b.flatten(degree), [(0, 1)])) - 1
        _, value = b.for_each(count, step, [b.full_like(x, 1), first(x)])
        return b.where(degree > 0, value, (degree == 0).astype(x.dtype))


def _chebyshev(x: Tensor, k: Tensor, before: Tensor, value: Tensor) -> Tensor:
    return 2 * x * value - before


_CHEBYSHEV_KINDS: dict[str, _First] = {
    "t": lambda x: x,
    "u": lambda x: 2 * x,
    "v": lambda x: 2 * x - 1,
    "w": lambda x: 2 * x + 1,
}
for _kind, _first in _CHEBYSHEV_KINDS.items():
    _register(f"chebyshev_polynomial_{_kind}", _first, _chebyshev)
    _register(f"shifted_chebyshev_polynomial_{_kind}", _first, _chebyshev, is_shifted=True)
_register("hermite_polynomial_h", lambda x: 2 * x, lambda x, k, p, q: 2 * x * q - 2 * k * p)
_register("hermite_polynomial_he", lambda x: x, lambda x, k, p, q: x * q - k * p)
_register(
    "laguerre_polynomial_l",
    lambda x: 1 - x,
    lambda x, k, p, q: ((2 * k + (1 - x)) * q - k * p) / (k + 1),
)
_register(
    "legendre_polynomial_p", lambda x: x, lambda x, k, p, q: ((2 * k + 1) * x * q - k * p) / (k + 1)
)
