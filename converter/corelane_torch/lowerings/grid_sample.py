"""`grid_sample` in two and three dimensions: a weighted sum of gathers, one for each corner."""

import itertools
import math

from corelane.ir import builder as b
from corelane.ir import dtypes
from corelane.ir.builder import Size, Tensor
from corelane_torch.lowerings.resize import cubic
from corelane_torch.registry import aten, lowers

_LINEAR, _NEAREST, _CUBIC = range(3)
_ZEROS, _BORDER, _REFLECTION = range(3)


def _fold(position: Tensor, length: Tensor, padding: int, corners: bool) -> Tensor:
    """Bring a position that is outside the image back in, unless outside means zero."""
    if padding == _REFLECTION:
        low, span = (0, length - 1) if corners else (-0.5, length)
        phase = b.fmod(abs(position - low), 2 * b.maximum(span, 1))
        position = b.minimum(phase, 2 * span - phase) + low
    return position if padding == _ZEROS else b.clip(position, 0, length - 1)


def _taps(
    coordinate: Tensor, size: Size, mode: int, padding: int, corners: bool
) -> list[tuple[Tensor, Tensor, Tensor]]:
    """Along one axis: each tap's index, its weight, and whether it is inside the image."""
    length = b.asarray(size, coordinate.dtype)
    position = (
        (coordinate + 1) / 2 * (length - 1) if corners else ((coordinate + 1) * length - 1) / 2
    )
    if mode == _CUBIC:
        places = [b.floor(position) + offset for offset in range(-1, 3)]
        weights = [cubic(-0.75)(position - place) for place in places]
        places = [_fold(place, length, padding, corners) for place in places]
    else:
        position = _fold(position, length, padding, corners)
        below = b.floor(position)
        places = [b.rint(position)] if mode == _NEAREST else [below, below + 1]
        one = b.asarray(1, position.dtype)
        weights = [one] if mode == _NEAREST else [below + 1 - position, position - below]
    inside = [(place > -1) & (place < length) for place in places]
    indices = [
        b.where(ok, place, 0).astype(dtypes.int32) for ok, place in zip(inside, places, strict=True)
    ]
    return list(zip(indices, weights, inside, strict=True))


@lowers(
    *(aten.grid_sampler.default, aten.grid_sampler_2d.default, aten.grid_sampler_3d.default),
    promote="x grid",
    widen=True,
)
def grid_sample(x: Tensor, grid: Tensor, mode: int, padding: int, corners: bool) -> Tensor:
    space, pixels = b.sizes(x)[2:], b.moveaxis(x, 1, -1)
    batch = b.along(b.arange(b.size(x, 0)), 0, grid.ndim - 1)
    # The grid lists the last axis first.
    by_axis = [
        _taps(grid[..., -1 - axis], n, mode, padding, corners) for axis, n in enumerate(space)
    ]
    terms = []
    for corner in itertools.product(*by_axis):
        indices, weights, inside = zip(*corner, strict=True)
        weight, is_inside = (math.prod(parts[1:], start=parts[0]) for parts in (weights, inside))
        values = b.gather(pixels, [batch, *indices])
        terms.append(b.where(is_inside[..., None], values, 0) * weight[..., None])
    return b.moveaxis(sum(terms[1:], terms[0]), -1, 1)
