"""`grid_sample` in two and three dimensions: a weighted sum of gathers, one for each corner."""

import itertools
import math
from collections.abc import Sequence

from corelane.ir import builder as b
from corelane.ir import dtypes
from corelane.ir.builder import Size, Tensor
from corelane.ir.builder.elementwise import multiply_add
from corelane.ir.dtypes import DType
from corelane_torch.lowerings.creation import linspace
from corelane_torch.lowerings.registry import aten, lowers
from corelane_torch.lowerings.resize import cubic

_LINEAR, _NEAREST, _CUBIC = range(3)
_ZEROS, _BORDER, _REFLECTION = range(3)


def _apply_padding(position: Tensor, size: Size, padding: int, corners: bool) -> Tensor:
    """Reflect or clamp a position into the image. Zero padding leaves it unchanged."""
    last = b.asarray(size - 1, position.dtype)
    if padding == _REFLECTION:
        low, span = (0, b.maximum(last, 1)) if corners else (-0.5, b.asarray(size, last.dtype))
        distance = abs(position - low)
        phase, is_mirrored = b.fmod(distance, span), b.fmod(distance / span, 2) >= 1
        position = b.where(is_mirrored, span - phase, phase) + low
    return position if padding == _ZEROS else b.clip(position, 0, last)


def _taps(
    coordinate: Tensor, size: Size, mode: int, padding: int, corners: bool, rank: int
) -> list[tuple[Tensor, Tensor, Tensor]]:
    """Along one axis: each tap's index, its weight, and whether it is inside the image."""
    length = b.asarray(size, coordinate.dtype)
    if corners:
        position = (coordinate + 1) / 2 * b.asarray(size - 1, coordinate.dtype)
    elif mode == _NEAREST and rank == 2 and coordinate.dtype not in dtypes.HALF:
        # torch's vectorised kernel uses an FMA, which decides some ties.
        position = multiply_add(coordinate + 1, length / 2, b.asarray(-0.5, length.dtype))
    else:
        position = ((coordinate + 1) * length - 1) / 2
    if mode == _CUBIC:
        below, offsets = b.floor(position), range(-1, 3)
        weights = [cubic(-0.75)(position - below - offset) for offset in offsets]
        places = [_apply_padding(below + offset, size, padding, corners) for offset in offsets]
    else:
        position = b.widen(_apply_padding(position, size, padding, corners))
        below = b.floor(position)
        places = [b.rint(position)] if mode == _NEAREST else [below, below + 1]
        one = b.asarray(1, position.dtype)
        weights = [one] if mode == _NEAREST else [below + 1 - position, position - below]
    inside = [(place > -1) & (place < b.asarray(size, place.dtype)) for place in places]
    indices = [
        b.where(ok, place, 0).astype(dtypes.int32) for ok, place in zip(inside, places, strict=True)
    ]
    return list(zip(indices, weights, inside, strict=True))


@lowers(
    *(aten.grid_sampler.default, aten.grid_sampler_2d.default, aten.grid_sampler_3d.default),
    promote="x grid",
)
def grid_sample(x: Tensor, grid: Tensor, mode: int, padding: int, corners: bool) -> Tensor:
    # In half precision, torch's rounding of a position decides which pixel is nearest.
    grid = grid if mode == _NEAREST else b.widen(grid)
    space, pixels = b.sizes(x)[2:], b.moveaxis(b.widen(x), 1, -1)
    batch = b.along(b.arange(b.size(x, 0)), 0, grid.ndim - 1)
    # The grid lists the last axis first.
    by_axis = [
        _taps(grid[..., -1 - axis], n, mode, padding, corners, len(space))
        for axis, n in enumerate(space)
    ]
    terms = []
    for corner in itertools.product(*by_axis):
        indices, weights, inside = zip(*corner, strict=True)
        weight, is_inside = (math.prod(parts[1:], start=parts[0]) for parts in (weights, inside))
        values = b.gather(pixels, [batch, *indices])
        terms.append(b.where(is_inside[..., None], values, 0) * weight[..., None])
    return b.moveaxis(sum(terms[1:], terms[0]), -1, 1).astype(x.dtype)


def _pixel_centers(count: Size, corners: bool, dtype: DType) -> Tensor:
    """From -1 to 1. They round as in torch, because that decides ties in nearest sampling."""
    centers = linspace(-1, 1, count, dtype=dtype)
    if not corners:
        wide = dtypes.accumulator(dtype)
        centers = (b.widen(centers) * b.asarray(count - 1, wide)).astype(dtype)
        return (b.widen(centers) / b.asarray(count, wide)).astype(dtype)
    return b.where(b.asarray(count > 1, dtypes.bool_), centers, 0)


@lowers(aten.affine_grid_generator.default)
def affine_grid(theta: Tensor, size: Sequence[Size], corners: bool) -> Tensor:
    batch, _, *space = size
    coordinates = [
        b.broadcast_to(b.along(_pixel_centers(n, corners, theta.dtype), axis, len(space)), space)
        for axis, n in enumerate(space)
    ]
    points = b.stack([*reversed(coordinates), b.full(space, 1, theta.dtype)], -1)
    moved = b.flatten(points, 0, -1)[None] @ b.swapaxes(theta, 1, 2)
    return b.reshape(moved, [batch, *space, len(space)])
